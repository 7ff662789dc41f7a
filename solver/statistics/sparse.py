"""Making and adding sparse counts."""

from collections.abc import Iterable

import numpy as np

from spectrail.jit import kernel
from spectrail.solver.core.statistic import KEY_BITS, Counted

SHARD_KEYS = 1_500_000  # when the basis is chosen; a log may grow eightfold under it
MOST_SHARDS = 1_024  # each is a task and an array, so more cost more than they spread
_ROW_BITS = 64 - KEY_BITS
MOST_KEYS = 1 << _ROW_BITS  # that `tallied` takes at once
_U = np.uint64
_ROW_MASK = _U(MOST_KEYS - 1)
NOTHING = Counted(*np.zeros((3, 0), np.int64))


def tallied(high: np.ndarray, low: np.ndarray, count: np.ndarray) -> Counted:
    """The sum of `count` for each distinct key."""
    # Two plain sorts of (half a key, row) are several times as fast as one indirect sort.
    for is_high in (False, True) if low.any() else (True,):
        rows = _with_rows(high if is_high else low, np.empty(len(high), np.uint64))
        rows.sort()
        rows = np.bitwise_and(rows, _ROW_MASK, out=rows).view(np.int64)
        high, low, count = high[rows], low[rows], count[rows]
    return added(Counted(high, low, count), NOTHING)


def occurrences(high: np.ndarray, low: np.ndarray) -> Counted:
    """How often each key occurs. Both halves are overwritten.

    With no weights to carry along, the keys themselves are sorted, each packed into one word.
    """
    used = int(np.bitwise_or.reduce(low))
    shift = max((used & -used).bit_length() - 1, 0)
    width, words, highs = used.bit_length() - shift, high.view(np.uint64), None
    if int(high.max(initial=0)).bit_length() + width > 64:  # a high half's rank stands in for it
        _with_rows(high, words).sort()
        highs = _pack_ranks(words, low, shift, width)
    else:
        np.left_shift(high, width, out=high)
        high |= np.right_shift(low, shift, out=low)
    words.sort()
    counted = Counted(*_runs(words, shift, width))
    return counted if highs is None else Counted(highs[counted.high], counted.low, counted.count)


def added(one: Counted, other: Counted, sign: int = 1) -> Counted:
    into = np.empty((3, len(one) + len(other)), np.int64)  # what stays untouched takes no memory
    size = _merge(one.high, one.low, one.count, other.high, other.low, other.count, sign, into)
    return Counted(*into[:, :size])


class Accumulator:
    """A running sum. Parts are merged when of like size, so each count moves only a few times."""

    def __init__(self, parts: Iterable[Counted] = ()) -> None:
        self._parts: list[Counted] = []
        for part in parts:
            self.add(part)

    def __len__(self) -> int:
        return sum(map(len, self._parts))

    def add(self, part: Counted, sign: int = 1) -> None:
        part = part if sign > 0 else Counted(part.high, part.low, -part.count)
        while self._parts and len(self._parts[-1]) <= 2 * len(part):
            part = added(self._parts.pop(), part)
        self._parts.append(part)

    def take(self) -> Counted:
        total = self._parts.pop() if self._parts else NOTHING
        while self._parts:
            total = added(self._parts.pop(), total)
        return total


def edges_for(owners: np.ndarray, shards: int) -> list[int]:
    """Values that cut sorted `owners` into about equal parts, and part no equal ones."""
    cuts = np.unique(owners[np.arange(1, shards) * len(owners) // shards] if len(owners) else [])
    return cuts[cuts > 0].tolist()


@kernel()
def _with_rows(halves: np.ndarray, words: np.ndarray) -> np.ndarray:
    for row in range(len(halves)):
        words[row] = _U(halves[row]) << _U(_ROW_BITS) | _U(row)
    return words


@kernel()
def _pack_ranks(words: np.ndarray, low: np.ndarray, shift: int, width: int) -> np.ndarray:
    """Turn sorted (high, row) into (rank of high, low), and give the high of each rank."""
    highs, ranks, last = np.empty(len(words), np.int64), 0, np.int64(-1)
    for place in range(len(words)):
        high, row = np.int64(words[place] >> _U(_ROW_BITS)), words[place] & _ROW_MASK
        ranks += high != last
        highs[_U(ranks - 1)] = last = high
        words[place] = _U(ranks - 1) << _U(width) | _U(low[row] >> shift)
    return highs


@kernel()
def _runs(words: np.ndarray, shift: int, width: int) -> np.ndarray:
    """The two halves and the length of each run of equal words."""
    size = min(len(words), 1)
    for place in range(1, len(words)):
        size += words[_U(place)] != words[_U(place - 1)]
    runs, run, length = np.empty((3, size), np.int64), 0, 0
    for place in range(len(words)):
        word = words[place]
        is_new = word != words[_U(max(place - 1, 0))]
        run, length = run + is_new, length * (1 - is_new) + 1
        runs[0, _U(run)], runs[2, _U(run)] = word >> _U(width), length
        runs[1, _U(run)] = (word & (_U(1) << _U(width)) - _U(1)) << _U(shift)
    return runs


@kernel()
def _merge(
    high: np.ndarray,
    low: np.ndarray,
    count: np.ndarray,
    other_high: np.ndarray,
    other_low: np.ndarray,
    other_count: np.ndarray,
    sign: int,
    into: np.ndarray,
) -> int:
    """A key may repeat in the first part only if the other is empty."""
    one = other = size = _U(0)
    while one < len(count) and other < len(other_count):
        # Masks, since a branch on which key is lower would be guessed wrongly half of the time.
        ahead = 2 * (high[one] - other_high[other]) + np.sign(low[one] - other_low[other])
        own, others = ahead - 1 >> 63, -ahead - 1 >> 63
        into[0, size] = high[one] & own | other_high[other] & others
        into[1, size] = low[one] & own | other_low[other] & others
        into[2, size] = value = (count[one] & own) + (sign * other_count[other] & others)
        one, other, size = one + _U(-own), other + _U(-others), size + _U(value != 0)
    filled = _append(high[one:], low[one:], count[one:], 1, into, int(np.int64(size)))
    return _append(other_high[other:], other_low[other:], other_count[other:], sign, into, filled)


@kernel()
def _append(
    high: np.ndarray, low: np.ndarray, count: np.ndarray, sign: int, into: np.ndarray, size: int
) -> int:
    for row in range(len(count)):
        value = sign * count[row]
        if size and into[0, size - 1] == high[row] and into[1, size - 1] == low[row]:
            size -= 1
            value += into[2, size]
        into[0, size], into[1, size], into[2, size] = high[row], low[row], value
        size += value != 0
    return size
