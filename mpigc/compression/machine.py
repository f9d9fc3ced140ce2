"""What the kernels need and Numba lacks: raw pointers, and vectors of 16 lanes.

LLVM vectorises long plain loops by itself, but not the search of a 5 × 5 window. The vectors here
are LLVM's portable ones, which it lowers to AVX-512, AVX2 or NEON as the machine allows.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.cpython.unsafe import numbers as bit_scans

LANES = 16
SHUFFLED_STEPS = 2, 3, 5

intrinsic: Any = extending.intrinsic  # its type hints miss that callers omit the first argument
trailing_zeros: Any = bit_scans.trailing_zeros


class Lanes(types.Type):
    """Unsigned integers as wide as the floats that they were loaded from."""

    def __init__(self, bits: int) -> None:
        self.bits = bits
        self.vector = ir.VectorType(ir.IntType(bits), LANES)
        self.suffix = f"v{LANES}i{bits}"
        super().__init__(f"Lanes({bits})")


@extending.register_model(Lanes)
class _LanesModel(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, lanes.vector)


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _repeat(builder: Any, lanes: Lanes, number: Any) -> Any:
    number = builder.trunc(number, lanes.vector.element)
    first = builder.insert_element(lanes.vector(None), number, cgutils.int32_t(0))
    return builder.shuffle_vector(first, first, Lanes(32).vector(None))


@intrinsic
def pointer(_: Any, address: Any, like: Any) -> Any:
    """Point at `address`, to numbers of the same type as the number `like`."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return types.CPointer(like)(types.int64, like), build


@intrinsic
def entries_of(_: Any, array: Any) -> Any:
    """Point at a contiguous array. The caller must use the array later, or Numba frees it."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.make_array(array)(context, builder, arguments[0]).data

    return types.CPointer(array.dtype)(array), build


def _span(builder: Any, lanes: Lanes, numbers: Any, start: Any, count: Any) -> tuple[Any, ...]:
    """Return the address, alignment and mask of a load or store. A constant full mask is free."""
    address = builder.bitcast(builder.gep(numbers, [start]), lanes.vector.as_pointer())
    order = Lanes(32).vector(list(range(LANES)))
    mask = builder.icmp_signed("<", order, _repeat(builder, Lanes(32), count))
    return address, cgutils.int32_t(1), mask


@intrinsic
def load(_: Any, numbers: Any, start: Any, count: Any) -> Any:
    """Load the bits of up to 16 numbers. Lanes past `count` are zero, and touch no memory."""
    lanes = Lanes(numbers.dtype.bitwidth)

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        name, span = f"llvm.masked.load.{lanes.suffix}.p0", _span(builder, lanes, *arguments)
        return _call(builder, name, lanes.vector, *span, lanes.vector(None))

    return lanes(numbers, types.int64, types.int64), build


@intrinsic
def load_every(_: Any, numbers: Any, start: Any, step: Any, skip: Any) -> Any:
    """Load `numbers[start + skip :: step]`. A constant step of 2, 3 or 5 takes a few shuffles."""
    lanes = Lanes(numbers.dtype.bitwidth)

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        numbers, start, step, skip = arguments
        first, result = builder.gep(numbers, [start]), cgutils.alloca_once(builder, lanes.vector)
        any_step, end = builder.append_basic_block(), builder.append_basic_block()
        switch = builder.switch(builder.add(builder.shl(step, step.type(32)), skip), any_step)
        for known in SHUFFLED_STEPS:
            for skipped in range(known):
                case = builder.append_basic_block()
                switch.add_case(step.type(known << 32 | skipped), case)
                builder.position_at_end(case)
                builder.store(_shuffle_out(builder, lanes, first, known, skipped), result)
                builder.branch(end)
        builder.position_at_end(any_step)
        picked = lanes.vector(None)
        for lane in map(step.type, range(LANES)):
            number = builder.load(builder.gep(first, [builder.add(skip, builder.mul(step, lane))]))
            picked = builder.insert_element(picked, number, lane)
        builder.store(picked, result)
        builder.branch(end)
        builder.position_at_end(end)
        return builder.load(result)

    return lanes(numbers, types.int64, types.int64, types.int64), build


def _shuffle_out(builder: Any, lanes: Lanes, first: Any, step: int, skip: int) -> Any:
    picked = lanes.vector(None)
    for part in range(step):
        address = builder.gep(first, [cgutils.int32_t(part * LANES)])
        loaded = builder.load(builder.bitcast(address, lanes.vector.as_pointer()), align=1)
        order = [
            LANES + wanted % LANES if wanted // LANES == part else lane
            for lane, wanted in enumerate(range(skip, step * LANES, step))
        ]
        picked = builder.shuffle_vector(picked, loaded, Lanes(32).vector(order))
    return picked


@intrinsic
def store(_: Any, numbers: Any, start: Any, count: Any, lanes: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        name, span = f"llvm.masked.store.{lanes.suffix}.p0", _span(builder, lanes, *arguments[:3])
        _call(builder, name, ir.VoidType(), arguments[3], *span)

    return types.void(numbers, types.int64, types.int64, lanes), build


@intrinsic
def store_marked(_: Any, numbers: Any, start: Any, marks: Any, lanes: Any) -> Any:
    """Store the lanes whose bits are set in `marks`, side by side. It may spoil all 16 places."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        numbers, place, marks, vector = arguments
        # LLVM's portable forms of this either branch on each lane or crash on 64-bit ones.
        width = 512 // lanes.bits if "+avx512f" in context.codegen().magic_tuple()[2] else 1
        for first in range(0, LANES, width):
            order = ir.VectorType(cgutils.int32_t, width)(list(range(first, first + width)))
            part = builder.shuffle_vector(vector, vector, order)
            bits = builder.trunc(builder.lshr(marks, marks.type(first)), ir.IntType(width))
            if width > 1:
                mask = builder.bitcast(bits, ir.VectorType(cgutils.bool_t, width))
                name = f"llvm.x86.avx512.mask.compress.v{width}i{lanes.bits}"
                part = _call(builder, name, part.type, part, part, mask)
            address = builder.bitcast(builder.gep(numbers, [place]), part.type.as_pointer())
            builder.store(part, address, align=1)
            place = builder.add(place, builder.ctpop(builder.zext(bits, place.type)))

    return types.void(numbers, types.int64, types.int64, lanes), build


def _prefetcher(locality: int) -> Any:
    @intrinsic
    def prefetch(_: Any, numbers: Any, index: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            address = builder.bitcast(builder.gep(arguments[0], [arguments[1]]), cgutils.voidptr_t)
            read_data = map(cgutils.int32_t, (0, locality, 1))
            _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, *read_data)

        return types.void(numbers, types.int64), build

    return prefetch


# Ask for `numbers[index]` in the first-level cache, or only in the second. Any index is safe.
prefetch, prefetch_far = _prefetcher(3), _prefetcher(2)


@intrinsic
def saturated_sum(_: Any, left: Any, factor: Any, right: Any) -> Any:
    """Return `left + factor * right` in floats, with the largest finite one for an overflow."""
    limit = float(np.finfo(factor.name).max)

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        scale = _repeat(builder, left, builder.bitcast(arguments[1], left.vector.element))
        floats = ir.VectorType(arguments[1].type, LANES)
        first, scale, second = (
            builder.bitcast(bits, floats) for bits in (arguments[0], scale, arguments[2])
        )
        total = builder.fadd(first, builder.fmul(scale, second))
        for within, bound in (("<", floats([limit] * LANES)), (">", floats([-limit] * LANES))):
            total = builder.select(builder.fcmp_ordered(within, total, bound), total, bound)
        return builder.bitcast(total, left.vector)

    return left(left, factor, left), build


@intrinsic
def magnitudes(_: Any, lanes: Any) -> Any:
    """Clear the signs of floats. What is left orders as integers just as it does as floats."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.and_(arguments[0], lanes.vector([(1 << lanes.bits - 1) - 1] * LANES))

    return lanes(lanes), build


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
def plus(_: Any, lanes: Any, number: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.add(arguments[0], _repeat(builder, lanes, arguments[1]))

    return lanes(lanes, types.int64), build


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


def _reduction(operation: str, lanes: Lanes) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        name = f"llvm.vector.reduce.{operation}.{lanes.suffix}"
        return builder.zext(_call(builder, name, lanes.vector.element, *arguments), ir.IntType(64))

    return types.int64(lanes), build


@intrinsic
def largest(_: Any, lanes: Any) -> Any:
    return _reduction("umax", lanes)


@intrinsic
def smallest(_: Any, lanes: Any) -> Any:
    return _reduction("umin", lanes)


@intrinsic
def count_bits(_: Any, bits: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return types.int64(types.int64), build


@intrinsic
def magnitude(_: Any, number: Any) -> Any:
    """Return what `magnitudes` gives for one float."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        integer = ir.IntType(number.bitwidth)
        bits = builder.bitcast(arguments[0], integer)
        bits = builder.and_(bits, integer((1 << number.bitwidth - 1) - 1))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(number), build


@intrinsic
def bits_of(_: Any, number: Any) -> Any:
    """Return a float's bits, as an unsigned integer of the same width."""
    integer = types.Integer.from_bitwidth(number.bitwidth, signed=False)

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(integer))

    return integer(number), build


# A kernel that used `np.finfo` for these two would import SciPy's LAPACK whenever it was loaded.


@intrinsic
def bytes_of(_: Any, number: Any) -> Any:
    size = number.bitwidth // 8
    return types.int64(number), lambda context, *_: context.get_constant(types.int64, size)


@intrinsic
def largest_finite(_: Any, like: Any) -> Any:
    limit = float(np.finfo(like.name).max)
    return like(like), lambda context, *_: context.get_constant(like, limit)
