"""The merges of a BPE model as a cuckoo hash table: a pair is in one of two slots, so a look-up needs no branch."""

import random

import numpy as np

from tokenmill.arrays.intrinsics import prefetch, select
from tokenmill.arrays.kernels import bare_kernel, helper, read_only, signed, unsigned
from tokenmill.arrays.ragged import Array, Ragged
from tokenmill.tokenizer.encode.trie import NO_TOKEN, ROOT, child, find

MAX_IDS = 1 << 21
"""Two ids and a rank share a slot's 63 bits, so each is below this."""
NO_RANK = MAX_IDS - 1

_MAX_EVICTIONS = 500


def pair_table(merges: Array) -> tuple[Array, Array, int]:
    """Hash int64 rows of (left, right, result, rank); of two for one pair, the later counts.

    Returns the slots (left << 42 | right << 21 | rank, or -1), each slot's result, and the multiplier of the hash.
    """
    rng, size = random.Random(0), 16 + len(merges) * 9 // 4
    while True:
        slots, results, mix = np.full(size, -1, np.int64), np.zeros(size, np.int32), rng.getrandbits(63) | 1
        if _insert_all(slots, results, mix, merges):
            return slots, results, mix
        size += size // 16


def merges_in(slots: Array, results: Array) -> Array:
    """Return the rows that a `pair_table` holds."""
    held = slots[slots >= 0]
    return np.column_stack([held >> 42, held >> 21 & NO_RANK, results[slots >= 0], held & NO_RANK])


@helper
def find_pair(slots: Array, mix: int, left: int, right: int) -> tuple[int, int]:
    """Return a pair's rank and its slot, or NO_RANK and any slot."""
    pair = left << 21 | right
    first, second = _homes(pair, mix, len(slots))
    in_first, in_second = slots[unsigned(first)], slots[unsigned(second)]
    rank = select(in_first >> 21 == pair, in_first, select(in_second >> 21 == pair, in_second, NO_RANK)) & NO_RANK
    return rank, select(in_first >> 21 == pair, first, second)


@helper
def fetch_pair(slots: Array, mix: int, left: int, right: int) -> None:
    first, second = _homes(left << 21 | right, mix, len(slots))
    prefetch(slots, first)
    prefetch(slots, second)


def spelled_merges(tokens: Ragged, ids: Array, ranks: Array, trie: Array) -> Array:
    """Return (left, right, result, rank) for every way in which two tokens of the trie spell one of `tokens`."""
    merges = np.empty((len(tokens.data), 4), np.int64)
    return merges[: _find_merges(read_only(tokens.data), read_only(tokens.offsets), ids, ranks, trie, merges)]


@bare_kernel
def _find_merges(data: Array, offsets: Array, ids: Array, ranks: Array, trie: Array, merges: Array) -> int:
    count = 0
    for row in range(len(ids)):
        node = signed(ROOT)
        for cut in range(offsets[row] + 1, offsets[row + 1]):
            node, left = child(trie, node, signed(data[cut - 1]))
            right = NO_TOKEN if left == NO_TOKEN else find(trie, data, cut, offsets[row + 1])
            if right != NO_TOKEN:
                merges[count, 0], merges[count, 1], merges[count, 2], merges[count, 3] = (
                    left,
                    right,
                    ids[row],
                    ranks[row],
                )
                count += 1
    return count


@bare_kernel
def _insert_all(slots: Array, results: Array, mix: int, merges: Array) -> bool:
    """Return False if some pair finds no room."""
    for row in range(len(merges)):
        entry, result = merges[row, 0] << 42 | merges[row, 1] << 21 | merges[row, 3], merges[row, 2]
        first, second = _homes(entry >> 21, mix, len(slots))
        slot = first if slots[first] >> 21 == entry >> 21 else second
        for _ in range(_MAX_EVICTIONS):
            evicted, evicted_result = slots[slot], signed(results[slot])
            slots[slot], results[slot] = entry, result
            if evicted < 0 or evicted >> 21 == entry >> 21:
                break
            entry, result = evicted, evicted_result
            first, second = _homes(entry >> 21, mix, len(slots))
            slot = first + second - slot
        else:
            return False
    return True


@helper
def _homes(pair: int, mix: int, size: int) -> tuple[int, int]:
    mixed = pair * mix
    mixed = (mixed ^ mixed >> 32) * mix
    return (mixed >> 33 & 0x7FFFFFFF) * size >> 31, (mixed >> 2 & 0x7FFFFFFF) * size >> 31
