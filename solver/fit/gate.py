"""Fitting the gate on held-out episodes, and keeping it only if it earns its cost."""

from dataclasses import replace

import numpy as np

from spectrail.solver.core.contracts import Candidate
from spectrail.solver.core.episodes import Episodes, spread
from spectrail.solver.core.holdout import is_better, mean_loss
from spectrail.solver.core.network import (
    UNAVAILABLE,
    Choices,
    Network,
    fit_network,
    losses_of,
    softmax,
)
from spectrail.solver.core.pasts import WINDOW
from spectrail.solver.fit.problem import Problem, Solved, by_episode
from spectrail.solver.predict.blend import Blend
from spectrail.solver.predict.gate import Gate
from spectrail.solver.predict.predictor import Predictor
from spectrail.solver.statistics.ngrams import NgramCounts

FEWEST_POSITIONS = 2_000  # to fit on and to judge on; with fewer, a gain cannot be told from noise
COST = 1e-3  # nats a position, since the gate makes every step slower
# Nats a position. Among thousands of symbols the CPSR takes half of a scan, and though it helps a
# blend with fixed weights, it may add nothing beside the gate's counts.
LEAST_OF_THE_CPSR = 1e-4
HIDDEN = (32,)  # wider gates were no better on the public logs
BATCH = 512  # positions a step; twice a head's, since the gate has few weights and each is cheap
MOST_PASSES = 24  # over the positions, so that a small log is not learnt by heart
PRIOR_EVENTS = 20  # in a symbol's rate of ends
_POSITIONS_AT_ONCE = 16_384  # bounds the memory of the members' chances


def with_gate(problem: Problem, solution: Solved) -> Solved:
    """With a gate in place of a blend's fixed weights, if that is clearly better."""
    blend, check, train = solution.trial.symbols, problem.holdout.checked, problem.holdout.unchecked
    if not _may_have_gate(problem):
        return solution
    assert isinstance(blend, Blend)
    end_rates, votes = _end_rates(train, problem.codes.n_symbols), blend.weights[blend.weights > 0]
    is_counted = gate_has_counts(problem)

    def gated(predictor: Predictor, network: Network) -> Blend:
        counts = predictor.kneser_ney if is_counted else None
        assert isinstance(predictor.symbols, Blend)
        return replace(predictor.symbols, gate=Gate(blend.codes, network, votes, end_rates, counts))

    unfitted, each = gated(solution.trial, Network(())), problem.pool.map
    parts = [part for episodes in (check, train) for _, part in episodes.parts(_POSITIONS_AT_ONCE)]
    choices = Choices.concatenate(list(each(unfitted.gate_choices, parts)))
    checked, fitted = np.split(np.arange(len(choices.priors)), [check.scored])
    steps = problem.effort.gate_steps * (3 if is_counted else 2) // 3  # fewer experts, sooner
    steps = min(steps, MOST_PASSES * train.scored // BATCH)
    seed = problem.options.seed
    network = fit_network(choices, fitted, checked, HIDDEN, steps, BATCH, seed, each=each)

    nats = losses_of(network, choices, checked)
    fixed = -np.log(np.maximum(choices.chances[checked, : len(votes)] @ votes, 1e-30))
    # Errors by episode are wide on a small log, where a gate that is no gain does little harm.
    if not is_better(by_episode(nats, check), by_episode(fixed, check), COST, errors=1):
        return solution
    assert unfitted.gate
    voters = {c.name: slice(c.member, c.member + 1) for c in solution.candidates if c.weight}
    kept = Choices(choices.inputs[checked], choices.priors[checked], choices.chances[checked])
    experts = _described(network, kept, voters | unfitted.gate.experts, float(nats.mean()))
    for expert in experts[: len(voters)] if len(voters) > 1 else ():
        if expert.name.startswith("cpsr") and (expert.adds or 0) < LEAST_OF_THE_CPSR:
            return with_gate(problem, _without_vote(solution, voters[expert.name].start))
    others = [candidate for candidate in solution.candidates if not candidate.weight]
    return replace(
        solution,
        predictor=replace(solution.predictor, symbols=gated(solution.predictor, network)),
        trial=replace(solution.trial, symbols=gated(solution.trial, network)),
        unseen=check,
        candidates=[Candidate("gated blend", float(nats.mean())), *experts, *others],
    )


def _without_vote(solution: Solved, voter: int) -> Solved:
    """That member is then only carried."""

    def silenced(predictor: Predictor) -> Predictor:
        blend = predictor.symbols
        assert isinstance(blend, Blend)
        weights = blend.weights.copy()
        weights[np.flatnonzero(weights)[voter]] = 0
        return replace(predictor, symbols=replace(blend, weights=weights / weights.sum()))

    candidates = [
        replace(c, weight=c.weight * (c.member != voter), member=c.member - (c.member > voter))
        for c in solution.candidates
    ]
    whole, trial = silenced(solution.predictor), silenced(solution.trial)
    return replace(solution, predictor=whole, trial=trial, candidates=candidates)


def gate_has_counts(problem: Problem) -> bool:
    """Whether a blend's gate will be offered the n-gram counts of the whole log."""
    sums = problem.sums
    return (
        _may_have_gate(problem) and NgramCounts.name in sums.condensed and not len(sums.new_codes)
    )


def _may_have_gate(problem: Problem) -> bool:
    fewest = min(problem.holdout.checked.scored, problem.holdout.unchecked.scored)
    return problem.options.method == "best" and fewest >= FEWEST_POSITIONS


def _described(
    network: Network, choices: Choices, experts: dict[str, slice], loss: float
) -> list[Candidate]:
    """Each expert's own loss and mean share, and what is lost if its share goes to the others."""
    logits, described = network(choices.inputs) + choices.priors, []
    shares = softmax(logits).mean(axis=0)
    for name, outputs in experts.items():
        without = logits.copy()
        without[:, outputs] = UNAVAILABLE
        adds = mean_loss(np.einsum("pk,pk->p", softmax(without), choices.chances)) - loss
        # The recency cache gives most outcomes no chance, so it has no loss of its own.
        alone = mean_loss(choices.chances[:, outputs][:, -1]) if outputs.stop else loss + adds
        described.append(Candidate(name, alone, float(shares[outputs].sum()), adds))
    return described


def _end_rates(episodes: Episodes, n_symbols: int) -> np.ndarray:
    """Each symbol's share of events after which the end came, drawn toward that of all.

    Late events count for more, since that is where the recency cache is trusted.
    """
    steps = spread(np.ones(len(episodes), np.int64), episodes.lengths)
    weights = np.minimum(steps, WINDOW) ** 2.0
    lasts = episodes.offsets[1:][episodes.ended & (episodes.lengths > 0)] - 1
    ends = np.bincount(episodes.symbols[lasts], weights[lasts], n_symbols + 1)
    seen = np.bincount(episodes.symbols, weights, n_symbols + 1)
    prior = PRIOR_EVENTS * weights.sum() / max(len(weights), 1) + 1
    return (ends + prior * ends.sum() / (seen.sum() + 1)) / (seen + prior)
