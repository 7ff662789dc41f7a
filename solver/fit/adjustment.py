"""Fitting the adjustment of `predict/heads.py`, and keeping it only if it earns its cost.

It minimises the next symbol's log loss, with the symbol model's chances as the priors. What it has
to learn is faint at each step, such as a slightly higher chance of a checkout long after a cart,
and yet it adds up over a future. So it sees several times as many positions as the other heads.
"""

from dataclasses import replace

import numpy as np

from spectrail.solver.core.episodes import Episodes
from spectrail.solver.core.holdout import first_events, is_better
from spectrail.solver.core.network import (
    BATCH,
    FEWEST_EXAMPLES,
    FOLDS,
    Choices,
    Network,
    fit_ensemble,
    fit_network,
)
from spectrail.solver.fit.examples import Positions
from spectrail.solver.fit.problem import Problem, by_episode
from spectrail.solver.predict.heads import Adjustment
from spectrail.solver.predict.predictor import Predictor
from spectrail.solver.predict.summary import Summary

# Inputs in all, for each of `Effort.head_positions`: 240 MB at `standard`. On a shop's clicks that
# is 600,000 positions. With 150,000, drawn futures bought a fifth less often than real ones.
INPUTS_PER_POSITION = 400
MOST_TIMES = 4  # `Effort.head_positions`, where the inputs are few
HIDDEN = 48  # units; 32 gained a twentieth less on the shop
ATTRIBUTE_HIDDEN = 8  # units that see only the attributes; each can carry one effect of theirs
ATTRIBUTE_STEPS = 1_000  # of Adam; 500 learnt only half of a rare symbol's doubled chance
STEP_SHARE = 0.4  # of a head's steps; the symbol model has left it little to learn
COST = 5e-4  # nats a position, since an adjustment makes every step slower
STRENGTHS = (0.5, 0.75, 1.0, 1.25, 1.5)  # factors of the logit adjustment; held-out loss chooses
JUDGED_POSITIONS = 60_000  # held-out; they bound the cost of choosing the strength


def fit_adjustment(
    problem: Problem, trial: Predictor, held_out: Episodes
) -> tuple[Adjustment | None, float]:
    """The adjustment, if held-out episodes favour it, and the nats a position that it gains."""
    summary, each = trial.summary, problem.pool.map
    assert summary
    times = np.clip(INPUTS_PER_POSITION / summary.n_features, 1, MOST_TIMES)
    most, splits = int(times * problem.effort.head_positions), splits_repeats(problem, summary)
    positions = Positions.of(trial, first_events(problem.holdout.train, most), splits, each)
    positions = positions.with_masked(summary, most, problem.random())
    if (network := _fitted(problem, summary, *_choices(summary, positions))) is None:
        return None, 0.0

    gain, strength = 0.0, 1.0
    has_attributes = len(summary.owners) > 0  # which have passed a test of their own
    judged = Positions.of(trial, first_events(held_out, JUDGED_POSITIONS), splits, each)
    if judged.is_scored.any():
        choices, owners = _choices(summary, judged)
        shifts, rows = network(choices.inputs), np.arange(len(owners))
        plain, *tried = (
            by_episode(choices.losses(np.float32(factor) * shifts, rows), judged.episodes)
            for factor in (0, *STRENGTHS)
        )
        # The members have seen the examples, and the weights decay; one factor can undo both.
        best, usual = min(tried, key=lambda losses: losses.mean or 0), tried[STRENGTHS.index(1.0)]
        best = best if is_better(best, usual, errors=1) else usual
        is_harmless = has_attributes and not is_better(plain, best, errors=2)
        if not (is_harmless or is_better(best, plain, COST, errors=1)):
            return None, 0.0
        strength = next(s for s, losses in zip(STRENGTHS, tried, strict=True) if losses is best)
        gain = (plain - best).mean or 0.0
    elif not has_attributes:
        return None, 0.0
    network = network.with_last_layer(strength * network.layers[-1])
    return Adjustment(network, splits, summary.has_times), gain


def splits_repeats(problem: Problem, summary: Summary) -> bool:
    """Whether the last symbol has an output of its own. A refined model's state lacks it."""
    has_unnamed = len(summary.named) < problem.codes.n_symbols
    return has_unnamed and not problem.codes.has_actions and problem.options.method != "refined"


def _fitted(
    problem: Problem, summary: Summary, choices: Choices, owners: np.ndarray
) -> Network | None:
    budget, seed = int(STEP_SHARE * problem.effort.head_steps), problem.options.seed
    rows, parts = np.arange(len(owners)), []
    if len(summary.owners) and len(rows) >= FEWEST_EXAMPLES:
        parts.append(_of_attributes(summary, choices, owners, seed))
        choices = replace(choices, priors=choices.priors + parts[0](choices.inputs))
    if ensemble := fit_ensemble(choices, rows, owners, HIDDEN, budget, seed, problem.pool.map):
        parts.append(Network.mean_of(ensemble))
    return Network.sum_of(parts) if parts else None


def _of_attributes(summary: Summary, choices: Choices, owners: np.ndarray, seed: int) -> Network:
    """They are fitted first and alone, lest a small effect be lost in the other inputs' noise."""
    own = summary.of_symbols + np.arange(len(summary.owners))
    alone, rows = replace(choices, inputs=choices.inputs.take(own, axis=1)), np.arange(len(owners))
    is_checked = owners % FOLDS == 0
    train, check = (rows, None) if is_checked.all() else (rows[~is_checked], rows[is_checked])
    fitted = fit_network(alone, train, check, (ATTRIBUTE_HIDDEN,), ATTRIBUTE_STEPS, 4 * BATCH, seed)
    first = np.zeros((summary.n_features + 1, ATTRIBUTE_HIDDEN), np.float32)
    first[np.append(own, -1)] = fitted.layers[0]
    return Network((first, fitted.layers[1]))


def _choices(summary: Summary, positions: Positions) -> tuple[Choices, np.ndarray]:
    """At the scored positions; and the episode of each."""

    def work(summaries: np.ndarray, sources: np.ndarray) -> tuple[np.ndarray, ...]:
        masses = positions.options[sources]
        came = positions.came[sources, None] == np.arange(masses.shape[1])
        priors = np.log(np.maximum(masses, np.float32(1e-12)))
        return summary.features(summaries), priors, came.astype("f4"), positions.owners[sources]

    *columns, owners = positions.gathered(summary, positions.is_scored, work)
    return Choices(*columns), owners
