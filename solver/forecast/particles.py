"""Forecasts by following futures of the model itself.

`follow` is a particle filter with no observations (Fearnhead and Clifford, 2003). Each step's flows
are exact, and only the branches that go on are thinned: evenly and not at random, so that a
question always gets the same answer. It is exact for as long as the branches are few.
`draw` gives independent random futures.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count, islice

import numpy as np

from spectrail.solver.forecast.goal import Goal
from spectrail.solver.forecast.times import after_silence, drawn_gaps
from spectrail.solver.predict.next import REST, Next
from spectrail.solver.predict.predictor import Events, Predictor, Situation
from spectrail.solver.predict.summary import NOW

PARTICLES = 2_000  # at first, which gives a chance to about 0.005; fewer as the mass drains
FEWEST_PARTICLES = 16  # however little mass is left, so that no one path decides the tail
CHANCES = 2_000_000  # at one step; a large vocabulary gets fewer particles
EARLY_STEPS = 10  # after which errors average out along the way, so fewer particles will do
LEAST_MASS = 1e-4  # still open, below which the rest is extrapolated
MOST_STEPS = 400  # after these, the mass is taken to drain at the rate that it has reached
# The multiples of two unrelated irrational numbers cover the unit square evenly.
_GOLDEN, _SILVER = (5**0.5 - 1) / 2, 2**0.5 - 1


@dataclass(frozen=True)
class Step:
    """The particles before one step."""

    situation: Situation
    next: Next  # given the plan's action, or the silence
    weights: np.ndarray
    elapsed: np.ndarray  # the time since the question, if gaps are drawn
    waited: float  # the silence that the next gap has already lasted
    tried: float  # how often the log took the plan's action, as a harmonic mean over the particles


def follow(
    predictor: Predictor,
    state: np.ndarray,
    allowed: np.ndarray,
    plan: Sequence[int] = (),
    silence: float = 0.0,
    timed: bool = False,
) -> Iterator[Step]:
    """Steps along the symbols of a (V + 1,) mask, for as long as much mass is left.

    The first steps take the actions of `plan`, and later ones are as in the log. With `timed`, gaps
    are drawn even if no symbol depends on them.
    """
    states, weights, elapsed = state[None].copy(), np.ones(1), np.zeros(1)
    if timed and np.isnan(predictor.now(states)[0]):
        predictor.summaries(states)[0, NOW] = 0  # from here on, at least, the gaps are known
    timed = timed or _needs_gaps(predictor, states)
    most = min(CHANCES // predictor.symbols.n_options, PARTICLES)
    for number in count():
        situation, waited, tried = predictor.situation(states), silence * (number == 0), 1.0
        following = after_silence(situation, np.array([waited])) if waited else situation.next
        if number < len(plan):
            following, shares = following.given(np.full(len(states), plan[number]))
            tried = float(1 / np.average(1 / shares, weights=weights))
        yield Step(situation, following, weights, elapsed, waited, tried)

        codes, chances = following.options()
        flows = weights[:, None] * np.maximum(chances, 0) * (allowed[codes] | (codes == REST))
        if (mass := flows.sum()) < (LEAST_MASS if number >= len(plan) else 1e-300):
            return
        wanted = most * (mass * min(EARLY_STEPS / (number + 1), 1)) ** 0.5
        # By option, so that an even draw keeps each symbol's share.
        is_random = (codes == REST).T.ravel() | timed | predictor.sees_fields
        kept, weights = thinned(flows.T.ravel(), max(int(wanted), FEWEST_PARTICLES), is_random)
        options, rows = np.divmod(kept, len(states))
        uniforms = (np.arange(len(rows)) * _GOLDEN + (number + 1) * _SILVER) % 1
        symbols = following.resolved(rows, codes[rows, options], uniforms).astype(np.int32)
        if not (goes_on := allowed[symbols]).any():  # a rest may turn out to be the goal
            return
        rows, symbols, weights, uniforms = (a[goes_on] for a in (rows, symbols, weights, uniforms))
        states, elapsed, times = states[rows], elapsed[rows], None
        if timed:
            gaps = drawn_gaps(situation, rows, symbols, uniforms, waited)
            times, elapsed = predictor.now(states) + gaps, elapsed + gaps - waited
        events = Events(symbols, times)
        if predictor.sees_fields:  # which are drawn at random, but always from the same seed
            events = predictor.with_drawn_fields(states, events, np.random.default_rng(number))
        predictor.advance(states, events, shown=False)


def thinned(
    weights: np.ndarray, most: int, is_random: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """About `most` branches and their new weights: the heavy ones, and an even draw of the light.

    A heavy branch that `is_random` has more to draw, so it is split into several.
    """
    live = np.flatnonzero(weights > 0)
    quantum = weights.sum() / most
    is_heavy = (weights[live] >= quantum) | (len(live) <= most)
    heavy, light = live[is_heavy], live[~is_heavy]
    copies = np.ones(len(heavy), int)
    if is_random is not None:
        copies[is_random[heavy]] = np.ceil(weights[heavy][is_random[heavy]] / quantum)
    kept, shares = heavy.repeat(copies), (weights[heavy] / copies).repeat(copies)
    if not len(light):
        return kept, shares
    passed = np.cumsum(weights[light])
    draws = max(1, int(passed[-1] / quantum))
    each = passed[-1] / draws
    drawn = light[passed.searchsorted((np.arange(draws) + 0.5) * each)]
    return np.append(kept, drawn), np.append(shares, np.full(draws, each))


def ahead(
    predictor: Predictor,
    state: np.ndarray,
    steps: int,
    plan: Sequence[int] = (),
    silence: float = 0.0,
) -> Iterator[tuple[np.ndarray, float]]:
    """The (V + 2,) distribution at each step of the plan and at the last, with `Step.tried`.

    The end's chance is that of having ended by then.
    """
    walk, ended, done = (
        follow(predictor, state, Goal(predictor.codes).allowed, plan, silence),
        0.0,
        0,
    )
    for done, step in enumerate(islice(walk, min(steps, max(MOST_STEPS, len(plan)))), 1):
        chances = step.next.total(step.weights)
        going_on = chances[:-1].sum() / chances.sum()
        chances[-1] = ended = ended + chances[-1]
        if done <= len(plan) or done == steps:
            yield chances / chances.sum(), step.tried
    if done < steps:
        chances[:-1] = np.maximum(chances[:-1] * going_on ** (steps - done), 1e-300)
        chances[-1] = max(1 - chances[:-1].sum(), ended) * predictor.codes.has_end
        yield chances / chances.sum(), 1.0


def reach(
    predictor: Predictor,
    state: np.ndarray,
    goal: Goal,
    within: int | None,
    plan: Sequence[int] = (),
    silence: float = 0.0,
) -> float:
    """The chance that the goal is met within so many steps, or before the end."""
    walk = follow(predictor, state, goal.allowed, plan, silence)
    flows = np.array(
        [_flows(step, goal) for step in islice(walk, min(within or MOST_STEPS, MOST_STEPS))]
    )
    left = np.inf if within is None else within - len(flows)
    return float(min(flows[:, 1].sum() + _tail(flows, np.array([left]), np.ones(1)), 1))


def reach_in_time(
    predictor: Predictor, state: np.ndarray, goal: Goal, duration: float, silence: float = 0.0
) -> tuple[float, float]:
    """The chance that the goal is met within so long, and that it is met at all."""
    assert predictor.gaps
    flows, paces, in_time, bins = [], [], 0.0, predictor.gaps.bins
    for step in islice(follow(predictor, state, goal.allowed, (), silence, True), MOST_STEPS):
        flows.append(_flows(step, goal))
        paces.append(np.average(step.elapsed, weights=step.weights))
        meeting = step.weights[:, None] * step.next.prob(goal.outcomes)
        if step.elapsed.min() <= duration and meeting.any():
            kept, weights = thinned(meeting.T.ravel(), PARTICLES)
            outcomes, rows = np.divmod(kept, len(meeting))
            chances = step.situation.gap_chances(rows, goal.outcomes[outcomes])
            if step.waited:
                chances = bins.beyond(chances, np.full(len(rows), step.waited))
            soon = bins.at_most(chances, duration + step.waited - step.elapsed[rows])
            in_time += weights @ (soon / np.maximum(chances.sum(axis=1), 1e-300))
        if not predictor.codes.has_end and step.elapsed.min() > duration:
            break
    table, half = np.array(flows), len(paces) // 2
    pace = max((paces[-1] - paces[half]) / max(len(paces) - 1 - half, 1), 1e-300)
    left, shares = (
        np.clip((duration - step.elapsed) / pace - 1, 0, None),
        step.weights / table[-1, 0],
    )
    ever = table[:, 1].sum() + _tail(table, np.array([np.inf]), np.ones(1))
    return float(min(in_time + _tail(table, left, shares), 1)), float(min(ever, 1))


@dataclass(frozen=True)
class Drawn:
    """One step of the futures that are still going on."""

    futures: np.ndarray  # their numbers
    situation: Situation
    outcomes: np.ndarray
    gaps: np.ndarray  # before each outcome; zero if none is drawn
    fields: Mapping[str, np.ndarray] | None = None  # of the outcomes that are not the end


def draw(
    predictor: Predictor,
    states: np.ndarray,
    random: np.random.Generator,
    timed: bool = False,
    whole: bool = False,
) -> Iterator[Drawn]:
    """A random future for each state, a step at a time, until all have ended.

    With `timed` the gaps are drawn, and with `whole` the fields, even if no symbol depends on them.
    """
    futures, timed = np.arange(len(states)), timed or _needs_gaps(predictor, states)
    while len(futures):
        situation = predictor.situation(states)
        drawn = Drawn(
            futures, situation, situation.next.draw(random.random(len(futures))), 0.0 * futures
        )
        rows = np.flatnonzero(drawn.outcomes != predictor.codes.end)
        futures, states, symbols, times = futures[rows], states[rows], drawn.outcomes[rows], None
        if timed and len(rows):
            gaps = drawn_gaps(situation, rows, symbols, random.random(len(rows)))
            drawn.gaps[rows], times = gaps, predictor.now(states) + gaps
        events = Events(symbols, times)
        if whole or predictor.sees_fields:
            events = predictor.with_drawn_fields(states, events, random)
        yield replace(drawn, fields=events.fields)
        predictor.advance(states, events, shown=False)


def _needs_gaps(predictor: Predictor, states: np.ndarray) -> bool:
    """Whether the symbols to come depend on gaps. With no time so far, they are asked without."""
    sees_times = bool(predictor.adjustment and predictor.adjustment.sees_times)
    return sees_times and not np.isnan(predictor.now(states)).all()


def _flows(step: Step, goal: Goal) -> tuple[float, float, float]:
    """The mass before the step, that which meets the goal at it, and that which ends instead."""
    meeting = step.weights @ step.next.prob(goal.outcomes).sum(axis=1)
    return step.weights.sum(), meeting, step.weights @ step.next.end * (not goal.is_end)


def _tail(flows: np.ndarray, steps_left: np.ndarray, shares: np.ndarray) -> float:
    """What meets the goal after the last step of `flows`, at the rates of their second half."""
    mass, meeting, ending = flows[len(flows) // 2 :].sum(axis=0)
    still_open = max(flows[-1, 0] - flows[-1, 1] - flows[-1, 2], 0)
    drained = 1 - max(1 - (meeting + ending) / mass, 0.0) ** steps_left
    return still_open * (shares @ drained) * meeting / max(meeting + ending, 1e-300)
