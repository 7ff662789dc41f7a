"""Table rows in; totals, or one row of scores for each, out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from spectrail.data.infer.resolve import resolve_layout
from spectrail.data.read.batches import RowBatch, read_rows
from spectrail.data.values import arrays, names
from spectrail.data.values.findings import Finding, report
from spectrail.data.values.layout import Layout
from spectrail.errors import InputError
from spectrail.solver.core.rows import MISSING, Rows
from spectrail.solver.tree.models.predictor import TreePredictor
from spectrail.workers.episodes.columns import as_arrow, logged_ids, places_of
from spectrail.workers.families.tree.coder import TableCoder
from spectrail.workers.families.tree.measure import weigh_rows
from spectrail.workers.scores.parts import Asked, Output
from spectrail.workers.scores.sources import Logged
from spectrail.workers.scores.totals import Totals
from spectrail.workers.task.spans import check_unchanged

BATCH_CELLS = 2_000_000  # so that memory does not grow with the table's width
_FOR_SEQUENCES = ("order", "action_timing", "ends")  # though the build of a tree takes them


@dataclass(frozen=True)
class RowWork:
    """A tree model and the way that it reads a table. Its methods run as tasks."""

    predictor: TreePredictor
    coder: TableCoder
    layout: Layout
    id_column: str | None = None  # copied to the scores, as text

    grouping = None

    @classmethod
    def of(cls, asked: Asked) -> "RowWork":
        for name in _FOR_SEQUENCES:
            if getattr(asked.flags, name):
                flag = name.replace("_", "-")
                raise InputError(f"--{flag} is for sequences, and this is a tree.")
        episode = asked.flags.episode
        columns = (*asked.coder.sources, *filter(None, [episode]))
        settings = replace(asked.read, columns=columns, episode=None, order=None)
        layout = resolve_layout(asked.files, settings)
        id_column = names.find(episode, layout.columns) if episode else None
        return cls(asked.predictor, asked.coder, layout, id_column)

    def check(self, output: Output) -> None:
        if output.top is not None:
            raise InputError("--top is for sequences, and this is a tree model.")
        if output.states and self.predictor.segmenter is None:
            raise InputError(
                "--states needs hidden states, and this tree has none. Run `spectrail solve` "
                "with --method best or em."
            )

    def counts(self, totals: Totals) -> dict[str, int]:
        if totals.unknown:
            said = f"{totals.unknown:,} cells hold values that the model never saw"
            report([Finding("unknown-cells", f"{said}, and count as missing.", is_small=True)], ())
        return {"rows": totals.events, "unknown_cells": totals.unknown}

    def figures(self, totals: Totals) -> dict[str, Any]:
        return {
            "log_likelihood": -totals.surprisal / totals.events,
            "baseline_log_likelihood": -totals.baseline / totals.events,
        }

    def evaluate(self, source: Logged) -> Totals:
        totals = Totals()
        for _, _, rows in self._batches(source, totals):
            totals.surprisal += float(self.predictor.surprisal(rows).sum())
            totals.baseline += float(self.predictor.baseline_surprisal(rows).sum())
        return totals

    def scores(self, source: Logged, output: Output, totals: Totals) -> Iterator[pa.RecordBatch]:
        labels = arrays.from_texts(self.coder.names)
        for number, batch, rows in self._batches(source, totals):
            cells = [batch.columns[name] for name in self.coder.names]
            unseen = np.stack([arrays.is_valid(cell) for cell in cells]) & (rows.codes == MISSING)
            surprisal, evidence, misfits = weigh_rows(self.predictor, rows, unseen)
            worst = misfits.argmax(axis=0)
            place = places_of(batch.rows, number)
            worst_step = arrays.from_numpy(worst, evidence.size > 0)
            columns = output.file_and_row(place) | {
                "events": arrays.from_numpy(evidence.size),
                "unknown_events": arrays.from_numpy(unseen.sum(axis=0)),
                "log_prob": arrays.from_numpy(-surprisal),
                **output.verdict(evidence),
                "worst_step": worst_step,
                "worst_column": labels.take(worst_step),
                "worst_symbol": _picked(cells, worst),
                "place": arrays.from_numpy(place),
            }
            if output.states:
                segments = map(arrays.from_numpy, self.predictor.segments(rows))
                columns |= dict(zip(("state", "state_probability"), segments, strict=True))
            if self.id_column is not None:
                ids = as_arrow(logged_ids(batch.columns[self.id_column]))
                columns = {"episode": ids.cast(pa.string()), **columns}
            yield pa.record_batch(columns)

    def _batches(self, source: Logged, totals: Totals) -> Iterator[tuple[int, RowBatch, Rows]]:
        batch_rows = min(1 << 17, max(1, BATCH_CELLS // len(self.coder.names)))
        for number, span in zip(source.file_numbers, source.spans, strict=True):
            for batch in read_rows(span.file, self.layout, span.groups, batch_rows=batch_rows):
                if len(batch):
                    # The table may spell the model's columns in another case.
                    renamed = dict(zip(self.coder.sources, batch.columns.values(), strict=False))
                    batch = self.coder.cells(RowBatch(batch.columns | renamed, batch.rows))
                    rows, unseen = self.coder.encode(batch)
                    totals.events += len(rows)
                    totals.unknown += int(unseen.sum())
                    yield number, batch, rows
            check_unchanged(span.file)


def _picked(cells: Sequence[pa.Array], columns: np.ndarray) -> pa.Array:
    """Each row's cell in the column chosen for it, as text because columns differ in type."""
    shares = {column: np.flatnonzero(columns == column) for column in np.unique(columns)}
    texts = [arrays.as_text(cells[c].take(arrays.from_numpy(rows))) for c, rows in shares.items()]
    return pa.concat_arrays(texts).take(arrays.from_numpy(np.hstack([*shares.values()]).argsort()))
