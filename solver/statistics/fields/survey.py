"""Choosing from the pilot how each number is scaled, and which of its values are special."""

from dataclasses import replace

import numpy as np

from spectrail.solver.statistics.fields.schema import (
    FARTHEST,
    LEVEL_SHARES,
    ORDINARY,
    RANGE,
    Number,
)

MOST_SPIKES = 24  # exact values with a chance of their own; each is a code in every table of counts
_SPIKE_SHARE, _SPIKE_COUNT = 0.01, 10  # the least of the values that one must be
_MOST_SETTINGS = 8  # values of a number that has no others, such as a machine's set speeds
_SPIKE_RATIO = 4  # times as common as the values beside it; rounding alone gives about 1
_HELD_SHARE = 0.05  # of the values, the least that must be repeats
_OUTER_SHARE = 0.005  # of the values on each side have no say in the scale
_INNER_WIDTH = 5.15  # of the other 99%, in deviations of a normal distribution
_ABSURD = 1e4  # times the spread of the middle nine tenths; no natural tail is that long
_LOPSIDED = 3  # the upper tail over the lower, from which a warp is tried
_WARP_GAIN = 0.05  # nats a value that it must earn
_MOST_DECIMALS = 4  # a column with more is taken as continuous


def survey_number(
    values: np.ndarray, previous: np.ndarray, owners: np.ndarray | None = None
) -> Number:
    """`values` has NaN for a null, and `previous` the value before each in its episode.

    With the `owners` of the values, no spike is one that a single owner has: it may be a salary.
    """
    is_known = np.abs(values) < FARTHEST
    owners = None if owners is None else owners[is_known]
    values, previous = values[is_known], previous[is_known]
    if not len(values):
        return Number()
    distinct, counts = np.unique(values, return_counts=True)
    low, high = _inner(distinct, 0.05)
    reach = _ABSURD * (high - low or abs(high) or 1)
    is_sane = (values >= low - reach) & (values <= high + reach)
    spikes = _spikes(distinct, counts)
    if owners is not None:
        spikes = tuple(spike for spike in spikes if len(np.unique(owners[values == spike])) > 1)
    number = Number(spikes=spikes)
    is_plain = is_sane & (number.codes(values, None) == ORDINARY)
    if len(np.unique(values[is_plain][:1000])) < 2:
        is_plain = is_sane
    plain, before = values[is_plain], previous[is_plain]
    number = _scaled(_warped(number, plain, before), plain)
    standard = number.standard(values)
    within = np.abs(standard) <= RANGE
    return replace(
        number,
        holds=_holds(plain, before),
        per_unit=_per_unit(np.unique(values[within])),
        is_positive=bool(values[within].min() >= 0),
        highest=float(np.ceil(4 * standard[within].max()) / 4),  # coarse, as it is one row's
        typical=float(np.abs(values[within]).mean()) or 1.0,
        levels=tuple(np.unique(np.quantile(standard[within], LEVEL_SHARES)).tolist()),
    )


def _inner(values: np.ndarray, share: float) -> tuple[float, float]:
    """The least and the greatest but for this share at each end, and at least one of several."""
    outer = max(int(share * len(values)), int(len(values) >= 5))
    low, high = np.partition(values, [outer, len(values) - 1 - outer])[[outer, -1 - outer]]
    return float(low), float(high)


def _spikes(distinct: np.ndarray, counts: np.ndarray) -> tuple[float, ...]:
    """Values such as a zero for "none", a list price or a sensor's limit.

    Those of a coarsely rounded number are common too, but lie evenly among values as common.
    """
    is_common = counts >= max(_SPIKE_SHARE * counts.sum(), _SPIKE_COUNT)
    beside = np.pad(counts, 1)
    stands_out = counts >= _SPIKE_RATIO * np.maximum(beside[:-2], beside[2:])
    steps = np.diff(distinct)
    if is_common.sum() > 2 and (steps[is_common[1:]] > 4 * np.quantile(steps, 0.1)).mean() > 0.5:
        stands_out[:] = True  # a list of prices, whose steps are anything but even
    stands_out |= len(distinct) <= _MOST_SETTINGS and is_common.all()
    chosen = np.flatnonzero(is_common & stands_out)
    chosen = chosen[np.argsort(-counts[chosen], kind="stable")[:MOST_SPIKES]]
    return tuple(distinct[np.sort(chosen)].tolist())


def _holds(values: np.ndarray, previous: np.ndarray) -> bool:
    """Whether no change is far commoner than the smallest changes, as rounding would not give."""
    changes = np.abs(values - previous)
    repeats, moves = np.count_nonzero(changes == 0), changes[changes > 0]
    if repeats < max(_HELD_SHARE * len(values), _SPIKE_COUNT):
        return False
    smallest = np.count_nonzero(moves <= 1.5 * np.quantile(moves, 0.05)) if len(moves) else 0
    return bool(repeats > 2 * smallest)


def _warped(number: Number, values: np.ndarray, previous: np.ndarray) -> Number:
    """With the warp under which a regression on the previous value is likeliest, as Box and Cox."""
    (low, high), middle = _inner(values, 0.01), float(np.median(values))
    if low < 0 or high - middle <= _LOPSIDED * (middle - low) or len(values) < 50:
        return number
    rows = np.flatnonzero((values >= low) & (values <= high))[:: len(values) // 20_000 + 1]
    values, previous = values[rows], previous[rows].clip(low, high)
    previous = np.where(np.isnan(previous), middle, previous)

    def nats(candidate: Number) -> float:
        spread = np.cov(candidate.standard(values), candidate.standard(previous))
        left = spread[0, 0] - spread[0, 1] ** 2 / max(spread[1, 1], 1e-300)
        return float(0.5 * np.log(max(left, 1e-300)) - np.mean(candidate.log_slope(values)))

    knees = np.quantile(values[values > 0], [0.02, 0.3]).tolist()
    best = min((replace(number, roots=r, knee=k) for r in (1, 2, 3) for k in knees), key=nats)
    return best if nats(best) < nats(number) - _WARP_GAIN else number


def _scaled(number: Number, values: np.ndarray) -> Number:
    warped = number.standard(values)
    low, high = _inner(warped, _OUTER_SHARE)
    width = high - low or float(np.ptp(warped)) or max(abs(high), 1.0)
    return replace(number, centre=(low + high) / 2, scale=width / _INNER_WIDTH)


def _per_unit(distinct: np.ndarray) -> int:
    for per_unit in (10**decimals for decimals in range(_MOST_DECIMALS + 1)):
        if (np.round(distinct * per_unit) / per_unit == distinct).all():
            return per_unit if len(distinct) > 1 else 0
    return 0
