"""How the encoders touch memory: kernels that count no references, wide loads, and prefetching."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from tokenmill.ragged import Array

F = TypeVar("F", bound=Callable[..., Any])

BLOCK_WORDS = 1 << 19
"""Words per kernel call: enough that taking the interpreter lock between calls costs little."""


def bare_kernel(function: F) -> F:
    """Compile a kernel that allocates nothing.

    Numba otherwise counts references, atomically, whenever a kernel hands an array to a helper. That costs more than
    the work on a word does.
    """
    return cast(F, numba.njit(cache=True, nogil=True, error_model="numpy", _nrt=False)(function))


def helper(function: F) -> F:
    """Compile a part of a bare kernel. Python cannot call it, which saves most of the time to compile it."""
    options = {"forceinline": True, "_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(F, numba.njit(error_model="numpy", **options)(function))


def read_only(array: Array) -> Array:
    """Return a contiguous read-only view. Numba compiles again for each kind of array, so inputs all take this one."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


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

prefetch: Callable[[Array, int], None] = intrinsic(_prefetch)
"""In a kernel: start to fetch `array[index]` into the processor's cache."""
