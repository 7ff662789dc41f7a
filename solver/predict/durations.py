"""The heads for time: the gap before an event, and the time left in the episode.

Each is a histogram, times a calendar, bent by an ensemble of networks. The networks share the
probability among *hats*, which are overlapping ranges of bins; within a hat the histogram decides:

    P(bin) = usual(bin) Σ_k hat_k(bin) share_k / mass_k        mass_k = Σ_bin hat_k(bin) usual(bin)

The masses are the networks' priors, so with nothing learnt the result is the usual distribution.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from spectrail.records import from_stored, to_stored
from spectrail.solver.core.network import Choices, Network, softmax
from spectrail.solver.predict.histograms import Histograms
from spectrail.solver.predict.summary import EARLIEST_DATE
from spectrail.solver.statistics.time_bins import TimeBins

SLOT = 1_800.0  # seconds of the calendar; working days begin and end on the half hour
_LEAST_ACTIVITY = 0.03  # of the mean, so that an event at a quiet hour is rare and not impossible
_PRIOR_EVENTS = 2.0  # in each slot, which steady a small log's calendar
_ROWS_AT_ONCE = 8_192  # each has a chance for every bin, so this bounds the memory


class Start(NamedTuple):
    """Situations in which a duration begins."""

    first: np.ndarray  # the ranks of two symbols, which choose the histogram
    second: np.ndarray
    now: np.ndarray
    inputs: np.ndarray  # of the networks

    def take(self, rows: np.ndarray | slice) -> "Start":
        return Start(*(each[rows] for each in self))


@dataclass(frozen=True, eq=False)
class DurationModel:
    histograms: Histograms
    hats: np.ndarray  # (hats, bins), with columns that sum to one
    ensemble: tuple[Network, ...] = ()  # fitted to different parts of the sample
    activity: np.ndarray | None = None  # by the slot of the day or the week, if that helps

    @property
    def bins(self) -> TimeBins:
        return self.histograms.bins

    def with_counts(self, sketch: dict[str, np.ndarray]) -> "DurationModel":
        counts = {name: sketch[name] for name in self.histograms.counts}
        return replace(self, histograms=replace(self.histograms, counts=counts))

    def usual(self, start: Start) -> np.ndarray:
        """(rows, bins), before the networks have their say."""
        chances = self.histograms.chances(start.first, start.second)
        if self.activity is not None:
            slots = len(self.activity)
            own = np.where(start.now > EARLIEST_DATE, start.now // SLOT % slots, slots)
            chances *= self._calendar[own.astype(np.intp)]
            chances /= chances.sum(axis=1, keepdims=True)
        return chances

    def chances(self, start: Start) -> np.ndarray:
        chances = self.usual(start)
        if self.ensemble:
            masses = chances @ self.hats.T + 1e-30
            priors = np.log(masses)
            shares = sum(softmax(network(start.inputs) + priors) for network in self.ensemble)
            chances *= (shares / masses) @ self.hats
        return chances / chances.sum(axis=1, keepdims=True)

    def choices(self, start: Start, durations: np.ndarray) -> Choices:
        """What the networks are fitted to."""
        priors, chances = np.empty((2, len(durations), len(self.hats)), np.float32)
        for first in range(0, len(durations), _ROWS_AT_ONCE):
            rows = slice(first, first + _ROWS_AT_ONCE)
            usual, bins = self.usual(start.take(rows)), self.bins.of(durations[rows])
            masses = usual @ self.hats.T + 1e-30
            priors[rows] = np.log(masses)
            chances[rows] = usual[np.arange(len(bins)), bins, None] * self.hats.T[bins] / masses
        return Choices(start.inputs, priors, chances)

    def to_arrays(self, name: str) -> dict[str, np.ndarray]:
        own = {"hats": self.hats, "firmness": np.array([self.histograms.concentration])}
        own |= to_stored(self.bins) | self.histograms.counts
        own |= {} if self.activity is None else {"activity": self.activity}
        for number, network in enumerate(self.ensemble):
            own |= network.to_arrays(f"net{number}")
        return {f"{name}_{key}": array for key, array in own.items()}

    @classmethod
    def from_arrays(cls, arrays: dict[str, Any], name: str) -> "DurationModel | None":
        if f"{name}_hats" not in arrays:
            return None
        counts = {key: arrays[f"{name}_{key}"] for key in ("gap_pairs", "gap_after", "gap_before")}
        bins, concentration = (
            from_stored(TimeBins, arrays, f"{name}_"),
            arrays[f"{name}_firmness"][0],
        )
        size = sum(key.startswith(f"{name}_net") and key.endswith("layer0") for key in arrays)
        ensemble = tuple(Network.from_arrays(arrays, f"{name}_net{n}") for n in range(size))
        histograms = Histograms(bins, counts, float(concentration))
        return cls(histograms, arrays[f"{name}_hats"], ensemble, arrays.get(f"{name}_activity"))

    @cached_property
    def _calendar(self) -> np.ndarray:
        assert self.activity is not None
        return factors_by_slot(self.activity, self.bins)


def hats_for(histograms: Histograms, most: int) -> np.ndarray:
    """Triangles spread evenly over the bins that were seen. A common exact value has its own."""
    is_atom, places = histograms.is_atom, np.arange(len(histograms.bins))
    seen = np.flatnonzero((histograms.total > 0) & ~is_atom)
    first, last = (seen[0], seen[-1]) if len(seen) else (0, 0)
    knots = np.linspace(first, last, min(most, last - first + 1))
    hats = np.array([np.interp(places, knots, row) for row in np.eye(len(knots))]) * ~is_atom
    return np.vstack([hats, np.eye(len(places))[is_atom]])


def activity_of(times: np.ndarray, period: float) -> np.ndarray:
    """How busy each slot of the day or the week is, against the mean."""
    slots = (times[times > EARLIEST_DATE] % period // SLOT).astype(int)
    counts = np.bincount(slots, minlength=int(period / SLOT)) + _PRIOR_EVENTS
    counts = 2 * counts + np.roll(counts, 1) + np.roll(counts, -1)
    return np.maximum(counts / counts.mean(), _LEAST_ACTIVITY)


def factors_by_slot(activity: np.ndarray, bins: TimeBins) -> np.ndarray:
    """A duration is less likely if it would end when the log is usually quiet.

    The factors are (slots + 1, bins), for one that begins in each slot, and last for an unknown
    one. Over the slots in which durations begin, each bin's mean is one, since its count holds that
    already.
    """
    slots, passed = len(activity), np.append(0, activity.cumsum())

    def until(places: np.ndarray) -> np.ndarray:
        turns, rest = np.divmod(places, slots)
        return turns * passed[-1] + np.interp(rest, np.arange(slots + 1), passed)

    # Each is widened by a slot, since a duration may begin anywhere in its own.
    lows, highs = (np.arange(slots)[:, None] + each / SLOT for each in (bins.lows, bins.highs))
    busy = (until(highs + 1) - until(lows)) / (highs + 1 - lows)
    # Within a slot or so of an event, the log is not quiet.
    busy = np.where(bins.highs < SLOT, 1, busy)
    return np.vstack([busy * activity.sum() / (activity @ busy), np.ones(len(bins))])
