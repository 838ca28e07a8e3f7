"""Text as a stream of letters and digits, with case, accents, punctuation and spacing taken out.

Matching on that stream finds "Janet's", "Janets" and "Janet s" alike, whichever way a copy treated punctuation.
"""

import threading
import unicodedata
from functools import cache
from typing import NamedTuple

import numpy as np

from tokenmill.arrays.kernels import kernel
from tokenmill.arrays.ragged import Array, Ragged

# What a character is. Scripts without spaces have no words to find, so a match may start at any of their characters.
SPACE, PUNCTUATION, IGNORED, LETTER, MARK, IDEOGRAPH, UNSPACED_LETTER = range(7)

CODE_MASK = (1 << 21) - 1
EDGE = 1 << 21
"""Set on a letter with which a match may start, and before which one may end."""
WEIGHT_SHIFT = 22
WORD_WEIGHT = 3
"""A word, or an ideograph, counts this much towards a run's length; a letter of a script such as Thai counts 1."""

_TABLE_END = 0x20000  # beyond lie ideographs, and then tags and private use
IDEOGRAPHS_END = 0x40000
_IDEOGRAPHS = ((0x3005, 0x312F), (0x31F0, 0x31FF), (0x3400, 0x9FFF), (0xF900, 0xFAFF), (0xFF66, 0xFF9F))
UNSPACED_ALPHABETS = ((0x0E00, 0x109F), (0x1780, 0x17FF))  # Thai, Lao, Tibetan, Myanmar; Khmer
_BUILDING = threading.Lock()


class FoldTable(NamedTuple):
    """For each code point below `_TABLE_END`: its kind, and the letters that it folds to, ended by zeros."""

    kinds: Array
    letters: Array


def fold_character(character: str) -> tuple[int, str]:
    """Return a character's kind and letters: "É" gives (LETTER, "e"), and "ß" gives (LETTER, "ss")."""
    code, category = ord(character), unicodedata.category(character)
    if code >= _TABLE_END:
        return (IDEOGRAPH, character) if code < IDEOGRAPHS_END else (IGNORED, "")
    if character.isspace():
        return SPACE, ""
    if category == "Cf" or 0x300 <= code < 0x370 or 0xFE00 <= code < 0xFE10:  # invisible, accents, selectors
        return IGNORED, ""
    if category[0] not in "LNM" or character == "ʼ":
        return PUNCTUATION, ""
    folded = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", character).casefold())
    kept = [c for c in folded if unicodedata.category(c)[0] in "LNM" and not 0x300 <= ord(c) < 0x370]
    letters = "".join(kept[: len(character.encode())])  # so that a text never has more letters than bytes
    if not letters:
        return IGNORED, ""
    if unicodedata.category(letters[0])[0] == "M":
        return MARK, letters
    if any(low <= code <= high for low, high in _IDEOGRAPHS):
        return IDEOGRAPH, letters
    return UNSPACED_LETTER if any(low <= code <= high for low, high in UNSPACED_ALPHABETS) else LETTER, letters


def fold_table() -> FoldTable:
    with _BUILDING:  # or every thread that starts at once would build its own
        return _fold_table()


@cache
def _fold_table() -> FoldTable:
    kinds, letters = zip(*map(fold_character, map(chr, range(_TABLE_END))), strict=True)
    return FoldTable(np.array(kinds, np.uint8), np.array(letters, "<U5").view("<u4").reshape(-1, 5))


def fold(texts: Ragged, table: FoldTable, *, origins: bool = False) -> tuple[Ragged, Array]:
    """Return each text's letters as uint32 (code, EDGE and weight) and, if asked, each letter's byte offset."""
    letters, offsets = np.empty(len(texts.data), np.uint32), np.zeros(len(texts) + 1, np.int64)
    places = np.empty(len(texts.data) if origins else 0, np.int64)
    _fold(texts.data, texts.offsets, table.kinds, table.letters, letters, offsets, places)
    return Ragged(letters[: offsets[-1]], offsets), places[: offsets[-1]]


@kernel
def _fold(data: Array, offsets: Array, kinds: Array, table: Array, out: Array, ends: Array, places: Array) -> None:
    """Fill `out`, `ends` and, unless it is empty, `places`. The texts are valid UTF-8."""
    word_start, count = EDGE | WORD_WEIGHT << WEIGHT_SHIFT, 0
    for row in range(len(offsets) - 1):
        at, end, flags = offsets[row], offsets[row + 1], word_start  # the flags are those of the next letter
        while at < end:
            code = np.int64(data[np.uint64(at)])
            if code < 0x80:  # with no branch on the kind, which the processor could not foresee
                kind = kinds[np.uint64(code)]
                out[np.uint64(count)] = table[np.uint64(code), 0] | flags
                if len(places):
                    places[count] = at
                count += kind == LETTER
                flags = (flags | EDGE) * (kind != LETTER) | word_start * (kind == SPACE)
                at += 1
                continue
            size = 2 + (code >= 0xE0) + (code >= 0xF0)
            code &= 0x7F >> size
            for index in range(at + 1, min(at + size, end)):
                code = code << 6 | data[index] & 0x3F
            kind = kinds[code] if code < _TABLE_END else IDEOGRAPH if code < IDEOGRAPHS_END else IGNORED
            if kind in (SPACE, IDEOGRAPH):
                flags = word_start
            elif kind == PUNCTUATION:
                flags |= EDGE
            elif kind == UNSPACED_LETTER:
                flags = EDGE | 1 << WEIGHT_SHIFT
            if kind >= LETTER:
                following = flags if kind == MARK else 0 if kind == LETTER else word_start
                flags = 0 if kind == MARK else flags
                for index in range(min(size, end - at)):
                    letter = table[code, index] if code < _TABLE_END else code * (index == 0)
                    if letter == 0:
                        break
                    out[count] = letter | flags
                    if len(places):
                        places[count] = at
                    count, flags = count + 1, 0
                flags = following
            at += size
        ends[row + 1] = count
