"""Cutting text by writing system.

A line belongs to the script that most of its letters' bytes are in, so a name in Latin letters leaves a Russian
sentence whole, and a tokenizer is judged on text as it is written. A line with no letters goes with the one before.
"""

import sys
from collections.abc import Iterator
from functools import cache

import numpy as np
import regex

from tokenmill.arrays.ragged import Array

_UNICODE_SCRIPTS = (
    "Latin", "Han", "Cyrillic", "Greek", "Arabic", "Hebrew", "Hangul", "Thai", "Lao", "Khmer", "Myanmar", "Tibetan",
    "Devanagari", "Bengali", "Gurmukhi", "Gujarati", "Oriya", "Tamil", "Telugu", "Kannada", "Malayalam", "Sinhala",
    "Armenian", "Georgian", "Ethiopic", "Mongolian", "Syriac", "Thaana", "Cherokee", "Tifinagh",
)  # fmt: skip
NO_LETTERS = "No letters"
_NAMES = (NO_LETTERS, "Other", "Japanese", *_UNICODE_SCRIPTS)
_HAN, _JAPANESE = _NAMES.index("Han"), _NAMES.index("Japanese")
_ASCII_LETTER = regex.compile("[A-Za-z]")


@cache
def _script_table() -> Array:
    """Return each code point's index in _NAMES."""
    characters = np.arange(0x40000, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")  # no letter is higher
    classes = [r"[\p{L}--\p{Script=Common}]", r"[\p{Script=Hiragana}\p{Script=Katakana}]"]
    classes += [rf"[\p{{Script={name}}}&&[\p{{L}}\p{{M}}]]" for name in _UNICODE_SCRIPTS]
    table = np.zeros(sys.maxunicode + 1, np.uint8)
    for script, pattern in enumerate(classes, start=1):
        for match in regex.finditer(f"{pattern}+", characters, regex.V1):
            table[match.start() : match.end()] = script
    return table


def split_by_script(text: str) -> Iterator[tuple[str, str]]:
    """Yield (script, lines) so that the lines, joined, are the text."""
    if text.isascii():
        yield ("Latin" if _ASCII_LETTER.search(text) else NO_LETTERS), text
        return
    points = np.frombuffer(text.encode("utf-32-le"), "<u4")
    starts = np.concatenate([[0], np.flatnonzero(points[:-1] == ord("\n")) + 1])
    scripts = _line_scripts(points, starts)
    lettered = np.flatnonzero(scripts)
    if not len(lettered):
        yield NO_LETTERS, text
        return
    changes = lettered[np.flatnonzero(np.diff(scripts[lettered], prepend=0))]
    cuts = [0, *starts[changes[1:]].tolist(), len(text)]
    for index, line in enumerate(changes):
        yield _NAMES[scripts[line]], text[cuts[index] : cuts[index + 1]]


def _line_scripts(points: Array, starts: Array) -> Array:
    lines = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(points)))
    sizes = 1 + np.searchsorted([0x80, 0x800, 0x10000], points, "right")
    cells = lines * len(_NAMES) + _script_table()[points]
    weights = np.bincount(cells, sizes, len(starts) * len(_NAMES)).reshape(len(starts), -1)
    weights[:, 0] = 0
    weights[:, _JAPANESE] += weights[:, _HAN] * (weights[:, _JAPANESE] > 0)  # Han beside kana is Japanese
    scripts: Array = weights.argmax(axis=1)
    return scripts
