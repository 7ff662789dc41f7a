"""`build`: the first build, the nightly build and the resume."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from spectrail.data.sources.files import LogFile, normalise_sources
from spectrail.data.sources.memory import is_table, write_table
from spectrail.errors import InputError
from spectrail.flags import command
from spectrail.options.settings import TABLE
from spectrail.options.table import options_of
from spectrail.runner.messages import call_it_the_table, with_warnings
from spectrail.runner.runner import Runner, open_runner
from spectrail.runner.units import check_unit_events
from spectrail.state.manifest import Store
from spectrail.storage import manifests
from spectrail.storage.layout import fresh_path
from spectrail.storage.remote import refuse_credentials
from spectrail.update.attempts import Attempts
from spectrail.update.request import Request
from spectrail.update.result import BuildResult

Location = str | os.PathLike[str]


@command(options_of("build"))
@with_warnings
def build(
    logs: Location | Sequence[Location] | Any = None, store: Location | None = None, **given: Any
) -> BuildResult:
    """Bring `store` up to date with `logs`, and solve it. The keywords are the command's flags.

        spectrail.build("clicks/", "store/", observation="page", gap="30m")
        result = spectrail.build(store="store/")  # each later night

    `logs` are files, folders, globs or URLs, or an Arrow, pandas or Polars table. A flag left at
    None keeps its saved value. The result is a `BuildResult`. A model that is held back raises
    nothing, so look at its `held_back`.
    """
    if store is None:
        raise InputError("Say where the store is: spectrail.build(logs, store='store/').")
    check_unit_events(given["unit_events"])
    opened = Store(store)
    with (
        open_runner(given["threads"], given["scheduler"], given["client"]) as runner,
        _sources(logs, opened, runner) as (sources, table),
    ):
        if table:
            call_it_the_table(table.url)
        request = Request.of(sources, table, given)
        result = Attempts(opened, request, runner).run(request.dry_run, request.no_solve)
    return replace(result, store=opened.url)


@contextmanager
def _sources(
    logs: Any, store: Store, runner: Runner
) -> Iterator[tuple[tuple[str, ...], LogFile | None]]:
    """The sources, and for a table in memory the file that holds it meanwhile."""
    if not is_table(logs):
        paths = [logs] if isinstance(logs, str | os.PathLike) else [] if logs is None else logs
        if not isinstance(paths, list | tuple) or not all(
            isinstance(p, str | os.PathLike) for p in paths
        ):
            raise InputError(
                f"`logs` must be paths, or an Arrow, pandas or Polars table, not {logs!r:.60}."
            )
        yield tuple(map(refuse_credentials, normalise_sources(paths))), None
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
