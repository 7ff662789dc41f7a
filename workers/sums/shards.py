"""Sparse statistics in the store, and the task that sums one shard of one.

A partial sum holds sorted *batches* of counts, each with the row at which every shard begins. The
total holds each shard whole.
"""

import hashlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from spectrail.solver.core.statistic import Counted, SparseStatistic
from spectrail.solver.statistics.sparse import Accumulator
from spectrail.storage.groups import Group, GroupWriter, Ref
from spectrail.storage.shards import Shard
from spectrail.workers.sums.listing import open_sum
from spectrail.workers.task.job import Job

HELD_KEYS = 5_000_000  # by one statistic of one task, before they are written
_CHUNK = 16_384

ShardName = tuple[str, int]  # a statistic's name, and the shard's number


class SummedShard(NamedTuple):
    arrays: dict[str, Shard]
    digest: bytes


class PartialCounts:
    def __init__(self, statistic: SparseStatistic, writer: GroupWriter) -> None:
        self._statistic, self._writer, self._held = statistic, writer, Accumulator()
        self._bounds: list[list[int]] = []

    def add(self, parts: Iterator[Counted], sign: int) -> None:
        for part in parts:
            self._held.add(part, sign)
            if len(self._held) >= HELD_KEYS:
                self.flush()

    def flush(self) -> list[list[int]]:
        """Write what is held, and give the bounds of all batches so far."""
        if len(counted := self._held.take()):
            _write(self._writer, f"{self._statistic.name}_batch{len(self._bounds)}", counted)
            begins = counted.high.searchsorted(self._statistic.edges).tolist()
            self._bounds.append([0, *begins, len(counted)])
        return self._bounds


def read_shard(group: Group, shard: ShardName) -> Iterator[Counted]:
    name, number = shard
    if "digest" in group.meta:
        yield _read(group, _in_total(shard))
        return
    for batch, bounds in enumerate(group.meta["counted"][name]):
        if bounds[number] < bounds[number + 1]:
            yield _read(group, f"{name}_batch{batch}", *bounds[number : number + 2])


def share_of(total: Group, shard: ShardName) -> float:
    """Of the statistic's keys, those in this shard."""
    own = (name for name in total.arrays if name.startswith(f"{shard[0]}_shard"))
    keys = sum(total.arrays[name].shape[0] for name in own if name.endswith("_count"))
    return total.arrays[f"{_in_total(shard)}_count"].shape[0] / max(keys, 1)


def sum_shard(
    shard: ShardName, job: Job, terms: Sequence[tuple[Ref, int]], path: str
) -> SummedShard:
    """Write the shard's arrays into the total at `path`, which a later task finishes."""
    summed = Accumulator()
    for ref, sign in terms:
        for part in read_shard(open_sum(job, ref, {shard[0]: []}), shard):
            summed.add(part, sign)
    counted, digest = summed.take(), hashlib.sha256()
    if (counted.count < 0).any():
        raise RuntimeError(f"The total of {shard[0]} has a negative count")
    for column in (counted.high, counted.low, counted.count):
        digest.update(np.ascontiguousarray(column, "<i8").data)
    writer = GroupWriter(job.objects, path, shared=True)
    _write(writer, _in_total(shard), counted)
    return SummedShard(writer.arrays, digest.digest())


def _in_total(shard: ShardName) -> str:
    return f"{shard[0]}_shard{shard[1]:04}"


def _write(writer: GroupWriter, name: str, counted: Counted) -> None:
    for column, values in (("high", counted.high), ("low", counted.low), ("count", counted.count)):
        writer.add(f"{name}_{column}", values, _CHUNK)


def _read(group: Group, name: str, *rows: Any) -> Counted:
    return Counted(*(group.read(f"{name}_{column}", *rows) for column in ("high", "low", "count")))
