"""Finding what repeats within one document: lines, paragraphs and runs of words, each known by a 64-bit hash."""

from typing import NamedTuple

import numpy as np

from tokenmill.arrays.kernels import bare_kernel, helper, signed, unsigned
from tokenmill.arrays.ragged import Array

TOP_NGRAMS = range(2, 5)
REPEATED_NGRAMS = range(5, 11)
_LONGEST_TOP, _LONGEST = TOP_NGRAMS[-1], REPEATED_NGRAMS[-1]


class Scratch(NamedTuple):
    keys: Array
    places: Array
    firsts: Array
    copies: Array
    table: Array

    @classmethod
    def of(cls, size: int) -> "Scratch":
        places, firsts, copies = np.empty((3, size), np.int32)
        return cls(np.empty(size, np.int64), places, firsts, copies, np.empty(4 * size + 4, np.int32))


@helper
def mix(state: int, value: int) -> int:
    product = unsigned(state ^ value) * unsigned(0x9E3779B97F4A7C15)
    return signed(product ^ product >> unsigned(29))


@bare_kernel
def group(keys: Array, count: int, firsts: Array, copies: Array, table: Array) -> None:
    """Give each key the index of its first copy in `firsts`, and that first copy the number of them in `copies`."""
    mask = 3
    while mask < 2 * count:
        mask = 2 * mask + 1
    for slot in range(mask + 1):
        table[slot] = -1
    for index in range(count):
        key = keys[index]
        slot = key & mask
        while table[unsigned(slot)] >= 0 and keys[unsigned(table[unsigned(slot)])] != key:
            slot = slot + 1 & mask
        first = index if table[unsigned(slot)] < 0 else table[unsigned(slot)]
        table[unsigned(slot)] = firsts[index] = first
        copies[index] = 0
        copies[unsigned(first)] += 1


@helper
def count_repeats(keys: Array, lengths: Array, count: int, scratch: Scratch) -> tuple[int, int]:
    """Return how many of the items repeat an earlier one, and their length in all."""
    group(keys, count, scratch.firsts, scratch.copies, scratch.table)
    repeats = length = 0
    for index in range(count):
        if scratch.firsts[index] != index:
            repeats, length = repeats + 1, length + lengths[index]
    return repeats, length


@bare_kernel
def count_ngrams(words: Array, ends: Array, total: int, scratch: Scratch, chars: Array) -> None:
    """Add to `chars[n - 2]` the characters in the commonest n-gram's copies, or for longer ones in all repeats.

    `words` are hashes, and `ends` the running sum of their lengths. An n-gram can repeat only where both of the
    shorter ones in it do, so each round looks at no more than the places that the last one left.
    """
    keys, places, firsts, copies, table = scratch
    count = max(total - 1, 0)
    for at in range(count):
        keys[at], places[at] = mix(3 * words[at], words[at + 1]), at
    for n in range(2, min(total, _LONGEST) + 1):
        group(keys, count, firsts, copies, table)
        most, top, kept = 1, 0, 0
        for index in range(count):
            if copies[index] > most:
                most, top = copies[index], places[index]
        if n <= _LONGEST_TOP:
            chars[n - 2] += most * (ends[top + n] - ends[top] + n - 1)
        else:
            chars[n - 2] += _repeated_chars(ends, n, count, scratch)
        for index in range(count - 1):
            at = places[index]
            repeats = (copies[unsigned(firsts[index])] > 1) & (copies[unsigned(firsts[index + 1])] > 1)
            if repeats & (places[index + 1] == at + 1):
                keys[unsigned(kept)], places[unsigned(kept)] = mix(keys[index], words[unsigned(at + n)]), at
                kept += 1
        count = kept


@helper
def _repeated_chars(ends: Array, n: int, count: int, scratch: Scratch) -> int:
    """Go through the text, and step over each n-gram that was met before, so that no character counts twice."""
    met, chars, resume = scratch.table, 0, 0
    for index in range(count):
        met[index] = False
        at, first = scratch.places[index], unsigned(scratch.firsts[index])
        if at >= resume:
            if met[first]:
                chars, resume = chars + ends[unsigned(at + n)] - ends[unsigned(at)], at + n
            met[first] = True
    return chars
