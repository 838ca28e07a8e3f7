"""A JSON array, or indented objects one after another, read one value at a time."""

import codecs
import json
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from tokenmill.corpus import items
from tokenmill.corpus.items import Bad, DamageError, Item, ReadRequest, size_of
from tokenmill.corpus.readers.json_records import DECODER, not_json, to_row
from tokenmill.corpus.supervision import is_first_turn

_SPACE = re.compile(r"[ \t\r\n]*")
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
_LONGEST_TOKEN = 16  # an error this near the window's end may be a word or an escape that was cut in two


class _Window:
    """The unread start of a text, which grows only as far as the next value needs."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = codecs.iterdecode(chunks, "utf-8", "surrogateescape")
        self._damage: DamageError | None = None
        self._lines_before = 0
        self._text = ""
        self.position = 0

    @property
    def line(self) -> int:
        return self._lines_before + self._text.count("\n", 0, self.position) + 1

    def broken(self, problem: str) -> DamageError:
        """Give up on the text from here on."""
        rest = chain([self._text[self.position :]], self._chunks)
        return DamageError(problem, lambda: None if self._damage else size_of(rest))

    def peek(self) -> str:
        """Pass over spaces and return the next character, or "" at the end."""
        while True:
            space = _SPACE.match(self._text, self.position)
            assert space
            self.position = space.end()
            if self.position < len(self._text) or not self._grow():
                return self._text[self.position : self.position + 1]

    def take_value(self) -> tuple[Any, str]:
        """Return the next value and its source."""
        self.peek()
        while True:
            try:
                value, end = DECODER.raw_decode(self._text, self.position)
            except json.JSONDecodeError as error:
                cut = error.msg.startswith("Unterminated") or error.pos > len(self._text) - _LONGEST_TOKEN
                if cut and self._grow():
                    continue
                damage, self.position = self.broken(not_json(error)), error.pos
                raise damage from error
            except ValueError as error:
                raise self.broken(not_json(error)) from error
            except RecursionError as error:
                raise self.broken(items.TOO_DEEP) from error
            if isinstance(value, int | float) and end > len(self._text) - _LONGEST_TOKEN and self._grow():
                continue  # the number may go on
            source, self.position = self._text[self.position : end], end
            return value, source

    def _grow(self) -> bool:
        """Double the unread text, so that parsing a long value again and again stays linear. False at the end."""
        unread = len(self._text) - self.position
        if unread > items.MAX_RECORD_BYTES:
            raise self.broken(items.TOO_LARGE)
        more, size = [], 0
        try:
            for text in self._chunks:
                more.append(text)
                size += len(text)
                if size >= unread or unread + size > items.MAX_RECORD_BYTES:
                    break
        except DamageError as error:  # what came before it is still read
            self._damage = error
        if not more:
            if self._damage:
                raise self._damage
            return False
        self._lines_before = self.line - 1
        self._text, self.position = "".join([self._text[self.position :], *more]), 0
        return True


def read_values(chunks: Iterator[bytes], request: ReadRequest) -> Iterator[Item]:
    """Yield records numbered by item. A string stands for a record with that text. Bad syntax ends the file."""
    window = _Window(chunks)
    number = 0
    try:
        for number, (value, source) in enumerate(_values(window, request.chat), 1):
            if not source.isascii() and items.UNDECODED.search(source):
                yield Bad(number, items.NOT_UTF8)
            else:
                record = {request.text_fields[0]: value} if isinstance(value, str) else value
                yield to_row(number, record, may_need_repair=bool(_SURROGATE_ESCAPE.search(source)))
    except DamageError as error:
        yield Bad(number + 1, f"at line {window.line}, {error}", error.unread)


def _values(window: _Window, chat: bool) -> Iterator[tuple[Any, str]]:
    while start := window.peek():
        if start != "[":
            yield window.take_value()
            continue
        elements = _elements(window)
        for first in islice(elements, 1):
            yield _as_one(chain([first], elements), window) if chat and is_first_turn(first[0]) else first
        yield from elements


def _elements(window: _Window) -> Iterator[tuple[Any, str]]:
    window.position += 1
    while window.peek() != "]":
        yield window.take_value()
        if window.peek() == ",":
            window.position += 1
        elif window.peek() != "]":
            raise window.broken('the array is cut short, or lacks a ",". Restore or correct the file.')
    window.position += 1


def _as_one(elements: Iterator[tuple[Any, str]], window: _Window) -> tuple[list[Any], str]:
    values, sources, size = [], [], 0
    for value, source in elements:
        if (size := size + len(source)) > items.MAX_RECORD_BYTES:
            raise window.broken(items.TOO_LARGE)
        values.append(value)
        sources.append(source)
    return values, "".join(sources)
