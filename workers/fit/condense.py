"""Solving the sparse statistics, a shard to a task, into parts that the solver joins."""

from collections.abc import Sequence

from spectrail.solver.core.statistic import Condensed
from spectrail.solver.statistics.sparse import Accumulator, added
from spectrail.storage.groups import Ref
from spectrail.workers.sample.gather import SamplePlan
from spectrail.workers.sums.listing import shards_of, sparse_statistics
from spectrail.workers.sums.shards import PartialCounts, ShardName, read_shard, share_of
from spectrail.workers.task.job import Job


def count_held_out(plan: SamplePlan, job: Job) -> Ref:
    sample, writer, counted = job.family.ingest.sample(plan, job)[0], job.writer("scratch"), {}
    for name, statistic in sparse_statistics(job).items():
        counts = PartialCounts(statistic, writer)
        counts.add(statistic.held_out(sample), 1)
        counted[name] = counts.flush()
    return writer.finish({"counted": counted})


def condense_shard(shard: ShardName, job: Job, total: Ref, held_out: Ref, effort: str) -> Ref:
    statistic, group, writer = (
        sparse_statistics(job)[shard[0]],
        job.open(total),
        job.writer("scratch"),
    )
    (every,), share = read_shard(group, shard), share_of(group, shard)
    rest = added(every, Accumulator(read_shard(job.open(held_out), shard)).take(), -1)
    # Subtracting stretches of long episodes is inexact at their edges.
    for side, counted in (("trial", rest[rest.count > 0]), ("final", every)):
        for name, array in statistic.condense(counted, share, effort).items():
            writer.add(f"{side}_{name}", array, quick=True)
    return writer.finish({})


def read_condensed(parts: Sequence[Ref], job: Job) -> dict[str, Condensed]:
    condensed: dict[str, Condensed] = {}
    for (name, _), group in zip(shards_of(job), map(job.open, parts), strict=False):
        sides = condensed.setdefault(name, Condensed([], []))
        sides.trial.append(group.read_all("trial_"))
        sides.final.append(group.read_all("final_"))
    return condensed
