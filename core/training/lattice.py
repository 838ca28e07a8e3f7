"""Every way to cut words into unigram pieces, in one integer per character.

The pieces that start at a position are the longest one and its prefixes. So a lattice holds only the longest, and
each piece names its next shorter prefix. Dropping pieces relabels the lattice; it is never built again.
"""

from dataclasses import dataclass

import numpy as np

from tokenmill.arrays.kernels import bare_kernel, helper
from tokenmill.arrays.ragged import Array, Ragged

MAX_WORD_SYMBOLS = 64
"""With `_BOOST` and `_LEAST` this keeps a word's probability inside float64, with no logarithms and no rescaling."""

_BOOST = 14  # each symbol multiplies a piece's probability by 2**14, which favours no cut over another
_LEAST = 2.0**-29
_NEGLIGIBLE = 1e-4  # paths that carry less than this share of one occurrence are not followed
_PIECE = np.dtype([("value", "f8"), ("length", "i4"), ("shorter", "i4")])


@dataclass(frozen=True)
class Trie:
    """Pieces by their symbols: an open hash table of (parent slot and symbol, piece or -1)."""

    slots: Array

    @classmethod
    def of(cls, pieces: Ragged) -> "Trie":
        slots = np.full((1 << (3 * len(pieces.data) // 2 + 1).bit_length(), 2), -1, np.int64)
        _insert(slots, pieces.data.astype(np.int32), np.array(pieces.offsets))
        return cls(slots)

    def lattice(self, words: Ragged, *, proper: bool = False) -> Ragged:
        """Return the longest piece at each position, or -1. With `proper`, no piece may be a whole word."""
        longest, offsets = words.data.astype(np.int32), np.array(words.offsets)
        _match(self.slots, longest, offsets, proper)
        return Ragged(longest, offsets)


def _table(values: Array, lengths: Array, shorter: Array) -> Array:
    table = np.empty(len(values), _PIECE)
    table["value"], table["length"], table["shorter"] = values, lengths, shorter
    return table


def probability_table(probabilities: Array, lengths: Array, shorter: Array) -> Array:
    """Pack the pieces for `expected_counts`."""
    boosts = _BOOST * np.minimum(lengths, MAX_WORD_SYMBOLS).astype(np.int32)
    return _table(np.ldexp(np.maximum(probabilities, _LEAST), boosts), lengths, shorter)


def expected_counts(lattice: Ragged, weights: Array, table: Array) -> Array:
    """Return how often each piece is expected over all cuts of the words: the E step."""
    counts, scratch = np.zeros(len(table)), np.zeros((2, MAX_WORD_SYMBOLS + 1))
    _expect(lattice.data, lattice.offsets, weights, table, counts, scratch[0], scratch[1])
    return counts


def best_cuts(lattice: Ragged, scores: Array, lengths: Array, shorter: Array) -> tuple[Array, Array]:
    """Return the score of each word's best cut (-inf where it has none) and the number of pieces in it."""
    best, tokens = np.empty(len(lattice)), np.empty(len(lattice))
    scratch = np.zeros((2, int(lattice.lengths.max(initial=0)) + 1))
    _viterbi(lattice.data, lattice.offsets, _table(scores, lengths, shorter), best, tokens, scratch[0], scratch[1])
    return best, tokens


@helper
def _find(slots: Array, key: int) -> int:
    slot = (key * 0x2545F4914F6CDD1D >> 32) & (len(slots) - 1)
    while slots[slot, 0] != key and slots[slot, 0] != -1:
        slot = (slot + 1) & (len(slots) - 1)
    return slot


@bare_kernel
def _insert(slots: Array, symbols: Array, offsets: Array) -> None:
    for piece in range(len(offsets) - 1):
        node = len(slots)
        for at in range(offsets[piece], offsets[piece + 1]):
            key = node << 24 | symbols[at]
            node = _find(slots, key)
            slots[node, 0] = key
        slots[node, 1] = piece


@bare_kernel
def _match(slots: Array, symbols: Array, offsets: Array, proper: bool) -> None:
    """Overwrite each symbol with the longest piece that starts at it."""
    for word in range(len(offsets) - 1):
        for start in range(offsets[word], offsets[word + 1]):
            node, longest = len(slots), -1
            for at in range(start, offsets[word + 1] - (proper and start == offsets[word])):
                node = _find(slots, node << 24 | symbols[at])
                if slots[node, 0] == -1:
                    break
                if slots[node, 1] >= 0:
                    longest = slots[node, 1]
            symbols[start] = longest


@bare_kernel
def _expect(
    longest: Array, offsets: Array, weights: Array, table: Array, counts: Array, rest: Array, flow: Array
) -> None:
    """`rest[i]` is the probability of a word from position i on. Its weight then flows forward along the pieces."""
    for word in range(len(offsets) - 1):
        start, length = offsets[word], offsets[word + 1] - offsets[word]
        rest[length] = 1.0
        for at in range(length - 1, -1, -1):
            total, piece = 0.0, longest[start + at]
            while piece >= 0:
                entry = table[piece]
                total += entry.value * rest[at + entry.length]
                piece = entry.shorter
            rest[at], flow[at] = total, 0.0
        flow[0], flow[length] = weights[word], 0.0
        for at in range(length):
            if flow[at] > _NEGLIGIBLE * weights[word] and rest[at] > 0:
                scale, piece = 1.0 / rest[at], longest[start + at]
                while piece >= 0:
                    entry = table[piece]
                    share = entry.value * rest[at + entry.length] * scale * flow[at]
                    flow[at + entry.length] += share
                    counts[piece] += share
                    piece = entry.shorter


@bare_kernel
def _viterbi(
    longest: Array, offsets: Array, table: Array, best: Array, tokens: Array, score: Array, steps: Array
) -> None:
    for word in range(len(offsets) - 1):
        start, length = offsets[word], offsets[word + 1] - offsets[word]
        score[length], steps[length] = 0.0, 0.0
        for at in range(length - 1, -1, -1):
            score[at], steps[at], piece = -np.inf, 0.0, longest[start + at]
            while piece >= 0:
                entry = table[piece]
                if entry.value + score[at + entry.length] > score[at]:
                    score[at], steps[at] = entry.value + score[at + entry.length], steps[at + entry.length] + 1
                piece = entry.shorter
        best[word], tokens[word] = score[0], steps[0]
