"""Cutting stored sparse counts into *shards*, ranges of keys that one task can hold; and summing.

The cuts follow the counts themselves, so a shard is bounded whatever the log. A sum cuts by the
marks of the tables that it reads, to balance its tasks. The solver cuts by the total's landmarks,
which do not depend on how the total came about, so that the model does not either.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from spectrail.solver.core.statistic import KEY_BITS, Counted
from spectrail.solver.statistics import sparse
from spectrail.storage.groups import Group, GroupWriter, Ref
from spectrail.storage.shards import Shard
from spectrail.storage.upgrade.hashes import released_shard_digest
from spectrail.workers.sums import counts
from spectrail.workers.sums.total import Term, open_sum, sparse_statistics
from spectrail.workers.task.job import Job, Place

SOLVED_KEYS = 1_500_000  # in a shard that the solver condenses, which takes about 300 MB
SUMMED_KEYS = 3_000_000  # read by one task of a sum, which takes about 150 MB
FEWEST_SUMMED_KEYS = 250_000  # for fewer, a task's fixed costs outweigh sharing the work
LANDMARK_ONE_IN = 2_048  # so 700 measure a solver's shard, to 4%. It is part of the format.

_LOWEST, _PAST_HIGHEST = [0, 0], [1 << KEY_BITS, 0]  # the outer edges, as (high, low) words


class Rows(NamedTuple):
    """Whole chunks of one table."""

    table: str
    start: int
    stop: int


@dataclass(frozen=True)
class ShardPlan:
    statistic: str
    number: int
    edges: np.ndarray  # int64 (2, 2): its lowest key, and the lowest of the next shard
    sources: list[tuple[Term, list[Rows]]]  # all that may have keys between those
    share: float = 1.0  # of the statistic's keys, for the solver

    def read(self, place: Place) -> Counted:
        parts = []
        for (ref, sign), ranges in self.sources:
            group = place.open(ref)
            for rows in ranges:
                part = counts.read_table(group, *rows)
                part = part[slice(*sparse.rows_below(part.high, part.low, self.edges))]
                parts.append(part if sign > 0 else sparse.negated(part))
        return sparse.summed(parts)


class SummedShard(NamedTuple):
    """What a task wrote of a layer."""

    statistic: str
    arrays: dict[str, Shard]
    marks: dict[str, np.ndarray]  # by table; it has one, or none if its counts all cancelled
    fingerprint: int
    landmarks: Counted


class Tables:
    """The tables of one statistic in some sums, with their marks."""

    def __init__(self, statistic: str, terms: Sequence[Term], place: Place) -> None:
        self._statistic = statistic
        self._groups = [(term, open_sum(place, term[0], {statistic: []})) for term in terms]
        self._marks = [counts.read_marks(group, statistic) for _, group in self._groups]

    def even_edges(self, workers: int) -> np.ndarray:
        """For tasks that read about equally many rows, and that the workers can share evenly."""
        rows = sum(
            group.arrays[f"{table}_count"].shape[0]
            for (_, group), marks in zip(self._groups, self._marks, strict=True)
            for table in marks
        )
        tasks = math.ceil(rows / (SUMMED_KEYS * workers)) * workers
        if (tasks := min(tasks, math.ceil(rows / FEWEST_SUMMED_KEYS))) <= 1:
            return np.zeros((0, 2), np.int64)
        marks = [each[1:] for tables in self._marks for each in tables.values()]
        return sparse.quantiles_of(marks, tasks)

    def landmarks(self) -> Counted:
        """Those of the sum, whose terms must be layers."""
        return sparse.summed([_landmarks_in(group, self._statistic) for _, group in self._groups])

    def shards(self, edges: np.ndarray) -> list[ShardPlan]:
        """One below the first of the (edges, 2), one between each two, and one above the last."""
        edges = np.vstack([_LOWEST, edges, _PAST_HIGHEST])
        plans = [
            ShardPlan(self._statistic, number, edges[number : number + 2], [])
            for number in range(len(edges) - 1)
        ]
        for (term, group), tables in zip(self._groups, self._marks, strict=True):
            wanted: dict[int, list[Rows]] = {}
            for table, marks in tables.items():
                chunk = group.arrays[f"{table}_count"].chunk_rows
                below = sparse.rows_below(marks[:, 0], marks[:, 1], edges).tolist()
                for number, (first, stop) in enumerate(pairwise(below)):
                    if stop > 0 and first < len(marks):
                        rows = Rows(table, max(first - 1, 0) * chunk, stop * chunk)
                        wanted.setdefault(number, []).append(rows)
            for number, ranges in wanted.items():
                plans[number].sources.append((term, ranges))
        return plans


def plan_sum(terms: Sequence[Term], job: Job, workers: int) -> list[ShardPlan]:
    """The tasks that add the terms' sparse counts."""
    every = (Tables(statistic, terms, job) for statistic in sparse_statistics(job))
    plans = (plan for tables in every for plan in tables.shards(tables.even_edges(workers)))
    return [plan for plan in plans if plan.sources]


def sum_shard(task: tuple[ShardPlan, str], job: Job, is_total: bool) -> SummedShard:
    """Write a shard into the layer at a path, which `finish_layer` completes."""
    plan, path = task
    counted, writer = plan.read(job), GroupWriter(job.objects, path, shared=True)
    if is_total:
        check_total(counted, plan.statistic)
    table = counts.shard_table(plan.statistic, plan.number)
    marks = {table: counts.write_table(writer, table, counted)} if len(counted) else {}
    summary = sparse.summary_of(counted, LANDMARK_ONE_IN)
    return SummedShard(plan.statistic, writer.arrays, marks, *summary)


def check_total(counted: Counted, statistic: str) -> None:
    if counted.count.min(initial=0) < 0:
        raise RuntimeError(f"The total of {statistic} has a negative count")


def finish_layer(layer: tuple[Sequence[SummedShard], str], job: Job) -> Ref:
    """Given its shards, in order for each statistic, and its path."""
    shards, path = layer
    writer, fingerprints = GroupWriter(job.objects, path, shared=True), {}
    for statistic in sparse_statistics(job):
        own = [shard for shard in shards if shard.statistic == statistic]
        marks: dict[str, np.ndarray] = {}
        for shard in own:
            writer.arrays |= shard.arrays
            marks |= shard.marks
        counts.write_marks(writer, statistic, marks)
        parts = [sparse.NOTHING, *(shard.landmarks for shard in own)]
        rows = [np.column_stack([part.high, part.low, part.count]) for part in parts]
        writer.add(f"{statistic}_landmarks", np.concatenate(rows), quick=True)
        fingerprints[statistic] = f"{sum(shard.fingerprint for shard in own) % 2**64:016x}"
    listed: dict[str, list[str]] = {statistic: [] for statistic in fingerprints}
    return writer.finish({"statistics": listed, "fingerprints": fingerprints})


def fingerprints_of(layers: Sequence[Ref], job: Job) -> list[bytes]:
    """For each sparse statistic, that of the layers' sum."""
    stored = [job.open(layer).meta["fingerprints"] for layer in layers]
    sums = (sum(int(each[name], 16) for each in stored) for name in sparse_statistics(job))
    return [(each % 2**64).to_bytes(8, "little") for each in sums]


def plan_between(layers: Sequence[Ref], job: Job, edges: dict[str, list[int]]) -> list[ShardPlan]:
    """The total's shards, cut at the given high halves."""
    return [
        plan
        for statistic, highs in edges.items()
        for plan in Tables(statistic, [(layer, 1) for layer in layers], job).shards(
            np.array([[high, 0] for high in highs], np.int64).reshape(-1, 2)
        )
    ]


def hash_shard(plan: ShardPlan, job: Job) -> bytes:
    counted = plan.read(job)
    return released_shard_digest(counted.high, counted.low, counted.count)


def plan_solve(layers: Sequence[Ref], job: Job) -> list[ShardPlan]:
    """The total's shards, with about equally many distinct keys in each."""
    plans = []
    for name, statistic in sparse_statistics(job).items():
        tables = Tables(name, [(layer, 1) for layer in layers], job)
        landmarks = tables.landmarks()
        shards = math.ceil(len(landmarks) * LANDMARK_ONE_IN / SOLVED_KEYS)
        edges = sparse.quantiles_of([sparse.keys_of(landmarks)], shards)
        edges = np.unique(statistic.shard_starts(edges), axis=0)
        below = sparse.rows_below(landmarks.high, landmarks.low, edges)
        sizes = np.diff([0, *below, len(landmarks)]).clip(1)
        for plan, size in zip(tables.shards(edges), sizes, strict=True):
            plans.append(replace(plan, share=float(size / sizes.sum())))
    return plans


def whole_arrays(layers: Sequence[Ref], place: Place) -> Iterator[tuple[str, np.ndarray]]:
    """The layers' sum, as three int64 columns for each shard, by their names."""
    for statistic in place.open(layers[0]).meta["statistics"] if layers else ():
        tables = Tables(statistic, [(layer, 1) for layer in layers], place)
        for plan in tables.shards(tables.even_edges(workers=1)):
            for column, array in vars(plan.read(place)).items():
                yield f"{counts.shard_table(statistic, plan.number)}_{column}", array


def _landmarks_in(layer: Group, statistic: str) -> Counted:
    """Where a layer has none, they are found by reading its tables."""
    if f"{statistic}_landmarks" in layer.arrays:
        return Counted(*layer.read(f"{statistic}_landmarks").T)
    tables = (counts.read_table(layer, table) for table in counts.tables_in(layer, statistic))
    return sparse.summed([sparse.summary_of(table, LANDMARK_ONE_IN)[1] for table in tables])
