"""Fitting the models of the gap to the next event, and of the time left."""

import logging
from dataclasses import replace

import numpy as np

from spectrail.solver.core.columns import (
    gaps_of,
    times_of,
)
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.core.holdout import first_events
from spectrail.solver.core.statistic import Sketch
from spectrail.solver.covariates import paths
from spectrail.solver.covariates.calendar import activity_of
from spectrail.solver.covariates.histograms import Histograms
from spectrail.solver.covariates.lessons import Lessons
from spectrail.solver.covariates.memory import NOW, STEPS
from spectrail.solver.covariates.predictor import CovariatePredictor
from spectrail.solver.covariates.spans import Query, SpanModel, hats_for
from spectrail.solver.covariates.teacher import Teacher, in_blocks
from spectrail.solver.statistics.gaps import GapCounts
from spectrail.solver.statistics.time_bins import TimeBins

logger = logging.getLogger("spectrail")

FIRMNESSES = (30.0, 300.0, 3_000.0, 30_000.0)
HATS = 20


def counted_gaps(statistic: GapCounts, sketch: Sketch, held_out: Episodes) -> SpanModel:
    """The whole log's counts less the held-out episodes', smoothed as suits those best."""
    bins = statistic.bins
    counts = {name: sketch[name].copy() for name in statistic.empty_sketch()}
    statistic.add(counts, held_out, -1)
    counts = {name: np.maximum(table, 0) for name, table in counts.items()}
    if not counts["gap_pairs"][:, 1:].any():
        logger.warning("No time passes between any two events of an episode. Check --time.")
    tuning = first_events(held_out, 20_000)
    gaps, ranks = gaps_of(tuning), statistic.ranks.of(tuning.symbols)
    at = np.flatnonzero(~np.isnan(gaps))

    def fit(histograms: Histograms) -> float:
        chances = histograms.chances(ranks[at - 1], ranks[at])
        return np.log(chances[np.arange(len(at)), bins.of(gaps[at])]).sum()

    best = max((Histograms(bins, counts, firmness) for firmness in FIRMNESSES), key=fit)
    return SpanModel(best, hats_for(best, HATS))


def with_spans(
    predictor: CovariatePredictor, train: Episodes, teacher: Teacher, random: np.random.Generator
) -> CovariatePredictor:
    lessons, gaps = teacher.lessons, predictor.gaps
    assert gaps
    periods = predictor.lens.periods
    activity = activity_of(times_of(train), periods[-1]) if len(periods) else None

    def seen(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return lessons.memories[rows], predictor.situation(
            lessons.memories[rows], lessons.outlook[rows]
        )

    rows = np.flatnonzero(~np.isnan(lessons.gaps))
    asked = in_blocks(lambda at: predictor.gap_query(*seen(at), lessons.outcomes[at]), rows)
    predictor = replace(
        predictor, gaps=_taught(teacher, gaps, rows, Query(*asked), lessons.gaps[rows], activity)
    )
    if predictor.open_ends:
        return predictor

    left = _times_left(predictor, train, lessons, random)[lessons.sources]
    rows = np.flatnonzero(~np.isnan(left))
    asked = in_blocks(lambda at: predictor.left_query(*seen(at)), rows)
    real = lessons.sources[rows] == rows
    times = np.abs(np.nan_to_num(times_of(train)))
    bins = TimeBins.chosen(left[rows[real]], float(np.quantile(np.append(times, 0), 0.99)))
    counts = GapCounts(predictor.ranked, bins).of_pairs(
        asked[0][real], asked[1][real], left[rows[real]]
    )
    histograms = Histograms(bins, counts, FIRMNESSES[2])
    model = SpanModel(histograms, hats_for(histograms, HATS))
    return replace(
        predictor, left=_taught(teacher, model, rows, Query(*asked), left[rows], activity)
    )


def _taught(
    teacher: Teacher,
    model: SpanModel,
    rows: np.ndarray,
    query: Query,
    spans: np.ndarray,
    activity: np.ndarray | None,
) -> SpanModel:
    """With the calendar and with a committee, each only if it helps."""
    if activity is not None:
        some = slice(None, None, len(rows) // 10_000 + 1)
        asked, bins = [each[some] for each in query[:3]], model.bins.of(spans[some])
        both = model, replace(model, activity=activity)
        model = max(both, key=lambda m: np.log(m.usual(*asked)[np.arange(len(bins)), bins]).sum())
    choices = model.choices(query, spans)
    committee, folds = teacher.committee(rows, choices)
    gain = 0.0
    for fold, network in enumerate(committee):
        check = choices.take(folds == fold)
        plain = np.maximum((np.exp(check.priors) * check.chances).sum(axis=1), 1e-30)
        gain += (-np.log(plain) - network.surprisal(check)).sum()
    return replace(model, committee=committee if gain > 0 else ())


def _times_left(
    predictor: CovariatePredictor, train: Episodes, lessons: Lessons, random: np.random.Generator
) -> np.ndarray:
    """At each position before an event. The model finishes the episodes whose end was not seen."""
    stops, times = train.position_offsets[1:] - 1, times_of(train)
    ends = lessons.memories[stops, NOW]
    if len(unfinished := np.flatnonzero(~train.ended)):
        states = predictor.scan(train.take(unfinished), keep_states=True, idle=False).states
        assert states is not None
        step = max(paths.CHANCES // (predictor.n_symbols + 2), 1)
        for first in range(0, len(states), step):
            some = slice(first, first + step)
            ends[unfinished[some]] += paths.times_to_end(
                predictor, states[some], paths.MOST_STEPS, random
            )
    memories = lessons.memories[: stops[-1] + 1]
    now = np.where(
        memories[:, STEPS] == 0, np.insert(times, train.offsets[1:], np.nan), memories[:, NOW]
    )
    now[stops] = np.nan
    return np.maximum(np.repeat(ends, train.lengths + 1) - now, 0)
