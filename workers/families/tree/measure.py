"""A predictor's quality on table rows. `Measure` says what each function is for."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from spectrail.solver.core.calibration import Evidence
from spectrail.solver.core.rows import MISSING, Rows
from spectrail.solver.tree.models.grid import states_of, within
from spectrail.solver.tree.models.predictor import TreePredictor
from spectrail.workers.families.tree.coder import TableCoder
from spectrail.workers.task.family import Losses, Scorer

MOST_CELLS = 2_000_000  # bounds the time and memory spent on a wide table
UNSEEN_CELL = math.log(1e9)  # nats for a table value never seen, which the tree takes as missing


def bounded(batch: Rows) -> Rows:
    return batch.take(np.arange(min(len(batch), MOST_CELLS // len(batch.codes) + 1)))


def translated(batch: Rows, source: TableCoder, target: TableCoder) -> Rows:
    return target.translate(batch, source)


def unknown(batch: Rows, coder: TableCoder) -> np.ndarray:
    return batch.codes == MISSING


def blank_share(batch: Rows) -> float:
    return float((batch.codes == MISSING).mean())


def strange_share(predictor: TreePredictor, batch: Rows) -> float:
    return 0.0  # a table's numbers count in its losses


def sameness(batch: Rows) -> float:
    commonest = sum(np.bincount(column, minlength=1).max() for column in batch.codes)
    return commonest / max(batch.codes.size, 1)


def scorer(predictor: TreePredictor, coder: TableCoder, batch: Rows) -> Scorer:
    return partial(_losses, predictor, batch)


def _losses(predictor: TreePredictor, batch: Rows, skipped: np.ndarray | None) -> Losses:
    """For judging, a number counts by its range and by how far out it is.

    A density's loss follows the unit and the spikes, so it has no zero and no two are comparable.
    """
    if skipped is None:
        return Losses(predictor.surprisal(batch), np.ones(len(batch)))
    batch = replace(batch, codes=np.where(skipped, MISSING, batch.codes).astype(np.uint8))
    nats = predictor.on_ranges(predictor.grids).surprisal(batch)
    return Losses(
        nats + (predictor.tail_penalty(batch) * ~skipped).sum(axis=0), np.ones(len(batch))
    )


def baseline_losses(predictor: TreePredictor, coder: TableCoder, batch: Rows) -> Losses:
    return Losses(predictor.baseline_surprisal(batch), np.ones(len(batch)))


def figures(predictor: "TreePredictor", coder: TableCoder, batch: Rows, loss: float) -> dict:
    return {}


def evidence(predictor: TreePredictor, coder: TableCoder, batch: Rows) -> Evidence:
    rows = batch.take(np.arange(min(len(batch), 2 * MOST_CELLS // len(batch.codes))))
    return weigh_rows(predictor, rows)[1]


as_scored = evidence


def weigh_rows(
    predictor: TreePredictor, rows: Rows, unseen: np.ndarray | None = None
) -> tuple[np.ndarray, Evidence, np.ndarray]:
    """Each row's surprisal, its evidence, and (columns, rows) of how ill each cell fits."""
    (total, cells), grids = predictor.state_surprisal(rows), predictor.grids
    surprisal, size = (
        total + within(rows, states_of(rows, grids), grids),
        (rows.codes != MISSING).sum(axis=0),
    )
    if grids:
        tail_penalty = predictor.tail_penalty(rows)
        total, cells = total + tail_penalty.sum(axis=0), cells + tail_penalty
    if unseen is not None:
        # A stray word among numbers counts as missing.
        unseen = unseen & ~np.isin(np.arange(len(cells)), list(grids))[:, None]
        cells = np.where(unseen, UNSEEN_CELL, cells)
        size, total = size + unseen.sum(axis=0), total + UNSEEN_CELL * unseen.sum(axis=0)
    return surprisal, Evidence(size, total / np.maximum(size, 1), cells.max(axis=0)), cells
