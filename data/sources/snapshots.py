"""What a Delta or Iceberg table says of its files, beyond their bytes."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from spectrail.data.sources.paths import HIVE_NULL
from spectrail.data.values.canonical import canonical
from spectrail.errors import InputError, SpectrailError
from spectrail.storage.objects import open_objects
from spectrail.storage.remote import explain, first_line, is_unavailable


class TableColumn(NamedTuple):
    """A column of the current schema, and how to find it in a file that may be older."""

    name: str  # parent.child within records, and within a list of them
    field_id: int | None  # decides, where the file has ids too
    written_as: tuple[str, ...]  # else, its names in files
    default: str = HIVE_NULL  # its value in a file from before it was added


@dataclass(frozen=True, slots=True)
class InTable:
    folder: str  # the table's own
    columns: tuple[TableColumn, ...]
    deleted: bytes = b""  # by `pack_deleted`


class DataFile(NamedTuple):
    url: str
    size: int
    version: str  # tells it from another file that once had its name
    partitions: dict[str, str]
    day: int | None  # if the table states one that no partition column holds
    in_table: InTable


def pack_deleted(*places: np.ndarray) -> bytes:
    """A bit for each row up to the last that is deleted, compressed."""
    rows = np.concatenate(places)
    if not len(rows):
        return b""
    bits = np.zeros(int(rows.max()) // 8 + 1, np.uint8)
    np.bitwise_or.at(bits, rows // 8, (128 >> rows % 8).astype(np.uint8))
    return zlib.compress(bits.data)


class DeletedRows:
    def __init__(self, packed: bytes) -> None:
        self._bits = packed and zlib.decompress(packed)

    def among(self, rows: range) -> np.ndarray:
        first, stop = rows.start // 8, -(-rows.stop // 8)
        part = np.frombuffer(self._bits[first:stop].ljust(stop - first, b"\0"), np.uint8)
        return np.unpackbits(part)[rows.start % 8 :][: len(rows)].view(bool)


def partition_text(value: Any) -> str:
    return HIVE_NULL if value is None else canonical(value)


def fetch(url: str, start: int = 0, stop: int | None = None) -> bytes:
    folder, _, name = url.rpartition("/")
    if (content := open_objects(folder).get(name, start, stop)) is None:
        raise ValueError(f"{url} is missing")
    return content


def unknown_snapshot(folder: str, because: str, more: str = "") -> InputError:
    return InputError(
        f"Nothing says which snapshot of the Iceberg table {folder} is current: {because}. Give as "
        "LOGS iceberg://CATALOG/NAMESPACE.TABLE, or the .metadata.json file that its catalog "
        f"names, with --replace-logs if the store exists.{more}"
    )


@contextmanager
def reading_table(folder: str, kind: str) -> Iterator[None]:
    """Turns the faults of a table's library into errors that name the table."""
    try:
        yield
    except (SpectrailError, MemoryError):
        raise
    except ImportError as error:
        raise InputError(
            f"{folder} is a table in the {kind} format, and its files alone do not say which rows "
            f"are live. Install Spectrail with the extra `{kind.lower()}` ({error})."
        ) from error
    except OSError as error:
        raise SpectrailError(f"{folder} cannot be read: {explain(error)}") from error
    except Exception as error:  # the libraries raise many unrelated classes
        if is_unavailable(error):
            raise SpectrailError(f"{folder} cannot be read: {explain(error)}") from error
        raise InputError(
            f"The {kind} table {folder} cannot be read: {first_line(error).rstrip('.')}. Repair "
            "it with the engine that writes it, or export its rows to Parquet."
        ) from error
