"""The candidates at each position, and what the ranker sees of them.

The options are CANDIDATES items, then the end, then the *rest*: every other item, by popularity.
"""

from typing import Any, NamedTuple

import numpy as np

from spectrail.jit import kernel
from spectrail.solver.core.network import UNAVAILABLE
from spectrail.solver.core.pasts import Pasts
from spectrail.solver.core.vectors import prefetch
from spectrail.solver.predict.catalogue.items import Items
from spectrail.solver.predict.members.ngrams import NgramModel, NgramTables, longer_context
from spectrail.solver.statistics.item_rows import SHARES, ItemRows

CANDIDATES = 62
END, REST = CANDIDATES, CANDIDATES + 1
HISTORY = 64  # events whose own items are candidates
PAIRED = 20  # and whose rows are read
_FOLLOWERS = 128  # of one n-gram context; the commonest items come first
_AGE_WEIGHTS = (np.arange(1, HISTORY + 1) ** -0.8).astype(np.float32)
_ROW_CELLS = np.maximum(200 // np.arange(1, PAIRED + 1), 24)  # an older event's row is cut shorter
_SLOTS = 4_096 + 16  # no power of two, or the rows of sums would evict each other
_TABLE = 8_192

# A slot's sums: the four kinds of pair and two hops, for the history and for the last item alone;
# n-grams of three and of more; then the counts.
_FAR, _LAST, _TRIGRAM, _LONGER = 4, 5, 10, 11
_PAIRED_WITH, _OWN, _RECENT, _AFTER_ONE, _AFTER_TWO, _SUMS = range(12, 18)
_SCORE = np.array([0.6, 1, 0.2, 0.7, 0.7, 0.3, 0, 0, 0, 0, 1, 2, 0, 0.002, 0.2, 0.2, 0.5], "f4")
FEATURES = 32


class Offered(NamedTuple):
    codes: np.ndarray  # int32 (positions, CANDIDATES); -1 where there are fewer
    inputs: np.ndarray  # float32 (positions, FEATURES, options)
    priors: np.ndarray  # float32 (positions, options)


def offer(items: Items, ngrams: NgramModel, pasts: Pasts, open_ends: bool) -> Offered:
    codes = np.empty((len(pasts), CANDIDATES), np.int32)
    inputs = np.empty((len(pasts), FEATURES, REST + 1), np.float32)
    priors = np.full((len(pasts), REST + 1), UNAVAILABLE, np.float32)
    known = items.near, items.far, items.states, items.traits, ngrams.tables, len(ngrams.after) - 2
    _offer(*known, pasts.text, pasts.at, pasts.depth, codes, inputs, priors)
    if open_ends:
        priors[:, END] = UNAVAILABLE
    return Offered(codes, inputs, priors)


@kernel(forceinline=True)
def _slot(table: np.ndarray, found: np.ndarray, size: Any, code: Any) -> Any:
    """The item's slot, which is `size` if it is new. Whether it is takes no branch.

    A row of the table is a code plus one, or zero, and its slot.
    """
    place = np.uint64(code * 2_654_435_761 >> 11) & np.uint64(_TABLE - 1)
    while min(np.uint32(table[place, 0]), np.uint32(table[place, 0] ^ (code + 1))):
        place = (place + np.uint64(1)) & np.uint64(_TABLE - 1)
    slot = np.uint64(size + (table[place, 1] - size) * (table[place, 0] > 0))
    table[place, 0], table[place, 1], found[0, slot], found[1, slot] = code + 1, slot, code, place
    return slot


@kernel(forceinline=True)
def _log(value: Any) -> np.float32:
    """Within 0.03, from the bits of the float."""
    return np.float32(np.float32(value).view(np.int32) - 1_064_866_805) * np.float32(8.262958e-8)


@kernel(forceinline=True)
def _cells(offsets: np.ndarray, code: Any, most: Any) -> range:
    return range(np.uint64(offsets[code]), np.uint64(min(offsets[code] + most, offsets[code + 1])))


@kernel(fastmath=True)
def _gather(
    near: ItemRows,
    far: ItemRows,
    ngrams: NgramTables,
    counted: int,
    text: np.ndarray,
    at: int,
    depth: int,
    table: np.ndarray,
    found: np.ndarray,
    sums: np.ndarray,
) -> tuple[int, int, int]:
    """Fill the slots. Returns how many there are, the events looked at, and their variety."""
    other, size, length = len(near.offsets) - 2, 0, 0
    while length < min(depth, HISTORY) and text[at - 1 - length] <= other:
        code = text[at - 1 - length]
        if code < other:
            slot = _slot(table, found, size, code)
            size += np.int64(slot) == size
            sums[_OWN, slot] += 1
            sums[_RECENT, slot] = max(sums[_RECENT, slot], _AGE_WEIGHTS[length])
            if length + 1 < depth and text[at - 2 - length] == text[at - 1]:
                sums[_AFTER_ONE, slot] += 1
                sums[_AFTER_TWO, slot] += (
                    length + 2 < depth and text[at - 3 - length] == text[at - 2]
                )
        length += 1
    variety = size
    for age in range(min(length, PAIRED)):
        code, weight = text[at - 1 - age], _AGE_WEIGHTS[age]
        for cell in _cells(near.offsets, code, _ROW_CELLS[age]):
            slot = _slot(table, found, size, near.other[cell])
            size += np.int64(slot) == size
            sums[_PAIRED_WITH, slot] += 1
            for kind in range(_FAR):
                sums[kind, slot] += weight * SHARES[near.shares[cell, kind]]
        for cell in _cells(far.offsets, code, _ROW_CELLS[age] // 2):
            slot = _slot(table, found, size, far.other[cell])
            size += np.int64(slot) == size
            sums[_FAR, slot] += weight * SHARES[far.shares[cell, 0]]
        for kind in range(_LAST if age == 0 else 0):
            for each in range(np.uint64(size)):
                sums[_LAST + kind, each] = sums[kind, each]
    context = 0
    for back in range(1, min(depth, 8) + 1):
        code = text[at - back]
        context = longer_context(
            ngrams, context, counted + 2 if code > other else min(code, counted)
        )
        if not context:
            break
        first = np.int64(ngrams.first_follower[context])
        stop = min(first + _FOLLOWERS, ngrams.first_follower[context + 1]) if back > 1 else first
        for cell in range(first, stop):
            if ngrams.symbol[cell] < counted:
                slot = _slot(table, found, size, ngrams.symbol[cell])
                size += np.int64(slot) == size
                sums[_TRIGRAM if back == 2 else _LONGER, slot] += ngrams.share[cell]
    return size, length, variety


@kernel(fastmath=True)
def _offer(
    near: ItemRows,
    far: ItemRows,
    states: np.ndarray,
    traits: np.ndarray,
    ngrams: NgramTables,
    counted: int,
    text: np.ndarray,
    places: np.ndarray,
    depths: np.ndarray,
    codes: np.ndarray,
    inputs: np.ndarray,
    priors: np.ndarray,
) -> None:
    table = np.zeros((_TABLE, 2), np.int32)
    found = np.empty((2, _SLOTS), np.int32)  # each slot's item, and its place in the table
    sums, scores = np.zeros((_SUMS, _SLOTS), np.float32), np.empty(_SLOTS, np.float32)
    ranks, tally = np.empty(_SLOTS, np.uint32), np.empty(257, np.int32)
    best_slots, other, width = (
        np.empty(REST, np.uint32),
        len(traits) - 1,
        np.uint64(states.shape[1]),
    )
    recent = np.empty((2, width), np.float32)  # the last item's state, and the history's mean
    for position in range(len(places)):
        at, rows = places[position], inputs[position]
        size, length, variety = _gather(
            near, far, ngrams, counted, text, at, depths[position], table, found, sums
        )
        last, total = text[at - 1] if length else other, np.float32(0)
        recent[:] = 0
        for age in range(min(length, PAIRED)):
            total, state = total + _AGE_WEIGHTS[age], states[text[at - 1 - age]]
            for axis in range(width):
                recent[1, axis] += _AGE_WEIGHTS[age] * state[axis]
        for axis in range(width):
            recent[0, axis] = states[last, axis] / np.float32(127 * 127)
            recent[1, axis] /= np.float32(127 * 127) * max(total, np.float32(1))

        slots = np.uint64(size)
        _score(sums, found[0], slots, other, max(total, np.float32(1)), scores, ranks)
        taken = _choose(ranks, slots, tally, best_slots)
        rows[:] = 0
        for option in range(taken):
            code = codes[position, option] = found[0, best_slots[option]]
            prefetch(states, code * states.shape[1])
            prefetch(traits, code * traits.shape[1])
        codes[position, taken:] = -1
        for option in range(taken):
            for column in range(_SUMS):
                rows[column, option] = sums[column, best_slots[option]]
        for column in range(_SUMS):
            inner = np.float32(2000 if column < _PAIRED_WITH else 1)
            outer = np.float32(1 if column < _PAIRED_WITH else 3)
            for option in range(REST + 1):
                value = outer * _log(np.float32(1) + inner * rows[column, option])
                rows[column, option] = value if option < np.int64(taken) else np.float32(0)
            for slot in range(slots):
                sums[column, slot] = 0
        for slot in range(slots):
            table[np.uint64(found[1, slot]), 0] = 0

        mass, best = np.float32(0), np.float32(-10)
        for option in range(taken):
            item, score = np.uint64(codes[position, option]), scores[best_slots[option]]
            to_last = to_mean = np.float32(0)
            for axis in range(width):
                to_last += recent[0, axis] * states[item, axis]
                to_mean += recent[1, axis] * states[item, axis]
            rows[17, option], rows[18, option] = to_last, to_mean
            rows[19, option] = codes[position, option] == last
            rows[20, option], rows[21, option] = traits[item, 1], traits[item, 3]
            rows[22, option] = priors[position, option] = score
            mass, best = mass + np.exp(score), max(best, score)
        rows[23, END] = rows[24, REST] = 1
        priors[position, REST] = scale = _log(mass + np.float32(0.5)) - np.float32(0.5)
        priors[position, END] = scale + traits[last, 2] + 1 if length else scale - 8
        rows[25], rows[26] = _log(1 + length), variety / (length + 1)
        rows[27], rows[28], rows[29] = traits[last, 1], traits[last, 2], traits[last, 3]
        rows[30], rows[31] = scale, best


@kernel(fastmath=True)
def _score(
    sums: np.ndarray,
    codes: np.ndarray,
    size: Any,
    other: int,
    total: Any,
    scores: np.ndarray,
    ranks: np.ndarray,
) -> None:
    """The logarithm of each slot's score, and its grade: 0 is best, and 256 is for no item."""
    for slot in range(size):
        scores[slot] = 1e-7
    for column in range(_SUMS):
        weight, summed = _SCORE[column], sums[column]
        for slot in range(size if weight else np.uint64(0)):
            scores[slot] += weight * summed[slot]
    for slot in range(size):
        scores[slot] = score = _log(scores[slot] / total)
        grade = min(max(np.float32(32) - np.float32(16) * score, np.float32(0)), np.float32(255))
        ranks[slot] = np.int32(grade) if codes[slot] < other else np.int32(256)


@kernel()
def _choose(ranks: np.ndarray, size: Any, tally: np.ndarray, best: np.ndarray) -> Any:
    """List the best slots, by a tally of their grades, since a sort costs more."""
    tally[:] = 0
    for slot in range(size):
        tally[ranks[slot]] += 1
    cut, spare, taken = 0, CANDIDATES, 0
    while cut < 255 and tally[cut] < spare:
        spare -= tally[cut]
        cut += 1
    for slot in range(size):
        is_spared = (ranks[slot] == cut) & (spare > 0)
        best[np.uint64(taken)], spare = slot, spare - is_spared
        taken += (ranks[slot] < cut) | is_spared
    return np.uint64(taken)
