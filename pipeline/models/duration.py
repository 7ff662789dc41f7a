"""A duration that is yet to pass, as users get it."""

from datetime import timedelta
from numbers import Real

import numpy as np

from spectrail.data.values.layout import Layout
from spectrail.errors import InputError
from spectrail.models.covariates import duration_of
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
