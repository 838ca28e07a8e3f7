"""How hot loops are compiled."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np

from tokenmill import progress
from tokenmill.arrays.numba_internals import dispatcher, enable_cache, register_helper
from tokenmill.arrays.ragged import Array
from tokenmill.arrays.source_digest import source_digest

F = TypeVar("F", bound=Callable[..., Any])

before_compiling: list[Callable[[], None]] = []
"""Called when this process first has to compile a kernel, if the result can be kept."""


def kernel(function: F, *, bare: bool = False, **options: Any) -> F:
    """Compile with Numba: cached on disk, and free of the interpreter lock so that threads run side by side.

    Numba's cache sees neither the helpers and constants of other files nor NUMBA_BOUNDSCHECK, so the label has both.
    """
    digest = source_digest(Path(function.__code__.co_filename))
    compiled = dispatcher(function, bare=bare, **options)
    enable_cache(compiled, f"{digest}_checked" if numba.config.BOUNDSCHECK else digest, _announce)
    return cast(F, compiled)


def inlined(function: F) -> F:
    """Compile a small helper into each kernel that calls it."""
    return kernel(function, inline="always")


def bare_kernel(function: F) -> F:
    """Compile a kernel that allocates nothing.

    Numba otherwise counts references, atomically, whenever a kernel hands an array to a helper. That costs more than
    the work on a word does, and doubles the time to compile.
    """
    return kernel(function, bare=True)


def helper(function: F) -> F:
    """Compile a part of a kernel into each that calls it. It allocates nothing, and takes arguments by position."""
    register_helper(function)
    return function


@cache
def _announce(kept: bool) -> None:
    once = "This takes some seconds, and later runs reuse the result."
    always = "No folder is writable, so every run does this. Set NUMBA_CACHE_DIR to one that is."
    progress.notice(f"Compiling kernels for this machine. {once if kept else always}")
    for action in before_compiling if kept else ():
        action()


def read_only(array: Array) -> Array:
    """Return a contiguous read-only view. Numba compiles again for each kind of array, so inputs all take this one."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


signed = cast(Callable[[Any], int], np.int64)
"""In a kernel: widen to int64. Arithmetic that mixed signed and unsigned integers would give a float."""

unsigned = cast(Callable[[Any], int], np.uint64)
"""In a kernel: mark an index as not negative, which spares the code that would count from the end."""
