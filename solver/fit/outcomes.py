"""Fitting the outcomes' head of `forecast/values.py` to what real episodes went on to do.

The common goals share their networks, and each target has its own. The positions of an episode
share one outcome, so there is far less to learn from than their number suggests, and how much less
differs from goal to goal. So networks are fitted with light, middling and heavy weight decay, and
held-out episodes weigh them for each goal.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from spectrail.solver.core.episodes import Episodes
from spectrail.solver.core.holdout import HELD_OUT_ONE_IN, Holdout, first_events, shares_of_best
from spectrail.solver.core.network import BATCH, FEWEST_EXAMPLES, Network, fit_network, steps_for
from spectrail.solver.fit.examples import masked
from spectrail.solver.fit.passages import Source, passages_of
from spectrail.solver.fit.problem import Problem
from spectrail.solver.forecast.forecaster import goals_of, most_goals
from spectrail.solver.forecast.goal import Goal
from spectrail.solver.forecast.values import Passages, Prior, edges_for
from spectrail.solver.predict.blend import Blend
from spectrail.solver.predict.heads import Outcomes
from spectrail.solver.predict.predictor import Predictor
from spectrail.solver.predict.scan import with_covariates_only

MOST_GOALS = 39  # common observations, beside the targets; the summary counts as many
USUAL_GOALS = 16  # with more, each step costs more, so there are fewer steps and examples
# Positions of one episode share their outcome, so the examples are drawn from many more.
SOURCE_TIMES, EXAMPLE_TIMES = 8, 1.5  # `Effort.head_positions`
MASKED_SHARE = 0.15  # of the episodes come again without some of their times and attributes
# The rest were chosen on the held-out training episodes of the public logs. A shop's purchases
# wanted a decay of 1.5 to 3, and a log of system events 0.2 or less.
DECAYS = (0.15, 0.6, 2.0)
HIDDEN = 32  # for each USUAL_GOALS, or part of that
STEP_SHARE = 0.15  # of a head's steps, for each network
REFITS = 4  # of a target, whose mean is served: one alone owes much to the luck of its descent
LEAST_LOSS = 0.05  # nats; goals weigh more as their loss is smaller, down to here
FEWEST_LIVES = 3  # for an age's own mean life; past the last such age, its mean holds
_ROWS_FOR_WEIGHTS = 10_000  # enough to estimate each goal's loss, which only scales it


def fit_outcomes(problem: Problem, trial: Predictor) -> tuple[Outcomes, Outcomes] | None:
    """Without the held-out episodes, and as it is served."""
    most = SOURCE_TIMES * problem.effort.head_positions
    train, held_out = (first_events(part, most) for part in problem.holdout.parts)
    observations = _observations(problem, trial, train)
    goals, named = goals_of(trial, observations), len(problem.options.targets)
    if not 0 < len(goals) <= most_goals(trial) or train.scored < FEWEST_EXAMPLES:
        return None
    # The examples need only the prior's member and the summary, which are quicker alone.
    member = trial.symbols.approximate.member if trial.symbols.approximate else trial.bigram
    light = replace(trial, symbols=Blend(trial.codes, (member,), np.ones(1)))
    left = train.position_offsets[1:][train.owners] - np.arange(len(train.owners))
    edges = edges_for(np.quantile(left, 0.99))
    tail = _mean_residual_life(problem.holdout.parts[0], edges[-1])
    groups = [[goal] for goal in goals[:named]] + [goals[named:]] * bool(goals[named:])
    pairs = [_fitted(problem, light, group, edges, (train, held_out)) for group in groups]
    tried, served = (Network.side_by_side(each) for each in zip(*pairs, strict=True))
    return Outcomes(tried, observations, edges, tail), Outcomes(served, observations, edges, tail)


def _mean_residual_life(episodes: Episodes, least: int) -> np.ndarray:
    """Ages s, and the mean steps left at each among the episodes that have at least `least` left.

        least + Σ_i max(length_i - s - least, 0) / (how many of those episodes ended)

    A linear system's lives have a geometric tail. Real ones do not: a machine fails by a certain
    age, and a visit of a thousand clicks is a robot's that will make thousands more.
    """
    lengths, ended = (each[episodes.started] for each in (episodes.lengths, episodes.ended))
    found: list[tuple[float, float]] = []
    for age in [0, *2 ** np.arange(int(lengths.max(initial=1)).bit_length())]:
        excess = lengths - age - least
        if (ends := ended[excess >= 0].sum()) >= (FEWEST_LIVES if found else 1):
            found.append((age, least + excess.clip(0).sum() / ends))
    return np.array(found, float).reshape(-1, 2).T.copy()


def _observations(problem: Problem, trial: Predictor, train: Episodes) -> np.ndarray:
    """The targets, and then the commonest. A catalogue's items are all too rare."""
    assert trial.summary
    stride, targets = trial.codes.stride, list(problem.options.targets)
    counts = np.bincount(train.symbols % stride, minlength=stride)[:-1]
    commonest = np.argsort(-counts, kind="stable")[: MOST_GOALS * (len(trial.summary.named) > 0)]
    listed = targets + [each for each in commonest.tolist() if counts[each] and each not in targets]
    return np.array(listed[: max(most_goals(trial) - 1, 0)], np.int64)


def _fitted(
    problem: Problem,
    light: Predictor,
    goals: list[Goal],
    edges: np.ndarray,
    parts: tuple[Episodes, Episodes],
) -> tuple[Network, Network]:
    """For one target, or for all the other goals: without the held-out episodes, and to serve."""
    effort, each, random = problem.effort, problem.pool.map, problem.random()
    prior = Prior.of(light, goals, edges, None, each).masses_only()
    scale, first = min(USUAL_GOALS / len(goals), 1), goals[0].observations
    target = first[0] if set(first) & set(problem.options.targets) else None
    train, held_out = (
        replace(source, episodes=with_covariates_only(light, source.episodes))
        for source in _sources(problem, parts, target)
    )
    train = _with_masked_copies(train, random) if train.episodes.events else train
    most = EXAMPLE_TIMES * effort.head_positions * scale
    examples, _ = passages_of(train, prior, goals, edges, most, random, each)
    examples = replace(examples, goal_weights=_goal_weights(examples))
    if len(examples.inputs) < FEWEST_EXAMPLES:
        return (silent := Network.silent(examples.inputs.shape[1], examples.n_outputs)), silent
    hidden = HIDDEN * -(-len(goals) // USUAL_GOALS)
    steps = steps_for(len(examples.inputs), int(STEP_SHARE * effort.head_steps * scale**0.5))

    def fitted(taught: Passages, steps: int, decays: Sequence[float]) -> list[Network]:
        rows, seed = np.arange(len(taught.inputs)), problem.options.seed
        fit = partial(fit_network, taught, rows, None, (hidden,), steps, BATCH)
        return list(each(lambda n: fit(seed + n, decays[n]), range(len(decays))))

    networks = fitted(examples, steps, DECAYS)
    judged, owners = passages_of(
        held_out, prior, goals, edges, most / HELD_OUT_ONE_IN, random, each
    )
    shares = _shares(networks, judged, owners)
    tried = _weighed(networks, shares)
    if target is None or not (total := shares.sum()):
        return tried, tried
    # A target's episodes are few, so it is worth learning from the held-out ones too.
    picked = shares[0].cumsum().searchsorted(total * (np.arange(REFITS) + 0.5) / REFITS)
    networks = fitted(examples.followed_by(judged), 2 * steps, [DECAYS[n] for n in picked])
    return tried, _weighed(networks, np.full((1, REFITS), total / REFITS))


def _sources(problem: Problem, parts: Sequence[Episodes], target: int | None) -> list[Source]:
    """To train on, and held out. A stratum stands in for the sample's episodes with its target."""
    if target is None:
        return [Source(part, np.ones(len(part)), np.zeros(len(part), bool)) for part in parts]
    stride, stratum, sources = problem.codes.stride, problem.sums.strata.get(target), []
    for part, whole, is_held in zip(parts, problem.holdout.parts, (False, True), strict=True):
        source = Source(part, np.ones(len(part)), part.having(part.symbols % stride == target))
        if stratum:
            others = part.take(~source.has_target)
            met = stratum.episodes.take(Holdout.holds(stratum.episodes.keys) == is_held)
            has_target = np.arange(len(others) + len(met)) >= len(others)
            weight = stratum.weight * len(part.symbols) / max(len(whole.symbols), 1)
            both = Episodes.concatenate([others, met])
            source = Source(both, np.where(has_target, weight, 1.0), has_target)
        sources.append(source)
    return sources


def _with_masked_copies(source: Source, random: np.random.Generator) -> Source:
    copied = np.flatnonzero(random.random(len(source.episodes)) < MASKED_SHARE)
    episodes = Episodes.concatenate([source.episodes, masked(source.episodes.take(copied), random)])
    return Source(episodes, *(np.append(a, a[copied]) for a in (source.weights, source.has_target)))


def _goal_weights(examples: Passages) -> np.ndarray:
    """By the inverse root of each one's loss, so that the rare are not drowned out."""
    rows = np.arange(0, len(examples.inputs), len(examples.inputs) // _ROWS_FOR_WEIGHTS + 1)
    losses = examples.losses_by_goal(np.zeros((len(rows), examples.n_outputs), "f4"), rows)
    weights = np.maximum(losses.sum(axis=0) / max(len(rows), 1), LEAST_LOSS) ** -0.5
    return weights / weights.mean()


def _shares(networks: list[Network], judged: Passages, owners: np.ndarray) -> np.ndarray:
    """(goals, networks): how likely each is to be best. What is left over is the prior's."""
    rows, shape = np.arange(len(owners)), (len(owners), judged.n_outputs)
    outputs = [np.zeros(shape, np.float32), *(network(judged.inputs) for network in networks)]
    losses = np.stack([judged.losses_by_goal(each, rows) for each in outputs], axis=2)
    return shares_of_best(losses, owners)[:, 1:]


def _weighed(networks: list[Network], shares: np.ndarray) -> Network:
    by_output = shares.repeat(networks[0].layers[-1].shape[1] // len(shares), axis=0).T
    scaled = [n.with_last_layer(n.layers[-1] * s) for n, s in zip(networks, by_output, strict=True)]
    return Network.sum_of(scaled)
