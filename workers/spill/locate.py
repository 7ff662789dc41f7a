"""Where the spilled pieces of some ids lie, and which of them a change can affect."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from spectrail.data.read.batches import THEN, UNIQUE
from spectrail.data.sources.files import natural_key
from spectrail.solver.core.episodes import offsets_of, spread
from spectrail.workers.episodes.columns import concatenated, rows_of, weight_of
from spectrail.workers.episodes.pieces import Pieces, new_id
from spectrail.workers.episodes.sort import portions, sort_ids
from spectrail.workers.spill.probe import is_among
from spectrail.workers.spill.runs import HIGHEST, KeyRange, Run


class Sources:
    """Ranks the parts of files that some runs draw on: by file name, then by place in the file."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self.runs = runs
        parts = sorted(
            (natural_key(run.file_of(source)), run.place_of(source), number, source)
            for number, run in enumerate(runs)
            for source in run.facts.sources
        )
        self.ranks = [np.zeros(run.facts.sources[-1] + 1, np.int32) for run in runs]
        for rank, (*_, number, source) in enumerate(parts):
            self.ranks[number][source] = rank
        self.files = [runs[number].file_of(source) for *_, number, source in parts]
        self.run_of = np.array([number for *_, number, _ in parts], np.int32)
        self.places = [place for _, place, *_ in parts]
        self.orders = np.array([runs[n].orders_of(source) for *_, n, source in parts], np.int64)
        columns = {name for run in runs for name in run.facts.columns}
        self.has_event_ids = UNIQUE in columns
        self.event_weight = weight_of(columns)
        # Each source's first and last possible event, as a place among those of all sources.
        places = np.arange(2 * len(parts))
        is_last = places % 2 * (f"{THEN}0" in columns)  # then sources that tie may overlap
        ends = np.lexsort((places, is_last, self.orders.ravel()))
        self.first, self.last = np.argsort(ends).reshape(-1, 2).T


@dataclass(frozen=True)
class Located:
    """Pieces, sorted by id and then by source, without their events."""

    key: np.ndarray
    check: np.ndarray
    source: np.ndarray  # a rank among the Sources
    start: np.ndarray  # of its events in its run
    length: np.ndarray

    def __len__(self) -> int:
        return len(self.key)

    def __getitem__(self, chosen: np.ndarray | slice) -> "Located":
        return Located(*(getattr(self, field.name)[chosen] for field in fields(self)))

    @classmethod
    def sorted_from(cls, parts: Sequence["Located"]) -> "Located":
        columns = ([getattr(part, field.name) for part in parts] for field in fields(cls))
        every = cls(*map(np.concatenate, columns))
        return every[sort_ids(every.key, every.check, every.source)]

    def load(self, sources: Sources) -> Pieces:
        offsets = offsets_of(self.length)
        order = np.empty(offsets[-1], np.int64) if sources.runs[0].has_order else None
        symbols = np.empty(offsets[-1], np.int32)
        pieces = Pieces(self.key, self.check, self.source, offsets, symbols, order)
        run_of = sources.run_of[self.source].astype(np.min_scalar_type(len(sources.runs)))
        by_run = np.argsort(run_of, kind="stable")
        bounds = offsets_of(np.bincount(run_of))
        named = []
        for number in np.flatnonzero(np.diff(bounds)).tolist():
            own, run = by_run[bounds[number] : bounds[number + 1]], sources.runs[number]
            named.append(run.copy_events(self.start[own], self.length[own], pieces, offsets[own]))
        if not (events := concatenated(named)) or (run_of[1:] >= run_of[:-1]).all():
            return replace(pieces, events=events)
        starts = np.empty(len(self), np.int64)
        starts[by_run] = offsets_of(self.length[by_run])[:-1]
        return replace(pieces, events=rows_of(events, spread(starts, self.length)))

    def in_portions(self, most: int) -> Iterator["Located"]:
        """Whole ids, with up to `most` events together, or one id that has more."""
        bounds = np.append(np.flatnonzero(new_id(self.key, self.check)), len(self))
        for first, stop in portions(offsets_of(self.length)[bounds], most):
            yield self[bounds[first] : bounds[stop]]


def locate(sources: Sources, number: int, keys: KeyRange, among: np.ndarray | None) -> Located:
    """One run's pieces in a range of keys; given the sorted keys `among`, only those."""
    run = sources.runs[number]
    first, key = run.keys(keys)
    chosen: np.ndarray | slice = slice(None)
    if among is not None:
        hits = np.flatnonzero(is_among(key, among))
        low, high = (int(hits[0]), int(hits[-1]) + 1) if len(hits) else (0, 0)
        first, key, chosen = first + low, key[low:high], hits - low
    if not len(key):
        return Located(key, key, key.astype(np.int32), key, key)
    check, source, offsets = run.columns(first, first + len(key))
    ranks = sources.ranks[number][source]
    return Located(key, check, ranks, offsets[:-1], np.diff(offsets))[chosen]


def near_changes(
    located: Located, changed: np.ndarray, sources: Sources, radius: int, horizon: int | None
) -> np.ndarray:
    """A mask of the changed pieces, and of enough others to hold `radius` events on each side.

    With --gap, events more than `horizon` away are in another session or beyond the radius.
    """
    owner = np.cumsum(new_id(located.key, located.check)) - 1
    first, last = sources.first[located.source], sources.last[located.source]
    near = _after_cutoff(owner, first, last, located.length, changed, radius)
    near &= _after_cutoff(owner, -last, -first, located.length, changed, radius)
    if horizon is not None:
        low, high = sources.orders[located.source].T
        earliest = _least(owner[changed], low[changed], owner)
        latest = ~_least(owner[changed], ~high[changed], owner)
        # As unsigned numbers, the distances cannot overflow.
        near &= (high >= earliest) | ((earliest - high).view(np.uint64) <= horizon)
        near &= (low <= latest) | ((low - latest).view(np.uint64) <= horizon)
    return near


def _after_cutoff(
    owner: np.ndarray,
    first: np.ndarray,
    last: np.ndarray,
    length: np.ndarray,
    changed: np.ndarray,
    radius: int,
) -> np.ndarray:
    """Drop each piece that is wholly before `radius` events that are before every change."""
    change = _least(owner[changed], first[changed], owner)
    before = np.flatnonzero(last < change)
    before = before[np.lexsort((-first[before], owner[before]))]
    passed = offsets_of(length[before])
    own_start = np.searchsorted(owner[before], owner[before])
    enough = before[passed[1:] - passed[own_start] >= radius]
    return (change < HIGHEST) & (-last <= _least(owner[enough], -first[enough], owner))


def _least(owners: np.ndarray, values: np.ndarray, asked: np.ndarray) -> np.ndarray:
    least = np.full(asked[-1] + 1, HIGHEST)
    np.minimum.at(least, owners, values)
    return least[asked]
