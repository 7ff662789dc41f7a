"""The n-gram statistic: how often each outcome followed each context, over every event.

Only the n-grams of one order are counted. Those of the lower orders are sums of these.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from spectrail.solver.core.codes import Codes
from spectrail.solver.core.contracts import Packed
from spectrail.solver.core.effort import EFFORTS, Effort
from spectrail.solver.core.episodes import Episodes, spread
from spectrail.solver.core.holdout import Holdout
from spectrail.solver.core.statistic import Arrays, Counted
from spectrail.solver.statistics import kneser_ney, sparse
from spectrail.solver.statistics.ngram_keys import NgramKeys

MOST_SYMBOLS = 2_000_000  # so that two fit in half a key
USEFUL_SHARE = 0.8  # of the events: n-grams that are more often distinct than this teach nothing
ALWAYS_USEFUL = 3  # the order up to which they are counted all the same

# The growth of the distinct n-grams is measured on about a sixteenth, a quarter and all of the
# pilot. Those parts are whole stretches, since an episode tends to repeat its own n-grams.
_PERCENTAGES = (6, 25, 101)
_STRETCH = 64  # positions
_LEAST_STEP = 100  # positions by which each part must exceed the last, for its growth to tell


@dataclass(frozen=True, eq=False)
class NgramCounts:
    codes: Codes  # any higher code than its symbols counts as other
    order: int

    name = "ngrams"
    columns = frozenset[str]()

    @classmethod
    def up_to(cls, codes: Codes, order: int) -> "NgramCounts":
        """Of this order, or of the highest that a key has room for."""
        return cls(codes, min(order, NgramKeys.highest_order(codes)))

    @classmethod
    def unsharded(cls, n_symbols: int, open_ends: bool, longest: int) -> "NgramCounts":
        return cls.up_to(Codes(n_symbols, has_end=not open_ends), longest)

    @property
    def n_symbols(self) -> int:
        return self.codes.n_symbols

    @property
    def open_ends(self) -> bool:
        return not self.codes.has_end

    @classmethod
    def chosen(
        cls, pilot: Episodes, events: int, codes: Codes, effort: Effort, share: float = 1
    ) -> "NgramCounts":
        """The longest n-grams that repeat in a log of so many events, and fit in the store.

        They may have this `share` of the room that `effort` gives.
        """
        pilot = replace(pilot, started=np.ones(len(pilot), bool))
        draws = _draws(pilot, codes)
        for order in range(cls.up_to(codes, effort.ngram_order).order, 2, -1):
            distinct = _expected_distinct(NgramKeys(codes, order), pilot, draws, events)
            repeats = order <= ALWAYS_USEFUL or distinct <= USEFUL_SHARE * events
            if repeats and distinct <= share * effort.counted_ngrams:
                return cls(codes, order)
        return cls(codes, 2)

    @property
    def radius(self) -> int:
        return self.order

    @property
    def keys(self) -> NgramKeys:
        return NgramKeys(self.codes, self.order)

    def pack(self) -> Packed:
        return Packed({"order": self.order}, {})

    @classmethod
    def unpack(cls, packed: Packed, codes: Codes) -> "NgramCounts":
        return cls(codes, packed.meta["order"])

    def count(self, batch: Episodes) -> Iterator[Counted]:
        return self.keys.count(batch)

    def held_out(self, sample: Episodes) -> Iterator[Counted]:
        return self.count(Holdout.of(sample).held_out)

    def shard_starts(self, keys: np.ndarray) -> np.ndarray:
        """Only the outcomes of one whole context must stay together."""
        return self.keys.without_outcome(keys)

    def condense(self, shard: Counted, share: float, effort: str) -> Arrays:
        most = int(share * EFFORTS[effort].kept_ngrams)
        return kneser_ney.estimate(shard, self.keys, most, is_shard=True)

    def join(self, shards: Sequence[Arrays]) -> list[Arrays]:
        return kneser_ney.join_shards(shards, self.keys)

    def estimate(self, counted: Counted, most: int) -> Arrays:
        """The one part of an `NgramModel` of these counts, with at most `most` n-grams."""
        return kneser_ney.estimate(counted, self.keys, most, is_shard=False)


def _draws(pilot: Episodes, codes: Codes) -> np.ndarray:
    """A number from 0 to 100 for each position, which the positions of one stretch share.

    It follows the stretch's symbols, so the order of the pilot's episodes does not matter.
    """
    has_end = pilot.ended & codes.has_end
    outcomes = np.minimum(pilot.symbols, codes.other).astype(np.int64)
    outcomes = np.insert(outcomes, pilot.offsets[1:][has_end], codes.end)
    lengths = pilot.lengths + has_end
    firsts = np.flatnonzero(spread(np.zeros_like(lengths), lengths) % _STRETCH == 0)
    draws = np.add.reduceat(outcomes**2, firsts) % _PERCENTAGES[-1]
    return np.repeat(draws, np.diff(firsts, append=len(outcomes)))


def _expected_distinct(keys: NgramKeys, pilot: Episodes, draws: np.ndarray, events: int) -> float:
    """How many distinct n-grams a log of so many events will have.

    By Heaps' law they grow as a power of the events. That power falls as the n-grams run out, and
    is taken to go on falling, in the logarithm of the events, as it does within the pilot.
    """
    words, low = keys.spell(pilot)
    parts = [np.flatnonzero(draws[: sparse.MOST_KEYS] < below) for below in _PERCENTAGES]
    sizes = [len(rows) for rows in parts]
    distinct = [len(keys.tally(words[rows], low[rows] if len(low) else low)) for rows in parts]
    if events <= sizes[-1] or min(np.diff([0, *sizes])) < _LEAST_STEP:
        return max(distinct[-1] * max(events / max(sizes[-1], 1), 1), 1)
    steps = np.diff(np.log(sizes))
    early_power, late_power = np.diff(np.log(distinct)) / steps
    fall = max(early_power - late_power, 0) / steps.mean()
    growth = math.log(events / sizes[-1])
    powers = late_power - fall * (np.linspace(0, growth, 20) + steps[1] / 2)
    return distinct[-1] * math.exp(np.clip(powers, 0, 1).mean() * growth)
