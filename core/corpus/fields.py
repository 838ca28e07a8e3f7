"""A record's fields: finding one by name, and filtering on their values."""

import datetime
import json
import math
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

Fields = dict[str, Any]

MISSING: Any = object()

_CONDITION = re.compile(r"([^=<>]*[^=<>!\s])\s*(>=|<=|=)(?![=<>])(.*)", re.DOTALL)
_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?", re.ASCII)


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


def parse_filter(conditions: Iterable[str]) -> Callable[[Fields], bool]:
    """Return the test for `--where`. Every condition must hold, but several "=" on one field are alternatives."""
    clauses: dict[tuple[str, str], list[tuple[str, str]]] = {}
    for condition in conditions:
        name, sign, value = _parse(condition)
        clauses.setdefault((name, "" if sign == "=" else condition), []).append((sign, value))

    def accepts(fields: Fields) -> bool:
        return all(
            any(_holds(find(fields, name), sign, value) for sign, value in alternatives)
            for (name, _), alternatives in clauses.items()
        )

    return accepts


def parse_fields(conditions: Iterable[str]) -> list[str]:
    """Return the fields that conditions test."""
    return [_parse(condition)[0] for condition in conditions]


def _parse(condition: str) -> tuple[str, str, str]:
    match = _CONDITION.fullmatch(condition.strip())
    if not match:
        raise ValueError(f'"{condition}" is not FIELD=VALUE, FIELD>=VALUE or FIELD<=VALUE')
    return match[1], match[2], match[3].strip()


def _holds(field: Any, sign: str, wanted: str) -> bool:
    """Compare as numbers where both sides are, and else as text, which orders ISO dates rightly."""
    found = as_label(field)
    number, limit = _number(found), _number(wanted)
    if number is not None and limit is not None:
        return {"=": number == limit, ">=": number >= limit, "<=": number <= limit}[sign]
    if sign == "=":
        return found.lower() == wanted.lower() if wanted.lower() in ("true", "false") else found == wanted
    if not found or limit is not None:
        return False
    return found >= wanted if sign == ">=" else found <= wanted


def _number(text: str) -> float | None:
    if len(text) > 100 or not _NUMBER.fullmatch(text := text.strip()):
        return None
    return int(text) if text.lstrip("+-").isdigit() else float(text)
