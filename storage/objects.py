"""Named byte strings in a folder or a bucket. A write is whole and durable, or did not happen."""

import os
import secrets
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple, Protocol

from spectrail.errors import InputError, SpectrailError
from spectrail.storage.permissions import OPEN, mode_of
from spectrail.storage.remote import (
    connect,
    explain,
    first_line,
    is_denied,
    is_remote,
    local_path,
    refuse_credentials,
)

TEMPORARY = ".tmp-"  # in the name of a local file that is still being written
PART_BYTES = 8 << 20  # a larger object goes up in parts, each of which has its own time limit
_MOST_PARTS = 10_000  # S3's limit
_DELETED_AT_ONCE = 1_000  # S3's limit for one request
# Seconds, which in all outlast another writer's request.
_CREATE_PAUSES = (0.05, 0.1, 0.2, 0.5, 1, 2, 4, 8)


class Entry(NamedTuple):
    key: str
    size: int  # bytes
    modified: float  # seconds, by the store's own clock


class Readable(Protocol):
    url: str

    def get(self, key: str, start: int = 0, stop: int | None = None) -> bytes | None:
        """The object, or what it has of a range; None if there is no such object."""


class Writable(Protocol):
    def put(self, key: str, content: bytes) -> None: ...

    def stage(self, key: str, content: bytes) -> None:
        """Write under a fresh folder that nobody reads yet. It is durable only after `sync`."""

    def sync(self, folder: str) -> None: ...


class Objects(Readable, Writable, Protocol):
    def create(self, key: str, content: bytes) -> bool:
        """Write unless the key is taken, and say whether it now holds this content."""

    def list(self, prefix: str = "") -> list[Entry]:
        """Everything under the folder `prefix`, at any depth."""

    def delete(self, keys: Iterable[str]) -> None:
        """A key that is absent is no fault."""


def absolute(location: str | os.PathLike[str]) -> str:
    """One spelling of a location, which means the same on every worker."""
    if not isinstance(location, str | os.PathLike):
        raise InputError(f"A path or a URL is needed here, not a {type(location).__name__}.")
    url = os.fspath(location)
    if not url:
        raise InputError("The path is empty. Name a folder, a file or a URL.")
    if is_remote(url):
        refuse_credentials(url)
        return url.rstrip("/")
    return os.path.abspath(os.path.expanduser(local_path(url)))


def open_objects(location: str | os.PathLike[str], mode: int | None = None) -> Objects:
    """What is written in a local folder gets `mode`, and by default is as open as the folder."""
    url = absolute(location)
    return Bucket(url) if is_remote(url) else Folder(url, mode)


def split_location(url: str, mode: int | None = None) -> tuple[Objects, str]:
    """The folder that holds an `absolute` file or object, and its name there."""
    folder, name = url.rsplit("/", 1) if is_remote(url) else os.path.split(url)
    if is_remote(url) and not is_remote(folder):
        raise InputError(f"{url} is a bucket. Name a file in it.")
    return open_objects(folder, mode), name


def write_file(url: str, content: bytes, mode: int) -> None:
    """One that is replaced keeps its own mode, as far as `mode` allows."""
    objects, name = split_location(url, mode)
    had = os.stat(url).st_mode if os.path.isfile(url) else None
    if had is None:
        objects.put(name, content)
    else:
        split_location(url, mode & had | stat.S_IRWXU)[0].put(name, content)
        os.chmod(url, mode & had)  # the umask may have taken some of it


class Folder:
    def __init__(self, url: str, mode: int | None = None) -> None:
        self.url, self._mode = url, mode

    def get(self, key: str, start: int = 0, stop: int | None = None) -> bytes | None:
        try:
            with open(f"{self.url}/{key}", "rb") as file:
                file.seek(start)
                return file.read(-1 if stop is None else stop - start)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise self._failure(key, "read", error) from error

    def put(self, key: str, content: bytes) -> None:
        with self._written_beside(key, content) as (temporary, path):
            os.replace(temporary, path)

    def stage(self, key: str, content: bytes) -> None:
        try:
            with open(_create_file(f"{self.url}/{key}", self._mode_for(key), False), "wb") as file:
                file.write(content)
        except OSError as error:
            raise self._failure(key, "written", error) from error

    def sync(self, folder: str) -> None:
        # After the first, these find the file system's journal already written.
        try:
            for inner, _, names in os.walk(f"{self.url}/{folder}"):
                for name in (*names, ""):
                    _sync(f"{inner}/{name}")
            for _ in range(folder.count("/") + 2):
                folder = os.path.dirname(folder) if folder else ".."
                with suppress(FileNotFoundError, PermissionError):
                    _sync(f"{self.url}/{folder}")
        except OSError as error:
            raise self._failure(folder, "written", error) from error

    def create(self, key: str, content: bytes) -> bool:
        # Unlike a rename, a link fails if its name is taken.
        with self._written_beside(key, content) as (temporary, path), suppress(FileExistsError):
            os.link(temporary, path)
        return self.get(key) == content

    def list(self, prefix: str = "") -> list[Entry]:
        entries, folders = [], [prefix.strip("/")]
        while folders:
            folder = folders.pop()
            try:
                children = list(os.scandir(f"{self.url}/{folder}"))
            except (FileNotFoundError, NotADirectoryError):
                continue
            except OSError as error:
                raise self._failure(folder, "listed", error) from error
            for child in children:
                key = f"{folder}/{child.name}" if folder else child.name
                if child.is_dir(follow_symlinks=False):
                    folders.append(key)
                    continue
                with suppress(FileNotFoundError):
                    status = child.stat()
                    entries.append(Entry(key, status.st_size, status.st_mtime))
        return entries

    def delete(self, keys: Iterable[str]) -> None:
        folders = set()
        for key in keys:
            try:
                os.unlink(f"{self.url}/{key}")
            except FileNotFoundError:
                pass
            except OSError as error:
                raise self._failure(key, "deleted", error) from error
            while key := os.path.dirname(key):
                folders.add(key)
        for folder in sorted(folders, key=len, reverse=True):
            with suppress(OSError):  # it is not empty
                os.rmdir(f"{self.url}/{folder}")

    @contextmanager
    def _written_beside(self, key: str, content: bytes) -> Iterator[tuple[str, str]]:
        path = f"{self.url}/{key}"
        temporary = f"{path}{TEMPORARY}{secrets.token_hex(4)}"
        try:
            with open(_create_file(temporary, self._mode_for(key), durable=True), "wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            yield temporary, path
            _sync(os.path.dirname(path))
        except OSError as error:
            raise self._failure(key, "written", error) from error
        finally:
            with suppress(OSError):
                os.unlink(temporary)

    def _mode_for(self, key: str) -> int:
        if self._mode is not None:
            return self._mode
        top, is_nested, _ = key.partition("/")
        return mode_of(self.url) & (mode_of(f"{self.url}/{top}") if is_nested else OPEN)

    def _failure(self, key: str, verb: str, error: OSError) -> SpectrailError:
        return SpectrailError(
            f"{self.url}/{key} cannot be {verb}: {error.strerror or error}. Check the disk's free "
            "space and permissions, then run the same command again."
        )


def _create_file(path: str, mode: int, durable: bool) -> int:
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
    for _ in range(4):  # another process may remove the folder while it is still empty
        try:
            return os.open(path, flags, mode & 0o666)
        except FileNotFoundError:
            with suppress(FileNotFoundError):
                _make_folder(os.path.dirname(path), mode, durable)
    return os.open(path, flags, mode & 0o666)


def _make_folder(path: str, mode: int, durable: bool) -> None:
    if not os.path.isdir(parent := os.path.dirname(path)):
        _make_folder(parent, mode, durable)
    with suppress(FileExistsError):
        os.mkdir(path, mode)
    if durable:
        _sync(parent)


def _sync(path: str) -> None:
    """A new name survives a power cut only once its folder is synced, which Windows cannot."""
    if os.name == "posix" or os.path.isfile(path):
        descriptor = os.open(path, os.O_RDONLY if os.name == "posix" else os.O_RDWR)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


class Bucket:
    def __init__(self, url: str) -> None:
        self.url = url
        self._store, prefix = connect(url)
        self._prefix = prefix and prefix + "/"

    def get(self, key: str, start: int = 0, stop: int | None = None) -> bytes | None:
        with self._explained(key, "read"):
            try:
                if stop is None or stop <= start:
                    return bytes(self._store.get(self._prefix + key).bytes())[start:stop]
                return bytes(self._store.get_range(self._prefix + key, start=start, end=stop))
            except FileNotFoundError:
                return None
            except Exception as error:
                is_about_range = not is_denied(error) and "range" in first_line(error).lower()
                if is_about_range and self._store.head(self._prefix + key)["size"] <= start:
                    return b""
                if is_denied(error) and self._is_unlisted(key):
                    return None
                raise

    def _is_unlisted(self, key: str) -> bool:
        """S3 denies an absent key to those who may not list the whole bucket."""
        try:
            return all(entry.key != key for entry in self.list(key.rpartition("/")[0]))
        except SpectrailError:
            return False

    def put(self, key: str, content: bytes) -> None:
        part = max(PART_BYTES, len(content) // _MOST_PARTS + 1)
        with self._explained(key, "written"):
            self._store.put(
                self._prefix + key,
                content,
                use_multipart=len(content) > part,
                chunk_size=part,
                max_concurrency=4,
            )

    stage = put

    def sync(self, folder: str) -> None:
        pass

    def create(self, key: str, content: bytes) -> bool:
        from obstore.exceptions import AlreadyExistsError, PreconditionError

        for pause in _CREATE_PAUSES:
            with self._explained(key, "written"), suppress(AlreadyExistsError, PreconditionError):
                self._store.put(self._prefix + key, content, mode="create")
                return True
            if (found := self.get(key)) is not None:
                return found == content  # our own write may have landed and lost its reply
            time.sleep(pause)  # S3 answers 409 while another write is under way, which may fail
        raise SpectrailError(
            f"{self.url}/{key} cannot be written: the service keeps reporting a conflict, though "
            "the key is free. Run the same command again."
        )

    def list(self, prefix: str = "") -> list[Entry]:
        folder = (self._prefix + prefix).strip("/")
        with self._explained(prefix, "listed"):
            return [
                Entry(each["path"][len(self._prefix) :], each["size"], modified)
                for each in self._store.list(folder or None, chunk_size=1000).collect()
                if each["path"] != folder  # the marker that a console makes for a folder
                for modified in [each["last_modified"].timestamp()]
            ]

    def delete(self, keys: Iterable[str]) -> None:
        paths = [self._prefix + key for key in keys]
        for first in range(0, len(paths), _DELETED_AT_ONCE):
            batch = paths[first : first + _DELETED_AT_ONCE]
            with self._explained(batch[0][len(self._prefix) :], "deleted"):
                try:
                    self._store.delete(batch)
                except FileNotFoundError:  # GCS and Azure stop at an absent key
                    for path in batch if batch[1:] else ():
                        with suppress(FileNotFoundError):
                            self._store.delete(path)

    @contextmanager
    def _explained(self, key: str, verb: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # obstore raises several unrelated classes
            raise SpectrailError(f"{self.url}/{key} cannot be {verb}: {explain(error)}") from error
