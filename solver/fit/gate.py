"""Fitting the gate on held-out episodes, and keeping it only if it earns its cost."""

from dataclasses import replace

import numpy as np

from spectrail.solver.core.contracts import Candidate, Mapper, Solution
from spectrail.solver.core.episodes import Episodes, spread
from spectrail.solver.core.holdout import Holdout, mean_loss
from spectrail.solver.core.network import UNAVAILABLE, Choices, Network, fit_network
from spectrail.solver.core.pasts import WINDOW
from spectrail.solver.predict.members.member import scored_positions
from spectrail.solver.predict.old.gated import GatedPredictor

FEWEST_POSITIONS = 2_000
LEAST_GAIN = 1e-3  # nats a position; the gate makes every step slower
HIDDEN = (32,)
BATCH = 512
MOST_PASSES = 24
PRIOR_EVENTS = 20  # in a symbol's rate of ends
_POSITIONS_AT_ONCE = 16_384


def with_gate(
    solution: Solution, voters: list[str], counted: bool, steps: int, seed: int, each: Mapper
) -> Solution:
    """The solution with a gate in place of its fixed weights, if that is clearly better."""
    holdout = Holdout(solution.held_out, solution.held_out)
    check, train = holdout.checked, holdout.unchecked
    if min(check.scored, train.scored) < FEWEST_POSITIONS:
        return solution
    end_rates = _end_rates(train, solution.trial.n_symbols)
    trial = GatedPredictor.of(solution.trial, Network(()), counted, end_rates)
    checked, fitted = (_choices(trial, episodes, each) for episodes in (check, train))
    steps = min(steps, MOST_PASSES * train.scored // BATCH)
    gate = fit_network(fitted, checked, HIDDEN, steps, BATCH, seed, each=each)
    nats, votes = gate.surprisal(checked), solution.trial.weights[solution.trial.weights > 0]
    fixed = -np.log(np.maximum(checked.chances[:, : len(votes)] @ votes, 1e-30))
    gains = fixed - nats
    if gains.mean() < LEAST_GAIN + 2 * gains.std() / len(gains) ** 0.5:
        return solution

    groups = {name: slice(number, number + 1) for number, name in enumerate(voters)}
    groups |= trial.member_groups
    losses = each(lambda outputs: _without(gate, checked, outputs), groups.values())
    shares, members = gate.shares(checked.inputs, checked.priors).mean(axis=0), []
    for (name, outputs), without in zip(groups.items(), losses, strict=True):
        adds = without - float(nats.mean())
        # The own history gives most outcomes no chance, so it has no loss of its own.
        alone = checked.chances[:, outputs][:, -1] if outputs.stop else np.zeros(0)
        loss = mean_loss(alone.astype(float)) if len(alone) else float(nats.mean()) + adds
        members.append(Candidate(name, loss, float(shares[outputs].sum()), adds))
    others = [candidate for candidate in solution.candidates if not candidate.weight]
    return replace(
        solution,
        predictor=GatedPredictor.of(solution.predictor, gate, counted, end_rates),
        trial=replace(trial, gate=gate),
        unseen=check,
        candidates=[Candidate("gated blend", float(nats.mean())), *members, *others],
    )


def _choices(trial: GatedPredictor, episodes: Episodes, each: Mapper) -> Choices:
    """At the scored positions, in parts that stay in the cache."""

    def of(rows: np.ndarray) -> Choices:
        part = episodes.take(rows)
        return trial.choices(part).take(scored_positions(part))

    cuts = np.flatnonzero(np.diff(episodes.position_offsets[:-1] // _POSITIONS_AT_ONCE)) + 1
    parts = each(of, np.split(np.arange(len(episodes)), cuts))
    return Choices(*map(np.concatenate, zip(*parts, strict=True)))


def _end_rates(episodes: Episodes, n_symbols: int) -> np.ndarray:
    """Each symbol's share of events after which the end came, drawn toward that of all.

    Late events count for more, since that is where the own history is trusted.
    """
    steps = spread(np.ones(len(episodes), np.int64), episodes.lengths)
    weights = np.minimum(steps, WINDOW) ** 2.0
    lasts = episodes.offsets[1:][episodes.ended & (episodes.lengths > 0)] - 1
    ends = np.bincount(episodes.symbols[lasts], weights[lasts], n_symbols + 1)
    seen = np.bincount(episodes.symbols, weights, n_symbols + 1)
    prior = PRIOR_EVENTS * weights.sum() / max(len(weights), 1) + 1
    return (ends + prior * ends.sum() / (seen.sum() + 1)) / (seen + prior)


def _without(gate: Network, choices: Choices, outputs: slice) -> float:
    """The loss if these members' shares went to the others."""
    priors = choices.priors.copy()
    priors[:, outputs] = UNAVAILABLE
    return float(gate.surprisal(choices._replace(priors=priors)).mean())
