"""From JSON to records: parsing a line, the nesting limit, and the repair of lone surrogates."""

import codecs
import gc
import json
from collections.abc import Iterator
from typing import Any

import orjson

from tokenmill.corpus import items
from tokenmill.corpus.items import Bad, Lines, Row
from tokenmill.corpus.supervision import is_first_turn
from tokenmill.io.files import may_hold_long_integer

DECODER = json.JSONDecoder()

_KINDS = {list: "a list", dict: "an object", str: "a string", bool: "true or false", type(None): "null"}


def kind_of(value: Any) -> str:
    """Name a value's type for a message."""
    return _KINDS.get(type(value), "a number" if isinstance(value, int | float) else f"a {type(value).__name__}")


def parse_lines(lines: Lines) -> Iterator[Row | Bad]:
    for number, line in enumerate(lines.data.split(b"\n"), lines.number):
        if item := parse_line(number, line):
            yield item


def parse_line(number: int, line: bytes) -> Row | Bad | None:
    """Return None for a blank line."""
    try:
        value = orjson.loads(line)
    except orjson.JSONDecodeError:
        return _parse_leniently(number, line)
    if may_hold_long_integer(line):  # rounded, two long ids would be equal
        return _parse_leniently(number, line)
    return to_row(number, value, may_need_repair=False)


def _parse_leniently(number: int, line: bytes) -> Row | Bad | None:
    """Accept what Python's own json module writes (NaN, lone surrogates), and the BOMs of files joined with cat."""
    line = line.removeprefix(codecs.BOM_UTF8)
    if not line.strip():
        return None
    try:
        return to_row(number, DECODER.decode(line.decode()), may_need_repair=True)
    except UnicodeDecodeError as error:
        cut = error.reason == "unexpected end of data"
        return Bad(number, "the line is cut short. Restore the file, or remove the line." if cut else items.NOT_UTF8)
    except RecursionError:
        return Bad(number, items.TOO_DEEP)
    except ValueError as error:
        return Bad(number, not_json(error))


def not_json(error: ValueError) -> str:
    if not isinstance(error, json.JSONDecodeError):
        return "a number has too many digits. Write it as a string."
    if error.msg.startswith("Unterminated") or error.pos >= len(error.doc.rstrip()):
        return "not valid JSON: the record is cut short. Restore the file, or remove the record."
    return f"not valid JSON ({error.msg.removesuffix(' at')} at column {error.colno}). Correct or remove the record."


def to_row(number: int, value: Any, *, may_need_repair: bool) -> Row | Bad:
    if isinstance(value, list) and value and is_first_turn(value[0]):
        value = {"messages": value}
    if not isinstance(value, dict):
        return Bad(number, f'the record is {kind_of(value)}, not an object. Write it as {{"text": "..."}}.')
    if _is_too_deep(value):
        return Bad(number, items.TOO_DEEP)
    if may_need_repair:
        text, repairs = items.SURROGATE.subn("\ufffd", json.dumps(value, ensure_ascii=False))
        if repairs:
            return Row(number, json.loads(text), repaired=True)
    return Row(number, value)


def _is_too_deep(record: dict[str, Any]) -> bool:
    level: list[Any] = [record]
    for _ in range(items.MAX_NESTING):
        level = gc.get_referents(*level)  # the containers' children, listed in C; strings and numbers have none
        if not level:
            return False
    return any(isinstance(value, dict | list) for value in level)
