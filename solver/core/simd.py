"""Steps of the sketch and of EM that numba cannot express, written in portable LLVM IR.

EM works on rows of 8 to 128 numbers. Numba's own vectoriser guards each loop with overlap checks
and leaves up to 31 numbers to a scalar tail, which at those lengths costs more than the work.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANES = 8  # floats in a vector
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_INDEX = ir.IntType(32)


class _Vector(types.Type):
    pass


vector = _Vector("float32x8")


@register_model(_Vector)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


def _data(context: Any, builder: Any, signature: Any, arguments: Any, which: int) -> Any:
    return context.make_array(signature.args[which])(context, builder, arguments[which]).data


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = _data(context, builder, signature, arguments, 0)
    return builder.bitcast(builder.gep(data, [arguments[1]]), _VECTOR.as_pointer())


def _is_dense(array: Any) -> bool:
    return array.dtype == types.float32 and array.layout == "C"


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """Eight numbers from a flat index into a C-ordered float32 array. Nothing is checked."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=4)

    return (vector(array, types.intp), emit) if _is_dense(array) else None


@intrinsic
def store(_: Any, array: Any, index: Any, values: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=4)

    return (types.void(array, types.intp, vector), emit) if _is_dense(array) else None


@intrinsic
def splat(_: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(_VECTOR(ir.Undefined), arguments[0], _INDEX(0))
        return _shuffle(builder, first, [0] * LANES)

    return vector(types.float32), emit


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        product = builder.fmul(arguments[0], arguments[1], flags=("contract",))
        return builder.fadd(product, arguments[2], flags=("contract",))

    return vector(vector, vector, vector), emit


@intrinsic
def total(_: Any, values: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sums = arguments[0]
        for half in (4, 2, 1):
            sums = builder.fadd(sums, _shuffle(builder, sums, [i ^ half for i in range(LANES)]))
        return builder.extract_element(sums, _INDEX(0))

    return types.float32(vector), emit


@intrinsic
def exceeding(_: Any, a: Any, b: Any) -> Any:
    """A bit for each lane in which the first is greater."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered(">", *arguments), ir.IntType(LANES))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(vector, vector), emit


def _shuffle(builder: Any, values: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(values, values, ir.VectorType(_INDEX, LANES)(order))


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Hint that array.flat[index] will soon be written. It never faults."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = builder.gep(_data(context, builder, signature, values, 0), [values[1]])
        address, word = builder.bitcast(address, cgutils.voidptr_t), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
        hint = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
        builder.call(hint, [address, word(1), word(3), word(1)])  # to write, keep near, data

    return types.void(array, types.int64), emit
