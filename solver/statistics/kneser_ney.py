"""Modified Kneser-Ney (Chen and Goodman) on one shard of n-gram counts, pruned to a size.

Discounts and continuation counts come from the unpruned counts. A pruned n-gram gives its mass to
the shorter context.
"""

from typing import NamedTuple

import numpy as np

from spectrail.jit import kernel
from spectrail.solver.core.statistic import Arrays

_USUAL_COUNTS = np.array([0, 20, 7, 4, 2.5, 0])  # of counts; they steady a small shard's discounts
_MOST_MASS = 1 - 1e-6  # so that rounding to float32 cannot take all of a context's mass
_HIGHEST_CUT = 1 << 20


class _Level(NamedTuple):
    """The contexts of one length, and what followed each."""

    contexts: np.ndarray  # int32 (contexts, length): newest symbol first
    offsets: np.ndarray  # int64 (contexts + 1,), into the rest
    symbol: np.ndarray
    seen: np.ndarray
    weight: np.ndarray  # how many longer contexts it followed; its count if there are none
    longer: np.ndarray  # int64 (contexts + 1,): offsets into the level above


def estimate(spelt: np.ndarray, count: np.ndarray, n_symbols: int, most: int) -> Arrays:
    """`spelt` holds sorted n-grams: the context, newest symbol first, and then the symbol."""
    start, offsets = n_symbols + 2, _runs(spelt[:, :-1])
    no_longer = np.zeros(len(offsets), np.int64)
    levels = [
        _Level(spelt[offsets[:-1], :-1], offsets, spelt[:, -1].copy(), count, count, no_longer)
    ]
    while levels[-1].contexts.shape[1] > 1:
        levels.append(_shortened(levels[-1], start))
    # A context is real up to its first start mark.
    real = [
        np.repeat((each.contexts[:, :-1] != start).all(1), np.diff(each.offsets)) for each in levels
    ]
    counts = (np.minimum(each.seen[r], _HIGHEST_CUT) for each, r in zip(levels, real, strict=True))
    at_least = sum(np.bincount(each, minlength=_HIGHEST_CUT + 1) for each in counts)
    cut = min(int((np.cumsum(np.asarray(at_least)[::-1]) > most).sum()), _HIGHEST_CUT)

    seen, after = np.unique(levels[-1].symbol, return_counts=True)
    arrays = {"seen": seen, "after": after}
    is_longer_kept = np.zeros(0, bool)
    for level, is_real in zip(levels, real, strict=True):
        sizes, weight = np.diff(level.offsets), level.weight
        total, kept = _sums(weight, level.offsets), is_real & (level.seen >= cut)
        taken = _discounts(weight[is_real])[np.minimum(weight[kept], 3)]
        followers = _sums(kept, level.offsets)
        is_kept = followers > 0
        part = {
            "oldest": level.contexts[is_kept, -1],
            "longer": _sums(is_longer_kept, level.longer)[is_kept].astype(np.int32),
            "followers": followers[is_kept].astype(np.int32),
            "seen_log": (4 * np.log2(_sums(level.seen, level.offsets)[is_kept])).astype(np.uint8),
            "symbol": level.symbol[kept],
            "share": (_MOST_MASS * (weight[kept] - taken) / total.repeat(sizes)[kept]).astype("f4"),
        }
        arrays |= {f"{name}{level.contexts.shape[1]}": array for name, array in part.items()}
        is_longer_kept = is_kept
    return arrays


def _discounts(weights: np.ndarray) -> np.ndarray:
    n = np.bincount(np.minimum(weights, 5), minlength=6) + _USUAL_COUNTS
    y = n[1] / (n[1] + 2 * n[2])
    return np.array(
        [0, *(np.clip(k - (k + 1) * y * n[k + 1] / n[k], 0.1, k - 0.02) for k in (1, 2, 3))]
    )


def _sums(values: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    return np.diff(np.append(0, np.cumsum(values))[offsets])


def _runs(rows: np.ndarray) -> np.ndarray:
    """The offsets of the runs of equal rows."""
    begins = np.zeros(len(rows) + 1, bool)
    begins[[0, -1]] = True
    for column in rows.T:
        begins[1:-1] |= column[1:] != column[:-1]
    return np.flatnonzero(begins)


def _shortened(level: _Level, start: int) -> _Level:
    longer = _runs(level.contexts[:, :-1])
    contexts = level.contexts[longer[:-1], :-1]
    offsets, into = np.zeros(len(longer), np.int64), np.empty((3, len(level.symbol)), np.int64)
    totals = np.zeros((start, 2), np.int64)
    _pool(
        level.offsets[longer],
        level.symbol,
        np.ascontiguousarray(level.seen),
        totals,
        offsets,
        into,
    )
    symbol, count, weight = into[:, : offsets[-1]]
    weight = np.where(np.repeat(contexts[:, -1] == start, np.diff(offsets)), count, weight)
    return _Level(contexts, offsets, symbol.astype(np.int32), count.copy(), weight, longer)


@kernel()
def _pool(
    bounds: np.ndarray,
    symbol: np.ndarray,
    count: np.ndarray,
    totals: np.ndarray,
    offsets: np.ndarray,
    into: np.ndarray,
) -> None:
    """For each range: its distinct symbols, their counts, and how often each occurs."""
    size = 0
    for group in range(len(bounds) - 1):
        first, is_sorted = size, True
        for row in range(bounds[group], bounds[group + 1]):
            code = symbol[row]
            if not totals[code, 1]:
                is_sorted &= size == first or into[0, size - 1] < code
                into[0, size] = code
                size += 1
            totals[code, 0] += count[row]
            totals[code, 1] += 1
        if not is_sorted:
            _sort(into[0], first, size)
        for row in range(first, size):
            code = into[0, row]
            into[1, row], into[2, row] = totals[code, 0], totals[code, 1]
            totals[code, 0] = totals[code, 1] = 0
        offsets[group + 1] = size


@kernel()
def _sort(values: np.ndarray, first: int, stop: int) -> None:
    """Shell's. numba's own sort allocates, which shows on millions of tiny ranges."""
    gap = (stop - first) // 3 + 1
    while gap:
        for row in range(first + gap, stop):
            value, place = values[row], row
            while place - gap >= first and values[place - gap] > value:
                values[place] = values[place - gap]
                place -= gap
            values[place] = value
        gap = gap // 3 + 1 if gap > 2 else gap - 1
