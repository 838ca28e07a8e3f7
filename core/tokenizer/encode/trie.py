"""A double-array trie of tokens, for the kernels that match tokens in text."""

from collections.abc import Mapping

import numpy as np

from tokenmill.arrays.kernels import bare_kernel, helper, signed, unsigned
from tokenmill.arrays.ragged import Array, Ragged

ROOT = 0
NO_TOKEN = 0xFFFFFF

_LEAF = 1  # the node of every token that no other continues
_LOOK_BACK = 48  # slots that are searched for a gap: more would pack tighter, and build more slowly


def build_trie(ids: Mapping[bytes, int]) -> Array:
    """Return int64 slots. A node is a number that no other has, and its edge for a byte lies at node + byte.

    A slot is 0, or from the top: the node that it leads to, its byte + 1 (9 bits), and a token's id (24 bits).
    """
    ordered = sorted(ids)
    tokens, values = Ragged.of_bytes(ordered), np.fromiter(map(ids.__getitem__, ordered), np.int64, len(ordered))
    stack, labels = np.empty((len(ordered) + 1, 4), np.int64), np.empty((257, 2), np.int64)
    size = len(tokens.data) + 1024
    while True:
        trie = np.zeros(size, np.int64)
        if used := _place(tokens.data, tokens.offsets, values, trie, np.zeros(size, bool), stack, labels):
            return trie[:used]
        size *= 2


@helper
def child(trie: Array, node: int, byte: int) -> tuple[int, int]:
    """Follow an edge. Return the node, or ROOT if there is none, and its token's id or NO_TOKEN."""
    slot = trie[unsigned(node + byte)]
    if slot >> 24 & 0x1FF != byte + 1:
        return ROOT, NO_TOKEN
    return slot >> 33, slot & NO_TOKEN


@helper
def find(trie: Array, data: Array, start: int, end: int) -> int:
    """Return the id of the token that is exactly these bytes, or NO_TOKEN."""
    node, token = signed(ROOT), NO_TOKEN
    for at in range(start, end):
        node, token = child(trie, node, signed(data[unsigned(at)]))
        if node == ROOT:
            break
    return token


@bare_kernel
def _place(data: Array, offsets: Array, ids: Array, trie: Array, taken: Array, stack: Array, labels: Array) -> int:
    """Lay out sorted, distinct tokens, depth first. Return the slots needed, or 0 if `trie` is too small.

    A row of `stack` is a node still to be made: the slot that leads to it, its range of tokens, and its depth.
    """
    stack[0, 0], stack[0, 1], stack[0, 2], stack[0, 3] = -1, 0, len(ids), 0
    waiting, top = 1, 256
    while waiting:
        waiting -= 1
        parent, first, stop, depth = stack[waiting, 0], stack[waiting, 1], stack[waiting, 2], stack[waiting, 3]
        token, count = NO_TOKEN, 0
        for row in range(first, stop):
            if offsets[row] + depth == offsets[row + 1]:
                token = ids[row]
            elif count == 0 or labels[count - 1, 0] != data[offsets[row] + depth]:
                labels[count, 0], labels[count, 1] = data[offsets[row] + depth], row
                count += 1
        labels[count, 1] = stop
        if top + 520 > len(trie):
            return 0
        node = ROOT if parent < 0 else _free_node(trie, taken, labels, count, top) if count else _LEAF
        taken[node] = True
        if parent >= 0:
            trie[parent] |= node << 33 | token
        for edge in range(count):
            slot = node + labels[edge, 0]
            trie[slot], top = labels[edge, 0] + 1 << 24, max(top, slot + 1)
            stack[waiting, 0], stack[waiting, 1] = slot, labels[edge, 1]
            stack[waiting, 2], stack[waiting, 3] = labels[edge + 1, 1], depth + 1
            waiting += 1
    return top + 256


@helper
def _free_node(trie: Array, taken: Array, labels: Array, count: int, top: int) -> int:
    node = max(_LEAF + 1, top - _LOOK_BACK - labels[count - 1, 0])
    while True:
        edge = 0
        while edge < count and trie[node + labels[edge, 0]] == 0:
            edge += 1
        if edge == count and not taken[node]:
            return node
        node += 1
