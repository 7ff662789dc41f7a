"""Choosing among fitted trees, and mixing them, by rows that they were not fitted to."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from spectrail.solver.core.holdout import Losses, is_better
from spectrail.solver.tree.models.predictor import Member

# Standard errors by which a gain must be shown. Chance passes the first one time in 15, which is
# often enough for taking a larger tree, and the second one time in 44.
LIKELY, SURE = 1.5, 2.0
_LEAST_WEIGHT = 0.05  # a member below it costs more time than it gains
_MOST_BLENDED = 4  # each member adds its full time to every query


@dataclass(frozen=True, eq=False)
class FittedTree:
    """A candidate, with what is needed to judge it and to fit it again."""

    name: str
    model: Member
    losses: Losses  # of the held-out rows
    refit: Callable[[Any], Member]  # the same recipe on more `Data`
    rank: int | None = None  # of its hidden nodes, if EM fitted them

    @property
    def loss(self) -> float:
        return float(self.losses.nats.mean())


def row_losses(log_likelihoods: np.ndarray) -> Losses:
    """Each row is one prediction."""
    return Losses(-log_likelihoods, np.ones(len(log_likelihoods)))


def first_unbeaten(candidates: list[FittedTree], errors: float = LIKELY) -> int:
    """The place of the first that the best does not beat. The simplest should come first."""
    best = min(candidates, key=lambda each: each.loss)
    is_beaten = [is_better(best.losses, each.losses, errors=errors) for each in candidates]
    return is_beaten.index(False)


def blend(candidates: list[FittedTree]) -> tuple[dict[int, float], Losses]:
    """A mixture P(row) = sum_m w_m P_m(row): its weights by place, heaviest first, and its losses.

    The lightest member is dropped until few are left and none is slight. A single tree stands
    unless the mixture surely beats it.
    """
    single = first_unbeaten(candidates)
    places = list(range(len(candidates)))
    while len(places) > 1:
        logs = -np.array([candidates[place].losses.nats for place in places])
        weights = _likeliest_weights(logs)
        if len(places) <= _MOST_BLENDED and weights.min() >= _LEAST_WEIGHT:
            losses = row_losses(np.logaddexp.reduce(logs + np.log(weights)[:, None]))
            if is_better(losses, candidates[single].losses, errors=SURE):
                return {places[each]: float(weights[each]) for each in np.argsort(-weights)}, losses
            break
        places.pop(int(weights.argmin()))
    return {single: 1.0}, candidates[single].losses


def _likeliest_weights(logs: np.ndarray) -> np.ndarray:
    """From (members, rows) of log P_m(row), the w >= 0 that minimise

        sum_m w_m - mean over rows of log sum_m w_m P_m(row)

    The first term is a Lagrange multiplier's: with it, the free minimum sums to one.
    """
    from scipy import optimize  # slow to import, and only `best` needs it

    chances = np.exp(logs - logs.max(axis=0))

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        mixed = weights @ chances
        return weights.sum() - np.log(mixed).mean(), 1 - (chances / mixed).mean(axis=1)

    start, bounds = np.full(len(logs), 1 / len(logs)), [(1e-9, 1)] * len(logs)
    found = optimize.minimize(loss, start, jac=True, bounds=bounds, options={"ftol": 1e-13}).x
    return found / found.sum()
