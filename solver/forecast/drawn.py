"""Values fitted to the model's own draws, for goals that the solve fitted to no real episodes.

A rare goal is hardly ever met in a few thousand draws. So a draw's label is not whether it was met,
but the sum of the chances that it had at each step, which has the same mean and far less noise. And
some futures begin with forced symbols, so that the rare situations around the goal are seen too.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
from threadpoolctl import threadpool_limits

from spectrail.solver.core.columns import NOT_GIVEN
from spectrail.solver.core.network import BATCH, fit_network
from spectrail.solver.forecast.goal import Goal
from spectrail.solver.forecast.particles import Drawn, draw
from spectrail.solver.forecast.values import ExpectedPassages, Prior, Values, edges_for, log_priors
from spectrail.solver.predict.predictor import Events, Predictor, Situation
from spectrail.solver.predict.summary import EARLIEST_DATE, NOW, WEEK

POSITIONS = 60_000  # that are drawn: about a second's work
CHANCES = 60_000_000  # in their distributions, so a large vocabulary gets fewer
FEWEST_POSITIONS = 4_000  # however large the vocabulary: some fifteen batches for the network
LONGEST = 128  # steps of one future; the linear system stands for the rest
PILOT_FUTURES = 64  # futures that are drawn first, to see how long they last
OPENING = 12  # steps at most before a future is recorded
FORCED_SHARE = 0.25  # of those steps
HIDDEN, STEPS = 32, 600  # units and steps of Adam: small, since a first question waits for the fit
CHECKED_ONE_IN = 8  # futures, on which the fit is stopped
SMALL_CHANCE = 1e-3  # examples weigh more as the goal gets rarer, down to here
_FADING = np.array([0.5, 0.9, 0.98, 1.0])  # of the counts of the goal among the last events
_LEAST = 1e-9  # keeps the logarithm of a chance finite


def fitted_to_draws(predictor: Predictor, goal: Goal, edges: np.ndarray) -> Values:
    """With no horizon. Another needs only another prior."""
    prior, inputs = Prior.of(predictor, [goal], edges, None), _Inputs(goal)
    random = np.random.default_rng(0)
    with threadpool_limits(1, "blas"):  # the products are small, and threads only slow them
        steps = futures(predictor, _shares_to_force(predictor, goal), random)
        examples, owners = _examples(steps, goal, prior, inputs, edges)
        is_checked = owners % CHECKED_ONE_IN == 0
        train, check = np.flatnonzero(~is_checked), np.flatnonzero(is_checked)
        if not len(train):  # the goal is always closed by the next step
            return Values([goal], prior, None)
        network = fit_network(examples, train, check, (HIDDEN,), STEPS, BATCH, 0)
    return Values([goal], prior, network, inputs)


def drawn_edges() -> np.ndarray:
    return edges_for(LONGEST // 2)


def futures(
    predictor: Predictor, forced: np.ndarray | None, random: np.random.Generator
) -> Iterator[Drawn]:
    """About POSITIONS steps of drawn futures, from varied starts."""
    wanted = int(np.clip(CHANCES // predictor.symbols.n_options, FEWEST_POSITIONS, POSITIONS))
    pilot = islice(
        draw(predictor, _starts(predictor, PILOT_FUTURES, forced, random), random), LONGEST
    )
    length = sum(len(step.futures) for step in pilot) / PILOT_FUTURES
    starts = _starts(predictor, int(wanted / length) + CHECKED_ONE_IN, forced, random)
    for first in range(0, len(starts), predictor.states_at_once):
        for step in islice(
            draw(predictor, starts[first:][: predictor.states_at_once], random), LONGEST
        ):
            yield Drawn(step.futures + first, step.situation, step.outcomes, step.gaps)


@dataclass(frozen=True)
class _Inputs:
    """The goal's chance and the end's at the next step, its recent counts, and the summary."""

    goal: Goal

    def __call__(self, situation: Situation) -> np.ndarray:
        following, window = situation.next, situation.predictor.symbols.window
        meeting = following.prob(self.goal.outcomes).sum(axis=1)
        parts = [np.log(np.column_stack([meeting, following.end]) + _LEAST) / 4]
        if window:
            codes = window.of(situation.states)
            weights = _FADING ** np.arange(window.size)[::-1, None]
            is_goal = (
                np.isin(codes, self.goal.outcomes)
                if self.goal.outcomes[1:].size
                else codes == self.goal.outcomes[0]
            )
            counts = is_goal @ weights
            parts += [
                np.log1p(counts),
                counts[:, -1:] > 0,
                np.log1p((codes >= 0) @ weights[:, -1:]),
            ]
        return np.concatenate([*parts, situation.features], axis=1, dtype=np.float32)


def _examples(
    steps: Iterator[Drawn], goal: Goal, prior: Prior, inputs: _Inputs, edges: np.ndarray
) -> tuple[ExpectedPassages, np.ndarray]:
    """The positions after whose next step the goal was still open, and the future of each."""
    parts = []
    for step in steps:
        following, masses = step.situation.next, prior(step.situation.states)[:, 0, 0]
        meeting = following.prob(goal.outcomes).sum(axis=1)
        closes = np.isin(step.outcomes, [*goal.outcomes, goal.codes.end])
        never = following.end * (not goal.is_end)
        parts.append((step.futures, inputs(step.situation), masses, meeting, never, closes))
    owners, *columns = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(owners, kind="stable")
    owners, (features, masses, meeting, never, closes) = owners[order], (c[order] for c in columns)

    # A position sees up to the step that closes the goal, or the last that was drawn.
    stops = np.flatnonzero(closes | np.append(np.diff(owners) > 0, True))
    rows = np.setdiff1d(np.arange(len(owners)), stops)
    last = stops[stops.searchsorted(rows)]
    is_cut, seen = ~closes[last], last - rows + 1
    rows, last, is_cut, seen = (a[~is_cut | (seen > edges[-1])] for a in (rows, last, is_cut, seen))
    met, ended = meeting.cumsum(), never.cumsum()
    bounds = np.minimum(rows[:, None] + np.append(edges, LONGEST) - 1, last[:, None])
    estimates = np.diff(met[bounds], axis=1, prepend=met[rows, None])
    estimates = np.column_stack([estimates, ended[last] - ended[rows]])
    priors = log_priors(masses[rows])
    beyond = masses[last[is_cut]]
    is_never = beyond[:, -1] / beyond.sum(axis=1)
    estimates[is_cut, -2:] += np.column_stack([1 - is_never, is_never])
    weights = 1 / np.sqrt(1 - np.exp(priors[:, -1:]) + SMALL_CHANCE)
    weights /= weights.mean() if len(weights) else 1
    return ExpectedPassages(features[rows], priors, estimates * weights), owners[rows]


def _shares_to_force(predictor: Predictor, goal: Goal) -> np.ndarray:
    """Over the symbols: rare ones, the goal's own, and those that the bigram says lead to it."""
    chain = predictor.bigram.chain(goal.allowed)
    unigram = chain.emitted(predictor.bigram.mass(predictor.bigram.start(False)))[:-1].clip(0)
    kinds = [np.sqrt(unigram)]
    if not goal.is_end:
        soon = chain.gained(goal.gains)
        near = (soon + chain.back(soon + chain.back(soon)))[1 : 1 + len(unigram)].clip(1e-100)
        kinds += [goal.gains[:-1], unigram * near**2]
    return np.mean([kind / kind.sum() for kind in kinds], axis=0)


def _starts(
    predictor: Predictor, count: int, forced: np.ndarray | None, random: np.random.Generator
) -> np.ndarray:
    """Half have times, and any attribute may be given. With `forced` shares, most have begun."""
    states, summary, times = predictor.start(count), predictor.summary, np.full(count, np.nan)
    if summary:
        known = predictor.summaries(states)[:, summary.attribute_columns]
        for number in np.unique(summary.owners).tolist():
            seen = np.flatnonzero(summary.levels[summary.owners == number].any(axis=0))
            known[:, number] = np.where(
                random.random(count) < 0.7, random.choice(seen, count), NOT_GIVEN
            )
        if summary.has_times:
            times[::2] = 2 * EARLIEST_DATE + WEEK * random.random(len(times[::2]))
            predictor.summaries(states)[:, NOW] = times
    lengths = random.integers(-OPENING // 2, OPENING + 1, count) * (forced is not None)
    for step in range(OPENING):
        going = np.flatnonzero(lengths > step)
        for rows in (
            np.array_split(going, len(going) // predictor.states_at_once + 1) if len(going) else ()
        ):
            some = states[rows]
            following = predictor.next(some)
            symbols = following.draw(random.random(len(rows)) * (1 - following.end))
            is_forced = (random.random(len(rows)) < FORCED_SHARE) | (symbols == predictor.codes.end)
            symbols[is_forced] = random.choice(predictor.codes.end, is_forced.sum(), p=forced)
            events = predictor.with_drawn_fields(some, Events(symbols), random)
            predictor.advance(some, events, shown=False)
            states[rows] = some
    return states
