"""Sketches with their counts: adding events, adding each other, and storing.

A stored sum lists its statistics, so that one that is missing never counts as zero.
"""

import hashlib
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from spectrail.errors import SpectrailError
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.core.statistic import (
    Adder,
    BufferedStatistic,
    CarriedStatistic,
    SparseStatistic,
)
from spectrail.storage.groups import Group, GroupWriter, Ref
from spectrail.workers.episodes.columns import Columns, concatenated
from spectrail.workers.episodes.ending import to_learn_from
from spectrail.workers.episodes.pieces import Pieces
from spectrail.workers.episodes.rule import EpisodeRule
from spectrail.workers.episodes.stream import episodes_of
from spectrail.workers.sums import zigzag
from spectrail.workers.sums.counts import PartialCounts
from spectrail.workers.task.job import Job, Place

Listing = dict[str, list[str]]  # each statistic's dense arrays
Term = tuple[Ref, int]  # a stored sum, and the sign that it is added with

# Events, for a statistic that holds none back itself. Two batches of a million rows fit.
KERNEL_BATCH = 2_500_000
_READERS = 2  # of the last sum, which is a build's only task while it runs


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


class Total(NamedTuple):
    ref: Ref  # of the dense statistics
    events: int
    episodes: int
    digest: str
    running: int = 0  # of the episodes
    layers: tuple[Ref, ...] = ()  # of the sparse statistics


class Sum:
    def __init__(self, job: Job, writer: GroupWriter) -> None:
        self._job, self._writer = job, writer
        self._sparse = sparse_statistics(job)
        self._counts = {name: PartialCounts(name, writer) for name in self._sparse}
        dense = [each for each in job.basis.statistics if each.name not in self._sparse]
        self._buffered = [each for each in dense if isinstance(each, BufferedStatistic)]
        self._statistics = [each for each in dense if not isinstance(each, BufferedStatistic)]
        self._adders: dict[int, list[Adder]] = {}  # by sign
        sketches = {each.name: each.empty_sketch() for each in dense}
        self._listed = {name: sorted(sketch) for name, sketch in sketches.items()}
        self._listed |= {name: [] for name in self._sparse}
        self._sketch = {name: array for each in sketches.values() for name, array in each.items()}
        self._waiting = {sign: _Waiting() for sign in (1, -1)}
        self.events = self.episodes = self.running = 0
        self.is_used = False
        self._adding = threading.Lock()

    def add_pieces(self, pieces: Pieces, sign: int = 1) -> None:
        """Each piece holds all the events of an id, in order."""
        if not len(pieces):
            return
        episodes, waiting = episodes_of(pieces, self._rule), self._waiting[sign]
        self._count(sign * len(episodes.symbols), sign * len(episodes))
        if self._rule.ending:
            self.running += sign * int(np.count_nonzero(~episodes.ended))
            episodes = to_learn_from(episodes)
        if sign not in self._adders:
            self._adders[sign] = [each.adder(self._sketch, sign) for each in self._buffered]
        for adder in self._adders[sign]:
            adder.add(episodes)
        if not (self._statistics or self._sparse):
            return
        added = {name for each in self._buffered for name in each.columns}
        added -= {
            name for each in (*self._statistics, *self._sparse.values()) for name in each.columns
        }
        events = {name: column for name, column in episodes.events.items() if name not in added}
        episodes = replace(episodes, events=events)
        if not waiting.has_room(episodes):
            self._accumulate(waiting.take(), sign)
        if waiting.has_room(episodes):
            waiting.append(episodes)
        else:
            self._accumulate(episodes, sign)

    def add_rows(self, rows: Any) -> None:
        self._count(len(rows), 0)
        self._accumulate(rows, 1)

    def add_stored(self, term: Term) -> None:
        """Only its dense statistics; `sum_shard` adds the others. Threads may call it at once."""
        group, sign = open_sum(self._job, term[0], self._listed), term[1]
        with self._adding:
            self._count(sign * group.meta["events"], sign * group.meta["episodes"])
            self.running += sign * group.meta.get("running", 0)
        for name, array in self._sketch.items():
            if name in group.arrays:
                whole = group.read(name)
                with self._adding:
                    (np.add if sign > 0 else np.subtract)(array, whole, out=array)
            elif f"{name}_rows" in group.arrays:
                rows, coded = group.read(f"{name}_rows"), group.read(f"{name}_zigzag")
                with self._adding:
                    zigzag.add(array, rows, coded, sign)

    def write_partial(self, meta: dict[str, Any]) -> Ref:
        writer = self._writer
        for name, array in self._finished().items() if self.is_used else ():
            rows, coded = zigzag.encode(array)
            if len(rows):
                writer.add(f"{name}_rows", rows)
                writer.add(f"{name}_zigzag", coded, quick=True)
        for counts in self._counts.values():
            counts.finish()
        return writer.finish(self.meta | meta)

    def write_total(self, sparse_digests: Sequence[bytes] = ()) -> Total:
        sketch = self._finished()
        with ThreadPoolExecutor(1) as beside:
            digest = beside.submit(_digest, sketch, sparse_digests)
            for name, array in sketch.items():
                self._writer.add(name, array, quick=True)
        ref = self._writer.finish(self.meta | {"digest": digest.result()})
        return Total(ref, self.events, self.episodes, digest.result(), self.running)

    @property
    def meta(self) -> dict[str, Any]:
        meta = {"events": self.events, "episodes": self.episodes, "statistics": self._listed}
        return meta | ({"running": self.running} if self.running else {})

    @cached_property
    def _rule(self) -> EpisodeRule:
        return EpisodeRule.of(self._job)

    def _count(self, events: int, episodes: int) -> None:
        self.events += events
        self.episodes += episodes
        self.is_used = True

    def _finished(self) -> dict[str, np.ndarray]:
        for sign, waiting in self._waiting.items():
            self._accumulate(waiting.take(), sign)
            for adder in self._adders.pop(sign, ()):
                adder.flush()
        for statistic in self._job.basis.statistics:
            if isinstance(statistic, CarriedStatistic):
                statistic.carry(self._sketch)
        return self._sketch

    def _accumulate(self, batch: Any, sign: int) -> None:
        for statistic in self._statistics if len(batch) else ():
            statistic.add(self._sketch, batch, sign)
        for name, counts in self._counts.items() if len(batch) else ():
            counts.add(self._sparse[name].count(batch), sign)


class _Waiting:
    """Episodes gathered for one call of the kernel, in a buffer that is used again."""

    def __init__(self) -> None:
        self._ended = [np.zeros(0, bool)]
        self._symbols = np.empty(KERNEL_BATCH, np.int32)
        self._offsets = [np.zeros(1, np.int64)]
        self._columns: list[Columns] = []
        self._events = self._episodes = 0

    def has_room(self, more: Episodes) -> bool:
        return self._events + self._episodes + len(more.symbols) + len(more) < len(self._symbols)

    def append(self, more: Episodes) -> None:
        self._symbols[self._events : self._events + len(more.symbols)] = more.symbols
        self._offsets.append(more.offsets[1:] + self._events)
        self._ended.append(more.ended)
        self._columns.append(dict(more.events))
        self._events += len(more.symbols)
        self._episodes += len(more)

    def take(self) -> Episodes:
        symbols, offsets = self._symbols[: self._events], np.concatenate(self._offsets)
        events = concatenated(self._columns)
        ended, self._ended = np.concatenate(self._ended), self._ended[:1]
        self._offsets, self._columns, self._events, self._episodes = self._offsets[:1], [], 0, 0
        return replace(Episodes.whole(symbols, offsets), ended=ended, events=events)


def sum_to_partial(terms: Sequence[Term], job: Job) -> Ref:
    result = Sum(job, job.writer("scratch"))
    for term in terms:
        result.add_stored(term)
    return result.write_partial({})


def sum_to_total(terms: Sequence[Term], job: Job, sparse_digests: Sequence[bytes]) -> Total:
    result = Sum(job, job.writer("sketch"))
    with ThreadPoolExecutor(_READERS) as pool:
        list(pool.map(result.add_stored, terms))
    return result.write_total(sparse_digests)


def _digest(sketch: dict[str, np.ndarray], sparse_digests: Sequence[bytes]) -> str:
    digest = hashlib.sha256()
    for name in sorted(sketch):
        digest.update(np.ascontiguousarray(sketch[name], "<i8").data)
    digest.update(b"".join(sparse_digests))
    return digest.hexdigest()
