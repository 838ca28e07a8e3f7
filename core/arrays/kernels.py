"""How hot loops are compiled."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np

from tokenmill.arrays.numba_internals import NO_REFERENCE_COUNTS, NOT_CALLABLE_FROM_PYTHON, label_cache
from tokenmill.arrays.ragged import Array
from tokenmill.arrays.source_digest import source_digest

F = TypeVar("F", bound=Callable[..., Any])


def kernel(function: F, **options: Any) -> F:
    """Compile with Numba: cached on disk, and free of the interpreter lock so that threads run side by side.

    Numba's cache sees neither the helpers and constants of other files nor NUMBA_BOUNDSCHECK, so the label has both.
    """
    digest = source_digest(Path(function.__code__.co_filename))[:16]
    label_cache(function, f"{digest}_checked" if numba.config.BOUNDSCHECK else digest)
    return cast(F, numba.njit(cache=True, nogil=True, error_model="numpy", **options)(function))


def inlined(function: F) -> F:
    """Compile a small helper into each kernel that calls it."""
    return kernel(function, inline="always")


def bare_kernel(function: F) -> F:
    """Compile a kernel that allocates nothing.

    Numba otherwise counts references, atomically, whenever a kernel hands an array to a helper. That costs more than
    the work on a word does.
    """
    return kernel(function, **NO_REFERENCE_COUNTS)


def helper(function: F) -> F:
    """Compile a part of a bare kernel. Python cannot call it, which saves most of the time to compile it."""
    options = NO_REFERENCE_COUNTS | NOT_CALLABLE_FROM_PYTHON
    return cast(F, numba.njit(error_model="numpy", forceinline=True, **options)(function))


def read_only(array: Array) -> Array:
    """Return a contiguous read-only view. Numba compiles again for each kind of array, so inputs all take this one."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


signed = cast(Callable[[Any], int], np.int64)
"""In a kernel: widen to int64. Arithmetic that mixed signed and unsigned integers would give a float."""

unsigned = cast(Callable[[Any], int], np.uint64)
"""In a kernel: mark an index as not negative, which spares the code that would count from the end."""
