"""Distributions as users get them: of a duration that is yet to pass, and of each field."""

from datetime import timedelta
from numbers import Real
from typing import Any

import numpy as np

from spectrail.data.symbols.alphabet import OTHER, Alphabet
from spectrail.data.values.layout import Layout
from spectrail.errors import InputError
from spectrail.models.covariates import duration_of
from spectrail.solver.forecast.fields import Spread
from spectrail.solver.forecast.times import Durations


class Duration:
    """A distribution of a duration: in seconds for timestamps, else in the log's own unit."""

    def __init__(self, durations: Durations, layout: Layout) -> None:
        self._durations, self._layout = durations, layout

    def __repr__(self) -> str:
        return f"<Duration: median {self.median:.6g}, mean {self.mean:.6g}>"

    @property
    def median(self) -> float:
        """The duration that is exceeded half of the time."""
        return self.quantile(0.5)

    @property
    def mean(self) -> float:
        """The expected duration."""
        return float(self._durations.mean()[0])

    def quantile(self, q: float) -> float:
        """The duration that is not exceeded with probability `q`."""
        if not isinstance(q, Real) or not 0 <= q <= 1:
            raise InputError(f"`q` must be a number from 0 to 1, such as 0.9, not {q!r}.")
        return float(self._durations.quantile(float(q))[0])

    def cdf(self, span: float | str | timedelta) -> float:
        """The chance that it takes no longer than a number, a `timedelta`, or text such as "1h"."""
        if isinstance(span, str | timedelta | np.timedelta64):
            span = duration_of(span, self._layout, "span")
        elif not isinstance(span, Real):
            raise InputError(f"`span` must be a number or a duration, not {span!r:.60}.")
        return float(self._durations.cdf(float(span))[0])


class Number:
    """The distribution of a number, given that it is not null. `null` is the chance that it is."""

    def __init__(self, spread: Spread) -> None:
        self._values, self._weights, self.null = spread
        self._passed = self._weights.cumsum()

    def __repr__(self) -> str:
        low, high = self.quantile(0.05), self.quantile(0.95)
        return f"<Number: mean {self.mean:.6g}, 90% from {low:.6g} to {high:.6g}>"

    @property
    def mean(self) -> float:
        """The expected value."""
        return float(self._weights @ self._values)

    @property
    def median(self) -> float:
        """The number that is exceeded half of the time."""
        return self.quantile(0.5)

    def quantile(self, q: float) -> float:
        """The least number that is not exceeded with probability `q`."""
        if not isinstance(q, Real) or not 0 <= q <= 1:
            raise InputError(f"`q` must be a number from 0 to 1, such as 0.9, not {q!r}.")
        share = max(float(q) * self._passed[-1], 1e-300)  # past the draws that weigh nothing
        return float(self._values[self._passed.searchsorted(share)])

    def cdf(self, x: float) -> float:
        """The chance that it is no more than `x`."""
        if not isinstance(x, Real) or x != x:
            raise InputError(f"`x` must be a number, not {x!r:.60}.")
        below = int(self._values.searchsorted(float(x), "right"))
        return float(self._passed[below - 1] / self._passed[-1]) if below else 0.0


class FewNumbers(Number, dict):
    """The chances of a category whose values are numbers. It answers as a `Number` too."""

    def __init__(self, chances: dict[Any, float]) -> None:
        dict.__init__(self, chances)
        known = sorted((value, p) for value, p in chances.items() if isinstance(value, Real))
        values, weights = np.array(known, float).T
        Number.__init__(self, Spread(values, weights / weights.sum(), chances[None]))

    __repr__ = dict.__repr__


def forecast_of(alphabet: Alphabet | None, found: np.ndarray | Spread) -> Number | dict[Any, float]:
    """A category's chances come likeliest first, with `OTHER` for the rest and None for null."""
    if isinstance(found, Spread):
        return Number(found)
    assert alphabet
    values = [*alphabet.values, OTHER, None]
    chances = {values[code]: float(found[code]) for code in np.argsort(-found, kind="stable")}
    is_numeric = alphabet.size and all(isinstance(value, Real) for value in alphabet.values)
    return FewNumbers(chances) if is_numeric else chances
