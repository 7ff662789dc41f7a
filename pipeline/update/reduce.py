"""From units to the total: the stitch's tasks, by range of keys, and the tree of sums."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate

from spectrail.runner.regroup import regrouped
from spectrail.runner.runner import Runner, in_batches
from spectrail.storage.groups import Ref
from spectrail.update.layers import add_layer, digests_of
from spectrail.workers.ingest.stitch import Change, stitch
from spectrail.workers.ingest.suspicions import Suspicions
from spectrail.workers.spill.probe import UnitRanges, probe
from spectrail.workers.spill.ranges import key_ranges
from spectrail.workers.spill.runs import HIGHEST, KeyRange
from spectrail.workers.sums.total import (
    Term,
    Total,
    sparse_statistics,
    sum_to_partial,
    sum_to_total,
)
from spectrail.workers.task.job import Job
from spectrail.workers.task.receipts import Receipt

FAN_IN = 32  # terms that one task adds, at most
LAST_FAN_IN = 8  # and the last one, for which every other worker waits
LEAST_TASK_LOAD = 1_000_000  # keys or events
MOST_TASK_LOAD = 64_000_000  # keys or events, so that no task runs for long or outgrows a worker


def units_to_spill(
    added: Sequence[Receipt], kept: Sequence[Receipt], job: Job, runner: Runner
) -> set[str]:
    """The units that streamed a piece as a whole episode, though its id occurs elsewhere too."""
    kept = _near(kept, added)
    if not any(unit.indexed for unit in (*added, *kept)):
        return set()
    ranges = _ranges([(unit, unit.indexed + unit.spilled) for unit in added], runner.threads)
    with regrouped(added, job, runner, only_keys=True) as new:
        found = runner.map(probe, ranges, job, UnitRanges.of(new), UnitRanges.of(kept))
    return set().union(*found)


def stitch_changes(
    added: Sequence[Receipt],
    removed: Sequence[Receipt],
    kept: Sequence[Receipt],
    job: Job,
    runner: Runner,
) -> tuple[list[Ref], Suspicions]:
    added, removed, kept = ([u for u in units if u.spilled] for units in (added, removed, kept))
    changed, suspicions = [*added, *removed], Suspicions()
    kept, horizon = _near(kept, changed), _horizon(job)
    if horizon is not None:
        times = [(unit.orders[0] - horizon, unit.orders[1] + horizon) for unit in changed]
        kept = [
            unit
            for unit, near in zip(kept, _meet([u.orders for u in kept], times), strict=True)
            if near
        ]
    ranges = _ranges([(unit, unit.spilled) for unit in changed], runner.threads)
    label = "Joining episodes" if len(ranges) > 1 else None
    with (
        regrouped(added, job, runner, is_stitch=True) as coming,
        regrouped(removed, job, runner, is_stitch=True) as going,
    ):
        change = Change(UnitRanges.of(coming), UnitRanges.of(going), UnitRanges.of(kept), horizon)
        results = runner.map(stitch, ranges, job, change, label=label)
    for _, noticed in results:
        suspicions.merge(noticed)
    return [ref for ref, _ in results if ref], suspicions


def add_up(
    total: Total | None, terms: Sequence[Term], erases: bool, job: Job, runner: Runner
) -> tuple[Total, list[Ref]]:
    """The old total with the terms added, and the scratch groups written on the way.

    If the terms take rows away, which `erases` says, the new total keeps no trace of them.
    """
    layers: list[Ref] = []
    scratch: list[Ref] = []
    digests: list[bytes] = []
    if sparse_statistics(job):
        old = total.layers if total else ()
        # A layer in the old total's own group would keep its dense arrays alive.
        is_whole = erases or total is None or total.ref in old
        layers, scratch = add_layer(old, terms, is_whole, job, runner)
        digests = digests_of(layers, job, runner)
    summed, partials = _add_dense(
        [(total.ref, 1), *terms] if total else terms, digests, job, runner
    )
    return summed._replace(layers=tuple(layers)), scratch + partials


def _add_dense(
    terms: Sequence[Term], sparse_digests: Sequence[bytes], job: Job, runner: Runner
) -> tuple[Total, list[Ref]]:
    scratch: list[Ref] = []
    while len(terms) > (LAST_FAN_IN if runner.threads > 1 else FAN_IN):
        batches = in_batches(terms, runner.threads, least=4, most=FAN_IN)
        sums = runner.map(sum_to_partial, batches, job)
        scratch += sums
        terms = [(ref, 1) for ref in sums]
    return runner.call(sum_to_total, terms, job, sparse_digests), scratch


def _ranges(loads: Sequence[tuple[Receipt, int]], threads: int) -> list[KeyRange]:
    total = sum(load for _, load in loads)
    tasks = min(-(-total // (MOST_TASK_LOAD * threads)) * threads, -(-total // LEAST_TASK_LOAD))
    return key_ranges(loads, tasks)


def _near(units: Sequence[Receipt], changed: Sequence[Receipt]) -> list[Receipt]:
    units = [unit for unit in units if unit.keys]
    ranges = [(unit.keys[0], unit.keys[-1]) for unit in changed if unit.keys]
    meets = _meet([(unit.keys[0], unit.keys[-1]) for unit in units], ranges)
    return [unit for unit, near in zip(units, meets, strict=True) if near]


def _meet(ranges: Sequence[Sequence[int]], others: Sequence[Sequence[int]]) -> list[bool]:
    """Whether each closed range overlaps any of the others."""
    others = sorted(others, key=tuple)
    starts, reaches = (
        [low for low, _ in others],
        list(accumulate((high for _, high in others), max)),
    )
    begun = (bisect_right(starts, high) for _, high in ranges)
    return [n > 0 and reaches[n - 1] >= low for n, (low, _) in zip(begun, ranges, strict=True)]


def _horizon(job: Job) -> int | None:
    layout = job.layout
    if layout.gap is None or layout.is_list or layout.unique or layout.order_kind == "real":
        return None
    return min(math.ceil(layout.gap) * job.radius, HIGHEST)
