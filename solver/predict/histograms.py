"""Counts of durations by the symbols on both sides, smoothed into distributions.

At each level, with n the counts, p the level above and a the concentration:

    smooth = p * (K n + ½) / (K p Σn + ½)        P = (n + a smooth) / (Σn + a)

K sums neighbouring bins with exponential weights, over fewer bins the more counts there are.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from spectrail.solver.core.statistic import Sketch
from spectrail.solver.statistics.time_bins import ATOM_SHARE, TimeBins

LEAST_CHANCE = 1e-15  # of a bin, so that every duration has a finite logarithm
_PRIOR_COUNT = 0.5  # Jeffreys' prior
_EDGE_WIDTH = 0.3  # on the scale of logarithms, for the bins of zero and of the two ends
_HALF_TRUSTED = 10  # counts at which the tails are cut half as hard
_TAIL_POWER = 2.0  # beyond all that was seen, chances fall fast enough to leave the mean alone


@dataclass(frozen=True, eq=False)
class Histograms:
    """Each level bends the one above: all durations, those after or before a symbol, a pair's."""

    bins: TimeBins
    counts: Sketch  # as `GapCounts` has them
    concentration: float  # the counts that it takes to outweigh the smooth curve in a single bin

    def chances(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """(rows, bins), for the ranks of the symbols before and after."""
        paired = self.paired
        cells = np.minimum(first, paired - 1) * paired + np.minimum(second, paired - 1)
        chances = self._pairs[cells]
        if len(self.counts["gap_after"]) > 1:
            is_rare = np.maximum(first, second) >= paired - 1
            chances[is_rare] = self._product(first[is_rare], second[is_rare])
        return chances

    @cached_property
    def paired(self) -> int:
        return round(len(self.counts["gap_pairs"]) ** 0.5)

    @cached_property
    def total(self) -> np.ndarray:
        return self.counts["gap_pairs"].sum(axis=0)

    @cached_property
    def is_atom(self) -> np.ndarray:
        """The bins whose counts say nothing of their neighbours'."""
        is_common = self.total >= ATOM_SHARE * self.total.sum()
        return (is_common & ~np.isnan(self.bins.points)) | (self.bins.points == 0)

    @cached_property
    def _overall(self) -> np.ndarray:
        widths = np.concatenate(
            [[_EDGE_WIDTH] * 2, np.diff(np.log(self.bins.edges[1:])), [_EDGE_WIDTH]]
        )
        return self._bent(self.total[None], widths[None] / widths.sum())

    @cached_property
    def _singles(self) -> list[np.ndarray]:
        pairs = self.counts["gap_pairs"].reshape(self.paired, self.paired, -1)
        after, before = self.counts["gap_after"], self.counts["gap_before"]
        tables = (after, before) if len(after) > 1 else (pairs.sum(axis=1), pairs.sum(axis=0))
        return [self._bent(table, self._overall) for table in tables]

    @cached_property
    def _pairs(self) -> np.ndarray:
        first, second = np.divmod(np.arange(self.paired**2), self.paired)
        return self._bent(self.counts["gap_pairs"], self._product(first, second))

    def _product(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        after, before = self._singles
        return _normalised(
            after.take(first, 0, mode="clip") * before.take(second, 0, mode="clip") / self._overall
        )

    def _bent(self, counts: np.ndarray, parents: np.ndarray) -> np.ndarray:
        """The parents, times a smooth ratio of what was seen to what they would have given."""
        sizes, places = counts.sum(axis=1, keepdims=True), np.arange(len(self.bins))
        expected, ratios = sizes * parents, np.ones(counts.shape)
        radii = np.round(np.log2(len(places) / 8 / np.maximum(sizes[:, 0], 1) ** 0.25))
        is_joined = np.outer(~self.is_atom, ~self.is_atom) | np.eye(len(places), dtype=bool)
        for radius in np.unique(radii):
            near = np.exp(-np.abs(places[:, None] - places) / 2**radius) * is_joined
            rows = radii == radius
            ratios[rows] = (counts[rows] @ near + _PRIOR_COUNT) / (
                expected[rows] @ near + _PRIOR_COUNT
            )
        logs = np.log(np.maximum(self.bins.middles, self.bins.middles[1] / 4))
        low = logs[(counts > 0).argmax(axis=1), None]
        high = logs[::-1][(counts[:, ::-1] > 0).argmax(axis=1), None]
        beyond = np.maximum(np.maximum(logs - high, low - logs), 0)
        smooth = _normalised(
            parents * ratios * np.exp(-_TAIL_POWER * beyond * sizes / (sizes + _HALF_TRUSTED))
        )
        return _normalised(counts + self.concentration * smooth)


def _normalised(weights: np.ndarray) -> np.ndarray:
    return np.maximum(weights / weights.sum(axis=1, keepdims=True), LEAST_CHANCE)
