"""What a path says: whether it is a log, whether a glob takes it, its hive columns and its day."""

import glob
import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from fnmatch import fnmatchcase
from urllib.parse import unquote

from spectrail.data.values.findings import Finding, Remedy, report

HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
DELTA_LOG = "_delta_log"
ICEBERG_METADATA = r"v?([0-9]+)(?:-[^/]+?)?(?:\.gz)?\.metadata\.json(?:\.gz)?"  # with its number
ICEBERG_ANY_METADATA = r"[^/*?]*\.metadata\.json(?:\.gz)?"
ICEBERG_CATALOG = "iceberg://"
# As Iceberg's own writers name a data file: partition, task, the commit's UUID, and a count.
ICEBERG_DATA = r"[0-9]{5}-[0-9]+-[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}(?:-[0-9]+)*\.parquet"

_SCRATCH_SUFFIXES = (
    *(".crc", ".md5", ".sha1", ".sha256", ".sha512", ".done", ".lock", ".bak", ".swp", "~"),
    *(".tmp", ".temp", ".part", ".partial", ".inprogress", ".crdownload", "._copying_", "$folder$"),
)
_COMPRESSED = r"\.(gz|gzip|bz2|xz|zst|zstd|lz4|zip)"
_SURELY_A_LOG = re.compile(
    # Redshift and log rotation put a number after the extension.
    r"(\.(parquet|parq|pq|csv|tsv|tab|psv|jsonl|ndjson)([-_.]?[0-9]+(_part_[0-9]+)?)?"
    rf"|{_COMPRESSED}|\.c[0-9]+|^[^.]*[0-9][^.]*)$"
)
_PERHAPS_A_LOG = re.compile(r"(\.(json|txt|log|dat)([-_.]?[0-9]+(_part_[0-9]+)?)?|^[^.]+)$")
_ABOUT_A_LOG = re.compile(
    r"(readme|licen[cs]e|notes?|manifest|meta|metadata|schema|success)(\.(json|txt))?$|.*\.md$"
)
_DATE = re.compile(
    r"(?:^|[/=])([12][0-9]{3})([-/_]?)([01][0-9])\2([0-3][0-9])(?=$|/|[T ][0-2][0-9])"
)
_NAMED_LIKE_A_DATE = re.compile(r"date|day|time|ymd|(^|_)(dt|ds|d|ts|at)$", re.IGNORECASE)
_NAMED_LIKE_AN_ID = re.compile(
    r"(^|_)(id|no|number|key|tenant|account|customer|client|user|org|site|shop|store|device)$"
    r"|(tenant|account|customer|client|user|org|site|shop|store|device|app)id$",
    re.IGNORECASE,
)
_PARTITION_BEING_WRITTEN = re.compile(r"[^=]+=[-0-9_:T ]+(\.[a-z_]+|~)", re.IGNORECASE)


def is_scratch(name: str, is_folder: bool = False) -> bool:
    """Markers, checksums, and files or folders that are hidden or still being written."""
    if name.startswith((".", "~$", "lost+found")) or (name.startswith("_") and "=" not in name):
        return True
    if not name.lower().endswith(_SCRATCH_SUFFIXES):
        return False
    # event=payment.done is a value like any other, but no date or hour ends in .tmp.
    return not (is_folder and "=" in name) or bool(_PARTITION_BEING_WRITTEN.fullmatch(name))


def note_unfinished(folder: str) -> None:
    name = folder.rpartition("/")[2]
    if _PARTITION_BEING_WRITTEN.fullmatch(name) and is_scratch(name, is_folder=True):
        said = f"Passing over {folder}: it is named like a partition that is being written."
        report([Finding("other-files", said, is_small=True)], ())


def log_files(urls: Sequence[str]) -> tuple[set[str], set[str]]:
    """The logs among a folder's files, and the others that are not plainly about them.

    Vague extensions need kin, or nothing else there.
    """
    names = {url: url.rpartition("/")[2].lower() for url in urls}
    names = {url: name for url, name in names.items() if not _ABOUT_A_LOG.match(name)}
    logs = {url for url, name in names.items() if _SURELY_A_LOG.search(name)}
    logs = logs or {url for url, name in names.items() if _PERHAPS_A_LOG.search(name)}
    kinds = set(map(_vague_kind, (names[url] for url in logs))) - {None}
    logs |= {url for url, name in names.items() if _vague_kind(name) in kinds}
    return logs, names.keys() - logs


def is_perhaps_a_log(url: str) -> bool:
    return bool(_PERHAPS_A_LOG.search(url.rpartition("/")[2].lower()))


def passed_over(urls: Sequence[str]) -> Finding:
    more = f" and {len(urls) - 1:,} more" * (len(urls) > 1)
    said = f"Passing over {min(urls)}{more}: not named like the log's files."
    return Finding(
        "other-files", said, (Remedy("To read such files, name them with a glob"),), is_small=True
    )


def _vague_kind(name: str) -> str | None:
    """The same for a.log, and for b.log.gz and a.log.1, which are its older kin."""
    found = re.search(rf"\.(json|txt|log|dat)([-._][-0-9]+)?(?:{_COMPRESSED})?$", name)
    return found and found[1]


@dataclass(frozen=True)
class Glob:
    """A pattern's parts below its root. A folder that matches brings all that it holds."""

    parts: tuple[str, ...]

    @property
    def names_an_extension(self) -> bool:
        return bool(self.parts and re.search(r"\.[A-Za-z][A-Za-z0-9]*$", self.parts[-1]))

    def matches(self, path: tuple[str, ...], as_folder: bool = False) -> bool:
        """With `as_folder`: whether something under `path` could match."""
        if not self.parts:
            return True
        if not path:
            return as_folder
        rest = Glob(self.parts[1:])
        if self.parts[0] == "**":
            return rest.matches(path, as_folder) or self.matches(path[1:], as_folder)
        return fnmatchcase(path[0], self.parts[0]) and rest.matches(path[1:], as_folder)


def split_glob(source: str) -> tuple[str, Glob]:
    parts = source.split("/")
    first = next(index for index, part in enumerate(parts) if glob.has_magic(part))
    return "/".join(parts[:first]), Glob(tuple(parts[first:]))


def hive_parts(root: str, folder: str) -> list[str]:
    """The folders below the root, after any key=value folders that the root ends in."""
    above, parts = root.split("/"), folder.split("/")
    while above and "=" in above[-1]:
        parts.insert(0, above.pop())
    return parts


def partitions_in(parts: Sequence[str]) -> dict[str, str]:
    pairs = (part.partition("=") for part in parts)
    return {unquote(key): unquote(value) for key, equals, value in pairs if key and equals}


def id_keys(partitions: Iterable[tuple[str, str]]) -> set[str]:
    """The hive columns with some whole number that is no date, whose others are none either."""
    return {key for key, value in partitions if value.isdigit() and not _DATE.fullmatch(value)}


def date_keys(partitions: Sequence[tuple[str, str]]) -> set[str]:
    """The hive columns that only say when the rows were logged."""
    dated = {key for key, _ in _dates("/".join(map("=".join, partitions)), ())}
    calendar = {key for key, _ in partitions if key.lower() in ("year", "month", "day", "hour")}
    return dated | calendar if dated or len(calendar) > 1 else set()


def day_of(partitions: dict[str, str], parts: Sequence[str], ids: Collection[str]) -> int | None:
    """`parts` are the folders that `partitions` came from, with any others among them."""
    keys = {key.lower(): value for key, value in partitions.items()}
    if (day := _day_number(*(keys.get(key, "") for key in ("year", "month", "day")))) is not None:
        return day
    dates = _dates(unquote("/".join(parts)), ids)
    return dates[-1][1] if dates else None


def _dates(folder: str, ids: Collection[str]) -> list[tuple[str, int]]:
    """Each date's key and day. Eight bare digits may be an id, so they yield to a surer date."""
    sure: list[tuple[str, int]] = []
    doubtful: list[tuple[str, int]] = []
    last, end = sure, -1
    for match in _DATE.finditer(folder):
        key = folder[: match.start(1)].rpartition("/")[2].partition("=")[0]
        if (day := _day_number(match[1], match[3], match[4])) is None:
            continue
        if not match[2] and _NAMED_LIKE_AN_ID.search(key):
            continue
        found = sure if match[2] or _NAMED_LIKE_A_DATE.search(key) else doubtful
        # Of two such folders in a row, as in 20260131/20110412, the first is the date.
        follows = found is last and match.start() == end
        if not follows and (found is sure or key not in ids):
            found.append((key, day))
        last, end = found, match.end()
    return sure or doubtful


def _day_number(year: str, month: str, day: str) -> int | None:
    with suppress(ValueError):
        if 1970 <= int(year) < 2200:  # else eight digits are more likely an id
            return (date(int(year), int(month), int(day)) - date(1970, 1, 1)).days
    return None
