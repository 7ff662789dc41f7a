"""From surprisals to an anomaly score that means the same at every length.

An item is strange if its surprisal is high throughout (its *level*) or at one step (its *peak*).
Each is measured against held-out items of about the same size and turned into a tail probability.
The rarer of the two is ranked among those items once more, which pays for looking twice.

An episode that is still running is measured on a second scale, made of held-out beginnings.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from spectrail.records import from_stored, stored_as, to_stored

BAND_ITEMS = 500  # the fewest held-out items in a band of sizes, where there are several
BAND_RATIO = 1.4  # the narrowest band: its greatest size over the next band's
FEWEST_FOR_TREND = 30  # held-out items needed to fit how a statistic changes with size
HALF_TRUSTED = 400  # effective items at which a trend in variance counts as much as no trend
# Differences below these, in nats, are the model's own noise, however regular the log is.
LEAST_LEVEL_SPREAD = 0.05
LEAST_PEAK_SPREAD = 0.5  # larger, since a peak is one step and a level averages many
_INVERSE, _LOGARITHM = 1, 2  # columns of `_terms`
_KNOTS = 40  # of the curve from value to rarity: ten for each factor of ten in 10,000 episodes
_DECIMALS = 4  # so that values which differ only by rounding error tie


@dataclass(frozen=True)
class Evidence:
    """What the score needs to know of each episode or table row."""

    size: np.ndarray  # steps scored, or cells observed
    level: np.ndarray  # nats: root-mean-square surprisal of the steps, or mean of the cells
    peak: np.ndarray  # nats: the largest surprisal
    running: np.ndarray | None = None  # bool: it is only the beginning of an episode

    @classmethod
    def of(
        cls,
        steps: np.ndarray,
        squares: np.ndarray,
        peak: np.ndarray,
        running: np.ndarray | None = None,
    ) -> "Evidence":
        return cls(steps, np.sqrt(squares / np.maximum(steps, 1)), peak, running)

    def take(self, chosen: np.ndarray) -> "Evidence":
        """These items, with none marked as running."""
        return Evidence(self.size[chosen], self.level[chosen], self.peak[chosen])

    def with_beginnings(self, more: "Evidence") -> "Evidence":
        pairs = (self.size, more.size), (self.level, more.level), (self.peak, more.peak)
        size, level, peak = map(np.concatenate, pairs)
        return Evidence(size, level, peak, np.arange(len(size)) >= len(self.size))


@stored_as("knots rarities decade")
@dataclass(frozen=True)
class Tail:
    """-log10 of the share of held-out values at least this large; exponential past the last."""

    knots: list[float]
    rarities: list[float]
    decade: float  # the distance over which the share falls tenfold

    @classmethod
    def fit(cls, values: np.ndarray) -> "Tail":
        if not len(values):
            return cls([0.0], [0.0], math.log(10))
        ordered = np.sort(values.round(_DECIMALS))
        ranks = np.unique(np.geomspace(1, len(ordered), _KNOTS).round().astype(int))
        knots = np.unique(ordered[-ranks])
        # A new ordinary item is itself one of those at least this large.
        shares = 1 - np.searchsorted(ordered, knots) / (len(ordered) + 1)
        top = ordered[-max(2, len(ordered) // 10) :]
        excess = max(float(top.mean() - top[0]), 0.4)
        rarities = np.log10(1 / shares).round(_DECIMALS)
        return cls(knots.tolist(), rarities.tolist(), excess * math.log(10))

    def __call__(self, values: np.ndarray) -> np.ndarray:
        beyond = np.maximum(values - self.knots[-1], 0) / self.decade
        return np.interp(values, self.knots, self.rarities) + beyond


@stored_as("mean variance")
@dataclass(frozen=True)
class Trend:
    """A statistic's mean and variance by size, which is counted in the band's least size.

    Variance may fall with size, as a mean's does, or rise, where long episodes are of many kinds.
    """

    mean: list[float]  # a weight for each of `_terms`
    variance: list[float]

    @classmethod
    def fit(cls, size: np.ndarray, values: np.ndarray, term: int, least_spread: float) -> "Trend":
        """The mean is a line in one of the terms."""
        from scipy.optimize import nnls

        if not len(values):
            return cls([0.0, 0.0, 0.0], [1.0, 0.0, 0.0])
        terms = _terms(size)
        if len(values) < FEWEST_FOR_TREND or not np.ptp(size):
            terms[:, 1:] = 0
        mean = np.zeros(3)
        mean[[0, term]] = np.linalg.lstsq(terms[:, [0, term]], values)[0]
        squares = (values - terms @ mean) ** 2
        # A few outliers can carry nearly all the variance, and then say little about its trend.
        effective = squares.sum() ** 2 / max((squares**2).sum(), 1e-300)
        trust = effective / (effective + HALF_TRUSTED)
        variance = trust * nnls(terms, squares)[0]
        variance[0] += (1 - trust) * squares.mean() + least_spread**2
        return cls(mean.tolist(), variance.tolist())

    def standardise(self, size: np.ndarray, values: np.ndarray) -> np.ndarray:
        terms = _terms(size)
        return (values - terms @ self.mean) / np.sqrt(terms @ self.variance)


_PARTS = {"level": Trend, "peak": Trend, "level_tail": Tail, "peak_tail": Tail, "tail": Tail}


def _terms(size: np.ndarray) -> np.ndarray:
    return np.column_stack([np.ones(len(size)), 1 / size, np.log(size)])


@dataclass(frozen=True)
class Band:
    """The scale for one range of sizes."""

    sizes: list[int]  # the least and greatest held out; the trends are not followed further
    level: Trend
    peak: Trend
    level_tail: Tail
    peak_tail: Tail
    tail: Tail

    @classmethod
    def fit(cls, held_out: Evidence) -> "Band":
        sizes = [int(f(held_out.size)) for f in (np.min, np.max)] if held_out.size.size else [1, 1]
        size = held_out.size / sizes[0]
        level = Trend.fit(size, held_out.level, _INVERSE, LEAST_LEVEL_SPREAD)
        peak = Trend.fit(size, held_out.peak, _LOGARITHM, LEAST_PEAK_SPREAD)
        levels = level.standardise(size, held_out.level)
        peaks = peak.standardise(size, held_out.peak)
        level_tail, peak_tail = Tail.fit(levels), Tail.fit(peaks)
        tail = Tail.fit(np.maximum(level_tail(levels), peak_tail(peaks)))
        return cls(sizes, level, peak, level_tail, peak_tail, tail)

    def anomaly(self, evidence: Evidence) -> np.ndarray:
        size = np.clip(evidence.size, self.sizes[0], self.sizes[1])
        # Ten times the steps are ten times the chances of one rare step.
        peak = evidence.peak - np.log(np.maximum(evidence.size / size, 1))
        levels = self.level_tail(self.level.standardise(size / self.sizes[0], evidence.level))
        peaks = self.peak_tail(self.peak.standardise(size / self.sizes[0], peak))
        return self.tail(np.maximum(levels, peaks))

    def to_json(self) -> dict[str, Any]:
        parts = (self.level, self.peak, self.level_tail, self.peak_tail, self.tail)
        return {"sizes": self.sizes, **dict(zip(_PARTS, map(to_stored, parts), strict=True))}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Band":
        parts: list[Any] = [from_stored(kind, saved[name]) for name, kind in _PARTS.items()]
        return cls(saved["sizes"], *parts)


@dataclass(frozen=True)
class Calibration:
    items: int  # held-out episodes or rows behind it
    bands: list[Band]  # by rising size
    running: "Calibration | None" = None  # tables and older models have none

    @classmethod
    def fit(cls, held_out: Evidence) -> "Calibration":
        if held_out.running is not None:
            whole, begun = (
                cls.fit(held_out.take(m)) for m in (~held_out.running, held_out.running)
            )
            return cls(whole.items, whole.bands, begun)
        held_out = held_out.take(held_out.size > 0)
        edges = _band_edges(held_out.size)
        band_of = np.searchsorted(edges, held_out.size, side="right")
        bands = [Band.fit(held_out.take(band_of == band)) for band in range(len(edges) + 1)]
        return cls(len(band_of), bands)

    def anomaly(self, evidence: Evidence) -> np.ndarray:
        """-log10 of the share of ordinary items that are this strange: 2 is one in a hundred."""
        if self.running and evidence.running is not None and evidence.running.any():
            anomaly = np.zeros(len(evidence.size))
            for scale, chosen in ((self, ~evidence.running), (self.running, evidence.running)):
                anomaly[chosen] = scale.anomaly(evidence.take(chosen))
            return anomaly
        edges = [band.sizes[0] for band in self.bands[1:]]
        band_of = np.searchsorted(edges, evidence.size, side="right")
        anomaly = np.zeros(len(band_of))
        for number in np.flatnonzero(np.bincount(band_of)):
            chosen = np.flatnonzero((band_of == number) & (evidence.size > 0))
            anomaly[chosen] = self.bands[number].anomaly(evidence.take(chosen))
        return anomaly

    def to_json(self) -> dict[str, Any]:
        saved = {"items": self.items, "bands": [band.to_json() for band in self.bands]}
        return saved | ({"running": self.running.to_json()} if self.running else {})

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Calibration":
        running = cls.from_json(saved["running"]) if "running" in saved else None
        return cls(saved["items"], [Band.from_json(band) for band in saved["bands"]], running)


def _band_edges(sizes: np.ndarray) -> list[int]:
    """Where bands begin, cut from the long end, which has the fewest items to spare."""
    left, edges = np.sort(sizes), []
    while len(left) >= 2 * BAND_ITEMS:
        edge = min(int(left[-BAND_ITEMS]), int(left[-1] / BAND_RATIO) + 1)
        left = left[: np.searchsorted(left, edge)]
        if len(left) >= BAND_ITEMS:
            edges.append(edge)
    return edges[::-1]
