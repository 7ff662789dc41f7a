"""Tasks that read and write nothing, so that the client's share of a huge build can be measured."""

import secrets
from pathlib import Path
from typing import Any, NamedTuple

from spectrail.data.sources.files import LogFile
from spectrail.runner import runner, units
from spectrail.state import audit
from spectrail.storage.groups import Ref
from spectrail.storage.layout import fresh_path
from spectrail.update import checks, mirror, reduce, request
from spectrail.workers.ingest.suspicions import Suspicions
from spectrail.workers.sums import total
from spectrail.workers.task.receipts import QUANTILES, Receipt, SpanCounts
from spectrail.workers.task.spans import Footer

GROUPS, GROUP_EVENTS, EPISODE_EVENTS = 60, 1_000_000, 50  # a file, and so a unit
_events: dict[str, int] = {}  # in each stand-in sum


class Graph(NamedTuple):
    name: str
    tasks: int
    sent: Any


def survey_files(files, layout, today, cut):
    return [Footer([GROUP_EVENTS] * GROUPS) for _ in files]


def read_unit(unit, job, how):
    spans = [SpanCounts.of(span) for span in unit.spans]
    for span in spans:
        span.events = (span.stop - span.first) * GROUP_EVENTS
    ids = unit.events // EPISODE_EVENTS
    first = int(spans[0].name.partition(".")[0]) * ids
    keys = [first + ids * step // QUANTILES for step in range(QUANTILES + 1)]
    ref = _stored(job, f"unit-{how.scope}", unit.events)
    return Receipt(ref, spans, unit.events, 2**54, ids, 4 * GROUPS * EPISODE_EVENTS, keys, [0, 999])


def probe(keys, job, added, kept):
    return set()


def stitch(keys, job, change):
    return _stored(job, "scratch", 0), Suspicions()


def sum_to_partial(terms, job):
    return _stored(job, "scratch", sum(_events[ref.path] for ref, _ in terms))


def sum_to_total(terms, job, sparse_digests):
    return (
        total.Sum(job, job.writer("sketch"))
        .write_total()
        ._replace(events=sum(_events[ref.path] for ref, _ in terms))
    )


def _stored(job, kind, events):
    path = fresh_path(job.generation, kind)
    _events[path] = events
    return Ref(path, secrets.token_hex(32), 10_000_000)


TASKS = {
    "survey_files": units,
    "read_unit": mirror,
    "probe": reduce,
    "stitch": reduce,
    "sum_to_partial": reduce,
    "sum_to_total": reduce,
}


def install(real_file: Path, count: int) -> list[Graph]:
    """Patch this process for good. The list fills with the graphs that are run."""
    files = [LogFile(str(real_file), f"{number}.parquet", 1, "0") for number in range(count)]
    request.list_logs = lambda *_, **__: files
    audit.find_faults = lambda *_: {}  # the units are not there
    checks._preview = lambda _: None  # nor are the rows, of which it reads a bounded few
    for name, module in TASKS.items():
        setattr(module, name, globals()[name])
    graphs, run = [], runner._Threads.run

    def noting(self, function, items, shared, done):
        graphs.append(Graph(function.__name__, len(items), (items, shared)))
        return run(self, function, items, shared, done)

    runner._Threads.run = noting
    return graphs
