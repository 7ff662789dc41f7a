"""Gathering scattered pieces into one for each id and source.

Sorting the rows would touch memory at random several times over. Numbering them through a hash
table and sorting only the distinct ids touches the ids that are active together, and little else.
"""

import numpy as np

from spectrail.jit import kernel
from spectrail.solver.core.episodes import offsets_of
from spectrail.workers.episodes.columns import Columns, concatenated, rows_of
from spectrail.workers.episodes.pieces import Pieces, new_id
from spectrail.workers.episodes.sort import frozen, sort_ids

_KEY, _CHECK, _SOURCE, _EVENTS = range(4)
_AT_ONCE = 1 << 15  # pieces; the table must have room for each to be new, yet fit in the cache
_U = np.uint64
_STIR = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xBF58476D1CE4E5B9)  # SplitMix64's constants


class Grouper:
    def __init__(self) -> None:
        self.weight = 0  # of what was added
        self._parts: list[tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray | None]] = []
        self._events: list[Columns] = []
        self._groups = np.zeros((0, 4), np.int64)
        self._count = 0
        self._slots = np.zeros(1, np.int32)  # a group's number plus one, or zero
        self._rising: list[Pieces] = []  # all that was added, for as long as it comes sorted

    def add(self, pieces: Pieces) -> None:
        self.weight += pieces.weight
        if not self._parts and _follows(pieces, self._rising[-1] if self._rising else None):
            self._rising.append(pieces)
            return
        for each in (*self._rising, pieces):
            self._add(each)
        self._rising = []

    def _add(self, pieces: Pieces) -> None:
        numbers = np.empty(len(pieces), np.int32)
        for first in range(0, len(pieces), _AT_ONCE):
            part = slice(first, first + _AT_ONCE)
            self._make_room(len(numbers[part]))
            ids = pieces.key[part], pieces.check[part], pieces.source[part]
            numbers[part] = self._enter(*ids, pieces.offsets[first : first + _AT_ONCE + 1])
        self._parts.append((numbers, pieces.offsets, pieces.symbols, pieces.order))
        self._events.append(pieces.events)

    def finish(self) -> Pieces:
        """Pieces sorted by id and source, each with its events in order."""
        if self._rising:
            return _end_to_end(self._rising).in_order()
        key, check, source, lengths = self._known()
        ranked = sort_ids(key, check, source)
        offsets = offsets_of(lengths[ranked])
        cursors = np.empty(self._count, np.int64)
        cursors[ranked] = offsets[:-1]
        symbols = np.empty(offsets[-1], np.int32)
        order = None if self._parts[0][3] is None else np.empty(offsets[-1], np.int64)
        events, passed = concatenated(self._events), 0
        rows = np.empty(offsets[-1] if events else 0, np.int64)
        for numbers, bounds, own_symbols, own_order in self._parts:
            places = _places(numbers, bounds, cursors)
            _scatter(frozen(own_symbols), places, symbols)
            if order is not None:
                _scatter(frozen(np.asarray(own_order, np.int64)), places, order)
            if events:
                rows[places] = np.arange(passed, passed := passed + len(places))
        ids = key[ranked], check[ranked], source[ranked]
        return Pieces(*ids, offsets, symbols, order, rows_of(events, rows)).in_order()

    def _make_room(self, more: int) -> None:
        if (room := self._count + more) > len(self._groups):
            key, check, source, lengths = self._known()
            self._groups = np.empty((1 << room.bit_length(), 4), np.int64)
            self._slots, self._count = np.zeros(2 * len(self._groups), np.int32), 0
            self._enter(key, check, source, offsets_of(lengths))

    def _known(self) -> tuple[np.ndarray, ...]:
        key, check, source, lengths = self._groups[: self._count].T.copy()
        return key, check, source.astype(np.int32), lengths

    def _enter(
        self, key: np.ndarray, check: np.ndarray, source: np.ndarray, offsets: np.ndarray
    ) -> np.ndarray:
        """The number of each piece's group."""
        numbers, ids = np.empty(len(key), np.int32), (key, check, source)
        self._count = _number(*ids, offsets, self._slots, self._groups, self._count, numbers)
        return numbers


def _follows(pieces: Pieces, before: Pieces | None) -> bool:
    """Whether the keys rise, from the last piece before, which the first may continue."""
    if not len(pieces) or not (pieces.key[1:] > pieces.key[:-1]).all():
        return False
    first = pieces.key[0], pieces.check[0], pieces.source[0]
    return before is None or first >= (before.key[-1], before.check[-1], before.source[-1])


def _end_to_end(parts: list[Pieces]) -> Pieces:
    """A copy, which may then be sorted in place."""
    key, check, source, lengths, symbols = (
        np.concatenate([getattr(part, name) for part in parts])
        for name in ("key", "check", "source", "lengths", "symbols")
    )
    orders = [part.order for part in parts if part.order is not None]
    order = np.concatenate(orders, dtype=np.int64) if orders else None
    begins = new_id(key, check)
    begins[1:] |= source[1:] != source[:-1]
    offsets = offsets_of(lengths)[np.append(begins, True)]
    events = concatenated([part.events for part in parts])
    return Pieces(key[begins], check[begins], source[begins], offsets, symbols, order, events)


@kernel()
def _number(
    key: np.ndarray,
    check: np.ndarray,
    source: np.ndarray,
    offsets: np.ndarray,
    slots: np.ndarray,
    groups: np.ndarray,
    count: int,
    numbers: np.ndarray,
) -> int:
    """Unsigned indices spare numba's checks for negative ones."""
    mask, one = _U(len(slots) - 1), _U(1)
    for piece in range(len(key)):  # this vectorises
        bits = _U(key[piece] + 31 * check[piece] + (source[piece] << 40)) * _STIR[0]
        numbers[piece] = (bits ^ (bits >> _U(29))) * _STIR[1] >> _U(32) & mask
    for piece in range(len(key)):
        own_key, own_check, own_source = key[piece], check[piece], source[piece]
        slot = _U(numbers[piece])
        while slots[slot]:
            number = _U(slots[slot]) - one
            differs = (groups[number, _KEY] ^ own_key) | (groups[number, _CHECK] ^ own_check)
            if differs | (groups[number, _SOURCE] ^ own_source) == 0:
                break
            slot = (slot + one) & mask
        if not slots[slot]:
            groups[count, _KEY], groups[count, _CHECK] = own_key, own_check
            groups[count, _SOURCE], groups[count, _EVENTS] = own_source, 0
            slots[slot] = count = count + 1
        numbers[piece] = slots[slot] - 1
    for piece in range(len(key)):
        groups[_U(numbers[piece]), _EVENTS] += offsets[piece + 1] - offsets[piece]
    return count


@kernel()
def _places(numbers: np.ndarray, offsets: np.ndarray, cursors: np.ndarray) -> np.ndarray:
    """Where each event goes. Each group's cursor moves past its events."""
    places = np.empty(offsets[-1], np.uint32)
    for piece in range(len(numbers)):
        number, start, stop = _U(numbers[piece]), offsets[piece], offsets[piece + 1]
        place = cursors[number]
        cursors[number] = place + stop - start
        if stop - start == 1:  # as in an interleaved log; the loop is slow to get going
            places[_U(start)] = place
        else:
            for event in range(start, stop):
                places[_U(event)] = place + event - start
    return places


@kernel()
def _scatter(values: np.ndarray, places: np.ndarray, into: np.ndarray) -> None:
    for event in range(len(places)):
        into[places[event]] = values[event]
