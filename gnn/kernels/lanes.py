"""Vectors of float32 for Numba. A sum held in one stays in registers, which no plain loop achieves.

Arrays hold float32, float16 as int16, or bfloat16 as uint16. Indices count flat, and are not checked.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

_FLOAT, _WORD = ir.FloatType(), ir.IntType(32)


class Lanes(types.Type):
    def __init__(self, count: int) -> None:
        self.count = count
        super().__init__(f"Lanes({count})")


@register_model(Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(_FLOAT, lanes.count))


def _all(kind: Any, count: int, value: float) -> Any:
    return ir.Constant(ir.VectorType(kind, count), [value] * count)


def _pointer(context: Any, builder: Any, array_type: Any, array: Any, index: Any, count: int) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    vector = ir.VectorType(context.get_data_type(array_type.dtype), count)
    return builder.bitcast(builder.gep(data, [index]), vector.as_pointer())


@intrinsic(prefer_literal=True)
def zeros(typing_context: Any, count: Any) -> Any:
    """`count` must be a constant."""
    return Lanes(count.literal_value)(count), lambda *_: _all(_FLOAT, count.literal_value, 0.0)


@intrinsic
def length(typing_context: Any, vector: Any) -> Any:
    return types.int64(vector), lambda *_: ir.IntType(64)(vector.count)


@intrinsic
def load(typing_context: Any, like: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        count = like.count
        pointer = _pointer(context, builder, array, args[1], args[2], count)
        value, floats = builder.load(pointer, align=2), ir.VectorType(_FLOAT, count)
        if array.dtype == types.int16:
            return builder.fpext(builder.bitcast(value, ir.VectorType(ir.HalfType(), count)), floats)
        if array.dtype == types.uint16:
            value = builder.shl(builder.zext(value, ir.VectorType(_WORD, count)), _all(_WORD, count, 16))
        return builder.bitcast(value, floats)

    return like(like, array, types.int64), generate


@intrinsic
def store(typing_context: Any, array: Any, index: Any, vector: Any) -> Any:
    """As float32 or bfloat16."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        count, value = vector.count, args[2]
        if array.dtype == types.uint16:  # to the nearest, and ties to even
            bits, sixteen = builder.bitcast(value, ir.VectorType(_WORD, count)), _all(_WORD, count, 16)
            odd = builder.and_(builder.lshr(bits, sixteen), _all(_WORD, count, 1))
            bits = builder.lshr(builder.add(builder.add(bits, _all(_WORD, count, 0x7FFF)), odd), sixteen)
            value = builder.trunc(bits, ir.VectorType(ir.IntType(16), count))
        builder.store(value, _pointer(context, builder, array, args[0], args[1], count), align=2)
        return context.get_dummy_value()

    return types.void(array, types.int64, vector), generate


@intrinsic
def filled(typing_context: Any, like: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = builder.insert_element(args[0], args[1], _WORD(0))
        return builder.shuffle_vector(first, first, _all(_WORD, like.count, 0))

    return like(like, types.float32), generate


@intrinsic
def multiply_add(typing_context: Any, a: Any, b: Any, c: Any) -> Any:
    """a · b + c"""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fadd(builder.fmul(args[0], args[1], flags=["contract"]), args[2], flags=["contract"])

    return a(a, b, c), generate


@intrinsic
def add_up(typing_context: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(_FLOAT, [_FLOAT, args[0].type])
        function = cgutils.get_or_insert_function(
            builder.module, kind, f"llvm.vector.reduce.fadd.v{vector.count}f32"
        )
        return builder.call(function, [_FLOAT(-0.0), args[0]], fastmath=["reassoc"])

    return types.float32(vector), generate


@intrinsic
def non_zero(typing_context: Any, vector: Any) -> Any:
    """A bit for each lane, set unless the lane is 0."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        flags = builder.fcmp_unordered("!=", args[0], _all(_FLOAT, vector.count, 0.0))
        bits = builder.bitcast(flags, ir.IntType(vector.count))
        return bits if vector.count == 64 else builder.zext(bits, ir.IntType(64))

    return types.int64(vector), generate


@intrinsic
def where_above(typing_context: Any, a: Any, limit: Any, chosen: Any, other: Any) -> Any:
    """`chosen` where a > limit or a is NaN, so that divergence shows, and else `other`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_unordered(">", args[0], args[1]), args[2], args[3])

    return a(a, limit, chosen, other), generate


@intrinsic
def load_integers(typing_context: Any, like: Any, array: Any, index: Any) -> Any:
    """The values of an int16 array, as floats."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = builder.load(_pointer(context, builder, array, args[1], args[2], like.count), align=2)
        return builder.sitofp(value, args[0].type)

    return like(like, array, types.int64), generate
