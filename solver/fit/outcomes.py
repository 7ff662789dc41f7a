"""Fitting the outcomes' head of `forecast/values.py` to what real episodes went on to do."""

from dataclasses import replace

import numpy as np

from spectrail.solver.core.episodes import Episodes
from spectrail.solver.core.holdout import Losses, first_events, is_better
from spectrail.solver.core.network import Network, fit_ensemble
from spectrail.solver.fit.examples import masked
from spectrail.solver.fit.problem import Problem
from spectrail.solver.forecast.forecaster import goals_of, most_goals
from spectrail.solver.forecast.goal import Goal
from spectrail.solver.forecast.values import CLOSED, Passages, Prior, edges_for, log_priors
from spectrail.solver.predict.blend import Blend
from spectrail.solver.predict.heads import Outcomes
from spectrail.solver.predict.predictor import Predictor
from spectrail.solver.predict.scan import with_covariates_only

MOST_GOALS = 39  # common observations, beside the targets
USUAL_GOALS = 16  # with more, each step costs more, so there are fewer steps and examples
# Positions of one episode share their outcome, so the examples are drawn from many more.
SOURCE_TIMES, EXAMPLE_TIMES = 8, 2  # `Effort.head_positions`
MASKED_SHARE = 0.25  # of the episodes lose some of their times and attributes
HIDDEN = 64
STEP_SHARE = 0.6  # of a head's steps
JUDGED_POSITIONS = 100_000
TARGETS_WEIGHT = 1.0  # of the named targets together, against all the other goals together
LEAST_LOSS = 0.05  # nats; goals weigh more as their loss is smaller, down to here


def fit_outcomes(problem: Problem, trial: Predictor) -> Outcomes | None:
    effort, random, each = problem.effort, problem.random(), problem.pool.map
    train = first_events(problem.holdout.train, SOURCE_TIMES * effort.head_positions)
    observations = _observations(problem, trial, train)
    goals = goals_of(trial, observations)
    if not 0 < len(goals) <= most_goals(trial):
        return None
    # The examples need only the prior's member and the summary, which are quicker alone.
    member = trial.symbols.approximate.member if trial.symbols.approximate else trial.bigram
    light = replace(trial, symbols=Blend(trial.codes, (member,), np.ones(1)))
    left = train.position_offsets[1:][train.owners] - np.arange(len(train.owners))
    edges, scale = edges_for(np.quantile(left, 0.99)), min(USUAL_GOALS / len(goals), 1)
    prior = Prior.of(light, goals, edges, None, each).masses_only()

    train = masked(with_covariates_only(trial, train), random, MASKED_SHARE)
    most = int(EXAMPLE_TIMES * effort.head_positions * scale)
    examples, owners = _passages(problem, prior, goals, edges, train, most)
    rows = np.arange(len(owners))
    examples = replace(examples, goal_weights=_goal_weights(problem, examples, observations))
    budget = int(STEP_SHARE * effort.head_steps * scale**0.5)
    ensemble = fit_ensemble(examples, rows, owners, HIDDEN, budget, problem.options.seed, each)
    if not ensemble:
        return None
    network = Network.mean_of(ensemble)
    held_out = with_covariates_only(trial, first_events(problem.holdout.held_out, JUDGED_POSITIONS))
    if held_out.scored:
        judged = _passages(problem, prior, goals, edges, held_out, int(JUDGED_POSITIONS * scale))
        network = _without_harm(network, *judged)
    return Outcomes(network, observations, edges)


def _observations(problem: Problem, trial: Predictor, train: Episodes) -> np.ndarray:
    """The targets, and then the commonest. A catalogue's items are all too rare."""
    assert trial.summary
    stride, targets = trial.codes.stride, list(problem.options.targets)
    counts = np.bincount(train.symbols % stride, minlength=stride)[:-1]
    commonest = np.argsort(-counts, kind="stable")[: MOST_GOALS * (len(trial.summary.named) > 0)]
    listed = targets + [each for each in commonest.tolist() if counts[each] and each not in targets]
    return np.array(listed[: max(most_goals(trial) - 1, 0)], np.int64)


def _passages(
    problem: Problem,
    prior: Prior,
    goals: list[Goal],
    edges: np.ndarray,
    episodes: Episodes,
    most: int,
) -> tuple[Passages, np.ndarray]:
    """About `most` of the positions that an event follows, and the episode of each."""
    predictor, owners = prior.predictor, episodes.owners
    outcomes = episodes.at_positions(episodes.symbols, predictor.codes.end)
    wanted = np.flatnonzero(outcomes != predictor.codes.end)
    # An episode that has a target keeps all its positions, for as long as those are few.
    weights = np.full(len(episodes), max(len(wanted) / most, 1.0))
    for target in problem.options.targets:
        is_met = np.bincount(owners, outcomes % predictor.codes.stride == target, len(episodes)) > 0
        room = most / 4 / len(problem.options.targets)
        weights[is_met] = np.minimum(weights[is_met], max(episodes.lengths[is_met].sum() / room, 1))
    at = wanted[problem.random().random(len(wanted)) * weights[owners[wanted]] < 1]

    def read(part: tuple[slice, Episodes]) -> list[tuple[np.ndarray, np.ndarray]]:
        first, found = episodes.position_offsets[part[0].start], []
        for run, states in predictor.states_along(part[1]):
            low, high = at.searchsorted([first + run.start, first + run.stop])
            if high > low:
                states = states[at[low:high] - first - run.start]
                found.append((predictor.features(states), log_priors(prior(states)[:, :, 0])))
        return found

    parts = [
        pair
        for found in problem.pool.map(read, episodes.parts(len(owners) // 8 + 1))
        for pair in found
    ]
    assert predictor.summary
    empty = (
        np.zeros((0, predictor.summary.n_features), "f4"),
        np.zeros((0, len(goals), len(edges) + 2), "f4"),
    )
    inputs, priors = map(np.concatenate, zip(empty, *parts, strict=True))
    seen = np.stack([_seen(episodes, outcomes, at, goal, edges) for goal in goals], axis=1)
    own = weights[owners[at]]
    own /= own.mean() if len(own) else 1
    return Passages(inputs, priors, seen, own, np.ones(len(goals))), owners[at]


def _seen(
    episodes: Episodes, outcomes: np.ndarray, at: np.ndarray, goal: Goal, edges: np.ndarray
) -> np.ndarray:
    """uint8 (positions, 2): the first and last option that agree with what went on to happen."""
    owners, never = episodes.position_offsets.searchsorted(at, "right") - 1, len(edges) + 1
    last, has_ended = episodes.position_offsets[1:][owners] - 1, episodes.ended[owners]
    met = np.append(np.flatnonzero(np.isin(outcomes, goal.outcomes)), len(outcomes))
    when = met[met.searchsorted(at)]
    is_met = has_ended if goal.is_end else when < last
    # An episode that was cut off counts as having got through a range if it passed its middle.
    middles = (np.append(1, edges[:-1]) + edges + 1) / 2
    first = np.where(has_ended, never, middles.searchsorted(last - at, "right"))
    first = np.where(is_met, edges.searchsorted(when - at + 1), first)
    seen = np.column_stack([first, np.where(is_met, first, never)]).astype(np.uint8)
    seen[when == at] = CLOSED
    return seen


def _goal_weights(problem: Problem, examples: Passages, observations: np.ndarray) -> np.ndarray:
    """By the inverse root of each one's loss, so that the rare are not drowned out."""
    rows = np.arange(0, len(examples.inputs), len(examples.inputs) // JUDGED_POSITIONS * 10 + 1)
    losses = examples.losses_by_goal(np.zeros((len(rows), examples.n_outputs), "f4"), rows)
    weights = np.maximum(losses.sum(axis=0) / max(len(rows), 1), LEAST_LOSS) ** -0.5
    if 0 < (named := min(len(problem.options.targets), len(observations))) < len(weights):
        weights[:named] *= max(TARGETS_WEIGHT * weights[named:].sum() / weights[:named].sum(), 1)
    return weights / weights.mean()


def _without_harm(network: Network, judged: Passages, owners: np.ndarray) -> Network:
    """With no say on any goal for which held-out episodes prefer the prior alone."""
    rows, outputs = np.arange(len(owners)), network(judged.inputs)
    plain, fitted = (judged.losses_by_goal(each, rows).T for each in (0 * outputs, outputs))
    last = network.layers[-1].copy()
    for goal, group in enumerate(np.split(last, len(plain), axis=1)):
        prior, own = (Losses.by_owner(each[goal], owners) for each in (plain, fitted))
        if is_better(prior, own, errors=1):
            group[:] = 0
    return network.with_last_layer(last)
