"""The parts of a log that tasks are given to read."""

import hashlib
from dataclasses import dataclass, replace

from spectrail.data.sources.files import LogFile, has_changed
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
