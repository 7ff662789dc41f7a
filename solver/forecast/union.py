"""The chance of any of several targets, from the chance of each: ensemble copula coupling.

Each target keeps its own fitted chance. How they go together is taken from futures that the model
draws in situations like this one (Schefzik, Thorarinsdottir and Gneiting, 2013). For a target with
chance p, the share p of those futures that met it soonest count as meeting it. The answer is the
share that meet any target. So it is never below the largest chance nor above their sum, and it
never falls as a target is added or as the horizon grows.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from spectrail.jit import kernel
from spectrail.solver.core.k_means import k_means, squared_distances
from spectrail.solver.forecast.drawn import LONGEST, futures
from spectrail.solver.forecast.goal import Goal
from spectrail.solver.forecast.values import Values
from spectrail.solver.predict.next import Next
from spectrail.solver.predict.predictor import Predictor, Situation

CELLS = 96  # kinds of situation; each then has several hundred drawn positions to choose from
FUTURES = 512  # for each, which measure how two targets go together to about 0.02
# Cells whose squared distance is within this of the nearest's share a situation, so that rounding
# cannot make an answer jump. It is about the difference between chances of 0.25 and 0.3.
NEARLY_AS_NEAR = 0.002
_FOR_CENTRES = 10_000  # positions


@dataclass(frozen=True)
class Futures:
    """Drawn futures, grouped by what was expected of them."""

    expected: Values  # of the common goals; their square roots say which situations are alike
    centres: np.ndarray  # (cells, goals)
    outcomes: np.ndarray  # of all the draws, one after another
    firsts: np.ndarray  # (cells, FUTURES): where each future begins among them, with an event
    stops: np.ndarray  # and where it ends

    @classmethod
    def drawn(cls, predictor: Predictor, expected: Values) -> "Futures":
        random, parts = np.random.default_rng(0), []
        for step in futures(predictor, None, random):
            parts.append((step.futures, step.outcomes, _described(expected, step.situation)))
        owners, outcomes, points = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(owners, kind="stable")
        owners, outcomes, points = owners[order], outcomes[order], points[order]
        stops, steps = (
            owners.searchsorted(owners, "right"),
            np.arange(len(owners)) - owners.searchsorted(owners),
        )
        usable = np.flatnonzero((outcomes != predictor.codes.end) & (steps < LONGEST // 2))
        usable = usable if len(usable) else np.arange(len(owners))
        some = points[usable[:: len(usable) // _FOR_CENTRES + 1]]
        centres = k_means(some, np.ones(len(some), some.dtype), CELLS, random)
        cells = squared_distances(points[usable], centres).argmin(axis=1)
        filled = np.unique(cells)
        firsts = np.array(
            [np.resize(random.permutation(usable[cells == c]), FUTURES) for c in filled]
        )
        return cls(expected, centres[filled], outcomes, firsts, stops[firsts])

    def order(self, goal: Goal, is_common: bool) -> np.ndarray:
        """Each cell's futures, in the order in which they count as meeting the goal.

        After those that did meet it come the longest, which had the most occasion to. Rare goals
        are seldom seen at all, so there length only improves the odds, and they stay independent.
        """
        met = np.append(np.flatnonzero(np.isin(self.outcomes, goal.outcomes)), len(self.outcomes))
        at, lengths = met[met.searchsorted(self.firsts)], self.stops - self.firsts
        waits = np.ones(at.shape)
        if not is_common:
            waits = np.random.default_rng(goal.observations).exponential(size=at.shape)
        keys = np.where(at < self.stops, at - self.firsts, LONGEST + waits / lengths)
        return keys.argsort(axis=1, kind="stable").astype(np.int16)

    def weights(self, situation: Situation) -> np.ndarray:
        """(states, cells), summing to one."""
        points = _described(self.expected, situation)
        distances = squared_distances(points.astype(float), self.centres.astype(float))
        further = distances - distances.min(axis=1, keepdims=True)
        weights = np.maximum(NEARLY_AS_NEAR - further, 0) ** 2
        return weights / weights.sum(axis=1, keepdims=True)


@dataclass(frozen=True)
class Union:
    futures: Futures
    orders: np.ndarray  # int16 (goals, cells, FUTURES)

    @classmethod
    def of(cls, futures: Futures, goals: Sequence[Goal]) -> "Union":
        orders = [futures.order(goal, goal in futures.expected.goals) for goal in goals]
        return cls(futures, np.array(orders))

    def __call__(self, situation: Situation, following: Next, chances: np.ndarray) -> np.ndarray:
        """From the goals' own (states, goals) chances."""
        going_on = np.maximum(1 - following.end, 1e-300)  # as the futures all do
        weights = self.futures.weights(situation)
        return going_on * _covered(self.orders, weights, chances / going_on[:, None])


def _described(expected: Values, situation: Situation) -> np.ndarray:
    """Each goal's chance if the episode goes on. The steps left are brought into the same range."""
    values = (
        expected(situation, situation.next) / np.maximum(1 - situation.next.end, 1e-12)[:, None]
    )
    if expected.goals[-1].is_end:
        values[:, -1] = 1 / np.maximum(values[:, -1], 1)
    return np.sqrt(values).astype(np.float32)


@kernel()
def _covered(orders: np.ndarray, weights: np.ndarray, chances: np.ndarray) -> np.ndarray:
    count = orders.shape[2]
    shares, covered = np.zeros(len(weights)), np.empty(count)
    for row in range(len(weights)):
        for cell in np.flatnonzero(weights[row]):
            covered[:] = 0
            for goal in range(len(orders)):
                reached = min(chances[row, goal], 1.0) * count
                for rank in range(int(np.ceil(reached))):
                    future = orders[goal, cell, rank]
                    covered[future] = max(covered[future], min(reached - rank, 1.0))
            shares[row] += weights[row, cell] * covered.sum() / count
    return shares
