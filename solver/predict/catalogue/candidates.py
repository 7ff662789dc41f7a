"""The candidates at each position, and what the ranker sees of them.

This is the first stage of the usual two: retrieve cheaply, then rank. Each item that the history's
events point to gets a *slot*, in which sums of evidence gather. Its retrieval score is

    log(Σ_k w_k sum_k / Σ_age a_age),    a_age = (1 + age)^-0.8

and the best CANDIDATES go on to the ranker, which adds its output to that score. The options are
those items, then the end, then the *rest*: every other item, by popularity.

A stored ranker was fitted to the numbers here, so they are part of the format.
"""

from typing import Any, NamedTuple

import numpy as np

from spectrail.jit import kernel
from spectrail.solver.core.network import UNAVAILABLE
from spectrail.solver.core.pasts import Pasts
from spectrail.solver.core.vectors import prefetch
from spectrail.solver.predict.catalogue.items import LOG_COUNT, LOG_END_RATE, LOG_REPEAT_RATE, Items
from spectrail.solver.predict.members.ngrams import NgramModel, NgramTables, longer_context
from spectrail.solver.statistics.item_rows import KIND_WEIGHTS, SHARES, ItemRows

CANDIDATES = 62  # with the end and the rest, they fill the 64 lanes of the ranker's vectors
END, REST = CANDIDATES, CANDIDATES + 1
HISTORY = 64  # events whose own items are candidates
PAIRED = 20  # and whose rows are read
_FOLLOWERS = 128  # of one n-gram context; the commonest items come first
_LONGEST_CONTEXT = 8  # events that are looked up in the n-gram model, at most
_AGE_WEIGHTS = (np.arange(1, HISTORY + 1) ** -0.8).astype(np.float32)
_ROW_CELLS = np.maximum(200 // np.arange(1, PAIRED + 1), 24)  # an older event's row is cut shorter
_SLOTS = 4_096 + 16  # no power of two, or the rows of sums would evict each other
_TABLE = 8_192  # places in the hash table of slots, which is then at most half full

# The ranker's features, in the order of its inputs. The first are a slot's sums.
# The item's share in the history's rows, weighted by age: of each kind of pair, and two hops away.
_NEXT, _LATER, _PREVIOUS, _EARLIER, _TWO_HOPS = range(5)
_OF_LAST = 5  # those five again, in the last item's rows alone
_TRIGRAM, _LONGER_NGRAMS = 10, 11  # its n-gram shares after the last two events, and after more
_PAIRED_WITH = 12  # how many events of the history have it in their rows
_REPEATS, _RECENCY = 13, 14  # how often the history has it, and the age weight of the last time
_AFTER_ONE, _AFTER_TWO = 15, 16  # how often it followed the last event there, and the last two
_SUMS = 17  # how many those are
# Of the item.
_COSINE_TO_LAST, _COSINE_TO_HISTORY, _IS_LAST, _LOG_COUNT, _LOG_REPEAT_RATE, _SCORE = range(17, 23)
_IS_END, _IS_REST = 23, 24  # mark the two options that are no item
# Of the position, and so alike for all its options.
_LOG_LENGTH, _DISTINCT_SHARE = 25, 26  # of the history
_LAST_LOG_COUNT, _LAST_LOG_END_RATE, _LAST_LOG_REPEAT_RATE = range(27, 30)  # of its last item
_LOG_MASS, _BEST_SCORE = 30, 31  # of the candidates
FEATURES = 32  # how many there are in all

# The w of the retrieval score. They only choose the candidates and give the ranker its start, so
# they are set and not fitted. The sums that are not named have none.
_WEIGHTS = np.zeros(_SUMS, np.float32)
_WEIGHTS[[_NEXT, _LATER, _PREVIOUS, _EARLIER]] = KIND_WEIGHTS
_WEIGHTS[[_TWO_HOPS, _OF_LAST + _NEXT]] = 0.7, 0.3
_WEIGHTS[[_TRIGRAM, _LONGER_NGRAMS]] = 1, 2
_WEIGHTS[[_REPEATS, _RECENCY, _AFTER_ONE, _AFTER_TWO]] = 0.002, 0.2, 0.2, 0.5

# The ranker sees a share as log(1 + 2000 x) and a count as 3 log(1 + x), so both run from 0 to 10.
_SHARE_SCALE, _COUNT_SCALE = 2000, 3
_NO_ITEM = 256  # the grade of a slot that holds other; an item's is from 0, the best, to 255


class Offered(NamedTuple):
    codes: np.ndarray  # int32 (positions, CANDIDATES); -1 where there are fewer
    inputs: np.ndarray  # float32 (positions, FEATURES, options)
    priors: np.ndarray  # float32 (positions, options)


def offer(items: Items, ngrams: NgramModel, pasts: Pasts, open_ends: bool) -> Offered:
    codes = np.empty((len(pasts), CANDIDATES), np.int32)
    inputs = np.empty((len(pasts), FEATURES, REST + 1), np.float32)
    priors = np.full((len(pasts), REST + 1), UNAVAILABLE, np.float32)
    known = (
        items.near,
        items.far,
        items.states,
        items.features,
        ngrams.tables,
        len(ngrams.after) - 2,
    )
    _offer(*known, pasts.text, pasts.at, pasts.depth, codes, inputs, priors)
    if open_ends:
        priors[:, END] = UNAVAILABLE
    return Offered(codes, inputs, priors)


@kernel(forceinline=True)
def _slot(table: np.ndarray, found: np.ndarray, size: Any, code: Any) -> Any:
    """The item's slot, which is `size` if it is new. Whether it is takes no branch.

    A row of the table is a code plus one, or zero, and its slot.
    """
    place = np.uint64(code * 2_654_435_761 >> 11) & np.uint64(_TABLE - 1)  # Knuth's multiplier
    while min(np.uint32(table[place, 0]), np.uint32(table[place, 0] ^ (code + 1))):
        place = (place + np.uint64(1)) & np.uint64(_TABLE - 1)
    slot = np.uint64(size + (table[place, 1] - size) * (table[place, 0] > 0))
    table[place, 0], table[place, 1], found[0, slot], found[1, slot] = code + 1, slot, code, place
    return slot


@kernel(forceinline=True)
def _log(value: Any) -> np.float32:
    """To within a few hundredths, from the bits of the float: Schraudolph's (1999), inverted."""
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
    """Fill the slots. Returns their number, the events looked at, and the distinct ones."""
    other, size, length = len(near.offsets) - 2, 0, 0
    while length < min(depth, HISTORY) and text[at - 1 - length] <= other:
        code = text[at - 1 - length]
        if code < other:
            slot = _slot(table, found, size, code)
            size += np.int64(slot) == size
            sums[_REPEATS, slot] += 1
            sums[_RECENCY, slot] = max(sums[_RECENCY, slot], _AGE_WEIGHTS[length])
            if length + 1 < depth and text[at - 2 - length] == text[at - 1]:
                sums[_AFTER_ONE, slot] += 1
                sums[_AFTER_TWO, slot] += (
                    length + 2 < depth and text[at - 3 - length] == text[at - 2]
                )
        length += 1
    distinct = size
    for age in range(min(length, PAIRED)):
        code, weight = text[at - 1 - age], _AGE_WEIGHTS[age]
        for cell in _cells(near.offsets, code, _ROW_CELLS[age]):
            slot = _slot(table, found, size, near.other[cell])
            size += np.int64(slot) == size
            sums[_PAIRED_WITH, slot] += 1
            for kind in range(_TWO_HOPS):
                sums[kind, slot] += weight * SHARES[near.shares[cell, kind]]
        for cell in _cells(far.offsets, code, _ROW_CELLS[age] // 2):
            slot = _slot(table, found, size, far.other[cell])
            size += np.int64(slot) == size
            sums[_TWO_HOPS, slot] += weight * SHARES[far.shares[cell, 0]]
        for kind in range(_OF_LAST if age == 0 else 0):
            for each in range(np.uint64(size)):
                sums[_OF_LAST + kind, each] = sums[kind, each]
    context = 0
    for back in range(1, min(depth, _LONGEST_CONTEXT) + 1):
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
                sums[_TRIGRAM if back == 2 else _LONGER_NGRAMS, slot] += ngrams.share[cell]
    return size, length, distinct


@kernel(fastmath=True)
def _offer(
    near: ItemRows,
    far: ItemRows,
    states: np.ndarray,
    item_features: np.ndarray,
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
    ranks, tally = np.empty(_SLOTS, np.uint32), np.empty(_NO_ITEM + 1, np.int32)
    best_slots, other, width = (
        np.empty(REST, np.uint32),
        len(item_features) - 1,
        np.uint64(states.shape[1]),
    )
    recent = np.empty((2, width), np.float32)  # the last item's state, and the history's mean
    for position in range(len(places)):
        at, rows = places[position], inputs[position]
        size, length, distinct = _gather(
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
            prefetch(item_features, code * item_features.shape[1])
        codes[position, taken:] = -1
        for option in range(taken):
            for column in range(_SUMS):
                rows[column, option] = sums[column, best_slots[option]]
        for column in range(_SUMS):
            inner = np.float32(_SHARE_SCALE if column < _PAIRED_WITH else 1)
            outer = np.float32(1 if column < _PAIRED_WITH else _COUNT_SCALE)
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
            rows[_COSINE_TO_LAST, option], rows[_COSINE_TO_HISTORY, option] = to_last, to_mean
            rows[_IS_LAST, option] = codes[position, option] == last
            rows[_LOG_COUNT, option] = item_features[item, LOG_COUNT]
            rows[_LOG_REPEAT_RATE, option] = item_features[item, LOG_REPEAT_RATE]
            rows[_SCORE, option] = priors[position, option] = score
            mass, best = mass + np.exp(score), max(best, score)
        rows[_IS_END, END] = rows[_IS_REST, REST] = 1
        # The end and the rest start level with the candidates' mass, and the ranker moves them.
        priors[position, REST] = scale = _log(mass + np.float32(0.5)) - np.float32(0.5)
        priors[position, END] = (
            scale + item_features[last, LOG_END_RATE] + 1 if length else scale - 8
        )
        rows[_LOG_LENGTH], rows[_DISTINCT_SHARE] = _log(1 + length), distinct / (length + 1)
        rows[_LAST_LOG_COUNT] = item_features[last, LOG_COUNT]
        rows[_LAST_LOG_END_RATE] = item_features[last, LOG_END_RATE]
        rows[_LAST_LOG_REPEAT_RATE] = item_features[last, LOG_REPEAT_RATE]
        rows[_LOG_MASS], rows[_BEST_SCORE] = scale, best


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
    """Each slot's retrieval score, and its grade: sixteenths of a nat below a score of two."""
    for slot in range(size):
        scores[slot] = 1e-7
    for column in range(_SUMS):
        weight, summed = _WEIGHTS[column], sums[column]
        for slot in range(size if weight else np.uint64(0)):
            scores[slot] += weight * summed[slot]
    for slot in range(size):
        scores[slot] = score = _log(scores[slot] / total)
        grade = min(max(np.float32(32) - np.float32(16) * score, np.float32(0)), np.float32(255))
        ranks[slot] = np.int32(grade) if codes[slot] < other else np.int32(_NO_ITEM)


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
