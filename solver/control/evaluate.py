"""What a policy is worth on held-out episodes, and so which planner to follow.

A planner's own value leans high, because it seeks out the errors of whatever it plans on. So each
policy is evaluated on the training steps' cells, which gives Q, V and the discounted visits d.
Held-out steps then correct that, in the doubly robust form of Kallus and Uehara (2020):

    held-out value = V(start) + sum over held-out steps of  w(c, a) * (r + discount V(c') - Q(c, a))
    w(c, a) = d(c, a) / the number of held-out steps that are expected to take a in c

It needs no propensities. It owes nothing to the planner's luck, but it is noisy, so it is weighed
against the planner's own value by how much reason there is to doubt that: see `Evaluation.value`.
"""

from dataclasses import dataclass

import numpy as np

from spectrail.solver.control.cells import CellProcess, Cells, FittedQ, Transitions
from spectrail.solver.control.dynamics import Dynamics, Plans
from spectrail.solver.control.iterate import make_plans
from spectrail.solver.control.planned import FITTED_Q, VALUE_ITERATION, Estimate, Planned
from spectrail.solver.core.holdout import Losses, is_better

REFUTING_ERRORS = 3.0  # by which the log must miss a value to refute it: once in 400 by chance
PLANNING_SLACK = 0.02  # of a value; value iteration and the cells are no more exact than this
WINNING_ERRORS = 1.0  # by which a planner must beat the presumed one
DRAWS = 16  # of noise for each cell, each with its negative; the cells' errors average out
# A draw adds noise to values that are noisy already, and so finds only 1 / sqrt(2) of the optimism
# where all actions tie. Twice it covers the whole, with some room.
OPTIMISM_RANGE = 2.0


@dataclass(frozen=True)
class Evaluation:
    """Three views of one policy's return from the start."""

    claimed: float  # by its planner
    training: float  # by the training steps
    held_out: np.ndarray  # by each group of held-out episodes
    error: float  # the standard error of the groups' mean
    training_error: float
    optimism: float  # what choosing among noisy values can be expected to add to them

    @property
    def is_refuted(self) -> bool:
        return self._unexplained > (PLANNING_SLACK * self.claimed) ** 2

    @property
    def value(self) -> float:
        """The posterior mean, where the truth is normal about the claim with a variance `doubt`.

        Where choices are close or the log disagrees, that is nearly the held-out value. Where a
        small model makes clear choices, its claim is the more exact, and stays. A claim leans
        high, so it is never raised.
        """
        doubt = (OPTIMISM_RANGE * self.optimism) ** 2 + self._unexplained
        weight = doubt / (doubt + self.error**2) if doubt else 0.0
        return self.claimed + weight * min(float(self.held_out.mean()) - self.claimed, 0)

    @property
    def _unexplained(self) -> float:
        """The square of the log's distance from the claim, less what its own noise can explain."""
        views = (self.training, self.training_error), (float(self.held_out.mean()), self.error)
        gaps = (
            (seen - self.claimed) ** 2 - (REFUTING_ERRORS * error) ** 2 for seen, error in views
        )
        return max(*gaps, 0.0)


def plan(dynamics: Dynamics, cells: list[Cells], discount: float) -> Planned:
    """Both planners, evaluated. Without `cells` there is only value iteration and its own word."""
    plans = make_plans(dynamics, discount)
    if not cells:
        return Planned.untested(dynamics, plans)
    evaluator = _Evaluator(dynamics, cells, discount, plans)
    tables = [process.best_q_values() for process in evaluator.processes]
    fitted = FittedQ(dynamics.stage_of, [each.partition for each in cells], tables)
    found = {VALUE_ITERATION: evaluator.evaluate(plans), FITTED_Q: evaluator.evaluate(fitted)}
    # Value iteration uses the log better while its model holds, and so is presumed the better.
    presumed, rival = VALUE_ITERATION, FITTED_Q
    if found[VALUE_ITERATION].is_refuted:
        presumed, rival = rival, presumed
    losses = {name: evaluator.as_losses(each) for name, each in found.items()}
    chosen = (
        rival if is_better(losses[rival], losses[presumed], errors=WINNING_ERRORS) else presumed
    )
    estimates = {name: Estimate(each.value, each.error) for name, each in found.items()}
    return Planned(plans, fitted, chosen, estimates)


class _Evaluator:
    """A policy acts on beliefs, not on cells. All partitions' centres stand for those beliefs."""

    def __init__(
        self, dynamics: Dynamics, cells: list[Cells], discount: float, plans: Plans
    ) -> None:
        self._dynamics, partitions = dynamics, [each.partition for each in cells]
        stages = np.concatenate([partition.stages for partition in partitions])
        roots = np.concatenate([partition.centres for partition in partitions])
        self._points = []
        for situation, root in zip(dynamics.stage_examples[stages].tolist(), roots, strict=True):
            states = dynamics.states_of[situation]
            squares = root[: states.stop - states.start].astype(float) ** 2
            self._points.append((situation, squares / squares.sum()))
        self._allowed = np.array([dynamics.allowed(*point) for point in self._points])
        self._cells_of_points = [partition.cells_of(stages, roots) for partition in partitions]
        ends = np.cumsum([len(partition) for partition in partitions])
        fallbacks = np.split(self._values_at_points(plans), ends[:-1])
        self._scale = float(np.abs(np.concatenate(fallbacks)[self._allowed]).mean()) or 1.0
        self.processes = [
            CellProcess(each, dynamics, discount, fallback)
            for each, fallback in zip(cells, fallbacks, strict=True)
        ]
        self._weights = np.concatenate([each.tried.sum(axis=1) for each in self.processes]) + 1e-6

    def evaluate(self, planner: Plans | FittedQ) -> Evaluation:
        """The mean over the partitions."""
        actions = np.where(self._allowed, self._values_at_points(planner), -np.inf).argmax(axis=1)
        situation, belief = self._dynamics.first()
        stage, root = self._dynamics.stage_of[situation], np.sqrt(belief, dtype=np.float32)
        views = []
        for process, cells in zip(self.processes, self._cells_of_points, strict=True):
            policy = np.zeros(process.tried.shape)
            np.add.at(policy, (cells, actions), self._weights)
            policy /= np.maximum(policy.sum(axis=1, keepdims=True), 1e-300)
            views.append(_evaluated(process, policy, int(process.partition.cell_of(stage, root))))
        training, held_out, least_error, training_error, optimism = (
            np.mean(each, axis=0) for each in zip(*views, strict=True)
        )
        # A few episodes can all miss a rare reward, and then their scatter is too small.
        error = max(held_out.std(ddof=1) / np.sqrt(len(held_out)), least_error)
        claimed = planner.values(situation, belief)[self._dynamics.allowed(situation, belief)].max()
        rest = map(float, (error, training_error, optimism))
        return Evaluation(float(claimed), float(training), held_out, *rest)

    def as_losses(self, evaluation: Evaluation) -> Losses:
        """For `is_better`: minus each group's value, as a share of a typical one, for each step."""
        groups = len(evaluation.held_out)
        steps = np.full(groups, self.processes[0].held_out.count.sum() / groups)
        return Losses(-evaluation.held_out / self._scale * steps, steps)

    def _values_at_points(self, planner: Plans | FittedQ) -> np.ndarray:
        return np.array([planner.values(*point) for point in self._points], float)


def _evaluated(process: CellProcess, policy: np.ndarray, first: int) -> tuple:
    """In one partition: the training value, each group's, the errors of both, and the optimism."""
    values, visits = process.values(policy), process.visits(policy, first)
    q_values, tried = process.q_values(values), np.maximum(process.tried, 1)

    def foreseen_rewards(steps: Transitions) -> np.ndarray:
        return q_values[steps.cell, steps.action] - process.later(steps, values)

    steps = process.held_out
    ratio = process.training.count.sum() / steps.count.sum()
    weights = (ratio * visits / tried)[steps.cell, steps.action]
    residuals = steps.reward - steps.count * foreseen_rewards(steps)
    corrections = np.bincount(steps.group, weights * residuals)[1:]

    steps, foreseen = process.training, foreseen_rewards(process.training)
    squares = process.summed(
        steps.squares - 2 * foreseen * steps.reward + steps.count * foreseen**2
    )
    pooled = squares.sum(axis=0) / tried.sum(axis=0)  # for each action, in place of one more step
    noise = np.sqrt(np.maximum(squares + pooled, 0)) / tried  # the standard error of each Q
    error = np.sqrt(((visits * noise) ** 2).sum())

    draws = noise * np.random.default_rng(0).standard_normal((DRAWS, *noise.shape))
    draws = np.concatenate([draws, -draws])  # so that a choice which no draw changes adds nothing
    is_choice = process.supported & (process.tried > 0)
    chosen = np.where(is_choice, q_values + draws, -np.inf).argmax(axis=2)[:, :, None]
    gains = np.take_along_axis(draws, chosen, axis=2)[:, :, 0].mean(axis=0)
    optimism = visits.sum(axis=1) @ gains
    by_group = values[first] + len(corrections) * corrections
    return values[first], by_group, error * np.sqrt(ratio), error, optimism
