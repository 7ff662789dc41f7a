"""From a sketch and a sample to a predictor. The cost depends on those two, never on the log."""

import logging
from collections.abc import Iterable
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import scipy.optimize  # noqa: F401  (loads SciPy's BLAS before its threads are limited)
from threadpoolctl import threadpool_limits

from spectrail.errors import InputError
from spectrail.solver.core.contracts import Candidate, Mapper, Solution, SolveOptions, Sums
from spectrail.solver.core.effort import EFFORTS, MAX_RANK, MOST_WORK, Effort
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.core.holdout import Holdout, first_events, least_gain, mean_loss
from spectrail.solver.fit.blend import blend_loss, blend_weights
from spectrail.solver.fit.contexts import Contexts, read_contexts, summed
from spectrail.solver.fit.gate import with_gate
from spectrail.solver.fit.hmm.search import Refiner, Scout
from spectrail.solver.fit.markov import Smoothing, bigram, smooth, tune_smoothing
from spectrail.solver.fit.ngram_model import BASELINE_ORDER, kneser_ney
from spectrail.solver.fit.spectral import decompose, tune_filter
from spectrail.solver.fit.substrings import Ngrams, count_ngrams, topped_up
from spectrail.solver.predict.members.member import Component, chances_of
from spectrail.solver.predict.old.predictor import SequencePredictor
from spectrail.solver.statistics.basis import Basis
from spectrail.solver.statistics.contexts.sums import ContextSums
from spectrail.solver.statistics.gaps import AttributeCounts, GapCounts
from spectrail.solver.statistics.ngrams import NgramCounts
from spectrail.solver.statistics.paper import PaperSums
from spectrail.solver.statistics.rewards import RewardSums

logger = logging.getLogger("spectrail")

PRICE = 3e-7  # nats an event that a further component must gain for each unit of its work
OUTWEIGHS = 4  # beside counts of so many times the sample, models of the sample add little
UNTUNED = {"markov": 0.8, "refined": 0.2}  # the blend when nothing is held out


@dataclass(frozen=True)
class _Part:
    """One component, as fitted without the held-out episodes and with them."""

    name: str
    trial: Component
    final: Component
    votes: bool  # False if it is only carried along


def solve(basis: Basis, sums: Sums, sample: Episodes, options: SolveOptions) -> Solution:
    _check(basis.methods, options)
    kept = {name: each for name, each in sample.events.items() if name not in ("reward", "taken")}
    events = replace(sample, events=kept)
    solution = _of_symbols(basis, sums, events, options)
    if basis.find(GapCounts) or basis.find(AttributeCounts):
        from spectrail.solver.covariates.fit import with_covariates

        solution = with_covariates(basis, sums, events, solution, options)
    if rewards := basis.find(RewardSums):
        from spectrail.solver.control.fit import with_control

        solution = with_control(solution, rewards, sums, sample, options)
    return solution


def _of_symbols(basis: Basis, sums: Sums, sample: Episodes, options: SolveOptions) -> Solution:
    if paper := basis.find(PaperSums):
        from spectrail.solver.fit.paper import solve_paper

        return solve_paper(paper, sums.sketch, sample, options)
    dense = basis.find(ContextSums)
    assert dense
    if not len(sample):
        raise InputError("There are no episodes to learn from.")
    if dense.open_ends:
        sample = replace(sample, ended=np.zeros(len(sample), bool))
    # Each job runs on one thread, so that the number of threads cannot change any rounding.
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(max(options.threads, 1)) as pool:
        if not dense.pools or options.method != "best":
            return _solve(dense, basis.find(NgramCounts), sums, sample, options, pool)
        from spectrail.solver.fit.catalogue import solve_catalogue

        shown = replace(options, method="cpsr", effort="quick")
        common = _solve(dense, None, sums, sample.pooled(dense.n_symbols), shown, pool)
        return solve_catalogue(basis, sums, sample, common, options, pool)


def _check(methods: tuple[str, ...], options: SolveOptions) -> None:
    if options.method not in methods:
        raise InputError(
            f"--method {options.method} cannot be solved from this sketch. "
            f"Use one of {', '.join(methods)}."
        )
    if options.effort not in EFFORTS:
        raise InputError(f"--effort {options.effort} is unknown. Use one of {', '.join(EFFORTS)}.")
    if options.rank is not None and options.rank < 1:
        raise InputError(f"--rank must be at least 1, not {options.rank}.")
    if options.method == "refined" and (options.rank or 0) > MAX_RANK:
        raise InputError(f"--rank must be at most {MAX_RANK} with --method refined.")


def _solve(
    basis: ContextSums,
    ngrams: NgramCounts | None,
    sums: Sums,
    sample: Episodes,
    options: SolveOptions,
    pool: Executor,
) -> Solution[SequencePredictor, Episodes]:
    method, effort, open_ends = options.method, EFFORTS[options.effort], basis.open_ends
    sketch, (train, held_out) = sums.sketch, Holdout.of(sample).parts
    events = int(sketch["table"][:, 0].sum()) - held_out.scored
    if (
        method == "best"
        and sums.condensed
        and events > OUTWEIGHS * sample.scored
        and options.effort == "standard"
    ):
        effort = EFFORTS["quick"]
    tuning = first_events(held_out, effort.tuning_events)
    reduced = {name: array.copy() for name, array in sketch.items()}
    if len(held_out):
        basis.add(reduced, held_out, -1)
    views = [read_contexts(basis, summed(basis, table)) for table in (reduced, sketch)]
    samples = (train, sample)
    if method in ("best", "markov"):
        markov = pool.submit(_fit_markov, views, samples, tuning, effort, open_ends)

    rank = None if method == "refined" else options.rank
    spectrum = decompose(views[0], max(rank or 0, *effort.ranks), open_ends)
    if method != "refined":
        cpsr_tuning = first_events(tuning, effort.tuning_events // 3)
        settings = pool.submit(tune_filter, spectrum, cpsr_tuning, rank, effort.ranks)
    scouts: list[Scout] = []
    each = options.spread or pool.map
    if method in ("best", "refined"):
        refiner = Refiner(spectrum, views[0].ngrams, train, tuning, effort, options.seed)
        scouts = refiner.scout(each, options.rank if method == "refined" else None)
    parts = [markov.result()] if method in ("best", "markov") else []
    rivals = [chances_of(part.trial, tuning) for part in parts if scouts]
    chosen = _choose(scouts, rivals, effort.most_refined if rivals else 1, pool.map)

    def finish(job: tuple[Scout, float]) -> _Part:
        scout, done = job[0], refiner.finish(*job)
        fit = refiner.complete(done, sample, held_out) if len(held_out) else done.fit
        return _Part(scout.name, done.fit.refined(), fit.refined(), True)

    # What nothing waits for runs beside the finishing, which seldom fills the threads.
    jobs = zip(chosen, [1.0] + [0.4] * len(chosen), strict=False)
    finished: Iterable[_Part] = pool.map(finish, jobs) if options.spread is None else ()
    decomposed = pool.submit(decompose, views[1], max(rank or 0, *effort.ranks), open_ends)
    bigrams = pool.submit(lambda: [bigram(each, basis.n_symbols, open_ends) for each in samples])
    if method == "best":
        counts = ngrams or NgramCounts.unsharded(basis.n_symbols, open_ends, BASELINE_ORDER)
        whole_log = sums.condensed.get(counts.name)
        counted = pool.submit(kneser_ney, counts, whole_log, train, held_out, tuning, events)
    if options.spread and chosen:  # it waits for its tasks, so it comes last
        finished = options.spread(finish, jobs)
    final_spectrum = decomposed.result()
    if method != "refined":
        trial, final = (s.cpsr(*settings.result()) for s in (spectrum, final_spectrum))
        if rank is not None and len(final.c0) < rank:
            logger.warning("The sketch has rank %d, less than --rank %d.", len(final.c0), rank)
        parts.append(_Part(f"cpsr, rank {len(final.c0)}", trial, final, method != "markov"))
    parts += finished

    chances = np.array([chances_of(part.trial, tuning) for part in parts])
    weights = _weigh(parts, chances)
    tried = {scout.name: Candidate(scout.name, scout.loss) for scout in scouts}
    for part, row, weight in zip(parts, chances, weights.tolist(), strict=True):
        if part.votes:
            tried[part.name] = Candidate(part.name, mean_loss(row), weight)
    candidates = sorted(tried.values(), key=lambda candidate: candidate.loss)
    if np.count_nonzero(weights) > 1:
        candidates.insert(0, Candidate("blend", mean_loss(weights @ chances)))
    trials, finals = zip(*((part.trial, part.final) for part in parts), strict=True)
    baselines = bigrams.result()
    solution = Solution(
        SequencePredictor(method, open_ends, finals, weights, baselines[1], final_spectrum.values),
        SequencePredictor(method, open_ends, trials, weights, baselines[0], spectrum.values),
        held_out,
        candidates if tuning.scored else [],
    )
    if method != "best":
        return solution
    trial_ngrams, final_ngrams, figures = counted.result()
    solution = replace(
        solution,
        predictor=replace(solution.predictor, kneser_ney=final_ngrams),
        trial=replace(solution.trial, kneser_ney=trial_ngrams),
        figures=figures,
    )
    voters = [part.name for part, weight in zip(parts, weights, strict=True) if weight]
    steps = (
        EFFORTS[options.effort].gate_steps * (3 if whole_log else 2) // 3
    )  # fewer members, sooner
    return with_gate(solution, voters, whole_log is not None, steps, options.seed, pool.map)


def _fit_markov(
    views: list[Contexts],
    samples: tuple[Episodes, Episodes],
    tuning: Episodes,
    effort: Effort,
    open_ends: bool,
) -> _Part:
    def counted(view: Contexts, sample: Episodes) -> Ngrams:
        ngrams = count_ngrams(sample, view.ngrams.matcher.width - 3, effort.markov_nodes)
        has_more = view.ngrams.totals[0] > 1.1 * (len(sample.symbols) + len(sample))
        return topped_up(ngrams, view.ngrams) if has_more else ngrams

    ngrams = counted(views[0], samples[0])
    smoothing: Smoothing = tune_smoothing(ngrams, tuning, open_ends, effort.smoothing_steps)
    trial = smooth(ngrams, smoothing, open_ends)
    return _Part("markov", trial, smooth(counted(views[1], samples[1]), smoothing, open_ends), True)


def _choose(scouts: list[Scout], given: list[np.ndarray], most: int, each: Mapper) -> list[Scout]:
    """Add to the blend the refined model that helps it most, while any helps and is affordable."""
    chosen: list[Scout] = []
    loss, room = np.inf, float(MOST_WORK)
    while scouts and len(chosen) < most:
        blend = given + [trial.chances for trial in chosen]
        # A first model is needed whatever its cost, so for it the price only settles near ties.
        price = PRICE if chosen else PRICE / 40
        losses = list(each(blend_loss, [[*blend, scout.chances] for scout in scouts]))
        priced = np.add(losses, [price * scout.work for scout in scouts])
        best = scouts[priced.argmin()]
        if priced.min() > loss - least_gain(len(best.chances)):
            break
        chosen.append(best)
        loss, room = losses[priced.argmin()], room - best.work
        scouts = [scout for scout in scouts if scout is not best and scout.work <= room]
    return chosen


def _weigh(parts: list[_Part], chances: np.ndarray) -> np.ndarray:
    """The blend's weights. The CPSR is slow to filter, so it has to earn its place."""
    votes = np.array([part.votes for part in parts])
    if votes.sum() == 1:
        return votes.astype(float)
    kinds = [part.name.split(",")[0] for part in parts]
    if not chances.size:
        return np.array([UNTUNED.get(kind, 0.0) for kind in kinds])
    others = np.array(kinds) != "cpsr"
    gain = blend_loss(list(chances[others])) - blend_loss(list(chances))
    cpsr = parts[kinds.index("cpsr")].trial
    if gain < least_gain(chances.shape[1]) + PRICE * 2 * cpsr.size**2:
        votes = others
    weights = np.zeros(len(parts))
    weights[votes] = blend_weights(chances[votes])
    return weights
