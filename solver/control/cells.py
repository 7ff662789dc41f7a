"""The log's steps between *cells*, which are clusters of beliefs, and Q-values from those alone.

The hidden states say which pasts are alike. What an action then earns and leads to is counted, not
modelled, so these values do not share the model's errors:

    Q(c, a) = the mean of  r + discount * V(next cell)  over the steps that took a in c.

With V = max Q this is fitted Q-iteration (Ernst, Geurts and Wehenkel, 2005). With a given policy's
actions it is fitted Q-evaluation.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from spectrail.records import stored_as
from spectrail.solver.control.dynamics import Dynamics

TRAINING = 0  # the group of the steps that planners learn from; held-out episodes are in the others
ENDED = -1  # in place of the next cell
FEWEST_TRIES = 3  # in a cell; the best of several means of one or two steps is mostly luck
BELIEFS_AT_ONCE = 512  # their distances to all centres stay in the cache
MOST_ROUNDS = 30  # of policy iteration, which seldom needs ten


@stored_as("firsts centres")
@dataclass(frozen=True)
class Partition:
    """Each stage's beliefs, cut into cells by the nearest centre in Hellinger distance."""

    firsts: np.ndarray  # (stages + 1,): where each stage's cells begin
    centres: np.ndarray  # float32 (cells, widest block): means of the square roots of beliefs

    def __len__(self) -> int:
        return len(self.centres)

    @cached_property
    def stages(self) -> np.ndarray:
        """That of each cell."""
        return np.repeat(np.arange(len(self.firsts) - 1), np.diff(self.firsts))

    @cached_property
    def _half_squares(self) -> np.ndarray:
        return (self.centres**2).sum(axis=1) / 2

    def cell_of(self, stage: int, roots: np.ndarray) -> np.ndarray:
        """For the square root of one belief, or for rows of them."""
        own = slice(self.firsts[stage], self.firsts[stage + 1])
        nearness = roots @ self.centres[own, : roots.shape[-1]].T
        nearness -= self._half_squares[own]
        return own.start + nearness.argmax(axis=-1)

    def cells_of(self, stages: np.ndarray, roots: np.ndarray) -> np.ndarray:
        cells, order = np.empty(len(stages), np.int64), np.argsort(stages, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(stages[order])) + 1):
            for batch in np.split(rows, range(BELIEFS_AT_ONCE, len(rows), BELIEFS_AT_ONCE)):
                cells[batch] = self.cell_of(stages[batch[0]], roots[batch])
        return cells


@stored_as("group cell action following count reward squares")
@dataclass(frozen=True)
class Transitions:
    """A row for each distinct (group, cell, action, next cell) among the steps."""

    group: np.ndarray
    cell: np.ndarray
    action: np.ndarray
    following: np.ndarray  # ENDED if the episode did
    count: np.ndarray
    reward: np.ndarray  # the sum
    squares: np.ndarray  # of the rewards

    def take(self, rows: np.ndarray) -> "Transitions":
        return Transitions(*(column[rows] for column in vars(self).values()))


class Cells(NamedTuple):
    partition: Partition
    transitions: Transitions


@dataclass(frozen=True)
class FittedQ:
    """The mean over several partitions. One alone is erratic: a single wrong cell makes a loop."""

    stage_of: np.ndarray  # (situations,)
    partitions: list[Partition]
    tables: list[np.ndarray]  # (cells, actions) for each

    def values(self, situation: int, belief: np.ndarray) -> np.ndarray:
        stage, roots = self.stage_of[situation], np.sqrt(belief, dtype=np.float32)
        pairs = zip(self.partitions, self.tables, strict=True)
        rows = [table[partition.cell_of(stage, roots)] for partition, table in pairs]
        return sum(rows[1:], rows[0]) / len(rows)


class CellProcess:
    """The Markov decision process of one partition's training steps.

    `fallback` (cells, actions) is the model's Q, which stands in where no step took an action.
    """

    def __init__(
        self, cells: Cells, dynamics: Dynamics, discount: float, fallback: np.ndarray
    ) -> None:
        self.partition, self._fallback = cells.partition, fallback
        self._discounts = dynamics.discounts(discount)
        is_training = cells.transitions.group == TRAINING
        self.training = cells.transitions.take(is_training)
        self.held_out = cells.transitions.take(~is_training)
        self.tried = self.summed(self.training.count)
        self.supported = dynamics.supported[dynamics.stage_examples[self.partition.stages]]

    def summed(self, amounts: np.ndarray) -> np.ndarray:
        """(cells, actions), from an amount for each row of the training steps."""
        steps, shape = self.training, self._fallback.shape
        keys = np.ravel_multi_index((steps.cell, steps.action), shape)
        return np.bincount(keys, amounts, self._fallback.size).reshape(shape)

    def later(self, steps: Transitions, values: np.ndarray) -> np.ndarray:
        """For each row, the discounted value of its next cell."""
        return self._discounts[steps.action] * np.append(values, 0)[steps.following]

    def q_values(self, values: np.ndarray) -> np.ndarray:
        steps = self.training
        totals = self.summed(steps.reward + steps.count * self.later(steps, values))
        return np.divide(totals, self.tried, out=self._fallback.copy(), where=self.tried > 0)

    def values(self, policy: np.ndarray) -> np.ndarray:
        """V = R + discount * P V, for a policy of (cells, actions) chances."""
        rewards = (policy * self.q_values(np.zeros(len(policy)))).sum(axis=1)
        return np.linalg.solve(self._system(policy), rewards)

    def visits(self, policy: np.ndarray, first: int) -> np.ndarray:
        """(cells, actions): the discounted number of the policy's steps, from a first cell."""
        start = np.arange(len(policy)) == first
        return np.linalg.solve(self._system(policy).T, start.astype(float))[:, None] * policy

    def best_q_values(self) -> np.ndarray:
        """By policy iteration. A hardly tried action is as bad as the cell's worst other one."""
        tried = self.tried * self.supported
        is_usable = self.supported & (tried >= np.minimum(FEWEST_TRIES, tried.max(axis=1))[:, None])
        q_values, choices = self._fallback, np.full(len(tried), -1)
        for _ in range(MOST_ROUNDS):
            before, choices = choices, np.where(is_usable, q_values, -np.inf).argmax(axis=1)
            if (before == choices).all():
                break
            q_values = self.q_values(self.values(np.eye(tried.shape[1])[choices]))
        worst = np.where(is_usable, q_values, np.inf).min(axis=1, keepdims=True)
        return np.where(is_usable, q_values, worst - 1e-6 * np.abs(worst))  # and it loses a tie

    def _system(self, policy: np.ndarray) -> np.ndarray:
        """I - discount * P."""
        steps, size = self.training.take(self.training.following != ENDED), len(policy)
        taken = steps.cell, steps.action
        flows = self._discounts[steps.action] * policy[taken] * steps.count / self.tried[taken]
        keys = np.ravel_multi_index((steps.cell, steps.following), (size, size))
        return np.eye(size) - np.bincount(keys, flows, size * size).reshape(size, size)
