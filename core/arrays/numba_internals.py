"""All that we use of Numba's private or undocumented parts. Check each before raising its cap in pyproject.toml."""

from collections.abc import Callable
from typing import Any

from numba import types
from numba.core.cgutils import do_boundscheck

NO_REFERENCE_COUNTS = {"_nrt": False}
NOT_CALLABLE_FROM_PYTHON = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}


def label_cache(function: Callable[..., Any], label: str) -> None:
    """Give a function cache files of its own for each label. Numba names them after the qualified name."""
    function.__qualname__ += f"_{label}"


def element_address(context: Any, builder: Any, signature: Any, arguments: Any, *, touched_bytes: int) -> Any:
    """In an intrinsic of `(array, index, ...)`: the element's address. Bounds checks, if on, cover all it touches."""
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    index = context.cast(builder, arguments[1], signature.args[1], types.intp)
    if touched_bytes and context.enable_boundscheck:
        for offset in (0, touched_bytes * 8 // signature.args[0].dtype.bitwidth - 1):
            do_boundscheck(context, builder, builder.add(index, index.type(offset)), array.nitems)
    return builder.gep(array.data, [index])
