"""Which files count tonight: those listed, less the window's expired, plus those kept missing."""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from spectrail.data.read.selection import stamped_with_columns
from spectrail.data.sources.files import LogFile
from spectrail.data.values.layout import Layout
from spectrail.errors import BadFileError, InputError
from spectrail.options.settings import Settings
from spectrail.runner.runner import Runner
from spectrail.runner.units import Work, survey
from spectrail.state.catalog import Catalog, KnownFile
from spectrail.workers.task.receipts import Receipt, SpanCounts
from spectrail.workers.task.spans import (
    Days,
    Span,
    Unit,
    fingerprint_of,
    parted_as,
)

_EARLIEST_DAY = -(10**7)  # before any date, so that it stands for a window with no start


class BadFiles(Exception):
    def __init__(self, faults: Sequence[BadFileError]) -> None:
        self.faults = faults


@dataclass(frozen=True, slots=True)
class LiveFile:
    file: LogFile | None  # None if it has vanished and is kept
    known: KnownFile
    groups: Collection[int]  # the row groups that have rows in the window
    cuts: dict[int, Days]  # the days that count, in those that the window cuts


class Inventory:
    def __init__(
        self,
        listed: Sequence[LogFile],
        unreadable: Sequence[LogFile],
        catalog: Catalog,
        layout: Layout,
        settings: Settings,
        until: int | None,
        generation: int,
        runner: Runner,
    ) -> None:
        self._layout, self._generation = layout, generation
        self._sizes: dict[str, Sequence[int]] = {}
        listed = stamped_with_columns(listed, layout)
        self._files = {file.name: file for file in listed}
        self.known: dict[str, KnownFile] = {}
        for file in listed:
            if known := catalog.files.get(file.name):
                file = parted_as(file, known.fingerprint)
                if known.fingerprint == fingerprint_of(file):
                    self._files[file.name], self.known[file.name] = file, known
        if settings.keep_missing:
            self._keep_missing(catalog, unreadable)
        self.window = self._window(settings.window_days, until, runner)
        wanted = [f for f in self._files.values() if f.day is None or self._days_in((f.day, f.day))]
        self._survey([file for file in wanted if file.name not in self.known], runner)
        self.live: dict[str, LiveFile] = {}
        self.too_new: list[str] = []  # vanished files that the window ends before
        for name in [*self._files, *(name for name in self.known if name not in self._files)]:
            if (known := self.known.get(name)) and (live := self._live(name, known)):
                self.live[name] = live
            elif known and known.day is not None:
                del self.known[name]  # its folder says again that it has expired
                if name not in self._files and self.window and known.day > self.window[1]:
                    self.too_new.append(name)

    @property
    def missing(self) -> list[str]:
        return [name for name, live in self.live.items() if live.file is None]

    def forget(self, names: Sequence[str]) -> None:
        for name in names:
            del self.live[name], self.known[name]

    def holds(self, span: SpanCounts) -> bool:
        """Whether these rows are still part of the log, exactly as they were read."""
        live = self.live.get(span.name)
        if not live or live.known.fingerprint != span.fingerprint:
            return False
        days = span.days and tuple(span.days)
        if len(live.groups) == live.known.groups and not live.cuts:
            return days is None
        groups = range(span.first, span.stop)
        return all(group in live.groups and live.cuts.get(group) == days for group in groups)

    def is_expiring(self, known: KnownFile) -> bool:
        """Whether the window leaves out some or all of a file."""
        days = known.days if known.day is None else (known.day, known.day)
        return days is not None and self._days_in(days) != days

    def has_expired(self, known: KnownFile) -> bool:
        """Whether it leaves out all of it."""
        days = known.days if known.day is None else (known.day, known.day)
        return days is not None and not self._days_in(days)

    def work(self, covered: dict[str, set[int]], runner: Runner) -> list[Work]:
        """The runs of row groups that no unit covers."""
        wanted = [
            live
            for name, live in self.live.items()
            if live.file and len(covered.get(name, ())) < len(live.groups)
        ]
        self._survey([x.file for x in wanted if x.file and x.file.name not in self._sizes], runner)
        work: list[Work] = []
        for live in wanted:
            assert live.file
            file, done = live.file, covered.get(live.file.name, ())
            left = enumerate(group for group in live.groups if group not in done)
            marked = (
                (g, (g - place, live.cuts.get(g), self._cohort(live, g))) for place, g in left
            )
            for (_, days, cohort), run in groupby(marked, key=lambda each: each[1]):
                first, *rest = (group for group, _ in run)
                stop = first + 1 + len(rest)
                span = Span(file, first, stop, days, cohort)
                work.append((span, self._sizes[file.name][first:stop]))
        return work

    def unit_of(self, receipt: Receipt) -> Unit | None:
        """The same rows, to be read again; None if a file has vanished."""
        files = [self.live[span.name] for span in receipt.spans]
        spans = [
            Span(live.file, span.first, span.stop, live.cuts.get(span.first))
            for live, span in zip(files, receipt.spans, strict=True)
            if live.file
        ]
        return Unit(tuple(spans), receipt.events) if len(spans) == len(files) else None

    def _keep_missing(self, catalog: Catalog, unreadable: Sequence[LogFile]) -> None:
        present = [*self._files.values(), *unreadable]
        days = {file.day for file in present}
        if days == {None}:
            raise InputError(
                f"--keep-missing keeps date partitions, but {present[0].url} lies in none, so an "
                "expired file could not be told from a compacted one. Put the files in folders "
                "such as date=2026-01-31, or give --no-keep-missing."
            )
        # A day that is being rewritten stays as it was until all its files can be read.
        rewritten = {known.day for name, known in catalog.files.items() if name not in self.known}
        waiting = {file.day for file in unreadable} & rewritten - {None}
        self._files = {name: f for name, f in self._files.items() if f.day not in waiting}
        mirrored = days - waiting | {None}
        self.known = {name: known for name, known in self.known.items() if name in self._files}
        self.known |= {name: k for name, k in catalog.files.items() if k.day not in mirrored}

    def _window(self, length: int | None, until: int | None, runner: Runner) -> Days | None:
        if length is None and until is None:
            return None
        today = int(time.time() // 86_400)
        undated = [file for file in self._files.values() if file.day is None]
        if undated and self._layout.order_kind != "time":
            raise InputError(
                f"--window and --until need dates, but {undated[0].url} lies in no date partition "
                "and the log is not ordered by a time. Put the files in folders such as "
                "date=2026-01-31, or give --order with a column of timestamps."
            )
        self._survey([file for file in undated if not self._has_days(file.name)], runner, today)
        if until is None:
            days = [file.day for file in self._files.values()]
            days += [k.newest if k.day is None else k.day for k in self.known.values()]
            until = max((day for day in days if day is not None and day <= today), default=today)
        return _EARLIEST_DAY if length is None else until - length + 1, until

    def _has_days(self, name: str) -> bool:
        known = self.known.get(name)
        if not known or not known.groups:
            return known is not None
        is_past = known.days and known.days[1] == known.newest
        return bool(is_past and (known.groups == 1 or known.group_days))

    def _days_in(self, days: Days) -> Days | None:
        """The part of these days that the window keeps."""
        first, last = self.window or days
        first, last = max(first, days[0]), min(last, days[1])
        return (first, last) if first <= last else None

    def _live(self, name: str, known: KnownFile) -> LiveFile | None:
        days = known.days if known.day is None else (known.day, known.day)
        kept = days and self._days_in(days)
        if days and not kept:
            return None
        if not days or kept == days:
            return LiveFile(self._files.get(name), known, range(known.groups), {})
        whole = known.group_days or [days]
        parts = {group: part for group, each in enumerate(whole) if (part := self._days_in(each))}
        cuts = {group: part for group, part in parts.items() if part != whole[group]}
        return LiveFile(self._files.get(name), known, parts.keys(), cuts) if parts else None

    def _cohort(self, live: LiveFile, group: int) -> tuple:
        """Row groups share a unit only if the window's edges will reach them on the same night."""
        known = live.known
        if not self.window or not known.days:
            return ()
        first, last = known.group_days[group] if known.group_days else known.days
        start, end = self.window
        leaves = (max(first, start), last > max(first, start)) if start > _EARLIEST_DAY else ()
        return *leaves, last > end

    def _survey(self, files: Sequence[LogFile], runner: Runner, today: int | None = None) -> None:
        rows_are_ids = self._layout.is_list and self._layout.episode is None
        new_files = (file for file in files if file.name not in self.known and not rows_are_ids)
        found = survey(files, self._layout, runner, today, new_files)
        if faults := [each for each in found if isinstance(each, BadFileError)]:
            raise BadFiles(faults)
        for file, facts in zip(files, found, strict=True):
            assert not isinstance(facts, BadFileError)
            if facts.parts > 1:
                file = self._files[file.name] = replace(file, parts=facts.parts)
            self._sizes[file.name] = facts.sizes
            new = KnownFile(fingerprint_of(file), len(facts.sizes), self._generation, file.day)
            known = self.known.setdefault(file.name, new)
            if today is not None:
                self.known[file.name] = known._replace(
                    days=facts.days, newest=facts.newest, group_days=facts.group_days
                )
