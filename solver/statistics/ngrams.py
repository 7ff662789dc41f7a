"""The n-gram statistic: how often each symbol followed each context, over every event.

Only the longest n-grams are counted, with start marks in place of events before the first. A key
spells the context backwards and then the symbol. So all that Kneser-Ney needs of the contexts
that end in one symbol lies together, and shards are cut between such symbols.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from spectrail.jit import kernel
from spectrail.solver.core.codes import Codes
from spectrail.solver.core.contracts import Packed
from spectrail.solver.core.effort import EFFORTS, Effort
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.core.holdout import Holdout
from spectrail.solver.core.pasts import Pasts
from spectrail.solver.core.statistic import KEY_BITS, Arrays, Counted
from spectrail.solver.statistics import sparse
from spectrail.solver.statistics.kneser_ney import estimate

MOST_SYMBOLS = 2_000_000  # so that two fit in half a key
_USEFUL_SHARE = 0.8  # n-grams that are nearly all distinct teach nothing


@dataclass(frozen=True, eq=False)
class NgramCounts:
    n_symbols: int  # any higher code counts as other
    open_ends: bool
    order: int
    edges: list[int]

    name = "ngrams"
    columns = frozenset[str]()

    @classmethod
    def unsharded(cls, n_symbols: int, open_ends: bool, longest: int) -> "NgramCounts":
        order = min(longest, 2 * (KEY_BITS // (n_symbols + 2).bit_length()))
        return cls(n_symbols, open_ends, order, [])

    @classmethod
    def chosen(
        cls,
        pilot: Episodes,
        events: int,
        codes: Codes,
        effort: Effort,
        share: float = 1,
    ) -> "NgramCounts":
        """The longest n-grams that repeat, and that a log of so many events leaves room for."""
        counts = cls.unsharded(codes.n_symbols, not codes.has_end, effort.ngram_order)
        pasts = counts._pasts(pilot)
        pasts = pasts.take(slice(sparse.MOST_KEYS))
        # By content, so that the order of the pilot's episodes does not matter.
        draws = np.add.reduceat(pasts.outcomes.astype(np.int64) ** 2, _firsts(pasts)) % 101
        draws = np.repeat(draws, np.diff(_firsts(pasts), append=len(pasts)))
        for order in range(counts.order, 1, -1):
            counts = replace(counts, order=order)
            samples = [pasts.take(draws < below) for below in (6, 25, 101)]
            found = [counts._tally(sample) for sample in samples]
            expected = _extrapolated(list(map(len, samples)), list(map(len, found)), events)
            if expected <= share * effort.counted_ngrams and (
                order <= 3 or expected <= _USEFUL_SHARE * events
            ):
                break
        shards = min(math.ceil(expected / sparse.SHARD_KEYS), sparse.MOST_SHARDS)
        shift = counts._places[0][1]
        edges = sparse.edges_for(found[-1].high >> shift, shards)
        return replace(counts, edges=[edge << shift for edge in edges])

    @property
    def radius(self) -> int:
        return self.order

    def pack(self) -> Packed:
        return Packed({"order": self.order, "edges": self.edges}, {})

    @classmethod
    def unpack(cls, packed: Packed, codes: Codes) -> "NgramCounts":
        return cls(codes.n_symbols, not codes.has_end, packed.meta["order"], packed.meta["edges"])

    def count(self, batch: Episodes) -> Iterator[Counted]:
        pasts = self._pasts(batch)
        for first in range(0, len(pasts), sparse.MOST_KEYS):
            yield self._tally(pasts.take(slice(first, first + sparse.MOST_KEYS)))

    def held_out(self, sample: Episodes) -> Iterator[Counted]:
        return self.count(Holdout.of(sample).held_out)

    def condense(self, shard: Counted, share: float, effort: str) -> Arrays:
        return self.estimate(shard, int(share * EFFORTS[effort].kept_ngrams))

    def estimate(self, counted: Counted, most: int) -> Arrays:
        """A part of an `NgramModel`, with about `most` n-grams at most."""
        spelt = np.empty((len(counted), self.order), np.int32)
        for column, (is_low, shift) in enumerate(self._places):
            spelt[:, column] = (counted.low if is_low else counted.high) >> shift & self._mask
        return estimate(spelt, counted.count, self.n_symbols, most)

    @property
    def _mask(self) -> int:
        return (1 << (self.n_symbols + 2).bit_length()) - 1

    @property
    def _places(self) -> list[tuple[bool, int]]:
        """For each symbol of a key: whether it is in the low half, and its shift."""
        bits = self._mask.bit_length()
        each = KEY_BITS // bits
        return [(place >= each, bits * (each - 1 - place % each)) for place in range(self.order)]

    def _pasts(self, batch: Episodes) -> Pasts:
        """The positions that count: not unseen ends, nor those whose context was cut away."""
        pasts = Pasts.of(batch.pooled(self.n_symbols), self.n_symbols)
        counts = np.repeat(batch.started, batch.lengths + 1) | (pasts.depth >= self.order - 1)
        counts[batch.position_offsets[1:] - 1] &= batch.ended & (not self.open_ends)
        return pasts if counts.all() else pasts.take(counts)

    def _tally(self, pasts: Pasts) -> Counted:
        halves, places = np.empty((2, len(pasts)), np.int64), np.array(self._places, np.int64)
        _spell(pasts.text, pasts.at, pasts.depth, places, halves)
        return sparse.occurrences(*halves)


@kernel()
def _spell(
    text: np.ndarray, at: np.ndarray, depth: np.ndarray, places: np.ndarray, halves: np.ndarray
) -> None:
    for position in range(len(at)):
        high = low = 0
        for place in range(len(places)):
            back = min(place + 1, depth[position]) if place + 1 < len(places) else 0
            code = np.int64(text[np.uint64(at[position] - back)]) << places[place, 1]
            high, low = high | code & places[place, 0] - 1, low | code & -places[place, 0]
        halves[0, position], halves[1, position] = high, low


def _firsts(pasts: Pasts) -> np.ndarray:
    """Where an episode begins, or 64 positions of a long one."""
    begins = np.flatnonzero(np.diff(pasts.at, prepend=-2) > 1)
    within = np.arange(len(pasts)) - np.repeat(begins, np.diff(begins, append=len(pasts)))
    return np.flatnonzero(within % 64 == 0)


def _extrapolated(sizes: list[int], distinct: list[int], events: int) -> float:
    """Distinct n-grams grow as a power of the events, and the power falls as it has so far."""
    if events <= sizes[-1] or min(np.diff([0, *sizes])) < 100:
        return max(distinct[-1] * max(events / max(sizes[-1], 1), 1), 1)
    spans = np.diff(np.log(sizes))
    early, late = np.diff(np.log(distinct)) / spans
    ahead = np.linspace(0, math.log(events / sizes[-1]), 20)
    powers = late - max(early - late, 0) / spans.mean() * (ahead + spans[1] / 2)
    return distinct[-1] * math.exp(np.clip(powers, 0, 1).mean() * ahead[-1])
