"""Any JSON object as an indented list of facts, with a table wherever rows share their keys."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tokenmill.cli.output import say
from tokenmill.cli.registry.common import line

_ITEMS_SHOWN = 40


def print_facts(facts: Mapping[str, Any]) -> None:
    say("\n".join(_facts(facts)))


def _facts(facts: Mapping[str, Any]) -> Iterator[str]:
    shown = {line(key): value for key, value in facts.items() if value not in (None, "", [], {}, ())}
    width = max(map(len, shown), default=0)
    for key, value in shown.items():
        if block := _block(value):
            yield key
            yield from (f"  {text}" for text in block)
        else:
            yield f"{key:<{width}}  {_inline(value)}"


def _block(value: Any) -> list[str]:
    """Return the lines of a value that is too large for one, and else none."""
    if isinstance(value, Mapping) and value and all(isinstance(item, Mapping) for item in value.values()):
        return _table([{"": key, **item} for key, item in value.items()])
    if isinstance(value, Mapping) and (len(value) > 4 or any(isinstance(v, Mapping | list) for v in value.values())):
        return list(_facts(value))
    if isinstance(value, list | tuple) and value and all(isinstance(item, Mapping) for item in value):
        return _table(value)
    return []


def _table(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    keys = list(dict.fromkeys(key for row in rows for key in row))
    cells = [list(map(line, keys)), *([_inline(row.get(key)) for key in keys] for row in rows[:_ITEMS_SHOWN])]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    aligns = [">" if all(type(row.get(key, 0)) in (int, float) for row in rows) else "<" for key in keys]
    lines = ["  ".join(f"{c:{a}{w}}" for c, a, w in zip(row, aligns, widths, strict=True)).rstrip() for row in cells]
    return lines + ([f"... and {len(rows) - _ITEMS_SHOWN:,} more; --json lists them"] if rows[_ITEMS_SHOWN:] else [])


def _inline(value: Any) -> str:
    match value:
        case None:
            return ""
        case bool():
            return "yes" if value else "no"
        case int():
            return f"{value:,}"
        case float():
            return f"{value:.4g}"
        case str():
            return line(value if len(value) <= 500 else f"{value[:500]}...")
        case Mapping():
            return ", ".join(f"{line(key)} {_inline(item)}" for key, item in value.items())
    items = [json.dumps(item) if isinstance(item, int | list) else _inline(item) for item in value[:_ITEMS_SHOWN]]
    return ", ".join(items) + (f" and {len(value) - _ITEMS_SHOWN:,} more" if value[_ITEMS_SHOWN:] else "")
