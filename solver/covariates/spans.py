"""A span of time given the situation: histograms, and networks that bend them.

The networks share the probability among *hats*: overlapping stretches of bins. Within a hat, the
histogram decides. With nothing learnt, the result is the histogram.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from spectrail.records import from_stored, to_stored
from spectrail.solver.core.network import Choices, Network
from spectrail.solver.covariates.calendar import factors_by_slot, slots_of
from spectrail.solver.covariates.histograms import Histograms
from spectrail.solver.statistics.time_bins import TimeBins

Committee = tuple[Network, ...]  # fitted to different parts of the sample; their mean is used


class Query(NamedTuple):
    """Situations in which a span begins."""

    first: np.ndarray  # the ranks of two symbols, which choose the histogram
    second: np.ndarray
    now: np.ndarray
    inputs: np.ndarray  # of the networks


def shares_of(committee: Committee, inputs: np.ndarray, priors: np.ndarray) -> np.ndarray:
    return np.mean([network.shares(inputs, priors) for network in committee], axis=0)


def pack_committee(committee: Committee, name: str) -> dict[str, np.ndarray]:
    packed = (network.to_arrays(f"{name}_net{number}") for number, network in enumerate(committee))
    return {key: array for arrays in packed for key, array in arrays.items()}


def unpack_committee(arrays: dict[str, np.ndarray], name: str) -> Committee:
    count = sum(key.startswith(f"{name}_net") and key.endswith("layer0") for key in arrays)
    return tuple(Network.from_arrays(arrays, f"{name}_net{number}") for number in range(count))


def hats_for(histograms: Histograms, most: int) -> np.ndarray:
    """(hats, bins), with columns that sum to one. A common exact value has its own."""
    is_atom, places = histograms.is_atom, np.arange(len(histograms.bins))
    seen = np.flatnonzero((histograms.total > 0) & ~is_atom)
    first, last = (seen[0], seen[-1]) if len(seen) else (0, 0)
    knots = np.linspace(first, last, min(most, last - first + 1))
    hats = np.array([np.interp(places, knots, row) for row in np.eye(len(knots))]) * ~is_atom
    return np.vstack([hats, np.eye(len(places))[is_atom]])


@dataclass(frozen=True, eq=False)
class SpanModel:
    histograms: Histograms
    hats: np.ndarray
    committee: Committee = ()
    activity: np.ndarray | None = None  # by the slot of the day or the week, if that helps

    @property
    def bins(self) -> TimeBins:
        return self.histograms.bins

    def usual(self, first: np.ndarray, second: np.ndarray, now: np.ndarray) -> np.ndarray:
        """(rows, bins), before the networks have their say."""
        chances = self.histograms.chances(first, second)
        if self.activity is not None:
            chances *= self._calendar[slots_of(now, len(self.activity))]
            chances /= chances.sum(axis=1, keepdims=True)
        return chances

    def chances(self, query: Query) -> np.ndarray:
        chances = self.usual(query.first, query.second, query.now)
        if self.committee:
            masses = chances @ self.hats.T + 1e-30
            shares = shares_of(self.committee, query.inputs, np.log(masses))
            chances *= (shares / masses) @ self.hats
        return chances / chances.sum(axis=1, keepdims=True)

    def choices(self, query: Query, spans: np.ndarray) -> Choices:
        """What the networks are fitted to."""
        priors, chances = np.empty((2, len(spans), len(self.hats)), np.float32)
        for start in range(0, len(spans), 8192):
            rows = slice(start, start + 8192)
            every, bins = self.usual(*(each[rows] for each in query[:3])), self.bins.of(spans[rows])
            masses = every @ self.hats.T + 1e-30
            priors[rows] = np.log(masses)
            chances[rows] = every[np.arange(len(bins)), bins, None] * self.hats.T[bins] / masses
        return Choices(query.inputs, priors, chances)

    @cached_property
    def _calendar(self) -> np.ndarray:
        assert self.activity is not None
        return factors_by_slot(self.activity, self.bins)

    def to_arrays(self, name: str) -> dict[str, np.ndarray]:
        own = {"hats": self.hats, "firmness": np.array([self.histograms.firmness])}
        own |= to_stored(self.bins) | self.histograms.counts
        own |= {} if self.activity is None else {"activity": self.activity}
        named = {f"{name}_{key}": array for key, array in own.items()}
        return named | pack_committee(self.committee, name)

    @classmethod
    def from_arrays(cls, arrays: dict[str, Any], name: str) -> "SpanModel | None":
        if f"{name}_hats" not in arrays:
            return None
        counts = {key: arrays[f"{name}_{key}"] for key in ("gap_pairs", "gap_after", "gap_before")}
        bins, firmness = from_stored(TimeBins, arrays, f"{name}_"), arrays[f"{name}_firmness"][0]
        rest = (
            arrays[f"{name}_hats"],
            unpack_committee(arrays, name),
            arrays.get(f"{name}_activity"),
        )
        return cls(Histograms(bins, counts, float(firmness)), *rest)
