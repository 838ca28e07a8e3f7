"""All that we use of Numba's private or undocumented parts. Check each before raising its cap in pyproject.toml."""

import hashlib
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache
from typing import Any

import numba
from numba import types
from numba.core import caching, codegen, compiler, errors
from numba.core.cgutils import do_boundscheck
from numba.core.imputils import lower_builtin
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys
from numba.core.typing.templates import AbstractTemplate, infer_global

_BARE = {"_nrt": False}
_COMMON = {"error_model": "numpy", "no_cfunc_wrapper": True}
_HELPER = _COMMON | _BARE | {"nopython": True, "forceinline": True, "no_cpython_wrapper": True}
# The others serve closures, `with`, array expressions and the like, which bare code cannot have.
_BARE_PASSES = {
    "TranslateByteCode", "FixupArgs", "IRProcessing", "GenericRewrites", "ReconstructSSA", "NopythonTypeInference",
    "PreLowerStripPhis", "IRLegalization", "AnnotateTypes", "NativeLowering", "NoPythonBackend",
}  # fmt: skip

# Or colorama, where it is installed, wraps and unwraps stdout for each error that type inference catches.
vars(errors)["ColorShell"] = nullcontext


def dispatcher(function: Callable[..., Any], *, bare: bool, **options: Any) -> Any:
    """Return what `numba.njit` does, set up to compile quickly. A bare function counts no references."""
    lean = _BARE | {"pipeline_class": _BareCompiler} if bare else {}
    return numba.njit(nogil=True, **_COMMON, **lean, **options)(function)


def enable_cache(compiled: Any, label: str, on_miss: Callable[[bool], None]) -> None:
    """Give a dispatcher cache files of its own for each label. `on_miss` is told whether the result will be kept."""
    try:
        compiled._cache = _Cache(compiled.py_func, label, on_miss)
    except RuntimeError:  # no folder is writable
        compiled._cache = _NoCache(on_miss)


def register_helper(function: Callable[..., Any]) -> None:
    """Let kernels call a function, which becomes machine code only as a part of them.

    A function under `numba.njit` is optimised and assembled on its own too, and again for each constant argument.
    """

    @cache
    def lowered(arguments: tuple[Any, ...]) -> Any:
        flags, context = cpu_target.options.parse_as_flags(compiler.Flags(), _HELPER), cpu_target.target_context
        flags.no_compile, library = True, _HelperLibrary(context.codegen(), function.__qualname__)
        pipeline = _BareCompiler(context.typing_context, context, library, arguments, None, flags, {})
        return pipeline.compile_extra(function)

    def signature_of(template: Any, arguments: tuple[Any, ...], keywords: Any) -> Any:
        return None if keywords else lowered(tuple(map(types.unliteral, arguments))).signature

    def call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        result = lowered(signature.args)
        context.add_linking_libs([result.library])
        return context.call_internal(builder, result.fndesc, signature, values)

    template = type(function.__name__, (AbstractTemplate,), {"key": function, "generic": signature_of})
    infer_global(function, types.Function(template))
    lower_builtin(function, types.VarArg(types.Any))(call)


class _BareLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    """Runs LLVM's optimiser once. Numba runs it three times, to remove the counting of references between them."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout
        for function in module.functions:
            if function.name.startswith("_ZN7cpython"):  # the wrapper that unpacks arguments, often the larger part
                function.add_function_attribute("noinline")
                function.add_function_attribute("optnone")

    def _optimize_final_module(self) -> None:
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)


class _HelperLibrary(_BareLibrary):
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _RememberingTypes:
    """A typing context that works out each operator once for given types. Numba does so at every use, many times."""

    def __getattr__(self, name: str) -> Any:
        return getattr(cpu_target.typing_context, name)

    def resolve_function_type(self, function: Any, arguments: Any, keywords: Any) -> Any:
        return _signature(function, tuple(arguments), tuple(dict(keywords).items()))


@cache
def _signature(function: Any, arguments: tuple[Any, ...], keywords: tuple[Any, ...]) -> Any:
    return cpu_target.typing_context.resolve_function_type(function, arguments, dict(keywords))


class _BareCompiler(compiler.CompilerBase):  # type: ignore[misc]
    def define_pipelines(self) -> list[Any]:
        state = self.state
        state.typingctx = _RememberingTypes()
        if state.library is None:
            state.library = _BareLibrary(state.targetctx.codegen(), state.func_id.func_qualname)
            state.library.enable_object_caching()
        pipeline = compiler.DefaultPassBuilder.define_nopython_pipeline(state)
        pipeline.passes = [each for each in pipeline.passes if each[0].__name__ in _BARE_PASSES]
        pipeline.finalize()
        return [pipeline]


class _Cache(caching.FunctionCache):  # type: ignore[misc]
    """Has files for each label, signature and processor. In shared files, two processes could swap their entries."""

    def __init__(self, function: Callable[..., Any], label: str, on_miss: Callable[[bool], None]) -> None:
        super().__init__(function)
        self._label, self._on_miss = label, on_miss

    def load_overload(self, signature: Any, context: Any) -> Any:
        variant = hashlib.sha256(repr((self._label, signature, context.codegen().magic_tuple())).encode())
        name = f"{self._impl.filename_base}.{variant.hexdigest()[:16]}"
        self._cache_file = caching.IndexDataCacheFile(self.cache_path, name, self._label)  # where it is saved, too
        rtsys.initialize(context)  # all that machine code needs. Numba would import all that it can compile, and SciPy.
        if (loaded := self._load_overload(signature, context)) is None:
            self._on_miss(True)
        return loaded


class _NoCache(caching.NullCache):  # type: ignore[misc]
    def __init__(self, on_miss: Callable[[bool], None]) -> None:
        self._on_miss = on_miss

    def load_overload(self, signature: Any, context: Any) -> None:
        self._on_miss(False)


def element_address(context: Any, builder: Any, signature: Any, arguments: Any, *, touched_bytes: int) -> Any:
    """In an intrinsic of `(array, index, ...)`: the element's address. Bounds checks, if on, cover all it touches."""
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    index = context.cast(builder, arguments[1], signature.args[1], types.intp)
    if touched_bytes and context.enable_boundscheck:
        for offset in (0, touched_bytes * 8 // signature.args[0].dtype.bitwidth - 1):
            do_boundscheck(context, builder, builder.add(index, index.type(offset)), array.nitems)
    return builder.gep(array.data, [index])
