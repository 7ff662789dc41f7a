"""Choosing from the pilot what a window holds: its indicators, recent lags and seasons."""

from dataclasses import replace

import numpy as np

from spectrail.solver.core.episodes import Episodes
from spectrail.solver.statistics.fields.moments import ONE, FieldMoments
from spectrail.solver.statistics.fields.schema import ORDINARY, SYMBOL, Schema, depths_of

MOST_INDICATORS = 16  # each widens the window, whose sums grow with the square of its width
MOST_RECENT = 32  # lags
LONGEST_SEASON = 2_100  # events: a week of five-minute readings
MOST_SEASONS = 8  # each adds its lags to the window, at the same cost
MOST_ENTRIES = 768  # of a window, whose square the sums hold twice: 9 MB
# Multiplications for each event. A large log gets as many as cost about what decoding it does,
# and a small one what a few seconds allow.
_LEAST_WORK, _WORK_IN_ALL = 800, 1e11
_MOST_EVENTS = 400_000  # of the pilot, that are searched for seasons
_MOST_ROWS = 30_000  # in a regression that tests a candidate
_MOST_SEARCHED = 32  # numbers
_WEAK_SEASON, _STRONG_SEASON = 0.002, 0.01  # nats an event
_PEAKS = 12  # of each kind of autocorrelation, that are tested


def choose_moments(pilot: Episodes, schema: Schema, events: int) -> FieldMoments:
    """For a log of so many events."""
    plain = FieldMoments(schema, np.zeros((0, 2), np.int64), np.zeros(1, np.int64))
    numbers = plain.rows(pilot, 0, len(pilot.symbols)) / ONE
    depths = depths_of(pilot.offsets)
    statistic = replace(plain, indicators=_indicators(pilot, schema, numbers, depths))

    # An event is summed only if its whole window is in its episode, and most should be.
    usual_length = int(np.median(np.repeat(pilot.lengths, pilot.lengths)))
    work = max(_LEAST_WORK, _WORK_IN_ALL / max(events, 1)) / statistic.width**2
    room = MOST_ENTRIES // statistic.width
    recent = int(max(min(MOST_RECENT, usual_length // 8 + 1, work - 1, room - 1), 1))
    longest = min(LONGEST_SEASON, usual_length // 3)
    lags = set(range(recent + 1))
    spread = numbers[:: -(-len(numbers) // _MOST_SEARCHED), :_MOST_EVENTS]
    seasons = _seasons(spread, depths[:_MOST_EVENTS], recent, longest)
    for count, (season, gain) in enumerate(seasons.items()):
        wider = lags | {season - 1, season, season + 1}
        is_needed = count < 2 and gain > _STRONG_SEASON  # whatever time it costs
        if not is_needed and (len(wider) > room or (count + 2) * len(wider) > work):
            break
        lags = wider
    while len(lags) > max(room, 9) and recent > 2:
        lags.remove(recent)
        recent -= 1
    return replace(statistic, lags=np.array(sorted(lags), np.int64))


def _indicators(
    pilot: Episodes, schema: Schema, numbers: np.ndarray, depths: np.ndarray
) -> np.ndarray:
    """The codes at which some number is most surely off what its previous value would suggest.

    They are the symbol's, a category's, or those of a *setting*: a number that has only spikes.
    """
    previous = np.roll(numbers, 1, axis=1) * (depths > 0)
    previous -= previous.mean(axis=1, keepdims=True)
    errors = numbers - numbers.mean(axis=1, keepdims=True)
    slopes = (errors * previous).sum(axis=1) / np.maximum((previous**2).sum(axis=1), 1e-300)
    errors -= slopes[:, None] * previous
    errors /= np.maximum(errors.std(axis=1, keepdims=True), 1e-9)

    spiked = {1 + place for place, number in schema.numbers.items() if number.spikes[1:]}
    columns = [SYMBOL, *(1 + place for place in schema.categories), *sorted(spiked)]
    codes, found = schema.codes(pilot.symbols, pilot.events, {}, columns), []
    settings = {column for column in spiked if (codes[column] != ORDINARY).all()}
    errors[[1 + place in settings for place in schema.numbers]] = 0  # their codes say all
    for column in (each for each in columns if each not in spiked - settings):
        counts = np.bincount(codes[column])
        sums = np.array([np.bincount(codes[column], each) for each in errors])
        squares = (sums**2).max(axis=0) / np.maximum(counts * (1 - counts / len(depths)), 1)
        scores = np.where(counts >= 5, squares, 0)
        if (scores[counts > 0] > 0).all():
            scores[counts.argmax()] = 0  # the constant stands for the commonest
        found += [(-score, column, code) for code, score in enumerate(scores.tolist())]
    bar = 2 * np.log(len(found) * len(numbers)) + 9  # a squared z-score that chance will not give
    chosen: dict[bytes, tuple[int, int]] = {}  # by the events that have it, as columns may agree
    for score, column, code in sorted(found):
        if -score > bar and len(chosen) < MOST_INDICATORS:
            chosen.setdefault(np.packbits(codes[column] == code).tobytes(), (column, code))
    return np.array(sorted(chosen.values()), np.int64).reshape(-1, 2)


def _seasons(
    numbers: np.ndarray, depths: np.ndarray, recent: int, longest: int
) -> dict[int, float]:
    """Long lags around which the numbers' own pasts improve their regressions, the best first.

    With each comes the most nats an event that it saves a number.
    """
    rows = np.flatnonzero(depths > longest)
    if longest <= recent + 2 or len(rows) < 100:
        return {}
    rows = rows[np.linspace(0, len(rows) - 1, min(_MOST_ROWS, len(rows))).astype(np.int64)]
    candidates = _peaks(numbers, rows, recent, longest)
    lags = np.array([*range(recent + 1), *(s + shift for s in candidates for shift in (-1, 0, 1))])
    windows = (each[rows[:, None] - lags] - each.mean() for each in numbers)
    covariances = np.array([each.T @ each / len(rows) for each in windows])
    covariances += 1e-9 * np.eye(len(lags))

    def log_variances(places: list[int]) -> np.ndarray:
        inputs, cross = covariances[:, places][:, :, places], covariances[:, places, :1]
        explained = (cross * np.linalg.solve(inputs, cross)).sum(axis=(1, 2))
        return np.log(np.maximum(covariances[:, 0, 0] - explained, 1e-9))

    places, seasons = list(range(1, recent + 1)), dict[int, float]()
    left = {
        s: list(range(recent + 1 + 3 * n, recent + 4 + 3 * n)) for n, s in enumerate(candidates)
    }
    price = 1.5 * np.log(len(rows))  # Schwarz's, in nats, for the three weights of one number
    while left and len(seasons) < MOST_SEASONS:
        before = log_variances(places)
        nats = {s: len(rows) / 2 * (before - log_variances(places + left[s])) for s in left}
        bar = max(price + np.log(len(candidates) * len(numbers)), _WEAK_SEASON * len(rows))
        gains = {s: np.maximum(nats[s] - price, 0).sum() for s in left if nats[s].max() > bar}
        if not gains:
            break
        # A multiple of a season does about as well as the season, but needs a longer history.
        best = min(season for season, gain in gains.items() if gain >= 0.6 * max(gains.values()))
        places += left.pop(best)
        seasons[best] = nats[best].max() / len(rows)
    return seasons


def _peaks(numbers: np.ndarray, rows: np.ndarray, recent: int, longest: int) -> list[int]:
    """The lags at which the numbers, or what their recent lags leave over, are most like before.

    The first shows a smooth season under noise, and the second a sharp one beside a trend.
    """
    size = 1 << (numbers.shape[1] + longest).bit_length()
    rises, echoes = np.zeros((2, longest + 1))
    for series in numbers - numbers.mean(axis=1, keepdims=True):
        window = series[rows[:, None] - np.arange(recent + 1)]
        weights = np.linalg.lstsq(window[:, 1:], window[:, 0], rcond=1e-6)[0]
        errors = np.convolve(series, np.append(1, -weights))[: len(series)]
        errors = np.clip(errors, *np.quantile(errors, [0.001, 0.999]))
        own, left = (
            np.fft.irfft(abs(np.fft.rfft(x, size)) ** 2)[: longest + 1] for x in (series, errors)
        )
        own /= max(own[0], 1e-300)
        rises += (own - np.minimum.accumulate(own)) ** 2
        echoes += (left / max(left[0], 1e-300)) ** 2
    found: list[int] = []
    for scores in (echoes, rises):
        scores *= np.linspace(1, 0.5, len(scores))  # of equal peaks, the nearest come first
        scores[: recent + 2] = scores[-1] = 0
        tops = np.flatnonzero((scores > np.roll(scores, 1)) & (scores >= np.roll(scores, -1)))
        room = len(found) + _PEAKS
        for lag in tops[np.argsort(-scores[tops], kind="stable")].tolist():
            if len(found) < room and all(abs(lag - other) > 2 + lag // 50 for other in found):
                found.append(lag)
    return found
