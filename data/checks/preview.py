"""A bounded sample of events in their episodes, with the columns beside them that no flag names."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from spectrail.data.checks.column import Column, codes_of, joined
from spectrail.data.read.batches import ids_of, tie_keys
from spectrail.data.read.selection import Days, Selection, open_selection, row_numbers
from spectrail.data.sources.files import LogFile
from spectrail.data.values import arrays, names
from spectrail.data.values.layout import Layout
from spectrail.errors import BadFileError, UnreadableError

PLACES = 12  # read across the log, so that one odd file does not speak for all
EVENTS = 1 << 16  # and up to four times as many beside a few other columns
_OTHER_COLUMNS = 32  # that no flag names, so that a wide log's preview stays small
_WIDEST = 100  # bytes a value; no id, time or number is longer
_BYTES_OF_AN_EVENT = 256  # on average, in the columns that flags name
_ROWS_OF_LISTS = 256  # read at once, since each may hold a long episode


class Part(NamedTuple):
    """Rows of a log that a preview may draw on."""

    file: LogFile
    groups: range
    days: Days | None = None


@dataclass(frozen=True)
class _Read:
    file: str
    rows: np.ndarray
    columns: dict[str, pa.Array]
    ids: pa.Array | None
    keys: pa.Array | None
    ties: list[np.ndarray]
    is_cut: bool  # the values are so long that fewer rows were taken
    is_untyped: bool


class Preview:
    """Its arrays have one entry for each event kept, in the order that a build gives them."""

    def __init__(self, reads: list[_Read], layout: Layout, per_file: bool, is_whole: bool) -> None:
        self.layout, self.is_whole, self.places = layout, is_whole, len(reads)
        sizes = [len(read.rows) for read in reads]
        self.logged = {
            name: Column(name, joined([read.columns.get(name) for read in reads], sizes))
            for name in dict.fromkeys(name for read in reads for name in read.columns)
        }  # with the rows that are dropped, in the files' order
        ids, keys = (joined([getattr(r, part) for r in reads], sizes) for part in ("ids", "keys"))
        self.has_id = arrays.is_valid(ids) | (layout.episode is None)
        self.logged_ids = owners = codes_of(ids)
        numbers = {name: n for n, name in enumerate(dict.fromkeys(read.file for read in reads))}
        files = np.repeat([numbers[read.file] for read in reads], sizes)
        self._file_names, self.is_untyped = list(numbers), all(read.is_untyped for read in reads)
        rows = paired(files, np.concatenate([read.rows for read in reads]))
        if layout.episode is None and layout.is_list:
            owners = rows
        elif per_file:
            owners = paired(files, owners)
        symbols = [self.logged[name].codes for name in layout.observation]
        is_kept = self.has_id & (
            (np.max if layout.keeps_null_parts else np.min)(symbols, axis=0) >= 0
        )
        order = np.zeros(len(rows), np.int64)
        if layout.order:
            is_kept, order = is_kept & arrays.is_valid(keys), arrays.to_numpy(keys)
        ties = [np.concatenate(each) for each in zip(*(read.ties for read in reads), strict=True)]
        kept = np.lexsort([*ties[::-1], order, owners])
        kept = kept[is_kept[kept]]
        if layout.unique:
            event_ids = self.logged[layout.unique].codes[kept]
            is_first = event_ids < 0
            is_first[np.unique(paired(owners[kept], event_ids), return_index=True)[1]] = True
            kept = kept[is_first]
        self.kept, self.order, self.symbols = kept, order[kept], paired(*symbols)[kept]
        self.owners, self.files = paired(owners[kept]), files[kept]
        # These three are of each event and the next.
        self.is_pair = self.owners[1:] == self.owners[:-1]
        logged = order, *ties[: len(layout.then_by)]  # rows that are read backwards still tie
        is_level = np.all([each[kept][1:] == each[kept][:-1] for each in logged], axis=0)
        self.is_ordered = self.is_pair & ~is_level
        self.is_tied = self.is_pair & is_level & bool(layout.order)
        if layout.is_list:  # whose own order is no accident
            self.is_ordered |= (is_within := self.is_pair & (rows[kept][1:] == rows[kept][:-1]))
            self.is_tied &= ~is_within

    def __len__(self) -> int:
        return len(self.kept)

    def __getitem__(self, name: str) -> Column:
        return self._columns[name]

    @cached_property
    def _columns(self) -> dict[str, Column]:
        kept = arrays.from_numpy(self.kept)
        return {name: Column(name, each.values.take(kept)) for name, each in self.logged.items()}

    @cached_property
    def others(self) -> list[Column]:
        used = _used(self.layout)
        return [column for name, column in self._columns.items() if name not in used]

    @cached_property
    def starts(self) -> np.ndarray:
        """The first event of each id."""
        return np.flatnonzero(np.append(True, ~self.is_pair))

    @cached_property
    def is_change(self) -> np.ndarray:
        """Of each event and the next: whether their symbols, or any of their fields, differ."""
        codes = [self.symbols, *(self[name].codes for name in self.layout.fields)]
        return np.any([each[1:] != each[:-1] for each in codes], axis=0)

    def share(self, pairs: np.ndarray) -> float:
        """Of all pairs of neighbouring events."""
        return float(pairs.sum() / max(self.is_pair.sum(), 1))

    def file(self, event: int) -> str:
        return self._file_names[self.files[event]]

    def symbol(self, event: int) -> str:
        return " ".join(repr(self[name].shown(event)) for name in self.layout.observation)

    def episode(self, event: int) -> str:
        ids = [f"{name} {self[name].shown(event)!r}" for name in self.layout.id_columns]
        return ", ".join(ids) or "one episode"


def preview_of(parts: Sequence[Part], layout: Layout, per_file: bool) -> Preview | None:
    """None if no event can be read. Faults are left for the reading proper to report."""
    places = _spread(parts)
    reading = replace(layout, unnests=layout.is_list)
    reads: list[_Read] = []
    left, is_whole = EVENTS, sum(len(p.groups) for p in places) == sum(len(p.groups) for p in parts)
    faulty = set()
    for number, part in enumerate(places):
        share = left // (len(places) - number)
        for with_others in (True, False):
            with suppress(BadFileError), open_selection(part.file, reading) as selection:
                if selection:
                    others = _others(selection, part, reading) if with_others else []
                    times = max(_OTHER_COLUMNS // max(len(others), 8), 1) if others else 1
                    found = _read(selection, part, reading, share * times, others)
                    count = sum(len(read.rows) for read in found) // times
                    is_whole &= count < share and not any(read.is_cut for read in found)
                    reads, left = reads + found, left - count
                break
        else:
            faulty.add(part.file.name)  # so what seems sound in it may not be
    reads = [read for read in reads if read.file not in faulty]
    preview = Preview(reads, layout, per_file, is_whole) if reads else None
    return preview or None


def paired(first: np.ndarray, *others: np.ndarray) -> np.ndarray:
    """Numbers from 0 for the distinct combinations of these codes."""
    codes = np.unique(first, return_inverse=True)[1]
    for other in others:
        codes = np.unique(codes * (other.max(initial=0) + 2) + other, return_inverse=True)[1]
    return codes


def _spread(parts: Sequence[Part]) -> list[Part]:
    """Runs of row groups, from the first of the log to the last."""
    ends = np.cumsum([len(part.groups) for part in parts])
    total = int(ends[-1]) if parts else 0
    starts = np.linspace(0, total - 1, min(PLACES, total)).round().astype(int).tolist()
    places = []
    for start, stop in zip(starts, [*starts[1:], total], strict=False):
        number = int(ends.searchsorted(start, "right"))
        groups = parts[number].groups[start - int(ends[number]) :][: stop - start]
        places.append(parts[number]._replace(groups=groups))
    return places


def _used(layout: Layout) -> list[str]:
    single = filter(None, [layout.order, layout.clock, layout.action, layout.unique])
    return [*layout.observation, *layout.id_columns, *layout.then_by, *single, *layout.fields]


def _read(
    selection: Selection, part: Part, layout: Layout, most: int, others: list[str]
) -> list[_Read]:
    wanted = _used(layout) + others
    size = _ROWS_OF_LISTS if layout.is_list else most
    reads, room = [], most * _BYTES_OF_AN_EVENT
    for selected in selection.select(wanted, part.groups, part.days, size, most):
        selected = selected.where(np.arange(len(selected.rows)) < most)
        size = sum(arrays.decoded_size(selected.columns[name]) for name in _used(layout))
        if is_cut := size > room:
            selected = selected.where(
                np.arange(len(selected.rows)) <= len(selected.rows) * room // size
            )
        columns = {}
        for name in (name for name in wanted if name in selected.columns):
            with suppress(UnreadableError):
                values = selected.columns[name]
                is_clock = pa.types.is_time(values.type)
                columns[name] = values if is_clock else arrays.decoded(arrays.plain(values))
        if not set(_used(layout)) <= set(columns):
            raise UnreadableError("a column holds nested values")
        ties = list(tie_keys(selected, selection, layout, part.file.name).values())
        rows, ids = row_numbers(selected.rows), ids_of(selected, layout)
        keys = None if selected.keys is None else selected.keys.cast(pa.int64())
        is_untyped = selection.table.source.is_untyped
        reads.append(_Read(part.file.name, rows, columns, ids, keys, ties, is_cut, is_untyped))
        most, room = most - len(rows), room - size
        if is_cut:
            break
    return reads


def _others(selection: Selection, part: Part, layout: Layout) -> list[str]:
    """The columns that are cheap to read, those that are named like times or ids first."""
    table, used = selection.table, set(map(names.key, _used(layout)))
    keys = list(map(names.key, table.names))
    parents = {name.rpartition(".")[0] for name in table.names}
    counts = Counter(keys)
    others = [
        name
        for name, key in zip(table.names, keys, strict=True)
        if key not in used and name not in parents and counts[key] == 1
    ]
    others.sort(key=lambda n: not (names.is_timely(n) or names.is_id(n) or names.is_counter(n)))
    if not (others := others[:_OTHER_COLUMNS]):
        return []
    table.bind(others)
    for _, columns in table.chunks(others, part.groups[:1], _ROWS_OF_LISTS):
        return [name for name in others if _is_narrow(columns[name], layout)]
    return []


def _is_narrow(values: pa.Array, layout: Layout) -> bool:
    if layout.is_list and arrays.is_list(values.type):
        values = values.flatten()
    if pa.types.is_nested(values.type):
        return False
    return arrays.decoded_size(values) <= _WIDEST * len(values) + 1_024
