"""Typed records that are stored or printed as JSON."""

from dataclasses import dataclass, fields
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(kw_only_default=True, frozen_default=True)
@dataclass(frozen=True)
class JsonRecord:
    """Each subclass is a frozen dataclass."""

    inline: ClassVar[tuple[str, ...]] = ()  # records whose keys stand beside this one's own

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        dataclass(cls, frozen=True, kw_only=True)


def to_json(value: Any) -> Any:
    """Return dataclasses, and whatever holds them, as JSON. A field whose default is None is left out while it is."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, dict):
        return {key: to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json(item) for item in value]
    if hasattr(value, "to_json"):
        return value.to_json()
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if isinstance(value, datetime | Path):
        return as_time(value) if isinstance(value, datetime) else str(value)
    found: dict[str, Any] = {}
    for field in fields(value):
        if (item := getattr(value, field.name)) is not None or field.default is not None:
            found |= to_json(item) if field.name in getattr(value, "inline", ()) else {field.name: to_json(item)}
    return found


def as_time(moment: datetime) -> str:
    """A time with no zone is local."""
    return moment.astimezone(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")


def from_json(kind: type[T], value: Any) -> T:
    """Check JSON against a record's types. Keys that it does not have are passed over."""
    record: T = _adapter(kind).validate_python(value)  # type: ignore[arg-type]
    return record


@cache
def _adapter(kind: type) -> Any:
    from pydantic import TypeAdapter  # here, since look-ups only print

    return TypeAdapter(kind)


class Details(JsonRecord):
    """What a version records of its artifact. The warnings are told to each run that makes or reuses it."""

    warnings: list[str] | None = None
