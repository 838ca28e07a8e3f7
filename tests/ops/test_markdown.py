"""What a corpus calls its files and domains stays text in a report."""

import base64
import re
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from tokenmill.flows.report import markdown

AWKWARD = [
    "<img src=x onerror=alert(1)>",
    "[a](b) ![c](d)",
    "a|b \\| c\\",
    "**b** _i_ `c` ~~s~~ snake_case __init__.py",
    "# title",
    "- item",
    "1. first",
    "&amp; &#60;",
    '"] --> evil["x',
    "```",
]


@pytest.mark.parametrize("name", AWKWARD)
def test_text_is_shown_literally_in_lists_and_tables(name):
    page = f"{markdown.bullets([name])}\n\n{markdown.table([name], [[name]])}"
    inlines = [token.children for token in MarkdownIt("js-default").parse(page) if token.type == "inline"]
    assert [[(child.type, child.content) for child in children] for children in inlines] == [[("text", name)]] * 3


@pytest.mark.parametrize("name", [*AWKWARD, "a\0\x1b[2J\ud800"])
def test_labels_cannot_leave_a_chart_or_a_graph(name):
    encoded = markdown.bar_chart("chart", {name: 0}).partition("base64,")[2].rstrip(")")
    svg = ElementTree.fromstring(base64.b64decode(encoded))
    assert [shape.text for shape in svg] == [markdown.plain(name)[:22], None, "0"]
    assert re.fullmatch(r'n0\["[^"<>`\[\]]*"\]', markdown.graph({"key": name}, []).splitlines()[-2])


def test_addresses_are_not_links_and_lose_their_password():
    assert markdown.text("s3://me:secret@host.example/www.x") == (
        "s3<wbr>://me:&#42;&#42;&#42;<wbr>@host.example/www<wbr>.x"
    )
    assert markdown.text("tokenizer/web_v2@1") == "tokenizer/web_v2@1"


def test_long_tables_and_messages_are_cut_and_say_so():
    assert markdown.table(["n"], [[n] for n in range(1050)]).endswith("| 49 |\n\nAnd 1,000 more.")
    message = markdown.text("cause " + "x" * 10**6 + " remedy")
    assert re.fullmatch("cause x{900,1000} … x{900,1000} remedy", message)
