"""Parquet files, streamed a few pages at a time."""

import base64
import json
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from spectrail.data.formats.source import CHUNK_BYTES, Chunk, Source
from spectrail.data.sources.snapshots import TableColumn
from spectrail.data.values import arrays
from spectrail.errors import UnreadableError

MAGIC = b"PAR1"
ENCRYPTED_MAGIC = b"PARE"
_BUFFERS = 1 << 26  # bytes, over all columns
_ROWS_TO_REPAY_DICTIONARIES = 1 << 13  # asking for them takes a second reader
_SMALL_DICTIONARY = 1 << 15  # bytes
# A trial read costs a reader too, and decodes a page of each column.
_ROWS_TO_REPAY_A_TRIAL = 1 << 15
_TRIAL_ROWS = 256  # decoded to learn how large a row is; few, since they may be huge
_MOST_DECODED = 1 << 26  # bytes that a chunk's dictionaries may stand for
LONGEST_LIST = 10_000_000  # items. A row is read whole, and takes about 50 bytes for each.
_UNITS = {"milliseconds": "ms", "microseconds": "us", "nanoseconds": "ns"}


class ParquetSource(Source):
    def __init__(
        self, stream: pa.NativeFile, is_remote: bool, columns: Sequence[TableColumn] | None = None
    ) -> None:
        """The `columns` of the table that the file is part of replace the file's own names."""
        self._stream = stream
        self._buffer = 1 << (23 if is_remote else 20)
        self._footer: pq.FileMetaData = None
        try:
            self._reader = self._open()
        except pa.ArrowInvalid as error:
            raise UnreadableError(self._diagnosis()) from error
        except OSError as error:
            if "encrypted metadata" not in str(error):
                raise
            raise UnreadableError("it is encrypted. Write a copy that is not") from error
        self._footer = self._reader.metadata
        self.n_groups = self._footer.num_row_groups
        self.is_empty = not (self._footer.num_rows or any(self.group_sizes(None)))  # it may lie
        self._leaves: dict[str, list[int]] = {}
        self._paths: dict[str, list[str]] = {}
        self._lists: set[str] = set()
        self._plain: set[int] = set()
        self._name_columns(columns)

    def _open(self, columns: int = 1, int96: str = "us", **options: object) -> pq.ParquetReader:
        reader = pq.ParquetReader()
        reader.open(
            self._stream,
            metadata=self._footer,
            pre_buffer=False,  # else whole row groups are held in memory
            buffer_size=min(self._buffer, _BUFFERS // columns),
            coerce_int96_timestamp_unit=int96,
            page_checksum_verification=True,
            arrow_extensions_enabled=True,
            **options,
        )
        return reader

    def _diagnosis(self) -> str:
        self._stream.seek(0)
        if MAGIC.startswith(self._stream.read(len(MAGIC))):
            return "it is a truncated or half-written Parquet file. Write it again, or remove it"
        return "it is not a Parquet file. If it is text, give it the extension .csv or .jsonl"

    def _name_columns(self, columns: Sequence[TableColumn] | None) -> None:
        self.names = []
        in_table = None if columns is None else _table_names(columns)
        for leaf, path in enumerate(self._reader.column_paths):
            depth = _field_of(self._schema, path)[1] if path[1:] else 1
            name = ".".join(path[:depth])
            if in_table and not (name := in_table(_field_of(self._schema, path)[0], name)):
                continue  # it has been dropped
            if path[depth:]:
                self._lists.add(name)
            if name not in self._leaves or not path[depth:]:
                self.names.append(name)
            self._leaves.setdefault(name, []).append(leaf)
            self._paths[name] = path[:depth]
        for name in [name for name in self.names if name in self._lists]:
            self._name_fields(name, in_table)

    def _name_fields(self, name: str, in_table: Callable[[pa.Field, str], str] | None) -> None:
        """Each field of a list's records is a column of lists."""
        kind = _field_of(self._schema, self._paths[name])[0].type
        if not (arrays.is_list(kind) and pa.types.is_struct(kind.value_type)):
            return
        for leaf, fields in zip(self._leaves[name], _leaf_fields(kind.value_type), strict=False):
            if not fields:
                continue
            path = [*self._paths[name], *(field.name for field in fields)]
            dotted = in_table(fields[-1], ".".join(path)) if in_table else ".".join(path)
            if dotted and dotted not in self._leaves:
                self.names.append(dotted)
                self._lists.add(dotted)
                self._leaves[dotted], self._paths[dotted] = [leaf], path

    @cached_property
    def _schema(self) -> pa.Schema:
        return self._reader.schema_arrow

    @cached_property
    def _is_signed(self) -> bool:
        """A signature follows the footer of a file that has encrypted columns."""
        length = int.from_bytes(self._stream.read_at(4, self._stream.size() - 8), "little")
        return length != self._footer.serialized_size

    def _leaves_of(self, name: str) -> list[int]:
        """pyarrow aborts the process if it is asked about an encrypted column, so try it first."""
        leaves = self._leaves[name]
        if self._is_signed and not self._plain.issuperset(leaves):
            try:
                next(self._open().iter_batches(1, range(self.n_groups), leaves, False), None)
            except (OSError, pa.ArrowException) as error:
                raise UnreadableError(
                    f"its column {name!r} is encrypted. Choose other columns, or write a copy "
                    "that is not encrypted"
                ) from error
            self._plain.update(leaves)
        return leaves

    def is_duration(self, name: str) -> bool:
        kind = _field_of(self._schema, self._paths[name])[0].type
        return pa.types.is_duration(arrays.value_type(kind))

    @cached_property
    def categorical(self) -> set[str]:
        """The columns that were dictionaries when Arrow wrote them. It restores only text so."""
        if not (stored := (self._footer.metadata or {}).get(b"ARROW:schema")):
            return set()
        schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(stored)))
        return {field.name for field in schema if pa.types.is_dictionary(field.type)}

    def group_sizes(self, list_column: str | None) -> list[int]:
        groups = map(self._footer.row_group, range(self.n_groups))
        if list_column is None:
            return [group.num_rows for group in groups]
        leaf = self._leaves_of(list_column)[0]
        return [group.column(leaf).num_values for group in groups]

    def bounds(self, group: int, name: str) -> pa.Array | None:
        statistics = self._footer.row_group(group).column(self._leaves_of(name)[0]).statistics
        if statistics is None or not statistics.has_min_max or name in self._lists:
            return None
        ends = [statistics.min_raw, statistics.max_raw]
        logical = json.loads(statistics.logical_type.to_json())
        if logical["Type"] == "String":
            is_ascii = all(
                end.isascii() for end in ends
            )  # writers disagree on the order of the rest
            return arrays.from_texts([end.decode() for end in ends]) if is_ascii else None
        if statistics.physical_type not in ("INT32", "INT64", "DOUBLE"):
            return None
        values = arrays.from_numpy(np.array(ends))
        if logical["Type"] == "Timestamp":
            return values.view(pa.timestamp(_UNITS[logical["timeUnit"]]))
        if logical["Type"] == "Date":
            return values.cast(pa.int32()).view(pa.date32())
        if self.is_duration(name):  # these count its own unit, and its values nanoseconds
            return None
        return values if logical["Type"] == "None" or logical.get("isSigned") else None

    def chunks(self, names: Sequence[str], groups: Sequence[int], size: int) -> Iterator[Chunk]:
        leaves = list(dict.fromkeys(leaf for name in names for leaf in self._leaves_of(name)))
        reader, encoded = self._reader, []
        if groups and self._footer.num_rows >= _ROWS_TO_REPAY_DICTIONARIES:
            sample = self._footer.row_group(groups[0])
            encoded = [leaf for leaf in leaves if _repays_dictionary(sample.column(leaf), size)]
            if encoded or len(leaves) * self._buffer > _BUFFERS:
                reader = self._open(len(leaves), read_dictionary=encoded)
        counts = self.group_sizes(None)
        starts = [0, *accumulate(counts)]
        lists = [self._leaves[name][0] for name in names if name in self._lists]
        texts = [leaf for leaf in leaves if self._holds_text(leaf)] if groups else []
        width = 0.0
        rows = min(size, sum(counts[group] for group in groups))
        # No value is longer than all of its column, so few small files need the trial.
        longest = self._stated_width(list(groups[:1]), texts) * (counts[groups[0]] if texts else 0)
        if rows >= _ROWS_TO_REPAY_A_TRIAL or rows * longest > 8 * _MOST_DECODED:
            width = self._tried_width(groups, [leaf for leaf in texts if leaf not in encoded])
        # Up to version 26, pyarrow cannot join the dictionaries of two row groups in a record.
        is_nested = any(self._reader.column_paths[leaf][1:] for leaf in encoded)
        for run in _runs(groups, counts, 0 if lists or is_nested else size):
            rows = min(size, max(1, int(CHUNK_BYTES / max(width, self._stated_width(run, texts)))))
            if lists:
                values = self._footer.row_group(run[0]).column(lists[0]).num_values
                _check_length(values // max(counts[run[0]], 1))
                rows = max(1, min(rows, size * counts[run[0]] // max(values, 1)))
            start = starts[run[0]]
            for count, columns in self._batches(reader, rows, run, leaves, names):
                if lists and values > LONGEST_LIST:
                    lengths = (pc.list_value_length(c) for c in columns if arrays.is_list(c.type))
                    _check_length(max((pc.max(each).as_py() or 0 for each in lengths), default=0))
                yield from _in_slices(range(start, start + count), columns)
                start += count
            if start != starts[run[-1] + 1]:
                raise UnreadableError("it is damaged: its pages and its footer disagree")

    def _holds_text(self, leaf: int) -> bool:
        return "BYTE_ARRAY" in self._footer.row_group(0).column(leaf).physical_type

    def _stated_width(self, groups: list[int], leaves: list[int]) -> float:
        """The bytes that these columns take in a row, as they were encoded."""
        widths = (
            sum(group.column(leaf).total_uncompressed_size for leaf in leaves)
            / (group.num_rows or 1)
            for group in map(self._footer.row_group, groups if leaves else ())
        )
        return max([1, *widths])

    def _tried_width(self, groups: Sequence[int], leaves: list[int]) -> float:
        """And once decoded, which a dictionary or a shared prefix can make far more."""
        if not leaves:
            return 0
        first = next(self._reader.iter_batches(_TRIAL_ROWS, groups, leaves, False), None)
        return first.nbytes / first.num_rows if first else 0

    def _batches(
        self,
        reader: pq.ParquetReader,
        rows: int,
        groups: list[int],
        leaves: list[int],
        names: Sequence[str],
    ) -> Iterator[tuple[int, list[pa.Array]]]:
        fine: dict[str, Iterator[pa.RecordBatch]] = {}
        is_flat = all(len(self._paths[name]) == 1 for name in names)
        for batch in reader.iter_batches(rows, groups, leaves, use_threads=False):
            columns = batch.columns if is_flat else [self._column(batch, name) for name in names]
            for place, name in enumerate(names):
                if isinstance(columns[place], pa.TimestampArray) and self._is_int96(name):
                    if name not in fine:
                        fine[name] = self._open(int96="ns").iter_batches(
                            rows, groups, self._leaves[name], use_threads=False
                        )
                    columns[place] = _finest(columns[place], self._column(next(fine[name]), name))
            yield batch.num_rows, columns

    def _is_int96(self, name: str) -> bool:
        return self._footer.row_group(0).column(self._leaves[name][0]).physical_type == "INT96"

    def _column(self, batch: pa.RecordBatch, name: str) -> pa.Array:
        top, *fields = self._paths[name]
        return arrays.field_at(batch.column(top), fields)


def _table_names(columns: Sequence[TableColumn]) -> Callable[[pa.Field, str], str]:
    """What a table now calls a file's column of some name; nothing if it has dropped that."""
    by_id = {column.field_id: column.name for column in columns if column.field_id is not None}
    by_name = {written: column.name for column in columns for written in column.written_as}
    by_name = {written.lower(): name for written, name in by_name.items()} | by_name

    def name_of(field: pa.Field, written: str) -> str:
        if by_id and (stated := (field.metadata or {}).get(b"PARQUET:field_id")):
            return by_id.get(int(stated), "")
        return by_name.get(written) or by_name.get(written.lower(), "")

    return name_of


def _repays_dictionary(column: pq.ColumnChunkMetaData, rows: int) -> bool:
    """As a dictionary, repetitive text reads three times as fast, and other text far more slowly.

    But pyarrow hashes the whole dictionary again for each batch of `rows`.
    """
    return (
        column.physical_type == "BYTE_ARRAY"
        and column.has_dictionary_page
        and column.total_uncompressed_size < 4 * column.num_values
        and column.data_page_offset - column.dictionary_page_offset < 4 * rows + _SMALL_DICTIONARY
    )


def _check_length(items: int) -> None:
    if items > LONGEST_LIST:
        raise UnreadableError(
            f"it has a list of {items:,} items, and the limit is {LONGEST_LIST:,}. Write a row for "
            "each event, or cut the list into rows that share an episode id"
        )


def _in_slices(rows: range, columns: list[pa.Array]) -> Iterator[Chunk]:
    """A long value in a dictionary may stand for gigabytes, which must not be decoded at once."""
    large = (column for column in columns if _most_decoded(column) > _MOST_DECODED)
    if len(rows) < 2 or sum(map(arrays.decoded_size, large)) <= _MOST_DECODED:
        yield rows, columns
        return
    half = len(rows) // 2
    for part in (slice(half), slice(half, None)):
        yield from _in_slices(rows[part], [column[part] for column in columns])


def _most_decoded(column: pa.Array) -> int:
    """A bound that takes no pass over the rows. Zero if the column has no dictionary of text."""
    values = column.values if arrays.is_list(column.type) else column
    if not pa.types.is_dictionary(values.type) or values.type.value_type not in (
        pa.string(),
        pa.binary(),
    ):
        return 0
    return len(values) * (pc.max(pc.binary_length(values.dictionary)).as_py() or 0)


def _finest(microseconds: pa.Array, nanoseconds: pa.Array) -> pa.Array:
    """INT96 holds nanoseconds, but in that unit years outside 1677 to 2262 wrap around."""
    fits = np.abs(arrays.to_numpy(microseconds.drop_null())) < 2**63 // 1000
    return nanoseconds if fits.all() and len(nanoseconds) == len(microseconds) else microseconds


def _field_of(schema: pa.Schema, path: list[str]) -> tuple[pa.Field, int]:
    """A leaf's column, and how much of its path names that; the rest is inside a list or a map."""
    field, depth = schema.field(schema.get_all_field_indices(path[0])[0]), 1
    while pa.types.is_struct(kind := field.type):
        field, depth = kind.field(kind.get_all_field_indices(path[depth])[0]), depth + 1
    return field, depth


def _leaf_fields(kind: pa.DataType) -> list[list[pa.Field] | None]:
    """For each leaf in order, the fields that lead to it; None if it lies in a list or a map."""
    if not kind.num_fields:
        return [[]]
    is_record = pa.types.is_struct(kind)
    return [
        [field, *below] if is_record and below is not None else None
        for field in map(kind.field, range(kind.num_fields))
        for below in _leaf_fields(field.type)
    ]


def _runs(groups: Sequence[int], counts: list[int], size: int) -> Iterator[list[int]]:
    """Neighbouring row groups that together fit in one chunk, since each read has a fixed cost."""
    run: list[int] = []
    rows = 0
    for group in groups:
        if run and (group != run[-1] + 1 or rows + counts[group] > size):
            yield run
            run, rows = [], 0
        run.append(group)
        rows += counts[group]
    if run:
        yield run
