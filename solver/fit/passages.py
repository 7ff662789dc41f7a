"""Examples for the outcomes' head: positions of real episodes, and when each goal was next met."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from spectrail.solver.core.contracts import Mapper
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.forecast.goal import Goal
from spectrail.solver.forecast.values import CLOSED, Passages, Prior, log_priors

CASE_SHARE = 0.35  # of a target's examples come from the episodes that have it, if they suffice
_PARTS = 8  # that threads share; a fixed number, so that no rounding depends on the threads


@dataclass(frozen=True)
class Source:
    episodes: Episodes
    weights: np.ndarray  # how many episodes of the sample each one stands for
    has_target: np.ndarray  # whether each has the --target that is being fitted, if one is


def passages_of(
    source: Source,
    prior: Prior,
    goals: Sequence[Goal],
    edges: np.ndarray,
    most: float,
    random: np.random.Generator,
    each: Mapper,
) -> tuple[Passages, np.ndarray]:
    """About `most` of the positions that an event follows, and the episode of each.

    A target is sampled as in a case-control study (Prentice and Pyke, 1979). Positions from which
    it was met count r times too often, and ln r is added to the logits of the ranges in which it
    could have been seen to be met, so that the network has nothing to unlearn.
    """
    episodes, end = source.episodes, prior.predictor.codes.end
    outcomes = episodes.at_positions(episodes.symbols, end)
    wanted, owners = np.flatnonzero(outcomes != end), episodes.owners
    is_case = source.has_target
    cases = episodes.lengths[is_case].sum()
    room = min(cases, max(CASE_SHARE, cases / max(len(wanted), 1)) * most)
    thinning = np.where(is_case, cases / max(room, 1), (len(wanted) - cases) / (most - room + 1))
    weights = source.weights * np.maximum(thinning, 1)
    at = wanted[random.random(len(wanted)) * thinning[owners[wanted]] < 1]
    owners = owners[at]

    inputs, priors = _read(episodes, at, prior, each)
    passed = _ranges_passed(episodes, at, owners, edges)
    seen = np.stack(
        [_seen(episodes, outcomes, at, owners, passed, g, edges) for g in goals], axis=1
    )
    if prior.predictor.codes.has_end and not episodes.ended[owners].all():
        _complete(seen, episodes, at, owners, prior, goals, edges, random)
        passed = np.full(len(at), len(edges) + 1)
    own, offsets = weights[owners], np.zeros((len(at), len(edges) + 1), np.float32)
    if is_case.any() and not is_case.all():
        ratio, never = max(weights[~is_case][0] / weights[is_case][0], 1), len(edges) + 1
        own = np.where(seen[:, 0, 1] < never, own * ratio, own)
        offsets = np.float32(np.log(ratio)) * (np.arange(never) < passed[:, None])
    own /= own.mean() if len(own) else 1
    return Passages(inputs, priors, seen, own, np.ones(len(goals)), offsets), owners


def _read(
    episodes: Episodes, at: np.ndarray, prior: Prior, each: Mapper
) -> tuple[np.ndarray, np.ndarray]:
    """The features at these positions, and the logarithms of the prior's masses."""
    predictor = prior.predictor
    assert predictor.summary
    inputs = np.empty((len(at), predictor.summary.n_features), np.float32)
    priors = np.empty((len(at), prior.shape[0], prior.shape[2]), np.float32)

    def read(part: tuple[slice, Episodes]) -> None:
        first = episodes.position_offsets[part[0].start]
        for run, states in predictor.states_along(part[1]):
            rows = slice(*at.searchsorted([first + run.start, first + run.stop]))
            if len(states := states[at[rows] - first - run.start]):
                inputs[rows] = predictor.features(states)
                priors[rows] = log_priors(prior(states)[:, :, 0])

    list(each(read, episodes.parts(episodes.position_offsets[-1] // _PARTS + 1)))
    return inputs, priors


def _ranges_passed(
    episodes: Episodes, at: np.ndarray, owners: np.ndarray, edges: np.ndarray
) -> np.ndarray:
    """How many ranges each position's episode got through: all of them, if it ended.

    One that was cut off counts as having got through a range if it passed its middle.
    """
    middles = (np.append(1, edges[:-1]) + edges + 1) / 2
    left = episodes.position_offsets[1:][owners] - 1 - at
    return np.where(episodes.ended[owners], len(edges) + 1, middles.searchsorted(left, "right"))


def _seen(
    episodes: Episodes,
    outcomes: np.ndarray,
    at: np.ndarray,
    owners: np.ndarray,
    passed: np.ndarray,
    goal: Goal,
    edges: np.ndarray,
) -> np.ndarray:
    """uint8 (positions, 2): the first and last option that agree with what went on to happen."""
    never = len(edges) + 1
    met = np.append(np.flatnonzero(goal.gains.astype(bool)[outcomes]), len(outcomes))
    when = met[met.searchsorted(at)]
    last = episodes.position_offsets[1:][owners] - 1
    is_met = episodes.ended[owners] if goal.is_end else when < last
    first = np.where(is_met, edges.searchsorted(when - at + 1), passed)
    seen = np.column_stack([first, np.where(is_met, first, never)]).astype(np.uint8)
    seen[when == at] = CLOSED
    return seen


def _complete(
    seen: np.ndarray,
    episodes: Episodes,
    at: np.ndarray,
    owners: np.ndarray,
    prior: Prior,
    goals: Sequence[Goal],
    edges: np.ndarray,
    random: np.random.Generator,
) -> None:
    """Where an episode was cut off before a goal, draw the rest from the model's last state.

    The end competes with the goal. An episode that ended shows "never" at once, so if a running
    one only ruled out the early ranges, "never" would be learnt too often and every chance too
    low. This is multiple imputation (Rubin, 1987), with a draw for each position.
    """
    rows = np.flatnonzero(~episodes.ended[owners])
    cut, places = np.unique(owners[rows], return_inverse=True)
    passed = episodes.position_offsets[1:][owners[rows]] - 1 - at[rows]
    chances = _chances_after(episodes.take(cut), prior, goals)
    # The steps that each option spans: the next one, each range, and the endless one as in `Prior`.
    bounds, never = np.concatenate([[0, 1], edges, [2 * edges[-1]]]), len(edges) + 1
    for number in (n for n, goal in enumerate(goals) if not goal.is_end):
        is_open = seen[rows, number, 1] == never
        totals = chances[places[is_open], number].cumsum(axis=1)
        drawn = (totals < random.random((len(totals), 1))).sum(axis=1)
        option = np.minimum(drawn, never)
        steps = passed[is_open] + random.integers(bounds[option], bounds[option + 1]) + 1
        label = np.where(drawn > never, never, edges.searchsorted(steps))
        seen[rows[is_open], number] = label[:, None]


def _chances_after(episodes: Episodes, prior: Prior, goals: Sequence[Goal]) -> np.ndarray:
    """(episodes, goals, options): of meeting it at the next step, and in each range after that."""
    predictor, parts = prior.predictor, []
    for first in range(0, len(episodes), predictor.states_at_once):
        chosen = np.arange(first, min(first + predictor.states_at_once, len(episodes)))
        states = predictor.last_states(episodes.take(chosen))
        following, masses = predictor.symbols.next(states), prior(states)[:, :, 0]
        at_once = np.column_stack([following.prob(g.outcomes).sum(axis=1) for g in goals])
        still_open = np.maximum(1 - at_once - following.end[:, None], 0)
        later = masses[:, :, :-1] * (still_open / masses.sum(axis=2))[:, :, None]
        parts.append(np.concatenate([at_once[:, :, None], later], axis=2))
    return np.concatenate(parts)
