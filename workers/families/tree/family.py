"""Where the tree family keeps each of its parts."""

from typing import Any

import numpy as np

from spectrail.records import from_stored
from spectrail.solver.core.contracts import Packed, Solution, SolveOptions, Sums
from spectrail.solver.core.rows import Rows
from spectrail.solver.tree.models.predictor import TreePredictor, unpack_predictor
from spectrail.workers.families.tree import measure
from spectrail.workers.families.tree.coder import TableCoder
from spectrail.workers.task.family import Ingest, Measure, Terms


class TreeFamily:
    name = "tree"
    methods: tuple[str, ...] = ("best", "spectral", "em", "chow-liu", "paper")
    terms = Terms("row", "nats per row", 1.0, "independent columns")
    measure: Measure = measure
    unpack_coder = staticmethod(TableCoder.from_json)

    @property
    def ingest(self) -> Ingest:
        from spectrail.workers.families.tree import ingest

        return ingest

    def unpack_predictor(self, packed: Packed, coder: TableCoder) -> TreePredictor:
        return unpack_predictor(packed)

    def solve(self, basis: Any, sums: Sums, sample: Rows, options: SolveOptions) -> Solution:
        from spectrail.solver.tree.solve import solve

        return solve(basis, sums.sketch, sample, options)

    def work(self, asked: Any) -> Any:
        from spectrail.workers.families.tree.scores import RowWork

        return RowWork.of(asked)

    def unpack_basis(self, packed: Packed, coder: Any) -> Any:
        from spectrail.solver.tree.sketch.basis import unpack_basis

        return unpack_basis(packed)

    def unpack_batch(self, arrays: dict[str, np.ndarray]) -> Rows:
        return from_stored(Rows, arrays)
