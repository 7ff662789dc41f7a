"""Which fields say anything of the symbols, times and outcomes to come. Only those reach the heads.

Each feature of a field gets a score test (Rao, 1948), as an attribute's does, against what is not
explained without fields: the next symbol, the next gap, the symbols still to come and the steps
left. So a field that does not help changes no answer about the symbols.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from spectrail.solver.fit.examples import Positions
from spectrail.solver.predict.predictor import Predictor
from spectrail.solver.predict.summary import COUNTS, STEPS

FALSE_FINDS = 0.03  # the chance that a useless field passes
LAX = 2.0  # standard errors, that a category's value needs once its field has passed
MOST_ROWS = 60_000  # tested, which show a correlation of about 0.01 and bound the cost
MOST_FEATURES = 256  # of all the fields together, which keeps the heads narrow
AFTER_CLASSES = 8  # the commonest, after each of which the next symbol is tested apart
LATER_CLASSES = 16  # whose coming later in the episode is tested
RUN = 64  # positions of a long episode that count as one draw, where episodes are few
AGE_KNOTS = 14  # half a nat apart in the logarithm of the steps so far, up to a thousand
CERTAIN = 0.01  # an outcome with less deviation left is known, and only rounding would be tested
FEWEST_RUNS = 100  # independent draws, for the test's normal approximation to hold


def with_useful_fields(predictor: Predictor, positions: Positions) -> Predictor:
    """With the features that pass in its summary."""
    summary = predictor.summary
    assert summary and summary.fields
    memory, count = summary.fields, len(positions.owners)

    def work(rows: np.ndarray, sources: np.ndarray) -> tuple[np.ndarray, ...]:
        own = memory.features(summary.field_blocks(rows))
        ages, last = _of_age(rows, summary.n_classes), summary.classes[summary.last_ranks(rows)]
        return own, summary.features(rows), ages, last, sources

    is_wanted = positions.is_scored & (np.random.default_rng(0).random(count) * count < MOST_ROWS)
    if is_wanted.sum() < FEWEST_RUNS:
        return predictor
    own, others, ages, last, at = positions.gathered(summary, is_wanted, work)
    owners, spread = memory.feature_owners, np.maximum(own.std(axis=0), np.float32(1e-3))
    own = (own - own.mean(axis=0)) / spread
    own = np.hstack([own, np.abs(own)])  # a number may matter by being unusual in either way
    ages = np.hstack([ages, np.abs(ages - ages.mean(axis=0))])
    others = np.column_stack([np.ones(len(at), np.float32), others, ages])
    own = _unexplained(own, others)

    kinds = list(_scores(predictor, positions, at, own, others, last))
    tested = np.unique(owners, return_counts=True)
    peers = 2 * tested[1][tested[0].searchsorted(owners)] * len(kinds)
    margins, best = np.full((2, len(owners)), -np.inf)
    for scores in kinds:  # each gets an equal share of the false finds, so a lone test is keen
        strongest = np.abs(scores).max(axis=1).reshape(2, -1).max(axis=0)
        margins = np.maximum(margins, strongest + ndtri(FALSE_FINDS / 2 / peers / scores.shape[1]))
        best = np.maximum(best, strongest)
    passed = np.unique(owners[(margins > 0) & (owners >= 0)])
    numbers = np.intersect1d(passed, [*memory.schema.numbers])
    is_kept = np.isin(owners, numbers) | (np.isin(owners, passed) & (best > LAX))
    # The predictive state mixes all the numbers, and would let a useless one in.
    is_kept |= (owners < 0) & (margins > 0) & (len(numbers) == len(memory.schema.numbers))
    kept = np.flatnonzero(is_kept & (spread > 1e-3))
    kept = np.sort(kept[np.argsort(-best[kept], kind="stable")[:MOST_FEATURES]])
    return replace(predictor, summary=replace(summary, field_features=kept))


def _of_age(summaries: np.ndarray, classes: int) -> np.ndarray:
    """What even a useless number gives away: its sums follow the counts, and its means settle."""
    counts, logs = summaries[:, COUNTS : COUNTS + classes], np.log1p(summaries[:, STEPS, None])
    hinges = np.maximum(logs - np.linspace(0.5, 7, AGE_KNOTS), 0)
    return np.hstack([np.arcsinh(counts), hinges], dtype=np.float32)


def _scores(
    predictor: Predictor,
    positions: Positions,
    at: np.ndarray,
    features: np.ndarray,
    others: np.ndarray,
    last: np.ndarray,
) -> Iterator[np.ndarray]:
    """(features, tests) z-scores, for each kind of test."""
    came, masses = predictor.classes[positions.outcomes], positions.masses[at]
    errors = (came[at, None] == np.arange(masses.shape[1])) - masses
    if positions.options.shape[1] > masses.shape[1]:  # the last symbol again
        repeats = positions.came[at] == masses.shape[1]
        errors = np.column_stack([errors, repeats - positions.options[at, -1]])
    yield _of_steps(features, errors)
    after = (last == each for each in range(AFTER_CLASSES))
    if scores := [_of_steps(features[rows], errors[rows]) for rows in after if rows.sum() > 30]:
        yield np.hstack(scores)
    if len(timed := np.flatnonzero(~np.isnan(positions.gaps[at]))) > 30:
        ranks = positions.gaps[at[timed]].argsort().argsort()[:, None] / np.float32(len(timed))
        given = np.hstack([others[timed], came[at[timed], None] == np.arange(masses.shape[1])])
        yield _of_steps(features[timed], _unexplained(ranks, given))

    episodes, owners = positions.episodes, positions.owners[at]
    stops = episodes.position_offsets[1:][owners]
    runs = owners if len(episodes) >= FEWEST_RUNS else owners * len(came) + at // RUN
    later = []
    for each in range(min(LATER_CLASSES, masses.shape[1] - 2)):
        places = np.append(np.flatnonzero(came == each), len(came))
        later.append(places[places.searchsorted(at)] < stops)
    errors = _unexplained(np.reshape(later, (len(later), len(at))).T, others)
    if (is_open := errors.std(axis=0) > CERTAIN).any():
        yield _of_runs(features, errors[:, is_open], runs)
    if len(ended := np.flatnonzero(episodes.ended[owners])) > 30:
        left = _unexplained(np.log(stops - at)[ended, None], others[ended])
        yield _of_runs(features[ended], left, runs[ended])


def _unexplained(values: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """What a linear regression on the inputs leaves over."""
    values, products = values.astype(np.float32), (inputs.T @ inputs).astype(float)
    products += np.diag(1e-4 * products.diagonal() + 1e-3)
    return values - inputs @ np.linalg.solve(products, inputs.T @ values).astype(np.float32)


def _of_steps(features: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """For errors that are independent from step to step; by the larger of two variances."""
    features, errors = features - features.mean(axis=0), errors.astype(np.float32)
    squares, squared = features**2, errors**2
    pooled = np.outer(squares.mean(axis=0), squared.sum(axis=0))
    return features.T @ errors / np.sqrt(np.maximum(squares.T @ squared, pooled) + 1e-2)


def _of_runs(features: np.ndarray, errors: np.ndarray, runs: np.ndarray) -> np.ndarray:
    """For errors that the steps of a run share, so that only the runs are independent."""
    firsts, scores = np.flatnonzero(np.diff(runs, prepend=-1)), []
    for each in errors.T:
        sums = np.add.reduceat(features * each[:, None], firsts)
        scores.append(sums.sum(axis=0) / np.sqrt((sums**2).sum(axis=0) + 1e-2))
    return np.column_stack(scores)
