"""Reading the lists that --exclude names, and finding the units that a changed list outdates."""

import glob
import logging
import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from spectrail.data.formats.table import Table, in_column, open_table
from spectrail.data.read.batches import ids_of
from spectrail.data.read.excluded import Excluded, row_keys
from spectrail.data.read.selection import Selected
from spectrail.data.sources.files import LogFile, NoLogsError, list_logs
from spectrail.data.values import arrays, ids, names, typed
from spectrail.data.values.findings import Finding, Remedy, report
from spectrail.data.values.layout import Layout, ReadSettings
from spectrail.errors import BadFileError, InputError, UnreadableError
from spectrail.options.settings import Settings
from spectrail.runner.runner import Runner, in_batches
from spectrail.state.catalog import Catalog
from spectrail.workers.ingest.exclusions import Ids, outdated
from spectrail.workers.task.job import Place

log = logging.getLogger("spectrail")

MOST_IDS = 20_000_000  # each takes 16 bytes in the client and in every worker


def lists_of(settings: Settings) -> list[LogFile]:
    files = []
    for source in settings.exclude:
        try:
            files += list_logs([source])
        except NoLogsError as error:
            if not (glob.has_magic(source) or os.path.isdir(source)):
                raise InputError(f"--exclude: {error} To drop it, give --exclude none.") from None
            log.warning("--exclude %s has no files, so it leaves nothing out.", source)
    return files


def read_excluded(
    lists: Sequence[LogFile], layout: Layout, per_file: bool, log_names: Collection[str]
) -> Excluded | None:
    if lists and layout.episode is None and not layout.is_list:
        raise InputError("--exclude names episodes, but the log has no ids. Give --episode COL.")
    by_file, parts, count = _by_ending(log_names) if lists else {}, [], 0
    for file in lists:
        try:
            with open_table(file, ["episode", "file", "row"], ReadSettings()) as table:
                for part in _ids_in(table, file, layout, per_file, by_file):
                    parts.append(part)
                    if (count := count + len(part[0])) > MOST_IDS:
                        raise UnreadableError(
                            f"it brings the list past {MOST_IDS:,} episodes, which is the limit. "
                            "Remove old lists, or filter the log with --where"
                        )
        except BadFileError as error:  # which --skip-bad-files must not pass over
            raise InputError(f"--exclude: {error}") from None
    return Excluded.of(parts, per_file) if count else None


def outdated_units(
    catalog: Catalog, damaged: Collection[str], layout: Layout, place: Place, runner: Runner
) -> dict[str, bool]:
    if catalog.excluded == layout.excluded_digest:
        return {}
    refs = [unit.ref for unit in catalog.units if unit.ref.path not in damaged]
    found = runner.map(outdated, in_batches(refs, runner.threads, least=16, most=64), place, layout)
    return {path: holds for batch in found for path, holds in batch.items()}


def _ids_in(
    table: Table, file: LogFile, layout: Layout, per_file: bool, by_file: dict[str, list[str]]
) -> Iterator[Ids]:
    if table.source.is_empty:
        return
    own = "row" if layout.episode is None else "episode"
    as_logged = bool(table.bind([own]) and layout.episode and not table.bind(layout.id_columns))
    wanted = [*(layout.id_columns if as_logged else [own]), *["file"] * (per_file or own == "row")]
    if missing := table.bind(wanted):
        raise UnreadableError(
            f"it has no column {missing[0]!r}, only {names.listed(table.names)}. Episodes of this "
            f"log go by {' and '.join(map(repr, wanted))}, as in the output of `spectrail score`"
        )
    table.bind(["flagged"])
    for rows, columns in table.chunks([*wanted, "flagged"]):
        if pc.any(pc.equal(pc.utf8_lower(_texts(columns["flagged"])), "false")).as_py():
            said = (
                f"--exclude would leave out every episode in {file.url}, even those whose "
                "`flagged` is false."
            )
            remedy = Remedy("`score --flagged-only` writes just the others")
            report([Finding("unflagged", said, (remedy,))], layout.settings.accept)
        with in_column(wanted[0]):
            logged = ids_of(Selected(rows, columns, None), layout) if as_logged else columns[own]
            logged = typed.to_ids(arrays.plain(logged))
        if "file" not in wanted:
            yield ids.id_keys(logged.drop_null())
            continue
        files = _texts(columns["file"])
        for given in files.drop_null().unique().to_pylist():
            key, check = ids.id_keys(logged.filter(pc.equal(files, given)).drop_null())
            if own == "row" and (check.any() or (key < 0).any()):
                raise UnreadableError("its column 'row' must hold row numbers, from 0")
            for name in _files_called(given, by_file):
                yield (
                    row_keys(key, name)
                    if own == "row"
                    else ids.salted(key, check, ids.file_salt(name))
                )


def _texts(column: pa.Array) -> pa.Array:
    return arrays.decoded(arrays.plain(column)).cast(pa.string())


def _by_ending(log_names: Collection[str]) -> dict[str, list[str]]:
    """A score names its file from the folder that was scored, which may lie within the log."""
    found = defaultdict(list)
    for name in log_names:
        parts = name.split("/")
        for first in range(len(parts)):
            found["/".join(parts[first:])].append(name)
    return found


def _files_called(given: str, by_file: dict[str, list[str]]) -> list[str]:
    found = by_file.get(given, [])
    if given in found:
        return [given]
    if len(found) > 1:
        raise UnreadableError(
            f"its file {given!r} could be {found[0]} or {found[1]}. Give the column 'file' the "
            "names from the top of the log"
        )
    return found
