"""A text's shingles: the 64-bit hash of each run of five words.

A word is a run of folded letters and digits, or one character of a script that has no spaces. A text of fewer than five
words is one shingle, and a text with no word has none.
"""

from functools import cache

import numpy as np

from tokenmill.arrays.intrinsics import select
from tokenmill.arrays.kernels import bare_kernel, helper, read_only, signed, unsigned
from tokenmill.arrays.ragged import Array, Ragged
from tokenmill.cleaning.letters import IDEOGRAPH, IDEOGRAPHS_END, IGNORED, LETTER, MARK, UNSPACED_LETTER, fold_table

WORDS = 5

_ODD = 0x2545F4914F6CDD1D
_OLDEST_FACTOR = int(np.int64(_ODD) ** (WORDS - 1))  # which wraps, as in the kernel

# The kernel's state has a bit for each kind of character that would start a word. A character clears and sets some.
_AT_FIRST = 1 << LETTER | 1 << MARK | 1 << IDEOGRAPH | 1 << UNSPACED_LETTER
_KINDS = np.arange(UNSPACED_LETTER + 1)
_CLEARS = (_KINDS >= LETTER) << MARK | (_KINDS == LETTER) << LETTER
_SETS = ~np.isin(_KINDS, [LETTER, MARK, IGNORED]) << LETTER


@cache
def _characters() -> Array:
    """For each code point: its kind, and the factor and the term that append its folded letters to a word's hash.

    The last row serves for all greater code points.
    """
    kinds, letters = fold_table()
    table = np.empty((IDEOGRAPHS_END + 1, 3), np.int64)
    table[:], table[:, 2], table[-1] = (IDEOGRAPH, _ODD, 0), np.arange(len(table)), (IGNORED, 1, 0)
    factors, terms = np.ones(len(kinds), np.int64), np.zeros(len(kinds), np.int64)
    for letter in letters.T:
        factor = np.where(letter, _ODD, 1)
        factors, terms = factors * factor, terms * factor + letter
    table[: len(kinds)] = np.column_stack([kinds, factors, terms])
    return table


def shingles(texts: Ragged) -> Ragged:
    """Return each text's shingles as int64, in its own order and with repeats."""
    hashes, offsets = np.empty(len(texts.data), np.int64), np.zeros(len(texts) + 1, np.int64)  # few pages are touched
    _hash_shingles(read_only(texts.data), read_only(texts.offsets), _characters(), hashes, offsets)
    return Ragged(hashes[: offsets[-1]], offsets)


def shingle_sets(texts: Ragged) -> Ragged:
    """Return each text's distinct shingles, sorted."""
    found = shingles(texts)
    for row in found:
        row.sort()
    is_new = np.ones(len(found.data) + 1, bool)
    is_new[1:-1] = found.data[1:] != found.data[:-1]
    is_new[found.offsets] = True
    places = np.flatnonzero(is_new[:-1])
    return Ragged(found.data[places], places.searchsorted(found.offsets))


@helper
def _mix(value: int) -> int:
    value = (value ^ signed(unsigned(value) >> unsigned(32))) * _ODD
    return value ^ signed(unsigned(value) >> unsigned(29))


@helper
def _hash_words(text: Array, characters: Array, out: Array) -> int:
    """Return how many there are. Nothing branches on a word's start, which the processor could not foresee."""
    at, count, value, state = 0, 0, 0, _AT_FIRST
    while at < len(text):
        code, size = signed(text[unsigned(at)]), 1
        if code >= 0x80:
            size = 2 + (code >= 0xE0) + (code >= 0xF0)
            code &= 0x7F >> size
            for index in range(at + 1, min(at + size, len(text))):
                code = code << 6 | text[unsigned(index)] & 0x3F
            code = min(code, IDEOGRAPHS_END)
        kind, factor, term = characters[unsigned(code), 0], characters[unsigned(code), 1], characters[unsigned(code), 2]
        starts = state >> kind & 1
        value = select(starts != 0, 0, value) * factor + term
        count, state = count + starts, state & ~_CLEARS[unsigned(kind)] | _SETS[unsigned(kind)]
        out[unsigned(max(count - 1, 0))] = value
        at += size
    return count


@bare_kernel
def _hash_shingles(data: Array, offsets: Array, characters: Array, hashes: Array, ends: Array) -> None:
    """Write a text's words, and then its shingles over them."""
    for row in range(len(offsets) - 1):
        out = hashes[ends[row] :]
        words = _hash_words(data[offsets[row] : offsets[row + 1]], characters, out)
        size, count, value = min(WORDS, words), 0, 0  # `value` rolls along the words
        for at in range(words):
            out[unsigned(at)] = word = _mix(out[unsigned(at)])
            value = value * _ODD + word
            if at + 1 >= size:
                oldest, out[unsigned(count)] = out[unsigned(count)], _mix(value)
                value, count = value - oldest * _OLDEST_FACTOR, count + 1
        ends[row + 1] = ends[row] + count
