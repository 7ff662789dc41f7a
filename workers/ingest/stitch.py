"""Sketching spilled pieces, joined to the other pieces of their ids.

With S the sketch of an id's events in order, K its pieces that stay and C those that come or go,
the total changes by S(K and C) - S(K). Pieces of K that are far from C cancel, and are not read.
"""

from dataclasses import dataclass

import numpy as np

from spectrail.storage.groups import Ref
from spectrail.workers.episodes.pieces import Pieces
from spectrail.workers.ingest.suspicions import Suspicions
from spectrail.workers.spill.locate import Located, Sources, locate, near_changes
from spectrail.workers.spill.merge import merged
from spectrail.workers.spill.probe import UnitRanges
from spectrail.workers.spill.ranges import smaller_ranges
from spectrail.workers.spill.runs import KeyRange
from spectrail.workers.sums.total import Sum
from spectrail.workers.task.job import Job

# As many as a run holds, for the same memory. An id with more is merged in windows.
EVENTS_AT_A_TIME = 3_000_000
_RUNS_AT_A_TIME = 128  # with more, take more events, since each run has a fixed cost each time


@dataclass(frozen=True)
class Change:
    added: UnitRanges
    removed: UnitRanges
    kept: UnitRanges
    horizon: int | None  # with --gap, the furthest in the order column that a change reaches


def stitch(keys: KeyRange, job: Job, change: Change) -> tuple[Ref | None, Suspicions]:
    """What the ids in a range of keys add to the total, and what looked odd about them."""
    difference, suspicions = Sum(job, job.writer("scratch")), Suspicions()
    kept = change.kept.runs(job, keys, "spill")
    for sign, units in ((-1, change.removed), (1, change.added)):
        if runs := [run.reading_on() for run in units.runs(job, keys, "spill")]:
            sources = Sources([*runs, *kept])
            noticed = suspicions if sign > 0 else Suspicions()
            loads = [(run, run.facts.pieces) for run in sources.runs]
            most = EVENTS_AT_A_TIME * min(1 + len(runs) // _RUNS_AT_A_TIME, 3)
            most = max(most // sources.event_weight, 3)
            for part in smaller_ranges(keys, loads, most // 3):
                located = _affected(sources, len(runs), part, job.radius, change.horizon)
                for ids in located.in_portions(most):
                    changed = sources.run_of[ids.source] < len(runs)
                    if ids.length.sum() > most:
                        _add_giant(difference, sign, ids, sources, job.radius)
                        _add_giant(difference, -sign, ids[~changed], sources, job.radius)
                    else:
                        _add(difference, sign, ids, changed, sources, job, noticed)
    ref = difference.write_partial({}) if difference.is_used else None
    return ref, suspicions


def _affected(
    sources: Sources, changed_runs: int, keys: KeyRange, radius: int, horizon: int | None
) -> Located:
    located = Located.sorted_from([locate(sources, n, keys, None) for n in range(changed_runs)])
    if not len(located) or changed_runs == len(sources.runs):
        return located
    keys = int(located.key[0]), int(located.key[-1])
    others = [locate(sources, n, keys, located.key) for n in range(changed_runs, len(sources.runs))]
    if not any(map(len, others)):
        return located
    located = Located.sorted_from([located, *others])
    if sources.has_event_ids:  # an event may repeat one that is any distance away
        return located
    changed = sources.run_of[located.source] < changed_runs
    return located[near_changes(located, changed, sources, radius, horizon)]


def _add(
    difference: Sum,
    sign: int,
    ids: Located,
    changed: np.ndarray,
    sources: Sources,
    job: Job,
    noticed: Suspicions,
) -> None:
    pieces = ids.load(sources)
    noticed.look_at_pieces(pieces, changed, sources.files, job.layout)
    without = pieces.take(~changed).joined().in_order()
    whole = pieces.joined().in_order()
    noticed.look_at_episodes(whole, without, pieces, sources.files, job.layout)
    difference.add_pieces(whole, sign)
    difference.add_pieces(without, -sign)


def _add_giant(difference: Sum, sign: int, ids: Located, sources: Sources, radius: int) -> None:
    """S(A + B) = S(A) + S(T + B) - S(T), where T is the last `radius` events of A."""
    tail = None
    for window in merged(ids, sources):
        if tail is not None:
            difference.add_pieces(tail, -sign)
            window = Pieces.concatenate([tail, window]).joined()
        difference.add_pieces(window, sign)
        tail = window.events_at(
            np.arange(max(len(window.symbols) - radius, 0), len(window.symbols))
        )
    if tail is None and len(ids):  # only empty lists
        difference.add_pieces(Pieces.single(np.zeros(0, np.int32), None), sign)
