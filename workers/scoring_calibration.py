"""From surprisals to an anomaly score that means the same at every length.

An item is strange if its surprisal is high throughout (its *level*) or at one step (its *peak*).
Each is measured against held-out items of the same size and turned into a tail probability. The
rarer of the two is ranked among the held-out items once more, which pays for looking twice.
"""

import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

FEWEST_FOR_TREND = 30  # held-out items needed to fit how a statistic changes with size
# Differences below these, in nats, are the model's own noise, however regular the log is.
LEAST_LEVEL_SPREAD = 0.05
LEAST_PEAK_SPREAD = 0.5


@dataclass(frozen=True)
class Evidence:
    """What the score needs to know of each episode or table row."""

    size: np.ndarray  # steps scored, or cells observed
    level: np.ndarray  # nats: root-mean-square surprisal of the steps, or mean of the cells
    peak: np.ndarray  # nats: the largest surprisal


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
        ordered = np.sort(values)
        ranks = np.unique(np.geomspace(1, len(ordered), 80).round().astype(int))
        knots = np.unique(ordered[-ranks])
        shares = 1 - np.searchsorted(ordered, knots) / len(ordered)
        top = ordered[-max(2, len(ordered) // 10) :]
        excess = max(float(top.mean() - top[0]), 0.4)
        return cls(knots.tolist(), np.log10(1 / shares).tolist(), excess * math.log(10))

    def __call__(self, values: np.ndarray) -> np.ndarray:
        beyond = np.maximum(values - self.knots[-1], 0) / self.decade
        return np.interp(values, self.knots, self.rarities) + beyond


@dataclass(frozen=True)
class Trend:
    """A statistic's mean and variance, as lines in some function of the size."""

    mean: list[float]  # intercept, slope
    variance: list[float]

    @classmethod
    def fit(cls, x: np.ndarray, values: np.ndarray, least_spread: float) -> "Trend":
        if not len(values):
            return cls([0.0, 0.0], [1.0, 0.0])
        mean = _line(x, values)
        squares = (values - mean[0] - mean[1] * x) ** 2
        base, slope = _line(x, squares)
        if slope <= 0:
            base, slope = float(squares.mean()), 0.0
        elif base < 0:
            base, slope = 0.0, float(squares.mean() / x.mean())
        return cls(mean, [base + least_spread**2, slope])

    def standardise(self, x: np.ndarray, values: np.ndarray) -> np.ndarray:
        spread = np.sqrt(self.variance[0] + self.variance[1] * x)
        return (values - self.mean[0] - self.mean[1] * x) / spread


def _line(x: np.ndarray, y: np.ndarray) -> list[float]:
    if len(x) < FEWEST_FOR_TREND or np.ptp(x) < 1e-9:
        return [float(y.mean()), 0.0]
    slope = float(np.mean((x - x.mean()) * y) / x.var())
    return [float(y.mean() - slope * x.mean()), slope]


@dataclass(frozen=True)
class Calibration:
    items: int  # held-out episodes or rows behind it
    sizes: list[int]  # their least and greatest size; the trends are not followed further
    level: Trend
    peak: Trend
    level_tail: Tail
    peak_tail: Tail
    tail: Tail

    @classmethod
    def fit(cls, held_out: Evidence) -> "Calibration":
        size = np.maximum(held_out.size, 1)
        level = Trend.fit(1 / size, held_out.level, LEAST_LEVEL_SPREAD)
        peak = Trend.fit(np.log(size), held_out.peak, LEAST_PEAK_SPREAD)
        levels = level.standardise(1 / size, held_out.level)
        peaks = peak.standardise(np.log(size), held_out.peak)
        level_tail, peak_tail = Tail.fit(levels), Tail.fit(peaks)
        tail = Tail.fit(np.maximum(level_tail(levels), peak_tail(peaks)))
        sizes = [int(size.min()), int(size.max())] if len(size) else [1, 1]
        return cls(len(size), sizes, level, peak, level_tail, peak_tail, tail)

    def anomaly(self, evidence: Evidence) -> np.ndarray:
        """-log10 of the share of ordinary items that are this strange: 2 is one in a hundred."""
        size = np.clip(evidence.size, *self.sizes)
        # Ten times the steps are ten times the chances of one rare step.
        peak = evidence.peak - np.log(np.maximum(evidence.size / size, 1))
        levels = self.level_tail(self.level.standardise(1 / size, evidence.level))
        peaks = self.peak_tail(self.peak.standardise(np.log(size), peak))
        return self.tail(np.maximum(levels, peaks))

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Calibration":
        trends = (Trend(**saved[name]) for name in ("level", "peak"))
        tails = (Tail(**saved[name]) for name in ("level_tail", "peak_tail", "tail"))
        return cls(saved["items"], saved["sizes"], *trends, *tails)
