"""What --idle adds to a build: as the log's end moves, time alone closes or reopens episodes."""

from collections.abc import Sequence
from dataclasses import replace

from spectrail.data.values.findings import Finding, Remedy
from spectrail.workers.episodes.ending import cutoff_of
from spectrail.workers.episodes.idle import FEWEST_EPISODES
from spectrail.workers.sums.total import Total
from spectrail.workers.task.job import Job
from spectrail.workers.task.receipts import Receipt

MOST_RUNNING = 0.85  # of the episodes; with more, under a sixth of them teach an end


def as_of(units: Sequence[Receipt], job: Job) -> Job:
    """The job for a log of these units."""
    if job.layout.idle is None:
        return job
    return replace(job, log_end=end_of(units))


def end_of(units: Sequence[Receipt]) -> int | None:
    ends = (span.latest for unit in units for span in unit.spans if span.latest is not None)
    return max(ends, default=None)


def crossed(units: Sequence[Receipt], before: Job, now: Job) -> tuple[list[Receipt], list[Receipt]]:
    """The units with events that may be late on only one of two nights, and the other units."""
    old, new = (cutoff_of(job.layout, job.log_end) for job in (before, now))
    if old is None or new is None or old == new:
        return [], list(units)
    low, high = sorted((old, new))
    sides: tuple[list[Receipt], list[Receipt]] = [], []
    for unit in units:
        sides[not (unit.orders and unit.orders[0] <= high and unit.orders[1] > low)].append(unit)
    return sides


def few_ended(total: Total) -> Finding | None:
    if total.episodes < FEWEST_EPISODES or total.running <= MOST_RUNNING * total.episodes:
        return None
    return Finding(
        "few-ends",
        f"{total.running:,} of {total.episodes:,} episodes count as still running, so the model "
        "learns little of how they end.",
        (Remedy("Check that --idle suits this log, and that every end has an --end-symbol"),),
        is_small=True,
    )
