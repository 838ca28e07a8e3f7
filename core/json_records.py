"""Typed records that are stored or printed as JSON."""

from dataclasses import dataclass, fields
from functools import cache
from typing import Any, ClassVar, TypeVar, dataclass_transform

from pydantic import BaseModel, TypeAdapter

T = TypeVar("T")


@dataclass_transform(kw_only_default=True, frozen_default=True)
@dataclass(frozen=True)
class JsonRecord:
    """Each subclass is a frozen dataclass. A field whose default is None has no key in the JSON while it is None."""

    inline: ClassVar[tuple[str, ...]] = ()  # records whose keys stand beside this one's own

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        dataclass(cls, frozen=True, kw_only=True)


def to_json(value: Any) -> Any:
    """Return records, and whatever holds them, as JSON values."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, dict):
        return {key: to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json(item) for item in value]
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json")
    if hasattr(value, "to_json"):
        return value.to_json()
    found: dict[str, Any] = {}
    for field in fields(value):
        item = getattr(value, field.name)
        if item is not None or field.default is not None or not isinstance(value, JsonRecord):
            found |= to_json(item) if field.name in getattr(value, "inline", ()) else {field.name: to_json(item)}
    return found


def from_json(kind: type[T], value: Any) -> T:
    """Check JSON against a record's types. Keys that it does not have are passed over."""
    record: T = _adapter(kind).validate_python(value)  # type: ignore[arg-type]
    return record


_adapter = cache(TypeAdapter)


class Details(JsonRecord):
    """What a version records of its artifact. The warnings are told to each run that makes or reuses it."""

    warnings: list[str] | None = None
