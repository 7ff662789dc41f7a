"""Add (context, test) pairs to the sketch's table.

The table is too large for the cache, so pairs wait in a *bin* for each 256 contexts. A full bin is
sorted by context within the cache, and each row is then touched once for all its pairs.

No counter overflows below 10^13 events. A position adds at most FEATURE_LIMIT < 2^9 to a cell, so
int64 holds 2^54 > 10^16 positions: 10^13 events, and a thousand episodes for each of them. The
bound covers sums over contexts too, since a position adds to one row only. On the way, one bin's
features are summed in int32, and it holds fewer than 2^22 pairs.
"""

import numpy as np

from spectrail.jit import kernel
from spectrail.solver.core.vectors import prefetch_to_write
from spectrail.solver.statistics.contexts.panels import LINE, PANEL, sum_packed_rows, sum_plain_rows

_BIN_BITS = 8  # so that the ends of all bins, about 128, stay in the first cache
_ROOM = 1 << 23  # pairs, in all bins: 32 MB
_LARGEST_BIN = 1 << 16  # pairs, which are then sorted within a core's own cache
_BLOCK = 2_048  # pairs placed before the bins are checked
_U = np.uint64


class Bins:
    """The table lacks the pairs that are still waiting, until `flush`."""

    def __init__(self, table: np.ndarray, panels: np.ndarray, sign: int) -> None:
        self._target = table, panels, sign
        self._pairs = self._starts = self._stops = np.zeros(0, np.uint32)
        self._added = self._full = 0

    def add(self, contexts: np.ndarray, tests: np.ndarray) -> None:
        """Each pair adds 1 to its context's column 0, and its test's features from column 2."""
        self._added += len(contexts)
        self._make_room()
        placed, bins = 0, (self._pairs, self._starts, self._stops)
        while placed < len(contexts):
            placed += _place(contexts[placed:], tests[placed:], *bins, self._full)
            if (self._stops - self._starts).max() >= self._full:
                self._empty(self._full * 2 // 3)  # several, while the features are in the cache

    def flush(self) -> None:
        self._empty(1)

    def _make_room(self) -> None:
        """Bins grow with what is added, since clearing fresh memory would dwarf a small sum."""
        count = (len(self._target[0]) >> _BIN_BITS) + 1
        most = min(_ROOM // count, _LARGEST_BIN) // 32 * 32
        wanted = 32 * (self._added // count + 1)
        if self._full < min(most, wanted // 4):
            self.flush()
            self._full = min(most, wanted)
            size = self._full + _BLOCK + 16  # an odd number of cache lines, to spread the ends
            self._pairs = np.empty(count * size, np.uint32)
            self._starts = np.arange(count, dtype=np.uint32) * np.uint32(size)
            self._stops = self._starts.copy()

    def _empty(self, least: int) -> None:
        _empty_bins(self._pairs, self._starts, self._stops, least, *self._target)


@kernel()
def _place(
    contexts: np.ndarray,
    tests: np.ndarray,
    pairs: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    full: int,
) -> int:
    """Returns how many it placed before a bin was full.

    A pair is one word: the context within its bin, above the 16 bits of the test.
    """
    block, first, fullest = np.empty(_BLOCK, np.uint32), 0, np.uint32(0)
    while first < len(contexts) and fullest < full:
        count = min(_BLOCK, len(contexts) - first)
        for i in range(count):  # apart, since this vectorises
            block[i] = (contexts[_U(first + i)] & (1 << _BIN_BITS) - 1) << 16 | tests[_U(first + i)]
        for i in range(count):
            number = _U(contexts[_U(first + i)]) >> _U(_BIN_BITS)
            slot = _U(stops[number])
            pairs[slot], stops[number] = block[i], slot + _U(1)
            prefetch_to_write(pairs, slot + _U(32))
        for each in range(len(stops)):
            fullest = max(fullest, np.uint32(stops[each] - starts[each]))
        first += count
    return first


@kernel()
def _empty_bins(
    pairs: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    least: int,
    table: np.ndarray,
    panels: np.ndarray,
    sign: int,
) -> None:
    for number in range(len(stops)):
        if stops[number] >= starts[number] + least:
            bounds, tests = _by_context(pairs[starts[number] : stops[number]])
            _add_groups(table[number << _BIN_BITS :], panels, bounds, tests, sign)
            stops[number] = starts[number]


@kernel()
def _by_context(pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A counting sort that leaves context c's tests in tests[bounds[c] : bounds[c + 1]]."""
    bounds, tests = np.zeros((1 << _BIN_BITS) + 2, np.uint32), np.empty(len(pairs), np.uint16)
    for i in range(len(pairs)):
        bounds[(_U(pairs[i]) >> _U(16)) + _U(2)] += 1
    for context in range(1, len(bounds)):
        bounds[context] += bounds[context - 1]
    for i in range(len(pairs)):
        pair = _U(pairs[i])
        cursor = (pair >> _U(16)) + _U(1)
        slot = _U(bounds[cursor])
        tests[slot], bounds[cursor] = pair, slot + _U(1)
    return bounds, tests


@kernel()
def _add_groups(
    rows: np.ndarray, panels: np.ndarray, bounds: np.ndarray, tests: np.ndarray, sign: int
) -> None:
    width, total = rows.shape[1], np.empty(PANEL, np.int32)
    for context in range(1 << _BIN_BITS):
        start, stop = np.int64(bounds[context]), np.int64(bounds[context + 1])
        if start == stop:
            continue
        for cell in range((context + 1) * width, (context + 2) * width, 8):
            prefetch_to_write(rows, cell)
        for panel in range(len(panels)):
            if panels.shape[2] == LINE:
                sum_plain_rows(panels, 0, tests, start, stop, total)
            else:
                sum_packed_rows(panels, panel * panels.shape[1], tests, start, stop, total)
            column = 2 + panel * PANEL
            for j in range(min(PANEL, width - column)):
                rows[context, _U(column + j)] += np.int32(sign * total[j])
        rows[context, 0] += sign * (stop - start)
