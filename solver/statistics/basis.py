"""The basis of a log of episodes: its codes, and a flat list of what is summed."""

from dataclasses import dataclass, replace
from typing import Any, Protocol, Self, TypeVar

import numpy as np

from spectrail.solver.core.codes import Codes
from spectrail.solver.core.columns import TIME
from spectrail.solver.core.contracts import BasisOptions, Packed
from spectrail.solver.core.effort import effort_named
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.core.statistic import Sketch, SparseStatistic
from spectrail.solver.statistics.contexts.choose import choose_context_sums
from spectrail.solver.statistics.contexts.sums import ContextSums
from spectrail.solver.statistics.fields.choose import choose_field_statistics
from spectrail.solver.statistics.fields.counts import FieldCounts
from spectrail.solver.statistics.fields.moments import FieldMoments
from spectrail.solver.statistics.gaps import AttributeCounts, GapCounts, Ranks
from spectrail.solver.statistics.ngrams import NgramCounts
from spectrail.solver.statistics.pairs import PairCounts
from spectrail.solver.statistics.paper import PaperSums, choose_paper_sums
from spectrail.solver.statistics.rewards import RewardSums

FEWEST_FOR_NGRAMS = 64  # symbols; up to here the contexts of the dense sums look back far enough
DENSE_ITEMS = 1_000  # a catalogue's commonest items, to which the dense sums and the CPSR keep
CATALOGUE_NGRAM_SHARE = 0.25  # of the usual room for n-grams, since its pairs need the rest


class StoredStatistic(Protocol):
    """What a `Statistic` needs in order to be part of this basis."""

    name: str

    @property
    def radius(self) -> int:
        """What an event adds depends on no event further from it than this."""

    def pack(self) -> Packed:
        """With arrays whose names no other statistic uses."""

    @classmethod
    def unpack(cls, packed: Packed, codes: Codes) -> Self: ...


Kind = TypeVar("Kind", bound=StoredStatistic)

KINDS: tuple[type[StoredStatistic], ...] = (
    ContextSums,
    PaperSums,
    PairCounts,
    NgramCounts,
    GapCounts,
    AttributeCounts,
    RewardSums,
    FieldCounts,
    FieldMoments,
)


@dataclass(frozen=True)
class Covariates:
    """What a log has beside its symbols, as far as a basis must know."""

    dated: bool = False  # its times are seconds since 1970
    ordered: tuple[bool, ...] = ()  # for each attribute, whether its codes are rising ranges
    reward_timing: str | None = None  # with rewards, when a row's action came: before or after
    fields: tuple[int | None, ...] = ()  # for each, a category's known values, or None for a number


@dataclass(frozen=True, eq=False)
class Basis:
    """It is fixed before the log is read, so that all units count alike."""

    codes: Codes
    statistics: tuple[Any, ...]  # each a `Statistic` and a `StoredStatistic`

    @classmethod
    def chosen(
        cls,
        pilot: Episodes,
        codes: Codes,
        options: BasisOptions,
        covariates: Covariates = Covariates(),
    ) -> "Basis":
        """Fitted to the pilot. It does not depend on the order of the pilot's episodes."""
        statistics = _of_symbols(pilot, codes, options)
        if TIME in pilot.events or covariates.ordered:
            ranks = Ranks.chosen(pilot, codes)
            if TIME in pilot.events:
                statistics.append(GapCounts.chosen(pilot, ranks, covariates.dated))
            if covariates.ordered:
                statistics.append(AttributeCounts(ranks, covariates.ordered))
        if covariates.reward_timing:
            statistics.append(RewardSums(codes, covariates.reward_timing == "after"))
        if covariates.fields:
            events = max(options.events, len(pilot.symbols))
            statistics += choose_field_statistics(pilot, codes, covariates.fields, events)
        return cls(codes, tuple(statistics))

    @property
    def methods(self) -> tuple[str, ...]:
        """The methods that sums under this basis can serve."""
        return self.statistics[0].methods

    @property
    def radius(self) -> int:
        return max(each.radius for each in self.statistics)

    def find(self, kind: type[Kind]) -> Kind | None:
        return next((each for each in self.statistics if isinstance(each, kind)), None)

    def empty_sketch(self) -> Sketch:
        """The arrays of the dense statistics."""
        return {name: array for each in self._dense for name, array in each.empty_sketch().items()}

    def add(self, sketch: Sketch, batch: Episodes, sign: int = 1) -> None:
        for each in self._dense:
            each.add(sketch, batch, sign)

    def pack(self) -> Packed:
        listed, arrays = [], dict[str, np.ndarray]()
        for each in self.statistics:
            packed = each.pack()
            listed.append({"name": each.name} | packed.meta)
            arrays |= packed.arrays
        return Packed({"has_end": self.codes.has_end, "statistics": listed}, arrays)

    @classmethod
    def unpack(cls, packed: Packed, codes: Codes) -> "Basis":
        """`codes` are the coder's, which does not know whether episodes have ends."""
        codes, kinds = replace(codes, has_end=packed.meta["has_end"]), {k.name: k for k in KINDS}
        shared = {"running": packed.meta.get("running", False)}
        statistics = (
            kinds[meta["name"]].unpack(Packed(shared | meta, packed.arrays), codes)
            for meta in packed.meta["statistics"]
        )
        return cls(codes, tuple(statistics))

    @property
    def _dense(self) -> list[Any]:
        return [each for each in self.statistics if not isinstance(each, SparseStatistic)]


def _of_symbols(pilot: Episodes, codes: Codes, options: BasisOptions) -> list[Any]:
    effort = effort_named(options.effort)
    events = max(options.events, len(pilot.symbols))
    if options.method == "paper":
        return [choose_paper_sums(pilot, codes, options)]
    if options.catalogue:
        common = Codes(min(DENSE_ITEMS, codes.n_symbols), has_end=codes.has_end)
        dense = choose_context_sums(pilot.pooled(common.n_symbols), common, options)
        dense = replace(dense, pools=True)
        pairs = PairCounts.chosen(pilot, events, codes, effort)
        ngrams = NgramCounts.chosen(pilot, events, codes, effort, CATALOGUE_NGRAM_SHARE)
        return [dense, pairs, ngrams] if ngrams.order > 2 else [dense, pairs]  # bigrams are pairs
    dense = choose_context_sums(pilot, codes, options)
    if options.method == "best" and codes.n_symbols > FEWEST_FOR_NGRAMS:
        return [dense, NgramCounts.chosen(pilot, events, codes, effort)]
    return [dense]
