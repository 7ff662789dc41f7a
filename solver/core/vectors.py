"""A numba type for 64 floats, one to a row or an option, that lives in vector registers.

Left to itself the compiler keeps a running sum in memory, which makes small
matrix products several times slower.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 64

VECTOR = 8  # floats in one register
MOST_SUMS = 12 * VECTOR  # as many as leave registers to work with

_FLAGS = ("contract",)


class Lanes(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(name=f"spectrail.Lanes({dtype})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, LANES))


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, values[0])
    vector = context.get_value_type(Lanes(signature.args[0].dtype))
    return builder.gep(builder.bitcast(array.data, vector.as_pointer()), [values[1]])


def _pick(builder: Any, vector: Any, places: Any) -> Any:
    mask = ir.Constant(ir.VectorType(ir.IntType(32), len(places)), list(places))
    return builder.shuffle_vector(vector, vector, mask)


@intrinsic
def load(_context: Any, array: Any, _line: Any) -> Any:
    """A line of a contiguous array of shape (lines, LANES)."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values), align=4)

    return Lanes(array.dtype)(array, types.int64), emit


@intrinsic
def store(_context: Any, array: Any, _line: Any, _value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, signature, values), align=4)

    return types.void(array, types.int64, Lanes(array.dtype)), emit


@intrinsic
def spread(_context: Any, array: Any, _number: Any) -> Any:
    """The number in every lane, in the array's precision."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        zeros = context.get_value_type(signature.return_type)(None)
        first = builder.insert_element(zeros, values[1], cgutils.int32_t(0))
        return _pick(builder, first, [0] * LANES)

    return Lanes(array.dtype)(array, array.dtype), emit


@intrinsic
def dot(_context: Any, first: Any, _second: Any) -> Any:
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

    return first.dtype(first, first), emit


@intrinsic
def sum_rows(
    _context: Any, by: Any, _rows: Any, flat: Any, _at: Any, _step: Any, out: Any, _width: Any
) -> Any:
    """out[:width] = the weighted sum of the rows that begin at flat[at::step], in one pass.

    The width is MOST_SUMS at most, and is rounded up to whole vectors: both arrays need that room.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        factors, matrix, sums = (
            context.make_array(signature.args[n])(context, builder, values[n]).data
            for n in (0, 2, 5)
        )
        _, rows, _, at, step, _, width = values
        done = builder.append_basic_block()
        vectors = builder.udiv(builder.add(width, width.type(VECTOR - 1)), width.type(VECTOR))
        switch = builder.switch(vectors, done)
        kind, stored = (ir.VectorType(context.get_value_type(a.dtype), VECTOR) for a in (out, flat))

        def vector_at(first: Any, number: int, of: Any) -> Any:
            return builder.gep(builder.bitcast(first, of.as_pointer()), [width.type(number)])

        for count in range(1, MOST_SUMS // VECTOR + 1):
            switch.add_case(count, case := builder.append_basic_block())
            builder.position_at_end(case)
            totals = [cgutils.alloca_once_value(builder, kind(None)) for _ in range(count)]
            with cgutils.for_range(builder, rows) as loop:
                factor = builder.load(builder.gep(factors, [loop.index]))
                factor = builder.insert_element(kind(None), factor, cgutils.int32_t(0))
                factor = _pick(builder, factor, [0] * VECTOR)
                row = builder.gep(matrix, [builder.add(at, builder.mul(loop.index, step))])
                for number, total in enumerate(totals):
                    part = builder.load(vector_at(row, number, stored), align=4)
                    part = builder.fmul(factor, builder.fpext(part, kind), flags=_FLAGS)
                    builder.store(builder.fadd(builder.load(total), part, flags=_FLAGS), total)
            for number, total in enumerate(totals):
                builder.store(builder.load(total), vector_at(sums, number, kind), align=4)
            builder.branch(done)
        builder.position_at_end(done)

    index = types.int64
    return types.void(by, index, flat, index, index, out, index), emit


def _define(symbol: Any, instruction: str) -> None:
    @intrinsic
    def apply(_context: Any, first: Any, _second: Any) -> Any:
        def emit(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
            return getattr(builder, instruction)(*values, flags=_FLAGS)

        return first(first, first), emit

    @overload(symbol)
    def _choose(first, second):  # type: ignore[no-untyped-def]  # numba compares the signatures
        if isinstance(first, Lanes) and first == second:
            return lambda first, second: apply(first, second)
        return None


_define(operator.add, "fadd")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
