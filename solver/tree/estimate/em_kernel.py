"""The compiled steps of EM: remaking the tables from expected counts, batch after batch."""

import numpy as np

from spectrail.jit import kernel
from spectrail.solver.core.vectors import LANES
from spectrail.solver.tree.models.sum_product import (
    COLUMN,
    HEIGHT,
    PARENT,
    TABLE,
    WIDTH,
    downward,
    table_of,
    upward,
)

FLOOR = 1e-7  # on the table entries of categories and hidden nodes, so that no message vanishes
_NUMERIC_FLOOR = 1e-12  # so low that numbers which cannot occur are not drawn
_POOLED_ROWS = 2.0  # the weight of all states' variance in each one's, so that one row has one too
_LEAST_VARIANCE = 1e-4  # in normal scores: a deviation of about one narrow cell
# Of Student's curve: its tails forgive a stray row, and its power needs no exponential.
_FREEDOM = 15
_POWER = (_FREEDOM + 1) // 2  # Student's exponent, (degrees of freedom + 1) / 2
_HALF_TRUSTED = 3.0  # rows in a cell, at which they count as much as the curve


@kernel(fastmath=True)
def smooth(counts: np.ndarray, prior: np.ndarray, scores: np.ndarray, table: np.ndarray) -> None:
    """A numeric column's table, (states, cells), whose cells are too many to count singly.

    `scores` is (2, cells): each cell's place z and width w where the column is standard normal, so
    that a curve over z has the column's own skew, tails and spikes. For a state whose counts n have
    the mean m and the variance v in z,

        expected = w (1 + (z - m)^2 / (13 v))^-8, scaled to the state's rows
        table    = expected + trust (n - expected) + prior, scaled to one

    That is Student's curve with 15 degrees of freedom. The trust in a cell's own count rises from
    0 to 1 with its rows.
    """
    height, width = counts.shape
    places, widths = scores[0], scores[1]
    rows, means, squares = np.zeros(height), np.zeros(height), np.zeros(height)
    for a in range(height):
        zeroth, first, second = 1e-9, 0.0, 0.0
        for b in range(width):
            zeroth += counts[a, b]
            first += counts[a, b] * places[b]
            second += counts[a, b] * places[b] ** 2
        rows[a], means[a] = zeroth, first / zeroth
        squares[a] = max(second - first * first / zeroth, 0.0)
    pooled = squares.sum() / rows.sum() + _LEAST_VARIANCE
    curve = np.empty(width)
    for a in range(height):
        variance = (squares[a] + _POOLED_ROWS * pooled) / (rows[a] + _POOLED_ROWS - 1)
        total, steepness = 0.0, 1 / ((_FREEDOM - 2) * variance)
        for b in range(width):
            curve[b] = widths[b] / (1 + steepness * (places[b] - means[a]) ** 2) ** _POWER
            total += curve[b]
        scale, total = rows[a] / total, 0.0
        for b in range(width):
            expected = curve[b] * scale
            evidence = max(expected, counts[a, b] - 1)  # a lone row must not vouch for itself
            trust = evidence / (evidence + _HALF_TRUSTED)
            curve[b] = expected + trust * (counts[a, b] - expected) + prior[a, b]
            total += curve[b]
        for b in range(width):
            table[a, b] = curve[b] / total + _NUMERIC_FLOOR


@kernel()
def maximise(
    plan: np.ndarray, counts: np.ndarray, prior: np.ndarray, scores: np.ndarray, tables: np.ndarray
) -> None:
    """The M step. `scores` (columns, 2, cells) are those of `smooth`, and zero for categories."""
    for step in range(len(plan)):
        node = plan[step]
        if node[COLUMN] >= 0 and scores[node[COLUMN], 1, 0]:
            smooth(
                table_of(counts, node),
                table_of(prior, node),
                scores[node[COLUMN]],
                table_of(tables, node),
            )
            continue
        width = np.uint64(plan[step, WIDTH])
        for a in range(plan[step, HEIGHT]):
            first = np.uint64(plan[step, TABLE] + a * plan[step, WIDTH])
            total = 0.0
            for entry in range(first, first + width):
                total += counts[entry] + prior[entry]
            scale = (1 - FLOOR * width) / total
            for entry in range(first, first + width):
                tables[entry] = (counts[entry] + prior[entry]) * scale + FLOOR


@kernel()
def run_steps(
    plan: np.ndarray,
    tables: np.ndarray,
    cells: np.ndarray,
    rows: np.ndarray,
    work: np.ndarray,
    batch: int,
    rate: float,
    prior: np.ndarray,
    scores: np.ndarray,
    counts: np.ndarray,
    seen: np.ndarray,
) -> None:
    """After each batch of `rows`, move `counts` toward its expected counts and remake the tables.

    Counts are scaled to all of `cells`. `seen` adds up the batches' counts as they are.
    """
    sums = np.zeros(len(tables))
    for first in range(0, len(rows), batch):
        stop = min(first + batch, len(rows))
        for start in range(first, stop, LANES):
            block = rows[start : min(start + LANES, stop)]
            upward(plan, tables, cells, block, work)
            for lane in range(LANES):  # the posterior above the root weighs each row
                work[plan[-1, PARENT], lane] = lane < len(block)
            downward(plan, tables, work, sums)
        step = rate * (stop - first) / batch
        scale = len(cells) / (stop - first)
        for entry in range(len(tables)):
            expected = sums[entry] * tables[entry]
            seen[entry] += expected
            counts[entry] += step * (expected * scale - counts[entry])
            sums[entry] = 0
        maximise(plan, counts, prior, scores, tables)
