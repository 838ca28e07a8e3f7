"""Cutting documents into passages, and the seeded key by which passages are ranked."""

import numpy as np

from tokenmill.arrays.kernels import bare_kernel, helper, read_only
from tokenmill.arrays.ragged import Array, Ragged


def cut_passages(texts: Ragged, limit: int) -> Ragged:
    """Return the same bytes as rows of at most `limit`, which is 4 or more. No row spans two texts.

    A passage is as long as it can be and end with a line break; failing that, before a space, which belongs to the
    next word; failing that, between two characters. With a limit of 6, "ab\\ncd ef gh" gives "ab\\n", "cd ef", " gh".
    """
    assert limit >= 4
    # A short passage ends at its window's only break, so any three in a row cover a whole window.
    cuts = np.zeros(4 * len(texts.offsets) + 3 * (len(texts.data) // (limit - 3)), np.int64)
    return Ragged(texts.data, cuts[: _cut(read_only(texts.data), read_only(texts.offsets), limit, cuts)])


def passage_keys(passages: Ragged, seed: int) -> Array:
    """Return a uint64 for each passage that depends on its bytes and the seed alone."""
    seeds = Ragged(np.full(len(passages), seed, "<u8").view(np.uint8), 8 * np.arange(len(passages) + 1))
    return Ragged.joined([seeds, passages]).sha256().view("<u8")[:, 0].copy()


@bare_kernel
def _cut(data: Array, offsets: Array, limit: int, cuts: Array) -> int:
    count = 1
    for row in range(len(offsets) - 1):
        start, end = offsets[row], offsets[row + 1]
        while start < end:
            start = end if end - start <= limit else _best_cut(data, start, start + limit)
            cuts[count] = start
            count += 1
    return count


@helper
def _best_cut(data: Array, start: int, last: int) -> int:
    for cut in range(last, start, -1):
        if data[cut - 1] == 10:
            return cut
    for cut in range(last, start, -1):
        if data[cut] == 32 and data[cut - 1] != 32:
            return cut
    for cut in range(last, last - 3, -1):
        if data[cut] & 0xC0 != 0x80:
            return cut
    return last - 3
