"""The files of an Iceberg table's current snapshot.

A table's folder does not say which of its metadata files is current: a failed commit leaves one
too, and later ones may be written elsewhere. So the snapshot is that of the catalog, of a metadata
file that the user names, or of the folder's version hint. It is never guessed.
"""

import gzip
import io
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import date, timedelta
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyiceberg.catalog import load_catalog
from pyiceberg.conversions import from_bytes, to_bytes
from pyiceberg.exceptions import NoSuchNamespaceError, NoSuchTableError
from pyiceberg.io import FileIO, InputFile
from pyiceberg.manifest import DataFileContent, FileFormat, ManifestEntry
from pyiceberg.table.delete_file_index import DeleteFileIndex
from pyiceberg.table.metadata import TableMetadata, TableMetadataUtil
from pyiceberg.transforms import IdentityTransform
from pyiceberg.types import ListType, StructType

from spectrail.data.sources.paths import ICEBERG_ANY_METADATA, ICEBERG_CATALOG, ICEBERG_METADATA
from spectrail.data.sources.snapshots import (
    DataFile,
    DeletedRows,
    InTable,
    TableColumn,
    fetch,
    pack_deleted,
    partition_text,
    unknown_snapshot,
)
from spectrail.data.values import arrays
from spectrail.errors import InputError, SpectrailError
from spectrail.storage.objects import open_objects
from spectrail.storage.remote import first_line

_APPLY_DELETES = "Have its engine apply them, as Spark's rewrite_data_files does, and build again."
_METADATA_PATH = "write.metadata.path"  # the property that puts a table's metadata elsewhere
_READERS = 16  # of manifests at once, each of which is one small request


def current_files(source: str) -> tuple[str, list[DataFile]]:
    """The table's folder and files. `source` is a catalog's URL, a metadata file or a folder."""
    if source.startswith(ICEBERG_CATALOG):
        metadata = _in_catalog(source)
        folder = _plain(metadata.location)
    elif named := re.fullmatch(rf"(.*?)(/metadata)?/{ICEBERG_ANY_METADATA}", source):
        metadata = _metadata(source)
        is_beside = named[2] and _METADATA_PATH not in metadata.properties
        folder = named[1] if is_beside else _plain(metadata.location)  # the table may have moved
    else:
        metadata, folder = _hinted(source), source
    return folder, list(_files(metadata, folder))


def _in_catalog(url: str) -> TableMetadata:
    name, _, table = url.removeprefix(ICEBERG_CATALOG).partition("/")
    if not name or "." not in table.strip(".") or "/" in table:
        raise InputError(f"{url} names no table. Write it as iceberg://CATALOG/NAMESPACE.TABLE.")
    try:
        catalog = load_catalog(name)
    except (ValueError, ImportError) as error:
        raise InputError(
            f"The Iceberg catalog {name!r} cannot be opened: {first_line(error).rstrip('.')}. "
            "Describe it in ~/.pyiceberg.yaml, or in the PYICEBERG_CATALOG__ variables."
        ) from error
    except Exception as error:  # each kind of catalog raises its own library's classes
        raise _unanswered(name, error) from error
    try:
        return catalog.load_table(table).metadata
    except (NoSuchTableError, NoSuchNamespaceError):
        raise InputError(
            f"The Iceberg catalog {name!r} has no table {table!r}. Check the name."
        ) from None
    except Exception as error:
        raise _unanswered(name, error) from error


def _unanswered(catalog: str, error: Exception) -> SpectrailError:
    return SpectrailError(
        f"The Iceberg catalog {catalog!r} cannot be asked: {first_line(error).rstrip('.')}. Check "
        "its settings and that it is running, then run the same command again."
    )


def _hinted(folder: str) -> TableMetadata:
    """By metadata/version-hint.text, which tables without a catalog keep."""
    objects = open_objects(f"{folder}/metadata")
    if (content := objects.get("version-hint.text")) is None:
        raise unknown_snapshot(folder, "it has no version hint")
    numbers = {
        entry.key: int(found[1])
        for entry in objects.list()
        if (found := re.fullmatch(ICEBERG_METADATA, entry.key))
    }
    hint = content.decode().strip()
    by_stem = {re.sub(r"(\.gz)?\.metadata\.json(\.gz)?$", "", name): name for name in numbers}
    if hint.isdigit():
        # Such a table commits by renaming a file to the next number, and writes the hint after.
        version = int(hint)
        while f"v{version + 1}" in by_stem:
            version += 1
        name = by_stem.get(f"v{version}")
    else:
        name = hint if hint in numbers else by_stem.get(hint)
    if name is None:
        raise unknown_snapshot(folder, f"its version hint, {hint[:60]!r}, names no metadata file")
    metadata = _metadata(f"{folder}/metadata/{name}")
    if _METADATA_PATH in metadata.properties:
        raise unknown_snapshot(folder, f"{_METADATA_PATH} puts its later metadata elsewhere")
    # A catalog that takes such a table over names its files otherwise, and leaves the hint behind.
    if hint.isdigit() and (later := [each for each in numbers if not each.startswith("v")]):
        newest = max(later, key=numbers.__getitem__)
        if _metadata(f"{folder}/metadata/{newest}").last_updated_ms > metadata.last_updated_ms:
            raise unknown_snapshot(folder, f"a catalog wrote {newest} after its version hint")
    return metadata


def _metadata(url: str) -> TableMetadata:
    content = fetch(url)
    is_compressed = url.endswith((".gz.metadata.json", ".gz"))
    return TableMetadataUtil.parse_raw(
        (gzip.decompress(content) if is_compressed else content).decode()
    )


def _files(metadata: TableMetadata, folder: str) -> Iterator[DataFile]:
    files = _TableFiles(metadata.location, folder)
    entries = _live_entries(metadata, files)
    data = [each for each in entries[DataFileContent.DATA] if each.data_file.record_count]
    for deletes in entries[DataFileContent.EQUALITY_DELETES]:
        if any(_may_match(deletes, each, metadata) for each in data):
            raise InputError(
                f"The Iceberg table {folder} has equality delete files, which Spectrail cannot "
                f"read. {_APPLY_DELETES}"
            )
    mapping = metadata.name_mapping()
    columns = tuple(_columns(metadata.schema().fields, None if mapping is None else list(mapping)))
    deleted = _deleted(data, entries[DataFileContent.POSITION_DELETES], files, folder)
    partitioning = {n: _Partitioning(metadata, spec) for n, spec in metadata.specs().items()}
    whole = InTable(folder, columns)
    for file in (entry.data_file for entry in data):
        url = files.url_of(file.file_path)
        if file.file_format != FileFormat.PARQUET:
            raise InputError(
                f"The Iceberg table {folder} holds {file.file_format.name} files, such as {url}. "
                "Rewrite them as Parquet."
            )
        bits = deleted.get(file.file_path)
        yield DataFile(
            url,
            file.file_size_in_bytes,
            f"{metadata.table_uuid} {file.record_count}",
            *partitioning[file.spec_id].of(file.partition),
            InTable(folder, columns, bits) if bits else whole,
        )


def _live_entries(
    metadata: TableMetadata, files: FileIO
) -> dict[DataFileContent, list[ManifestEntry]]:
    """From the manifests, since pyiceberg's scan refuses even equality deletes that are spent."""
    snapshot, entries = metadata.current_snapshot(), defaultdict(list)
    manifests = snapshot.manifests(files) if snapshot else []
    with ThreadPoolExecutor(_READERS) as pool:
        for listed in pool.map(lambda manifest: manifest.fetch_manifest_entry(files), manifests):
            for entry in listed:
                entries[entry.data_file.content].append(entry)
    return entries


def _may_match(deletes: ManifestEntry, data: ManifestEntry, metadata: TableMetadata) -> bool:
    """Whether an equality delete file may apply to a data file.

    By the specification it applies to older files, of its own partition if it has one. It matches
    no row where the two files' ranges of some compared column lie apart.
    """
    theirs, own = deletes.data_file, data.data_file
    if (data.sequence_number or 0) >= (deletes.sequence_number or 0):
        return False
    is_global = metadata.specs()[theirs.spec_id].is_unpartitioned()
    if not is_global and (theirs.spec_id, theirs.partition) != (own.spec_id, own.partition):
        return False
    for field_id in set(theirs.equality_ids or ()) & metadata.schema().field_ids:
        stated = (b for file in (theirs, own) for b in (file.lower_bounds, file.upper_bounds))
        bounds: list[Any] = [(each or {}).get(field_id) for each in stated]
        lacks_nulls = 0 in ((file.null_value_counts or {}).get(field_id) for file in (theirs, own))
        if None not in bounds and lacks_nulls:
            kind: Any = metadata.schema().find_type(field_id)
            values: list[Any] = [from_bytes(kind, bound) for bound in bounds]
            if values[1] < values[2] or values[3] < values[0]:
                return False
    return True


def _deleted(
    data: Sequence[ManifestEntry],
    position_deletes: Sequence[ManifestEntry],
    files: "_TableFiles",
    folder: str,
) -> dict[str, bytes]:
    """Each data file's deleted rows. One delete file is in memory at a time."""
    index = DeleteFileIndex()
    for entry in position_deletes:
        index.add_delete_file(entry, entry.data_file.partition)
    targets: dict[str, dict[str, int]] = defaultdict(dict)
    for entry in data:
        file = entry.data_file
        for deletes in index.for_data_file(entry.sequence_number or 0, file, file.partition):
            if deletes.file_format != FileFormat.PARQUET:
                raise InputError(
                    f"The Iceberg table {folder} has deletion vectors or delete files in the "
                    f"{deletes.file_format.name} format, such as {deletes.file_path}, which "
                    f"Spectrail cannot read. {_APPLY_DELETES}"
                )
            targets[deletes.file_path][file.file_path] = file.record_count
    found: dict[str, bytes] = {}
    for path, rows in targets.items():
        content = pa.BufferReader(fetch(files.url_of(path)))
        listed = pq.ParquetFile(content, read_dictionary=["file_path"]).read(["file_path", "pos"])
        for target in rows.keys() & set(pc.unique(listed["file_path"]).to_pylist()):
            before = DeletedRows(found.get(target, b"")).among(range(rows[target])).nonzero()[0]
            places = listed["pos"].filter(pc.equal(listed["file_path"], target))
            found[target] = pack_deleted(before, arrays.to_numpy(places.combine_chunks()))
    return found


def _plain(path: str) -> str:
    return re.sub(r"^file:(//)?", "", path).rstrip("/")  # Iceberg does not escape its paths


class _TableFiles(FileIO):
    """Reads with our own credentials, and from where the table is now, should it have moved."""

    def __init__(self, location: str, folder: str) -> None:
        super().__init__()
        self._location, self._folder = _plain(location) + "/", folder

    def url_of(self, path: str) -> str:
        if (path := _plain(path)).startswith(self._location):
            return f"{self._folder}/{path.removeprefix(self._location)}"
        return path

    def new_input(self, location: str) -> InputFile:
        return _Input(self.url_of(location))

    def new_output(self, location: Any) -> Any:
        raise PermissionError("Spectrail does not write to a table")

    delete = new_output


class _Input(InputFile):
    def __len__(self) -> int:
        return len(fetch(self.location))

    def exists(self) -> bool:
        return True

    def open(self, seekable: bool = True) -> Any:
        return io.BytesIO(fetch(self.location))


def _columns(
    fields: Sequence[Any],
    mapping: list[Any] | None,
    parent: str = "",
    written_in: tuple[str, ...] = ("",),
    is_in_list: bool = False,
) -> Iterator[TableColumn]:
    """`mapping` has the names in files without field ids, which were written by other tools."""
    for field in fields:
        names, below = _mapped(mapping, field.field_id, field.name)
        written = tuple(above + name for above in written_in for name in names)
        name, kind = parent + field.name, field.field_type
        inner = name + ".", tuple(each + "." for each in written)
        if isinstance(kind, StructType):
            yield from _columns(kind.fields, below, *inner, is_in_list)
        elif kind.is_primitive or not is_in_list:
            yield TableColumn(name, field.field_id, written, _text(kind, field.initial_default))
        record = kind.element_type if isinstance(kind, ListType) else None
        if isinstance(record, StructType) and not is_in_list:
            below = _mapped(below, kind.element_id, "element")[1]
            yield from _columns(record.fields, below, *inner, is_in_list=True)


def _mapped(mapping: list[Any] | None, field_id: int, name: str) -> tuple[list[str], Any]:
    """A field's names in such files, and the mapping of the fields within it."""
    if mapping is None:
        return [name], None
    found = [(each.names, each.fields) for each in mapping if each.field_id == field_id]
    return found[0] if found else ([], [])


class _Partitioning:
    def __init__(self, metadata: TableMetadata, spec: Any) -> None:
        self._schema = metadata.schema()
        self._fields = spec.fields

    def of(self, values: Any) -> tuple[dict[str, str], int | None]:
        """The columns that a file's partition gives it, and its day."""
        columns, day = {}, None
        for place, field in enumerate(self._fields):
            value, transform = values[place], str(field.transform)
            name = self._schema.find_column_name(field.source_id)
            if transform == "identity" and name:
                columns[name] = _text(self._schema.find_type(field.source_id), value)
            elif transform in ("day", "hour") and value is not None:
                day = value // 24 if transform == "hour" else value
                if transform == "day":
                    columns[field.name] = str(date(1970, 1, 1) + timedelta(value))
        return columns, day


def _text(kind: Any, value: Any) -> str:
    if value is not None and str(kind).startswith(("date", "time")):
        number: Any = from_bytes(kind, to_bytes(kind, value))  # a default comes as an object
        value = IdentityTransform().to_human_string(kind, number)
    return partition_text(value)
