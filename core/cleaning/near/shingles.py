"""A text's shingles: the 64-bit hash of each run of five words.

A word is a run of folded letters and digits, or one character of a script that has no spaces. A text of fewer than five
words is one shingle, and a text with no word has none.
"""

import numpy as np

from tokenmill.arrays.intrinsics import select
from tokenmill.arrays.kernels import bare_kernel, helper, signed, unsigned
from tokenmill.arrays.ragged import Array, Ragged
from tokenmill.cleaning.letters import CODE_MASK, EDGE, fold, fold_table

WORDS = 5

_ODD = 0x2545F4914F6CDD1D


def shingles(texts: Ragged) -> Ragged:
    """Return each text's shingles as int64, in its own order and with repeats."""
    letters, _ = fold(texts, fold_table())
    hashes, offsets = np.empty(len(letters.data), np.int64), np.zeros(len(texts) + 1, np.int64)  # few pages are touched
    _hash_shingles(letters.data, letters.offsets, hashes, offsets)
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


@bare_kernel
def _hash_shingles(letters: Array, offsets: Array, out: Array, ends: Array) -> None:
    """Write a text's words, and then its shingles over them."""
    for row in range(len(offsets) - 1):
        first = ends[row]
        last, value = first - 1, 0
        for at in range(offsets[row], offsets[row + 1]):  # with no branch at a word's start, which cannot be foreseen
            letter = signed(letters[unsigned(at)])
            starts = (letter & EDGE != 0) | (last < first)
            last += starts
            value = (select(starts, 0, value) ^ letter & CODE_MASK) * _ODD
            out[unsigned(last)] = value
        for at in range(first, last + 1):
            out[unsigned(at)] = _mix(out[unsigned(at)])
        size = min(WORDS, last + 1 - first)
        ends[row + 1] = last + 2 - size if size else first
        for at in range(first, ends[row + 1]):
            value = 0
            for word in range(size):
                value = value * _ODD + out[unsigned(at + word)]
            out[unsigned(at)] = _mix(value)
