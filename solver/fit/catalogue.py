"""From a catalogue's counts and a sample to its model.

The items' rows and the n-grams come from the whole log's counts. The ranker is then fitted to the
sample by cross-entropy, -Σ_t ln P(outcome_t | past_t), with P as `Catalogue` defines it.
"""

from concurrent.futures import Future
from dataclasses import replace
from typing import Any

import numpy as np

from spectrail.solver.core.contracts import Candidate, Solution
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.core.holdout import Holdout, first_events
from spectrail.solver.core.network import Network, fit_network, losses_of
from spectrail.solver.fit.blend import fit_blend
from spectrail.solver.fit.markov import bigram
from spectrail.solver.fit.ngram_model import kneser_ney
from spectrail.solver.fit.problem import Problem, Solved
from spectrail.solver.predict.blend import Blend
from spectrail.solver.predict.catalogue.items import Items, items_of
from spectrail.solver.predict.catalogue.model import Catalogue
from spectrail.solver.predict.members.markov import Markov
from spectrail.solver.predict.members.ngrams import NgramModel
from spectrail.solver.predict.predictor import Predictor
from spectrail.solver.statistics.contexts.sums import ContextSums
from spectrail.solver.statistics.ngrams import MOST_SYMBOLS, NgramCounts
from spectrail.solver.statistics.pairs import PairCounts

BIGRAMS = 2_000_000  # in the baseline, beside one for each item: about 40 MB
HIDDEN = (32, 16)  # it scores 64 options at every position, so each unit is dear
BATCH = 64  # positions, and so 4,096 options
MOST_PASSES = 6  # the public catalogues' held-out loss stops falling by then
CHECKED_POSITIONS = 12_000  # at 8 kB each


def fit_catalogue(problem: Problem) -> Solved:
    codes, options, effort, check = (
        problem.codes,
        problem.options,
        problem.effort,
        problem.holdout.checked,
    )
    common = fit_blend(commonest_problem(problem))
    items, ngrams, bigrams, figures = counted_parts(problem)

    assert isinstance(common.trial.symbols, Blend) and isinstance(common.predictor.symbols, Blend)
    trial = Catalogue(codes, common.trial.symbols, items[0].result(), ngrams[0], Network(()))
    judged = first_events(check, CHECKED_POSITIONS)
    fitted = first_events(problem.holdout.unchecked, effort.ranker_positions)
    choices = trial.ranker_choices(Episodes.concatenate([judged, fitted]))
    checked, rows = np.split(np.arange(len(choices.priors)), [judged.scored])
    steps = min(effort.ranker_steps, MOST_PASSES * len(rows) // BATCH)
    ranker = fit_network(choices, rows, checked, HIDDEN, steps, BATCH, options.seed)
    nats = losses_of(ranker, choices, checked)

    final = Catalogue(codes, common.predictor.symbols, items[1].result(), ngrams[1], ranker)
    ranked = replace(trial, ranker=ranker)
    without = Predictor(
        "best", ranked, bigrams[0].result(), common.trial.singular_values, ngrams[0]
    )
    whole = Predictor(
        "best", final, bigrams[1].result(), common.predictor.singular_values, ngrams[1]
    )
    candidates = [Candidate("ranker", float(nats.mean()), 1.0)] if len(nats) else []
    return Solution(whole, without, check, candidates, figures=figures, recipe=common.recipe)


def counted_parts(
    problem: Problem, has_curve: bool = True
) -> tuple[list[Future[Items]], list[NgramModel], list[Future[Markov]], dict[str, Any]]:
    """Each without the held-out episodes and with them, and then the n-grams' figures."""
    codes, sums, options, pool = problem.codes, problem.sums, problem.options, problem.pool
    (train, held_out), pairs = problem.holdout.parts, sums.condensed[PairCounts.name]
    known = problem.basis.codes.n_symbols, sums.new_codes, options.effort, options.seed
    items = [pool.submit(items_of, shards, *known) for shards in (pairs.trial, pairs.final)]
    counts = problem.basis.find(NgramCounts)
    counts = counts or NgramCounts.unsharded(
        min(codes.n_symbols, MOST_SYMBOLS), not codes.has_end, 3
    )
    events, check = int(items[0].result().facts[:, 0].sum(dtype=float)), problem.holdout.checked
    whole_log = sums.condensed.get(counts.name)
    *ngrams, figures = kneser_ney(counts, whole_log, train, held_out, events, check, has_curve)
    bigrams = [
        pool.submit(bigram, each, codes, codes.n_symbols + BIGRAMS)
        for each in (train, problem.sample)
    ]
    return items, ngrams, bigrams, figures


def commonest_problem(problem: Problem) -> Problem:
    """That of the CPSR of the commonest items, which is only shown."""
    dense = problem.basis.find(ContextSums)
    assert dense
    sample = problem.sample.pooled(dense.n_symbols)
    return replace(
        problem,
        codes=replace(problem.codes, n_symbols=dense.n_symbols),
        sample=sample,
        holdout=Holdout.of(sample),
        options=replace(problem.options, method="cpsr", effort="quick"),
        ranks_items=False,
    )
