"""Going through a folder or a bucket, for its plain files and the tables among them."""

import os
import re
from stat import S_ISREG
from typing import Any

from spectrail.data.sources import paths
from spectrail.errors import InputError, SpectrailError
from spectrail.storage.objects import open_objects
from spectrail.storage.remote import (
    connect,
    explain,
    invalid_key,
    is_denied,
    is_remote,
    is_unavailable,
)

Found = tuple[str, int, str]  # URL, size, stamp

_OF_A_TABLE = re.compile(
    rf"(?P<folder>.*?)/(?:(?P<delta>{paths.DELTA_LOG})/.+|metadata/{paths.ICEBERG_METADATA})"
)


class Walk:
    """What lies under `root` and fits `pattern`, outside the folders `excluded`."""

    def __init__(self, root: str, pattern: paths.Glob, excluded: tuple[str, ...]) -> None:
        self._root, self._pattern, self._excluded = root, pattern, excluded
        self.files: list[Found] = []
        self.tables: dict[str, str] = {}  # each one's folder, and its format
        if self._notes_table_above():
            return
        if is_remote(root):
            self._bucket(root)
        else:
            self._folder(root, frozenset())

    def takes(self, url: str, as_folder: bool = False) -> bool:
        """With `as_folder`: whether it may take something in there."""
        if not f"{url}/".startswith(f"{self._root}/") or f"{url}/".startswith(self._excluded):
            return False
        return self._pattern.matches(self._parts(url), as_folder)

    def _parts(self, url: str) -> tuple[str, ...]:
        return tuple(url[len(self._root) :].split("/")[1:])

    def _is_wanted(self, url: str, is_folder: bool) -> bool:
        parts = self._parts(url)
        kinds = [True] * (len(parts) - 1) + [is_folder]
        return not any(map(paths.is_scratch, parts, kinds)) and self.takes(url, is_folder)

    def _notes_table_above(self) -> bool:
        """A table's partition, too, holds files that are no longer live."""
        folder = re.sub(r"(/[^/]*=[^/]*)*$", "", self._root, count=1)
        for above in dict.fromkeys([folder, folder.removesuffix("/data")]):
            try:
                if above != self._root and not above.endswith(":/") and self._notes_table(above):
                    return True
            except SpectrailError as error:  # the credentials may end at the root
                if is_unavailable(error.__cause__):
                    raise
        return False

    def _notes_table(self, folder: str) -> bool:
        objects = open_objects(folder)
        for inner in (paths.DELTA_LOG, "metadata"):
            self._note_tables([f"{folder}/{entry.key}" for entry in objects.list(inner)], folder)
            if folder in self.tables:
                return True
        return False

    def _note_tables(self, urls: list[str], only: str | None = None) -> None:
        for found in filter(None, map(_OF_A_TABLE.fullmatch, urls)):
            folder = found["folder"]
            if folder == only or (only is None and self._is_wanted(folder, True)):
                # A Delta table may keep Iceberg metadata too, which lags.
                is_delta = found["delta"] or self.tables.get(folder) == "Delta"
                self.tables[folder] = "Delta" if is_delta else "Iceberg"

    def _folder(self, folder: str, ancestors: frozenset[str]) -> None:
        real = os.path.realpath(folder or "/")
        if real in ancestors:  # a link may lead back up
            return
        try:
            entries = list(os.scandir(folder or "/"))
        except (FileNotFoundError, NotADirectoryError):
            return
        except OSError as error:
            raise InputError(f"{folder} cannot be listed: {error.strerror}.") from error
        is_suspect = any(entry.name in (paths.DELTA_LOG, "metadata") for entry in entries)
        if is_suspect and self._notes_table(folder):
            return
        for entry in entries:
            path, is_folder = f"{folder}/{entry.name}", entry.is_dir()
            if paths.is_scratch(entry.name, is_folder):
                if is_folder:
                    paths.note_unfinished(path)
            elif not self.takes(path, is_folder):
                continue
            elif is_folder:
                self._folder(path, ancestors | {real})
            elif found := stat(path):
                self.files.append(found)

    def _bucket(self, folder: str) -> None:
        store, prefix = connect(folder)
        try:
            listed = store.list(prefix or None, chunk_size=1000).collect()
        except Exception as error:  # obstore raises several unrelated classes
            if not invalid_key(error):
                raise _unlistable(folder, error) from error
            listed = self._level_by_level(folder)
        named = ((meta["path"][len(prefix) :].lstrip("/"), meta) for meta in listed)
        found = {f"{folder}/{name}": meta for name, meta in named if name}
        self._note_tables([url for url in found if "/metadata/" in url or paths.DELTA_LOG in url])
        in_tables = tuple(f"{table}/" for table in self.tables)
        folders = {url.rpartition("/")[0] for url in found}
        for inner in sorted(
            {url[: end.start()] for url in folders for end in re.finditer("/|$", url)}
        ):
            paths.note_unfinished(inner)
        for url, meta in found.items():
            if url.startswith(in_tables) or not self._is_wanted(url, False):
                continue
            # A folder's marker is listed without its last slash, so there is no such object.
            if meta["size"] or (url not in folders and not may_be_folder(url) and _is_there(url)):
                self.files.append((url, meta["size"], _remote_stamp(meta)))

    def _level_by_level(self, folder: str) -> list[dict[str, Any]]:
        """A key that obstore cannot spell fails a whole listing, so skip unwanted folders."""
        if self._notes_table(folder):
            return []
        store, prefix = connect(folder)
        try:
            level = store.list_with_delimiter(prefix or None)
        except Exception as error:
            raise _unlistable(folder, error) from error
        for inner in level["common_prefixes"]:
            if self._is_wanted(url := f"{folder}/{inner.rpartition('/')[2]}", True):
                self._bucket(url)
        return list(level["objects"])


def may_be_folder(key: str) -> bool:
    """Consoles and Hadoop mark a folder by an empty object."""
    name = key.rpartition("/")[2]
    return "=" in name or "." not in name


def stat(url: str) -> Found | None:
    """None unless `url` is a file."""
    if is_remote(url):
        store, key = connect(url)
        try:
            meta = store.head(key) if key else None
        except FileNotFoundError:
            return None
        except Exception as error:
            raise SpectrailError(f"{url} cannot be reached: {explain(error)}") from error
        return meta and (url, meta["size"], _remote_stamp(meta))
    try:
        status = os.stat(url)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise InputError(f"{url} cannot be read: {error.strerror}.") from error
    return (url, status.st_size, str(status.st_mtime_ns)) if S_ISREG(status.st_mode) else None


def _is_there(url: str) -> bool:
    try:
        return stat(url) is not None
    except SpectrailError as error:
        if is_denied(error.__cause__):  # how S3 says "absent" to credentials for a prefix
            return False
        raise


def _remote_stamp(meta: dict[str, Any]) -> str:
    return (meta["e_tag"] or meta["last_modified"].isoformat()).strip('"')


def _unlistable(folder: str, error: Exception) -> SpectrailError:
    kind = SpectrailError if is_unavailable(error) else InputError
    return kind(f"{folder} cannot be listed: {explain(error)}")
