"""Counting pairs and triples of cells, 64 rows to a word.

A column of S states has S *planes* of one bit per row: first "not missing", then one for each of
the states 1 to S - 1. Counts of state 0 follow by subtraction.
"""

from typing import Any

import numpy as np
from numba.extending import intrinsic

from spectrail.jit import kernel
from spectrail.solver.tree.rows import MISSING

_PADDING = MISSING - 1  # fills a short block, and is no state
_WORDS = 128  # to a plane in one block, so that a block's planes stay in the cache


def count(
    codes: np.ndarray, states: np.ndarray, triples: np.ndarray, sign: int, *totals: np.ndarray
) -> None:
    """Add to the `totals`: of each pair of planes (a lower triangle), then of each of `triples`."""
    column = np.repeat(np.arange(len(states)), states)
    state = np.arange(len(column)) - (np.cumsum(states) - states)[column]
    # Columns without gaps share the plane of all rows, in slot 0, and cost nothing to count.
    own = (state > 0) | (codes.max(axis=1) == MISSING)[column]
    slots = np.where(own, np.cumsum(own), 0)
    _count(codes, column[own], state[own].astype(np.uint8), slots, triples, sign, *totals)


@intrinsic
def _popcount(_context: Any, word: Any) -> Any:
    return word(word), lambda _context, builder, _signature, values: builder.ctpop(values[0])


@kernel()
def _pack(cells: np.ndarray, low: np.uint8, high: np.uint8, plane: np.ndarray) -> None:
    """Mark the codes from low to high. Rows are dealt to bits in an order that vectorises."""
    size = len(plane)
    for place in range(size):
        plane[place] = 0
    for bit in range(8):
        part, mark = cells[bit * size : (bit + 1) * size], np.uint8(1 << bit)
        for place in range(size):
            inside = np.uint8(part[place] - low) <= np.uint8(high - low)
            plane[place] |= mark if inside else np.uint8(0)


@kernel()
def _count(
    codes: np.ndarray,
    columns: np.ndarray,
    states: np.ndarray,
    slots: np.ndarray,
    triples: np.ndarray,
    sign: int,
    pair_totals: np.ndarray,
    triple_totals: np.ndarray,
) -> None:
    rows, used = codes.shape[1], len(columns) + 1
    words = min(_WORDS, (rows + 63) // 64)
    packed = np.empty((used, 8 * words), np.uint8)
    planes = packed.view(np.uint64)
    cells = np.empty(64 * words, np.uint8)
    pairs = np.zeros((used, used), np.int64)
    busy = np.empty(len(triples), np.int64)  # the triples that the pairs do not settle
    n_busy = 0
    for t in range(len(triples)):
        if slots[triples[t, 0]] and slots[triples[t, 1]] and slots[triples[t, 2]]:
            busy[n_busy] = t
            n_busy += 1

    for start in range(0, rows, 64 * words):
        size = min(64 * words, rows - start)
        for row in range(len(cells)):
            cells[row] = 0 if row < size else _PADDING
        for slot in range(used):
            state = states[slot - 1] if slot else np.uint8(0)
            if slot == 1 or (slot and columns[slot - 1] != columns[slot - 2]):
                source = codes[columns[slot - 1], start : start + size]
                for row in range(size):
                    cells[row] = source[row]
            _pack(cells, state, state if state else np.uint8(_PADDING - 1), packed[slot])
        for a in range(used):
            for b in range(a + 1):
                both = np.uint64(0)
                for word in range(words):
                    both += _popcount(planes[a, word] & planes[b, word])
                pairs[a, b] += np.int64(both)
        for t in busy[:n_busy]:
            a, b, c = slots[triples[t, 0]], slots[triples[t, 1]], slots[triples[t, 2]]
            three = np.uint64(0)
            for word in range(words):
                three += _popcount(planes[a, word] & planes[b, word] & planes[c, word])
            triple_totals[t] += sign * np.int64(three)

    place = 0
    for p in range(len(slots)):
        for q in range(p + 1):
            pair_totals[place] += sign * pairs[max(slots[p], slots[q]), min(slots[p], slots[q])]
            place += 1
    for t in range(len(triples)):
        a, b, c = slots[triples[t, 0]], slots[triples[t, 1]], slots[triples[t, 2]]
        if not (a and b and c):
            high = max(a, b, c)
            triple_totals[t] += sign * pairs[high, a + b + c - high]
