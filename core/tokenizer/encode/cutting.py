"""Cuts that no token crosses: around user symbols, and between two bytes that no token joins.

The second kind gives words to a model that has no split pattern, so that its text too goes through the cache.
"""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from tokenmill.arrays.intrinsics import sixteen_within, trailing_zeros
from tokenmill.arrays.kernels import bare_kernel, read_only, signed, unsigned
from tokenmill.arrays.ragged import Array, Ragged
from tokenmill.tokenizer.encode.memory import BLOCK_WORDS, Workspace
from tokenmill.tokenizer.encode.trie import NO_TOKEN, ROOT, build_trie, child


class Cutter:
    """Cuts wherever none of `tokens` has the two neighbouring bytes side by side."""

    def __init__(self, tokens: Ragged, *, whole_characters: bool) -> None:
        inside = np.ones(len(tokens.data) + 1, bool)
        inside[tokens.offsets] = False
        seconds = np.flatnonzero(inside)
        cuts = np.ones((256, 256), np.uint8)
        cuts[tokens.data[seconds - 1], tokens.data[seconds]] = 0
        if whole_characters:
            cuts[:, 0x80:0xC0] = 0
        self._cuts = cuts.ravel()

    def word_blocks(self, texts: Ragged, space: Workspace) -> Iterator[Array]:
        """Yield bounds as `split.word_blocks` does."""
        data, offsets = read_only(texts.data), read_only(texts.offsets)
        bounds = space.array("bounds", min(len(data), BLOCK_WORDS) + 1, np.int64)
        bounds[0] = 0
        while bounds[0] < len(data):
            count = _find_cuts(data, offsets, int(offsets.searchsorted(bounds[0], "right")), self._cuts, bounds)
            yield bounds[: count + 1]
            bounds[0] = bounds[count]


class Symbols:
    """Strings that are one token wherever they stand. The leftmost match goes first, and of those the longest."""

    def __init__(self, ids: Mapping[bytes, int]) -> None:
        self._trie = build_trie(ids)
        self._leads = min(ids)[0], max(ids)[0]

    def find(self, texts: Ragged) -> Array:
        """Return (row, start, end, id) for each match."""
        data, offsets = read_only(texts.data), read_only(texts.offsets)
        found = np.empty((64, 4), np.int64)
        count = _find_symbols(data, offsets, *self._leads, self._trie, found)
        if count > len(found):
            found = np.empty((count, 4), np.int64)
            _find_symbols(data, offsets, *self._leads, self._trie, found)
        return found[:count]

    def encode_around(self, texts: Ragged, encode: Callable[[Ragged], Ragged]) -> Ragged:
        """Give each symbol its id, and the stretches between them to `encode` as texts of their own."""
        rows, starts, ends, ids = self.find(texts).T
        data, offsets, count = texts.data, texts.offsets, len(rows)
        if not count:
            return encode(texts)
        # Each symbol becomes a row, whose ids are then replaced by its own.
        parts = encode(
            Ragged(data, np.insert(offsets, np.repeat(rows + 1, 2), np.column_stack([starts, ends]).ravel()))
        )
        places = rows + 2 * np.arange(count) + 1
        lengths = parts.lengths
        ordinary = np.ones(len(parts), bool)
        ordinary[places] = False
        kept = parts.data[np.repeat(ordinary, lengths)]
        lengths[places] = 0
        ids_before = np.cumsum(lengths)
        merged = np.insert(kept, ids_before[places], ids)
        symbols_before = np.searchsorted(rows, np.arange(len(offsets)))
        row_starts = np.concatenate([[0], ids_before])[np.arange(len(offsets)) + 2 * symbols_before]
        return Ragged(merged, row_starts + symbols_before)


@bare_kernel
def _find_cuts(data: Array, offsets: Array, row: int, cuts: Array, bounds: Array) -> int:
    """Fill `bounds` with word ends, from `bounds[0]`, whose text ends at `offsets[row]`. Return how many."""
    at, count = bounds[0] + 1, 1
    while at <= len(data) and count < len(bounds):
        while offsets[row] < at:
            row += 1
        if at == offsets[row]:
            bounds[count] = at
            at, count = at + 1, count + 1
            continue
        stop = min(offsets[row], at + len(bounds) - count)
        previous = signed(data[at - 1])
        for position in range(at, stop):  # no branch: every place is written down, and kept if it is a cut
            byte = signed(data[unsigned(position)])
            bounds[unsigned(count)] = position
            count += signed(cuts[unsigned(previous << 8 | byte)])
            previous = byte
        at = stop
    return count - 1


@bare_kernel
def _find_symbols(data: Array, offsets: Array, lowest: int, highest: int, trie: Array, found: Array) -> int:
    """Write (row, start, end, id) for as many matches as fit. Return how many there are.

    Every symbol starts with a byte from `lowest` to `highest`.
    """
    count = 0
    for row in range(len(offsets) - 1):
        at, end = offsets[row], offsets[row + 1]
        while at < end:
            if at + 16 <= end:
                leads = sixteen_within(data, at, lowest, highest)
                if not leads:
                    at += 16
                    continue
                at += trailing_zeros(leads)
            stop, symbol, node = at + 1, NO_TOKEN, signed(ROOT)
            for position in range(at, end):
                node, token = child(trie, node, signed(data[position]))
                if node == ROOT:
                    break
                if token != NO_TOKEN:
                    stop, symbol = position + 1, token
            if symbol != NO_TOKEN:
                if count < len(found):
                    found[count, 0], found[count, 1], found[count, 2], found[count, 3] = row, at, stop, symbol
                count += 1
            at = stop
    return count
