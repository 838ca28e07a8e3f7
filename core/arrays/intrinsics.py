"""Instructions that Numba does not offer: wide loads and stores, vector comparisons, prefetching and SHA-256."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import config, types
from numba.extending import intrinsic

from tokenmill.arrays.numba_internals import element_address
from tokenmill.arrays.ragged import Array

PRIMES = np.array([number for number in range(2, 312) if all(number % factor for factor in range(2, number))])
"""The first 64, from whose roots SHA-256 takes its constants."""

_SHA256_CONSTANTS = (np.cbrt(PRIMES) % 1 * 2**32).astype(np.uint32).reshape(16, 4).tolist()
_INT32, _INT64 = ir.IntType(32), ir.IntType(64)
_WORDS = ir.VectorType(_INT32, 4)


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


def _copy_sixteen(typing: Any, target: Any, at: Any, source: Any, index: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = ir.VectorType(_INT64, 2)
        values = _load(context, builder, types.void(source, index), arguments[2:], lanes, 16)
        address = element_address(context, builder, signature, arguments, touched_bytes=16)
        builder.store(values, builder.bitcast(address, lanes.as_pointer()), align=1)

    return types.void(target, at, source, index), build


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


def _sha256_two(typing: Any, states: Any, data: Any, first: Any, first_at: Any, second: Any, second_at: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def vectors(array: int, index: int, count: int) -> list[Any]:
            """Return the addresses of `count` vectors, from the argument `array` at the argument `index`."""
            pair = types.void(signature.args[array], signature.args[index]), (arguments[array], arguments[index])
            start = builder.bitcast(
                element_address(context, builder, *pair, touched_bytes=16 * count), _WORDS.as_pointer()
            )
            return [builder.gep(start, [_INT32(number)]) for number in range(count)]

        def call(name: str, *values: Any) -> Any:
            kind = ir.FunctionType(_WORDS, [_WORDS] * len(values))
            return builder.call(builder.module.declare_intrinsic(f"llvm.{name}", fnty=kind), values)

        def next_words(words: list[Any]) -> Any:
            middle = builder.shuffle_vector(words[-2], words[-1], _WORDS([1, 2, 3, 4]))
            return call("x86.sha256msg2", builder.add(call("x86.sha256msg1", words[-4], words[-3]), middle), words[-1])

        places, blocks = [vectors(0, 2, 2), vectors(0, 4, 2)], [vectors(1, 3, 4), vectors(1, 5, 4)]
        before = [[builder.load(half, align=1) for half in place] for place in places]
        after: list[list[Any]] = [list(state) for state in before]
        schedules: list[list[Any]] = [[], []]
        for step, constants in enumerate(_SHA256_CONSTANTS):  # four rounds each
            for state, words, block in zip(after, schedules, blocks, strict=True):
                words.append(call("bswap.v4i32", builder.load(block[step], align=1)) if step < 4 else next_words(words))
                sums = builder.add(words[-1], _WORDS(constants))
                state[1] = call("x86.sha256rnds2", state[1], state[0], sums)
                state[0] = call("x86.sha256rnds2", *state, builder.shuffle_vector(sums, sums, _WORDS([2, 3, 2, 3])))
        for lane in zip(places, before, after, strict=True):
            for place, old, new in zip(*lane, strict=True):
                builder.store(builder.add(old, new), place, align=1)

    return types.void(states, data, *[types.int64] * 4), build


def has_sha() -> bool:
    """Tell whether kernels may use `sha256_two`: not on ARM, nor if Numba has been told of another processor."""
    is_own = config.CPU_NAME is None and config.CPU_FEATURES is None
    return is_own and binding.get_process_triple().startswith("x86_64") and binding.get_host_cpu_features()["sha"]


load_eight: Callable[[Array, int], int] = intrinsic(_load_eight)
"""In a kernel: the eight bytes from `array[index]` on, as a little-endian int64. The caller checks the bounds."""

store_eight: Callable[[Array, int, int], None] = intrinsic(_store_eight)
"""In a kernel: write eight bytes from `array[index]` on. The caller checks the bounds."""

copy_sixteen: Callable[[Array, int, Array, int], None] = intrinsic(_copy_sixteen)
"""In a kernel: copy sixteen bytes to `target[at]` from `source[index]`. The caller checks the bounds."""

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

sha256_two: Callable[[Array, Array, int, int, int, int], None] = intrinsic(_sha256_two)
"""In a kernel: take the block at `data[first_at]` into the state at `states[first]`, and likewise the second.

The two may be one and the same. The caller checks the bounds.
"""
