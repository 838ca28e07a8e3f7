"""What a team states about where its text came from. It is recorded with a run, and shapes no artifact."""

from datetime import date
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, TypeAdapter, ValidationError, field_validator, model_validator

from tokenmill.errors import InputError, suggest
from tokenmill.io.files import expand_home, read_toml
from tokenmill.io.locations import redact
from tokenmill.options import Flag, Options

MAX_SOURCES_BYTES = 1_000_000

_EXAMPLE = 'Give each domain a table: a line [web], and under it license = "MIT".'


def _as_text(value: Any) -> Any:
    """TOML reads a date or a year that has no quotes as a value of its own."""
    text = value.isoformat() if isinstance(value, date) else str(value) if type(value) is int else value
    return text.strip() or None if isinstance(text, str) else text


_Text = Annotated[Annotated[str, Field(max_length=2000)] | None, BeforeValidator(_as_text)]


class Source(Options):
    """One domain's origin."""

    license: _Text = None
    url: _Text = None
    collected: _Text = None
    description: _Text = None

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            raise ValueError(f"it is not a table. {_EXAMPLE}")
        for key in value.keys() - cls.model_fields.keys():
            advice = suggest(str(key).lower(), cls.model_fields) or ' A domain with a dot needs quotes: ["a.org"].'
            raise ValueError(f'"{key}" is none of {", ".join(cls.model_fields)}.{advice}')
        return value

    @field_validator("url")
    @classmethod
    def _refuse_password(cls, url: str | None) -> str | None:
        if url and redact(url) != url:
            raise ValueError("it holds a password or key, which a card would publish. Take that out.")
        return url


class ProvenanceOptions(Options):
    sources: Annotated[str | dict[str, Source] | None, Flag(path=True)] = None
    """A TOML file with each domain's license, url, collected and description, for `card`. The run records them."""

    def resolved(self) -> Self:
        settings = super().resolved()
        if not isinstance(settings.sources, str):
            return settings
        return settings.model_copy(update={"sources": read_sources(expand_home(settings.sources))})

    @field_validator("sources", mode="before")
    @classmethod
    def _check_tables(cls, value: Any) -> Any:
        return _parse(value) if isinstance(value, dict) else value


def read_sources(path: Path) -> dict[str, Source]:
    table = read_toml(path, "file of sources", MAX_SOURCES_BYTES)
    if not table:
        raise InputError(f"{path}: it names no domain. {_EXAMPLE}")
    try:
        return _parse(table)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _parse(table: dict[str, Any]) -> dict[str, Source]:
    try:
        return TypeAdapter(dict[str, Source]).validate_python(table)
    except ValidationError as error:
        first = error.errors()[0]
        domain, *key = first["loc"]
        problem = first["msg"].removeprefix("Value error, ") if first["type"] == "value_error" else f"{first['msg']}."
        raise InputError(f"[{domain}]{f' {key[0]}' if key else ''}: {problem}") from None
