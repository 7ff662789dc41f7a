"""Where the sequence family keeps each of its parts."""

import math
from typing import Any

import numpy as np

from spectrail.data.symbols.event_coder import EventCoder
from spectrail.records import from_stored
from spectrail.solver.core.contracts import Packed, Solution, SolveOptions, Sums
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.predict.predictor import Predictor
from spectrail.storage.upgrade.models import current_basis, current_model
from spectrail.workers.families.sequence import measure
from spectrail.workers.families.sequence.steps import codes_of
from spectrail.workers.task.family import Ingest, Measure, Terms


class SequenceFamily:
    name = "sequence"
    methods: tuple[str, ...] = ("best", "cpsr", "refined", "markov", "paper")
    terms = Terms("event", "bits per event", math.log(2), "bigram counts")
    measure: Measure = measure
    unpack_coder = staticmethod(EventCoder.from_json)

    @property
    def ingest(self) -> Ingest:
        from spectrail.workers.families.sequence import ingest

        return ingest

    def solve(self, basis: Any, sums: Sums, sample: Episodes, options: SolveOptions) -> Solution:
        from spectrail.solver.solve import solve

        return solve(basis, sums, sample, options)

    def work(self, asked: Any) -> Any:
        from spectrail.workers.families.sequence.scores import EpisodeWork

        return EpisodeWork.of(asked)

    def unpack_basis(self, packed: Packed, coder: EventCoder) -> Any:
        from spectrail.solver.statistics.basis import Basis

        meta = current_basis(packed.meta, packed.arrays)
        return Basis.unpack(Packed(meta, packed.arrays), codes_of(coder))

    def unpack_predictor(self, packed: Packed, coder: EventCoder) -> Predictor:
        current = Packed(*current_model(packed.meta, packed.arrays))
        return Predictor.unpack(current, codes_of(coder).n_actions)

    def unpack_batch(self, arrays: dict[str, np.ndarray]) -> Episodes:
        return from_stored(Episodes, arrays)
