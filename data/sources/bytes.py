"""A log file's bytes, on a disk or in an object store, and what can go wrong in reading them."""

import io
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import pyarrow as pa

from spectrail.data.sources.files import LogFile
from spectrail.errors import BadFileError, SpectrailError, UnreadableError
from spectrail.storage.remote import connect, explain, first_line, is_remote

SMALL_FILE = 1 << 18  # bytes; read in one call
_REMOTE_READ = 1 << 20  # bytes in the smallest request
_DAMAGE = (pa.ArrowException, OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)


@contextmanager
def faults_of(file: LogFile) -> Iterator[None]:
    """Turns whatever is wrong with the file into an error that names it."""
    try:
        yield
    except MemoryError:
        raise
    except UnreadableError as error:
        raise BadFileError(file.url, f"{error}.") from None
    except FileNotFoundError:
        raise BadFileError(file.url, "it was removed after the log was listed.") from None
    except PermissionError:
        raise BadFileError(file.url, "permission to read it is denied.") from None
    except (*_DAMAGE, UnicodeError) as error:
        cause = f"it is damaged, or still being written ({first_line(error).rstrip('.')})."
        raise BadFileError(file.url, cause) from error


def open_bytes(file: LogFile) -> IO[bytes]:
    if is_remote(file.url):
        return io.BufferedReader(_RemoteFile(file), _REMOTE_READ)
    return open(file.url, "rb", buffering=0)


def open_for_arrow(file: LogFile) -> pa.NativeFile:
    if file.size <= SMALL_FILE:
        with open_bytes(file) as stream:
            return pa.BufferReader(stream.read())
    return pa.PythonFile(_RemoteFile(file), "r") if is_remote(file.url) else pa.OSFile(file.url)


class _RemoteFile(io.RawIOBase):
    """An object read by ranges. Its size is known from the listing, which saves a request."""

    def __init__(self, file: LogFile) -> None:
        self._file = file
        self._position = 0
        self._tail = b""  # the last bytes, once they have passed: Parquet asks for them twice

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._file.size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        start = self._position
        stop = self._file.size if size < 0 else min(start + size, self._file.size)
        if start >= stop:
            return b""
        if (back := self._file.size - start) <= len(self._tail):
            self._position = stop
            return self._tail[-back:][: stop - start]
        store, key = connect(self._file.url)
        try:
            data = bytes(store.get_range(key, start=start, end=stop))
        except FileNotFoundError:
            raise
        except Exception as error:  # the fault is not the file's, so it must not be skipped
            raise SpectrailError(f"{self._file.url} cannot be fetched: {explain(error)}") from error
        self._position += len(data)
        if self._position == self._file.size:
            self._tail = data[-8:]
        return data

    def readall(self) -> bytes:
        return self.read()

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)
