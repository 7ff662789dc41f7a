"""Cutting a log into units: small files are batched, large ones split, and days never mixed."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from spectrail.data.formats import lines
from spectrail.data.sources.files import LogFile
from spectrail.data.values.layout import Layout
from spectrail.errors import BadFileError, InputError
from spectrail.runner.runner import Runner, in_batches
from spectrail.workers.task.spans import Footer, Span, Unit, survey_files

FEWEST_UNIT_EVENTS = 4_000_000  # with fewer, storing a unit's sums costs more than reading it
MOST_UNIT_EVENTS = 64_000_000  # the most that a crash loses, and a changed file makes us read again
# Beyond one machine's few cores, each worker gets up to so many units, so that a slow one holds up
# the rest for less long. But not if that would leave the units with much under this many events.
MOST_ROUNDS, AMPLE_UNIT_EVENTS = 4, 16_000_000
FEW_WORKERS = 4  # these many or fewer get the same cuts
USUAL_WORKERS = 16  # that work is cut for, if its result could follow the cuts
MOST_UNIT_PARTS = 4  # of text files, which take far longer to read than their events suggest
MOST_UNIT_FILES = 2_000  # tiny files cost by their number, and a crash loses a whole unit

Work = tuple[Span, Sequence[int]]  # and the events in each of the span's row groups


def survey(
    files: Sequence[LogFile],
    layout: Layout,
    runner: Runner,
    today: int | None = None,
    may_cut: Iterable[LogFile] = (),
) -> list[Footer | BadFileError]:
    """The rows of a file in parts lose their true numbers, so only some files `may_cut`."""
    cut = {file.name for file in may_cut if file.size >= 2 * lines.PART_BYTES}
    batches = in_batches(files, runner.threads, least=16, most=1_000)
    found = runner.map(survey_files, batches, layout, today, cut)
    return [each for batch in found for each in batch]


def check_unit_events(unit_events: int | None) -> None:
    if unit_events is not None and unit_events < 1:
        raise InputError(f"--unit-events must be at least 1, not {unit_events}.")


def cut_units(
    work: Sequence[Work], unit_events: int | None, workers: int = USUAL_WORKERS
) -> list[Unit]:
    """Units that so many workers can share evenly, unless `unit_events` gives their size."""
    check_unit_events(unit_events)
    total = sum(sum(sizes) for _, sizes in work)
    parts = sum(len(sizes) for span, sizes in work if span.file.parts > 1)
    most = unit_events or total // _how_many_units(total, parts, workers) + 1
    by_day = defaultdict(list)
    for span, sizes in work:
        by_day[span.file.day, span.cohort].append((span, sizes))
    return [unit for day in by_day.values() for unit in _even_units(day, most)]


def _how_many_units(events: int, parts: int, workers: int) -> int:
    """A multiple of the workers, so that they end together, if the log is large enough for that."""
    worthwhile = max(-(-events // FEWEST_UNIT_EVENTS), parts, 1)
    if worthwhile <= 2:
        return worthwhile
    at_once = max(min(workers, worthwhile), FEW_WORKERS)
    rounds = max(events // MOST_UNIT_EVENTS, (parts - 1) // MOST_UNIT_PARTS) // at_once + 1
    if workers > FEW_WORKERS:
        rounds = max(rounds, min(-(-events // (at_once * AMPLE_UNIT_EVENTS)), MOST_ROUNDS))
    return at_once * rounds


def _even_units(work: Sequence[Work], most: int) -> Iterable[Unit]:
    total = sum(sum(sizes) for _, sizes in work)
    count = max(-(-total // most), 1)
    spans: list[Span] = []
    passed = events = share = 0
    for span, sizes in work:
        first = span.first
        for group, size in zip(span.groups, sizes, strict=True):
            # A row group belongs to the equal share of the events in which its middle lies.
            own_share = (2 * passed + size) * count // (2 * total + 1)
            if (own_share > share and events) or len(spans) >= MOST_UNIT_FILES:
                if group > first:
                    spans.append(replace(span, first=first, stop=group))
                yield Unit(tuple(spans), events)
                spans, first, events = [], group, 0
            share, passed, events = own_share, passed + size, events + size
        if span.stop > first:
            spans.append(replace(span, first=first))
    if spans:
        yield Unit(tuple(spans), events)
