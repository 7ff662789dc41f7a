"""The chance of a target, or the steps left, solved once so that each state costs little.

A linear system's values are exact, and a state's is a dot product. Any other model takes one exact
step, and values what follows by its linear systems. What those miss is a smooth function of the
situation, which is fitted to episodes that the model draws.
"""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from spectrail.solver.predict.old.chains import SETTLED
from spectrail.solver.predict.old.correction import Correction
from spectrail.solver.predict.old.worths import Glance, Goal, Worths

STEPS = 60  # of each walker, whose states the correction is fitted to
LAST_STEPS = 120  # more, at most, to see how their episodes turn out
ENDS = 0.2  # the share of them that end when the model says so
OPENING = 4  # symbols at most that are forced on a walker, so that rare situations are met
CELLS = 400_000  # chances held at once


class Outcome(Protocol):
    def __call__(self, states: np.ndarray, seen: Any = None) -> np.ndarray:
        """A value for each state. `seen` is the predictor's `foresee`, if that is at hand."""


@dataclass(frozen=True)
class LinearOutcome:
    component: Any
    span: slice
    values: np.ndarray
    most: float | None = None  # rounding may pass it; the paper's raw estimates have no bounds

    @classmethod
    def of(cls, component: Any, span: slice, goal: Goal) -> "LinearOutcome":
        values = component.chain(goal.allowed).values(goal.gains, [goal.within], SETTLED)
        return cls(component, span, values[0], 1.0 if goal.is_chance else np.inf)

    def __call__(self, states: np.ndarray, seen: Any = None) -> np.ndarray:
        values = self.component.valued(states[:, self.span], self.values)
        return values if self.most is None else values.clip(0, self.most)


@dataclass(frozen=True)
class NextStepOutcome:
    predictor: Any
    targets: np.ndarray

    def __call__(self, states: np.ndarray, seen: Any = None) -> np.ndarray:
        return self.predictor.chance_of(seen or self.predictor.foresee(states), self.targets)


@dataclass(frozen=True)
class FittedOutcome:
    predictor: Any
    worths: Worths
    correction: Correction

    @classmethod
    def of(cls, predictor: Any, worths: Worths, positions: int) -> "FittedOutcome":
        from threadpoolctl import threadpool_limits

        with threadpool_limits(1, "blas"):  # the products are small, and threads only slow them
            random = np.random.default_rng(0)
            glance, truth = _simulate(predictor, worths, max(positions // STEPS, 16), random)
            goal, going_on = worths.goal, glance.going_on
            first = goal.scaled(glance.onward[0])
            # Each state's truth is of what follows the exact step, given that the sum goes on.
            after = (truth - glance.gain) / going_on
            fitted = Correction.fit(glance.traits, first, after, going_on, goal.is_chance, random)
        return cls(predictor, worths, fitted)

    def __call__(self, states: np.ndarray, seen: Any = None) -> np.ndarray:
        glance = self.worths.glance(states, seen or self.predictor.foresee(states))
        first = self.worths.goal.scaled(glance.onward[0])
        return glance.gain + glance.going_on * self.correction(glance.traits, first)


def values_of(predictor: Any, outcomes: list[Outcome], states: np.ndarray) -> np.ndarray:
    """(outcomes, states), in bounded memory, looking ahead of each state only once."""
    values = np.empty((len(outcomes), len(states)))
    step = min(max(CELLS // predictor.options, 1), 1024)
    for first in range(0, len(states), step):
        some = states[first : first + step]
        is_linear = all(isinstance(outcome, LinearOutcome) for outcome in outcomes)
        seen = None if is_linear else predictor.foresee(some)
        values[:, first : first + step] = [outcome(some, seen) for outcome in outcomes]
    return values


def _simulate(
    predictor: Any, worths: Worths, walkers: int, random: np.random.Generator
) -> tuple[Glance, np.ndarray]:
    """The states that walkers meet, and an unbiased estimate of the goal from each.

    The estimate sums each step's expected gain, and takes off the luck of each draw as the linear
    systems value it. That luck has a mean of zero, and is nearly all of the variance.
    """
    goal, openings = worths.goal, _openings(predictor, worths, 4 * walkers, random)
    steps = STEPS + min(goal.within or LAST_STEPS, LAST_STEPS)
    states, active = openings[:walkers].copy(), np.arange(walkers)
    gains, passed = np.zeros((2, steps, walkers))
    luck, glances = np.zeros((len(goal.knots), steps, walkers)), []
    for step in range(steps):
        glance, codes, drawn = worths.draw(states, predictor.foresee(states), random)
        # Few episodes end, and the others weigh less, so that long histories are met as well.
        ending = glance.ending.clip(0, 1 - 1e-9)
        ends = ending * (ENDS + (1 - ENDS) * ending**3) if step < STEPS else ending
        goes_on = random.random(len(codes)) >= ends
        # Where the walk is cut short, the linear systems' value stands for the rest.
        is_last = step == steps - 1 or (step >= STEPS and len(active) <= walkers // 100)
        weights = (goes_on & goal.allowed[codes] & (not is_last)) * (1 - ending) / (1 - ends)
        gains[step, active], passed[step, active] = glance.gain, weights
        luck[:, step, active] = drawn * weights - glance.going_on * glance.onward
        if step < STEPS:
            glances.append(glance._replace(onward=glance.onward[0]))
        if step < STEPS - 1:  # past a target too, since a history may hold one
            states = predictor.advance_each(states, codes)
            states[~goes_on] = openings[random.integers(len(openings), size=(~goes_on).sum())]
        elif weights.any():
            left = weights > 0
            states, active = predictor.advance_each(states[left], codes[left]), active[left]
        else:
            break
    met = Glance(*map(np.concatenate, zip(*glances, strict=True)))
    return met._replace(onward=met.onward[None]), _sums_ahead(goal, gains, luck, passed).ravel()


def _sums_ahead(goal: Goal, gains: np.ndarray, luck: np.ndarray, passed: np.ndarray) -> np.ndarray:
    """From each of the first STEPS rows, the gains less the luck, up to the horizon."""
    within, knots = goal.within or 1 << 40, np.array([knot or 0 for knot in goal.knots])
    sums, weights = np.zeros((STEPS, gains.shape[1])), np.ones((STEPS, gains.shape[1]))
    for ahead in range(min(within, len(gains))):
        rows, left = slice(ahead, ahead + STEPS), within - 1 - ahead
        # A draw's luck is valued at the knot nearest to the steps that are left after it.
        step = gains[rows] - (luck[np.abs(knots - left).argmin(), rows] if left else 0)
        sums[: len(step)] += weights[: len(step)] * step
        weights[: len(step)] *= passed[rows]
    return sums


def _openings(
    predictor: Any, worths: Worths, count: int, random: np.random.Generator
) -> np.ndarray:
    """Starts, of which some have gone on by rare symbols, by targets and by what leads to them."""
    start, goal = predictor.start(), worths.goal
    common = predictor.baseline.distribution(predictor.baseline.start(False))[:-1]
    kinds = [common, np.sqrt(common)]
    if goal.is_chance:
        near = worths.after_each(start, predictor.foresee(start[None])) + 1e-100
        kinds += [goal.gains[:-1], common * near, np.sqrt(common) * near**2]
    shares = np.mean([kind / kind.sum() for kind in kinds], axis=0)
    states = np.tile(start, (count, 1))
    rows = np.arange(count)
    for _ in range(OPENING):
        rows = rows[random.random(len(rows)) < 0.6]
        codes = random.choice(len(shares), len(rows), p=shares)
        states[rows] = predictor.advance_each(states[rows], codes)
    return states
