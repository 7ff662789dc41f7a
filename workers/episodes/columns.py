"""The named columns that can travel with events, and where each comes from.

A column is a NumPy array or `Texts`. Whoever needs one names it in an `EpisodeRule`.

| Column | Holds |
|---|---|
| `order` | the sort key of the event's row |
| `place` | the number of its file, then that of its row |
| `id` | the id as it was logged: an integer, or text |
| `draw` | 16 bits of a hash of the id, by which a statistic may count only some episodes |
| `new` | whether the model never saw the symbol, not even as a rare one |
| `raw0`, ... | the text of each part of a symbol that has no code of its own |

With --time and --attribute, every event also has `time` and `attribute0`, ..., which are numbered
as in the coder. So it is with --field, and `field0`, ...

With --reward, it has `reward`, which is NaN for a null. Its episode adds `taken`, the code of the
action of its own row.

With --then-by and --unique, the reader adds `then0`, ... and `unique` to every event. They serve
`Pieces.in_order`, and go no further than that.
"""

from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from spectrail.data.read.batches import EventBatch
from spectrail.data.read.selection import row_numbers
from spectrail.data.symbols import attributes, fields
from spectrail.data.symbols.event_coder import EventCoder
from spectrail.data.values import arrays
from spectrail.data.values import names as spelling
from spectrail.data.values.layout import event_weight
from spectrail.solver.statistics.fields.schema import FIELD, field_column

ROW_BITS = 40  # of a place: a trillion rows in each of eight million files

Columns = dict[str, Any]


@dataclass(frozen=True)
class Texts:
    """Arrow text, indexed as a NumPy array is."""

    array: pa.Array

    def __getitem__(self, rows: np.ndarray | slice) -> "Texts":
        if isinstance(rows, slice):
            return Texts(self.array[rows])
        return Texts(self.array.take(arrays.from_numpy(rows)))


def as_arrow(column: Any) -> pa.Array:
    return column.array if isinstance(column, Texts) else arrays.from_numpy(column)


def rows_of(columns: Columns, rows: np.ndarray | slice) -> Columns:
    return {name: column[rows] for name, column in columns.items()}


def concatenated(parts: Sequence[Columns]) -> Columns:
    """A column is text if any part of it is, as when files disagree on the type of their ids."""

    def joined(columns: list[Any]) -> Any:
        if not any(isinstance(column, Texts) for column in columns):
            return np.concatenate(columns)
        return Texts(pa.concat_arrays([as_arrow(each).cast(pa.string()) for each in columns]))

    parts = [part for part in parts if part]
    return {name: joined([part[name] for part in parts]) for name in (parts[0] if parts else ())}


def places_of(rows: np.ndarray | range, file_number: int) -> np.ndarray:
    return row_numbers(rows) + (file_number << ROW_BITS)


def logged_ids(ids: pa.Array) -> Any:
    """Integers, or text as it was logged, so that scores can be joined back to the log."""
    if pa.types.is_integer(ids.type) and not ids.null_count:
        return arrays.to_numpy(ids.cast(pa.int64()))
    ids = arrays.decoded(ids)
    return Texts(ids if ids.type == pa.string() else arrays.as_text(ids))


def row_columns(names: Set[str], batch: EventBatch, file_number: int) -> Columns:
    """Those that the events of a list share."""
    columns: Columns = {}
    if "order" in names:
        columns["order"] = batch.order
    if "place" in names:
        columns["place"] = places_of(batch.rows, file_number)
    if "id" in names:
        columns["id"] = logged_ids(batch.ids)
    return columns


def event_columns(
    names: Set[str], batch: EventBatch, codes: np.ndarray, coder: EventCoder
) -> Columns:
    if "new" not in names:
        return {}
    unknown, new = coder.unknown(codes), np.zeros(len(codes), bool)
    raw = [pa.nulls(len(codes), pa.string())] * len(batch.observation)
    if unknown.any():
        values = tuple(part.filter(arrays.from_numpy(unknown)) for part in batch.observation)
        new[unknown] = coder.observations.is_new(values)
        back = arrays.from_numpy(np.cumsum(unknown) - 1, unknown)
        raw = [arrays.as_text(part).take(back) for part in values]
    return {"new": new} | {f"raw{place}": Texts(part) for place, part in enumerate(raw)}


def attribute_columns(batch: EventBatch, coder: EventCoder) -> Columns:
    logged = {spelling.key(name): values for name, values in batch.attributes.items()}
    columns = {}
    for number, (name, alphabet) in enumerate(coder.attributes.items()):
        if (values := batch.attributes.get(name, logged.get(spelling.key(name)))) is not None:
            columns[f"attribute{number}"] = attributes.encode(alphabet, values)
    return columns


def field_columns(batch: EventBatch, coder: EventCoder) -> Columns:
    logged = {spelling.key(name): values for name, values in batch.fields.items()}
    columns = {}
    for number, (name, alphabet) in enumerate(coder.fields.items()):
        if (values := batch.fields.get(name, logged.get(spelling.key(name)))) is not None:
            columns[field_column(number)] = fields.encode(alphabet, values)
    return columns


def weight_of(names: Iterable[str]) -> int:
    """How many plain events take as much memory as one with these columns."""
    return event_weight(sum(name.startswith(FIELD) for name in names))


def carried_on(events: Columns, offsets: np.ndarray) -> Columns:
    """With each attribute's first value repeated through its episode, which may then be cut up."""
    events = dict(events)
    for name in [name for name in events if name.startswith("attribute")]:
        filled = np.append(np.flatnonzero(events[name] != attributes.NULL), offsets[-1])
        first = np.repeat(filled[filled.searchsorted(offsets[:-1])], np.diff(offsets))
        has_come = first <= np.arange(len(first))
        events[name] = np.where(has_come, events[name].take(first, mode="clip"), events[name])
    return events
