"""Counting pairs and triples of cells, one bit to a row.

A column of S states has S *planes* of one bit per row: first "not missing", then one for each of
the states 1 to S - 1. Counts of state 0 follow by subtraction.
"""

from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from spectrail.jit import kernel
from spectrail.solver.core.rows import MISSING

_PADDING = MISSING - 1  # fills a short block, and is no state
_VECTORS = 31  # of 32 bytes, to a plane in one block; their bits sum within a byte
_BYTES = 32 * _VECTORS  # of a plane in one block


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
def _common_bits(_context: Any, planes: Any, slots: Any) -> Any:
    """How many bits are set in all of these planes.

    Carry-save adders fold the 31 vectors into five, so that only those need a popcount.
    """

    def emit(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        vector, wide = (ir.VectorType(ir.IntType(bits), 32) for bits in (8, 16))
        data = context.make_array(planes)(context, builder, values[0]).data
        starts = [
            builder.gep(
                builder.bitcast(data, vector.as_pointer()), [builder.mul(s, s.type(_VECTORS))]
            )
            for s in cgutils.unpack_tuple(builder, values[1])
        ]
        digits: list[list[Any]] = [[] for _ in range(_VECTORS.bit_length())]
        for place in map(cgutils.int32_t, range(_VECTORS)):
            loaded = (builder.load(builder.gep(start, [place]), align=1) for start in starts)
            digits[0].append(reduce(builder.and_, loaded))
            for digit, higher in pairwise(digits):
                if len(digit) == 3:
                    a, b, c = digit
                    odd = builder.xor(a, b)
                    digit[:] = [builder.xor(odd, c)]
                    higher.append(builder.or_(builder.and_(a, b), builder.and_(odd, c)))

        def call(name: str, result: Any, value: Any) -> Any:
            kind = ir.FunctionType(result, [value.type])
            return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [value])

        total = vector(None)
        for (digit,) in reversed(digits):
            total = builder.add(builder.add(total, total), call("llvm.ctpop.v32i8", vector, digit))
        total = call("llvm.vector.reduce.add.v32i16", ir.IntType(16), builder.zext(total, wide))
        return builder.zext(total, ir.IntType(64))

    return types.int64(planes, slots), emit


@kernel()
def _pack(cells: np.ndarray, low: np.uint8, high: np.uint8, plane: np.ndarray) -> None:
    """Mark the codes from low to high. Rows are dealt to bits in an order that vectorises."""
    for place in range(_BYTES):
        byte = np.uint8(0)
        for bit in range(8):
            inside = np.uint8(cells[bit * _BYTES + place] - low) <= np.uint8(high - low)
            byte = np.uint8(byte | (np.uint8(1 << bit) if inside else np.uint8(0)))
        plane[place] = byte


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
    planes = np.empty((used, _BYTES), np.uint8)
    cells = np.empty(8 * _BYTES, np.uint8)
    pairs = np.zeros((used, used), np.int64)
    busy = np.empty(len(triples), np.int64)  # the triples that the pairs do not settle
    n_busy = 0
    for t in range(len(triples)):
        if slots[triples[t, 0]] and slots[triples[t, 1]] and slots[triples[t, 2]]:
            busy[n_busy] = t
            n_busy += 1

    for start in range(0, rows, len(cells)):
        size = min(len(cells), rows - start)
        for row in range(len(cells)):
            cells[row] = 0 if row < size else _PADDING
        for slot in range(used):
            state = states[slot - 1] if slot else np.uint8(0)
            if slot == 1 or (slot and columns[slot - 1] != columns[slot - 2]):
                source = codes[columns[slot - 1], start : start + size]
                for row in range(size):
                    cells[row] = source[row]
            _pack(cells, state, state if state else np.uint8(_PADDING - 1), planes[slot])
        for a in range(used):
            for b in range(a + 1):
                pairs[a, b] += _common_bits(planes, (np.int64(a), np.int64(b)))
        for t in busy[:n_busy]:
            three = slots[triples[t, 0]], slots[triples[t, 1]], slots[triples[t, 2]]
            triple_totals[t] += sign * _common_bits(planes, three)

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
