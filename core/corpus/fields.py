"""A record's fields: finding one by name, and spelling its value."""

import datetime
import json
import math
from collections.abc import Mapping
from typing import Any

Fields = dict[str, Any]

MISSING: Any = object()


def same_name(key: str, name: str) -> bool:
    """Compare field names, ignoring the case of ASCII letters."""
    return len(key) == len(name) and key.encode().lower() == name.encode().lower()


def find(fields: Mapping[str, Any], name: str) -> Any:
    """Return the field of this name, else of this name in another letter case, else at this dotted path, or MISSING."""
    if name in fields:
        return fields[name]
    for key, value in fields.items():
        if same_name(key, name):
            return value
    outer, dot, inner = name.partition(".")
    if dot and isinstance(nested := find(fields, outer), dict):
        return find(nested, inner)
    return MISSING


def as_label(value: Any) -> str:
    """Spell a value as an id, a group or a domain: alike whether JSON, CSV or Parquet held it, and "" for none."""
    if isinstance(value, str):
        return value
    if value is None or value is MISSING or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, float) and value.is_integer():  # a column of integers with a gap becomes floats in pandas
        return str(int(value))
    if isinstance(value, bool | list | dict):
        return json.dumps(value, sort_keys=True, ensure_ascii=False, default=str)
    return value.isoformat() if isinstance(value, datetime.date) else str(value)
