"""Fitting a blend: its members, and the weights that held-out episodes prefer.

The members are a variable-order Markov model, HMMs and the CPSR. Each is fitted twice: without the
held-out episodes, to be judged, and with them, to be served. The weights are those of stacking
(Wolpert, 1992), with P_m(t) the chance that member m gave to what came at held-out position t:

    w = argmax Σ_t ln Σ_m w_m P_m(t) + ½ Σ_m ln w_m

HMMs join by greedy forward selection, while each gains more than the PRICE of its work.
"""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from spectrail.solver.core.codes import Codes
from spectrail.solver.core.contracts import Candidate, Mapper, Solution
from spectrail.solver.core.effort import EFFORTS, MOST_WORK, Effort
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.core.holdout import Losses, first_events, is_better, mean_loss
from spectrail.solver.fit.contexts import Contexts, read_contexts, summed
from spectrail.solver.fit.hmm.search import HmmCandidate, Refiner
from spectrail.solver.fit.markov import bigram, smooth, tune_smoothing
from spectrail.solver.fit.ngram_model import blend_counts, kneser_ney
from spectrail.solver.fit.problem import Problem, Solved, by_episode
from spectrail.solver.fit.spectral import decompose, ranks_up_to, tune_filter
from spectrail.solver.fit.substrings import Ngrams, count_ngrams, topped_up
from spectrail.solver.predict.blend import Blend
from spectrail.solver.predict.members.member import Member, chances_of
from spectrail.solver.predict.predictor import Predictor
from spectrail.solver.statistics.contexts.sums import ContextSums

logger = logging.getLogger("spectrail")

# Nats an event that a further member must gain for each of its multiplications. The widest refined
# model then has to gain about 0.003, a few tenths of a percent of a usual loss.
PRICE = 3e-7
TIE_PRICE = PRICE / 40  # a first refined model is needed whatever its cost; this settles near ties
OUTWEIGHS = 4  # beside counts of so many times the sample, models of the sample add little
LATER_SHARE = 0.4  # of the finishing work, for each refined model after the first
UNTUNED = {"markov": 0.8, "refined": 0.2}  # when nothing is held out: counts are the safer guess


@dataclass(frozen=True)
class Part:
    """One member, as fitted without the held-out episodes and with them."""

    name: str
    trial: Member
    final: Member
    votes: bool  # False if it is only carried along
    tuned: dict[str, Any]  # as JSON, the settings that a warm solve fits it under again


def fit_blend(problem: Problem) -> Solved:
    """The members of `--method`, from the dense sums and the sample."""
    dense, options, pool = problem.basis.find(ContextSums), problem.options, problem.pool
    assert dense
    method, codes, sample = options.method, problem.codes, problem.sample
    train, held_out = problem.holdout.parts
    counts, whole_log, *_, events = blend_counts(problem)
    open_ends = not codes.has_end
    effort = problem.effort
    is_counted = method == "best" and bool(problem.sums.condensed)
    if is_counted and events > OUTWEIGHS * sample.scored and options.effort == "standard":
        effort = EFFORTS["quick"]
    tuning = first_events(held_out, effort.tuning_events)
    views = views_of(problem)

    def markov_and_its_chances() -> tuple[Part, np.ndarray]:
        part = fit_markov(codes, (train, sample), tuning, effort, views)
        return part, chances_of(part.trial, tuning)

    markov = [pool.submit(markov_and_its_chances)] if method in ("best", "markov") else []
    rank = None if method == "refined" else options.rank
    is_whole_model = method == "cpsr" and not dense.pools
    ranks = ranks_up_to(dense.dim, effort.ranks) if is_whole_model else effort.ranks
    most_rank = max(rank or 0, *ranks)
    spectrum = decompose(views[0], most_rank, open_ends)
    if method != "refined":
        cpsr_tuning = first_events(tuning, effort.tuning_events // 3)
        settings = pool.submit(tune_filter, spectrum, cpsr_tuning, rank, ranks)
    tried: list[HmmCandidate] = []
    if method != "markov" and not (method == "cpsr" and dense.pools):
        # Beside a CPSR, a refined model is only carried, so that `parameters` is a distribution.
        allowed = EFFORTS["quick"] if method == "cpsr" else effort
        refiner = Refiner(spectrum, views[0].ngrams, train, tuning, allowed, options.seed)
        tried = refiner.candidates(
            options.spread or pool.map, options.rank if method == "refined" else None
        )
    parts, rivals = [each.result()[0] for each in markov], [each.result()[1] for each in markov]
    chosen = _choose(tried, rivals, effort.most_refined if rivals else 1, tuning, pool.map)

    def finish(job: tuple[HmmCandidate, float]) -> Part:
        done = refiner.finish(*job)
        fit = refiner.complete(done, sample, held_out) if len(held_out) else done.fit
        tuned = {"strength": done.fit.strength}
        return Part(job[0].name, done.fit.refined(), fit.refined(), method != "cpsr", tuned)

    # What nothing waits for runs beside the finishing, which seldom fills the threads.
    jobs = zip(chosen, [1.0] + [LATER_SHARE] * len(chosen), strict=False)
    finished: Iterable[Part] = pool.map(finish, jobs) if options.spread is None else ()
    decomposed = pool.submit(decompose, views[1], most_rank, open_ends)
    bigrams = pool.submit(lambda: [bigram(each, codes) for each in (train, sample)])
    if method == "best":
        counted = pool.submit(kneser_ney, counts, whole_log, train, held_out, events, tuning)
    if options.spread and chosen:  # it waits for its tasks, so it comes last
        finished = options.spread(finish, jobs)
    spectra = spectrum, decomposed.result()
    if method != "refined":
        trial, final = (each.cpsr(*settings.result()) for each in spectra)
        if rank is not None and len(final.c0) < rank:
            logger.warning("The sketch has rank %d, less than --rank %d.", len(final.c0), rank)
        tuned = {"filter": list(settings.result())}
        parts.append(Part(f"cpsr, rank {len(final.c0)}", trial, final, method != "markov", tuned))
    parts += finished

    later = pool.map(lambda part: chances_of(part.trial, tuning), parts[len(rivals) :])
    chances = np.array([*rivals, *later])
    weights = _weigh(parts, chances, tuning)
    *ngrams, figures = counted.result() if method == "best" else (None, None, {})
    members = zip(*((part.trial, part.final) for part in parts), strict=True)
    without, whole = (
        Predictor(method, Blend(codes, own, weights), baseline, each.values, ngram_model)
        for own, baseline, each, ngram_model in zip(
            members, bigrams.result(), spectra, ngrams, strict=True
        )
    )
    listed = (
        _candidates(tried * (method != "cpsr"), parts, chances, weights) if tuning.scored else []
    )
    recipe = {"rank": most_rank, "members": [part.tuned for part in parts]}
    return Solution(whole, without, held_out, listed, figures=figures, recipe=recipe)


def views_of(problem: Problem) -> list[Contexts]:
    """The dense sums without the held-out episodes, and with them."""
    dense, sketch, held_out = (
        problem.basis.find(ContextSums),
        problem.sums.sketch,
        problem.holdout.held_out,
    )
    assert dense
    reduced = {name: sketch[name].copy() for name in dense.empty_sketch()}
    if len(held_out):
        dense.add(reduced, held_out, -1)
    return [read_contexts(dense, summed(dense, table)) for table in (reduced, sketch)]


def fit_markov(
    codes: Codes,
    samples: tuple[Episodes, Episodes],
    tuning: Episodes,
    effort: Effort,
    views: list[Contexts] | None = None,
) -> Part:
    """Of the `samples` and the sketch's `views`, without the held-out episodes and with them."""
    nodes, open_ends = effort.markov_nodes, not codes.has_end
    ngrams = markov_counts(codes, samples[0], nodes, views[0] if views else None)
    smoothing = tune_smoothing(ngrams, tuning, open_ends, effort.smoothing_steps)
    trial = smooth(ngrams, smoothing, open_ends)
    ngrams = markov_counts(codes, samples[1], nodes, views[1] if views else None)
    tuned = {"nodes": nodes, "power": smoothing.power, "smoothing": smoothing.settings.tolist()}
    return Part("markov", trial, smooth(ngrams, smoothing, open_ends), True, tuned)


def markov_counts(codes: Codes, sample: Episodes, nodes: int, view: Contexts | None) -> Ngrams:
    """Of the sample, topped up from the sketch where the log is a tenth larger."""
    ngrams = count_ngrams(sample, codes.n_symbols, nodes)
    if view and view.ngrams.totals[0] > 1.1 * (len(sample.symbols) + len(sample)):
        return topped_up(ngrams, view.ngrams)
    return ngrams


def blend_weights(chances: np.ndarray) -> np.ndarray:
    """Maximise the likelihood of (members, positions) chances, with half a vote for each member."""
    members, positions = chances.shape
    if members == 1 or not positions:
        return np.full(members, 1 / members)

    def loss(logits: np.ndarray) -> tuple[float, np.ndarray]:
        weights = softmax(logits)
        mixed = weights @ chances
        votes = weights * (chances @ (1 / mixed)) + 0.5
        value = positions * mean_loss(mixed) - 0.5 * np.log(weights).sum()
        return value, weights * votes.sum() - votes

    bounds = [(-20, 20)] * members
    return softmax(minimize(loss, np.zeros(members), jac=True, bounds=bounds, tol=1e-11).x)


def _blended(chances: Iterable[np.ndarray], tuning: Episodes) -> Losses:
    stacked = np.array(list(chances))
    return by_episode(-np.log(np.maximum(blend_weights(stacked) @ stacked, 1e-300)), tuning)


def _choose(
    tried: list[HmmCandidate], given: list[np.ndarray], most: int, tuning: Episodes, each: Mapper
) -> list[HmmCandidate]:
    """Add to the blend the refined model that helps it most, while any helps and is affordable."""
    chosen: list[HmmCandidate] = []
    before, room = None, float(MOST_WORK)
    while tried and len(chosen) < most:
        blend = given + [candidate.chances for candidate in chosen]
        losses = list(
            each(lambda rows: _blended(rows, tuning), [[*blend, c.chances] for c in tried])
        )
        costs = [(PRICE if chosen else TIE_PRICE) * candidate.work for candidate in tried]
        best = int(np.add([loss.mean or 0 for loss in losses], costs).argmin())
        if before and not is_better(losses[best], before, costs[best]):
            break
        chosen.append(tried[best])
        before, room = losses[best], room - tried[best].work
        tried = [each for each in tried if each is not chosen[-1] and each.work <= room]
    return chosen


def _weigh(parts: list[Part], chances: np.ndarray, tuning: Episodes) -> np.ndarray:
    """The blend's weights. The CPSR is slow to filter, so it has to earn its place."""
    votes = np.array([part.votes for part in parts])
    if votes.sum() == 1:
        return votes.astype(float)
    kinds = [part.name.split(",")[0] for part in parts]
    if not chances.size:
        return np.array([UNTUNED.get(kind, 0.0) for kind in kinds])
    others = np.array(kinds) != "cpsr"
    cost = PRICE * 2 * parts[kinds.index("cpsr")].trial.size ** 2  # its operator, and its readout
    if not is_better(_blended(chances, tuning), _blended(chances[others], tuning), cost):
        votes = others
    weights = np.zeros(len(parts))
    weights[votes] = blend_weights(chances[votes])
    return weights


def _candidates(
    tried: list[HmmCandidate], parts: list[Part], chances: np.ndarray, weights: np.ndarray
) -> list[Candidate]:
    """The blend, and then the best first."""
    found = {each.name: Candidate(each.name, each.loss) for each in tried}
    for number, part in enumerate(parts):
        if part.votes:
            own = Candidate(part.name, mean_loss(chances[number]), float(weights[number]))
            found[part.name] = replace(own, member=int(np.count_nonzero(weights[:number])))
    blend = [Candidate("blend", mean_loss(weights @ chances))] * int(np.count_nonzero(weights) > 1)
    return blend + sorted(found.values(), key=lambda candidate: candidate.loss)
