"""From a catalogue's counts and a sample to its model."""

from concurrent.futures import Executor
from dataclasses import replace

import numpy as np

from spectrail.solver.core.contracts import Candidate, Solution, SolveOptions, Sums
from spectrail.solver.core.effort import EFFORTS
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.core.holdout import Holdout, first_events
from spectrail.solver.core.network import Choices, Network, fit_network
from spectrail.solver.core.pasts import Pasts
from spectrail.solver.fit.markov import bigram
from spectrail.solver.fit.ngram_model import kneser_ney
from spectrail.solver.predict.catalogue.items import items_of
from spectrail.solver.predict.catalogue.predictor import CataloguePredictor
from spectrail.solver.predict.members.member import scored_positions
from spectrail.solver.statistics.basis import Basis
from spectrail.solver.statistics.ngrams import MOST_SYMBOLS, NgramCounts

BIGRAMS = 2_000_000  # in the baseline
HIDDEN = (32, 16)
BATCH = 64  # positions
MOST_PASSES = 6
CHECKED_POSITIONS = 12_000


def solve_catalogue(
    basis: Basis,
    sums: Sums,
    sample: Episodes,
    common: Solution,
    options: SolveOptions,
    pool: Executor,
) -> Solution:
    """`common` is the CPSR of the commonest items."""
    holdout, open_ends = Holdout.of(sample), not basis.codes.has_end
    (train, held_out), check, fitted = holdout.parts, holdout.checked, holdout.unchecked
    n_symbols, room = basis.codes.n_symbols + len(sums.new_codes), EFFORTS[options.effort]
    pairs, known = (
        sums.condensed["pairs"],
        (basis.codes.n_symbols, sums.new_codes, options.effort, options.seed),
    )
    final_items = pool.submit(items_of, pairs.final, *known)
    items = items_of(pairs.trial, *known)
    counts = basis.find(NgramCounts) or NgramCounts.unsharded(
        min(n_symbols, MOST_SYMBOLS), open_ends, 3
    )
    events = int(items.facts[:, 0].sum(dtype=float))
    ngrams = kneser_ney(counts, sums.condensed.get(counts.name), train, held_out, check, events)
    baselines = [
        pool.submit(bigram, episodes, n_symbols, open_ends, n_symbols + BIGRAMS)
        for episodes in (train, sample)
    ]
    trial = CataloguePredictor.of(
        common.trial, baselines[0].result(), ngrams[0], items, Network(())
    )

    def choices(episodes: Episodes, most: int) -> Choices:
        episodes = first_events(episodes, most)
        return trial.choices(Pasts.of(episodes, n_symbols).take(scored_positions(episodes)))

    taught, checked = choices(fitted, room.ranker_positions), choices(check, CHECKED_POSITIONS)
    steps = min(room.ranker_steps, MOST_PASSES * len(taught.priors) // BATCH)
    ranker = fit_network(taught, checked, HIDDEN, steps, BATCH, options.seed)
    nats = ranker.surprisal(checked)
    final = baselines[1].result(), ngrams[1], final_items.result()
    return Solution(
        CataloguePredictor.of(common.predictor, *final, ranker),
        replace(trial, ranker=ranker),
        check,
        [Candidate("ranker", float(np.mean(nats)), 1.0)] if len(nats) else [],
        figures=ngrams[2],
    )
