"""The user's own filter: a function in a Python file, which is run from the source that was read at the start."""

import sys
import threading
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from tokenmill.corpus.options import PythonFilter
from tokenmill.corpus.records import Record
from tokenmill.errors import InputError, suggest
from tokenmill.io.files import read_small_text

MAX_SOURCE_BYTES = 4_000_000
UNSTEADY = (
    "Two readings of one file gave different documents. A --python-filter must give the same answer for the same "
    "record each time: draw any random number from a hash of the text."
)

_MODULE = "tokenmill_filter"
_MESSAGE_CHARACTERS = 200
_LOADING = threading.Lock()


def read_filter(setting: str, stored: str | None = None) -> PythonFilter:
    """`stored` is the source that a run recorded, which stands in for the file."""
    path, _, name = setting.rpartition(":")
    source = read_small_text(Path(path), "filter", MAX_SOURCE_BYTES) if stored is None else stored
    return PythonFilter(source.replace("\r\n", "\n"), name, path)


class LoadedFilter:
    """Each has a module of its own, so that what a filter remembers cannot depend on which units a worker got."""

    def __init__(self, code: PythonFilter, hide: Callable[[str], str] = str) -> None:
        """`hide` masks the message of an exception, which is recorded and may quote the text."""
        self._code, self._hide = code, hide
        module = ModuleType(_MODULE)
        vars(module).update(__file__=code.path, print=partial(print, file=sys.stderr))  # stdout is for --json
        with _LOADING:
            sys.modules[_MODULE] = module  # where a dataclass looks for it
            try:
                exec(compile(code.source, code.path, "exec", dont_inherit=True), vars(module))
            except (Exception, SystemExit) as error:
                raise InputError(f"{self._describe(error)}. Correct the filter.") from None
        function: Any = vars(module).get(code.name)
        if not callable(function):
            names = [name for name, value in vars(module).items() if callable(value)]
            raise InputError(
                f'{code.path} has no function "{code.name}".{suggest(code.name, names)} '
                f"Define {code.name}(text, fields), which returns the text to keep, or None."
            )
        self._function = function

    def __call__(self, text: bytes, record: Record) -> bytes | None:
        """Return the text to keep, or None."""
        try:
            kept = self._function(text.decode(), record.fields)
            if kept is None or isinstance(kept, str):
                return kept.encode() if kept else None
        except (Exception, SystemExit) as error:
            raise InputError(f"{record.place}: {self._describe(error)}. Correct the filter.") from None
        raise InputError(
            f"{record.place}: {self._code.name} in {self._code.path} returned a value of the type "
            f"{type(kept).__name__}. Return the text to keep, or None to drop the document."
        )

    def _describe(self, error: BaseException) -> str:
        path = self._code.path
        lines = [line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_code.co_filename == path]
        message = str(error)
        if isinstance(error, SyntaxError) and not lines:
            lines, message = [error.lineno or 1], error.msg
        place = f"{path}, line {lines[-1]}" if lines else f"{self._code.name}(text, fields) in {path}"
        return f"{place}: {type(error).__name__}: {self._hide(message)[:_MESSAGE_CHARACTERS]}".rstrip(". :")
