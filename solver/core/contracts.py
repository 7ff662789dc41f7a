"""What the pipeline needs from a model family: a basis, an additive sketch and a solver."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from spectrail.solver.core.episodes import Episodes
from spectrail.solver.core.statistic import Condensed, Sketch, Statistic

Batch = TypeVar("Batch")
Batch_contra = TypeVar("Batch_contra", contravariant=True)
Fitted = TypeVar("Fitted", bound="Packable")

Mapper = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]  # as `map`


@dataclass(frozen=True)
class Packed:
    """A basis or a predictor as plain data, ready to store."""

    meta: dict[str, Any]  # strict JSON: no NaN, no NumPy scalars
    arrays: dict[str, np.ndarray]  # numbers or booleans, one dimension or more; no "/" in names


@dataclass(frozen=True)
class BasisOptions:
    method: str = "best"  # "paper" needs a basis of its own
    projection: str = "learned"
    dim: int | None = None
    max_test_length: int | None = None
    seed: int = 0
    open_ends: bool = False  # episodes were cut off: ends are neither learnt nor scored
    tree: str | None = None  # the user's structure, as Newick text
    effort: str = "standard"  # bounds the sparse statistics
    events: int = 0  # in the whole log
    catalogue: bool = False  # the symbols are a long tail of items, and new ones keep coming
    threads: int = 1  # changes the time taken, never the basis


@dataclass(frozen=True)
class WarmStart(Generic[Fitted]):
    """The served model, for a solve that continues it. The log has lost no rows but by expiry."""

    predictor: Fitted
    trial: Fitted
    recipe: dict[str, Any]
    # The events that came or expired, as shares of the log at the last fresh solve.
    earlier_change: float  # before this model was made
    change: float  # and since


@dataclass(frozen=True)
class SolveOptions:
    method: str = "best"
    rank: int | None = None  # None: chosen on held-out data
    effort: str = "standard"  # quick, standard or thorough
    seed: int = 0
    threads: int = 1  # changes the time taken, never the model
    targets: tuple[int, ...] = ()  # observations whose outcomes matter most
    spread: Mapper | None = None  # fits candidates elsewhere, in place of the threads
    start: WarmStart | None = None  # None to solve afresh


@dataclass(frozen=True)
class Candidate:
    """One model that the solver tried."""

    name: str  # such as "cpsr, rank 24"
    loss: float  # held-out nats per event (ends included) or per row
    weight: float = 0.0  # its share of the final model
    adds: float | None = None  # the nats that a gated blend would lose without it
    member: int = 0  # its place among the members that have a share


@dataclass(frozen=True)
class Solution(Generic[Fitted, Batch]):
    predictor: Fitted  # fitted on everything
    trial: Fitted  # the same recipe, fitted without `held_out`
    held_out: Batch  # may be empty for a tiny log
    candidates: list[Candidate]
    unseen: Batch | None = None  # the part of `held_out` that nothing was fitted to, if not all
    figures: dict[str, Any] = field(default_factory=dict)  # more to report, as JSON
    control: Packed | None = None  # with rewards, what a policy is made from
    recipe: dict[str, Any] | None = None  # as JSON, what was chosen, if a warm solve can use it
    not_warm: str | None = None  # why it was solved afresh, though a `WarmStart` was given


@dataclass(frozen=True)
class Stratum:
    """The episodes that have a rare target, from a larger share of the log than the sample is."""

    episodes: Episodes
    weight: float  # the sample's share of the log over theirs, so under one
    fresh: np.ndarray  # which of them draw on the files that the last model has not seen


@dataclass(frozen=True)
class Sums:
    """The total, as a solver gets it."""

    sketch: Sketch
    condensed: Mapping[str, Condensed] = field(default_factory=dict)  # by sparse statistic
    # A catalogue's items that came after its basis, by their codes in the counts. In the sample
    # and the model they are numbered on from the basis's, in this order.
    new_codes: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    strata: Mapping[int, Stratum] = field(default_factory=dict)  # by target


class Basis(Protocol[Batch_contra]):
    """What is counted. It is fixed before the log is read, so that all units count alike."""

    @property
    def methods(self) -> tuple[str, ...]:
        """The methods that sketches under this basis can serve."""

    @property
    def statistics(self) -> Sequence[Statistic[Batch_contra]]:
        """All that the store sums. A stored basis must list the same ones for ever."""

    def pack(self) -> Packed: ...


class Packable(Protocol):
    """A fitted model of any family. Only its own family knows more of it."""

    @property
    def method(self) -> str: ...

    def pack(self) -> Packed: ...
