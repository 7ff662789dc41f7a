"""Counts are always among the candidates, so that no model is served that loses to its baseline."""

from dataclasses import replace

import numpy as np

from spectrail.solver.core.contracts import Candidate
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.core.holdout import Losses, first_events, is_better
from spectrail.solver.fit.blend import fit_markov
from spectrail.solver.fit.gate import gate_has_counts
from spectrail.solver.fit.problem import Problem, Solved, by_episode, losses_on
from spectrail.solver.predict.blend import Blend
from spectrail.solver.predict.members.member import Member
from spectrail.solver.predict.predictor import Predictor

JUDGED_POSITIONS = 20_000  # enough to see a loss of a hundredth of a nat


def better_counts(problem: Problem, solution: Solved) -> Solved | None:
    """A blend of counts to serve in its place, if its own baselines do better on held-out data.

    That happens where a log has a catalogue's long tail but not its habits.
    """
    trial, judged = solution.trial, first_events(solution.held_out, JUDGED_POSITIONS)
    if problem.options.method != "best" or not judged.scored:
        return None
    own, baselines = losses_on(trial, judged), _baselines(trial, judged)
    if gate_has_counts(problem) and not problem.ranks_items:
        baselines.pop()  # Kneser-Ney is yet to join the blend
    if not any(is_better(each, own, errors=1) for each in baselines):
        return None
    samples = problem.holdout.train, problem.sample
    markov = fit_markov(problem.codes, samples, problem.holdout.unchecked, problem.effort)
    rivals = [(markov.trial, markov.final), (trial.bigram, solution.predictor.bigram)]
    tried = [(losses_on(_counting(trial, pair[0]), judged), pair) for pair in rivals]
    losses, (without, whole) = min(tried, key=lambda each: each[0].mean or 0)
    if not is_better(losses, own):
        return None
    others = [replace(each, weight=0.0) for each in solution.candidates if each.name != "markov"]
    return replace(
        solution,
        predictor=_counting(solution.predictor, whole),
        trial=_counting(trial, without),
        candidates=[Candidate("markov", losses.mean or 0, 1.0), *others],
        recipe=None,  # a fit that lost to counts is no place to start from
    )


def _baselines(predictor: Predictor, episodes: Episodes) -> list[Losses]:
    nats = predictor.bigram_surprisal(episodes), predictor.kneser_ney_surprisal(episodes)
    return [by_episode(each[episodes.is_scored], episodes) for each in nats]


def _counting(predictor: Predictor, markov: Member) -> Predictor:
    """It still carries the CPSR, for `parameters` and the state vectors."""
    blend = Blend(predictor.codes, (markov, predictor.symbols.shown), np.array([1.0, 0.0]))
    return replace(predictor, symbols=blend)
