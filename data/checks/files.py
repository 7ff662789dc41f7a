"""Files that lie among a log's, but are not named like them."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress

from spectrail.data.formats.lines import Lines
from spectrail.data.read.selection import open_selection
from spectrail.data.sources import paths
from spectrail.data.sources.bytes import faults_of
from spectrail.data.sources.files import LogFile, natural_key
from spectrail.data.values import names
from spectrail.data.values.findings import Finding, Remedy, report
from spectrail.data.values.layout import Layout
from spectrail.errors import BadFileError

log = logging.getLogger("spectrail")

_MOST_KINDS = 50  # of names. With more, files are taken together by their extensions.
_OTHER_FORMATS = (
    r"\.(xls.?|ods|avro|orc|arrow|feather|ipc|xml|xes|pkl|pickle|db|sqlite|7z|rar|tar)$"
)
_FEWEST_RECORDS = 5  # a schema or a summary names each column too, but once or twice


def with_other_logs(
    logs: list[LogFile], others: Sequence[LogFile], layout: Layout
) -> list[LogFile]:
    """The log, with those of `others` whose contents show them to be part of it."""
    if not others or "other-files" in layout.settings.accept:
        return logs
    stems = set(map(_stem, logs))
    series = {_pattern(stem) for stem in stems} - stems  # of those that are numbered
    taken: list[LogFile] = []
    unsure: list[LogFile] = []
    foreign: list[LogFile] = []
    rest: list[LogFile] = []
    for kin in _by_kind(others):
        is_vague = paths.is_perhaps_a_log(kin[0].url)
        # day-4.json after day-3.csv is the next export even if it cannot be read, and is refused.
        is_next = all(_stem(f) not in stems and _pattern(_stem(f)) in series for f in kin)
        tried = dict.fromkeys([kin[0], kin[len(kin) // 2], kin[-1]])
        if (is_vague and is_next) or any(_has_columns(file, layout) for file in tried):
            (taken if is_vague else unsure).extend(kin)
        else:
            (foreign if is_next and _holds_rows(kin[0]) else rest).extend(kin)
    if foreign:
        said = f"{_named(foreign)} goes on with the log's names, in a format that cannot be read."
        remedy = Remedy("Convert it to Parquet, CSV or JSON Lines, or move it away")
        report([Finding("other-files", said, (remedy,))], ())
    if unsure:
        said = f"{_named(unsure)} has the log's columns, but is not named like its files."
        remedy = Remedy("To read it, rename it or name it among the LOGS. Else move it away")
        report([Finding("other-files", said, (remedy,))], ())
    if rest:
        report([paths.passed_over([file.url for file in rest])], ())
    if taken:
        log.info("Reading %s too, which has the log's columns.", _named(taken))
    return sorted([*logs, *taken], key=lambda file: natural_key(file.name))


def _by_kind(files: Sequence[LogFile]) -> list[list[LogFile]]:
    """Files whose names differ only in their numbers, so that few need be opened."""
    bases = [file.name.rpartition("/")[2] for file in files]
    keys = list(map(_pattern, bases))
    if len(set(keys)) > _MOST_KINDS:
        keys = [name.rpartition(".")[2] * ("." in name) for name in bases]
    kinds = defaultdict(list)
    for key, file in zip(keys, files, strict=True):
        kinds[key].append(file)
    return list(kinds.values())


def _stem(file: LogFile) -> str:
    folder, _, name = file.name.rpartition("/")
    return f"{folder}/{name.partition('.')[0]}"


def _pattern(name: str) -> str:
    return re.sub(r"\d+", "#", name)


def _holds_rows(file: LogFile) -> bool:
    """Unlike the chart or the report that may be saved for each day."""
    return bool(re.search(_OTHER_FORMATS, file.name.lower()))


def _has_columns(file: LogFile, layout: Layout) -> bool:
    with suppress(BadFileError), open_selection(file, layout) as selection:
        if selection:  # which a table has with any one of its columns
            return 2 * len(selection.table.bind(layout.columns)) <= len(layout.columns)
    # JSON in a form that cannot be read is not to be passed over either, if it has the log's keys.
    with suppress(BadFileError), faults_of(file):
        head = Lines(file, layout.settings.encoding).head.decode(errors="replace")
        keys = Counter(map(names.key, re.findall(r'"([^"]{1,100})"\s*:', head)))
        wanted = layout.columns or (*layout.observation, *layout.id_columns)
        return all(keys[names.key(name)] >= _FEWEST_RECORDS for name in wanted)
    return False


def _named(files: Sequence[LogFile]) -> str:
    return files[0].url + f" (and {len(files) - 1:,} more)" * (len(files) > 1)
