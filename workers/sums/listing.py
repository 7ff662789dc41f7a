"""Which statistics a stored sum holds. One that is missing must never count as zero."""

from spectrail.errors import SpectrailError
from spectrail.solver.core.statistic import SparseStatistic
from spectrail.storage.groups import Group, Ref
from spectrail.workers.task.job import Job, Place

Listing = dict[str, list[str]]  # each statistic's dense arrays
Term = tuple[Ref, int]  # a stored sum, and the sign that it is added with


def open_sum(place: Place, ref: Ref, needed: Listing) -> Group:
    group = place.open(ref)
    for name, arrays in needed.items():
        if group.meta["statistics"].get(name) != arrays:
            raise SpectrailError(
                f"{place.store}/{group.path} lacks the statistic {name!r}, which its basis counts. "
                "Build once with --rebase now."
            )
    return group


def sparse_statistics(job: Job) -> dict[str, SparseStatistic]:
    return {each.name: each for each in job.basis.statistics if isinstance(each, SparseStatistic)}
