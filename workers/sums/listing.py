"""Which statistics a stored sum holds. One that is missing must never count as zero."""

from spectrail.errors import SpectrailError
from spectrail.solver.core.statistic import SparseStatistic
from spectrail.storage.groups import Group, Ref
from spectrail.workers.task.job import Job

Listing = dict[str, list[str]]  # each statistic's dense arrays


def open_sum(job: Job, ref: Ref, needed: Listing) -> Group:
    group = job.open(ref)
    for name, arrays in needed.items():
        if group.meta["statistics"].get(name) != arrays:
            raise SpectrailError(
                f"{job.store}/{group.path} lacks the statistic {name!r}, which its basis counts. "
                "Build once with --rebase now."
            )
    return group


def sparse_statistics(job: Job) -> dict[str, SparseStatistic]:
    return {each.name: each for each in job.basis.statistics if isinstance(each, SparseStatistic)}


def shards_of(job: Job) -> list[tuple[str, int]]:
    named = sparse_statistics(job).items()
    return [(name, number) for name, each in named for number in range(len(each.edges) + 1)]
