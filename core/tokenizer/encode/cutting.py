"""Cuts that no token crosses: around user symbols, and between two bytes that no token joins.

The second kind gives words to a model that has no split pattern, so that its text too goes through the cache.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from tokenmill.arrays.gather import replace_spans
from tokenmill.arrays.intrinsics import sixteen_within, trailing_zeros
from tokenmill.arrays.kernels import bare_kernel, read_only, signed, unsigned
from tokenmill.arrays.ragged import Array, Ragged
from tokenmill.tokenizer.encode.memory import BLOCK_WORDS, Workspace
from tokenmill.tokenizer.encode.trie import NO_TOKEN, ROOT, build_trie, child


class Cutter:
    """Cuts wherever none of `tokens` has the two neighbouring bytes side by side."""

    def __init__(self, tokens: Ragged, *, whole_characters: bool, before_spaces: bool = False) -> None:
        inside = np.ones(len(tokens.data) + 1, bool)
        inside[tokens.offsets] = False
        seconds = np.flatnonzero(inside)
        cuts = np.ones((256, 256), np.uint8)
        cuts[tokens.data[seconds - 1], tokens.data[seconds]] = 0
        if whole_characters:
            cuts[:, 0x80:0xC0] = 0
        cuts[:, 0x20] |= before_spaces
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


def search(kernel: Callable[..., int], texts: Ragged, *tables: object) -> Array:
    """Return all that a kernel finds. From a row and a place on, it fills an array with (row, start, end, value)."""
    data, offsets = read_only(texts.data), read_only(texts.offsets)
    parts: list[Array] = []
    row = at = 0
    while True:
        found = np.empty((256 << 2 * min(len(parts), 5), 4), np.int64)
        parts.append(found[: kernel(data, offsets, row, at, *tables, found)])
        if len(parts[-1]) < len(found):
            return np.concatenate(parts)
        row, _, at, _ = found[-1].tolist()


class Segments(NamedTuple):
    """Texts, cut into their symbols and the stretches between those."""

    rows: Ragged
    ids: Array
    """For each row, its symbol's id, or -1."""
    firsts: Array
    """For each text its first row, and last the number of rows."""

    @classmethod
    def of(cls, texts: Ragged) -> "Segments":
        return cls(texts, np.full(len(texts), -1), np.arange(len(texts) + 1))

    def joined(self, parts: Ragged) -> Ragged:
        """Given something for each row, return it for each text."""
        return Ragged(parts.data, parts.offsets[self.firsts])

    def encode(self, encode: Callable[[Ragged], Ragged]) -> Ragged:
        """Give each symbol its id, and the stretches to `encode` as texts of their own."""
        parts, symbols = encode(self.rows), np.flatnonzero(self.ids >= 0)
        own = Ragged(self.ids[symbols].astype(parts.data.dtype), np.arange(len(symbols) + 1))
        return self.joined(replace_spans(parts, symbols, parts.offsets[symbols], parts.offsets[symbols + 1], own))


class Symbols:
    """Strings that are one token wherever they stand. The leftmost match goes first, and of those the longest."""

    def __init__(self, ids: Mapping[bytes, int]) -> None:
        openings = np.zeros((256, 256), np.uint8)
        for symbol in ids:
            openings[symbol[0], symbol[1] if len(symbol) > 1 else slice(None)] = 1
        leads = np.flatnonzero(openings.any(axis=1))
        ranges = np.split(leads, np.sort(np.argsort(np.diff(leads))[-2:]) + 1)  # cut at the two widest gaps
        ends = np.resize([(each[0], each[-1]) for each in ranges], 6)
        self._tables = tuple(ends.tolist()), openings.ravel(), build_trie(ids)

    def find(self, texts: Ragged) -> Array:
        """Return (row, start, end, id) for each match."""
        return search(_find_symbols, texts, *self._tables)

    def cut(self, segments: Segments) -> Segments:
        """Give each match in a stretch a row of its own."""
        found = self.find(segments.rows)
        found = found[segments.ids[found[:, 0]] < 0]
        if not len(found):
            return segments
        moved = np.arange(len(segments.rows) + 1)
        moved += 2 * np.searchsorted(found[:, 0], moved)
        places = found[:, 0] + 2 * np.arange(len(found)) + 1
        offsets, ids = np.empty(moved[-1] + 1, np.int64), np.full(moved[-1], -1)
        offsets[moved], offsets[places], offsets[places + 1] = segments.rows.offsets, found[:, 1], found[:, 2]
        ids[moved[:-1]], ids[places] = segments.ids, found[:, 3]
        return Segments(Ragged(segments.rows.data, offsets), ids, moved[segments.firsts])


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
def _find_symbols(
    data: Array, offsets: Array, first: int, at: int, ends: tuple[int, ...], openings: Array, trie: Array, found: Array
) -> int:
    """Write (row, start, end, id) for as many matches as fit, from `at` in the row `first`. Return how many.

    `ends` has three ranges that hold each symbol's first byte. `openings` tells which two bytes may start one.
    """
    count = 0
    for row in range(first, len(offsets) - 1):
        end = offsets[row + 1]
        while at < end:
            if at + 16 < end:
                leads = sixteen_within(data, at, ends[0], ends[1]) | sixteen_within(data, at, ends[2], ends[3])
                leads |= sixteen_within(data, at, ends[4], ends[5])
                while leads:
                    lead = at + trailing_zeros(leads)
                    if openings[unsigned(signed(data[unsigned(lead)]) << 8 | data[unsigned(lead + 1)])]:
                        break
                    leads &= leads - 1
                if not leads:
                    at += 16
                    continue
                at += trailing_zeros(leads)
            stop, symbol, node, position = at + 1, NO_TOKEN, signed(ROOT), at
            while position < end:
                node, token = child(trie, node, signed(data[unsigned(position)]))
                position += 1
                if node == ROOT:
                    break
                if token != NO_TOKEN:
                    stop, symbol = position, token
            if symbol != NO_TOKEN:
                found[count, 0], found[count, 1], found[count, 2], found[count, 3] = row, at, stop, symbol
                count += 1
                if count == len(found):
                    return count
            at = stop
    return count
