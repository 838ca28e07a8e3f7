"""Encode integer sequences with a list of merges, and expand them again."""

from dataclasses import dataclass

import numpy as np

from tokenmill.arrays.kernels import bare_kernel, helper
from tokenmill.arrays.ragged import Array, Ragged

_GONE = -1


@dataclass(frozen=True)
class MergeTable:
    """Merge i joins `pairs[i]`, which are both older symbols, into the symbol `first + i`."""

    pairs: Array
    first: int
    slots: Array
    """An open hash table of (left and right, i)."""

    @classmethod
    def of(cls, pairs: Array, first: int) -> "MergeTable":
        pairs = np.array(pairs, np.int32).reshape(-1, 2)
        slots = np.full((1 << (3 * len(pairs) + 1).bit_length(), 2), -1, np.int64)
        _index(pairs, slots)
        return cls(pairs, first, slots)

    def apply(self, sequences: Ragged) -> Ragged:
        """Apply the merges in order, each from left to right: the sequences as training left them."""
        symbols, offsets = sequences.data.astype(np.int32), np.array(sequences.offsets)
        longest = int(sequences.lengths.max(initial=0))
        links, heap = np.empty((longest + 1, 2), np.int32), np.empty(3 * longest + 1, np.int64)
        _apply(symbols, offsets, self.slots, self.first, links, heap)
        return Ragged(symbols[: offsets[-1]], offsets)

    def expand(self, symbols: Array, total: int) -> Array:
        """Undo `apply` for valid symbols that span `total` unmerged ones."""
        expanded = np.empty(total, np.int32)
        _expand(symbols.astype(np.int32), self.pairs, self.first, expanded)
        return expanded


@helper
def _find(slots: Array, left: int, right: int) -> int:
    key = np.int64(left) << 32 | right
    slot = (key * 0x2545F4914F6CDD1D >> 32) & (len(slots) - 1)
    while slots[slot, 0] != key and slots[slot, 0] != -1:
        slot = (slot + 1) & (len(slots) - 1)
    return int(slot)


@bare_kernel
def _index(pairs: Array, slots: Array) -> None:
    for rank in range(len(pairs) - 1, -1, -1):  # of two equal pairs the earlier holds
        slot = _find(slots, pairs[rank, 0], pairs[rank, 1])
        slots[slot, 0], slots[slot, 1] = np.int64(pairs[rank, 0]) << 32 | pairs[rank, 1], rank


@helper
def _sift_up(heap: Array, at: int, entry: int) -> None:
    while at and entry < heap[(at - 1) >> 1]:
        heap[at] = heap[(at - 1) >> 1]
        at = (at - 1) >> 1
    heap[at] = entry


@helper
def _drop_first(heap: Array, length: int) -> None:
    """Remove the least entry, leaving `length` of them."""
    at = 0
    while 2 * at + 1 < length:
        child = 2 * at + 1
        child += child + 1 < length and heap[child + 1] < heap[child]
        heap[at] = heap[child]
        at = child
    _sift_up(heap, at, heap[length])


@bare_kernel
def _apply(symbols: Array, offsets: Array, slots: Array, first: int, links: Array, heap: Array) -> None:
    """Merge in place, and rewrite `offsets`. `links` holds (previous, next); the heap, rank and position in one."""
    start = written = 0
    for row in range(len(offsets) - 1):
        tokens = symbols[start : offsets[row + 1]]
        length, queued = len(tokens), 0
        for at in range(length):
            links[at, 0], links[at, 1] = at - 1, at + 1
            rank = slots[_find(slots, tokens[at - 1], tokens[at]), 1] if at else -1
            if rank >= 0:
                _sift_up(heap, queued, rank << 32 | at - 1)
                queued += 1
        while queued:
            rank, at = heap[0] >> 32, heap[0] & 0xFFFFFFFF
            queued -= 1
            _drop_first(heap, queued)
            right = links[at, 1]
            if tokens[at] == _GONE or right == length or slots[_find(slots, tokens[at], tokens[right]), 1] != rank:
                continue
            tokens[at], tokens[right], links[at, 1] = first + rank, _GONE, links[right, 1]
            links[links[at, 1], 0] = at
            for left in (np.int64(links[at, 0]), at):
                if left >= 0 and links[left, 1] < length:
                    rank = slots[_find(slots, tokens[left], tokens[links[left, 1]]), 1]
                    if rank >= 0:
                        _sift_up(heap, queued, rank << 32 | left)
                        queued += 1
        for token in tokens:
            if token != _GONE:
                symbols[written] = token
                written += 1
        start, offsets[row + 1] = offsets[row + 1], written


@bare_kernel
def _expand(symbols: Array, pairs: Array, first: int, expanded: Array) -> None:
    """The unwritten end of `expanded` is the stack: each waiting symbol will fill at least one place."""
    written, top = 0, len(expanded)
    for symbol in symbols:
        top -= 1
        expanded[top] = symbol
        while top < len(expanded):
            current = expanded[top]
            if current < first:
                expanded[written] = current
                written, top = written + 1, top + 1
            else:
                expanded[top - 1], expanded[top] = pairs[current - first, 0], pairs[current - first, 1]
                top -= 1
