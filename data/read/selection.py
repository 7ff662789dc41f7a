"""The rows of one file that a layout and a range of days select."""

import hashlib
import json
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spectrail.data.formats.table import Table, folder_column, in_column, open_table
from spectrail.data.read.lists import lengths_of, split_lists, unnested
from spectrail.data.read.order import order_keys, with_clock
from spectrail.data.read.where import Condition, parse_condition
from spectrail.data.sources.files import LogFile
from spectrail.data.values import arrays, names, typed
from spectrail.data.values.layout import NO_SYMBOL, ONLY_SYMBOL, Layout
from spectrail.data.values.times import DAY
from spectrail.errors import UnreadableError

Days = tuple[int, int]  # the first and the last, counted from 1970
_SIFTED_ROWS = 1 << 14  # the fewest read at once where a filter may drop most
_SCANNED_ROWS = 1 << 19  # read at once where only the filter's columns are, which bounds the memory
_MAY_LACK = ("--columns", "--attribute", "--field")  # in a file without such a column, it is null


@dataclass(frozen=True)
class Selected:
    rows: np.ndarray | range
    columns: dict[str, pa.Array]  # as they were logged
    keys: pa.Array | None  # of the order column
    repeated: Collection[str] = ()  # where lists were unnested, the columns that held none

    def where(self, keep: np.ndarray) -> "Selected":
        if keep.all():
            return self
        mask = arrays.from_numpy(keep)
        return Selected(
            row_numbers(self.rows)[keep],
            {name: _filtered(column, mask) for name, column in self.columns.items()},
            None if self.keys is None else self.keys.filter(mask),
            self.repeated,
        )


class Selection:
    def __init__(self, table: Table, layout: Layout) -> None:
        self.table = table
        self._layout = layout
        self._conditions = _conditions(layout)
        self._spellings: dict[str, typed.Spelling] = {}
        self._kinds = dict.fromkeys(layout.numbers, float) | dict.fromkeys(layout.booleans, bool)
        self._flags = _flags(layout)
        missing = table.bind(self._flags, {*layout.columns, *layout.attributes, *layout.fields})
        if needed := [name for name in missing if self._flags[name] not in _MAY_LACK]:
            raise UnreadableError(self._lack(needed[0]))
        content = layout.columns if layout.has_symbols else layout.fields
        if content and set(missing) >= set(content):
            raise UnreadableError(self._lack(content[0]))

    def _lack(self, name: str) -> str:
        return (
            f"it has no column {name!r}, which the log uses for {self._flags[name]}. Its columns "
            f"are {names.listed(self.table.names)}. Rename the column in this file, or choose "
            f"another with {self._flags[name]}"
        )

    def spelling(self, name: str) -> typed.Spelling:
        if name not in self._spellings:
            date_format = self._layout.settings.date_format
            spelling = self.table.spelling(name, date_format, self._layout.day_first)
            self._spellings[name] = replace(spelling, fraction_digits=self._layout.fraction_digits)
        return self._spellings[name]

    def symbols(self, name: str, array: pa.Array) -> pa.Array:
        """A plain array, with text turned into what it stands for in this column."""
        if arrays.is_plain_integer(array):
            return array
        with in_column(name):
            array = arrays.plain(array)
            if name in self._kinds and self.table.is_untyped(name):
                return typed.typed(array, self._kinds[name], self.spelling(name))
            return array

    def keys(self, array: pa.Array) -> pa.Array:
        if self._layout.order_kind == "integer" and arrays.is_plain_integer(array):
            return array if array.type == pa.int32() else arrays.widened(array)
        name = self._layout.order or ""
        with in_column(name):
            return order_keys(arrays.plain(array), self._layout.order_kind, self.spelling(name))

    def stated_days(self, group: int) -> Days | None:
        """A row group's days, if its statistics give them. Those of text sort otherwise."""
        bounds = self.table.bounds(group, self._layout.order or "")
        if bounds is not None and bounds.type != pa.string():
            with suppress(UnreadableError):
                first, last = arrays.to_numpy(self.keys(bounds)) // DAY
                if arrays.is_time(bounds.type) or not self._layout.settings.date_format:
                    return int(first), int(last)
        return None

    def days_of(self, group: int) -> Days | None:
        """Bounds on the UTC days of a row group's rows; None if it has no times."""
        if self._layout.order_kind != "time" or not self.may_hold_rows(group):
            return None
        if stated := self.stated_days(group):
            return stated
        ends: list[int] = []
        for selected in self.select([], [group], None, _SCANNED_ROWS):
            if selected.keys is not None and selected.keys.null_count < len(selected.keys):
                ends += [key // DAY for key in pc.min_max(selected.keys).as_py().values()]
        return (min(ends), max(ends)) if ends else None

    def may_hold_rows(self, group: int, days: Days | None = None) -> bool:
        stated = self.stated_days(group) if days else None
        if days and stated and (stated[1] < days[0] or stated[0] > days[1]):
            return False
        return all(c.may_pass(self.table.bounds(group, c.column)) for c in self._conditions)

    def select(
        self,
        wanted: Sequence[str],
        groups: Sequence[int] | None,
        days: Days | None,
        size: int,
        limit: int | None = None,
    ) -> Iterator[Selected]:
        """The wanted columns and the order, for the rows that pass."""
        layout = self._layout
        days = days if layout.order_kind == "time" else None
        groups = range(self.table.source.n_groups) if groups is None else groups
        if self._conditions or days:
            groups = [group for group in groups if self.may_hold_rows(group, days)]
        tested = [condition.column for condition in self._conditions]
        read = dict.fromkeys([*wanted, *tested, *filter(None, [layout.order, layout.clock])])
        read |= dict.fromkeys(layout.observation[:1] * layout.unnests)
        is_made_up = not layout.has_symbols and NO_SYMBOL in read
        if is_made_up:
            del read[NO_SYMBOL]
            read[layout.fields[0]] = None
        seen = 0
        if limit:
            size = min(size, max(limit, _SIFTED_ROWS) if self._conditions or days else limit)
        for rows, columns in self.table.chunks(read, groups, size):
            for name in (name for name in layout.splits if name in columns):
                with in_column(name):
                    columns[name] = split_lists(columns[name], layout.settings.split or "")
            if is_made_up:
                columns[NO_SYMBOL] = _one_symbol(columns[layout.fields[0]])
            selected = Selected(rows, columns, None)
            if self.table.deleted:
                selected = selected.where(~self.table.deleted.among(rows))
            if layout.unnests:
                selected = self._unnested(selected)
            if self._conditions:
                selected = selected.where(self._passes(selected.columns))
            if layout.order:
                keys = self.keys(selected.columns[layout.order])
                if layout.clock:
                    with in_column(layout.clock):
                        keys = with_clock(keys, selected.columns[layout.clock])
                selected = replace(selected, keys=keys)
                if days:
                    day = arrays.to_numpy(keys) // DAY
                    is_within = (day >= days[0]) & (day <= days[1])
                    selected = selected.where(is_within | ~arrays.is_valid(keys))
            if len(selected.rows):
                yield selected
            seen += len(selected.rows)
            if limit and seen >= limit:
                return

    def _unnested(self, selected: Selected) -> Selected:
        rows, columns = row_numbers(selected.rows), selected.columns
        single = [name for name, column in columns.items() if not arrays.is_list(column.type)]
        return Selected(
            *unnested(rows, columns, self._layout.observation[0], self._flags), None, single
        )

    def _passes(self, columns: dict[str, pa.Array]) -> np.ndarray:
        masks = []
        for condition in self._conditions:
            name = condition.column
            array = self.symbols(name, columns[name])
            with in_column(name):
                masks.append(condition.passes(array, self.spelling(name)))
        return np.logical_and.reduce(masks)


@contextmanager
def open_selection(file: LogFile, layout: Layout) -> Iterator[Selection | None]:
    """None if the file has no rows, or lies in a folder that --where rules out."""
    if layout.folder_columns and is_ruled_out(file, _conditions(layout), layout.folder_columns):
        yield None
        return
    with open_table(file, _flags(layout), layout.settings) as table:
        yield None if table.source.is_empty else Selection(table, layout)


def stamped_with_columns(files: Sequence[LogFile], layout: Layout) -> list[LogFile]:
    """A table's file holds other events once a column that is read is renamed or dropped."""
    read = set(map(names.key, _flags(layout)))
    used: dict[int, str] = {}  # a table's files share one tuple of columns
    stamped = list(files)
    for place, file in enumerate(files):
        if file.in_table:
            if id(columns := file.in_table.columns) not in used:
                facts = sorted(list(each) for each in columns if names.key(each.name) in read)
                used[id(columns)] = hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:16]
            stamped[place] = replace(file, stamp=f"{file.stamp} {used[id(columns)]}")
    return stamped


def is_ruled_out(file: LogFile, conditions: Sequence[Condition], columns: Sequence[str]) -> bool:
    """Whether the file's folders fail a condition on any of `columns`."""
    folders = {names.key(name): value for name, value in file.partitions}
    keys = folders.keys() & set(map(names.key, columns))
    tested = [(c, names.key(c.column)) for c in conditions]
    return any(key in keys and _fails(condition, folders[key]) for condition, key in tested)


@lru_cache(maxsize=1 << 12)
def _fails(condition: Condition, value: str) -> bool:
    if condition.numbers and "." in value:
        return False  # 1.50 may or may not be 1.5, which the rows will show
    try:
        return not condition.passes(folder_column(value, 1), typed.Spelling())[0]
    except UnreadableError:
        return False


def row_numbers(rows: np.ndarray | range) -> np.ndarray:
    return np.arange(rows.start, rows.stop) if isinstance(rows, range) else rows


def _conditions(layout: Layout) -> list[Condition]:
    return [parse_condition(text) for text in layout.settings.where]


@lru_cache(maxsize=8)
def _flags(layout: Layout) -> dict[str, str]:
    """Each column that is read, and the flag that it serves."""
    flags = dict.fromkeys(layout.columns, "--columns")
    flags |= dict.fromkeys(layout.attributes, "--attribute")
    flags |= dict.fromkeys(layout.fields, "--field")
    flags |= {condition.column: "--where" for condition in _conditions(layout)}
    flags |= dict.fromkeys(layout.observation * layout.has_symbols, "--observation")
    flags |= dict.fromkeys(layout.then_by, "--then-by")
    flags |= dict.fromkeys(layout.id_columns, "--episode")
    single = {layout.unique: "--unique", layout.order: "--order", layout.action: "--action"}
    single |= {layout.clock: "--order", layout.time: "--time", layout.reward: "--reward"}
    return flags | {name: flag for name, flag in single.items() if name is not None}


def _one_symbol(field: pa.Array) -> pa.Array:
    """The observations under --observation none: one for each value of a field, or of its lists."""
    offsets = np.append(0, lengths_of(field).cumsum()) if arrays.is_list(field.type) else None
    zeros = arrays.from_numpy(np.zeros(len(field) if offsets is None else offsets[-1], np.int8))
    symbols = pa.DictionaryArray.from_arrays(zeros, arrays.from_texts([ONLY_SYMBOL]), safe=False)
    if offsets is None:
        return symbols
    return pa.LargeListArray.from_arrays(arrays.from_numpy(offsets), symbols, mask=field.is_null())


def _filtered(column: pa.Array, mask: pa.Array) -> pa.Array:
    try:
        return column.filter(mask)
    except pa.ArrowNotImplementedError:  # string_view and its kin
        if arrays.is_list(column.type):
            return column.cast(pa.large_list(pa.binary())).filter(mask)
        return arrays.plain(column).filter(mask)
