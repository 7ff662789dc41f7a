"""`build`: the first build, the nightly build and the resume."""

import logging
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from datetime import date
from pathlib import Path
from typing import Any

from spectrail.data.files import LogFile, normalise_sources
from spectrail.data.memory import is_table, write_table
from spectrail.data.times import parse_day
from spectrail.errors import BadFileError, DamagedError, InputError, SpectrailError
from spectrail.inspecting import summary
from spectrail.inventory import BadFiles
from spectrail.mirroring import Tally
from spectrail.planning import check_unit_events
from spectrail.request import Request
from spectrail.running import Runner, open_runner
from spectrail.settings import SAVED_FLAGS, TABLE
from spectrail.state import Manifest, Overtaken, Store
from spectrail.storage import manifests
from spectrail.storage.layout import fresh_path
from spectrail.updating import Update
from spectrail.versions import add_version, run_solver
from spectrail.workers.spans import ChangedFileError

log = logging.getLogger("spectrail")

Location = str | os.PathLike[str]
_TRIES_ON_A_CHANGING_FILE = 3


@dataclass(frozen=True)
class BuildResult:
    """What `spectrail build --json` prints. Losses are held-out nats per event or per row."""

    family: str
    served_version: int | None = None
    latest_version: int | None = None
    held_back: str | None = None  # the reason; the command then exits with 3
    files: int = 0
    events: int = 0
    episodes: int = 0
    nulls: int = 0
    unknown_share: float = 0.0
    skipped_files: Sequence[str] = ()
    digest: str | None = None
    sketch: str | None = None
    events_read: int = 0
    events_resumed: int = 0  # taken from the receipts of an interrupted build
    events_removed: int = 0
    seconds: dict[str, float] | None = None
    rebased: str | None = None  # the reason
    solved: bool = False  # this run made the latest version
    loss: float | None = None
    baseline_loss: float | None = None
    drift: dict[str, Any] | None = None
    plan: dict[str, Any] | None = None  # of a dry run

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def build(
    logs: Location | Sequence[Location] | Any = None,
    store: Location | None = None,
    *,
    episode: str | None = None,
    order: str | None = None,
    observation: str | Sequence[str] | None = None,
    action: str | None = None,
    action_timing: str | None = None,
    date_format: str | None = None,
    encoding: str | None = None,
    where: str | Sequence[str] | None = None,
    gap: str | None = None,
    bins: int | None = None,
    ids_per_file: bool | None = None,
    max_symbols: int | None = None,
    ends: str | None = None,
    family: str | None = None,
    projection: str | None = None,
    dim: int | None = None,
    max_test_length: int | None = None,
    seed: int | None = None,
    columns: str | Sequence[str] | None = None,
    tree: Location | None = None,
    method: str | None = None,
    rank: int | None = None,
    effort: str | None = None,
    window: str | None = None,
    keep_missing: bool | None = None,
    rebase: str | None = None,
    basis_from: Location | None = None,
    until: str | date | None = None,
    allow_shrink: bool = False,
    skip_bad_files: bool = False,
    replace_logs: bool = False,
    dry_run: bool = False,
    no_solve: bool = False,
    unit_events: int | None = None,
    threads: int | None = None,
    scheduler: str | None = None,
    client: Any = None,
) -> BuildResult:
    """Bring `store` up to date with `logs`, and solve it. The keywords are the command's flags.

    `logs` are files, folders, globs or URLs, or an Arrow, pandas or Polars table. A flag left at
    None keeps its saved value. A model that is held back raises nothing: see `held_back`.
    """
    arguments = locals()
    if store is None:
        raise InputError("Say where the store is: spectrail.build(logs, store='store/').")
    flags = {name: arguments[name] for name in SAVED_FLAGS}
    flags["rebase"] = None if rebase == "now" else rebase
    check_unit_events(unit_events)
    opened = Store(store)
    with (
        open_runner(threads, scheduler, client) as runner,
        _sources(logs, opened, runner) as (sources, table),
    ):
        day = None if until is None else parse_day(str(until))
        request = Request(
            sources,
            table,
            flags,
            rebase == "now",
            day,
            allow_shrink,
            skip_bad_files,
            replace_logs,
            unit_events,
        )
        return _Build(opened, request, runner).run(dry_run, no_solve)


class _Build:
    """Attempts, until one is not overtaken and meets no fault that it can work round."""

    def __init__(self, store: Store, request: Request, runner: Runner) -> None:
        self._store, self._request, self._runner = store, request, runner
        self._tally = Tally()
        self._skipped: list[str] = []
        self._check_everything = False
        self._changes_met = 0
        self._rebased: str | None = None
        self._number = 0  # of the manifest that the attempt stands on

    def run(self, dry_run: bool, no_solve: bool) -> BuildResult:
        while True:
            self._number = manifests.newest_number(self._store.objects)
            try:
                return self._attempt(dry_run, no_solve)
            except Overtaken:
                log.info("Another build committed first; going on from its result.")
            except BadFiles as bad:
                self._skip(bad.faults)
            except BadFileError as fault:
                self._skip([fault])
            except InputError:
                raise
            except SpectrailError as error:
                if manifests.newest_number(self._store.objects) != self._number:
                    continue  # `clean` may have deleted what the attempt stood on
                if self._check_everything or not isinstance(error, DamagedError):
                    raise
                self._check_everything = True

    def _attempt(self, dry_run: bool, no_solve: bool) -> BuildResult:
        store, tally = self._store, self._tally
        with tally.timing("sketch"):
            update = Update(
                store, self._request, self._runner, tally, self._skipped, self._check_everything
            )
        if dry_run:
            plan = update.preview()
            plan["solve"] &= not no_solve
            return replace(self._result(update.before, update.settings.family), plan=plan)
        manifest, catalog = update.run()
        self._number, self._rebased = manifest.number, update.rebased or self._rebased
        self._request = replace(self._request, rebase_now=False)  # it is done, and saved
        if no_solve or manifest.is_solved:
            return self._result(manifest, update.settings.family)
        with tally.timing("solve"):
            solved = run_solver(
                store, manifest, catalog, update.settings, self._runner, judged=True
            )
            manifest = add_version(
                store, manifest, update.settings, solved, by_build=True, serve=True
            )
        assert manifest.latest
        result = self._result(manifest, update.settings.family)
        return replace(result, solved=True, drift=manifest.latest.drift)

    def _skip(self, faults: Sequence[BadFileError]) -> None:
        if (
            isinstance(faults[0], ChangedFileError)
            and self._changes_met < _TRIES_ON_A_CHANGING_FILE
        ):
            self._changes_met += 1
            log.info("%s changed while it was being read; listing the log again.", faults[0].url)
            return
        if not self._request.skip_bad_files or faults[0].url in self._skipped:
            others = f" {len(faults) - 1:,} other files cannot be read either." * (len(faults) > 1)
            advice = "Finished work is kept, and --skip-bad-files goes on without unreadable files."
            raise BadFileError(faults[0].url, f"{faults[0].cause}{others}\n{advice}") from None
        for fault in faults:
            log.warning("Skipped, to be tried again next time: %s", fault)
            self._skipped.append(fault.url)

    def _result(self, manifest: Manifest | None, family: str) -> BuildResult:
        tally, latest = self._tally, manifest and manifest.latest
        return BuildResult(
            **(summary(manifest) if manifest else {"family": family}),
            events_read=tally.events_read,
            events_resumed=tally.events_resumed,
            events_removed=tally.events_removed,
            seconds={stage: round(seconds, 4) for stage, seconds in tally.seconds.items()},
            rebased=self._rebased,
            loss=latest.loss if latest else None,
            baseline_loss=latest.baseline_loss if latest else None,
        )


@contextmanager
def _sources(
    logs: Any, store: Store, runner: Runner
) -> Iterator[tuple[tuple[str, ...], LogFile | None]]:
    """The sources, and for a table in memory the file that holds it meanwhile."""
    if not is_table(logs):
        paths = [logs] if isinstance(logs, str | os.PathLike) else logs or []
        if not isinstance(paths, list | tuple) or not all(
            isinstance(p, str | os.PathLike) for p in paths
        ):
            raise InputError(
                f"`logs` must be paths, or an Arrow, pandas or Polars table, not {logs!r:.60}."
            )
        yield normalise_sources(paths), None
        return
    with tempfile.TemporaryDirectory(prefix="spectrail-") as folder:
        table = write_table(logs, folder)
        if runner.is_local:
            yield (TABLE,), table
            return
        # Other machines see only the store. No manifest has this number yet, so `clean` waits.
        generation = manifests.newest_number(store.objects) + 1
        key = f"{fresh_path(generation, 'table')}/table.parquet"
        store.objects.put(key, Path(table.url).read_bytes())
        try:
            yield (TABLE,), replace(table, url=f"{store.url}/{key}")
        finally:
            store.objects.delete([key])
