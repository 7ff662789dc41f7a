"""Calibrating each numeric column's intervals on held-out rows, by split conformal prediction.

A row's number y has two scores under the model's distribution F given the row's other cells:

    below = F(Y <= y)        above = F(Y >= y)

y lies under the quantile at level p exactly when below < p. So a share t of the rows lie under
the quantile whose level is the t-quantile of their scores, and likewise above. An interval
includes its ends, which matters for rounded numbers.
"""

from typing import NamedTuple

import numpy as np

from spectrail.solver.core.rows import MISSING, Rows
from spectrail.solver.tree.models.grid import LevelMap, information_gain
from spectrail.solver.tree.models.predictor import TreePredictor

_TAILS = np.array([0.005, 0.025, 0.05, 0.1, 0.25])  # of the usual intervals, from 99% to 50%
_FEWEST_OUTSIDE = 8  # rows in a tail, which then give its share to about a third of itself
_MOST_ROWS = 2_000  # they measure the coverage of 90% intervals to 0.7%
# A curve with more knots would follow the noise of the held-out rows.
_ROWS_A_KNOT, _MOST_KNOTS = 300, 3
_CHECKED_TAIL = 0.05  # of the default interval, whose coverage decides whether to move any level
_TOLERANCE = 0.02  # in coverage; a model that is this near, or within two errors, is left alone
# A value with this share of a column, such as no tolls, is in nearly any interval. Leaving out a
# tenth of the rows would then take wrong quantiles, so its rows are spread through its chance.
_DOMINANT_SHARE = 0.25


class _Scores(NamedTuple):
    """Each has a number for each row."""

    below: np.ndarray
    above: np.ndarray
    information: np.ndarray
    missed: np.ndarray  # 1 where the model's own 90% interval leaves the number out, and else 0


def calibrate(predictor: TreePredictor, held_out: Rows) -> dict[int, LevelMap]:
    """A map for each numeric column whose intervals clearly cover too much or too little."""
    rows, random = (
        held_out.take(np.arange(min(len(held_out), _MOST_ROWS))),
        np.random.default_rng(0),
    )
    if not predictor.grids or len(rows) * _CHECKED_TAIL < _FEWEST_OUTSIDE / 2:
        return {}
    whole = _scores(predictor, rows, rows, list(predictor.grids), random)
    columns = [column for column, scores in whole.items() if _is_miscalibrated(scores)]
    if not columns:
        return {}
    partial = _scores(predictor, _masked(rows, predictor, random), rows, columns, random)
    return {
        column: _fit(_Scores(*map(np.append, whole[column], partial[column]))) for column in columns
    }


def _masked(rows: Rows, predictor: TreePredictor, random: np.random.Generator) -> Rows:
    """A copy in which each row has lost a share of its cells, from none to all."""
    masked = rows.take(np.arange(len(rows)))
    is_hidden = random.random(masked.codes.shape) < random.random(len(rows))
    masked.codes[is_hidden] = MISSING
    for column, grid in predictor.grids.items():
        masked.numbers_in(grid.slot)[is_hidden[column]] = np.nan
    return masked


def _scores(
    predictor: TreePredictor,
    given: Rows,
    truth: Rows,
    columns: list[int],
    random: np.random.Generator,
) -> dict[int, _Scores]:
    """Of the numbers in `truth` that are not missing, given the other cells of `given`."""
    parts: dict[int, list[np.ndarray]] = {column: [] for column in columns}
    for block, found in predictor.conditionals(given, columns):
        for column in columns:
            grid, marginal = predictor.grids[column], predictor.marginals[column]
            numbers = truth.numbers_in(grid.slot)[block]
            chances, numbers = found[column][:, np.isfinite(numbers)], numbers[np.isfinite(numbers)]
            under, upto = grid.chances_around(chances, numbers)
            missed = np.minimum(upto, 1 - under) < _CHECKED_TAIL
            overall = grid.chances_around(np.tile(marginal[:, None], len(numbers)), numbers)
            is_dominant = overall[1] - overall[0] >= _DOMINANT_SHARE
            spread = under + random.random(len(numbers)) * (upto - under)
            under, upto = np.where(is_dominant, spread, [under, upto])
            information = information_gain(chances, marginal)
            parts[column].append(np.array([upto, 1 - under, information, missed]))
    return {column: _Scores(*np.hstack(each)) for column, each in parts.items()}


def _is_miscalibrated(scores: _Scores) -> bool:
    rows, claimed = len(scores.below), 2 * _CHECKED_TAIL
    if rows * _CHECKED_TAIL < _FEWEST_OUTSIDE / 2:
        return False
    missed = scores.missed.mean()
    return bool(
        abs(missed - claimed) > max(_TOLERANCE, 2 * np.sqrt(claimed * (1 - claimed) / rows))
    )


def _fit(scores: _Scores) -> LevelMap:
    """A knot for each group of rows that tell about as much, and one for telling nothing."""
    knots = int(np.clip(len(scores.below) // _ROWS_A_KNOT, 1, _MOST_KNOTS))
    groups = np.array_split(np.argsort(scores.information, kind="stable"), knots)
    measured = _TAILS[_TAILS * len(groups[-1]) >= _FEWEST_OUTSIDE]
    tails = np.array([0, *measured, 0.5])

    def levels(side: np.ndarray) -> np.ndarray:
        found = ([0, *np.quantile(side[group], measured).clip(0, 0.5), 0.5] for group in groups)
        return np.array([tails, *found])

    information = np.array([0, *(np.median(scores.information[group]) for group in groups)])
    return LevelMap(tails, information, levels(scores.below), levels(scores.above))
