"""What the settings of every flow have in common."""

import glob
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator
from pydantic.fields import FieldInfo

from tokenmill import progress
from tokenmill.commas import doubtful_division, split_commas, split_paths
from tokenmill.flows.settings.form import shape_form
from tokenmill.io.files import expand_home
from tokenmill.io.locations import redact
from tokenmill.options import Flag, Options
from tokenmill.storage.refs import check_name

_NAMED_PATH = re.compile(r"([\w.-]+=)(.+)", re.DOTALL)

Name = Annotated[str, AfterValidator(check_name)]
"""The name of a version."""

CorpusPaths = Annotated[list[str], Flag(positional=True, path=True), Field(min_length=1)]
"""Folders, files, globs or URLs; NAME=PATH sets a domain."""


Piece = TypeVar("Piece", bound=Options)


def cut(settings: Options, piece: type[Piece]) -> Piece:
    """Return one base class's fields of a flow's settings. The flow cuts them, and stages and steps get the pieces."""
    return piece.model_construct(**{name: getattr(settings, name) for name in piece.model_fields})


def flag_of(field: FieldInfo) -> Flag:
    return next((item for item in field.metadata if isinstance(item, Flag)), Flag())


def key_of(name: str, field: FieldInfo) -> str:
    """Return a setting's name as people write it: after "--", or in a recipe."""
    return (flag_of(field).name or name).replace("_", "-")


def items_of(field: FieldInfo, typed: str, base: Path) -> list[str]:
    """Return the items that one value of a list flag stands for. Relative paths start at `base`."""
    flag = flag_of(field)
    if flag.positional:
        return [typed]
    items = split_paths(typed, base) if flag.path else split_commas(typed, flag.item_start)
    if flag.tokens and (doubt := doubtful_division(typed, items)):
        progress.notice(f"{doubt}. A comma divides tokens, and \\, is a comma within one.")
    return items


def anchor_paths(model: type[BaseModel], values: Mapping[str, Any], base: Path) -> dict[str, Any]:
    """Make every path among the values absolute, starting at `base`."""
    fields = model.model_fields
    return {name: _anchor(value, base) if flag_of(fields[name]).path else value for name, value in values.items()}


def _anchor(value: Any, base: Path) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(_anchor_input(item, base) if isinstance(item, str) else item for item in value)
    if not isinstance(value, str) or not value or "://" in value:
        return value
    return os.path.normpath(base / expand_home(value))


def _anchor_input(value: str, base: Path) -> str:
    """Only inputs, which come as lists, may be patterns or NAME=PATH. An existing lang=en/ is a folder."""
    prefix = ""
    if (named := _NAMED_PATH.fullmatch(value)) and not os.path.lexists(base / value.partition("/")[0]):
        prefix, value = named.groups()
    if glob.escape(value) != value and not os.path.lexists(base / value):
        base = Path(glob.escape(str(base)))  # a folder such as "corpus [2024]" is no part of the pattern
    anchored: str = _anchor(value, base)
    return prefix + anchored


def _check_sizes(model: type[BaseModel], values: Mapping[str, Any]) -> None:
    """Refuse a local file that is too large before any work, such as hashing the corpus. Its reader checks a URL."""
    for name, value in values.items():
        if value and (limit := flag_of(model.model_fields[name]).limit):
            for path in [value] if isinstance(value, str) else value:
                with suppress(OSError):
                    limit.check(path, Path(path).stat().st_size)


class HomeSettings(Options):
    """The settings of a command that is given paths, which are made absolute and may hold no password."""

    # A refused value may be a password.
    model_config = ConfigDict(hide_input_in_errors=True, json_schema_extra=shape_form)

    home: Annotated[str | None, Flag(path=True)] = None
    """The folder for the registry and the store. By default TOKENMILL_HOME, or else ./.tokenmill."""

    @model_validator(mode="after")
    def _refuse_passwords(self) -> Self:
        # Prefect stores a flow's parameters in clear, and so does the registry.
        for name, field in type(self).model_fields.items():
            value = None if flag_of(field).text else getattr(self, name)
            for text in value if isinstance(value, list | tuple) else [value]:
                if isinstance(text, str) and "://" in text and redact(text) != text:
                    on_web = " (a login in ~/.netrc), or download the file" if re.search("https?://", text) else ""
                    raise ValueError(f"{name} holds a password or key; give it through the environment instead{on_web}")
        return self

    def resolved(self) -> Self:
        settings = super().resolved()
        anchored = anchor_paths(type(self), dict(settings), Path.cwd())
        _check_sizes(type(self), anchored)
        return settings.model_copy(update={key: new for key, new in anchored.items() if new != getattr(settings, key)})


class FlowSettings(HomeSettings):
    """Where and how a flow runs. None of these can change what it makes."""

    workers: int | None = Field(default=None, ge=1, le=1024)
    """Threads on this machine. By default one for each core, within any CPU quota."""

    dask: str | None = None
    """Run the tasks on the Dask cluster whose scheduler has this address, or on a new one with "local"."""
