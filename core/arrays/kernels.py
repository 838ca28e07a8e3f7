"""How hot loops are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np

from tokenmill.arrays.ragged import Array

F = TypeVar("F", bound=Callable[..., Any])


def kernel(function: F) -> F:
    """Compile with Numba: cached on disk, and free of the interpreter lock so that threads run side by side."""
    return cast(F, numba.njit(cache=True, nogil=True, error_model="numpy")(function))


def inlined(function: F) -> F:
    """Compile a small helper into each kernel that calls it."""
    return cast(F, numba.njit(cache=True, nogil=True, error_model="numpy", inline="always")(function))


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


signed = cast(Callable[[Any], int], np.int64)
"""In a kernel: widen to int64. Arithmetic that mixed signed and unsigned integers would give a float."""

unsigned = cast(Callable[[Any], int], np.uint64)
"""In a kernel: mark an index as not negative, which spares the code that would count from the end."""
