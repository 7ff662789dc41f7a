"""One log file as a table: whatever its format, with its hive folders as further columns."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property
from itertools import accumulate, pairwise

import numpy as np
import pyarrow as pa

from spectrail.data.formats.delimited import DelimitedSource
from spectrail.data.formats.json_lines import JsonSource, is_json
from spectrail.data.formats.lines import Lines
from spectrail.data.formats.parquet import ENCRYPTED_MAGIC, MAGIC, ParquetSource
from spectrail.data.formats.source import Source
from spectrail.data.sources import paths
from spectrail.data.sources.bytes import faults_of, open_bytes, open_for_arrow
from spectrail.data.sources.files import LogFile
from spectrail.data.sources.snapshots import DeletedRows
from spectrail.data.values import arrays, dates, names
from spectrail.data.values.layout import ReadSettings
from spectrail.data.values.typed import Spelling
from spectrail.errors import UnreadableError
from spectrail.storage.remote import is_remote

_CELLS = 1 << 24  # in one chunk of a wide table


class Table:
    """Columns go by the log's names, which `bind` matches with the file's."""

    def __init__(self, source: Source, file: LogFile) -> None:
        self.source = source
        self._folders = dict(file.partitions)
        self.deleted: DeletedRows | None = None
        if table := file.in_table:  # a column that is newer than the file is as if in a folder
            given = {*source.names, *self._folders}
            self._folders |= {c.name: c.default for c in table.columns if c.name not in given}
            self.deleted = DeletedRows(table.deleted) if table.deleted else None
        self._bound: dict[str, str] = {}
        self._is_in_file: dict[str, bool] = {}

    @property
    def folder_names(self) -> list[str]:
        """Where the file has a column of a folder's name, the file's is used."""
        own = set(map(names.key, self.source.names)) if self._folders else ()
        return [name for name in self._folders if names.key(name) not in own]

    @property
    def names(self) -> list[str]:
        return [*self.source.names, *self.folder_names]

    def bind(self, wanted: Collection[str], distinct: Collection[str] = ()) -> list[str]:
        """Find the columns, and return those lacking. None of `distinct` stands in for another."""
        own = set(self.source.names)
        if len(own) == len(self.source.names) and own.issuperset(wanted):
            self._bound |= {name: name for name in wanted}
            self._is_in_file |= dict.fromkeys(wanted, True)
            return []
        for is_last_try in (False, True):
            present, folders = self.names, self.folder_names
            for name in wanted:
                taken = distinct if name in distinct else ()
                if (spelt := names.find(name, present, taken)) is not None:
                    self._bound[name], self._is_in_file[name] = spelt, spelt not in folders
            missing = [name for name in wanted if name not in self._bound]
            if not missing or is_last_try:
                break
            self.source.search(missing)
        return missing

    def is_untyped(self, name: str) -> bool:
        return self.source.is_untyped or not self._is_in_file.get(name)

    def group_sizes(self, list_column: str | None) -> list[int]:
        is_held = list_column and self._is_in_file[list_column]
        sizes = self.source.group_sizes(self._bound[list_column or ""] if is_held else None)
        if not self.deleted:
            return sizes
        return [round(size * share) for size, share in zip(sizes, self._live_shares, strict=True)]

    def bounds(self, group: int, name: str) -> pa.Array | None:
        """None where they may be those of deleted rows."""
        if not self._is_in_file[name] or (self.deleted and self._live_shares[group] < 1):
            return None
        return self.source.bounds(group, self._bound[name])

    def is_categorical(self, name: str) -> bool:
        if not isinstance(self.source, ParquetSource) or not self._is_in_file.get(name):
            return False
        return self._bound[name] in self.source.categorical

    @cached_property
    def _live_shares(self) -> list[float]:
        assert self.deleted
        edges = pairwise([0, *accumulate(self.source.group_sizes(None))])
        return [1 - self.deleted.among(range(a, b)).sum() / max(b - a, 1) for a, b in edges]

    def chunks(
        self,
        wanted: Collection[str],
        groups: Sequence[int] | None = None,
        size: int = 1 << 16,
    ) -> Iterator[tuple[range, dict[str, pa.Array]]]:
        """Row numbers and columns, as they were logged. A column that is not bound is null."""
        read = [name for name in wanted if self._is_in_file.get(name)]
        own = list(dict.fromkeys(self._bound[name] for name in read)) or self.source.names[:1]
        places = {spelt: place for place, spelt in enumerate(own)}
        groups = range(self.source.n_groups) if groups is None else groups
        size = max(1, min(size, _CELLS // max(len(wanted), 1)))
        for rows, columns in self.source.chunks(own, groups, size):
            found = {name: columns[places[self._bound[name]]] for name in read}
            for name in wanted:
                if name not in found:
                    value = self._folders[self._bound[name]] if name in self._bound else None
                    found[name] = folder_column(value, len(rows))
            yield rows, found

    def spelling(self, name: str, date_format: str | None, day_first: bool | None) -> Spelling:
        """`day_first` is what the rest of the log has shown, if anything."""
        shown = cache(lambda: self.shown_day_first(name) if day_first is None else day_first)
        return Spelling(date_format, shown, lambda: self.source.decimal_mark)

    def shown_day_first(self, name: str) -> bool | None:
        """Reads on until a date settles it."""
        for _, columns in self.chunks([name]):
            values = (
                columns[name].flatten() if arrays.is_list(columns[name].type) else columns[name]
            )
            texts = arrays.decoded(arrays.plain(values))
            if texts.type != pa.string():
                return None
            if (shown := dates.shown_day_first(texts)) is not None:
                return shown
        return None


@contextmanager
def open_table(file: LogFile, hints: Collection[str], settings: ReadSettings) -> Iterator[Table]:
    """`hints` are names that a header row is likely to hold. Faults become BadFileError."""
    with faults_of(file):
        if not file.size:
            raise UnreadableError(
                "it has 0 bytes, as a file has when its writing failed. Remove it"
            )
        if _is_parquet(file):
            with open_for_arrow(file) as stream:
                columns = file.in_table.columns if file.in_table else None
                yield Table(ParquetSource(stream, is_remote(file.url), columns), file)
        else:
            lines = Lines(file, settings.encoding)
            source = (
                JsonSource(lines) if is_json(lines) else DelimitedSource(lines, hints, settings)
            )
            yield Table(source, file)


@contextmanager
def in_column(name: str) -> Iterator[None]:
    try:
        yield
    except UnreadableError as error:
        raise UnreadableError(f"in column {name!r}, {error}") from None


def folder_column(value: str | None, length: int) -> pa.Array:
    if value in (None, "", paths.HIVE_NULL):
        return pa.nulls(length, pa.string())
    indices = arrays.from_numpy(np.zeros(length, np.int32))
    return pa.DictionaryArray.from_arrays(indices, arrays.from_texts([value]), safe=False)


def _is_parquet(file: LogFile) -> bool:
    if file.in_table or file.url.lower().endswith(paths.PARQUET_SUFFIXES):
        return True
    with open_bytes(file) as stream:
        return stream.read(len(MAGIC)) in (MAGIC, ENCRYPTED_MAGIC)
