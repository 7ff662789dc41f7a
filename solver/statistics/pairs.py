"""The pair statistic: which items came near each item, and a few facts about each.

A key is an item, and then the other item and the kind of pair. A common item's pairs are counted
in only some episodes, picked by their ids, and weighted to match. The basis fixes those rates, so
the counts stay exact under subtraction, and follow the size of the catalogue and not of the log.
Pairs with an item that came after the basis always count.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from spectrail.jit import kernel
from spectrail.solver.core.codes import Codes
from spectrail.solver.core.contracts import Packed
from spectrail.solver.core.effort import EFFORTS, Effort
from spectrail.solver.core.episodes import Episodes, offsets_of
from spectrail.solver.core.holdout import Holdout
from spectrail.solver.core.statistic import Arrays, Counted
from spectrail.solver.statistics import sparse
from spectrail.solver.statistics.item_rows import best_of_rows, widest_row

LAGS = 10  # events on each side; the tenth weighs a fifth of the first
FEWEST_COUNTED = 16  # occurrences of an item whose pairs count, however many items there are
NEXT, LATER, PREVIOUS, EARLIER, FACT = range(5)  # kinds; LATER and EARLIER are from lag 2
KIND_BITS = 3  # the fewest that hold those five
SEEN, ENDED, REPEATED = range(3)  # facts, in the other item's place
UNIT = 16  # the weight of a pair at lag 1, so that those of the others are integers too
# A pair weighs lag^-0.7. These weights and _SCATTER are part of the format.
_LAG_WEIGHTS = np.round(UNIT * np.maximum(np.arange(LAGS + 1), 1) ** -0.7).astype(np.int64)
_SCATTER = 40_503  # 2^16 over the golden ratio, so that items are counted in different episodes
_SHRINKAGE = 2  # added to a row's total, so that one lone pair gets a third and not all of it
_MOST_HALVINGS = 15  # a draw has 16 bits


@dataclass(frozen=True, eq=False)
class PairCounts:
    halvings: np.ndarray  # uint8 (items,): of the share of episodes in which its pairs count

    name = "pairs"
    columns = frozenset({"draw"})
    radius = LAGS

    @classmethod
    def chosen(cls, pilot: Episodes, events: int, codes: Codes, effort: Effort) -> "PairCounts":
        """Rates that cap every item alike, so that about `effort.paired_events` count."""
        expected = _smoothed_counts(pilot, codes) * events / len(pilot.symbols) + 1
        cap = max(widest_row(expected, effort.paired_events), FEWEST_COUNTED)
        halvings = np.clip(
            np.round(np.log2(np.maximum(expected / cap, 1))), 0, _MOST_HALVINGS
        ).astype(np.uint8)
        return cls(halvings)

    def pack(self) -> Packed:
        return Packed({}, {"halvings": self.halvings})

    @classmethod
    def unpack(cls, packed: Packed, codes: Codes) -> "PairCounts":
        return cls(packed.arrays["halvings"])

    def count(self, batch: Episodes) -> Iterator[Counted]:
        yield from self._facts(batch)
        keys, event = np.empty((3, sparse.MOST_KEYS), np.int64), 0
        symbols, draws = np.array(batch.symbols), np.array(batch.events["draw"], np.uint16)
        offsets = np.array(batch.offsets)
        while event < len(symbols):
            event, size = _list_pairs(symbols, offsets, draws, self.halvings, event, keys)
            yield sparse.tallied(*keys[:, :size])

    def held_out(self, sample: Episodes) -> Iterator[Counted]:
        return self.count(Holdout.of(sample).held_out)

    def shard_starts(self, keys: np.ndarray) -> np.ndarray:
        """An item's row stays whole. The rates bound it, as they bound the pairs of every item."""
        return keys * [1, 0]

    def join(self, shards: Sequence[Arrays]) -> list[Arrays]:
        return list(shards)

    def condense(self, shard: Counted, share: float, effort: str) -> Arrays:
        """Each item's facts, and its row: the best of its pairs, as shares of each kind."""
        is_fact = shard.low & ((1 << KIND_BITS) - 1) == FACT
        facts, pairs = shard[is_fact], shard[~is_fact]
        other, kind = pairs.low >> KIND_BITS, pairs.low & ((1 << KIND_BITS) - 1)
        is_row = np.diff(pairs.high, prepend=-1) != 0
        is_cell = is_row | (np.diff(other, prepend=-1) != 0)
        values = np.zeros((int(is_cell.sum()), FACT), np.float32)
        values[is_cell.cumsum() - 1, kind] = pairs.count / UNIT
        values[:, [LATER, EARLIER]] += values[:, [NEXT, PREVIOUS]]
        offsets = np.append(np.flatnonzero(is_row[is_cell]), len(values))
        if len(values):
            values /= np.repeat(
                np.add.reduceat(values, offsets[:-1]) + _SHRINKAGE, np.diff(offsets), axis=0
            )
        most = int(share * EFFORTS[effort].kept_pairs)
        rows = best_of_rows(offsets, other[is_cell], values, most)
        return rows | {
            "item": pairs.high[is_row],
            "fact_item": facts.high,
            "fact": (facts.low >> KIND_BITS).astype(np.uint8),
            "fact_count": facts.count,
        }

    def _facts(self, batch: Episodes) -> Iterator[Counted]:
        """How often each item came, came last in its episode, and came twice running."""
        symbols, known = batch.symbols, len(self.halvings)
        again = np.append(symbols[1:] == symbols[:-1], False)
        lasts = batch.offsets[1:][batch.lengths > 0] - 1
        again[lasts] = False
        ended = lasts[batch.ended[batch.lengths > 0]]
        for fact, items in (
            (SEEN, symbols),
            (ENDED, symbols[ended]),
            (REPEATED, symbols[again[: len(symbols)]]),
        ):
            counts = np.bincount(np.minimum(items, known), minlength=known + 1)[:known]
            new, new_counts = np.unique(items[items >= known], return_counts=True)
            high = np.append(np.flatnonzero(counts), new)
            low = np.full(len(high), fact << KIND_BITS | FACT)
            yield Counted(high, low, np.append(counts[counts > 0], new_counts))


def _smoothed_counts(pilot: Episodes, codes: Codes) -> np.ndarray:
    """Each item's count in the pilot, as the mean over the codes within a sixteenth of its own.

    Codes go by frequency, so neighbours tell how common an item is that the pilot missed.
    """
    items = np.arange(codes.n_symbols)
    seen = np.bincount(pilot.pooled(codes.n_symbols).symbols, minlength=len(items))[: len(items)]
    first, stop = items - items // 16, np.minimum(items + items // 16 + 1, len(items))
    passed = offsets_of(seen)
    return (passed[stop] - passed[first]) / (stop - first)


@kernel()
def _list_pairs(
    symbols: np.ndarray,
    offsets: np.ndarray,
    draws: np.ndarray,
    halvings: np.ndarray,
    event: int,
    keys: np.ndarray,
) -> tuple[int, int]:
    """The keys and weights of the events from `event` on, until `keys` is full.

    Returns the next event and the number of keys. The code `known` is other, which has no pairs,
    and higher codes are new items. An item that was halved h times is counted in one episode of
    2^h, with 2^h times the weight.
    """
    known, size, episode = len(halvings), 0, 0
    while event < len(symbols) and size + 2 * LAGS <= keys.shape[1]:
        while offsets[episode + 1] <= event:
            episode += 1
        item = np.int64(symbols[event])
        halved = np.int64(halvings[item]) if item < known else 0
        is_drawn = (draws[event] ^ (item * _SCATTER >> 3)) & ((1 << halved) - 1) == 0
        first, stop = (
            max(offsets[episode], event - LAGS),
            min(offsets[episode + 1], event + LAGS + 1),
        )
        for place in range(first, stop if item != known else first):
            other, lag = np.int64(symbols[place]), abs(place - event)
            if (other > known or (is_drawn and other < known)) and other != item:
                kind = (NEXT if place > event else PREVIOUS) + (lag > 1)
                keys[0, size], keys[1, size] = item, other << KIND_BITS | kind
                keys[2, size] = _LAG_WEIGHTS[lag] << (halved if other < known else 0)
                size += 1
        event += 1
    return event, size
