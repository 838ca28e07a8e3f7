"""A trie of tokens in one hash table, for the kernels that match tokens in text."""

from collections.abc import Sequence

import numpy as np

from tokenmill.ragged import Array, Ragged
from tokenmill.tokenizer.memory import bare_kernel, helper, read_only

ROOT = 0
NO_TOKEN = 0xFFFFFF


def build_trie(tokens: Ragged, ids: Sequence[int] | Array) -> Array:
    """Return int64 slots. A node is its slot + 1; a slot holds (parent, byte) above its token's id, or is -1."""
    data, offsets, token_ids = read_only(tokens.data), read_only(tokens.offsets), np.array(ids, np.int64)
    slots = 1 << max(4, (len(data) // 2).bit_length())  # shared prefixes leave about a third as many nodes as bytes
    while not _insert_all(trie := np.full(slots, -1, np.int64), data, offsets, token_ids):
        slots *= 2
    return trie


@helper
def child(trie: Array, node: int, byte: int) -> tuple[int, int]:
    """Follow an edge. Return the node, or ROOT if there is none, and its token's id or NO_TOKEN."""
    slot = _slot(trie, node << 8 | byte)
    entry = trie[np.uint64(slot)]
    return (slot + 1 if entry >= 0 else ROOT), entry & NO_TOKEN


@helper
def find(trie: Array, data: Array, start: int, end: int) -> int:
    """Return the id of the token that is exactly these bytes, or NO_TOKEN."""
    node, token = np.int64(ROOT), NO_TOKEN
    for at in range(start, end):
        node, token = child(trie, node, np.int64(data[at]))
        if node == ROOT:
            break
    return token


@helper
def _slot(trie: Array, edge: int) -> int:
    slot = edge * 0x2545F4914F6CDD1D >> 32 & len(trie) - 1
    while trie[np.uint64(slot)] >= 0 and trie[np.uint64(slot)] >> 24 != edge:
        slot = slot + 1 & len(trie) - 1
    return slot


@bare_kernel
def _insert_all(trie: Array, data: Array, offsets: Array, ids: Array) -> bool:
    """Return False if the table would be more than half full."""
    nodes = 0
    for row in range(len(ids)):
        node = np.int64(ROOT)
        for at in range(offsets[row], offsets[row + 1]):
            edge = node << 8 | np.int64(data[at])
            slot = _slot(trie, edge)
            if trie[slot] < 0:
                nodes += 1
                if 2 * nodes > len(trie):
                    return False
                trie[slot] = edge << 24 | NO_TOKEN
            node = slot + 1
        trie[node - 1] = trie[node - 1] & ~NO_TOKEN | ids[row]
    return True
