"""`query`: read-only SQL."""

import math
from collections import Counter
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from tokenmill.cli.output import Home, Json, Switch, print_csv, print_json, print_table
from tokenmill.cli.registry.common import open_registry
from tokenmill.storage.records import Rows


def query(
    sql: Annotated[str, Parameter(allow_leading_hyphen=True)],
    /,
    *,
    format: Literal["table", "csv", "json"] = "table",
    as_csv: Annotated[Switch, Parameter(name="--csv")] = False,
    home: Home = None,
    json: Json = False,
) -> None:
    """Run one SELECT over the registry's views.

    Args:
        sql: The query. The views: runs, settings, packages, inputs, drops, steps, artifacts, files, parents, versions,
            run_versions, checks, aliases, events, takedowns, run_takedowns.
        format: How to print the rows.
        as_csv: Short for --format csv.
    """
    with open_registry(home) as registry:
        found = registry.query(sql)
    rows = [[_value(value) for value in row] for row in found.rows]
    if json or format == "json":
        keys = _distinct_columns(found)
        print_json([dict(zip(keys, row, strict=True)) for row in rows])
    elif as_csv or format == "csv":
        print_csv(found.columns, rows)
    else:
        print_table(found.columns, rows)


def _value(value: Any) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)  # JSON has no such number
    return value.hex() if isinstance(value, bytes) else value


def _distinct_columns(found: Rows) -> list[str]:
    """A join may give two columns one name, and an object can hold only one: the second becomes `name:2`."""
    seen: Counter[str] = Counter()
    keys = []
    for column in found.columns:
        seen[column] += 1
        keys.append(column if seen[column] == 1 else f"{column}:{seen[column]}")
    return keys
