"""Table rows for the pilot, the sketch and the sample."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from spectrail.data.read import batches
from spectrail.data.read.selection import open_selection
from spectrail.data.sources.files import LogFile
from spectrail.data.symbols.numeric import count_markers
from spectrail.data.symbols.table_census import survey_table
from spectrail.data.values.layout import Layout
from spectrail.solver.core.rows import Rows
from spectrail.solver.tree.models.limits import pilot_rows, sample_rows
from spectrail.workers.families.tree.coder import TableCoder
from spectrail.workers.families.tree.sample import KeptRows, gather_sample
from spectrail.workers.fit import pilot
from spectrail.workers.ingest.unit import UnitSink
from spectrail.workers.sample.gather import SamplePlan
from spectrail.workers.task.family import Chosen, PilotOptions
from spectrail.workers.task.job import Job
from spectrail.workers.task.names import mark_used, write_used_names
from spectrail.workers.task.spans import Unit, check_unchanged

_BATCH_NUMBERS = 4_000_000  # 32 MB as floats, however many columns hold numbers
_MOST_NAMED = 32  # columns with unseen values, in a span's receipt
_LEAST_SHARE = 0.002  # of its rows


def choose(groups: Sequence[pilot.RowGroup], layout: Layout, options: PilotOptions) -> Chosen:
    from spectrail.solver.tree.sketch.choose import choose_basis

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
        strangers: Counter[str] = Counter()
        for batch in batches.read_rows(span.file, job.layout, span.groups, span.days, size):
            if len(batch):
                cells = job.coder.cells(batch)
                codes, unseen = job.coder.codes(cells)
                count.note(codes, len(cells), int(unseen.sum()) / len(codes))
                strangers.update(_strangers(job.coder, cells, unseen))
                for column, mask in used.items():
                    mark_used(mask, codes[column])
                sink.partial.add_rows(Rows.of(codes))
                kept.add(cells, codes, source, span.file.name)
        common = strangers.most_common(_MOST_NAMED)
        count.strangers = {label: n for label, n in common if n > _LEAST_SHARE * count.events}
        check_unchanged(span.file)
    kept.write(sink.writer)
    write_used_names(sink.writer, list(used.values()))
    return {"summary": {"sample_below": kept.below}}


def _strangers(coder: TableCoder, cells: batches.RowBatch, unseen: np.ndarray) -> dict[str, int]:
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
