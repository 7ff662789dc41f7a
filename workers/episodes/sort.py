"""Stable sorts and copies for events that lie in ranges."""

from collections.abc import Iterator

import numpy as np

from spectrail.jit import kernel
from spectrail.solver.core.episodes import offsets_of, spread

_INSERTION_UP_TO = 128  # items in one range. Longer ones go to NumPy, whose fixed cost they repay


def sort_ids(key: np.ndarray, check: np.ndarray, source: np.ndarray) -> np.ndarray:
    """The stable order by key, then check, then source."""
    if not len(key):
        return np.zeros(0, np.int64)
    # A plain sort of (the key's top bits, position) is several times as fast as an argsort.
    place_bits = len(key).bit_length()
    lowest = int(key.min())
    dropped = max((int(key.max()) - lowest).bit_length() + place_bits - 64, 0)
    packed = _pack(key, lowest, np.uint64(dropped), np.uint64(place_bits))
    packed.sort()
    order, unsettled = _unpack(packed, np.uint64(place_bits), key, check, source)
    if unsettled.any():
        tops = packed >> np.uint64(place_bits)
        tied = np.unique(tops[unsettled])
        starts = np.searchsorted(tops, tied)
        places = spread(starts, np.searchsorted(tops, tied, side="right") - starts)
        rows = order[places]
        order[places] = rows[np.lexsort((source[rows], check[rows], key[rows]))]
    return order


@kernel()
def _pack(key: np.ndarray, lowest: int, dropped: np.uint64, place_bits: np.uint64) -> np.ndarray:
    packed = np.empty(len(key), np.uint64)
    for row in range(len(key)):
        packed[row] = (np.uint64(key[row] - lowest) >> dropped << place_bits) | np.uint64(row)
    return packed


@kernel()
def _unpack(
    packed: np.ndarray,
    place_bits: np.uint64,
    key: np.ndarray,
    check: np.ndarray,
    source: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The order, and where it is still wrong because the top bits tie."""
    order, unsettled = np.empty(len(packed), np.int64), np.zeros(len(packed), np.bool_)
    mask = (np.uint64(1) << place_bits) - np.uint64(1)
    for place in range(len(packed)):
        order[place] = packed[place] & mask
    for place in range(1, len(packed)):
        if (packed[place] ^ packed[place - 1]) <= mask:
            a, b = order[place - 1], order[place]
            later = (check[a] > check[b]) | ((check[a] == check[b]) & (source[a] > source[b]))
            unsettled[place] = (key[a] > key[b]) | ((key[a] == key[b]) & later)
    return order, unsettled


def sort_ranges(offsets: np.ndarray, order: np.ndarray, symbols: np.ndarray) -> None:
    """Sort each range's events by `order`, in place and stably."""
    long = np.flatnonzero(_sort_short_ranges(offsets, order, symbols))
    if len(long):
        lengths = offsets[long + 1] - offsets[long]
        places = spread(offsets[long], lengths)
        rows = places[np.lexsort((order[places], np.repeat(long, lengths)))]
        order[places], symbols[places] = order[rows], symbols[rows]


@kernel()
def _sort_short_ranges(offsets: np.ndarray, order: np.ndarray, symbols: np.ndarray) -> np.ndarray:
    left = np.zeros(len(offsets) - 1, np.bool_)
    for each in range(len(left)):
        start, stop = offsets[each], offsets[each + 1]
        for row in range(start + 1, stop):
            value, symbol, place = order[row], symbols[row], row
            if order[row - 1] > value:
                if stop - start > _INSERTION_UP_TO:
                    left[each] = True
                    break
                while place > start and order[place - 1] > value:
                    order[place], symbols[place] = order[place - 1], symbols[place - 1]
                    place -= 1
                order[place], symbols[place] = value, symbol
    return left


def firsts_in_ranges(offsets: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    """A mask of the evenly spread values that have not come before in their range."""
    owner = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
    key = hashes + owner * 0x2545F4914F6CDD1D  # so that ids which restart in each range do not tie
    order = sort_ids(key, owner, np.zeros(len(key), np.int32))
    is_first = np.ones(len(key), bool)
    is_first[order[1:]] = (np.diff(key[order]) != 0) | (np.diff(owner[order]) != 0)
    return is_first


def take_ranges(values: np.ndarray, starts: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """The ranges that begin at `starts`, laid end to end at `offsets`."""
    taken = np.empty(offsets[-1], values.dtype)
    copy_ranges(frozen(values), starts, taken, offsets[:-1], np.diff(offsets))
    return taken


@kernel()
def copy_ranges(
    values: np.ndarray, starts: np.ndarray, into: np.ndarray, at: np.ndarray, lengths: np.ndarray
) -> None:
    for each in range(len(starts)):
        source, target = np.uint64(starts[each]), np.uint64(at[each])
        for step in range(np.uint64(lengths[each])):
            into[target + step] = values[source + step]


def stalls(offsets: np.ndarray, order: np.ndarray, symbols: np.ndarray) -> tuple[bool, np.ndarray]:
    """Whether the order falls within any range, and the events that repeat the one before."""
    if _rises(offsets, frozen(order)):
        return False, np.zeros(0, np.int64)
    stalled = np.append(order[1:] <= order[:-1], False)
    stalled[offsets[1:] - 1] = False
    rows = np.flatnonzero(stalled)
    repeats = (order[rows] == order[rows + 1]) & (symbols[rows] == symbols[rows + 1])
    return bool((order[rows] > order[rows + 1]).any()), rows[repeats] + 1


@kernel()
def _rises(offsets: np.ndarray, order: np.ndarray) -> bool:
    count = 0
    later = order[1:]
    for row in range(len(later)):  # one straight pass, which vectorises
        count += later[row] <= order[row]
    for each in range(1, len(offsets) - 1):
        row = offsets[each]
        if offsets[each - 1] < row < len(order):
            count -= order[row] <= order[row - 1]
    return count == 0


def same_ranges(
    values: np.ndarray, a: np.ndarray, b: np.ndarray, lengths: np.ndarray
) -> np.ndarray:
    """Whether each range at `a` equals the one at `b`."""
    differing = offsets_of(values[spread(a, lengths)] != values[spread(b, lengths)])
    return np.diff(differing[offsets_of(lengths)]) == 0


def frozen(values: np.ndarray) -> np.ndarray:
    """A read-only view, so that a kernel compiles once for Arrow's buffers and for our own."""
    view = np.ascontiguousarray(values).view()
    view.flags.writeable = False
    return view


def portions(offsets: np.ndarray, most: int) -> Iterator[tuple[int, int]]:
    """The first and the stop of whole ranges with up to `most` items, or of one with more."""
    first = 0
    while first < len(offsets) - 1:
        stop = max(int(offsets.searchsorted(offsets[first] + most, "right")) - 1, first + 1)
        yield first, stop
        first = stop
