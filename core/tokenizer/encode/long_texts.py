"""Cutting a long text into stretches whose ids, one after another, are those of the whole.

A cut follows a letter or digit and precedes a space, a line end or a stop. A split pattern ends a word there, or else
spans words and goes on as it would at the start of a text. None looks back, or looks ahead from such a word. Where no
token holds the two bytes either, no merge, piece or user symbol can cross the cut.
"""

import re
from collections.abc import Iterable, Iterator
from functools import cache

from tokenmill.arrays.ragged import Array, Ragged, offsets_of

_WORD_END = re.compile(r'[^\W_][ \t\r\n,.;"、。]')
_BEFORE_SPACE = re.compile(r"[^\W_] (?=.)")


class LongTextCutter:
    def __init__(self, tokens: Iterable[bytes], *, dummy_prefix: bool) -> None:
        """With `dummy_prefix` each cut takes out a space, which encoding the next stretch puts back."""
        self._is_joined = cache(b"\xff".join(tokens).__contains__)  # no character has that byte
        self._places, self._gap = (_BEFORE_SPACE, 1) if dummy_prefix else (_WORD_END, 0)

    def stretches(self, text: Array, size: int) -> Iterator[Ragged]:
        """Yield views of about `size` bytes, each as one row. Where there is no place to cut, they are longer."""
        start = 0
        for at in range(size, len(text), size):
            if cut := self._first_cut(text[at : at + size].tobytes()):
                yield Ragged(text[start : at + cut], offsets_of([at + cut - start]))
                start = at + cut + self._gap
        yield Ragged(text[start:], offsets_of([len(text) - start]))

    def _first_cut(self, window: bytes) -> int | None:
        characters = window.decode(errors="surrogateescape")  # either end may lie inside a character
        for place in self._places.finditer(characters):
            before, after = (character.encode() for character in place[0])
            if not self._is_joined(before[-1:] + after[:1]):
                return len(characters[: place.start() + 1].encode(errors="surrogateescape"))
        return None
