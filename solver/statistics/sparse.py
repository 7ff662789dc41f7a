"""Adding sparse counts, which are kept sorted by key, and summarising them."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np

from spectrail.jit import kernel
from spectrail.solver.core.statistic import KEY_BITS, Counted

ROW_BITS = 64 - KEY_BITS  # beside half a key, a word has room for a row number of this width
MOST_KEYS = 1 << ROW_BITS  # that can be sorted at once
NOTHING = Counted(*np.zeros((3, 0), np.int64))

GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)  # times 2^64: the increment of SplitMix64

_U = np.uint64
_ROW_MASK = _U(MOST_KEYS - 1)
_CACHED_ROWS = 32_768  # with the sort's copies, these take about 2 MB
_ROWS_FROM_EACH = 1_024  # from each part at a time, so that Python's cost for a part is small


def tallied(high: np.ndarray, low: np.ndarray, count: np.ndarray) -> Counted:
    """The sum of `count` for each distinct key, of at most MOST_KEYS rows in any order."""
    into = np.empty((3, len(count)), np.int64)
    return Counted(*into[:, : _tally_into(into, 0, high, low, count)])


def added(one: Counted, other: Counted, sign: int = 1) -> Counted:
    into = np.empty((3, len(one) + len(other)), np.int64)  # what stays untouched takes no memory
    return Counted(*into[:, : _merge(*_as_int64(one), *_as_int64(other), sign, into)])


def summed(parts: Sequence[Counted]) -> Counted:
    """The sum of any number of parts.

    Merging in pairs passes over every key log2(parts) times. So many parts are instead cut into
    ranges of keys that fit in the cache, and each range is sorted once.
    """
    parts = sorted(filter(len, parts), key=len)
    total_rows = sum(map(len, parts))
    if len(parts) < 2:
        return Counted(*_as_int64(parts[0])) if parts else NOTHING
    if len(parts) == 2 or 2 * len(parts[-1]) > total_rows:  # one pass is enough for the largest
        return added(parts[-1], summed(parts[:-1]))
    rows = min(max(_CACHED_ROWS, _ROWS_FROM_EACH * len(parts)), MOST_KEYS // 2)
    stride = max(rows // (4 * len(parts)), 1)  # so that a range is at most a quarter too large
    edges = quantiles_of([keys_of(part[::stride]) for part in parts], total_rows // rows + 1)
    bounds = [[0, *rows_below(part.high, part.low, edges).tolist(), len(part)] for part in parts]
    into, size = np.empty((3, total_rows), np.int64), 0
    for starts, stops in pairwise(zip(*bounds, strict=True)):
        ranges = list(zip(parts, map(slice, starts, stops), strict=True))
        high = np.concatenate([part.high[own] for part, own in ranges])
        low = np.concatenate([part.low[own] for part, own in ranges])
        count = np.concatenate([part.count[own] for part, own in ranges], dtype=np.int64)
        size = _tally_into(into, size, high, low, count)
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
        part = part if sign > 0 else negated(part)
        while self._parts and len(self._parts[-1]) <= 2 * len(part):
            part = added(self._parts.pop(), part)
        self._parts.append(part)

    def take(self) -> Counted:
        """The sum so far, which then starts again from nothing."""
        parts, self._parts = self._parts, []
        return summed(parts)


def negated(counted: Counted) -> Counted:
    return Counted(counted.high, counted.low, np.negative(counted.count, dtype=np.int64))


def keys_of(counted: Counted) -> np.ndarray:
    """int64 (keys, 2): the two halves of each key."""
    return np.column_stack([counted.high, counted.low])


def quantiles_of(keys: Sequence[np.ndarray], ranges: int) -> np.ndarray:
    """Distinct edges that cut all these (keys, 2) into at most so many ranges of equal size."""
    every = np.concatenate(keys)
    order = np.lexsort((every[:, 1], every[:, 0]))
    ranges = min(ranges, len(every))
    return np.unique(every[order[np.arange(1, ranges) * len(every) // max(ranges, 1)]], axis=0)


def rows_below(high: np.ndarray, low: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """For each of the (edges, 2), how many of the sorted keys are lower."""
    return _rows_below(*map(np.ascontiguousarray, (high, low, edges)))


def summary_of(counted: Counted, one_in: int) -> tuple[int, Counted]:
    """A 64-bit fingerprint, and the *landmarks*: one key in so many, picked by its hash.

        fingerprint = the sum over the keys of count * hash(key), modulo 2^64

    Both are linear in the counts. So those of a sum follow from those of its parts, and are the
    same however the sum was cut up.
    """
    is_landmark = np.empty(len(counted), bool)
    fingerprint = _fingerprint(*_as_int64(counted), _U(2**64 - 1) // _U(one_in), is_landmark)
    return int(fingerprint), counted[np.flatnonzero(is_landmark)]


def sorted_with_rows(halves: np.ndarray, words: np.ndarray) -> np.ndarray:
    """Fill `words` with (half a key, its row), sorted. They may be the same array.

    NumPy sorts plain words with vector instructions, several times as fast as it finds an order.
    """
    _attach_rows(halves, words)
    words.sort()
    return words


def _as_int64(counted: Counted) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One type for the kernels, so that each is compiled once."""
    columns = counted.high, counted.low, counted.count
    high, low, count = (np.ascontiguousarray(column, np.int64) for column in columns)
    return high, low, count


def _tally_into(
    into: np.ndarray, size: int, high: np.ndarray, low: np.ndarray, count: np.ndarray
) -> int:
    """Append the sorted sums to the first `size` columns of `into`, and give its new size."""
    words, row_bits = np.empty(len(count), np.uint64), (len(count) - 1).bit_length()
    if not _packed(high, low, row_bits, words):
        # A radix sort of two digits: the rows keep the second sort stable.
        rows = np.bitwise_and(sorted_with_rows(low, words), _ROW_MASK, out=words).view(np.int64)
        high, low, count, row_bits = high[rows], low[rows], count[rows], ROW_BITS
        _attach_rows(high, words)
    words.sort()
    return _append_sums(words, row_bits, high, low, count, into, size)


@kernel()
def mix(bits: np.uint64) -> np.uint64:
    """SplitMix64's output function, which scatters the integers evenly."""
    bits = (bits ^ bits >> _U(30)) * _U(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> _U(27)) * _U(0x94D049BB133111EB)
    return bits ^ bits >> _U(31)


@kernel()
def _attach_rows(halves: np.ndarray, words: np.ndarray) -> None:
    for row in range(len(halves)):
        words[row] = _U(halves[row]) << _U(ROW_BITS) | _U(row)


@kernel()
def _packed(high: np.ndarray, low: np.ndarray, row_bits: int, words: np.ndarray) -> bool:
    """Fill `words` with (key, row), if the bits in which the keys differ leave room for the row."""
    in_high = in_low = _U(0)
    for row in range(len(high)):
        in_high, in_low = in_high | _U(high[row] ^ high[0]), in_low | _U(low[row] ^ low[0])
    unused = low_bits = _U(0)
    while in_low and not in_low >> unused & _U(1):
        unused += _U(1)
    while in_low >> (unused + low_bits):
        low_bits += _U(1)
    if in_high >> (_U(64 - max(row_bits, 1)) - low_bits):
        return False
    for row in range(len(high)):
        key = _U(high[row]) << low_bits | (_U(low[row]) & in_low) >> unused
        words[row] = key << _U(row_bits) | _U(row)
    return True


@kernel()
def _append_sums(
    words: np.ndarray,
    row_bits: int,
    highs: np.ndarray,
    low: np.ndarray,
    count: np.ndarray,
    into: np.ndarray,
    size: int,
) -> int:
    """Each row overwrites the last sum or starts a new one, with no branch to guess wrongly."""
    last_high = last_low = np.int64(-1)
    total, place = np.int64(0), _U(size)
    for word in words:
        row = word & _U((1 << row_bits) - 1)
        high = highs[row]
        is_new = (high != last_high) | (low[row] != last_low)
        place += _U(is_new & (total != 0))  # a sum of zero is overwritten
        total = total * (1 - is_new) + count[row]
        last_high, last_low = high, low[row]
        into[0, place], into[1, place], into[2, place] = last_high, last_low, total
    return int(np.int64(place)) + int(total != 0)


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
    one = other = size = _U(0)
    while one < len(count) and other < len(other_count):
        # Negative if this part's key is the lower, and zero if the keys are equal.
        ahead = 2 * (high[one] - other_high[other]) + np.sign(low[one] - other_low[other])
        # All ones for a part whose key is taken. A branch would be guessed wrongly half the time.
        takes_one, takes_other = (ahead - 1) >> 63, (-ahead - 1) >> 63
        into[0, size] = high[one] & takes_one | other_high[other] & takes_other
        into[1, size] = low[one] & takes_one | other_low[other] & takes_other
        total = (count[one] & takes_one) + (sign * other_count[other] & takes_other)
        into[2, size] = total
        one, other, size = one + _U(-takes_one), other + _U(-takes_other), size + _U(total != 0)
    for row in range(one, len(count)):
        into[0, size], into[1, size], into[2, size] = high[row], low[row], count[row]
        size += _U(1)
    for row in range(other, len(other_count)):
        into[0, size], into[1, size] = other_high[row], other_low[row]
        into[2, size] = sign * other_count[row]
        size += _U(1)
    return int(np.int64(size))


@kernel()
def _rows_below(high: np.ndarray, low: np.ndarray, edges: np.ndarray) -> np.ndarray:
    found = np.empty(len(edges), np.int64)
    for edge in range(len(edges)):
        first, stop = 0, len(high)
        while first < stop:
            middle = (first + stop) // 2
            if (high[middle], low[middle]) < (edges[edge, 0], edges[edge, 1]):
                first = middle + 1
            else:
                stop = middle
        found[edge] = first
    return found


@kernel()
def _fingerprint(
    high: np.ndarray, low: np.ndarray, count: np.ndarray, below: np.uint64, is_landmark: np.ndarray
) -> np.uint64:
    total = _U(0)
    for row in range(len(count)):
        hashed = mix(mix(_U(high[row]) + GOLDEN_RATIO) + _U(low[row]))
        total += (hashed | _U(1)) * _U(count[row])  # odd, so that no count is multiplied away
        is_landmark[row] = hashed <= below
    return total
