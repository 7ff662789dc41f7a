"""From a solved model of the symbols to one that also knows times and attributes."""

from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from spectrail.solver.core.columns import (
    attributes_of,
    first_filled,
    gaps_of,
    times_of,
)
from spectrail.solver.core.contracts import Solution, SolveOptions, Sums
from spectrail.solver.core.effort import EFFORTS
from spectrail.solver.core.episodes import Episodes
from spectrail.solver.core.holdout import Holdout, first_events
from spectrail.solver.core.statistic import Sketch
from spectrail.solver.covariates.fit_spans import counted_gaps, with_spans
from spectrail.solver.covariates.fit_tilt import fit_tilt, openings_of
from spectrail.solver.covariates.lessons import Lessons, errors_of
from spectrail.solver.covariates.memory import DAY, MOST_CLASSES, WEEK, Lens
from spectrail.solver.covariates.predictor import CovariatePredictor
from spectrail.solver.covariates.screen import screen
from spectrail.solver.covariates.teacher import Teacher
from spectrail.solver.statistics.basis import Basis
from spectrail.solver.statistics.gaps import AttributeCounts, GapCounts

MOST_CHANCES = 300_000_000  # so a large vocabulary gets fewer positions


def with_covariates(
    basis: Basis, sums: Sums, sample: Episodes, plain: Solution, options: SolveOptions
) -> Solution:
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(max(options.threads, 1)) as pool:
        trial, figures = _trial(basis, sums.sketch, sample, plain, options, pool)
    gaps = trial.gaps
    if gaps:
        counts = {name: sums.sketch[name] for name in gaps.histograms.counts}
        gaps = replace(gaps, histograms=replace(gaps.histograms, counts=counts))
    final = replace(trial, base=plain.predictor, gaps=gaps)
    return replace(plain, predictor=final, trial=trial, figures=plain.figures | figures)


def _trial(
    basis: Basis,
    sketch: Sketch,
    sample: Episodes,
    plain: Solution,
    options: SolveOptions,
    pool: Executor,
) -> tuple[CovariatePredictor, dict[str, Any]]:
    random, base = np.random.default_rng(options.seed % 2**64), plain.trial
    most = EFFORTS[options.effort].head_positions
    most = most if base.ranks else min(most, MOST_CHANCES // (base.n_symbols + 2))
    train, held_out = Holdout.of(first_events(sample, 2 * most)).parts
    if base.open_ends:
        train = replace(train, ended=np.zeros(len(train), bool))
    train, held_out = first_events(train, most), plain.held_out
    gaps, attributes = basis.find(GapCounts), basis.find(AttributeCounts)
    ranks, ordered = (
        basis.statistics[-1 - bool(basis.statistics[-1].name == "rewards")].ranks,
        attributes.ordered if attributes else (),
    )
    predictor = CovariatePredictor(
        base, ranks, _lens(len(ranks), len(ordered), bool(gaps and gaps.dated), train)
    )
    if gaps:
        predictor = replace(predictor, gaps=counted_gaps(gaps, sketch, held_out))
    lessons = Lessons.of(predictor, train)
    if ordered:
        predictor = _with_attributes(predictor, ordered, train, lessons)
    if not (predictor.gaps or len(predictor.lens.owners)):
        return predictor, {}
    copies = np.clip(
        0.25 * most / len(lessons.owners), 0.4, 2 if len(predictor.lens.owners) else 0.4
    )
    teacher = Teacher(lessons.with_veiled(predictor, train, copies, random), options, pool)
    del lessons
    tilt, gain = fit_tilt(predictor, teacher)
    predictor = replace(predictor, tilt=tilt)
    if tilt:
        predictor = replace(predictor, openings=openings_of(predictor, train, random))
    if predictor.gaps:
        predictor = with_spans(predictor, train, teacher, random)
    return predictor, {"covariate_gain": gain}


def _lens(ranks: int, attributes: int, dated: bool, train: Episodes) -> Lens:
    # Unless episodes begin on many days, the weekday only stands in for an episode's age.
    gaps, times = gaps_of(train), times_of(train)[train.offsets[:-1][train.lengths > 0]]
    gaps, times = gaps[~np.isnan(gaps)], times[~np.isnan(times)]
    floor = np.quantile(gaps[gaps > 0], 0.01) if gaps.any() else 1.0
    logs = np.log(gaps + floor) if len(gaps) else np.zeros(1)
    span = np.ptp(np.quantile(times, [0.05, 0.95])) if dated and len(times) else 0
    return Lens(
        np.array([min(ranks, MOST_CLASSES), attributes]),
        np.array([floor, logs.mean(), max(logs.std(), 0.05)]),
        np.array([period for period in (DAY, WEEK) if span > 2 * period], float),
        np.zeros((0, 256), np.float32),
        np.zeros(0, np.int64),
    )


def _with_attributes(
    predictor: CovariatePredictor, ordered: tuple[bool, ...], train: Episodes, lessons: Lessons
) -> CovariatePredictor:
    # If values come late, a null in a running episode does not mean what it does in a finished one.
    firsts = [first_filled(train, number) for number in range(len(ordered))]
    starts, stops = train.offsets[:-1], train.offsets[1:]
    is_prompt = [((at > starts) & (at < stops)).sum() <= 0.1 * (at < stops).sum() for at in firsts]
    codes = attributes_of(train, len(ordered))
    levels, owners, findings = screen(
        codes, ordered, np.array(is_prompt), errors_of(lessons, predictor)
    )
    lens = replace(predictor.lens, levels=levels, owners=owners)
    return replace(predictor, lens=lens, findings=findings)
