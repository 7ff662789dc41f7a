"""The forecast of each field, as users get it."""

from numbers import Real
from typing import Any

import numpy as np

from spectrail.data.symbols.alphabet import OTHER, Alphabet
from spectrail.errors import InputError
from spectrail.solver.forecast.fields import Spread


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
