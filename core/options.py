"""The base of all settings. A field is at once a flag, a recipe key and an entry of a form in the Prefect UI."""

import inspect
import re
import sys
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict

from tokenmill.commas import SEPARATOR
from tokenmill.io.files import SizeLimit

_COUNT = re.compile(r"\s*(\d+(?:\.\d+)?) ?([kmbgt]?)\s*")
_SCALES = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9, "g": 10**9, "t": 10**12}


class Options(BaseModel):
    """Frozen, checked settings. The docstring under a field is its help text."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True, allow_inf_nan=False)

    def __init_subclass__(cls, **options: Any) -> None:
        """Pydantic asks `inspect` for the docstrings, which would search all loaded modules for the class's own."""
        super().__init_subclass__(**options)
        if file := getattr(sys.modules.get(cls.__module__), "__file__", None):
            inspect.modulesbyfile[file] = cls.__module__

    def resolved(self) -> Self:
        """Return settings that mean the same in any working folder and environment. A run records these.

        A subclass that reads a file or a variable folds it in here, after calling this method of its parents.
        """
        return self


@dataclass(frozen=True)
class Flag:
    """Put in a field's `Annotated` type to say how it is given."""

    name: str | None = None  # the flag and recipe key, where it cannot be the field's own name
    positional: bool = False
    many: bool = False  # one flag takes every value that follows it
    path: bool = False  # relative paths start at the working folder, or at the recipe's
    limit: SizeLimit | None = None  # on each file that the paths name
    text: bool = False  # the user's own text, which names no location even if it looks like one
    tokens: bool = False  # the items become tokens, so they may be any text and a wrong one is not noticed
    item_start: str = ""  # in a list whose items often hold commas: the pattern that follows a comma between items


def _parse_count(value: Any) -> Any:
    if isinstance(value, str) and (match := _COUNT.fullmatch(value.replace("_", "").lower())):
        return Decimal(match[1]) * _SCALES[match[2]]
    return value


def parse_pairs(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    pairs: dict[str, str] = {}
    for item in filter(str.strip, re.split(SEPARATOR, value)):
        name, equals, number = (part.strip() for part in item.replace("\\,", ",").rpartition("="))
        if not (name and equals):
            raise ValueError(f'"{item}" is not NAME=NUMBER; write it like a=0.9,b=0.1')
        if name in pairs:
            raise ValueError(f'"{name}" is given twice')
        pairs[name] = number
    return pairs


def split_numbers(value: Any) -> Any:
    """Read a list of numbers that is written as one number, or with commas."""
    if value is None:
        return None
    items = value if isinstance(value, list | tuple) else [value]
    return [part for item in items for part in (map(str.strip, item.split(",")) if isinstance(item, str) else [item])]


Strings = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]
"""A list of strings, which may be written as one."""

CommaList = Annotated[Strings, AfterValidator(lambda items: ",".join(items).replace(",", " ").split())]
"""A list of words, which may be written as a,b."""

Count = Annotated[int, BeforeValidator(_parse_count)]
"""An integer, which may be written as 100M or 1.5k."""

Sizes = Annotated[list[Count], BeforeValidator(split_numbers)]
"""One or more counts, which may be written as 32000 or as 16k,32k."""

Weights = Annotated[dict[str, float], BeforeValidator(parse_pairs)]
"""A table of numbers, which may be written as a=0.9,b=0.1."""

Counts = Annotated[dict[str, Count], BeforeValidator(parse_pairs)]
"""A table of integers, which may be written as a=400k,b=100."""
