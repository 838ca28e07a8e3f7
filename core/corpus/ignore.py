"""The patterns of `--ignore`, which match as the lines of a .gitignore in the corpus's folder would."""

import re
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from tokenmill.errors import InputError


class _Rule(NamedTuple):
    pattern: str
    regex: re.Pattern[str]
    only_folders: bool
    ignores: bool


class Ignore:
    """False if it has no pattern."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self._rules = list(map(_compile, patterns))
        self._matched: set[str] = set()
        self._covers_folder = cache(self.covers)

    def __bool__(self) -> bool:
        return bool(self._rules)

    def matches(self, below: str) -> bool:
        """Tell whether a path is left out, given that the folders above it are not. A folder's ends in a slash."""
        path, ignored = below.removesuffix("/"), False
        for rule in self._rules:
            if (path != below or not rule.only_folders) and rule.regex.match(path):
                ignored = rule.ignores
                self._matched.add(rule.pattern)
        return ignored

    def covers(self, below: str) -> bool:
        """Tell whether a path is left out, or any folder above it."""
        folder, slash, _ = below.removesuffix("/").rpartition("/")
        return (bool(slash) and self._covers_folder(folder + slash)) or self.matches(below)

    def warnings(self) -> list[str]:
        return [
            f'--ignore "{rule.pattern}" matches nothing. A pattern is matched against the path below the corpus, as in '
            '"*.log" or "books/drafts/", and never against a file that is itself an argument.'
            for rule in self._rules
            if rule.pattern not in self._matched
        ]


def _compile(pattern: str) -> _Rule:
    """A pattern with a slash before its end starts at the corpus's folder; any other matches at every depth."""
    from fsspec.utils import glob_translate  # here, since lookups import this module and must start quickly

    path = pattern.removeprefix("!").rstrip("/")
    path = path.removeprefix("./").lstrip("/") if "/" in path else f"**/{path}"
    try:
        regex = re.compile(glob_translate(path))
    except ValueError as error:
        raise InputError(f'--ignore "{pattern}": {error}. Write it like "*.log" or "books/**/*.log".') from None
    return _Rule(pattern, regex, pattern.endswith("/"), not pattern.startswith("!"))
