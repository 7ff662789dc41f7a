"""The parts of a log that tasks are given to read, and what the files' footers say of them."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from spectrail.data.read import batches as reading
from spectrail.data.read.selection import open_selection
from spectrail.data.sources.files import LogFile, has_changed
from spectrail.data.values.layout import Layout
from spectrail.data.values.times import DAY
from spectrail.errors import BadFileError

Days = tuple[int, int]  # the first and the last, counted from 1970
_OF_A_SNAPSHOT = "t"


class ChangedFileError(BadFileError):
    """A file was rewritten or removed between its listing and the end of its reading."""


@dataclass(frozen=True, slots=True)
class Span:
    """A run of one file's row groups."""

    file: LogFile
    first: int
    stop: int
    days: Days | None = None  # only rows of these days count, if the window cuts the row groups
    cohort: tuple = ()  # the window reaches the spans of one cohort on the same night

    @property
    def groups(self) -> range:
        return range(self.first, self.stop)

    @property
    def fingerprint(self) -> str:
        return fingerprint_of(self.file)


@dataclass(frozen=True, slots=True)
class Unit:
    """What one task reads, and the most that is lost when it dies."""

    spans: tuple[Span, ...]
    events: int  # by the footers


def fingerprint_of(file: LogFile) -> str:
    """Differs whenever a file of this name may hold other rows, or number its parts otherwise."""
    facts = f"{file.size} {file.stamp} {file.partitions!a} {file.day}"
    digest = _OF_A_SNAPSHOT * bool(file.in_table) + hashlib.sha256(facts.encode()).hexdigest()[:16]
    return f"{digest}/{file.parts}" if file.parts > 1 else digest


def parted_as(file: LogFile, fingerprint: str) -> LogFile:
    """A file keeps the parts that it was first read in, so that its units stay right."""
    parts = fingerprint.partition("/")[2]
    return replace(file, parts=int(parts)) if parts else file


def check_unchanged(file: LogFile) -> None:
    if has_changed(file):
        raise ChangedFileError(
            file.url, "it changed while it was being read. Run again once it is complete."
        )


@dataclass(frozen=True, slots=True)
class Footer:
    sizes: Sequence[int]  # events in each row group
    days: Days | None = None  # of the order column's timestamps, if they were asked for
    newest: int | None = None  # the last of those days that was not in the future
    group_days: tuple[Days, ...] = ()  # of each row group, if the file has several
    parts: int = 1  # as in a LogFile


def survey_files(
    files: Sequence[LogFile], layout: Layout, today: int | None, cut: Collection[str] = ()
) -> list[Footer | BadFileError]:
    """Given `today`, also find the days of the files that lie in no date partition.

    The files that `cut` names are cut into parts, if they are large text files and that is safe.
    """
    surveys: list[Footer | BadFileError] = []
    for file in files:
        try:
            parted = _in_parts(file, layout) if file.name in cut else file
            surveys.append(replace(_survey(parted, layout, today), parts=parted.parts))
        except BadFileError as fault:
            surveys.append(fault)
    return surveys


def _in_parts(file: LogFile, layout: Layout) -> LogFile:
    with open_selection(file, layout) as selection:
        return replace(file, parts=selection.table.source.safe_parts() if selection else 1)


def _survey(file: LogFile, layout: Layout, today: int | None) -> Footer:
    sizes = reading.group_sizes(file, layout)
    if today is None or file.day is not None:
        return Footer(sizes)
    with open_selection(file, layout) as selection:
        found = [selection.days_of(group) for group in range(len(sizes))] if selection else []
    if not (dated := [days for days in found if days]):
        return Footer(sizes)
    days = min(first for first, _ in dated), max(last for _, last in dated)
    newest = days[1] if days[1] <= today else _newest_day(file, layout, days[0], today)
    # A row group with no times comes and goes with its file.
    return Footer(sizes, days, newest, tuple(each or days for each in found) * (len(found) > 1))


def _newest_day(file: LogFile, layout: Layout, first: int, today: int) -> int | None:
    """A single wrong clock must not drag the window into the future."""
    if first > today:
        return None
    if layout.observation:
        batches = reading.read_events(file, layout, days=(first, today))
        orders = (batch.order for batch in batches if batch.order is not None)
        return max((int(order.max()) // DAY for order in orders if len(order)), default=None)
    while first < today:  # table rows come without their times, so bisect
        middle = (first + today + 1) // 2
        if any(map(len, reading.read_rows(file, layout, days=(middle, today)))):
            first = middle
        else:
            today = middle - 1
    return first
