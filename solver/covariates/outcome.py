"""A target's chance, or the steps left, under a tilt: the base's value, and a fitted correction."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from spectrail.solver.core.columns import NOT_GIVEN
from spectrail.solver.covariates.memory import NOW, STEPS
from spectrail.solver.covariates.paths import Front, draws_gaps
from spectrail.solver.predict.old.correction import Correction
from spectrail.solver.predict.old.worths import Goal

POSITIONS = 120_000  # that are drawn, at most
CHANCES = 40_000_000  # so a large vocabulary gets fewer
KEPT_STEPS, MORE_STEPS = 60, 60  # of each walker: those that are fitted to, and those that follow


@dataclass(frozen=True)
class TiltedOutcome:
    predictor: Any
    plain: Any  # the base's outcome
    goal: Goal

    def __call__(self, states: np.ndarray, seen: Any = None) -> np.ndarray:
        values = np.array(self.plain(states[:, : self.predictor.own], seen))
        if len(bent := np.flatnonzero(self.predictor.is_bent(states))):
            some = states[bent]
            chances = self.predictor.distributions(some)
            gain, going_on, traits, first = self._glance(some, chances, values[bent])
            is_last = self.goal.within == 1
            values[bent] = gain + (0 if is_last else going_on * self._correction(traits, first))
        return values

    def _glance(self, states: np.ndarray, chances: np.ndarray, plain: np.ndarray) -> tuple:
        """The next step's gain; the chance of more; and the traits and first guess of that."""
        predictor, goal, memories = self.predictor, self.goal, states[:, self.predictor.own :]
        factors = predictor.tilt.factors(memories)
        base = chances / factors[:, predictor.classes]
        base /= base.sum(axis=1, keepdims=True)
        first = goal.scaled((plain - base @ goal.gains) / (base[:, :-1] @ goal.allowed + 1e-12))
        shifts = np.log(factors) - np.log(factors).mean(axis=1, keepdims=True)
        parts = [predictor.tilt.given(memories), shifts, np.sqrt(predictor.outlook(chances))]
        parts += [first[:, None].clip(-12, 12), np.log1p(memories[:, STEPS, None])]
        traits = np.concatenate(parts, axis=1, dtype=np.float32)
        return chances @ goal.gains, chances[:, :-1] @ goal.allowed + 1e-12, traits, first

    @cached_property
    def _correction(self) -> Correction:
        random, goal = np.random.default_rng(0), self.goal
        glances, gains, stops, values, ratios = self._walk(random)
        if goal.within is None:
            # The base's luck at each step has a mean of zero under the base. What is left of it
            # once that is taken off is the tilt's doing, and has far less variance than the sum.
            luck = gains[1] + np.where(stops, 0, np.roll(values, -1, axis=0)) - values
            luck[-1] = 0
            truth = values + _sums_ahead(luck * (1 - np.minimum(ratios, 20)), stops, len(stops))
        else:
            gains[0, -1] = values[-1]
            truth = _sums_ahead(gains[0], stops, goal.within)
        gain, going_on, traits, first = map(np.concatenate, zip(*glances, strict=True))
        after = (truth[:KEPT_STEPS].ravel() - gain) / going_on
        return Correction.fit(traits, first, after, going_on, goal.is_chance, random)

    def _walk(self, random: np.random.Generator) -> tuple:
        """By step and walker: expected and drawn gains, stops, the base's value and ratio."""
        predictor, goal, own = self.predictor, self.goal, self.predictor.own
        walkers = max(min(POSITIONS, CHANCES // predictor.options) // KEPT_STEPS, 16)
        shape, timed = (KEPT_STEPS + MORE_STEPS, walkers), draws_gaps(predictor)
        gains, values, ratios = np.zeros((2, *shape)), np.zeros(shape), np.ones(shape)
        stops, glances = np.ones(shape, bool), []
        states, active = self._openings(walkers, random), np.arange(walkers)
        for step in range(shape[0]):
            front, rows = Front.of(predictor, states, timed), np.arange(len(states))
            codes, plain = front.drawn(random), self.plain(states[:, :own])
            factors = predictor.tilt.factors(states[:, own:])[:, predictor.classes]
            values[step, active] = plain
            ratios[step, active] = 1 / (
                factors[rows, codes] * (front.chances / factors).sum(axis=1)
            )
            gains[:, step, active] = front.chances @ goal.gains, goal.gains[codes]
            stops[step, active] = np.append(~goal.allowed, True)[codes]
            if step < KEPT_STEPS:
                glances.append(self._glance(states, front.chances, plain))
            # Early on, a walker goes past a target, since histories may hold one, and starts anew.
            is_early = step < KEPT_STEPS - 1
            rows = rows[codes < len(goal.allowed) if is_early else ~stops[step, active]]
            after = states[:0]
            if len(rows):
                after, _ = front.advanced(predictor, rows, codes[rows], random.random(len(rows)))
            if is_early:
                states = self._openings(walkers, random)
                states[rows] = after
            elif len(rows):
                states, active = after, active[rows]
            else:
                break
        return glances, gains, stops, values, ratios

    def _openings(self, count: int, random: np.random.Generator) -> np.ndarray:
        """Starts with attributes and a time like the log's, of which some are not given."""
        predictor, states = self.predictor, np.tile(self.predictor.start(), (count, 1))
        drawn = predictor.openings[random.integers(len(predictor.openings), size=count)]
        hidden_share = np.maximum(2 * random.random((count, 1)) - 1, 0)
        drawn[:, 1:][random.random(drawn[:, 1:].shape) < hidden_share] = NOT_GIVEN
        memories = states[:, predictor.own :]
        memories[:, predictor.lens.attributes] = drawn[:, 1:]
        memories[:, NOW] = np.choose(
            random.integers(5, size=count).clip(0, 2), [0, np.nan, drawn[:, 0]]
        )
        return states


def _sums_ahead(values: np.ndarray, stops: np.ndarray, within: int) -> np.ndarray:
    """For each step and walker, the sum from there through the next stop, or of so many steps."""
    steps = np.arange(len(stops))[:, None]
    limits = np.minimum.accumulate(np.where(stops, steps + 1, len(stops))[::-1])[::-1]
    before = np.vstack([np.zeros(values.shape[1]), values.cumsum(axis=0)])
    ends = np.minimum(limits, steps + min(within, len(stops)))
    return np.take_along_axis(before, ends, 0) - before[:-1]
