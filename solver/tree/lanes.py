"""A numba type for 64 float32 numbers, one to a row, that lives in vector registers.

Left to itself the compiler keeps a running sum over rows in memory, which makes EM's small
matrix products several times slower.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 64

_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_FLAGS = ("contract",)


class LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="spectrail.Lanes")


@register_model(LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


_lanes = LanesType()


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, values[0])
    return builder.gep(builder.bitcast(array.data, _VECTOR.as_pointer()), [values[1]])


def _pick(builder: Any, vector: Any, places: Any) -> Any:
    mask = ir.Constant(ir.VectorType(ir.IntType(32), len(places)), list(places))
    return builder.shuffle_vector(vector, vector, mask)


@intrinsic
def load(_context: Any, array: Any, _line: Any) -> Any:
    """A line of a contiguous float32 array of shape (lines, LANES)."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values), align=4)

    return _lanes(array, types.int64), emit


@intrinsic
def store(_context: Any, array: Any, _line: Any, _value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, signature, values), align=4)

    return types.void(array, types.int64, _lanes), emit


@intrinsic
def spread(_context: Any, _number: Any) -> Any:
    """The number in every lane."""

    def emit(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        first = builder.insert_element(_VECTOR(None), values[0], cgutils.int32_t(0))
        return _pick(builder, first, [0] * LANES)

    return _lanes(types.float32), emit


@intrinsic
def dot(_context: Any, _first: Any, _second: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        total = None
        for start in range(0, LANES, 8):
            parts = (_pick(builder, value, range(start, start + 8)) for value in values)
            product = builder.fmul(*parts, flags=_FLAGS)
            total = product if total is None else builder.fadd(total, product, flags=_FLAGS)
        for half in (4, 2, 1):
            low, high = (_pick(builder, total, range(at, at + half)) for at in (0, half))
            total = builder.fadd(low, high)
        return builder.extract_element(total, cgutils.int32_t(0))

    return types.float32(_lanes, _lanes), emit


def _define(symbol: Any, instruction: str) -> None:
    @intrinsic
    def apply(_context: Any, _first: Any, _second: Any) -> Any:
        def emit(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
            return getattr(builder, instruction)(*values, flags=_FLAGS)

        return _lanes(_lanes, _lanes), emit

    @overload(symbol)
    def _choose(first, second):  # type: ignore[no-untyped-def]  # numba compares the signatures
        if first == second == _lanes:
            return lambda first, second: apply(first, second)
        return None


_define(operator.add, "fadd")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
