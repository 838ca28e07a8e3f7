"""Instructions that Numba does not offer: wide loads and stores, vector comparisons, and prefetching."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from tokenmill.arrays.numba_internals import element_address
from tokenmill.arrays.ragged import Array

_INT32, _INT64 = ir.IntType(32), ir.IntType(64)


def _load(context: Any, builder: Any, signature: Any, arguments: Any, kind: Any, size: int) -> Any:
    address = element_address(context, builder, signature, arguments, touched_bytes=size)
    return builder.load(builder.bitcast(address, kind.as_pointer()), align=1)


def _load_eight(typing: Any, array: Any, index: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _load(context, builder, signature, arguments, _INT64, 8)

    return types.int64(array, index), build


def _store_eight(typing: Any, array: Any, index: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = element_address(context, builder, signature, arguments, touched_bytes=8)
        builder.store(arguments[2], builder.bitcast(address, _INT64.as_pointer()), align=1)

    return types.void(array, index, types.int64), build


def _sixteen_within(typing: Any, array: Any, index: Any, low: Any, high: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = ir.VectorType(ir.IntType(8), 16)
        values = _load(context, builder, signature, arguments, lanes, 16)
        first = ir.Constant(ir.VectorType(_INT32, 16), None)
        lows, highs = (
            builder.shuffle_vector(builder.insert_element(lanes(None), bound, _INT32(0)), lanes(None), first)
            for bound in arguments[2:]
        )
        within = builder.and_(builder.icmp_unsigned(">=", values, lows), builder.icmp_unsigned("<=", values, highs))
        return builder.zext(builder.bitcast(within, ir.IntType(16)), _INT64)

    return types.int64(array, index, types.uint8, types.uint8), build


def _least_of_sixteen(typing: Any, array: Any, index: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = ir.VectorType(_INT32, 16)
        kind = ir.FunctionType(_INT32, [lanes])
        function = builder.module.declare_intrinsic("llvm.vector.reduce.smin.v16i32", fnty=kind)
        return builder.call(function, [_load(context, builder, signature, arguments, lanes, 64)])

    return types.int32(array, index), build


def _trailing_zeros(typing: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(0))

    return types.int64(types.int64), build


def _select(typing: Any, condition: Any, first: Any, second: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        choice = builder.select(*arguments)
        choice.set_metadata("unpredictable", builder.module.add_metadata([]))
        return choice

    return types.int64(types.boolean, types.int64, types.int64), build


def _prefetch(typing: Any, array: Any, index: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = element_address(context, builder, signature, arguments, touched_bytes=0)
        address = builder.bitcast(address, ir.IntType(8).as_pointer())
        kind = ir.FunctionType(ir.VoidType(), [address.type, *[_INT32] * 3])
        function = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind)
        builder.call(function, [address, *map(_INT32, (0, 3, 1))])  # to read, keep close, data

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
