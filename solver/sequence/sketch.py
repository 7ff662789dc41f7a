"""Add a batch's (context, test) pairs to the sketch's table.

No counter overflows below 10^13 events. A position adds at most FEATURE_LIMIT < 2^12 to a cell,
so int64 holds 2^51 > 2 * 10^15 positions: 10^13 events, and 200 episodes for each of them. The
bound covers sums over contexts too, since a position adds to one row only.
"""

import numpy as np

from spectrail.jit import kernel

FEATURE_LIMIT = 4095  # eight features add up within int16
_FLUSH_EVERY = 1 << 19  # and this many within int32
_SORT_FROM = 0.25  # positions per context; below it, sorting costs more than it saves


def accumulate(
    table: np.ndarray, features: np.ndarray, contexts: np.ndarray, tests: np.ndarray, sign: int
) -> None:
    """For each position, add 1 to its context's column 0, and its test's features from column 2."""
    if len(contexts) < _SORT_FROM * len(table):
        _add_each(table, features, contexts, tests, sign)
        return
    bounds = np.zeros(len(table) + 2, np.uint64)
    grouped = np.empty(len(tests), np.uint16)
    _group(contexts, tests, bounds, grouped)
    _add_groups(table, features, bounds, grouped, sign, np.zeros(features.shape[1], np.int32))


@kernel()
def _add_each(
    table: np.ndarray, features: np.ndarray, contexts: np.ndarray, tests: np.ndarray, sign: int
) -> None:
    for position in range(len(contexts)):
        row, feature = table[contexts[position]], features[tests[position]]
        row[0] += sign
        for column in range(len(feature)):
            row[column + 2] += sign * feature[column]


@kernel()
def _group(
    contexts: np.ndarray, tests: np.ndarray, bounds: np.ndarray, grouped: np.ndarray
) -> None:
    """A counting sort that leaves context c's tests in grouped[bounds[c] : bounds[c + 1]]."""
    one = np.uint64(1)
    counts, cursors = bounds[2:], bounds[1:]
    for position in range(len(contexts)):
        counts[contexts[position]] += one
    for context in range(1, len(bounds)):
        bounds[context] += bounds[context - 1]
    for position in range(len(contexts)):
        context = contexts[position]
        cursor = cursors[context]
        cursors[context] = cursor + one
        grouped[cursor] = tests[position]


@kernel()
def _add_groups(
    table: np.ndarray,
    features: np.ndarray,
    bounds: np.ndarray,
    grouped: np.ndarray,
    sign: int,
    total: np.ndarray,
) -> None:
    dim = features.shape[1]
    for context in range(len(table)):
        start, stop = np.int64(bounds[context]), np.int64(bounds[context + 1])
        while start < stop:
            end = min(stop, start + _FLUSH_EVERY)
            table[context, 0] += sign * (end - start)
            while start + 8 <= end:
                a, b = grouped[start], grouped[start + 1]
                c, d = grouped[start + 2], grouped[start + 3]
                e, f = grouped[start + 4], grouped[start + 5]
                g, h = grouped[start + 6], grouped[start + 7]
                for j in range(dim):
                    low = features[a, j] + features[b, j] + features[c, j] + features[d, j]
                    high = features[e, j] + features[f, j] + features[g, j] + features[h, j]
                    total[j] += np.int16(low + high)
                start += 8
            while start < end:
                a = grouped[start]
                for j in range(dim):
                    total[j] += features[a, j]
                start += 1
            for j in range(dim):
                table[context, j + 2] += sign * total[j]
                total[j] = 0
