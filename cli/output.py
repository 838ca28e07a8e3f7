"""Printing. Everything here treats a value as text: no markup is read, and control characters are escaped."""

import csv
import json
import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import is_dataclass
from typing import Annotated

from cyclopts import Parameter
from rich.console import Console
from rich.table import Table
from rich.text import Text

from tokenmill.flows.report.blocks import Block, Line
from tokenmill.io.locations import redact
from tokenmill.json_records import to_json

Home = Annotated[
    str | None, Parameter(help="The folder for the registry and the store. By default TOKENMILL_HOME, or ./.tokenmill.")
]
Switch = Annotated[bool, Parameter(negative=(), show_default=False)]
Json = Annotated[Switch, Parameter(help="Print one JSON value on stdout.")]

_CONTROL = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_FORMULA = re.compile(r"(?![-+]\d*\.?\d+(?:[eE][-+]?\d+)?\Z)\s*[-+=@\uff0d\uff0b\uff1d\uff20]")  # a number is none
_UNBOUNDED = 10_000  # columns when the output is not a terminal, so that no digest or path is folded


def console(*, stderr: bool = False) -> Console:
    width = None if (sys.stderr if stderr else sys.stdout).isatty() else _UNBOUNDED
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, width=width)


def printable(value: object) -> str:
    """Escape whatever could move the cursor or reorder the line. Line feeds stay."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), str(value))


def say(text: object = "", *, style: str = "", stderr: bool = False) -> None:
    console(stderr=stderr).print(Text(printable(text), style=style), soft_wrap=True)


def complain(text: object) -> None:
    say(f"Error: {redact(str(text))}", style="red", stderr=True)


def warn(text: object) -> None:
    say(f"Warning: {text}", style="yellow", stderr=True)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2, default=lambda each: to_json(each) if is_dataclass(each) else str(each)))


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print rows under headers. Columns of numbers are aligned to the right, and None is blank."""
    rows = list(rows)
    table = Table(box=None, pad_edge=False, header_style="bold")
    for column, header in enumerate(headers):
        numeric = all(isinstance(row[column], int | float | None) for row in rows)
        table.add_column(Text(printable(header)), justify="right" if numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(_cell(value)) for value in row))
    if sys.stdout.isatty():
        console().print(table)
        return
    plain = console()
    with plain.capture() as captured:  # the spaces that pad the last column would wrap in a log or a pager
        plain.print(table)
    sys.stdout.writelines(line.rstrip(" ") + "\n" for line in captured.get().split("\n")[:-1])


def print_csv(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A file is escaped as a terminal is, since it may be shown in one. A quote mark keeps a formula from being run."""

    def as_text(value: str) -> str:
        return "'" * bool(_FORMULA.match(value)) + printable(value)

    lines = ([as_text(value) if isinstance(value, str) else value for value in row] for row in (headers, *rows))
    csv.writer(sys.stdout).writerows(lines)


def print_blocks(blocks: Iterable[Block]) -> None:
    for block in blocks:
        if isinstance(block, Line):
            say(block.text, style=block.style)
        elif block.rows:
            say()
            print_table(*block)


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.3f}"
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:,}"
    return "" if value is None else printable(value)
