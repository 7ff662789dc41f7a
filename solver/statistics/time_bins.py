"""Spans of time in bins, and distributions over them."""

from dataclasses import dataclass
from functools import cached_property
from numbers import Real

import numpy as np

from spectrail.errors import InputError
from spectrail.records import stored_as

MOST_INNER = 128  # edges among the spans that were seen
ATOM_SHARE = 0.02  # a value with this share of the spans, such as a timer's, has its own bin
_ABOVE = 2 ** (np.arange(1, 21) / 2)  # later nights may bring longer spans
_BELOW = 4.0 ** np.arange(-4, 0)
_ABOVE_ZERO = np.finfo(float).tiny


@stored_as("edges points")
@dataclass(frozen=True)
class TimeBins:
    """Bin 0 holds exactly zero. Spans are even within a bin, but for the last, endless one."""

    edges: np.ndarray  # (bins - 1,): where each bin but the first begins
    points: np.ndarray  # (bins,): the one value that a bin can hold, or NaN

    @classmethod
    def chosen(cls, spans: np.ndarray, largest_time: float) -> "TimeBins":
        """Half by equal counts and half by equal ratios; none finer than the log's clock."""
        decimals = int(np.floor(-np.log10(2 * np.finfo(float).eps * max(largest_time, 1e-30))))
        spans = spans[np.isfinite(spans)].round(decimals)
        values, counts = np.unique(spans[spans > 0], return_counts=True)
        if not len(values):
            values, counts = np.ones(1), np.ones(1, int)
        steps = np.diff(values, prepend=0)
        is_new = steps > 1e-9 * values  # else the two differ by rounding alone
        values, counts = values[is_new], np.add.reduceat(counts, np.flatnonzero(is_new))
        half_tick, total = steps[is_new].min() / 2, counts.sum()

        logs = np.log(values)
        place = np.cumsum(counts) / total + (logs - logs[0]) / max(np.ptp(logs), 1e-9)
        inner = np.linspace(place[0], place[-1], int(np.clip(total**0.5, 24, MOST_INNER)))
        edges = np.exp(np.interp(inner[1:-1], place, logs))
        before = np.clip(values.searchsorted(edges, "right") - 1, 0, len(values) - 1)
        following = np.append(values, np.inf)[before + 1]
        edges = np.clip(edges, values[before] + half_tick, following - half_tick)
        atoms = values[counts >= max(ATOM_SHARE * total, 5)]
        low, high = values[0] - half_tick, values[-1] + half_tick
        parts = [low * _BELOW, [low, high], edges, atoms - half_tick, atoms + half_tick]
        edges = np.sort(np.concatenate([*parts, high * _ABOVE]))
        is_apart = (np.diff(edges, prepend=0) > 1.5 * half_tick) | (edges <= low)
        edges = np.append(_ABOVE_ZERO, np.unique(edges[is_apart | (edges > high)]))
        points = np.full(len(edges) + 1, np.nan)
        points[edges.searchsorted(values, "right")] = values
        points[1:-1][np.diff(edges) > 3 * half_tick] = np.nan
        points[0] = 0
        return cls(edges, points)

    def __len__(self) -> int:
        return len(self.points)

    def of(self, spans: np.ndarray) -> np.ndarray:
        return self.edges.searchsorted(spans, "right")

    @cached_property
    def lows(self) -> np.ndarray:
        return np.where(np.isnan(self.points), np.append(0, self.edges), self.points)

    @cached_property
    def highs(self) -> np.ndarray:
        highs = np.append(self.edges, 3 * self.edges[-1])
        return np.where(np.isnan(self.points), highs, self.points)

    @cached_property
    def middles(self) -> np.ndarray:
        return (self.lows + self.highs) / 2

    def log_widths(self, spans: np.ndarray) -> np.ndarray:
        """What turns a bin's log probability into a log density. Zero keeps its probability."""
        widths = np.concatenate([[1], np.diff(self.edges), [0]])[self.of(spans)]
        return np.log(np.where(widths > 0, widths, spans**2 / self.edges[-1]))

    def quantiles(self, chances: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """One for each row of (rows, bins) chances."""
        passed, rows = chances.cumsum(axis=1), np.arange(len(chances))
        shares = shares * passed[:, -1]
        bins = np.minimum((passed < shares[:, None]).sum(axis=1), len(self) - 1)
        left = (passed[rows, bins] - shares) / np.maximum(chances[rows, bins], 1e-300)
        return self.highs[bins] - np.clip(left, 0, 1) * (self.highs - self.lows)[bins]

    def at_most(self, chances: np.ndarray, spans: np.ndarray) -> np.ndarray:
        """Each row's chance of a span no longer than its own."""
        widths, past = self.highs - self.lows, spans[:, None] - self.lows
        covered = np.where(
            widths > 0, np.clip(past / np.where(widths > 0, widths, 1), 0, 1), past >= 0
        )
        return (chances * covered).sum(axis=1)


class Duration:
    """A span of time that is yet to pass: in seconds for timestamps, else in the log's own unit."""

    def __init__(self, *parts: tuple[TimeBins, np.ndarray]) -> None:
        """With several distributions, it is at least as long as each."""
        self._parts = [(bins, chances[None]) for bins, chances in parts]

    def __repr__(self) -> str:
        return f"<Duration: median {self.median:.6g}, mean {self.mean:.6g}>"

    @property
    def median(self) -> float:
        return self.quantile(0.5)

    @property
    def mean(self) -> float:
        return max(float(chances[0] @ bins.middles) for bins, chances in self._parts)

    def quantile(self, q: float) -> float:
        """The span that is not exceeded with probability `q`."""
        if not isinstance(q, Real) or not 0 <= q <= 1:
            raise InputError(f"`q` must be a number from 0 to 1, such as 0.9, not {q!r}.")
        share = np.array([q], float)
        return max(float(bins.quantiles(chances, share)[0]) for bins, chances in self._parts)

    def cdf(self, span: float) -> float:
        """The chance that it takes no longer than `span`."""
        spans = np.array([span], float)
        return min(1.0, *(float(bins.at_most(chances, spans)[0]) for bins, chances in self._parts))
