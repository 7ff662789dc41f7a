"""How often each distinct value occurs, in bounded memory."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spectrail.data.symbols.naming import SHARED, joint_owners
from spectrail.data.values import arrays

MOST_BYTES = 96 << 20  # of the values that are kept
_MOST_WAITING = 24 << 20  # bytes beside those; a merge takes five times the sum of both

Values = tuple[pa.Array, ...]  # a symbol's parts


class _Counted(NamedTuple):
    values: Values
    counts: np.ndarray
    owners: np.ndarray  # see naming.py


class ValueTally:
    """Past `most` distinct values, or their bytes, the rarest so far are forgotten.

    Values keep the types that they were logged in, so one symbol may be there once for each.
    """

    def __init__(self, most: int) -> None:
        self._most = most
        self._parts: dict[tuple, list[_Counted]] = defaultdict(list)
        self._waiting = self._bytes = 0
        self.forgotten = 0  # occurrences

    def add(
        self, values: Values, counts: np.ndarray | None = None, owners: np.ndarray | None = None
    ) -> None:
        """A row of nulls is passed over. With no `owners`, every value counts as shared."""
        part = _distinct(values, counts, owners)
        if len(part.counts):
            self._parts[tuple(each.type for each in part.values)].append(part)
            self._waiting += len(part.counts)
            self._bytes += sum(each.nbytes for each in part.values)
        if self._waiting > self._most or self._bytes > _MOST_WAITING:
            self._merged()

    def parts(self) -> list[tuple[Values, np.ndarray]]:
        """The values of each type, commonest first, and their counts."""
        return [(part.values, part.counts) for part in self._merged()]

    def owners(self) -> list[np.ndarray]:
        """Those of the values of each of `parts`."""
        return [part.owners for part in self._merged()]

    def is_all_shared(self) -> bool:
        return all((owners == SHARED).all() for owners in self.owners())

    def to_arrays(self, name: str) -> dict[str, np.ndarray]:
        """An Arrow stream for each type."""
        stored = {}
        for number, (values, counts, owners) in enumerate(self._merged()):
            columns = [*values, arrays.from_numpy(counts)]
            batch = pa.record_batch(columns, list(map(str, range(len(columns)))))
            sink = pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, batch.schema) as stream:
                stream.write_batch(batch)
            stored[f"{name}_{number}"] = np.frombuffer(sink.getvalue(), np.uint8)
            stored[f"{name}_{number}_owners"] = owners
        return stored | {f"{name}_forgotten": np.array([self.forgotten])}

    def add_stored(self, stored: dict[str, np.ndarray]) -> None:
        """What `to_arrays` gave, by the rest of each name."""
        for name, content in stored.items():
            if name == "forgotten":
                self.forgotten += int(content[0])
            elif name.isdigit():
                stream = pa.ipc.open_stream(pa.py_buffer(content))
                *values, counts = stream.read_next_batch().columns
                self.add(tuple(values), arrays.to_numpy(counts), stored.get(f"{name}_owners"))

    def _merged(self) -> list[_Counted]:
        for kind, parts in self._parts.items() if self._waiting else ():
            values, counts, owners = _distinct(*_emptied(parts))
            order = np.argsort(-counts, kind="stable")[: self._most]
            order = order[np.cumsum(_sizes(values)[order]) <= MOST_BYTES]
            self.forgotten += int(counts.sum() - counts[order].sum())
            kept = tuple(part.take(arrays.from_numpy(order)) for part in values)
            self._parts[kind] = [_Counted(kept, counts[order], owners[order])]
        self._waiting = self._bytes = 0
        return [parts[0] for parts in self._parts.values()]


def _emptied(parts: list[_Counted]) -> _Counted:
    """All that the list held, in one. It lets go of them, since long values fill the memory."""
    columns, counts, owners = zip(*parts, strict=True)
    parts.clear()
    values = tuple(map(pa.concat_arrays, zip(*columns, strict=True)))
    return _Counted(values, np.concatenate(counts), np.concatenate(owners))


def _distinct(
    values: Sequence[pa.Array], counts: np.ndarray | None, owners: np.ndarray | None
) -> _Counted:
    """Each distinct row that is not all null, the sum of its counts, and its owner."""
    keys, is_valid = np.zeros(len(values[0]), np.int64), np.zeros(len(values[0]), bool)
    for number, part in enumerate(values):
        coded = part if pa.types.is_dictionary(part.type) else part.dictionary_encode()
        is_valid |= (has_part := arrays.is_valid(coded))
        indices = np.where(
            has_part, arrays.to_numpy(coded.indices), np.int64(len(coded.dictionary))
        )
        keys = keys * (len(coded.dictionary) + 1) + indices
        keys = np.unique(keys, return_inverse=True)[1] if number else keys
        del coded  # its dictionary is a copy of the values
    rows = np.flatnonzero(is_valid)
    keys, counts = keys[rows], None if counts is None else counts[rows]
    totals = np.bincount(keys, counts).astype(np.int64)
    if owners is None:
        joint = np.full(len(totals), SHARED)
    else:
        joint = joint_owners(keys, owners[rows], len(totals))
    example = np.zeros(len(totals), np.int64)
    example[keys] = rows
    occurs = totals > 0
    chosen = arrays.from_numpy(example[occurs])
    distinct = tuple(arrays.decoded(part.take(chosen)) for part in values)
    return _Counted(distinct, totals[occurs], joint[occurs])


def _sizes(values: Values) -> np.ndarray:
    texts = (p for p in values if p.type == pa.string())
    sizes = (arrays.to_numpy(pc.binary_length(p)) * arrays.is_valid(p) for p in texts)
    return sum(sizes, np.zeros(len(values[0]), np.int64))
