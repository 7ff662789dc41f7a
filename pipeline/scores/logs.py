"""Getting a log ready for a model: its files, its columns, and its episodes brought together."""

import logging
import os
import secrets
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from spectrail.data.checks.files import with_other_logs
from spectrail.data.checks.preview import Part
from spectrail.data.sources.files import LogFile, list_logs
from spectrail.data.sources.memory import is_table, write_table
from spectrail.errors import BadFileError, InputError, SpectrailError
from spectrail.runner.messages import call_it_the_table
from spectrail.runner.regroup import regrouped
from spectrail.runner.runner import Runner, open_runner
from spectrail.runner.units import MOST_UNIT_EVENTS, cut_units, survey
from spectrail.scores.checks import Checks
from spectrail.scores.flags import LogFlags, read_settings, solved
from spectrail.storage.objects import absolute, open_objects
from spectrail.storage.permissions import OPEN, mode_after
from spectrail.storage.remote import refuse_credentials
from spectrail.workers.families.registry import FAMILIES
from spectrail.workers.families.sequence.outcomes import Target
from spectrail.workers.ingest.suspicions import Suspicions, look_at_spill
from spectrail.workers.scores.parts import Asked, Work
from spectrail.workers.scores.sources import PROBE, Logged, Spilled, spill_unit
from spectrail.workers.scores.totals import Totals
from spectrail.workers.spill.probe import UnitRanges
from spectrail.workers.spill.ranges import key_ranges
from spectrail.workers.task.job import Place
from spectrail.workers.task.spans import Span

logger = logging.getLogger("spectrail")

Result = TypeVar("Result")

SPILL_PREFIX = "_sorting-"  # readers of a folder of Parquet pass over it
UNIT_EVENTS = 1_000_000  # small, since a model takes far longer over an event than a sketch does
MOST_UNITS = 20_000  # beyond these, units grow instead, so that the graph of tasks stays small
MOST_RANGES = 64  # of ids, unless there are many threads; each reads a little of every spill


@dataclass(frozen=True)
class Prepared:
    """A log as sources that hold whole episodes or rows, and can be worked on apart."""

    work: Work
    checks: Checks
    runner: Runner
    files: list[LogFile]
    sources: Sequence[Any]
    weights: list[int]  # about how many events each source holds
    nulls: int = 0  # rows dropped while the sources were made
    text_ids: bool = False
    log_end: int | None = None  # the greatest order key, if the log was sorted
    mode: int = OPEN  # the most that what is written of it may allow

    def check(self, parts: Sequence[Totals]) -> Totals:
        """Sum up what the tasks counted, and say what the user should know of it."""
        totals = Totals.sum([Totals(nulls=self.nulls), *parts])
        if not totals.events and not totals.episodes:
            kept = " that pass --where" * bool(self.work.layout.settings.where)
            raise InputError(f"{self.files[0].url} and the rest of the log hold no events{kept}.")
        if totals.counts:  # else the log was read, and checked, while it was being sorted
            self.checks.after_reading(totals.counts, Suspicions())
        self.checks.after_scoring(totals)
        return totals


def apply_to_log(
    model: Any,
    logs: Any,
    flags: LogFlags,
    use: Callable[[Prepared], Result],
    out: str | None = None,
    top: int | None = None,
    target: Target | None = None,
) -> tuple[Result, list[dict[str, str]]]:
    """What `use` makes of the prepared log, and the files that were skipped."""
    with (
        tempfile.TemporaryDirectory(prefix="spectrail-", ignore_cleanup_errors=True) as temporary,
        open_runner(flags.threads, flags.scheduler, flags.client) as runner,
    ):
        others: list[LogFile] = []
        files = _files(logs, temporary, out, others)
        runner.check_sees(files[0].url)
        contents = model.contents
        own = contents.predictor, contents.coder, contents.layout, contents.info["settings"]
        asked = Asked(
            *own,
            files,
            read_settings(model, flags),
            flags,
            out is not None,
            top,
            solved(runner, target),
        )
        skipped: list[dict[str, str]] = []
        asked, work = _work(model.family, asked)
        files = with_other_logs(files, others, work.layout)
        while True:
            sizes = _sizes(files, work, runner, flags, skipped)
            parts = [Part(file, range(len(groups))) for file, groups in sizes.items()]
            per_file = flags.ids_per_file
            per_file = asked.own_settings.get("ids_per_file") if per_file is None else per_file
            # The layout names the model's columns as if flags had, and so as if they were sure.
            shown = replace(
                work.layout.settings, episode=asked.read.episode, order=asked.read.order
            )
            checks = Checks(replace(work.layout, settings=shown), parts, per_file, asked.writes)
            if not (settled := checks.before_reading()):
                break
            asked = replace(asked, read=replace(asked.read, **settled))
            work = FAMILIES[model.family].work(asked)
        # A temporary folder is often small, or in memory, and a cluster's workers cannot see it.
        scratch = absolute(flags.scratch) if flags.scratch else out or temporary
        follows_logs = not is_table(logs) and flags.permissions != "umask"
        sources = [file.url for file in files] if follows_logs else []
        mode, sorting = mode_after(sources, out or temporary), mode_after(sources, scratch)
        while sizes:
            try:
                with _prepared(
                    work, checks, runner, sizes, flags.unit_events, scratch, sorting
                ) as prepared:
                    return use(replace(prepared, mode=mode)), skipped
            except BadFileError as error:  # some of its rows may have been used, so start again
                left = {file: groups for file, groups in sizes.items() if file.url != error.url}
                if len(left) == len(sizes):
                    raise
                _skip(error, flags, skipped)
                sizes = left
        raise InputError(f"No file of the log can be read: {skipped[0]['cause']}")


def _work(family: str, asked: Asked) -> tuple[Asked, Work]:
    """What the model's own log settled holds for this one too, if it has those columns."""
    try:
        return asked, FAMILIES[family].work(asked)
    except InputError:
        if not asked.read.settled:
            raise
    return _work(family, replace(asked, read=asked.read.unsettled))


def _sizes(
    files: list[LogFile], work: Work, runner: Runner, flags: LogFlags, skipped: list[dict[str, str]]
) -> dict[LogFile, Sequence[int]]:
    """The events in each row group of each file that can be read."""
    files = [file for file in files if all(file.url != each["file"] for each in skipped)]
    per_file = work.grouping is not None and work.grouping.ids_per_file
    shows_rows = work.layout.episode is None or per_file
    footers = survey(files, work.layout, runner, may_cut=() if shows_rows else files)
    sizes = {}
    for file, found in zip(files, footers, strict=True):
        if isinstance(found, BadFileError):
            _skip(found, flags, skipped)
        else:
            sizes[replace(file, parts=found.parts)] = found.sizes
    return sizes


def as_sources(logs: Any) -> list[str]:
    """The paths and URLs that `logs` names; none for a table in memory."""
    if is_table(logs):
        return []
    sources = list(logs) if isinstance(logs, list | tuple) else [logs]
    if not sources or not all(isinstance(source, str | os.PathLike) for source in sources):
        raise InputError("`logs` must be a path, a glob or a URL, a list of them, or a table.")
    return [refuse_credentials(os.fspath(source)) for source in sources]


def _files(logs: Any, temporary: str, out: str | None, others: list[LogFile]) -> list[LogFile]:
    if is_table(logs):
        file = write_table(logs, temporary)
        call_it_the_table(file.url)
        return [file]
    return list_logs(as_sources(logs), exclude=[out] if out else [], others=others)


def _skip(error: BadFileError, flags: LogFlags, skipped: list[dict[str, str]]) -> None:
    if not flags.skip_bad_files:
        raise error
    logger.warning("Skipping %s", error)
    skipped.append({"file": error.url, "cause": error.cause})


@contextmanager
def _prepared(
    work: Work,
    checks: Checks,
    runner: Runner,
    sizes: dict[LogFile, Sequence[int]],
    unit_events: int | None,
    scratch: str,
    mode: int,
) -> Iterator[Prepared]:
    files, events = list(sizes), sum(map(sum, sizes.values()))
    numbers = {file: number for number, file in enumerate(files)}
    task_events = UNIT_EVENTS // max(len(work.layout.columns) // 4, 1)
    if unit_events is None and work.grouping is None:
        unit_events = max(task_events, events // MOST_UNITS)
    whole = [(Span(file, 0, len(groups)), groups) for file, groups in sizes.items()]
    sorters = min(events // task_events + 1, 8)
    sorters = sorters // 4 * 4 or sorters  # in fours, so that two or four cores end together
    units = cut_units(whole, unit_events or min(events // sorters + 1, MOST_UNIT_EVENTS))
    logged = [Logged(unit.spans, [numbers[span.file] for span in unit.spans]) for unit in units]
    weights = [unit.events for unit in units]
    if work.grouping is None or not units:
        yield Prepared(work, checks, runner, files, logged, weights)
        return
    folder = f"{SPILL_PREFIX}{secrets.token_hex(4)}"
    objects, spill = open_objects(scratch), Place(f"{scratch}/{folder}", 0)
    try:
        open_objects(spill.store, mode).put(PROBE, b"")  # the spills take its folder's mode
        done = runner.map(
            spill_unit, logged, work.grouping, spill, label="Sorting", weights=weights
        )
        receipts, totals = [each for each, _ in done], Totals.sum(each for _, each in done)
        # Large ranges, whose episodes share more work, in as few rounds as keep every thread busy.
        rounds = -(-events // (runner.threads * task_events * 5 // 4))
        tasks = min(rounds * runner.threads, 1 + 2 * events // task_events)
        tasks = min(max(tasks, 1), max(MOST_RANGES, 4 * runner.threads))
        ranges = key_ranges([(unit, unit.spilled) for unit in receipts], tasks)
        log_end = max((unit.orders[1] for unit in receipts if unit.orders), default=None)
        weights = [events // len(ranges) + 1 for _ in ranges]
        with regrouped(receipts, spill, runner) as groups:
            saved = UnitRanges.of(groups)
            noticed = runner.map(look_at_spill, ranges, saved, spill, work.layout)
            checks.after_reading(totals.counts, Suspicions.sum(noticed))
            sources = [Spilled(keys, saved, spill, log_end) for keys in ranges]
            yield Prepared(
                work,
                checks,
                runner,
                files,
                sources,
                weights,
                totals.nulls,
                totals.text_ids > 0,
                log_end,
            )
    finally:
        with suppress(SpectrailError):
            objects.delete([entry.key for entry in objects.list(folder)])
