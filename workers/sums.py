"""Sketches with their counts: adding events, adding each other, and storing.

A partial sum keeps only its rows that are not all zero, in zigzag form (0, -1, 1, -2 become
0, 1, 2, 3), which compresses to a third of the plain size. The total is stored plain.
"""

import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from spectrail.data.order import session_starts
from spectrail.jit import kernel
from spectrail.solver.sequence.episodes import Episodes, offsets_of
from spectrail.storage.groups import Group, GroupWriter, Ref
from spectrail.workers.job import Job
from spectrail.workers.pieces import Pieces

KERNEL_BATCH = 4_000_000  # events; each call of the kernel sweeps the whole table

Term = tuple[Ref, int]  # a stored sum, and the sign that it is added with


class Total(NamedTuple):
    ref: Ref
    events: int
    episodes: int
    digest: str


class Sum:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._sketch = job.basis.empty_sketch()
        self._waiting: dict[int, list[tuple[np.ndarray, np.ndarray]]] = {1: [], -1: []}
        self._waiting_size = {1: 0, -1: 0}
        self.events = self.episodes = 0
        self.is_used = False

    def add_pieces(self, pieces: Pieces, sign: int = 1) -> None:
        """Each piece holds all the events of an id, in order."""
        if not len(pieces):
            return
        offsets = session_offsets(pieces, self._job)
        self._count(sign * len(pieces.symbols), sign * (len(offsets) - 1))
        self._waiting[sign].append((self._job.coder.pair(pieces.symbols, offsets), offsets))
        self._waiting_size[sign] += len(pieces.symbols) + len(offsets)
        if self._waiting_size[sign] >= KERNEL_BATCH:
            self._flush(sign)

    def add_rows(self, rows: Any) -> None:
        self._count(len(rows), 0)
        self._job.basis.add(self._sketch, rows)

    def add_stored(self, group: Group, sign: int) -> None:
        self._count(sign * group.meta["events"], sign * group.meta["episodes"])
        for name, array in self._sketch.items():
            if name in group.arrays:
                (np.add if sign > 0 else np.subtract)(array, group.read(name), out=array)
            elif f"{name}_rows" in group.arrays:
                rows, zigzag = group.read(f"{name}_rows"), group.read(f"{name}_zigzag")
                _add_zigzag(_as_table(array), rows, zigzag, sign)

    def write_partial(self, writer: GroupWriter, meta: dict[str, Any]) -> Ref:
        for name, array in self._finished().items() if self.is_used else ():
            if len(rows := _used_rows(_as_table(array))):
                writer.add(f"{name}_rows", rows)
                writer.add(f"{name}_zigzag", _zigzag(_as_table(array), rows), quick=True)
        return writer.finish({"events": self.events, "episodes": self.episodes, **meta})

    def write_total(self) -> Total:
        sketch, digest = self._finished(), hashlib.sha256()
        for name in sorted(sketch):
            digest.update(np.ascontiguousarray(sketch[name], "<i8").data)
        meta = {"events": self.events, "episodes": self.episodes, "digest": digest.hexdigest()}
        return Total(self._job.writer("sketch").finish(meta, sketch), **meta)  # type: ignore[arg-type]

    def _count(self, events: int, episodes: int) -> None:
        self.events += events
        self.episodes += episodes
        self.is_used = True

    def _finished(self) -> dict[str, np.ndarray]:
        self._flush(1)
        self._flush(-1)
        return self._sketch

    def _flush(self, sign: int) -> None:
        if waiting := self._waiting[sign]:
            symbols, offsets = waiting[0]
            if len(waiting) > 1:
                symbols = np.concatenate([symbols for symbols, _ in waiting])
                offsets = offsets_of(np.concatenate([np.diff(offsets) for _, offsets in waiting]))
            self._waiting[sign], self._waiting_size[sign] = [], 0
            episodes = Episodes.whole(symbols, offsets, ended=not self._job.open_ends)
            self._job.basis.add(self._sketch, episodes, sign)


def session_offsets(pieces: Pieces, job: Job) -> np.ndarray:
    if pieces.order is None or job.layout.gap is None:
        return pieces.offsets
    return session_starts(pieces.order, pieces.offsets, job.layout)


def sum_to_partial(terms: Sequence[Term], job: Job) -> Ref:
    return _sum(terms, job).write_partial(job.writer("scratch"), {})


def sum_to_total(terms: Sequence[Term], job: Job) -> Total:
    return _sum(terms, job).write_total()


def _sum(terms: Sequence[Term], job: Job) -> Sum:
    result = Sum(job)
    for ref, sign in terms:
        result.add_stored(job.open(ref), sign)
    return result


def _as_table(array: np.ndarray) -> np.ndarray:
    return array.reshape(len(array), -1) if array.size else array.reshape(0, 0)


def _used_rows(table: np.ndarray) -> np.ndarray:
    return np.flatnonzero(_is_used(table))


@kernel()
def _is_used(table: np.ndarray) -> np.ndarray:
    used = np.zeros(len(table), np.bool_)
    for row in range(len(table)):
        for value in table[row]:
            if value:
                used[row] = True
                break
    return used


@kernel()
def _zigzag(table: np.ndarray, rows: np.ndarray) -> np.ndarray:
    zigzag = np.empty((len(rows), table.shape[1]), np.uint64)
    for slot in range(len(rows)):
        values, into = table[rows[slot]], zigzag[slot]
        for column in range(len(values)):
            into[column] = (values[column] << 1) ^ (values[column] >> 63)
    return zigzag


@kernel()
def _add_zigzag(table: np.ndarray, rows: np.ndarray, zigzag: np.ndarray, sign: int) -> None:
    for slot in range(len(rows)):
        into, coded = table[rows[slot]], zigzag[slot]
        for column in range(len(into)):
            value = np.int64(coded[column] >> np.uint64(1)) ^ -(np.int64(coded[column]) & 1)
            into[column] += value if sign > 0 else -value
