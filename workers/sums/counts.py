"""Sparse counts in the store: sorted *tables* of them, which can be read by range of keys.

A partial sum has a table for each batch that it counted, and these overlap. A *layer* of the total
has one for each shard, and these do not. A table's *marks* are the first key of each chunk of its
arrays, and its last key.
"""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from spectrail.solver.core.statistic import Counted
from spectrail.solver.statistics import sparse
from spectrail.storage.groups import Group, GroupWriter

HELD_KEYS = 1_500_000  # by one statistic of one task, before they are written: 36 MB
CHUNK_KEYS = 16_384  # a reader decodes whole chunks; smaller ones would cost more in Python


class PartialCounts:
    """One statistic's counts, on their way into a partial sum."""

    def __init__(self, statistic: str, writer: GroupWriter) -> None:
        self._statistic, self._writer = statistic, writer
        self._held: list[Counted] = []
        self._marks: dict[str, np.ndarray] = {}

    def add(self, parts: Iterator[Counted], sign: int) -> None:
        for part in parts:
            self._held.append(part if sign > 0 else sparse.negated(part))
            if sum(map(len, self._held)) >= HELD_KEYS:
                self._write()

    def finish(self) -> None:
        self._write()
        write_marks(self._writer, self._statistic, self._marks)

    def _write(self) -> None:
        counted, self._held = sparse.summed(self._held), []
        if len(counted):
            table = f"{self._statistic}_batch{len(self._marks)}"
            self._marks[table] = write_table(self._writer, table, counted)


def shard_table(statistic: str, number: int) -> str:
    return f"{statistic}_shard{number:04}"


def write_table(writer: GroupWriter, table: str, counted: Counted) -> np.ndarray:
    """Returns its marks. Most keys need no low half, and most counts only a byte."""
    writer.add(f"{table}_high", counted.high, CHUNK_KEYS, quick=True)
    if counted.low.any():
        writer.add(f"{table}_low", counted.low, CHUNK_KEYS, quick=True)
    largest = max(int(counted.count.max()), -int(counted.count.min()))
    narrow = counted.count.astype(np.min_scalar_type(-largest - 1))
    writer.add(f"{table}_count", narrow, CHUNK_KEYS, quick=True)
    return _marks_of(counted, CHUNK_KEYS)


def write_marks(writer: GroupWriter, statistic: str, marks: dict[str, np.ndarray]) -> None:
    """Those of all its tables as one array, in order of the tables' names."""
    if marks:
        every = np.concatenate([marks[table] for table in sorted(marks)])
        writer.add(f"{statistic}_marks", every, quick=True)


def tables_in(group: Group, statistic: str) -> list[str]:
    pattern = re.compile(rf"({statistic}_(?:batch|shard)[0-9]+)_count")
    found = (pattern.fullmatch(name) for name, array in group.arrays.items() if array.shape[0])
    return sorted(match[1] for match in found if match)


def read_table(group: Group, table: str, start: int = 0, stop: int | None = None) -> Counted:
    """Some of its rows, with the counts as narrow as they were stored."""
    high, count = (group.read(f"{table}_{column}", start, stop) for column in ("high", "count"))
    if f"{table}_low" not in group.arrays:
        return Counted(high, np.zeros(len(high), np.int64), count)
    return Counted(high, group.read(f"{table}_low", start, stop), count)


def read_marks(group: Group, statistic: str) -> dict[str, np.ndarray]:
    """Those of each table. Where a group has none, they are found by reading its tables."""
    tables = tables_in(group, statistic)
    arrays: Sequence = [group.arrays[f"{table}_count"] for table in tables]
    if f"{statistic}_marks" not in group.arrays:
        return {
            table: _marks_of(read_table(group, table), array.chunk_rows)
            for table, array in zip(tables, arrays, strict=True)
        }
    bounds = np.cumsum([array.chunks + 1 for array in arrays])[:-1]
    return dict(zip(tables, np.split(group.read(f"{statistic}_marks"), bounds), strict=True))


def _marks_of(counted: Counted, chunk_keys: int) -> np.ndarray:
    return sparse.keys_of(counted[np.append(np.arange(0, len(counted), chunk_keys), -1)])
