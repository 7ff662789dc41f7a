"""Exact forecasts of a linear system, by linear algebra.

With A the sum of the operators of the symbols that leave a goal open, and r each hidden state's
chance of meeting it at the next step, the chance within T steps is m (I + A + ... + Aᵀ⁻¹) r for a
mass m. The part after m is the hidden states' *values*, which are solved once.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from spectrail.errors import InputError
from spectrail.solver.core.codes import Codes
from spectrail.solver.forecast.goal import Goal
from spectrail.solver.predict.members.chains import FOR_EVER
from spectrail.solver.predict.next import Next
from spectrail.solver.predict.predictor import Situation
from spectrail.solver.predict.symbols import Linear

WALKED_STEPS = 64  # of a first passage; by then a system has mixed, and its mass decays evenly
NEGLIGIBLE = 1e-5  # of the mass still open, after which no more steps are walked
SLOWEST_DECAY = 1 - 1e-6  # so that a system that never meets its goal has finite sums


@dataclass(frozen=True)
class LinearValues:
    """A goal's chance within so many steps, or for the end the events before it."""

    linear: Linear
    values: np.ndarray  # (hidden states, 1)
    bounds: tuple[float, float]  # which rounding may pass; the paper's raw estimates have none

    @classmethod
    def of(cls, linear: Linear, goal: Goal, within: int | None, is_raw: bool) -> "LinearValues":
        chain, gains = linear.member.chain(goal.allowed), goal.gains
        values = _bounded(lambda: chain.values(1 - gains if goal.is_end else gains, within))
        bounds = (-np.inf, np.inf) if is_raw else (0, np.inf if goal.is_end else 1)
        return cls(linear, values[:, None].copy(), bounds)

    def __call__(self, situation: Situation, following: Next) -> np.ndarray:
        values = self.linear.member.expected(situation.states, self.linear.column, self.values)
        if following is not situation.next:  # a silence makes the end likelier
            values *= ((1 - following.end) / np.maximum(1 - situation.next.end, 1e-300))[:, None]
        return values[:, 0].clip(*self.bounds)


def ahead(linear: Linear, codes: Codes, state: np.ndarray, steps: int) -> np.ndarray:
    """The (V + 2,) distribution of the outcome so many steps on. The end's is "by then"."""
    chain = linear.member.chain(np.ones(codes.end, bool))
    mass = linear.member.mass(state[linear.column : linear.column + linear.size])
    before, mass = _bounded(lambda: np.array(chain.walk(mass, steps - 1)))
    return np.append(chain.emitted(mass)[:-1], chain.emitted(before + mass)[-1])


@dataclass(frozen=True)
class FirstPassage:
    """For each hidden state, when a goal is first met, if that is not at the next step.

    The arrays are (hidden states, cuts): sums over the steps t from 2 through each cut.
    """

    chances: np.ndarray  # Σ P(T = t)
    steps: np.ndarray  # Σ (t - 1) P(T = t): the events before the goal
    open: np.ndarray  # (hidden states,): the chance that the goal is still open after the next step

    @classmethod
    def of(cls, linear: Linear, goal: Goal, cuts: np.ndarray, kept: int | None) -> "FirstPassage":
        """`cuts` rise, and may end in FOR_EVER. Only the first `kept` hidden states are wanted.

        Past the steps that are walked, each state's open mass shrinks by its last ratio, and the
        same share of what it loses meets the goal.
        """
        chain = linear.member.chain(goal.allowed)
        meeting, open_ = chain.gained(goal.gains), chain.gained(np.append(goal.allowed, 0.0))
        first_open, step = open_[:kept], 1
        chances, steps = np.zeros((2, len(cuts), len(first_open)))
        while step < 2 or (step < WALKED_STEPS and open_.max() > NEGLIGIBLE):
            before, meeting, open_, step = open_, chain.back(meeting), chain.back(open_), step + 1
            chances[cuts >= step] += meeting[:kept]
            steps[cuts >= step] += (step - 1) * meeting[:kept]
        before, meeting, open_ = before[:kept], meeting[:kept], open_[:kept]
        decay = np.clip(open_ / np.maximum(before, 1e-300), 1e-12, SLOWEST_DECAY)
        tail = open_ * np.clip(meeting / np.maximum(before - open_, 1e-300), 0, 1)
        more = np.clip(cuts - step, 0, FOR_EVER)[:, None]
        left = decay**more
        chances += tail * (1 - left)
        # Σ k (1 - d) dᵏ⁻¹ for k up to n is (1 - dⁿ) / (1 - d) - n dⁿ.
        steps += tail * ((step - 1) * (1 - left) + (1 - left) / (1 - decay) - more * left)
        return cls(chances.T, steps.T, first_open)


def _bounded(work: Callable[[], np.ndarray]) -> np.ndarray:
    with np.errstate(over="ignore", invalid="ignore"):
        result = work()
    if not np.isfinite(result).all():
        raise InputError(
            "The raw estimates of --method paper grow without bound that far ahead. Look fewer "
            "steps ahead, or build with another method."
        )
    return result
