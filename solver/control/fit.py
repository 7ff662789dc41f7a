"""From the sample and the sums of rewards to a policy's `Control`."""

import logging
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from spectrail.solver.control.dynamics import DISCOUNT, ENOUGH, NOTABLE_SHARE, Dynamics
from spectrail.solver.control.evaluate import plan
from spectrail.solver.control.hidden import ControlledHmm
from spectrail.solver.control.planned import Control
from spectrail.solver.control.search import Search
from spectrail.solver.control.steps import Steps, as_steps
from spectrail.solver.control.tabulate import tabulate
from spectrail.solver.core.contracts import Solution, SolveOptions, Sums
from spectrail.solver.core.effort import EFFORTS
from spectrail.solver.core.episodes import Episodes, spread
from spectrail.solver.core.holdout import Holdout, first_events
from spectrail.solver.fit.hmm.train import Fit, expected_counts
from spectrail.solver.statistics.rewards import RewardSums

logger = logging.getLogger("spectrail")

FEWEST_HELD_OUT = 8  # episodes; fewer give no usable error, and so are learnt from instead
LONGEST = 10_000  # steps of the log's own return; the model values the rest, as after any cut
PASSES = 3  # of EM, in which the training episodes that the search had no time for join in
COMMON_PAIR = 10 * ENOUGH  # steps for each action after a pair, for it to be a situation of its own


def with_control(
    solution: Solution, rewards: RewardSums, sums: Sums, sample: Episodes, options: SolveOptions
) -> Solution:
    """The solution, with the dynamics and the plans for the default discount beside it."""
    events, nulls, totals = rewards.read(sums.sketch)
    if nulls.any():
        logger.warning(
            "The reward is null in %s of the log's %s rows, and counts as 0 there.",
            *(f"{each.sum():,}" for each in (nulls, events)),
        )
    steps = _steps(rewards, sample, totals / np.maximum(events, 1))
    if (pooled := steps.pooled_share) >= NOTABLE_SHARE:
        logger.warning(
            "With so many actions and observations, a policy tells only the %d commonest "
            "observations apart. It takes the others, %.0f%% of all, for one.",
            *(steps.n_observations - 2, 100 * pooled),
        )
    effort, holdout = EFFORTS[options.effort], Holdout.of(steps.episodes)
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(max(options.threads, 1)) as pool:
        fit = Search(steps, holdout, effort, options.seed).best(pool.map)
        # The held-out episodes are not put back, so that the policy is the one that they tested.
        if len(holdout.held_out) >= FEWEST_HELD_OUT:
            dynamics = _dynamics(fit, holdout.train)
            train = first_events(holdout.train, effort.candidate_events // 2)
            held_out = first_events(holdout.held_out, effort.tuning_events)
            cells = tabulate(dynamics, steps, train, held_out, options.seed)
        else:
            dynamics, cells = _dynamics(fit, steps.episodes), []
        planned = plan(dynamics, cells, DISCOUNT)
    facts = {
        "mean": float(totals.sum() / events.sum()),
        "nulls": int(nulls.sum()),
        "states": len(dynamics.going_on),
        "cut_off_at": steps.limit or None,
    }
    control = Control(dynamics, cells, planned).pack(facts)
    return replace(solution, control=control, figures=solution.figures | {"rewards": facts})


def _steps(sums: RewardSums, sample: Episodes, means: np.ndarray) -> Steps:
    """With the sample's rewards moved so that each row's kind has its mean in the whole log."""
    rewards, rows = np.nan_to_num(sample.events["reward"]), sums.rows_of(sample)
    sampled = np.bincount(rows, rewards) / np.maximum(np.bincount(rows), 1)
    events = {"taken": sample.events["taken"], "logged": rewards}
    events["reward"] = rewards + (means[: len(sampled)] - sampled)[rows]
    return as_steps(replace(sample, events=events), sums.codes, sums.after)


def _dynamics(fit: Fit[ControlledHmm], episodes: Episodes) -> Dynamics:
    """After a few more steps of EM on these episodes."""
    hmm, steps = fit.structure, fit.structure.steps
    stream = steps.stream_of(episodes)
    for _ in range(PASSES):
        fit = fit.with_counts(expected_counts(fit, stream))
    starts, ends, table = fit.model
    blocks, places = hmm.block_of[steps.pair_observation, None], np.arange(hmm.widths.max())
    states = np.minimum(hmm.blocks[blocks] + places, hmm.states - 1)
    show = np.take_along_axis(table[:, hmm.emissions].T, states, axis=1)
    tried, earned, cut = hmm.totals(fit.model, episodes)
    return Dynamics(
        hmm.blocks,
        hmm.block_of,
        steps.seen_as,
        np.column_stack([steps.pair_action, steps.pair_observation]),
        starts[1],
        hmm.by_action(table),
        show * (places < hmm.widths[blocks]),
        ends[0],
        _mean_rewards(earned, tried, hmm, fit.strength),
        tried,
        *_situations(steps),
        *_returns(steps),
        cut / max(cut.sum(), 1e-30),
        steps.episodes.events["reward"].min(keepdims=True),
    )


def _mean_rewards(
    earned: np.ndarray, tried: np.ndarray, hmm: ControlledHmm, strength: float
) -> np.ndarray:
    """For each action and state, drawn toward the block's mean, and that toward the action's."""
    means = earned.sum(axis=1, keepdims=True) / (tried.sum(axis=1, keepdims=True) + 1e-30)
    sums, counts = (np.add.reduceat(each, hmm.blocks[:-1], axis=1) for each in (earned, tried))
    means = np.repeat((sums + means) / (counts + 1), hmm.widths, axis=1)
    return (earned + strength * means) / (tried + strength)


def _situations(steps: Steps) -> tuple[np.ndarray, np.ndarray]:
    """The situation after each pair, and how often each action was taken in each."""
    episodes, pairs, width = steps.episodes, steps.pairs, steps.n_actions
    actions, firsts = steps.pair_action[pairs], episodes.offsets[:-1]
    before, following = np.delete(np.roll(pairs, 1), firsts), np.delete(actions, firsts)
    is_common = np.bincount(before, minlength=len(steps.pair_action)) >= COMMON_PAIR * (width - 2)
    situation_of = np.where(
        is_common, steps.n_observations + is_common.cumsum() - 1, steps.pair_observation
    )
    tried = np.zeros((steps.n_observations + is_common.sum() + 1, width), np.int64)
    np.add.at(tried, (steps.pair_observation[before], following), 1)
    np.add.at(tried, (situation_of[before], following), is_common[before])
    np.add.at(tried[-1], actions[firsts[steps.are_whole(episodes)]], 1)
    return situation_of, tried


def _returns(steps: Steps) -> tuple[np.ndarray, np.ndarray]:
    """The mean reward at each step, and the share of the episodes that were cut off there."""
    episodes = steps.episodes.take(steps.are_whole(steps.episodes))
    looks = int(steps.pair_action[-1] == steps.n_actions - 1)  # a first look takes no time
    lengths = episodes.lengths - looks
    places = spread(np.full(len(episodes), -looks), episodes.lengths)
    size, counted = min(int(lengths.max()), LONGEST) + 1, (places >= 0) & (places < LONGEST)
    earned = np.bincount(places[counted], episodes.events["reward"][counted], size)
    is_cut = ~episodes.ended | (lengths > LONGEST)
    cut = np.bincount(np.minimum(lengths[is_cut], LONGEST), minlength=size)
    return earned / len(episodes), cut / len(episodes)
