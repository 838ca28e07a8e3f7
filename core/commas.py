"""Several items typed as one value, as in `--special-tokens '<|a|>,<|b|>'`.

Only what a person types is divided, and only once. The items of a list in a recipe, a form, a program or a run's
record are exact.
"""

import glob
import os
import re
from collections.abc import Iterable
from pathlib import Path

from tokenmill.errors import InputError
from tokenmill.io.files import expand_home

SEPARATOR = r"(?<!\\),"

SETTING = r"\s*[^\s,=<>!]+\s*(?:!?=|[<>])"
"""The start of NAME=VALUE or of a condition. In a list of these, any other comma is part of a value."""

_DOMAIN = r"(?:[\w.-]+=)?"


def split_commas(text: str, start: str = "") -> list[str]:
    r"""Divide at each comma that is followed by the pattern `start`, unless it is written `\,`.

    Where a comma could not divide the text, a backslash before it is no escape, as in LaTeX's `\,`.

    >>> split_commas(r"a, b\,c"), split_commas("),"), split_commas("title=One, two,year>2", SETTING)
    (['a', 'b,c'], ['),'], ['title=One, two', 'year>2'])
    """
    if "," not in text.strip(","):
        return [text]
    parts = re.split(f"{SEPARATOR}(?={start})", text)
    if sum(map(bool, parts)) < 2:
        parts = [text]
    elif "" in parts:
        raise InputError(f"{text!r} has an empty item. Remove the comma, or write \\, for one that is part of an item.")
    else:
        parts = [part.strip(" ") or part for part in parts]
    return [re.sub(rf"\\,(?={start})", ",", part) for part in parts]


def doubtful_division(text: str, items: list[str]) -> str | None:
    """Describe how tokens were divided, unless all are in brackets as in `<a>,[b]`: `},{` may be meant as one."""
    if items == [text] or all(re.fullmatch(r"<[^,]+>|\[[^,]+\]", item) for item in items):
        return None
    return f"{text!r} is read as {' and '.join(map(repr, items[:5]))}{' and more' if items[5:] else ''}"


def split_all(values: Iterable[str] | None, start: str = "") -> list[str]:
    return [item for value in values or () for item in split_commas(value, start)]


def split_paths(text: str, base: Path) -> list[str]:
    """What names or matches a file, starting at `base`, is one path. Only another URL ends a URL."""
    if "://" in text:
        first, *urls = split_commas(text, rf"\s*{_DOMAIN}[\w:+]+://")
        return [first, *urls] if re.match("[^,]*://", first) else [*split_commas(first), *urls]
    paths = {str(expand_home(each)) for each in (text, re.sub(f"^{_DOMAIN}", "", text))}
    if "," in text and any(
        os.path.lexists(base / path) or any(glob.iglob(path, root_dir=base, recursive=True))  # noqa: PTH207
        for path in paths
    ):
        return [text]
    return split_commas(text)
