"""A step's key: its name and version, and a hash of its libraries' versions and its input.

The input is hashed field by field, so that none can be forgotten. A field at its default is left out, which is why a
new setting changes no key. The release and the names of classes and functions take no part.
"""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import MISSING, fields, is_dataclass
from functools import cache
from typing import Any

import numpy as np
from pydantic import BaseModel

from tokenmill.io.hashing import fingerprint
from tokenmill.storage.records import Artifact
from tokenmill.tasks.steps import UNKEYED, Step

_KEY = re.compile(r"([\w-]+)\.v(\d+)([\w+-]*):")


def step_key(step: Step[Any], libraries: Mapping[str, str | None], identity: Any) -> str:
    corrected = "".join(f"+{name}" for name in sorted(step.reader_corrections()))
    return f"{step.declaration.name}.v{step.declaration.version}{corrected}:{fingerprint([libraries, identity])}"


def parse_key(key: str) -> tuple[str, int, list[str]] | None:
    """Return the step's name, its version and its readers' corrections, or None for a key that does not show them."""
    match = _KEY.match(key)
    return (match[1], int(match[2]), match[3].split("+")[1:]) if match else None


class Identifier:
    """Turns inputs into JSON. One serves many steps, so that an array which they share is hashed once."""

    def __init__(self) -> None:
        self._hashed: dict[int, tuple[Any, Any]] = {}
        self._last: dict[str, tuple[Any, Any, set[str]]] = {}

    def identify(self, value: Any, changed: set[str]) -> Any:
        """`changed` gains "Class.field" for each field that is not at its default. Raises on a path or a set."""
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, Artifact):
            return value.digest
        if hasattr(type(value), "identity"):
            return value.identity()
        if isinstance(value, bytes):
            return hashlib.sha256(value).hexdigest()
        if isinstance(value, np.ndarray):
            if id(value) not in self._hashed:
                self._hashed[id(value)] = value, [value.dtype.str, value.shape, self.identify(value.tobytes(), changed)]
            return self._hashed[id(value)][1]
        if isinstance(value, range):
            return [value.start, value.stop, value.step]
        if isinstance(value, Mapping):
            return {key: self.identify(item, changed) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.identify(item, changed) for item in value]
        found = {}
        for name, default, label in _defaults(value.__class__):
            item = getattr(value, name)
            if default is MISSING or item != default:
                found[name] = self._field(label, item, changed)
                changed.update(() if default is MISSING else [label])
        return found

    def _field(self, label: str, value: Any, changed: set[str]) -> Any:
        """Steps of one kind share most of their input, so each field's last value is remembered."""
        if value is None or isinstance(value, str | int | float):
            return value
        if (last := self._last.get(label)) is None or last[0] is not value:
            own: set[str] = set()
            last = self._last[label] = value, self.identify(value, own), own
        changed |= last[2]
        return last[1]


@cache
def _defaults(record: type) -> list[tuple[str, Any, str]]:
    """Return each keyed field's name, its default, and "Class.field"."""
    if issubclass(record, BaseModel):
        infos = record.model_fields.items()
        defaults = {name: MISSING if i.is_required() else i.get_default(call_default_factory=True) for name, i in infos}
    elif is_dataclass(record):
        keyed = (field for field in fields(record) if UNKEYED not in getattr(field.type, "__metadata__", ()))
        defaults = {f.name: f.default if f.default_factory is MISSING else f.default_factory() for f in keyed}
    else:
        raise TypeError(f"A {record.__name__} has no stable form. Key its content, and mark it Unkeyed.")
    return [(name, default, f"{record.__name__}.{name}") for name, default in defaults.items()]
