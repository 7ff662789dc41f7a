"""Durations in bins, and distributions over them.

A distribution is a row of (rows, bins) chances. Within bin b it is uniform, so its density is
chance_b / (high_b - low_b). A bin that can hold only one value, such as zero, is a point mass.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from spectrail.records import stored_as

MOST_INNER = 128  # edges among the durations that were seen; with the others they fit a byte
ATOM_SHARE = 0.02  # a value with this share of the durations, such as a timer's, has its own bin
_ABOVE = 2 ** (np.arange(1, 21) / 2)  # later nights may bring longer durations
_BELOW = 4.0 ** np.arange(-4, 0)  # and shorter ones
_ABOVE_ZERO = np.finfo(float).tiny


@stored_as("edges points")
@dataclass(frozen=True)
class TimeBins:
    """Bin 0 holds exactly zero. Durations are even within a bin, but for the last, endless one."""

    edges: np.ndarray  # (bins - 1,): where each bin but the first begins
    points: np.ndarray  # (bins,): the one value that a bin can hold, or NaN

    @classmethod
    def chosen(cls, durations: np.ndarray, largest_time: float) -> "TimeBins":
        """Half by equal counts and half by equal ratios; none finer than the log's clock."""
        decimals = int(np.floor(-np.log10(2 * np.finfo(float).eps * max(largest_time, 1e-30))))
        durations = durations[np.isfinite(durations)].round(decimals)
        values, counts = np.unique(durations[durations > 0], return_counts=True)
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

    def of(self, durations: np.ndarray) -> np.ndarray:
        return self.edges.searchsorted(durations, "right")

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

    def log_widths(self, durations: np.ndarray) -> np.ndarray:
        """What turns a bin's log probability into a log density. Zero keeps its probability."""
        widths = np.concatenate([[1], np.diff(self.edges), [0]])[self.of(durations)]
        return np.log(np.where(widths > 0, widths, durations**2 / self.edges[-1]))

    def quantiles(self, chances: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """One for each row of (rows, bins) chances."""
        passed, rows = chances.cumsum(axis=1), np.arange(len(chances))
        shares = shares * passed[:, -1]
        bins = np.minimum((passed < shares[:, None]).sum(axis=1), len(self) - 1)
        left = (passed[rows, bins] - shares) / np.maximum(chances[rows, bins], 1e-300)
        return self.highs[bins] - np.clip(left, 0, 1) * (self.highs - self.lows)[bins]

    def at_most(self, chances: np.ndarray, durations: np.ndarray) -> np.ndarray:
        """Each row's chance of a duration no longer than its own."""
        return (chances * (1 - self._share_beyond(durations))).sum(axis=1)

    def beyond(self, chances: np.ndarray, durations: np.ndarray) -> np.ndarray:
        """(rows, bins): the part of each row's chances that lies past its own duration."""
        return chances * self._share_beyond(durations)

    def mean_excess(self, chances: np.ndarray, durations: np.ndarray) -> np.ndarray:
        """By how much each row is expected to pass its own duration, given that it does."""
        past, waited = self.beyond(chances, durations), durations[:, None]
        excess = np.maximum((np.maximum(self.lows, waited) + self.highs) / 2 - waited, 0)
        return (past * excess).sum(axis=1) / np.maximum(past.sum(axis=1), 1e-300)

    def _share_beyond(self, durations: np.ndarray) -> np.ndarray:
        widths, left = self.highs - self.lows, self.highs - durations[:, None]
        return np.where(widths > 0, np.clip(left / np.where(widths > 0, widths, 1), 0, 1), left > 0)
