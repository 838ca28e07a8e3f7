"""Any JSON object as a list of facts, with a table wherever rows share their keys."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from tokenmill.cli.output import printable, say
from tokenmill.cli.registry.common import line

_ITEMS_SHOWN = 40
_WIDTH = 100_000


def print_unfolded(layout: RenderableType) -> None:
    """Leave long lines to the terminal, so that a path or a digest can be copied whole."""
    lines = Console(width=_WIDTH).render_lines(layout, pad=False)
    say("\n".join("".join(segment.text for segment in each).rstrip() for each in lines))


def cell(text: object) -> Text:
    return Text(printable(line(text)))


def print_facts(facts: Mapping[str, Any]) -> None:
    print_unfolded(_facts(facts))


def _facts(facts: Mapping[str, Any]) -> Table:
    grid = Table.grid(padding=(0, 2))
    for key, value in facts.items():
        if value not in (None, "", [], {}, ()):
            grid.add_row(cell(key), _layout(value))
    return grid


def _layout(value: Any) -> RenderableType:
    if isinstance(value, Mapping) and all(isinstance(item, Mapping) for item in value.values()):
        return _table([{"": key, **item} for key, item in value.items()])
    if isinstance(value, Mapping) and (len(value) > 4 or any(isinstance(v, Mapping | list) for v in value.values())):
        return _facts(value)
    if isinstance(value, list | tuple) and all(isinstance(item, Mapping) for item in value):
        return _table(value)
    return cell(_inline(value))


def _table(rows: Sequence[Mapping[str, Any]]) -> RenderableType:
    table, keys = Table(box=None, pad_edge=False), dict.fromkeys(key for row in rows for key in row)
    for key in keys:
        table.add_column(
            cell(key), justify="right" if all(type(r.get(key, 0)) in (int, float) for r in rows) else "left"
        )
    for row in rows[:_ITEMS_SHOWN]:
        table.add_row(*(cell(_inline(row.get(key))) for key in keys))
    more = len(rows) - _ITEMS_SHOWN
    return Group(table, cell(f"... and {more:,} more; --json lists them")) if more > 0 else table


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
            return value if len(value) <= 500 else f"{value[:500]}..."
        case Mapping():
            return ", ".join(f"{key} {_inline(item)}" for key, item in value.items())
    items = [json.dumps(item) if isinstance(item, int | list) else _inline(item) for item in value[:_ITEMS_SHOWN]]
    return ", ".join(items) + (f" and {len(value) - _ITEMS_SHOWN:,} more" if value[_ITEMS_SHOWN:] else "")
