"""What the kernels need and Numba lacks: raw pointers, and vectors of 16 lanes.

LLVM vectorises long plain loops by itself, but not the search of a 5 × 5 window. The vectors here
are LLVM's portable ones, which it lowers to AVX-512, AVX2 or NEON as the machine allows.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANES = 16


class Lanes(types.Type):
    """Unsigned integers as wide as the floats that they were loaded from."""

    def __init__(self, bits: int) -> None:
        self.bits = bits
        self.vector = ir.VectorType(ir.IntType(bits), LANES)
        super().__init__(f"Lanes({bits})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, lanes.vector)


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _repeat(builder: Any, lanes: Lanes, number: Any) -> Any:
    number = builder.trunc(number, lanes.vector.element)
    first = builder.insert_element(lanes.vector(None), number, cgutils.int32_t(0))
    return builder.shuffle_vector(first, first, Lanes(32).vector(None))


def _reduce(builder: Any, lanes: Lanes, operation: str, vector: Any) -> Any:
    name = f"llvm.vector.reduce.{operation}.v{LANES}i{lanes.bits}"
    return builder.zext(_call(builder, name, lanes.vector.element, vector), ir.IntType(64))


@intrinsic
def pointer(_: Any, address: Any, like: Any) -> Any:
    """Point at `address`, to numbers of the same type as the number `like`."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return types.CPointer(like)(types.int64, like), build


@intrinsic
def magnitudes(_: Any, floats: Any, start: Any, count: Any) -> Any:
    """Load `floats[start:start + count]` without signs, as integers, which order as the floats do.

    Lanes past `count` are zero, and their memory is not touched.
    """
    lanes = Lanes(floats.dtype.bitwidth)

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        floats, start, count = arguments
        where = builder.bitcast(builder.gep(floats, [start]), lanes.vector.as_pointer())
        order = Lanes(32).vector(list(range(LANES)))
        wanted = builder.icmp_signed("<", order, _repeat(builder, Lanes(32), count))
        name = f"llvm.masked.load.v{LANES}i{lanes.bits}.p0"
        alignment, zeros = cgutils.int32_t(1), lanes.vector(None)
        bits = _call(builder, name, lanes.vector, where, alignment, wanted, zeros)
        return builder.and_(bits, lanes.vector([(1 << lanes.bits - 1) - 1] * LANES))

    return lanes(floats, types.int64, types.int64), build


@intrinsic
def repeated(_: Any, number: Any, like: Any) -> Any:
    """Return `number` in every lane."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _repeat(builder, like, arguments[0])

    return like(types.int64, like), build


@intrinsic
def counting(_: Any, first: Any, like: Any) -> Any:
    """Return `first`, `first + 1` and so on."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.add(_repeat(builder, like, arguments[0]), like.vector(list(range(LANES))))

    return like(types.int64, like), build


@intrinsic
def if_above(_: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """Return, in each lane, `then if left > right else otherwise`."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.icmp_unsigned(">", *arguments[:2]), *arguments[2:])

    return left(left, left, left, left), build


@intrinsic
def bits_at_least(_: Any, left: Any, right: Any) -> Any:
    """Return an integer whose bit i says whether `left >= right` in lane i."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = builder.bitcast(builder.icmp_unsigned(">=", *arguments), ir.IntType(LANES))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(left, left), build


@intrinsic
def largest(_: Any, lanes: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _reduce(builder, lanes, "umax", arguments[0])

    return types.int64(lanes), build


@intrinsic
def smallest(_: Any, lanes: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _reduce(builder, lanes, "umin", arguments[0])

    return types.int64(lanes), build


@intrinsic
def magnitude(_: Any, number: Any) -> Any:
    """Return what `magnitudes` would load for one float."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        integer = ir.IntType(number.bitwidth)
        bits = builder.bitcast(arguments[0], integer)
        bits = builder.and_(bits, integer((1 << number.bitwidth - 1) - 1))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(number), build
