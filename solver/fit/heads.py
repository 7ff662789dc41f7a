"""Giving a model of the symbols its summary of the whole episode, and the heads that read it."""

from dataclasses import replace

import numpy as np

from spectrail.solver.core.columns import gaps_of, times_of
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.core.holdout import first_events
from spectrail.solver.fit.adjustment import fit_adjustment, splits_repeats
from spectrail.solver.fit.durations import counted_gaps, with_durations
from spectrail.solver.fit.examples import Positions
from spectrail.solver.fit.fields.fit import fit_fields
from spectrail.solver.fit.fields.screen import with_useful_fields
from spectrail.solver.fit.outcomes import fit_outcomes
from spectrail.solver.fit.problem import Problem, Solved
from spectrail.solver.fit.screen import screened
from spectrail.solver.predict.predictor import Predictor
from spectrail.solver.predict.summary import DAY, WEEK, Summary
from spectrail.solver.statistics.fields.counts import FieldCounts
from spectrail.solver.statistics.fields.moments import FieldMoments
from spectrail.solver.statistics.gaps import AttributeCounts, GapCounts, Ranks

MOST_NAMED = 39  # symbols with a class of their own; each costs seven inputs of every head
FADING = np.array([0.7, 0.95])  # of the recent counts: memories of about three events and twenty
FEWEST_POSITIONS = 2_000  # from which symbols alone can teach a head anything
WIDEST_FOR_MASSES = 1_000  # symbols; with more, a duration is not worth the whole distribution


def with_heads(problem: Problem, solution: Solved) -> Solved:
    """`best` always gets them, and any other method if the log has more than symbols."""
    gaps, attributes = problem.basis.find(GapCounts), problem.basis.find(AttributeCounts)
    is_paper, train = problem.options.method == "paper", problem.holdout.train
    counts = problem.basis.find(FieldCounts)
    has_covariates = bool(gaps or attributes or counts)
    if not has_covariates and (problem.options.method != "best" or train.scored < FEWEST_POSITIONS):
        return solution
    symbols = solution.trial.symbols
    summary = _summary(problem, gaps, attributes, names_symbols=not symbols.has_long_memory)
    is_narrow = problem.codes.n_symbols <= WIDEST_FOR_MASSES and not symbols.ranks_candidates
    sees_masses = is_narrow and not is_paper
    trial = replace(solution.trial, summary=summary, durations_see_masses=sees_masses)
    figures: dict[str, float] = {}
    if counts:
        sums = counts, problem.basis.find(FieldMoments), problem.sums.sketch
        tried, fields = fit_fields(*sums, problem.holdout, problem.sample)
        trial = replace(trial, summary=replace(summary, fields=tried.memory), fields=tried)
        solution = replace(solution, predictor=replace(solution.predictor, fields=fields))
    if gaps:
        trial = replace(trial, gaps=counted_gaps(gaps, problem.sums.sketch, solution.held_out))
    if has_covariates or not symbols.has_long_memory:
        trial, figures = _with_next_event(problem, trial, solution.held_out, attributes)
    outcomes = None if is_paper else fit_outcomes(problem, trial)
    trial = replace(trial, outcomes=outcomes and outcomes[0])
    final = replace(
        trial,
        **{name: getattr(solution.predictor, name) for name in _REFITTED},
        gaps=trial.gaps and trial.gaps.with_counts(problem.sums.sketch),
        outcomes=outcomes and outcomes[1],
    )
    return replace(solution, predictor=final, trial=trial, figures=solution.figures | figures)


# With the held-out episodes.
_REFITTED = "symbols", "bigram", "singular_values", "kneser_ney", "fields"


def _with_next_event(
    problem: Problem, trial: Predictor, held_out: Episodes, attributes: AttributeCounts | None
) -> tuple[Predictor, dict[str, float]]:
    """With the heads that say which event comes next, and when."""
    assert trial.summary
    most, figures = problem.effort.head_positions, {}
    has_covariates = attributes or trial.gaps or trial.fields
    if has_covariates:
        train, splits = (
            first_events(problem.holdout.train, most),
            splits_repeats(problem, trial.summary),
        )
        positions = Positions.of(trial, train, splits, problem.pool.map)
        trial = screened(trial, attributes.ordered, positions) if attributes else trial
        trial = with_useful_fields(trial, positions) if trial.fields else trial
    if problem.options.method != "paper":
        adjustment, gain = fit_adjustment(problem, trial, held_out)
        trial = replace(trial, adjustment=adjustment)
        figures = {"memory_gain": gain} | ({"covariate_gain": gain} if has_covariates else {})
    if trial.gaps and trial.summary:
        positions = positions.with_masked(trial.summary, most, problem.random())
        trial = with_durations(problem, trial, positions)
    return trial, figures


def _summary(
    problem: Problem,
    gaps: GapCounts | None,
    attributes: AttributeCounts | None,
    names_symbols: bool,
) -> Summary:
    """As yet with no attribute. `names_symbols` gives a class to each common symbol and target."""
    codes, train = problem.codes, first_events(problem.holdout.train, problem.effort.head_positions)
    counted = gaps or attributes
    ranked = (counted.ranks if counted else Ranks.chosen(train, codes)).codes
    ranked = ranked[ranked < codes.n_symbols]
    targets = np.array(
        problem.options.targets if names_symbols and not codes.has_actions else (), int
    )
    ranked = np.append(ranked, np.setdiff1d(targets, ranked))
    is_named = (np.arange(len(ranked)) < MOST_NAMED * names_symbols) | np.isin(ranked, targets)
    classes = np.where(
        np.append(is_named, False), np.append(is_named, 0).cumsum() - 1, is_named.sum()
    )
    gap_scale, periods = _clock(train, gaps.dated) if gaps else (np.zeros(0), np.zeros(0))
    count = np.array([len(attributes.ordered) if attributes else 0])
    none = np.zeros((0, 256), np.float32), np.zeros(0, np.int64)
    return Summary(ranked, classes.astype(np.int32), FADING, gap_scale, periods, *none, count)


def _clock(train: Episodes, dated: bool) -> tuple[np.ndarray, np.ndarray]:
    """The summary's `gap_scale` and `periods`."""
    gaps, times = gaps_of(train), times_of(train)[train.offsets[:-1][train.lengths > 0]]
    gaps, times = gaps[~np.isnan(gaps)], times[~np.isnan(times)]
    floor = np.quantile(gaps[gaps > 0], 0.01) if gaps.any() else 1.0  # stands in for zero
    logs = np.log(gaps + floor) if len(gaps) else np.zeros(1)
    # Unless episodes begin over two periods, the calendar only stands in for an episode's age.
    covered = np.ptp(np.quantile(times, [0.05, 0.95])) if dated and len(times) else 0
    periods = [period for period in (DAY, WEEK) if covered > 2 * period]
    return np.array([floor, logs.mean(), max(logs.std(), 0.05)]), np.array(periods, float)
