"""Batches of events or of table rows, from any log file."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spectrail.data.formats.table import in_column
from spectrail.data.read.lists import by_event, lengths_of, lists_in
from spectrail.data.read.order import order_keys, time_values
from spectrail.data.read.selection import Days, Selected, Selection, open_selection, row_numbers
from spectrail.data.sources.files import LogFile
from spectrail.data.values import arrays, numerals, typed
from spectrail.data.values.layout import Layout
from spectrail.errors import UnreadableError

BATCH_ROWS = 1 << 20  # tens of megabytes, beside which Python's cost for a batch is nothing
THEN, UNIQUE = "then", "unique"  # the names of a batch's columns; the first is numbered
TIME, REWARD = "time", "reward"  # further ones: float64, and NaN for a null
NO_VALUE = 2**63 - 1  # a null in either: it sorts last, and repeats nothing
_BAR = arrays.from_texts(["|"])[0]

LARGEST_REWARD = 1e9  # in size; the sums have room for 2**30


@dataclass(frozen=True)
class EventBatch:
    """Events in file order. In the list layout, `ids`, `order` and `rows` go by row."""

    ids: pa.Array | None  # plain, without nulls; floats come as integers or text
    offsets: np.ndarray | None  # list layout: int64 (rows + 1,), from zero
    keys: np.ndarray | None  # as `order`, but int32 where the file has that: widening takes time
    observation: tuple[pa.Array, ...]  # plain; only some parts of a compound symbol may be null
    action: pa.Array | None
    rows: np.ndarray | range  # row numbers in the file
    nulls: int = 0  # dropped for a null observation, id or order
    columns: dict[str, np.ndarray] = field(default_factory=dict)  # int64: then0, ... and unique
    attributes: dict[str, pa.Array] = field(default_factory=dict)  # plain, a value an event
    fields: dict[str, pa.Array] = field(default_factory=dict)  # likewise
    excluded: tuple[np.ndarray, np.ndarray] | None = None  # the ids whose rows --exclude dropped
    untimed: pa.Array | None = None  # the observations that only a null order dropped, if any

    def __len__(self) -> int:
        return len(self.observation[0])

    @property
    def nbytes(self) -> int:
        """A dictionary counts whole, though other batches may share it."""
        parts = (self.ids, self.offsets, self.keys, *self.observation, self.action, self.rows)
        named = *self.columns.values(), *self.attributes.values(), *self.fields.values()
        return sum(getattr(part, "nbytes", 0) for part in (*parts, *named))

    def take(self, kept: np.ndarray) -> "EventBatch":
        """A copy of these events, of a batch without `offsets`."""
        places = arrays.from_numpy(kept)
        return EventBatch(
            None if self.ids is None else self.ids.take(places),
            None,
            None if self.order is None else self.order[kept],
            tuple(column.take(places) for column in self.observation),
            None if self.action is None else self.action.take(places),
            row_numbers(self.rows)[kept],
            columns={name: column[kept] for name, column in self.columns.items()},
            attributes={name: column.take(places) for name, column in self.attributes.items()},
            fields={name: column.take(places) for name, column in self.fields.items()},
        )

    @cached_property
    def order(self) -> np.ndarray | None:
        """int64 sort keys."""
        return None if self.keys is None else self.keys.astype(np.int64, copy=False)


@dataclass(frozen=True)
class RowBatch:
    columns: dict[str, pa.Array]  # plain; all null where the file lacks the column
    rows: np.ndarray | range

    def __len__(self) -> int:
        return len(self.rows)


def group_sizes(file: LogFile, layout: Layout) -> list[int]:
    """The events in each row group: an estimate for text, and none for a file with no rows.

    A group that --where rules out has size zero, and a file in such a folder has no groups.
    """
    with open_selection(file, layout) as selection:
        if selection is None:
            return []
        lists = (layout.observation if layout.has_symbols else layout.fields)[:1] * layout.is_list
        sizes = selection.table.group_sizes(next(iter(lists), None))
        if not layout.settings.where:
            return sizes
        return [size * selection.may_hold_rows(group) for group, size in enumerate(sizes)]


def read_events(
    file: LogFile,
    layout: Layout,
    groups: range | None = None,
    days: Days | None = None,
    batch_rows: int = BATCH_ROWS,
    limit: int | None = None,
) -> Iterator[EventBatch]:
    """The events of these row groups and days that pass --where, stopping after about `limit`."""
    wanted = [*layout.observation, *layout.id_columns, *layout.then_by, *layout.attributes]
    wanted += filter(None, [layout.time, layout.action, layout.unique, layout.reward])
    wanted += layout.fields
    events, batch_rows = 0, min(batch_rows, BATCH_ROWS // layout.event_weight)
    with open_selection(file, layout) as selection:
        if selection is None:
            return
        for selected in selection.select(wanted, groups, days, batch_rows, limit):
            dropped = None
            if layout.excluded:
                named = ids_of(selected, layout), row_numbers(selected.rows), file.name
                is_excluded, dropped = layout.excluded.among(*named)
                selected = selected.where(~is_excluded)
            batch = _events(selected, selection, layout, file.name)
            yield replace(batch, excluded=dropped) if dropped else batch
            events += len(batch)
            if limit and events >= limit:
                return


def read_rows(
    file: LogFile,
    layout: Layout,
    groups: range | None = None,
    days: Days | None = None,
    batch_rows: int = BATCH_ROWS,
    limit: int | None = None,
) -> Iterator[RowBatch]:
    """As `read_events`, for a table."""
    with open_selection(file, layout) as selection:
        if selection is None:
            return
        for selected in selection.select(layout.columns, groups, days, batch_rows, limit):
            if days and selected.keys is not None:
                selected = selected.where(arrays.is_valid(selected.keys))
            logged = selected.columns
            columns = {name: selection.symbols(name, logged[name]) for name in layout.columns}
            yield RowBatch(columns, selected.rows)


def _events(selected: Selected, selection: Selection, layout: Layout, file: str) -> EventBatch:
    names, width = [*layout.observation, *filter(None, [layout.action])], len(layout.observation)
    lists = lists_in(selected.columns, names[0]) if layout.is_list and not layout.unnests else None
    lengths = None if lists is None else lengths_of(lists)
    parts = [selection.symbols(name, _by_event(selected, name, lengths)) for name in names]
    ids, keys, rows, offsets = ids_of(selected, layout), selected.keys, selected.rows, None
    needed = _needed_parts(parts[:width], layout)
    if lengths is None:
        keep = keep_rows = _all_valid(ids, keys, *needed)
    else:
        offsets = np.append(0, np.cumsum(lengths, dtype=np.int64))
        keep_rows, keep = _all_valid(ids, keys, lists), _all_valid(*needed)
        if keep_rows is not None:
            keep = np.repeat(keep_rows, lengths) & (True if keep is None else keep)
            offsets = offsets[np.append(keep_rows, True)]
        if keep is not None:
            offsets = np.append(0, np.cumsum(keep))[offsets]
    untimed = None
    if lengths is None and keys is not None and keys.null_count:
        is_else_valid = _all_valid(ids, *needed)
        untimed = _kept(parts[0], ~arrays.is_valid(keys) & (is_else_valid is None or is_else_valid))
    if keep_rows is not None:
        ids, keys = _kept(ids, keep_rows), _kept(keys, keep_rows)
        rows = row_numbers(rows)[keep_rows]
    nulls = 0 if lists is None else lists.null_count
    if keep is not None:
        parts = [_kept(part, keep) for part in parts]
        nulls += len(keep) - len(parts[0])
    order = None if keys is None else arrays.to_numpy(keys)
    action = parts[width] if layout.action else None
    columns = tie_keys(selected, selection, layout, file)
    if layout.unique:
        columns[UNIQUE] = _event_ids(selected, layout.unique)
    if layout.time:
        columns[TIME] = _times(selected, selection, layout, lengths)
    if layout.reward:
        columns[REWARD] = _rewards(selected, selection, layout.reward, lengths)
    attributes, fields = (
        {name: selection.symbols(name, _by_event(selected, name, lengths)) for name in names}
        for names in (layout.attributes, layout.fields)
    )
    if keep is not None:
        columns = {name: column[keep] for name, column in columns.items()}
        attributes = {name: _kept(column, keep) for name, column in attributes.items()}
        fields = {name: _kept(column, keep) for name, column in fields.items()}
    observation = tuple(parts[:width])
    batch = EventBatch(
        ids, offsets, order, observation, action, rows, nulls, columns, attributes, fields
    )
    return replace(batch, untimed=untimed) if untimed else batch


def _needed_parts(parts: list[pa.Array], layout: Layout) -> list[pa.Array]:
    """Arrays that are null where an event has no symbol: where all its parts are null."""
    if not layout.keeps_null_parts:
        return parts
    if not all(part.null_count for part in parts):
        return []
    has_some = np.logical_or.reduce([arrays.is_valid(part) for part in parts])
    return [arrays.from_numpy(has_some, has_some)]


def _by_event(selected: Selected, name: str, lengths: np.ndarray | None) -> pa.Array:
    column = selected.columns[name]
    return column if lengths is None else by_event(column, name, lengths, selected.rows)


def _rewards(
    selected: Selected, selection: Selection, name: str, lengths: np.ndarray | None
) -> np.ndarray:
    column = selected.columns[name]
    is_single = name in selected.repeated if lengths is None else not arrays.is_list(column.type)
    if is_single and column.null_count < len(column):
        raise UnreadableError(
            f"column {name!r} has one reward for a whole list of events. Give a list, with the "
            "reward that each action earned"
        )
    logged = _by_event(selected, name, lengths)
    with in_column(name):
        return reward_values(logged, selection.spelling(name))


def _times(
    selected: Selected, selection: Selection, layout: Layout, lengths: np.ndarray | None
) -> np.ndarray:
    name, kind = layout.time or "", layout.time_kind
    if name == layout.order and selected.keys is not None:
        keys = selected.keys
        keys = keys if lengths is None else by_event(keys, name, lengths, selected.rows)
    else:
        with in_column(name):
            values = arrays.plain(_by_event(selected, name, lengths))
            keys = order_keys(values, kind, selection.spelling(name))
    times = time_values(arrays.to_numpy(keys), kind)
    return np.where(arrays.is_valid(keys), times, np.nan) if keys.null_count else times


def ids_of(selected: Selected, layout: Layout) -> pa.Array | None:
    """An id of several columns is their text, joined by bars."""
    parts = [_ids(selected, name, name in layout.numeric_ids) for name in layout.id_columns]
    if not parts[1:]:
        return next(iter(parts), None)
    texts = [pc.replace_substring_regex(arrays.as_text(p), r"[|\\]", r"\\\0") for p in parts]
    return pc.binary_join_element_wise(*texts, _BAR)


def _ids(selected: Selected, name: str, are_numerals: bool = False) -> pa.Array:
    ids = selected.columns[name]
    if arrays.is_plain_integer(ids):
        return ids
    with in_column(name):
        ids = typed.to_ids(arrays.plain(ids))
    return numerals.without_markers_among_digits(ids) if are_numerals else ids


def tie_keys(
    selected: Selected, selection: Selection, layout: Layout, file: str
) -> dict[str, np.ndarray]:
    """The sort keys of --then-by, and then of --newest-first."""
    columns: dict[str, np.ndarray] = {}
    for name, kind in zip(layout.then_by, layout.then_kinds, strict=True):
        values, spelling = selected.columns[name], selection.spelling(name)
        with in_column(name):
            values = arrays.plain(values)
            if arrays.is_number(values.type) or spelling.date_format in typed.EPOCH_UNITS:
                spelling = replace(spelling, date_format=None)  # it describes the order
            keys = order_keys(values, kind, spelling)
        valid = arrays.is_valid(keys)
        columns[f"{THEN}{len(columns)}"] = np.where(valid, arrays.to_numpy(keys), NO_VALUE)
    if layout.reverses_ties:
        # Row numbers depend on how a text file is cut, so they must not decide between files.
        own = zlib.crc32(file.encode(errors="replace")) >> 10 << 40
        columns[f"{THEN}{len(columns)}"] = own - row_numbers(selected.rows).astype(np.int64)
    return columns


def _event_ids(selected: Selected, name: str) -> np.ndarray:
    from spectrail.data.values.ids import id_keys, mixed  # only these need a compiler

    logged = _ids(selected, name)
    valid, hashes = arrays.is_valid(logged), np.full(len(logged), NO_VALUE)
    key, check = id_keys(logged.drop_null())
    hashes[valid] = mixed(key ^ check)
    if name in selected.repeated:  # one value for a whole list, whose events are no repeats
        rows = row_numbers(selected.rows)
        hashes[valid] += (np.arange(len(rows)) - rows.searchsorted(rows))[valid]
    return hashes


def _all_valid(*columns: pa.Array | None) -> np.ndarray | None:
    """None if no column has a null."""
    masks = [arrays.is_valid(each) for each in columns if each is not None and each.null_count]
    return np.logical_and.reduce(masks) if masks else None


def _kept(array: pa.Array | None, keep: np.ndarray) -> pa.Array:
    return None if array is None else array.filter(arrays.from_numpy(keep))


def reward_values(logged: pa.Array, spelling: typed.Spelling) -> np.ndarray:
    """float64, with NaN for a null. True is 1, and false 0."""
    if logged.null_count == len(logged):
        return np.full(len(logged), np.nan)
    if pa.types.is_temporal(arrays.value_type(logged.type)):
        raise UnreadableError(f"it holds values of type {logged.type}, and rewards are numbers")
    numbers = logged if pa.types.is_floating(logged.type) else arrays.decoded(arrays.plain(logged))
    if numbers.type == pa.string():
        if numerals.matches(numbers.unique(), r"(?i)^\s*[-+]?nan\s*$").any():
            raise _unfit(np.nan)
        numbers = typed.typed(numbers, bool, spelling)
    if numbers.type != pa.bool_():
        numbers = typed.to_numbers(numbers, spelling)
    is_valid = arrays.is_valid(numbers)
    values = arrays.to_numpy(numbers.cast(pa.float64(), safe=False))
    if (is_unfit := is_valid & ~(np.abs(values) <= LARGEST_REWARD)).any():
        raise _unfit(values[is_unfit.argmax()])
    return np.where(is_valid, values, np.nan) if numbers.null_count else values


def _unfit(value: float) -> UnreadableError:
    if np.isfinite(value):
        cause, fix = f"{value:,.12g} is out of range", "Give them in a larger unit"
    else:
        cause = "NaN is not a reward" if np.isnan(value) else f"{value} (infinity) is not a reward"
        fix = "Correct it, or write a null, which counts as 0"
    return UnreadableError(
        f"{cause}. Rewards go from {-LARGEST_REWARD:,.0f} to {LARGEST_REWARD:,.0f}. {fix}"
    )
