"""Fitting a `Tilt`, and keeping it only if it predicts better."""

from dataclasses import replace

import numpy as np

from spectrail.solver.core.columns import (
    NOT_GIVEN,
    attributes_of,
    times_of,
)
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.core.network import Choices, Network
from spectrail.solver.covariates.memory import WEEK
from spectrail.solver.covariates.predictor import CovariatePredictor
from spectrail.solver.covariates.teacher import Teacher, in_blocks
from spectrail.solver.covariates.tilt import Tilt

LEAST_TILT_GAIN = 5e-4  # nats a position; a tilt makes every question slower
STRENGTHS = (1.0, 0.8, 1.15, 1.3, 1.5)
OPENINGS = 512


def fit_tilt(predictor: CovariatePredictor, teacher: Teacher) -> tuple[Tilt | None, float]:
    """By the attributes that passed, and by the times too if that is clearly better."""
    lessons, lens = teacher.lessons, predictor.lens
    rows = np.flatnonzero(lessons.scored & (not predictor.ranks))
    came = predictor.classes[lessons.outcomes[rows], None] == np.arange(lens.classes + 1)
    priors = np.log(np.maximum(lessons.outlook[rows], 1e-12))
    best, best_gains = None, np.zeros(len(rows))
    for sees_times in [False] * bool(len(lens.owners)) + [True] * bool(predictor.gaps):
        tilt = Tilt(lens, sees_times)
        inputs = _inputs(tilt, lessons.memories, rows)
        committee, folds = teacher.committee(rows, Choices(inputs, priors, came.astype(np.float32)))
        shifts, own = np.zeros_like(priors), lens.of_symbols(lessons.memories[:1]).shape[1]
        for fold, network in enumerate(committee):
            at = folds == fold
            shifts[at] = replace(tilt, committee=(network,)).shifts(
                inputs[at, :own], inputs[at, own:]
            )
        judged = (folds >= 0) & (lessons.sources[rows] == rows)
        # The weights' decay shrinks a strong effect too, which one factor can undo.
        tried = {
            s: s * shifts[came] - np.log(np.exp(priors + s * shifts).sum(axis=1)) for s in STRENGTHS
        }
        strength = max(tried, key=lambda each: tried[each][judged].sum())
        gains, committee = tried[strength], tuple(_scaled(each, strength) for each in committee)
        more, error = teacher.gain(rows[judged], (gains - best_gains)[judged])
        # The attributes have passed a test of their own already.
        if more > (LEAST_TILT_GAIN + 2 * error if sees_times else 0):
            best, best_gains = replace(tilt, committee=committee), gains
    return best, float(best_gains[judged].mean()) if best else 0.0


def openings_of(
    predictor: CovariatePredictor, train: Episodes, random: np.random.Generator
) -> np.ndarray:
    """A first time within the week, then the attributes. A fifth of the cells come from others."""
    filled = train.take(train.lengths > 0)
    codes = attributes_of(filled, int(predictor.lens.sizes[1]))
    codes[:, ~np.isin(np.arange(codes.shape[1]), predictor.lens.owners)] = NOT_GIVEN
    hours = times_of(filled)[filled.offsets[:-1]] % WEEK // 3600 * 3600
    table = np.column_stack(
        [hours + 2_000 * WEEK if len(predictor.lens.periods) else 0 * hours, codes]
    )
    shape = OPENINGS, table.shape[1]
    own, others = (
        random.integers(len(table), size=(OPENINGS, 1)),
        random.integers(len(table), size=shape),
    )
    return table[np.where(random.random(shape) < 0.2, others, own), np.arange(shape[1])]


def _scaled(network: Network, factor: float) -> Network:
    first, second = network.layers
    return Network((first, factor * second))


def _inputs(tilt: Tilt, memories: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return in_blocks(lambda at: (tilt.inputs(memories[at]),), rows)[0]
