"""Table rows for the pilot, the sketch and the sample, which keeps those with the lowest hashes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from spectrail.data.read import batches
from spectrail.data.read.batches import RowBatch
from spectrail.data.read.selection import open_selection, row_numbers
from spectrail.data.sources.files import LogFile
from spectrail.data.symbols.numeric import count_markers
from spectrail.data.symbols.table_census import survey_table
from spectrail.data.values import arrays
from spectrail.data.values.ids import file_salt
from spectrail.data.values.layout import Layout
from spectrail.solver.core.rows import Rows
from spectrail.solver.tree.models.limits import pilot_rows, sample_rows
from spectrail.storage.groups import Group, GroupWriter
from spectrail.workers.families.tree.coder import TableCoder
from spectrail.workers.fit import pilot
from spectrail.workers.ingest.unit import UnitSink
from spectrail.workers.sample.gather import SamplePlan, read_groups
from spectrail.workers.sample.keep import Threshold, sample_hash, write_rows
from spectrail.workers.task.family import Chosen, PilotOptions
from spectrail.workers.task.job import Job
from spectrail.workers.task.names import mark_used, write_used_names
from spectrail.workers.task.spans import Unit, check_unchanged

_BATCH_NUMBERS = 4_000_000  # 32 MB as floats, however many columns hold numbers
_MOST_NAMED = 32  # columns with unseen values, in a span's receipt
_LEAST_SHARE = 0.002  # of its rows


def choose(groups: Sequence[pilot.RowGroup], layout: Layout, options: PilotOptions) -> Chosen:
    from spectrail.solver.tree.sketch.basis import choose_basis

    wanted = pilot_rows(len(layout.columns))
    drawn = [batch for _, batch in pilot.draw(groups, layout, batches.read_rows, wanted)]
    stated = layout.settings.date_format, _categorical(groups[-1][0].file, layout)
    coder = TableCoder(*survey_table(drawn, options.max_symbols, options.bins, *stated))
    coded = [coder.codes(coder.cells(batch)) for batch in drawn]
    rows = Rows.of(np.concatenate([codes for codes, _ in coded], axis=1))
    basis = choose_basis(rows, coder.names, coder.states, options.basis)
    basis = replace(basis, numeric=coder.edges)
    unknown = sum(int(unseen.sum()) for _, unseen in coded) / len(coder.names)
    return Chosen(coder, basis, len(rows), wanted, unknown, 0)


def _categorical(file: LogFile, layout: Layout) -> list[str]:
    """The columns that were categories in the frame that the file was written from."""
    with open_selection(file, layout) as selection:
        return list(filter(selection.table.is_categorical, layout.columns)) if selection else []


def misfit(coder: dict[str, Any], layout: Layout) -> str | None:
    absent = [name for name in TableCoder.from_json(coder).sources if name not in layout.columns]
    return f"has the column {absent[0]!r}, which this table lacks" if absent else None


def read(unit: Unit, job: Job, sink: UnitSink) -> dict[str, Any]:
    kept = KeptRows(sink.sample_rate, sink.filtered, job.coder)
    # A number takes eight bytes, and several times that while it is decoded.
    size = min(batches.BATCH_ROWS, _BATCH_NUMBERS // max(len(job.coder.numeric), 1))
    used = {n: np.zeros(a.size, bool) for n, a in enumerate(job.coder.alphabets) if not a.is_binned}
    for source, (span, count) in enumerate(zip(unit.spans, sink.counts, strict=True)):
        unknowns: Counter[str] = Counter()
        for batch in batches.read_rows(span.file, job.layout, span.groups, span.days, size):
            if len(batch):
                cells = job.coder.cells(batch)
                codes, unseen = job.coder.codes(cells)
                count.note(codes, len(cells), int(unseen.sum()) / len(codes))
                unknowns.update(_unknowns(job.coder, cells, unseen))
                for column, mask in used.items():
                    mark_used(mask, codes[column])
                sink.partial.add_rows(Rows.of(codes))
                kept.add(cells, codes, source, span.file.name)
        common = unknowns.most_common(_MOST_NAMED)
        count.unknowns = {label: n for label, n in common if n > _LEAST_SHARE * count.events}
        check_unchanged(span.file)
    kept.write(sink.writer)
    write_used_names(sink.writer, list(used.values()))
    return {"summary": {"sample_below": kept.below}}


def _unknowns(coder: TableCoder, cells: batches.RowBatch, unseen: np.ndarray) -> dict[str, int]:
    """The cells of each column that a new basis might know. Among numbers, NA is not one."""
    found = {}
    for column in np.flatnonzero(unseen).tolist():
        name, count = coder.names[column], int(unseen[column])
        if coder.alphabets[column].is_binned:
            count -= count_markers(cells.columns[name])
        found[f"an unseen value in the column {name!r}"] = count
    return found


def sample_size(layout: Layout) -> int:
    return sample_rows(len(layout.columns))


def sample(plan: SamplePlan, job: Job) -> tuple[Rows, np.ndarray]:
    return gather_sample(plan, job, sample_size(job.layout))


class KeptRows(Threshold):
    def __init__(self, rate: float, rows: int | None, coder: TableCoder) -> None:
        super().__init__(rate, rows)
        self._coder = coder
        self._parts: list[dict[str, np.ndarray]] = []  # each array has the rows first

    def add(self, cells: RowBatch, codes: np.ndarray, source: int, name: str) -> None:
        hashes = sample_hash(row_numbers(cells.rows), file_salt(name))
        kept = np.flatnonzero(hashes < self.below)
        part = {
            "key": hashes[kept],
            "source": np.full(len(kept), source, np.int32),
            "codes": codes[:, kept].T,
        }
        columns = {
            each: cells.columns[each].take(arrays.from_numpy(kept)) for each in self._coder.numeric
        }
        if (numbers := self._coder.numbers(columns, len(kept))) is not None:
            part["numbers"] = numbers.T
        self._parts.append(part)
        while self.lowered(sum(len(part["key"]) for part in self._parts)):
            self._parts = [{k: a[p["key"] < self.below] for k, a in p.items()} for p in self._parts]

    def write(self, writer: GroupWriter) -> None:
        write_rows(self._parts, writer)


def gather_sample(plan: SamplePlan, job: Job, size: int) -> tuple[Rows, np.ndarray]:
    """The sample, and which of its rows come from fresh files."""
    below = plan.below_for(size)
    names = ["sample_codes", *(["sample_numbers"] if job.coder.numeric else [])]

    def read(group: Group) -> tuple[np.ndarray, ...]:
        if "sample_key" not in group.arrays:
            return ()
        key = group.read("sample_key")
        count = int(key.searchsorted(below))
        is_fresh = np.array([span["name"] in plan.fresh for span in group.meta["spans"]])
        fresh = is_fresh[group.read("sample_source", 0, count)]
        return key[:count].copy(), fresh, *(group.read(n, 0, count).copy() for n in names)

    parts = list(filter(None, read_groups(plan.sources(below), job, read)))
    key, fresh, *cells = map(np.concatenate, zip(*parts, strict=True))
    del parts
    order = np.argsort(key, kind="stable")[:size]
    codes, *numbers = (each.T.take(order, axis=1) for each in cells)
    return Rows(codes, key[order].astype(np.uint64), *numbers), fresh[order]
