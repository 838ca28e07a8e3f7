"""Instructions that Numba does not offer: wide loads and stores, vector comparisons, and prefetching."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from tokenmill.arrays.ragged import Array


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.gep(array.data, [context.cast(builder, arguments[1], signature.args[1], types.intp)])


def _load_eight(typing: Any, array: Any, index: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = builder.bitcast(_address(context, builder, signature, arguments), ir.IntType(64).as_pointer())
        return builder.load(address, align=1)

    return types.int64(array, index), build


def _store_eight(typing: Any, array: Any, index: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = builder.bitcast(_address(context, builder, signature, arguments), ir.IntType(64).as_pointer())
        builder.store(arguments[2], address, align=1)
        return context.get_dummy_value()

    return types.void(array, index, types.int64), build


def _load_sixteen(context: Any, builder: Any, signature: Any, arguments: Any, lanes: Any) -> Any:
    return builder.load(builder.bitcast(_address(context, builder, signature, arguments), lanes.as_pointer()), align=1)


def _sixteen_within(typing: Any, array: Any, index: Any, low: Any, high: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = ir.VectorType(ir.IntType(8), 16)
        values = _load_sixteen(context, builder, signature, arguments, lanes)
        first = ir.Constant(ir.VectorType(cgutils.int32_t, 16), None)
        lows, highs = (
            builder.shuffle_vector(builder.insert_element(lanes(None), bound, cgutils.int32_t(0)), lanes(None), first)
            for bound in arguments[2:]
        )
        within = builder.and_(builder.icmp_unsigned(">=", values, lows), builder.icmp_unsigned("<=", values, highs))
        return builder.zext(builder.bitcast(within, ir.IntType(16)), ir.IntType(64))

    return types.int64(array, index, types.uint8, types.uint8), build


def _least_of_sixteen(typing: Any, array: Any, index: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = ir.VectorType(cgutils.int32_t, 16)
        kind = ir.FunctionType(cgutils.int32_t, [lanes])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.vector.reduce.smin.v16i32")
        return builder.call(function, [_load_sixteen(context, builder, signature, arguments, lanes)])

    return types.int32(array, index), build


def _trailing_zeros(typing: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.false_bit)

    return types.int64(types.int64), build


def _select(typing: Any, condition: Any, first: Any, second: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        choice = builder.select(*arguments)
        choice.set_metadata("unpredictable", builder.module.add_metadata([]))
        return choice

    return types.int64(types.boolean, types.int64, types.int64), build


def _prefetch(typing: Any, array: Any, index: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = builder.bitcast(_address(context, builder, signature, arguments), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, *map(cgutils.int32_t, (0, 3, 1))])  # to read, keep close, data
        return context.get_dummy_value()

    return types.void(array, index), build


load_eight: Callable[[Array, int], int] = intrinsic(_load_eight)
"""In a kernel: the eight bytes from `array[index]` on, as a little-endian int64. The caller checks the bounds."""

store_eight: Callable[[Array, int, int], None] = intrinsic(_store_eight)
"""In a kernel: write eight bytes from `array[index]` on. The caller checks the bounds."""

sixteen_within: Callable[[Array, int, int, int], int] = intrinsic(_sixteen_within)
"""In a kernel: bit i tells whether `low <= array[index + i] <= high`, for 16 bytes. The caller checks the bounds."""

least_of_sixteen: Callable[[Array, int], int] = intrinsic(_least_of_sixteen)
"""In a kernel: the least of 16 int32 values from `array[index]` on. The caller checks the bounds."""

trailing_zeros: Callable[[int], int] = intrinsic(_trailing_zeros)
"""In a kernel: the position of the lowest set bit."""

select: Callable[[bool, int, int], int] = intrinsic(_select)
"""In a kernel: `first if condition else second`, with no branch for the processor to guess wrongly."""

prefetch: Callable[[Array, int], None] = intrinsic(_prefetch)
"""In a kernel: start to fetch `array[index]` into the processor's cache."""
