"""The tests' features, packed so that they stay in the cache, and the sum of some of their rows.

A feature takes ten bits, so a *panel* of 96 fits in 64 lanes of 16 bits, which is two cache lines.
Each lane has one feature in its low ten bits. The last 32 features are cut in two, and lie in the
top six bits of lanes i and i + 32. Up to 32 features need no packing, and take one line.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

FEATURE_LIMIT = 511  # the largest that ten bits hold with a sign
LINE = 32  # lanes of 16 bits in a cache line
PANEL = 3 * LINE  # features: two whole ones and a third in halves, for each pair of lanes
_RUN = 64  # rows summed in 16 bits: _RUN * FEATURE_LIMIT < 2^15
_LOW_BITS, _HALF_BITS = 10, 5  # a lane's 16 bits hold one whole feature, and half of another
_BIAS = FEATURE_LIMIT + 1  # so that the low bits never borrow from the top ones
_SHORTS, _INTS = (ir.VectorType(ir.IntType(bits), LINE) for bits in (16, 32))
_INDEX = ir.IntType(64)


def as_panels(features: np.ndarray) -> np.ndarray:
    """int16 (panels, tests, lanes), beginning on a pair of cache lines."""
    tests, dim = features.shape
    if dim <= LINE:
        lanes = np.pad(features, ((0, 0), (0, LINE - dim)))[None]
    else:
        count = -(-dim // PANEL)
        padded = np.pad(features, ((0, 0), (0, count * PANEL - dim))).reshape(tests, count, PANEL)
        whole, cut = np.split(padded.swapaxes(0, 1), [2 * LINE], axis=2)
        halves = np.concatenate([cut % (1 << _HALF_BITS), cut >> _HALF_BITS], axis=2)
        lanes = whole + _BIAS + (halves << _LOW_BITS)
    memory = np.empty(lanes.size + 2 * LINE, np.int16)
    aligned = memory[-memory.ctypes.data // 2 % (2 * LINE) :][: lanes.size].reshape(lanes.shape)
    aligned[:] = lanes
    return aligned


def _summing(lines: int, sum_run: Any) -> Any:
    """An intrinsic for rows of so many cache lines, of which `sum_run` adds up to _RUN.

    It sets `total` to the features of rows.reshape(-1, lanes)[base + picks[start:stop]], summed.
    """

    def typed(_: Any, rows: Any, base: Any, picks: Any, start: Any, stop: Any, total: Any) -> Any:
        return types.void(rows, types.int64, picks, types.int64, types.int64, total), emit

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        rows, picks, total = (
            context.make_array(signature.args[i])(context, builder, values[i]).data
            for i in (0, 2, 5)
        )
        base, start, stop = values[1], values[3], values[4]
        rows = builder.gep(rows, [builder.mul(base, _INDEX(lines * LINE))])
        sums = [cgutils.alloca_once_value(builder, _INTS(None)) for _ in range(PANEL // LINE)]
        with cgutils.for_range_slice(builder, start, stop, _INDEX(_RUN)) as (first, _):
            left = builder.sub(stop, first)
            count = builder.select(builder.icmp_signed("<", left, _INDEX(_RUN)), left, _INDEX(_RUN))
            run = sum_run(builder, rows, builder.gep(picks, [first]), count)
            for held, part in zip(sums, run, strict=False):
                _increase(builder, held, builder.sext(part, _INTS))
        for number, held in enumerate(sums):
            builder.store(builder.load(held), _part(builder, total, _INTS, number), align=4)

    return intrinsic(typed)


def _sum_plain_run(builder: Any, rows: Any, picks: Any, count: Any) -> list[Any]:
    held = cgutils.alloca_once_value(builder, _each(0))
    with cgutils.for_range(builder, count) as loop:
        (lanes,) = _load_row(builder, rows, picks, loop.index, lines=1)
        _increase(builder, held, lanes)
    return [builder.load(held)]


def _sum_packed_run(builder: Any, rows: Any, picks: Any, count: Any) -> list[Any]:
    """Three vectors of features. Whole lanes and their top bits are summed, and parted after."""
    wholes = [cgutils.alloca_once_value(builder, _each(0)) for _ in range(2)]
    tops = [cgutils.alloca_once_value(builder, _each(0)) for _ in range(2)]
    with cgutils.for_range(builder, count) as loop:
        for line, lanes in enumerate(_load_row(builder, rows, picks, loop.index, lines=2)):
            _increase(builder, wholes[line], lanes)
            _increase(builder, tops[line], builder.ashr(lanes, _each(_LOW_BITS)))
    counts = builder.insert_element(_each(0), builder.trunc(count, _SHORTS.element), _INDEX(0))
    bias = builder.mul(builder.shuffle_vector(counts, counts, _INTS(None)), _each(_BIAS))
    wholes, tops = ([builder.load(held) for held in each] for each in (wholes, tops))
    # The sums of whole lanes wrap around, but what is left without the top bits is exact.
    low = (
        builder.sub(whole, builder.add(builder.shl(top, _each(_LOW_BITS)), bias))
        for whole, top in zip(wholes, tops, strict=True)
    )
    return [*low, builder.add(tops[0], builder.shl(tops[1], _each(_HALF_BITS)))]


sum_plain_rows = _summing(1, _sum_plain_run)
sum_packed_rows = _summing(2, _sum_packed_run)


def _load_row(builder: Any, rows: Any, picks: Any, index: Any, lines: int) -> list[Any]:
    pick = builder.zext(builder.load(builder.gep(picks, [index])), _INDEX)
    row = builder.gep(rows, [builder.mul(pick, _INDEX(lines * LINE))])
    return [builder.load(_part(builder, row, _SHORTS, line), align=2) for line in range(lines)]


def _each(number: int) -> Any:
    return _SHORTS([number] * LINE)


def _part(builder: Any, array: Any, vector: Any, number: int) -> Any:
    return builder.gep(builder.bitcast(array, vector.as_pointer()), [_INDEX(number)])


def _increase(builder: Any, held: Any, more: Any) -> None:
    builder.store(builder.add(builder.load(held), more), held)
