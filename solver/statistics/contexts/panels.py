"""The tests' features, packed so that they stay in the cache, and the sum of some of their rows.

A feature takes ten bits, so a *panel* of 96 fits in 64 lanes of 16 bits, which is two cache lines.
Each lane has one feature in its low ten bits. The last 32 features are cut in two, and lie in the
top six bits of lanes i and i + 32.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

FEATURE_LIMIT = 511
PANEL = 96
_RUN = 64  # rows summed in 16 bits: _RUN * FEATURE_LIMIT < 2^15
_LANES, _LOW_BITS, _HALF_BITS = 64, 10, 5
_LINE = _LANES // 2
_BIAS = FEATURE_LIMIT + 1  # so that the low bits never borrow from the top ones
_SHORTS, _INTS = (ir.VectorType(ir.IntType(bits), _LINE) for bits in (16, 32))
_INDEX = ir.IntType(64)


def as_panels(features: np.ndarray) -> np.ndarray:
    """int16 (panels, tests, 64)."""
    tests, dim = features.shape
    count = max(1, -(-dim // PANEL))
    padded = np.pad(features, ((0, 0), (0, count * PANEL - dim))).reshape(tests, count, PANEL)
    low, cut = np.split(padded.swapaxes(0, 1), [_LANES], axis=2)
    top = np.concatenate([cut % (1 << _HALF_BITS), cut >> _HALF_BITS], axis=2)
    memory = np.empty(low.size + _LANES, np.int16)
    aligned = memory[-memory.ctypes.data // 2 % _LANES :][: low.size].reshape(low.shape)
    return np.add(low + _BIAS, top << _LOW_BITS, out=aligned)


@intrinsic
def sum_rows(_: Any, rows: Any, base: Any, picks: Any, start: Any, stop: Any, total: Any) -> Any:
    """total[:] = the features of rows.reshape(-1, 64)[base + picks[start:stop]], summed."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        rows, picks, total = (
            context.make_array(signature.args[i])(context, builder, values[i]).data
            for i in (0, 2, 5)
        )
        rows = builder.gep(rows, [builder.mul(values[1], _INDEX(_LANES))])
        sums = [cgutils.alloca_once_value(builder, _INTS(None)) for _ in range(PANEL // _LINE)]
        with cgutils.for_range_slice(builder, *values[3:5], _INDEX(_RUN)) as (first, _):
            left = builder.sub(values[4], first)
            count = builder.select(builder.icmp_signed("<", left, _INDEX(_RUN)), left, _INDEX(_RUN))
            run = _sum_run(builder, rows, builder.gep(picks, [first]), count)
            for held, part in zip(sums, run, strict=True):
                _increase(builder, held, builder.sext(part, _INTS))
        for number, held in enumerate(sums):
            builder.store(builder.load(held), _part(builder, total, _INTS, number), align=4)

    return types.void(rows, types.int64, picks, types.int64, types.int64, total), emit


def _sum_run(builder: Any, rows: Any, picks: Any, count: Any) -> list[Any]:
    """The sum of up to _RUN rows, as three vectors of features."""
    wholes, tops = ([cgutils.alloca_once_value(builder, _each(0)) for _ in "ab"] for _ in "ab")
    with cgutils.for_range(builder, count) as loop:
        pick = builder.zext(builder.load(builder.gep(picks, [loop.index])), _INDEX)
        row = builder.gep(rows, [builder.mul(pick, _INDEX(_LANES))])
        for line in range(2):
            lanes = builder.load(_part(builder, row, _SHORTS, line), align=2)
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


def _each(number: int) -> Any:
    return _SHORTS([number] * _LINE)


def _part(builder: Any, array: Any, vector: Any, number: int) -> Any:
    return builder.gep(builder.bitcast(array, vector.as_pointer()), [_INDEX(number)])


def _increase(builder: Any, held: Any, more: Any) -> None:
    builder.store(builder.add(builder.load(held), more), held)
