"""Fitting the heads for the gap to the next event, and for the time left.

`predict/durations.py` has the distribution. Its three factors are fitted in turn, each by the
likelihood of the durations' bins: the histograms' smoothing, the calendar, and the networks. Where
an episode's end was not seen, its time left is censored, and is imputed by one drawn future.
"""

import logging
from dataclasses import replace
from itertools import islice

import numpy as np

from spectrail.solver.core.columns import gaps_of, times_of
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.core.holdout import Losses, first_events, is_better
from spectrail.solver.core.network import fit_ensemble
from spectrail.solver.core.statistic import Sketch
from spectrail.solver.fit.examples import Positions
from spectrail.solver.fit.problem import Problem
from spectrail.solver.forecast.particles import MOST_STEPS, draw
from spectrail.solver.predict.durations import DurationModel, Start, activity_of, hats_for
from spectrail.solver.predict.histograms import Histograms
from spectrail.solver.predict.predictor import Predictor
from spectrail.solver.statistics.gaps import GapCounts, Ranks, usual_largest
from spectrail.solver.statistics.time_bins import TimeBins

logger = logging.getLogger("spectrail")

CONCENTRATIONS = (
    30.0,
    300.0,
    3_000.0,
    30_000.0,
)  # tried for the gaps; the time left takes the third
HATS = 20  # about six bins each; the histogram has the finer shape
HIDDEN = 64  # units; a usual size, and not tuned
TUNING_GAPS = 20_000  # on which the concentration, and the calendar, are chosen


def gaps_without(statistic: GapCounts, sketch: Sketch, held_out: Episodes) -> Sketch:
    counts = {name: sketch[name].copy() for name in statistic.empty_sketch()}
    statistic.add(counts, held_out, -1)
    return {name: np.maximum(table, 0) for name, table in counts.items()}


def counted_gaps(statistic: GapCounts, sketch: Sketch, held_out: Episodes) -> DurationModel:
    """The whole log's counts less the held-out episodes', smoothed as suits those best."""
    counts = gaps_without(statistic, sketch, held_out)
    if not counts["gap_pairs"][:, 1:].any():
        logger.warning("No time passes between any two events of an episode. Check --time.")
    tuning, bins = first_events(held_out, TUNING_GAPS), statistic.bins
    gaps, ranks = gaps_of(tuning), statistic.ranks.of(tuning.symbols)
    at = np.flatnonzero(~np.isnan(gaps))

    def likelihood(histograms: Histograms) -> float:
        chances = histograms.chances(ranks[at - 1], ranks[at])
        return np.log(chances[np.arange(len(at)), bins.of(gaps[at])]).sum()

    best = max(
        (Histograms(bins, counts, concentration) for concentration in CONCENTRATIONS),
        key=likelihood,
    )
    return DurationModel(best, hats_for(best, HATS))


def with_durations(problem: Problem, trial: Predictor, positions: Positions) -> Predictor:
    summary, gaps = trial.summary, trial.gaps
    assert summary and gaps
    real = positions.episodes.take(np.arange(positions.owners[-1] + 1))
    activity = activity_of(times_of(real), summary.periods[-1]) if len(summary.periods) else None

    def inputs(summaries: np.ndarray, sources: np.ndarray) -> np.ndarray:
        return trial.duration_inputs(summary.features(summaries), positions.masses[sources])

    def before_gap(summaries: np.ndarray, sources: np.ndarray) -> tuple[np.ndarray, ...]:
        symbols = positions.outcomes[sources]
        return *trial.gap_start(summaries, inputs(summaries, sources), symbols), sources

    *start, sources = positions.gathered(summary, ~np.isnan(positions.gaps), before_gap)
    owners, durations = positions.owners[sources], positions.gaps[sources]
    trial = replace(trial, gaps=_fitted(problem, gaps, Start(*start), durations, owners, activity))
    if not trial.codes.has_end:
        return trial

    def before_rest(summaries: np.ndarray, sources: np.ndarray) -> tuple[np.ndarray, ...]:
        return *trial.time_left_start(summaries, inputs(summaries, sources)), sources

    left = _times_left(trial, real, problem.random())
    *start, sources = positions.gathered(summary, ~np.isnan(left), before_rest)
    durations, unmasked = left[sources], slice(np.count_nonzero(~np.isnan(left)))
    bins = TimeBins.chosen(durations[unmasked], usual_largest(times_of(real)))
    pairs = start[0][unmasked], start[1][unmasked], durations[unmasked]
    histograms = Histograms(
        bins, GapCounts(Ranks(summary.ranked), bins).of_pairs(*pairs), CONCENTRATIONS[2]
    )
    model, owners = DurationModel(histograms, hats_for(histograms, HATS)), positions.owners[sources]
    return replace(
        trial, time_left=_fitted(problem, model, Start(*start), durations, owners, activity)
    )


def _fitted(
    problem: Problem,
    model: DurationModel,
    start: Start,
    durations: np.ndarray,
    owners: np.ndarray,
    activity: np.ndarray | None,
) -> DurationModel:
    """With the calendar if it helps, and with networks, which stop early if they do not."""
    if activity is not None and len(durations):
        some = slice(None, None, len(durations) // TUNING_GAPS + 1)
        cells = np.arange(len(durations[some])), model.bins.of(durations[some])
        with_calendar = replace(model, activity=activity)
        new, old = (
            Losses.by_owner(-np.log(each.usual(start.take(some))[cells]), owners[some])
            for each in (with_calendar, model)
        )
        model = with_calendar if is_better(new, old) else model
    choices, rows = model.choices(start, durations), np.arange(len(durations))
    budget, seed = problem.effort.head_steps, problem.options.seed
    ensemble = fit_ensemble(choices, rows, owners, HIDDEN, budget, seed, problem.pool.map)
    has_learnt = any(network.layers[-1].any() for network in ensemble)
    return replace(model, ensemble=tuple(ensemble) if has_learnt else ())


def _times_left(
    predictor: Predictor, episodes: Episodes, random: np.random.Generator
) -> np.ndarray:
    """At each position before an event. The model finishes the episodes whose end was not seen."""
    times, is_filled = times_of(episodes), episodes.lengths > 0
    ends = np.full(len(episodes), np.nan)
    ends[is_filled] = times[episodes.offsets[1:][is_filled] - 1]
    unfinished = np.flatnonzero(~episodes.ended & is_filled)
    for first in range(0, len(unfinished), predictor.states_at_once):
        some = unfinished[first : first + predictor.states_at_once]
        ends[some] += _drawn_times(predictor, predictor.last_states(episodes.take(some)), random)
    now = np.insert(times, episodes.offsets[:-1], np.nan)
    firsts = episodes.position_offsets[:-1][is_filled & episodes.started]
    now[firsts] = now[firsts + 1]  # no time passes before an episode's first event
    now[episodes.position_offsets[1:] - 1] = np.nan
    return np.maximum(ends[episodes.owners] - now, 0)


def _drawn_times(
    predictor: Predictor, states: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """How long one drawn future of each lasts. One that is cut short goes on at its own pace."""
    durations, hazards = np.zeros((2, len(states)))
    for step in islice(draw(predictor, states, random, timed=True), MOST_STEPS):
        durations[step.futures] += step.gaps
        hazards[step.futures] += step.situation.next.end
    cut = step.futures[step.outcomes != predictor.codes.end]
    durations[cut] *= 1 + random.exponential(size=len(cut)) / np.maximum(hazards[cut], 1e-6)
    return durations
