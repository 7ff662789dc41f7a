"""What the store sums of times and attributes, beside the statistics of the symbols."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from spectrail.jit import kernel
from spectrail.records import from_stored, to_stored
from spectrail.solver.core.codes import Codes
from spectrail.solver.core.columns import TIME, attribute_column, gaps_of
from spectrail.solver.core.contracts import Packed
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.core.statistic import Sketch
from spectrail.solver.statistics.time_bins import TimeBins

# These bound the tables to a few megabytes. They are part of the format.
RANKED = 2047  # the commonest symbols, which have their own counts of gaps; the rest share theirs
PAIRED = 47  # and those that have them in pairs
_CROSSED = 16  # symbols that are counted against each attribute


@dataclass(frozen=True, eq=False)
class Ranks:
    """Numbers the commonest codes from 0. All others come last, and share a number."""

    codes: np.ndarray

    @classmethod
    def chosen(cls, episodes: Episodes, codes: Codes) -> "Ranks":
        counts = np.bincount(episodes.symbols, minlength=codes.n_symbols)[: codes.n_symbols]
        return cls(np.argsort(-counts, kind="stable")[:RANKED])

    def __len__(self) -> int:
        return len(self.codes) + 1

    def of(self, codes: np.ndarray) -> np.ndarray:
        return self.table.take(codes, mode="clip")

    @cached_property
    def table(self) -> np.ndarray:
        table = np.full(self.codes.max(initial=0) + 2, len(self.codes), np.int32)
        table[self.codes] = np.arange(len(self.codes))
        return table


@dataclass(frozen=True, eq=False)
class GapCounts:
    """Binned gaps, by the symbols on both sides."""

    ranks: Ranks
    bins: TimeBins
    dated: bool = False  # times are seconds since 1970

    name = "gaps"
    columns = frozenset([TIME])
    radius = 1

    @classmethod
    def chosen(cls, pilot: Episodes, ranks: Ranks, dated: bool) -> "GapCounts":
        return cls(ranks, TimeBins.chosen(gaps_of(pilot), usual_largest(pilot.events[TIME])), dated)

    def pack(self) -> Packed:
        arrays = {"ranked_codes": self.ranks.codes} | to_stored(self.bins, "gap_")
        return Packed({"dated": self.dated}, arrays)

    @classmethod
    def unpack(cls, packed: Packed, codes: Codes) -> "GapCounts":
        bins = from_stored(TimeBins, packed.arrays, "gap_")
        return cls(Ranks(packed.arrays["ranked_codes"]), bins, packed.meta["dated"])

    def empty_sketch(self) -> Sketch:
        paired, bins = min(len(self.ranks), PAIRED + 1), len(self.bins)
        single = len(self.ranks) if len(self.ranks) > paired else 1  # else the pairs say it all
        shapes = {"pairs": paired * paired, "after": single, "before": single}
        return {f"gap_{name}": np.zeros((rows, bins), np.int64) for name, rows in shapes.items()}

    def add(self, sketch: Sketch, batch: Episodes, sign: int = 1) -> None:
        if len(batch.symbols):
            edges = np.append(self.bins.edges, np.full(255 - len(self.bins.edges), np.nan))
            tables = sketch["gap_pairs"], sketch["gap_after"], sketch["gap_before"]
            times = np.require(batch.events[TIME], float, ["C", "W"])
            count_gaps(batch.symbols, times, batch.offsets, self.ranks.table, edges, tables, sign)

    def of_pairs(self, first: np.ndarray, second: np.ndarray, durations: np.ndarray) -> Sketch:
        """The counts of other durations, each with the ranks of two symbols."""
        sketch, codes = self.empty_sketch(), np.append(self.ranks.codes, len(self.ranks.table))
        symbols = codes[np.column_stack([first, second]).ravel()]
        pairs = Episodes.whole(symbols, np.arange(0, len(symbols) + 1, 2))
        times = np.column_stack([0 * durations, durations]).ravel()
        self.add(sketch, replace(pairs, events={TIME: times}))
        return sketch


@dataclass(frozen=True, eq=False)
class AttributeCounts:
    """Events by attribute value and symbol. With these, the digest follows the attributes too."""

    ranks: Ranks
    ordered: tuple[bool, ...]  # for each attribute, whether its codes are rising ranges

    name = "attributes"
    radius = 0

    def pack(self) -> Packed:
        return Packed({"ordered": list(self.ordered)}, {"ranked_codes": self.ranks.codes})

    @classmethod
    def unpack(cls, packed: Packed, codes: Codes) -> "AttributeCounts":
        return cls(Ranks(packed.arrays["ranked_codes"]), tuple(packed.meta["ordered"]))

    @property
    def columns(self) -> frozenset[str]:
        return frozenset(map(attribute_column, range(len(self.ordered))))

    def empty_sketch(self) -> Sketch:
        return {"attribute_counts": np.zeros((len(self.ordered), 256 * _CROSSED), np.int64)}

    def add(self, sketch: Sketch, batch: Episodes, sign: int = 1) -> None:
        ranks = (self.ranks.of(batch.symbols) % _CROSSED * 256).astype(np.uint16)
        for number, counts in enumerate(sketch["attribute_counts"] if len(ranks) else ()):
            cells = ranks + batch.events[attribute_column(number)]
            counts += sign * np.bincount(cells, minlength=len(counts))


def usual_largest(times: np.ndarray) -> float:
    """The size of the largest times but for a stray few, which bounds the clock's precision."""
    known = np.abs(times[np.isfinite(times)])
    return float(np.quantile(known, 0.99)) if len(known) else 1.0


@kernel()
def count_gaps(
    symbols: np.ndarray,
    times: np.ndarray,
    offsets: np.ndarray,
    ranks: np.ndarray,
    edges: np.ndarray,
    tables: tuple[np.ndarray, np.ndarray, np.ndarray],
    sign: int,
) -> None:
    """`edges` are padded with NaN to 255, so that the search has no branch to mispredict."""
    pairs, after, before = tables
    last, paired = len(ranks) - 1, int(np.sqrt(len(pairs)) + 0.5)
    for episode in range(len(offsets) - 1):
        for event in range(offsets[episode] + 1, offsets[episode + 1]):
            gap = times[event] - times[event - 1]
            if not np.isfinite(gap):
                continue
            place = np.uint64(0)
            for shift in range(7, -1, -1):
                step = np.uint64(1 << shift)
                place += step * np.uint64(edges[place + step - np.uint64(1)] <= gap)
            first, second = ranks[min(symbols[event - 1], last)], ranks[min(symbols[event], last)]
            pairs[min(first, paired - 1) * paired + min(second, paired - 1), place] += sign
            if len(after) > 1:
                after[first, place] += sign
                before[second, place] += sign
