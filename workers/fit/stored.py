"""A version's two groups: the model that is served, and the trial that later ones are held to."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from spectrail.records import to_stored
from spectrail.solver.core.contracts import Packable, Packed, Solution, WarmStart
from spectrail.storage.groups import Group, Ref
from spectrail.workers.task.coders import pack_coder, read_coder
from spectrail.workers.task.family import Family
from spectrail.workers.task.job import Job


@dataclass(frozen=True)
class Trial:
    predictor: Packable  # fitted without `held_out`
    held_out: Any


class StoredVersion:
    """Each of its groups is read once, by whatever first needs it."""

    def __init__(self, job: Job, model: Ref, trial: Ref) -> None:
        self._job, self._refs = job, (model, trial)

    @cached_property
    def group(self) -> Group:
        return self._job.open(self._refs[0])

    @cached_property
    def model(self) -> tuple[Any, Any]:
        """The predictor and its coder."""
        return read_model(self.group, self._job.family)

    @cached_property
    def trial(self) -> Trial:
        return read_trial(self._job.open(self._refs[1]), self._job.family, self.model[1])

    def warm_start(self, earlier_change: float, change: float) -> WarmStart:
        recipe = self._job.open(self._refs[1]).meta["recipe"]
        return WarmStart(self.model[0], self.trial.predictor, recipe, earlier_change, change)


def write_model(
    job: Job, coder: Any, solution: Solution, info: dict[str, Any], more: dict[str, np.ndarray]
) -> tuple[Ref, Ref]:
    packed, trial, family = solution.predictor.pack(), solution.trial.pack(), job.family.name
    saved_coder, names = pack_coder(coder)
    meta = {
        "family": family,
        "predictor": packed.meta,
        "coder": saved_coder,
        "layout": job.layout.to_json(),
        "info": info,
    }
    if solution.control:
        meta["control"] = solution.control.meta
        names |= {f"control_{name}": array for name, array in solution.control.arrays.items()}
    # The keys are hashes of ids, and a version may outlive a person's rows.
    held_out = replace(solution.held_out, keys=np.arange(len(solution.held_out), dtype=np.uint64))
    if getattr(held_out, "events", None):  # and times and attributes could name the person
        held_out = replace(held_out, events={})
    arrays = {f"fit_{name}": array for name, array in trial.arrays.items()}
    arrays |= to_stored(held_out, "held_")
    about_trial = {"family": family, "predictor": trial.meta, "recipe": solution.recipe}
    writer = job.writer("trial")
    for name, array in arrays.items():  # it is never exported, so time counts for more than size
        writer.add(name, array, quick=True)
    return (
        job.writer("model").finish(meta, packed.arrays | names | more),
        writer.finish(about_trial),
    )


def read_model(
    group: Group, family: Family, arrays: dict[str, np.ndarray] | None = None
) -> tuple[Any, Any]:
    """The predictor and its coder."""
    packed, coder = (
        Packed(group.meta["predictor"], arrays or group.read_all()),
        read_coder(group, family),
    )
    return family.unpack_predictor(packed, coder), coder


def read_trial(group: Group, family: Family, coder: Any) -> Trial:
    """`coder` is its model's."""
    predictor = family.unpack_predictor(
        Packed(group.meta["predictor"], group.read_all("fit_")), coder
    )
    return Trial(predictor, family.unpack_batch(group.read_all("held_")))
