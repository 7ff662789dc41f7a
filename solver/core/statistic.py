"""What the store sums over a log: integers, so that no order of work can change them.

What an event adds to a statistic may depend only on events within its `radius` of it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar, runtime_checkable

import numpy as np

Sketch = dict[str, np.ndarray]
"""Named int64 arrays. Sketches under one basis merge by addition."""

Arrays = dict[str, np.ndarray]
Batch = TypeVar("Batch", contravariant=True)

KEY_BITS = 42  # in each half of a sparse key, which leaves a sort room for a row number


@dataclass(frozen=True)
class Counted:
    """Sparse counts: integer columns, sorted by `high` and then `low`, with no zero count."""

    high: np.ndarray
    low: np.ndarray
    count: np.ndarray

    def __len__(self) -> int:
        return len(self.count)

    def __getitem__(self, rows: slice | np.ndarray) -> "Counted":
        return Counted(self.high[rows], self.low[rows], self.count[rows])


class DenseStatistic(Protocol[Batch]):
    """Arrays whose shapes the basis fixes."""

    @property
    def name(self) -> str:
        """Units list it, so it is part of the format."""

    @property
    def columns(self) -> frozenset[str]:
        """The named columns that it needs of each event, beside the symbol."""

    def empty_sketch(self) -> Sketch:
        """Its arrays, under names that no other statistic of the basis uses."""

    def add(self, sketch: Sketch, batch: Batch, sign: int = 1) -> None:
        """Add the batch to the sketch in place, or subtract it. Exact, and safe in threads."""


class Adder(Protocol[Batch]):
    def add(self, batch: Batch) -> None: ...

    def flush(self) -> None:
        """Bring the sketch up to date."""


@runtime_checkable
class BufferedStatistic(DenseStatistic[Batch], Protocol[Batch]):
    """A dense statistic that is quicker if it may hold back part of each batch."""

    def adder(self, sketch: Sketch, sign: int) -> Adder[Batch]: ...


@dataclass(frozen=True)
class AtOnce:
    """The `Adder` of a statistic whose columns are too wide to be gathered into larger batches."""

    statistic: Any
    sketch: Sketch
    sign: int

    def add(self, batch: Any) -> None:
        self.statistic.add(self.sketch, batch, self.sign)

    def flush(self) -> None:
        """It holds nothing back."""


@runtime_checkable
class CarriedStatistic(Protocol):
    """A dense statistic whose sums pass 64 bits, and so lie in several arrays of digits."""

    def carry(self, sketch: Sketch) -> None:
        """After sketches were added, make equal sums equal arrays."""


@runtime_checkable
class SparseStatistic(Protocol[Batch]):
    """Counts by key, too many for one task. Each *shard*, a range of keys, is handled alone."""

    @property
    def name(self) -> str: ...

    @property
    def columns(self) -> frozenset[str]: ...

    def count(self, batch: Batch) -> Iterator[Counted]:
        """The batch's counts, in parts of bounded size."""

    def held_out(self, sample: Batch) -> Iterator[Counted]:
        """What the solver's trial must not see of the sample."""

    def shard_starts(self, keys: np.ndarray) -> np.ndarray:
        """For each of the (keys, 2), the nearest key at or below it at which a shard may begin."""

    def condense(self, shard: Counted, share: float, effort: str) -> Arrays:
        """What the solver needs of a shard, within this share of the room that `effort` gives."""

    def join(self, shards: Sequence[Arrays]) -> list[Arrays]:
        """The condensed shards, in order, with whatever lies across their edges finished."""


Statistic = DenseStatistic[Batch] | SparseStatistic[Batch]


@dataclass(frozen=True)
class Condensed:
    """A sparse statistic's shards in order, without the held-out items and with them."""

    trial: list[Arrays]
    final: list[Arrays]
