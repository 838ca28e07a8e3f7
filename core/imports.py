"""Late imports, which keep look-ups quick and let optional libraries be absent."""

import importlib
from collections.abc import Callable, Mapping
from typing import Any

from tokenmill.errors import InputError


def require(module: str, *, extra: str) -> Any:
    """Import an optional library, or say which extra installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f'This needs {module}, from the "{extra}" extra. In the tokenmill folder, run: pip install ".[{extra}]"'
        ) from error


def load(target: str) -> Any:
    """Import "module:name". Targets come from tables in our own source, never from a user's file."""
    module, _, name = target.partition(":")
    return getattr(importlib.import_module(module), name)


def lazy_attributes(package: str, homes: Mapping[str, str]) -> Callable[[str], Any]:
    """Return a module `__getattr__` that imports each name from its home module on first use."""

    def get(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return load(f"{homes[name]}:{name}")

    return get
