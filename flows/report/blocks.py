"""What a report is made of. Each place that prints one shows every value in them as text."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple


class Line(NamedTuple):
    text: str
    style: Literal["", "bold", "dim", "green", "red"] = ""


class Table(NamedTuple):
    headers: Sequence[str]
    rows: Sequence[Sequence[object]]


class Chart(NamedTuple):
    """A bar for each value. `caption` says what they are of. Only the UI draws one."""

    title: str
    caption: str
    values: Mapping[str, float]


Block = Line | Table
