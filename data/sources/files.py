"""Finding a log's files: paths, folders, globs and object-store URLs."""

import glob
import hashlib
import os
import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import TYPE_CHECKING, Any

from spectrail.data.sources import paths
from spectrail.data.sources.walk import Found, Walk, may_be_folder, stat
from spectrail.data.values.findings import report
from spectrail.errors import InputError, SpectrailError
from spectrail.storage.remote import is_denied, is_remote, local_path

if TYPE_CHECKING:
    from spectrail.data.sources.snapshots import DataFile, InTable

CONTENT_STAMP = "sha256:"  # begins the stamp of a table from memory, which cannot change
_IN_A_STORE = re.compile(r"/groups/[0-9]{6,}/[a-z]+-[-0-9a-f]{12,}/|/manifests/[0-9]{8}\.json")
_ICEBERG_SNAPSHOT = re.compile(rf"{paths.ICEBERG_CATALOG}.*|.*/{paths.ICEBERG_ANY_METADATA}")
_ICEBERG_DATA = re.compile(rf"(.*?)(?:/data(?:/.*)?)?/{paths.ICEBERG_DATA}")
_NUMBERS = re.compile(r"([0-9]+)")


class NoLogsError(InputError):
    """Nothing is there, as when a disk is not mounted."""


@dataclass(frozen=True)
class LogFile:
    url: str  # absolute path or URL
    name: str  # relative to the log's root
    size: int  # bytes
    stamp: str  # modification time or ETag, or what its table says of it
    partitions: tuple[tuple[str, str], ...] = ()  # hive columns, as text
    day: int | None = None  # days since 1970, if its folders name a date
    in_table: "InTable | None" = None  # if it is part of a Delta or Iceberg table
    parts: int = 1  # that a large text file is read in, each like a row group


@dataclass
class _Listing:
    root: str
    plain: list[Found]
    of_tables: list["DataFile"]
    others: list[Found] = field(default_factory=list)  # not named like logs


def natural_key(name: str) -> tuple:
    """Sorts part-2 before part-10."""
    pieces: list[Any] = _NUMBERS.split(name)
    pieces[1::2] = map(int, pieces[1::2])
    return tuple(pieces), name


def normalise_sources(logs: Sequence[str | os.PathLike]) -> tuple[str, ...]:
    """Absolute paths and URLs, the same however they were spelt or ordered."""
    sources = set()
    for source in map(os.fsdecode, logs):
        if not source:
            raise InputError("The path of a log is empty. Name a file, a folder, a glob or a URL.")
        if is_remote(source):
            sources.add(source.rstrip("/"))
        else:
            absolute = os.path.abspath(os.path.expanduser(local_path(source)))
            sources.add(absolute.replace(os.sep, "/"))
    return tuple(sorted(sources, key=natural_key))


def list_logs(
    sources: Sequence[str],
    exclude: Sequence[str] = (),
    missing_ok: bool = False,
    others: list[LogFile] | None = None,
) -> list[LogFile]:
    """Every log file under `sources` but outside the folders `exclude`, in natural order.

    Files that are not named like logs are added to `others`, for the caller to look into.
    """
    excluded = tuple(folder + "/" for folder in normalise_sources(exclude))
    listings = [_list_source(source, excluded, missing_ok) for source in normalise_sources(sources)]
    levels = zip(*(listing.root.split("/") for listing in listings), strict=False)
    root = "/".join(level[0] for level in takewhile(lambda level: len(set(level)) == 1, levels))
    plain = {entry[0]: entry for listing in listings for entry in listing.plain}
    unlike = {e[0]: e for listing in listings for e in listing.others if e[0] not in plain}
    if unlike and others is None:
        report([paths.passed_over(list(unlike))], ())
    plain |= unlike
    of_tables = {entry.url: entry for listing in listings for entry in listing.of_tables}
    names = {url: url.removeprefix(root + "/") for url in (*plain, *of_tables)}
    folders = {names[url].rpartition("/")[0] for url in plain}
    parts = {folder: paths.hive_parts(root, folder) for folder in folders}
    partitions = {folder: paths.partitions_in(parts[folder]) for folder in folders}
    ids = paths.id_keys(
        pair
        for columns in (*partitions.values(), *(entry.partitions for entry in of_tables.values()))
        for pair in columns.items()
    )
    said = {
        folder: (tuple(columns.items()), paths.day_of(columns, parts[folder], ids))
        for folder, columns in partitions.items()
    }
    files = [
        LogFile(url, names[url], size, stamp, *said[names[url].rpartition("/")[0]])
        for url, size, stamp in plain.values()
        if url not in of_tables
    ]
    files += [_of_table(entry, names[url], root, ids) for url, entry in of_tables.items()]
    files.sort(key=lambda file: natural_key(file.name))
    if others is not None:
        others += [file for file in files if file.url in unlike]
    return [file for file in files if file.url not in unlike]


def has_changed(file: LogFile) -> bool:
    """Whether the file was rewritten or removed after it was listed. A table rewrites none."""
    if file.in_table or file.stamp.startswith(CONTENT_STAMP):
        return False
    return stat(file.url) != (file.url, file.size, file.stamp)


def _of_table(entry: "DataFile", name: str, root: str, ids: set[str]) -> LogFile:
    table = entry.in_table
    is_below = table.folder.startswith(root + "/")
    above = (root, table.folder.removeprefix(root + "/")) if is_below else (table.folder, "")
    parts = paths.hive_parts(*above)
    columns = paths.partitions_in(parts) | entry.partitions
    parts += map("=".join, entry.partitions.items())
    day = paths.day_of(columns, parts, ids) if entry.day is None else entry.day
    stamp = f"{entry.version} {hashlib.sha256(table.deleted).hexdigest()[:16]}"
    return LogFile(entry.url, name, entry.size, stamp, tuple(columns.items()), day, table)


def _nothing_at(source: str, tables: dict[str, str]) -> str:
    for folder, kind in tables.items():
        within = f" in {source}" * (source != folder)
        return f"The current snapshot of the {kind} table {folder} has no rows{within}."
    if os.path.isdir(source):
        return f"{source} holds no Parquet, CSV, TSV or JSON Lines files. Check the path."
    if os.path.exists(source):
        return f"{source} is a pipe or a device. Logs are read more than once: save it to a file."
    if glob.has_magic(source):
        return f"No log files match {source}. Check the pattern."
    return f"{source} does not exist{' or is empty' * is_remote(source)}. Check the path."


def _list_source(source: str, excluded: tuple[str, ...], missing_ok: bool) -> _Listing:
    if _ICEBERG_SNAPSHOT.fullmatch(source):
        folder, files = _current_files(source, "Iceberg")
        listing, tables = _Listing(folder, [], files), {folder: "Iceberg"}
    else:
        listing, tables = _walk_source(source, excluded)
    if not (listing.plain or listing.of_tables or missing_ok):
        passed = (
            f" {paths.passed_over([e[0] for e in listing.others]).worded()}"
            if listing.others
            else ""
        )
        raise NoLogsError(_nothing_at(source, tables) + passed)
    return listing


def _walk_source(source: str, excluded: tuple[str, ...]) -> tuple[_Listing, dict[str, str]]:
    is_glob = glob.has_magic(source) and not os.path.exists(source)
    single = denied = None
    try:
        single = None if is_glob else stat(source)
    except SpectrailError as error:
        if not is_denied(error.__cause__):
            raise
        denied = error  # credentials for logs/* do not cover the key logs
    if single and (single[1] or not is_remote(source)):
        return _Listing(posixpath.dirname(source), [single], []), {}
    root, pattern = paths.split_glob(source) if is_glob else (source, paths.Glob(()))
    walk = Walk(root, pattern, excluded)
    if not (walk.files or walk.tables):
        if single and not may_be_folder(source):
            return _Listing(posixpath.dirname(source), [single], []), {}
        if denied and not may_be_folder(source):
            raise denied
    plain = [entry for entry in walk.files if not _IN_A_STORE.search(entry[0])]
    others = []
    if not pattern.names_an_extension:
        wanted, unlike = paths.log_files([entry[0] for entry in plain])
        others = [entry for entry in plain if entry[0] in unlike]
        plain = [entry for entry in plain if entry[0] in wanted]
        _refuse_bare_iceberg(plain)
    of_tables = [
        entry
        for folder, kind in walk.tables.items()
        for entry in _current_files(folder, kind)[1]
        if walk.takes(folder) or walk.takes(entry.url)  # a table's files may lie anywhere
    ]
    return _Listing(root, plain, of_tables, others), walk.tables


def _refuse_bare_iceberg(plain: Sequence[Found]) -> None:
    """A table may keep its metadata far from its data files, some of which are no longer live."""
    urls = (url for url, _, _ in plain if url.endswith(".parquet"))
    if found := next(filter(None, map(_ICEBERG_DATA.fullmatch, urls)), None):
        from spectrail.data.sources.snapshots import unknown_snapshot

        because = f"{posixpath.basename(found[0])} is named as its data, and no metadata is there"
        more = " To read every file as a plain one, name them with a glob that ends in *.parquet."
        raise unknown_snapshot(found[1], because, more)


def _current_files(source: str, kind: str) -> tuple[str, list["DataFile"]]:
    """A table's folder, and the files of its current snapshot."""
    from spectrail.data.sources.snapshots import reading_table

    with reading_table(source, kind):
        if kind == "Delta":
            from spectrail.data.sources import delta

            return source, list(delta.current_files(source))
        from spectrail.data.sources import iceberg

        return iceberg.current_files(source)
