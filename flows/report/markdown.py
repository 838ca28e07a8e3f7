"""The pieces of a report page: escaped text, tables, bar charts and graphs.

Whatever is passed in stays text. File names, domains and error messages come from the corpus, and the UI renders
Markdown with HTML in it.
"""

import base64
import html
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple
from urllib.parse import quote

from tokenmill.flows.report.blocks import Block, Chart, Line
from tokenmill.io.locations import redact

MAX_CHARACTERS = 2000
MAX_ROWS = 50

_GRAPH_STYLE = (
    '%%{init: {"themeVariables": {"lineColor": "#9ca3af", "fontSize": "18px"}, '
    '"flowchart": {"rankSpacing": 20, "padding": 4}}}%%'
)
_MARKUP = re.compile(r"[\\`*\[\]<>&|~#$]|(?<![^\W_])_|_(?![^\W_])|^[-+=]|(?<=\d)[.)](?= )")
_BARE_LINK = re.compile(r"(?i)(?=://)|(?<=www)(?=\.)|(?=@[\w&#;-]*\.)")


class Link(NamedTuple):
    label: str
    address: str


def render(blocks: Iterable[Block | Chart]) -> str:
    parts = []
    for block in blocks:
        if isinstance(block, Line):
            parts.append(text(block.text))
        elif isinstance(block, Chart):
            parts += [f"### {text(block.caption)}", bar_chart(block.title, block.values)]
        elif block.rows:
            parts.append(table(*block))
    return "\n\n".join(parts)


def plain(value: object) -> str:
    """Return one bounded line, with passwords hidden and unprintable characters spelled out."""
    line = redact(str(value))
    if len(line) > MAX_CHARACTERS:
        line = f"{line[: MAX_CHARACTERS // 2]} … {line[-MAX_CHARACTERS // 2 :]}"  # a message ends with its remedy
    return "".join(c if c.isprintable() else " " if c.isspace() else ascii(c)[1:-1] for c in line).strip()


def text(value: object) -> str:
    """Return Markdown that shows `value` literally: `a*b` becomes `a&#42;b`."""
    if isinstance(value, Link):
        return f"[{text(value.label)}]({quote(value.address)})"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    escaped = _MARKUP.sub(lambda match: f"&#{ord(match[0])};", plain("" if value is None else value))
    return _BARE_LINK.sub("<wbr>", escaped)  # addresses become links even when escaped, unless a tag divides them


def table(header: Sequence[str], rows: Iterable[Sequence[object]], most: int = MAX_ROWS) -> str:
    rows = list(rows)
    lines = [[text(name) for name in header], ["---"] * len(header)]
    lines += [[text(cell) for cell in row] for row in rows[:most]]
    more = f"\n\nAnd {len(rows) - most:,} more." if len(rows) > most else ""
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) + more


def bullets(items: Sequence[object]) -> str:
    more = [f"and {len(items) - MAX_ROWS:,} more"] if len(items) > MAX_ROWS else []
    return "\n".join(f"- {text(item)}" for item in [*items[:MAX_ROWS], *more])


def bar_chart(title: str, values: Mapping[str, float]) -> str:
    """Return an inline SVG image with a labelled bar per value. Its colours suit both of the UI's themes."""
    bars = list(values.items())[:MAX_ROWS]
    largest = max(value for _, value in bars) or 1
    shapes = []
    for row, (label, value) in enumerate(bars):
        top, width = 22 * row, round(380 * value / largest) + 1
        shapes.append(
            f'<text x="150" y="{top + 15}" text-anchor="end">{html.escape(plain(label)[:22])}</text>'
            f'<rect x="158" y="{top + 2}" width="{width}" height="17" rx="2" fill="#3b82f6"/>'
            f'<text x="{164 + width}" y="{top + 15}">{text(value)}</text>'
        )
    svg = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="640" height="{22 * len(bars)}" '
        f'font-family="sans-serif" font-size="13" fill="#747b87">{"".join(shapes)}</svg>'
    )
    return f"![{text(title)}](data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()})"


def graph(labels: Mapping[str, str], edges: Iterable[tuple[str, str]]) -> str:
    """Return a left-to-right Mermaid graph. `labels` maps the keys that `edges` use to what their boxes say."""
    nodes = {key: f"n{number}" for number, key in enumerate(labels)}
    lines = [f'{nodes[key]}["{_mermaid_text(label)}"]' for key, label in labels.items()]
    lines += [f"{nodes[source]} --> {nodes[target]}" for source, target in edges]
    return "\n".join(["```mermaid", _GRAPH_STYLE, "graph LR", *lines, "```"])


def _mermaid_text(label: str) -> str:
    return re.sub(r"[^\w /@.,-]", lambda match: f"#{ord(match[0])};", plain(label))
