"""A numba type for a few floats that live in vector registers, written in portable LLVM IR.

Our kernels work on rows of 8 to 128 numbers. Numba's own vectoriser guards each loop with overlap
checks, leaves up to 31 numbers to a scalar tail, and keeps a running sum in memory. At those
lengths that costs more than the work.

A vector has `+`, `*`, `/`, `total`, `dot` and `exceeding`. It is read and written in two ways:

- `load_at`, `store_at` and `splat` take VECTOR numbers from anywhere in a row of any length.
- `load`, `store` and `spread` take a whole *line* of LANES numbers, one for each row or option.

No index is checked.
"""

import operator
from collections.abc import Iterable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

VECTOR = 8  # floats in one AVX2 register; LLVM splits them where registers are narrower
LANES = 8 * VECTOR  # in a line: eight independent sums hide the latency of a multiply-add
MOST_SUMS = 12 * VECTOR  # twelve of AVX2's sixteen registers, which leaves four to work with

_FLAGS = ("contract",)  # lets a * b + c become one instruction


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(name=f"spectrail.Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, kind.lanes))


def _element(context: Any, builder: Any, signature: Any, values: Any, step: int = 1) -> Any:
    """The address of array.flat[index * step], where those are the first two arguments."""
    array = context.make_array(signature.args[0])(context, builder, values[0])
    return builder.gep(array.data, [builder.mul(values[1], values[1].type(step))])


def _pick(builder: Any, vector: Any, places: Iterable[int]) -> Any:
    order = list(places)
    return builder.shuffle_vector(vector, vector, ir.VectorType(cgutils.int32_t, len(order))(order))


def _loading(array: Any, lanes: int, step: int) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = context.get_value_type(signature.return_type).as_pointer()
        address = _element(context, builder, signature, values, step)
        return builder.load(builder.bitcast(address, pointer), align=4)

    return Vector(array.dtype, lanes)(array, types.int64), emit


def _storing(array: Any, lanes: int, step: int) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _element(context, builder, signature, values, step)
        builder.store(values[2], builder.bitcast(address, values[2].type.as_pointer()), align=4)

    return types.void(array, types.int64, Vector(array.dtype, lanes)), emit


def _repeat_last_argument(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    zeros = context.get_value_type(signature.return_type)(None)
    first = builder.insert_element(zeros, values[-1], cgutils.int32_t(0))
    return _pick(builder, first, [0] * signature.return_type.lanes)


def _sum_of_register(builder: Any, register: Any) -> Any:
    for half in (4, 2, 1):
        low, high = (_pick(builder, register, range(at, at + half)) for at in (0, half))
        register = builder.fadd(low, high)
    return builder.extract_element(register, cgutils.int32_t(0))


@intrinsic
def load_at(_context: Any, array: Any, _index: Any) -> Any:
    """array.flat[index : index + VECTOR], of a C-ordered array."""
    return _loading(array, VECTOR, 1) if array.layout == "C" else None


@intrinsic
def store_at(_context: Any, array: Any, _index: Any, _value: Any) -> Any:
    return _storing(array, VECTOR, 1) if array.layout == "C" else None


@intrinsic
def splat(_context: Any, _number: Any) -> Any:
    """The number VECTOR times, in single precision."""
    return Vector(types.float32, VECTOR)(types.float32), _repeat_last_argument


@intrinsic
def load(_context: Any, array: Any, _line: Any) -> Any:
    """A line of a contiguous array of shape (lines, LANES)."""
    return _loading(array, LANES, LANES)


@intrinsic
def store(_context: Any, array: Any, _line: Any, _value: Any) -> Any:
    return _storing(array, LANES, LANES)


@intrinsic
def spread(_context: Any, array: Any, _number: Any) -> Any:
    """The number LANES times, in the array's precision."""
    return Vector(array.dtype, LANES)(array, array.dtype), _repeat_last_argument


@intrinsic
def total(_context: Any, vector: Any) -> Any:
    """The sum of VECTOR numbers."""

    def emit(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return _sum_of_register(builder, values[0])

    return (vector.dtype(vector), emit) if vector.lanes == VECTOR else None


@intrinsic
def dot(_context: Any, first: Any, _second: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        sums = None
        for start in range(0, first.lanes, VECTOR):
            parts = (_pick(builder, value, range(start, start + VECTOR)) for value in values)
            product = builder.fmul(*parts, flags=_FLAGS)
            sums = product if sums is None else builder.fadd(sums, product, flags=_FLAGS)
        return _sum_of_register(builder, sums)

    return first.dtype(first, first), emit


@intrinsic
def exceeding(_context: Any, first: Any, _second: Any) -> Any:
    """A bit for each lane in which the first is greater."""

    def emit(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered(">", *values), ir.IntType(first.lanes))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(first, first), emit


def _prefetching(to_write: bool) -> Any:
    """A hint that array.flat[index] will soon be used. It never faults."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = builder.bitcast(_element(context, builder, signature, values), cgutils.voidptr_t)
        word = cgutils.int32_t
        kind = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
        hint = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
        builder.call(hint, [address, word(int(to_write)), word(3), word(1)])  # keep near, data

    def typed(_context: Any, array: Any, _index: Any) -> Any:
        return types.void(array, types.int64), emit

    return intrinsic(typed)


prefetch = _prefetching(to_write=False)
prefetch_to_write = _prefetching(to_write=True)  # which takes the line from the other cores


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
                for number, running in enumerate(totals):
                    part = builder.load(vector_at(row, number, stored), align=4)
                    part = builder.fmul(factor, builder.fpext(part, kind), flags=_FLAGS)
                    builder.store(builder.fadd(builder.load(running), part, flags=_FLAGS), running)
            for number, running in enumerate(totals):
                builder.store(builder.load(running), vector_at(sums, number, kind), align=4)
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
        if isinstance(first, Vector) and first == second:
            return lambda first, second: apply(first, second)
        return None


_define(operator.add, "fadd")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
