"""A warm solve: the served model keeps its structure, and takes in what the log has gained.

Whatever is counted is counted again, under the settings that the last fresh solve chose. The
hidden Markov models take a step of EM. The networks are kept: each only corrects the counts and
the members that it reads, and those have moved. So a night costs little, and answers move with
the data and not with the randomness of a new search.
"""

import math
from dataclasses import replace
from typing import Any, cast

import numpy as np

from spectrail.solver.core.contracts import Candidate, Solution, WarmStart
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.core.holdout import Losses, first_events, is_better
from spectrail.solver.fit.blend import markov_counts, views_of
from spectrail.solver.fit.catalogue import commonest_problem, counted_parts
from spectrail.solver.fit.contexts import Contexts
from spectrail.solver.fit.durations import gaps_without
from spectrail.solver.fit.fields.fit import fit_fields
from spectrail.solver.fit.fields.lifts import recounted
from spectrail.solver.fit.hmm.expectation import as_stream
from spectrail.solver.fit.hmm.symbols import SymbolFit
from spectrail.solver.fit.hmm.train import step_toward
from spectrail.solver.fit.markov import Smoothing, bigram, smooth
from spectrail.solver.fit.ngram_model import blend_counts, kneser_ney
from spectrail.solver.fit.problem import Problem, Solved, by_episode, losses_on
from spectrail.solver.fit.spectral import decompose
from spectrail.solver.predict.blend import Blend
from spectrail.solver.predict.catalogue.model import Catalogue
from spectrail.solver.predict.members.member import chances_of
from spectrail.solver.predict.members.ngrams import NgramModel
from spectrail.solver.predict.members.refined import Refined
from spectrail.solver.predict.predictor import Predictor
from spectrail.solver.statistics.fields.counts import FieldCounts
from spectrail.solver.statistics.fields.moments import FieldMoments
from spectrail.solver.statistics.gaps import GapCounts

FEWEST_HELD_OUT = 1_000  # predictions; fewer could not show that a model has fallen behind
JUDGED_POSITIONS = 60_000  # held-out; they bound the cost of a night's comparisons
LOST_LEAD = 0.005  # nats an event, which is under a hundredth of a bit
# The hidden Markov models go once over the sample while this share of the log changes, and
# forget as fast. So they lag the log by about as much.
CHANGE_FOR_A_PASS = 0.1
FEWEST_STEP_EVENTS = 1_000  # below which a step would follow single episodes


def with_recipe(problem: Problem, solution: Solved) -> Solved:
    """A fresh solution, with all that a later solve needs to start from it, if one could."""
    if not solution.recipe or (solution.unseen or solution.held_out).scored < FEWEST_HELD_OUT:
        return replace(solution, recipe=None)
    tried = [vars(each) for each in solution.candidates if math.isfinite(each.loss)]
    kept = {"candidates": tried, "figures": solution.figures, "lead": _lead(solution).mean}
    return replace(solution, recipe=solution.recipe | kept | _preconditions(problem))


def warm_solution(problem: Problem, start: WarmStart[Predictor]) -> Solved | str:
    """The served model brought up to date, or else the reason to solve afresh."""
    recipe, holdout = start.recipe, problem.holdout
    if any(recipe[name] != value for name, value in _preconditions(problem).items()):
        return "the targets or the held-out episodes are not those of the served model"
    earlier = start.trial, start.predictor
    if problem.ranks_items:  # as it did for the served model, whose basis and flags are the same
        (trial, final), figures = _catalogues(problem, start, earlier)
        held_out, unseen = holdout.checked, None
    else:
        (trial, final), figures = _blends(problem, start, earlier)
        assert isinstance(trial.symbols, Blend)
        held_out, unseen = holdout.held_out, holdout.checked if trial.symbols.gate else None
    if "curve" in figures:  # its earlier points are of parts of the sample, and have not moved
        figures["curve"] = recipe["figures"]["curve"][:-1] + figures["curve"]
    solution = Solution(
        *_with_counted_heads(problem, final, trial),
        held_out,
        [Candidate(**each) for each in recipe["candidates"]],
        unseen,
        recipe["figures"] | figures,
        recipe=recipe,
    )
    if _has_fallen_behind(solution, start):
        return "on held-out data, the served model had lost some of its lead over plain counts"
    return solution


def _preconditions(problem: Problem) -> dict[str, Any]:
    """Long episodes are held out by the stretch, so other stretches would have been learnt."""
    return {"targets": list(problem.options.targets), "stretch": problem.holdout.stretch}


def _lead(solution: Solved) -> Losses:
    """The nats by which the model beats its best baseline, which is always counted afresh."""
    trial = solution.trial
    judged = first_events(solution.unseen or solution.held_out, JUDGED_POSITIONS)
    baseline = trial.kneser_ney_surprisal if trial.kneser_ney else trial.bigram_surprisal
    return by_episode(baseline(judged)[judged.is_scored], judged) - losses_on(trial, judged)


def _has_fallen_behind(solution: Solved, start: WarmStart) -> bool:
    """Whether its lead is surely less than at the last fresh solve.

    The two leads share their episodes but for those that came and went, so only that share of
    the variance counts, once for each of the two.
    """
    lead = _lead(solution)
    error = lead.standard_error * math.sqrt(2 * (start.earlier_change + start.change))
    return lead.mean is None or start.recipe["lead"] - lead.mean > LOST_LEAD + 2 * error


Pair = tuple[Predictor, Predictor]  # without the held-out episodes, and with them


def _blends(problem: Problem, start: WarmStart, earlier: Pair) -> tuple[Pair, dict[str, Any]]:
    train, held_out = problem.holdout.parts
    samples, pool = (train, problem.sample), problem.pool
    counted = None
    if earlier[0].kneser_ney:
        tuning = first_events(held_out, JUDGED_POSITIONS)
        counted = pool.submit(kneser_ney, *blend_counts(problem), tuning, has_curve=False)
    bigrams = [pool.submit(bigram, each, problem.codes) for each in samples]
    blends, spectra = _members(problem, start, [each.symbols for each in earlier])
    *ngrams, figures = counted.result() if counted else (None, None, {})
    trial, final = (
        replace(
            earlier[side],
            symbols=_with_counts(blends[side], ngrams[side]),
            bigram=bigrams[side].result(),
            singular_values=spectra[side],
            kneser_ney=ngrams[side],
        )
        for side in (0, 1)
    )
    return (trial, final), figures


def _catalogues(problem: Problem, start: WarmStart, earlier: Pair) -> tuple[Pair, dict[str, Any]]:
    """The ranker sees no item's name, so it serves for new items as well."""
    catalogues = [cast(Catalogue, each.symbols) for each in earlier]
    commons = [each.common for each in catalogues]
    commons, spectra = _members(commonest_problem(problem), start, commons)
    items, ngrams, bigrams, figures = counted_parts(problem, has_curve=False)
    trial, final = (
        replace(
            earlier[side],
            symbols=Catalogue(
                problem.codes, commons[side], items[side].result(), ngrams[side], own.ranker
            ),
            bigram=bigrams[side].result(),
            singular_values=spectra[side],
            kneser_ney=ngrams[side],
        )
        for side, own in enumerate(catalogues)
    )
    return (trial, final), figures


def _members(
    problem: Problem, start: WarmStart, blends: list[Any]
) -> tuple[list[Blend], list[np.ndarray]]:
    """Both blends with their members renewed, and the singular values of each one's sketch."""
    views, open_ends = views_of(problem), not problem.codes.has_end
    samples, tuned = (problem.holdout.train, problem.sample), start.recipe["members"]
    spectra = list(
        problem.pool.map(lambda view: decompose(view, start.recipe["rank"], open_ends), views)
    )

    def renewed(job: tuple[int, int]) -> Any:
        side, number = job
        member, own = blends[side].members[number], tuned[number]
        if "smoothing" in own:
            return _markov(problem, samples[side], views[side], own)
        if "filter" in own:
            return spectra[side].cpsr(*own["filter"])
        return _continued(member, own["strength"], spectra[0].unigram, samples[side], start)

    jobs = [(side, number) for number in range(len(tuned)) for side in (0, 1)]
    members = list(problem.pool.map(renewed, jobs))
    trials, finals = members[::2], members[1::2]
    judged = first_events(problem.holdout.held_out, JUDGED_POSITIONS)
    for number, (old, new) in enumerate(zip(blends[0].members, trials, strict=True)):
        # A fit that was stopped early, or that had the whole sketch, may lose by more EM.
        if isinstance(old, Refined) and is_better(_losses(old, judged), _losses(new, judged)):
            trials[number], finals[number] = old, blends[1].members[number]
    pairs = zip(blends, (trials, finals), strict=True)
    return [replace(blend, members=tuple(own)) for blend, own in pairs], [s.values for s in spectra]


def _markov(problem: Problem, sample: Episodes, view: Contexts, tuned: dict[str, Any]) -> Any:
    smoothing = Smoothing(tuned["power"], np.array(tuned["smoothing"]))
    ngrams = markov_counts(problem.codes, sample, tuned["nodes"], view)
    return smooth(ngrams, smoothing, not problem.codes.has_end)


def _continued(
    member: Refined, strength: float, unigram: np.ndarray, sample: Episodes, start: WarmStart
) -> Refined:
    """After a step on the next part of the sample, which is in random order and taken as a ring.

    The night's own episodes would not do: they are the running ones, and are seen again tomorrow.
    """
    stream = as_stream(sample, member.n_symbols + 1)
    share = min(max(start.change / CHANGE_FOR_A_PASS, FEWEST_STEP_EVENTS / len(stream)), 1)
    first = start.earlier_change / CHANGE_FOR_A_PASS % 1
    is_taken = (sample.position_offsets[:-1] / len(stream) - first) % 1 < share
    if not is_taken.any():
        return member
    part = as_stream(sample.take(is_taken), member.n_symbols + 1)
    fit = SymbolFit.of_member(member, unigram, strength)
    return step_toward(fit, part, len(part) / len(stream)).refined()


def _losses(member: Refined, episodes: Episodes) -> Losses:
    return by_episode(-np.log(np.maximum(chances_of(member, episodes), 1e-300)), episodes)


def _with_counts(blend: Blend, counts: NgramModel | None) -> Blend:
    if not (blend.gate and blend.gate.counts):
        return blend
    return replace(blend, gate=replace(blend.gate, counts=counts))


def _with_counted_heads(problem: Problem, final: Predictor, trial: Predictor) -> Pair:
    """The final model and the trial, with the sums that their heads start from."""
    sketch, held_out = problem.sums.sketch, problem.holdout.held_out
    if (statistic := problem.basis.find(GapCounts)) and final.gaps and trial.gaps:
        final = replace(final, gaps=final.gaps.with_counts(sketch))
        trial = replace(
            trial, gaps=trial.gaps.with_counts(gaps_without(statistic, sketch, held_out))
        )
    if (counts := problem.basis.find(FieldCounts)) and final.fields:
        sums = counts, problem.basis.find(FieldMoments), sketch
        tried, fields = fit_fields(*sums, problem.holdout, problem.sample, final.fields.memory)
        final = recounted(replace(final, fields=fields), problem.sample)
        trial = recounted(replace(trial, fields=tried), problem.holdout.train)
    return final, trial
