"""Cut text into the words that SentencePiece pieces may not cross.

The rules follow that library's conventions. A word is a run of one kind of character (Latin letters, Chinese and
Japanese, other letters, or anything else) with the one space before it. Further spaces are a word of their own, and a
combining mark stays with what it follows.
"""

import re
from collections.abc import Sequence
from functools import cache

import numpy as np

from tokenmill.arrays.kernels import bare_kernel, helper
from tokenmill.arrays.ragged import Array, Ragged
from tokenmill.tokenizer.encode.cutting import Symbols
from tokenmill.tokenizer.text import characters

_OTHER, _SPACE, _MARK, _DIGIT, _LETTER, _LATIN, _HAN = range(7)
_JOINERS = [0x200C, 0x200D]
_BLOCKS = {
    _LATIN: [(0, 0x2FF), (0x1E00, 0x1EFF)],
    _HAN: [(0x3005, 0x30FF), (0x31F0, 0x9FFF), (0xF900, 0xFAFF), (0xFF66, 0xFF9F), (0x20000, 0x3FFFF)],
}


@cache
def _kinds(split_digits: bool) -> Array:
    """Return each code point's kind."""
    classes = characters.character_classes()
    kinds = np.full(len(classes), _OTHER, np.uint8)
    kinds[classes & characters.LOWER != 0] = kinds[_JOINERS] = _MARK  # of these, all but the letters are marks
    kinds[classes & characters.LETTER != 0] = _LETTER
    for kind, blocks in _BLOCKS.items():
        for first, last in blocks:
            block = kinds[first : last + 1]
            block[block == _LETTER] = kind
    if split_digits:
        kinds[classes & characters.NUMBER != 0] = _DIGIT
    kinds[ord(" ")] = _SPACE
    return kinds


def split_words(texts: Ragged, *, split_digits: bool = False) -> Ragged:
    """Return the words of valid UTF-8 texts, back to back in the same bytes."""
    data, cuts = np.require(texts.data, np.uint8, ["C", "W"]), np.empty(len(texts.data) + 1, np.int64)
    return Ragged(data, cuts[: _split(data, np.array(texts.offsets), _kinds(split_digits), cuts)])


def without_symbols(texts: Ragged, symbols: Sequence[str]) -> Ragged:
    """Cut out the strings that are whole tokens already, so that nothing is learned from or across them."""
    if not symbols or not len(Symbols(dict.fromkeys(map(str.encode, symbols), 0)).find(texts)):
        return texts
    data = texts.data.tobytes()
    present = sorted((symbol for symbol in map(str.encode, symbols) if symbol in data), key=len, reverse=True)
    spans = np.array([found.span() for found in re.finditer(b"|".join(map(re.escape, present)), data)])
    spans = spans[texts.offsets[np.searchsorted(texts.offsets, spans[:, 0], "right")] >= spans[:, 1]]
    offsets = np.union1d(texts.offsets, spans)
    return Ragged(texts.data, offsets).take(np.flatnonzero(~np.isin(offsets[:-1], spans[:, 0])))


def code_points(texts: Ragged) -> Ragged:
    """Return valid UTF-8 texts as rows of int32 code points."""
    data, offsets = np.require(texts.data, np.uint8, ["C", "W"]), np.array(texts.offsets)
    points = np.empty(len(data), np.int32)
    _decode(data, offsets, points)
    return Ragged(points[: offsets[-1]], offsets)


@helper
def _character(data: Array, at: int, stop: int) -> tuple[int, int]:
    """Return the code point at `at` and its length in bytes. It reads nothing past `stop`, whatever the bytes."""
    point = int(np.int64(data[at]))
    if point < 0xC0:
        return point, 1
    length = min(2 + (point >= 0xE0) + (point >= 0xF0), stop - at)
    point &= 0x7F >> length
    for index in range(at + 1, at + length):
        point = point << 6 | data[index] & 0x3F
    return min(point, 0x10FFFF), length


@bare_kernel
def _decode(data: Array, offsets: Array, points: Array) -> None:
    """Fill `points`, and change `offsets` from bytes to characters."""
    at = count = 0
    for row in range(1, len(offsets)):
        while at < offsets[row]:
            points[count], length = _character(data, at, offsets[row])
            at, count = at + length, count + 1
        offsets[row] = count


@bare_kernel
def _split(data: Array, offsets: Array, kinds: Array, cuts: Array) -> int:
    """Fill `cuts` with the start of each word and the end of the last. Return their number."""
    count = 0
    for row in range(len(offsets) - 1):
        at, stop, before = offsets[row], offsets[row + 1], -1
        while at < stop:
            point, length = _character(data, at, stop)
            kind = int(np.int64(kinds[point]))
            if kind == _MARK:
                kind = before if before >= _LETTER else _OTHER
            if before == _SPACE and kind != _SPACE and kind != _DIGIT:
                cuts[count] = at - 1
                count += cuts[count - 1] != at - 1
            else:  # written and then kept or not, since a branch here would be mispredicted once per word
                cuts[count] = at
                count += (kind != before) | (kind == _DIGIT)
            at, before = at + length, kind
    cuts[count] = len(data)
    return count + 1
