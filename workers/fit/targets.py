"""The --target flags at a solve: their strata, and how the served model foresaw the night."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from spectrail.data.symbols.event_coder import EventCoder
from spectrail.data.symbols.patterns import target_codes
from spectrail.solver.core.contracts import Stratum
from spectrail.solver.core.episodes import Episodes
from spectrail.workers.fit.stored import StoredVersion
from spectrail.workers.fit.vocabulary import vocabulary_for
from spectrail.workers.sample.gather import SamplePlan
from spectrail.workers.sample.targets import gather_strata
from spectrail.workers.task.job import Job


def strata_for(sample: Episodes, plan: SamplePlan, job: Job, method: str) -> dict[int, Stratum]:
    """In the model's codes."""
    return {
        code: replace(stratum, episodes=vocabulary_for(stratum.episodes, plan, job, method)[2])
        for code, stratum in gather_strata(plan, job, sample).items()
    }


def nights_outcomes(
    job: Job,
    version: StoredVersion,
    coder: EventCoder,
    fresh: Episodes,
    strata: Mapping[int, Stratum],
) -> list[dict[str, Any]]:
    """For each target that the served model knows. `fresh` is the night's part of the sample."""
    measure: Any = job.family.measure  # that of sequences
    found = []
    served, own = version.model
    judged = measure.translated(measure.bounded(fresh), coder, own)
    share = len(judged.symbols) / max(len(fresh.symbols), 1)
    for code in target_codes(job.layout.settings.target, coder.observations):
        symbol, met = coder.observations.value_of(code), None
        if stratum := strata.get(code):
            episodes = stratum.episodes.take(np.flatnonzero(stratum.fresh))
            met = measure.translated(episodes, coder, own), share * stratum.weight
        if (known := own.observations.code_of(symbol)) < own.observations.size:
            found.append({"target": str(symbol)} | measure.foreseen(served, known, judged, met))
    return found
