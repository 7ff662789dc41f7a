"""The files of a Delta table's current version."""

import base64
import json
import string
import struct
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any
from urllib.parse import unquote, urlsplit
from uuid import UUID

import numpy as np
import pyarrow as pa
from deltalake import DeltaTable
from pyroaring import BitMap64

from spectrail.data.sources.snapshots import (
    DataFile,
    InTable,
    TableColumn,
    fetch,
    pack_deleted,
    partition_text,
)
from spectrail.errors import InputError
from spectrail.storage import remote

# Any other feature may change what the files mean.
_UNDERSTOOD = {
    *("columnMapping", "deletionVectors", "timestampNtz", "v2Checkpoint", "vacuumProtocolCheck"),
    *("typeWidening", "variantType", "variantShredding"),
}
_VECTOR_MAGIC = struct.pack("<I", 1681511377)
_Z85_TO_BASE85 = str.maketrans(  # Python has Z85's own decoder only from 3.13
    string.digits + string.ascii_lowercase + string.ascii_uppercase + ".-:+=^!/*?&<>()[]{}@%$#",
    string.digits + string.ascii_uppercase + string.ascii_lowercase + "!#$%&()*+-;<=>?@^_`{|}~",
)
_READERS = 8  # of deletion vectors at once, each of which is one small request


def current_files(folder: str) -> Iterator[DataFile]:
    table = DeltaTable(folder, storage_options=_retries() if remote.is_remote(folder) else None)
    features = {name.removesuffix("-preview") for name in table.protocol().reader_features or ()}
    if unknown := sorted(features - _UNDERSTOOD):
        raise InputError(
            f"The Delta table {folder} uses the feature {unknown[0]}, which Spectrail cannot "
            "read. Export its rows to Parquet, or to a table without that feature."
        )
    mapping = table.metadata().configuration.get("delta.columnMapping.mode", "none")
    fields = json.loads(table.schema().to_json())["fields"]
    partitioned = table.metadata().partition_columns
    columns = tuple(_columns([f for f in fields if f["name"] not in partitioned], mapping))
    actions = pa.table(table.get_add_actions())
    wanted = ("path", "size_bytes", "modification_time", "partition", "deletion_vector")
    added = actions.select([name for name in wanted if name in actions.schema.names]).to_pylist()
    vectors = [each.get("deletion_vector") for each in added]
    with ThreadPoolExecutor(_READERS) as pool:
        deleted = iter(pool.map(partial(_deleted, folder), filter(None, vectors)))
    whole = InTable(folder, columns)
    for each, vector in zip(added, vectors, strict=True):
        url = _url_of(folder, each["path"])
        in_table = InTable(folder, columns, next(deleted)) if vector else whole
        values = {name: partition_text(each["partition"][name]) for name in partitioned}
        yield DataFile(
            url, each["size_bytes"], str(each["modification_time"]), values, None, in_table
        )


def _retries() -> dict[str, str]:
    """Those of our own requests, as delta-rs spells them."""
    return {
        "max_retries": str(remote.RETRIES),
        "backoff_config.init_backoff": f"{1000 * remote.FIRST_PAUSE:.0f}ms",
        "backoff_config.max_backoff": f"{1000 * remote.LONGEST_PAUSE:.0f}ms",
        "backoff_config.base": str(remote.GROWTH),
    }


def _url_of(folder: str, path: str) -> str:
    """A path of the log is a URI: relative, or in a shallow clone absolute, as file:/a/b is."""
    if path.startswith("file:"):
        return unquote(urlsplit(path).path)
    return unquote(path) if "://" in path or path.startswith("/") else f"{folder}/{unquote(path)}"


def _deleted(folder: str, vector: dict[str, Any]) -> bytes:
    """One file's deleted rows, as "Deletion Vector Format" in the Delta protocol lays them out.

    delta-rs can only give all the table's at once, with an entry for every row, and fails beyond
    2^31 of those.
    """
    kind, stated, size = (
        vector["storageType"],
        vector["pathOrInlineDv"],
        vector["sizeInBytes"],
    )
    if kind == "i":
        url, data = "the log", _from_z85(stated)[:size]
    else:
        url = _url_of(folder, stated)
        if kind == "u":  # a folder's name, if any, and then the file's UUID in 20 letters
            name = f"deletion_vector_{UUID(bytes=_from_z85(stated[-20:]))}.bin"
            url = "/".join(filter(None, [folder, stated[:-20], name]))
        start = vector["offset"] or 1  # after the file's version
        framed = fetch(url, start, start + 4 + size + 4)  # its size, itself and its checksum
        data = framed[4:-4]
        if framed != struct.pack(">I", size) + data + struct.pack(">I", zlib.crc32(data)):
            raise ValueError(f"a deletion vector in {url} is damaged")
    rows = BitMap64.deserialize(data[4:]) if data[:4] == _VECTOR_MAGIC else None
    if rows is None or len(rows) != vector["cardinality"]:
        raise ValueError(f"a deletion vector in {url} is not the one that the log states")
    return pack_deleted(np.array(rows.to_array(), np.int64))


def _from_z85(text: str) -> bytes:
    return base64.b85decode(text.translate(_Z85_TO_BASE85))


def _columns(
    fields: list[dict[str, Any]],
    mapping: str,
    parent: str = "",
    written_in: str = "",
    is_in_list: bool = False,
) -> Iterator[TableColumn]:
    for field in fields:
        stated, kind = field["metadata"] if mapping != "none" else {}, field["type"]
        name = parent + field["name"]
        written = written_in + stated.get("delta.columnMapping.physicalName", field["name"])
        inner = mapping, name + ".", written + "."
        if _is(kind, "struct"):
            yield from _columns(kind["fields"], *inner, is_in_list)
        elif isinstance(kind, str) or not is_in_list:
            field_id = stated["delta.columnMapping.id"] if mapping == "id" else None
            yield TableColumn(name, field_id, (written,))
        if _is(kind, "array") and _is(kind["elementType"], "struct") and not is_in_list:
            yield from _columns(kind["elementType"]["fields"], *inner, is_in_list=True)


def _is(kind: Any, name: str) -> bool:
    """A simple type is a string in the schema, and a nested one an object."""
    return isinstance(kind, dict) and kind["type"] == name
