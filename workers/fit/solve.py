"""The tasks that turn the total sketch and the samples into a stored model.

Sparse statistics are first *condensed*, a shard to a task, into parts that the solver joins.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from spectrail.data.symbols.event_coder import EventCoder
from spectrail.data.symbols.patterns import target_codes
from spectrail.solver.core.calibration import Calibration, Evidence
from spectrail.solver.core.contracts import Solution, SolveOptions, Stratum, Sums
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.core.statistic import Condensed
from spectrail.solver.statistics.sparse import added
from spectrail.storage.groups import Group, Ref
from spectrail.workers.fit.align import Before, alignment
from spectrail.workers.fit.judge import Incumbent, Judge
from spectrail.workers.fit.stored import StoredVersion, Trial, write_model
from spectrail.workers.fit.vocabulary import vocabulary_for
from spectrail.workers.sample.gather import SamplePlan
from spectrail.workers.sample.targets import gather_strata
from spectrail.workers.sums.counts import PartialCounts
from spectrail.workers.sums.shards import ShardPlan, Tables, check_total
from spectrail.workers.sums.total import sparse_statistics
from spectrail.workers.task.job import Job


@dataclass(frozen=True)
class Solved:
    model: Ref
    trial: Ref
    loss: float | None  # held-out nats per event or row; None if the log is too small
    baseline_loss: float | None
    candidates: list[dict[str, Any]]
    drift: dict[str, Any] | None
    held_back: str | None
    figures: dict[str, Any]
    suspect: list[list[int]]  # the generations whose files the served model flags too much of


class Warmth(NamedTuple):
    refused: str | None  # why the solver did not continue the served model, though it might
    can_continue: bool  # whether a later solve could start from the new one


def solve_sketch(
    total: Ref,
    parts: Sequence[Ref],
    job: Job,
    plan: SamplePlan,
    options: SolveOptions,
    settings: dict[str, Any],
    incumbent: Incumbent | None,
    before: Before | None,
) -> tuple[Solved, Warmth]:
    served = before and StoredVersion(job, before.model, before.trial)
    if served and before and before.changes:
        options = replace(options, start=served.warm_start(*before.changes))
    measure = job.family.measure
    sample, is_fresh = job.family.ingest.sample(plan, job)
    coder, new_codes, sample = vocabulary_for(sample, plan, job, options.method)
    fresh, strata, outcomes = measure.bounded(sample.take(is_fresh)), {}, []
    if targets := job.layout.settings.target:
        options = replace(options, targets=target_codes(targets, coder.observations))
        strata = strata_for(sample, plan, job, options.method)
        if incumbent and served:
            outcomes = nights_outcomes(job, served, coder, sample.take(is_fresh), strata)

    @cache
    def items_of(files: frozenset[str]) -> Any:
        """As `score` sees them. Where few of a log's episodes run, most of a night's may."""
        scored = replace(job, layout=job.layout.telling_ends(job.layout.usual_idle))
        if files == plan.fresh and not scored.layout.idle:
            return fresh
        wanted = replace(plan, fresh=files, uncut=True)
        every, is_own = job.family.ingest.sample(wanted, scored)
        return measure.bounded(vocabulary_for(every, plan, job, options.method)[2].take(is_own))

    sums = Sums(_dense(job.open(total)), read_condensed(parts, job), new_codes, strata)
    with threadpool_limits(1):  # the last bits of a matrix product follow the number of threads
        solution = job.family.solve(job.basis, sums, sample, options)
        aligned: dict[str, Any] = {}
        matrix: dict[str, np.ndarray] = {}
        if before and served and job.family.name == "sequence":
            aligned, matrix = alignment(job, coder, solution.predictor, sample, before, served)
        del sample, sums
        calibration = _calibrate(job, coder, solution)
        held_out = measure.bounded(solution.unseen or solution.held_out)
        loss = measure.scorer(solution.trial, coder, held_out)(None).mean
        baseline = measure.baseline_losses(solution.trial, coder, held_out).mean
        figures = (
            solution.figures | measure.figures(solution.trial, coder, held_out, loss)
            if loss
            else {}
        )
        if incumbent and not job.layout.idle:
            fresh = items_of(incumbent.watched[0].files)
        judge = (
            Judge(job, coder, incumbent, served, fresh, items_of) if incumbent and served else None
        )
        held_back = judge.reason_to_hold_back(Trial(solution.trial, held_out)) if judge else None
    info = {"method": options.method, "settings": settings, "calibration": calibration}
    info["trained_on"] = [job.open(total).meta[key] for key in ("events", "episodes")]
    info, figures = info | aligned, figures | aligned
    candidates = [
        {"name": each.name, "loss": float(each.loss), "weight": float(each.weight)}
        | ({} if each.adds is None else {"adds": each.adds})
        for each in solution.candidates
        if math.isfinite(each.loss)
    ]
    drift = judge.drift if judge else None
    drift = drift | {"outcomes": outcomes} if drift and outcomes else drift
    refs = write_model(job, coder, solution, info, matrix)
    suspect = judge.suspect if judge else []
    solved = Solved(*refs, loss, baseline, candidates, drift, held_back, figures, suspect)
    return solved, Warmth(solution.not_warm, solution.recipe is not None)


def _dense(total: Group) -> dict[str, np.ndarray]:
    return {name: total.read(name) for name in total.arrays if "_shard" not in name}


def _calibrate(job: Job, coder: Any, solution: Solution) -> dict[str, Any]:
    """A few kilobytes of JSON, from which `score` turns surprisal into `anomaly`."""
    evidence = Evidence(np.zeros(0, np.int64), np.zeros(0), np.zeros(0))
    if len(solution.held_out):
        evidence = job.family.measure.evidence(solution.trial, coder, solution.held_out)
    return Calibration.fit(evidence).to_json()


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


def count_held_out(plan: SamplePlan, job: Job) -> Ref:
    sample, writer = job.family.ingest.sample(plan, job)[0], job.writer("scratch")
    for name, statistic in sparse_statistics(job).items():
        counts = PartialCounts(name, writer)
        counts.add(statistic.held_out(sample), 1)
        counts.finish()
    return writer.finish({"statistics": {name: [] for name in sparse_statistics(job)}})


def condense_shard(shard: ShardPlan, job: Job, held_out: Ref, effort: str) -> Ref:
    """Without the held-out counts for the holdout model, and with them for the final one."""
    statistic, writer = sparse_statistics(job)[shard.statistic], job.writer("scratch")
    every = shard.read(job)
    check_total(every, shard.statistic)
    _, held, _ = Tables(shard.statistic, [(held_out, 1)], job).shards(shard.edges)
    rest = added(every, held.read(job), -1)
    if rest.count.min(initial=0) < 0:  # subtracting stretches is inexact at their edges
        rest = rest[rest.count > 0]
    for side, counted in (("trial", rest), ("final", every)):
        for name, array in statistic.condense(counted, shard.share, effort).items():
            writer.add(f"{side}_{name}", array, quick=True)
    return writer.finish({"statistic": shard.statistic})


def read_condensed(parts: Sequence[Ref], job: Job) -> dict[str, Condensed]:
    groups, condensed = list(map(job.open, parts)), {}
    for name, statistic in sparse_statistics(job).items() if parts else ():
        own = [group for group in groups if group.meta["statistic"] == name]
        sides = ([group.read_all(side) for group in own] for side in ("trial_", "final_"))
        condensed[name] = Condensed(*map(statistic.join, sides))
    return condensed
