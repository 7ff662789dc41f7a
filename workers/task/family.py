"""What the pipeline needs from a kind of model. Each has a package in `workers/families`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from spectrail.data.values.layout import Layout
from spectrail.solver.core.calibration import Evidence
from spectrail.solver.core.contracts import (
    Basis,
    BasisOptions,
    Packable,
    Packed,
    Solution,
    SolveOptions,
    Sums,
)
from spectrail.solver.core.holdout import Losses

# A family's own types: its fitted model, its map from the log's values to codes, and its batches.
Predictor_contra = TypeVar("Predictor_contra", bound=Packable, contravariant=True)
Coder_contra = TypeVar("Coder_contra", contravariant=True)
Batch = TypeVar("Batch")


@dataclass(frozen=True)
class Terms:
    """How people speak of a family's data and figures."""

    item: str  # what the log holds, in the singular
    loss_unit: str
    nats: float  # in one such unit
    baseline: str  # the simple model, in the plural

    def loss(self, nats: float) -> str:
        return f"{nats / self.nats:.3f} {self.loss_unit}"


@dataclass(frozen=True)
class PilotOptions:
    basis: BasisOptions
    max_symbols: int | None
    bins: int | None
    action_timing: str
    ids_per_file: bool
    name_rare: bool = False  # even what only one episode has
    census: Any = None  # the values of the whole log, if they were counted


class Chosen(NamedTuple):
    """What a pilot gives."""

    coder: Any  # the log's values to codes
    basis: Basis
    size: int  # events or rows in the pilot
    wanted: int  # as many as a large log would have given
    unknown: float  # of them, those that the coder has no name for
    once: int  # symbols that were seen just once
    complete: bool = True  # False if a census could find symbols that the coder lacks
    facts: Mapping[str, Any] = {}  # more that the basis is to keep, as JSON


class Ingest(Protocol):
    """From the log to batches. The arguments' types are those of the packages above this one."""

    def choose(self, groups: Sequence[Any], layout: Layout, options: PilotOptions) -> Chosen | None:
        """None asks for a census first."""

    def misfit(self, coder: dict[str, Any], layout: Layout) -> str | None:
        """Why another store's saved coder cannot read this layout, if it cannot."""

    def read(self, unit: Any, job: Any, sink: Any) -> dict[str, Any]:
        """Feed a `Unit` to a `UnitSink`, and return what its receipt is to say."""

    def sample_size(self, layout: Layout) -> int: ...

    def sample(self, plan: Any, job: Any) -> tuple[Any, np.ndarray]:
        """The solver's sample, sorted by key, and a mask of the items that draw on fresh files."""


Scorer = Callable[[np.ndarray | None], Losses]
"""A predictor's losses on some items, given a mask of the events or cells that are not to count."""


class Measure(Protocol[Predictor_contra, Coder_contra, Batch]):
    """A predictor's quality on sampled items."""

    def bounded(self, batch: Batch) -> Batch:
        """The first items, enough to measure with."""

    def translated(self, batch: Batch, source: Coder_contra, target: Coder_contra) -> Batch:
        """Items that one coder coded, in another's codes."""

    def unknown(self, batch: Batch, coder: Coder_contra) -> np.ndarray:
        """A mask of the events or cells that the coder has no name for."""

    def blank_share(self, batch: Batch) -> float:
        """Of nulls that drop no row, so that the counts do not show them."""

    def strange_share(self, predictor: Predictor_contra, batch: Batch) -> float:
        """Of the events with a field far from what was expected, which the losses do not show."""

    def sameness(self, batch: Batch) -> float:
        """The share of the events with the commonest symbol, or of cells with their column's."""

    def scorer(self, predictor: Predictor_contra, coder: Coder_contra, batch: Batch) -> Scorer:
        """It does once whatever is the same under every mask."""

    def baseline_losses(
        self, predictor: Predictor_contra, coder: Coder_contra, batch: Batch
    ) -> Losses: ...

    def figures(
        self, predictor: Predictor_contra, coder: Coder_contra, batch: Batch, loss: float
    ) -> dict[str, Any]:
        """More to report beside the held-out `loss`, as JSON."""

    def evidence(self, predictor: Predictor_contra, coder: Coder_contra, batch: Batch) -> Evidence:
        """What the anomaly scale is fitted to."""

    def as_scored(self, predictor: Predictor_contra, coder: Coder_contra, batch: Batch) -> Evidence:
        """What `score` would hold against that scale, for each item."""


class Family(Protocol):
    """Cheap to import, since loading a model needs it. The heavy parts load on first use."""

    name: str
    methods: tuple[str, ...]
    terms: Terms

    @property
    def ingest(self) -> Ingest: ...

    @property
    def measure(self) -> Measure: ...

    def solve(self, basis: Any, sums: Sums, sample: Any, options: SolveOptions) -> Solution: ...

    def work(self, asked: Any) -> Any:
        """The `Work` of `evaluate` and `score`, for an `Asked`."""

    def unpack_coder(self, saved: dict[str, Any]) -> Any: ...

    def unpack_basis(self, packed: Packed, coder: Any) -> Any: ...

    def unpack_predictor(self, packed: Packed, coder: Any) -> Any: ...

    def unpack_batch(self, arrays: dict[str, np.ndarray]) -> Any: ...
