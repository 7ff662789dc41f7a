"""Solving the sparse statistics, a shard to a task, into parts that the solver joins."""

from collections.abc import Sequence

from spectrail.solver.core.statistic import Condensed
from spectrail.solver.statistics.sparse import added
from spectrail.storage.groups import Ref
from spectrail.workers.sample.gather import SamplePlan
from spectrail.workers.sums.counts import PartialCounts
from spectrail.workers.sums.listing import sparse_statistics
from spectrail.workers.sums.shards import ShardPlan, Tables, check_total
from spectrail.workers.task.job import Job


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
