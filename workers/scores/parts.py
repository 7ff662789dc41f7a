"""The tasks of `evaluate` and `score`, and the Parquet parts that scores are written as."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from spectrail.data.sources.files import LogFile
from spectrail.data.values import arrays
from spectrail.data.values.layout import Layout, ReadSettings
from spectrail.solver.core.calibration import Calibration, Evidence
from spectrail.solver.core.contracts import Fitted
from spectrail.storage.objects import open_objects
from spectrail.storage.permissions import OPEN
from spectrail.workers.episodes.columns import ROW_BITS
from spectrail.workers.episodes.rule import EpisodeRule
from spectrail.workers.scores.totals import Totals

PART = re.compile(r"scores-[0-9]{6}-[0-9]{4,}\.parquet")
# Of rows that a task holds before it writes them. It bounds the task's memory, and makes parts
# large enough to read well.
PART_BYTES = 32 << 20
SHOWN = 5  # rows handed back, which fit on the screen below the summary


@dataclass(frozen=True)
class Output:
    """Where scores go, and which columns they have."""

    url: str
    file_names: pa.Array
    calibration: Calibration
    false_alarm_rate: float | None
    top: int | None
    states: bool
    text_ids: bool  # some file's ids are text, so all are given as text
    symbols_only: bool = False  # the end is not among the `top`
    flagged_only: bool = False
    events: bool = False  # a row for each event, in place of one for each episode
    target: Any = None  # the family's own, solved
    now: float = math.nan  # until which episodes have been silent
    alignment: np.ndarray | None = None  # from the model's own state vectors to those written
    mode: int = OPEN  # the most that a part may allow
    lists_only: bool = False  # no event is scored, so there is no `log_prob` or `anomaly`
    steps_left: Any = None  # the question, solved, where events have no symbol to be a target

    @property
    def ranked_by(self) -> list[str]:
        """The columns whose highest rows are handed back."""
        strangeness = "surprise" if self.events else "anomaly"
        return [strangeness] * (not self.lists_only) + ["reach"] * bool(self.target)

    def file_and_row(self, places: np.ndarray) -> dict[str, pa.Array]:
        files, rows = map(arrays.from_numpy, np.divmod(places, 1 << ROW_BITS))
        return {"file": self.file_names.take(files), "row": rows}

    def verdict(self, evidence: Evidence, alike: np.ndarray | None = None) -> dict[str, pa.Array]:
        """Items with one number in `alike`, counted from zero, are judged once."""
        if alike is None:
            anomaly = self.calibration.anomaly(evidence)
        else:
            chosen = np.zeros(alike.max() + 1, np.int64)
            chosen[alike] = np.arange(len(alike))
            running = None if evidence.running is None else evidence.running[chosen]
            once = replace(evidence.take(chosen), running=running)
            anomaly = self.calibration.anomaly(once)[alike]
        columns = {"anomaly": arrays.from_numpy(anomaly)}
        if self.false_alarm_rate is not None:
            columns["flagged"] = arrays.from_numpy(anomaly > -math.log10(self.false_alarm_rate))
        return columns


@dataclass(frozen=True)
class Asked(Generic[Fitted]):
    """A model, and the log that it is to be applied to."""

    predictor: Fitted
    coder: Any
    own_layout: Layout  # of the log that it was built from
    own_settings: dict[str, Any]
    files: Sequence[LogFile]
    read: ReadSettings  # its own, under the flags that were given
    flags: Any  # `LogFlags`
    writes: bool  # `score`, not `evaluate`
    top: int | None = None  # of `evaluate`: how many symbols are ranked
    target: Any = None  # of `evaluate`: the outcome to backtest, solved


class Work(Protocol):
    """A model and the way that it reads a log. `evaluate` and `scores` run as tasks."""

    @property
    def layout(self) -> Layout: ...

    @property
    def grouping(self) -> EpisodeRule | None:
        """The rule, if the log's rows must first be brought together by id."""

    def check(self, output: Output) -> None:
        """Refuse columns that it cannot give."""

    def counts(self, totals: Totals) -> dict[str, int]:
        """The log's sizes, by their JSON keys. Warns if the model knew too little of it."""

    def figures(self, totals: Totals) -> dict[str, Any]: ...

    def evaluate(self, source: Any) -> Totals: ...

    def scores(self, source: Any, output: Output, totals: Totals) -> Iterator[pa.RecordBatch]:
        """Rows of scores, with one more column, `place`, by which a part is sorted."""


@dataclass(frozen=True)
class Written:
    parts: list[str]
    totals: Totals
    highest: dict[str, list[dict[str, Any]]]  # rows, for each of `Output.ranked_by`


def column(batch: pa.RecordBatch, name: str) -> np.ndarray:
    return arrays.to_numpy(batch[name])


def evaluate_source(source: Any, work: Work) -> Totals:
    return work.evaluate(source)


def write_scores(task: tuple[int, Any], work: Work, output: Output) -> Written:
    number, source = task
    objects, written = open_objects(output.url, output.mode), Written([], Totals(), {})
    for rows in _parts(work.scores(source, output, written.totals)):
        sink = pa.BufferOutputStream()
        kept = rows.filter(rows["flagged"]) if output.flagged_only else rows
        table = pa.Table.from_batches([kept])  # `pa.table` would import pandas
        pq.write_table(table, sink, compression="zstd", use_dictionary=_repetitive(rows))
        written.parts.append(f"scores-{number:06}-{len(written.parts):04}.parquet")
        objects.put(written.parts[-1], sink.getvalue().to_pybytes())
        if "flagged" in rows.schema.names:
            written.totals.flagged += rows["flagged"].true_count
        if output.target:
            written.totals.reach += float(column(rows, "reach").sum())
        for name in output.ranked_by:
            so_far = written.highest.get(name, [])
            written.highest[name] = highest(so_far + _highest_of(rows, name), name)
    return written


def highest(rows: Iterable[dict[str, Any]], name: str) -> list[dict[str, Any]]:
    return sorted(rows, key=lambda row: -row[name])[:SHOWN]


def _highest_of(rows: pa.RecordBatch, name: str) -> list[dict[str, Any]]:
    """Without the columns of lists."""
    values = column(rows, name)
    high = np.flatnonzero(values >= np.sort(values)[-SHOWN:][0])
    best = arrays.from_numpy(high[np.argsort(-values[high], kind="stable")[:SHOWN]])
    brief = [each.name for each in rows.schema if not pa.types.is_list(each.type)]
    return _plain(rows.select(brief).take(best))


def _parts(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    held: list[pa.RecordBatch] = []
    size = 0
    for batch in batches:
        held.append(batch)
        size += batch.nbytes
        if size >= PART_BYTES:
            yield _in_log_order(held)
            held, size = [], 0
    if held:
        yield _in_log_order(held)


def _in_log_order(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    rows = pa.concat_batches(batches) if len(batches) > 1 else batches[0]
    places, rows = column(rows, "place"), rows.drop_columns("place")
    if (places[1:] >= places[:-1]).all():
        return rows
    return rows.take(arrays.from_numpy(places.argsort(kind="stable")))


def _repetitive(rows: pa.RecordBatch) -> list[str]:
    """The columns worth a Parquet dictionary."""
    unique = ("episode", "start", "row", "log_prob", "anomaly", "surprise", "reach")
    return [name for name in rows.schema.names if name not in unique]


def _plain(rows: pa.RecordBatch) -> list[dict[str, Any]]:
    """As JSON can hold them; Python has no type for a time in nanoseconds."""
    columns = zip(rows.schema.names, rows.columns, strict=True)
    return pa.record_batch(
        {n: arrays.as_text(c) if arrays.is_time(c.type) else c for n, c in columns}
    ).to_pylist()
