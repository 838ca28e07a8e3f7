"""Byte-pair encoding over weighted integer sequences: bytes, characters, a parent's tokens or action cells.

Each step takes the most frequent adjacent pair (overlaps count), the smallest (left, right) on ties, and replaces it
from left to right. The result does not depend on the order of the sequences.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import AnyStr

import numpy as np

from tokenmill.arrays.ragged import Array, Ragged, offsets_of
from tokenmill.errors import InputError
from tokenmill.training.pairs import CELL, END, PAIR, STATE, SYMBOL, list_pairs, merge_pairs, tally_pairs, weigh_cells

MAX_SYMBOLS = 700_000_000
"""There are at most three pairs and three listed positions per symbol, and they are numbered in int32."""

_MAX_TABLE_SLOTS = 1 << 26


@dataclass(frozen=True)
class Merges:
    """What training learned. Merge i makes the symbol `len(sizes) + i`."""

    pairs: Array
    """int32 [merges, 2]"""
    counts: Array
    """int64 [merges]: each pair's weighted frequency when it was taken."""
    usage: Array
    """int64 [symbols]: how often each symbol, old or new, is left in the sequences at the end."""
    oversized: int
    """The pairs that would have been taken but for `max_size`."""

    def spell(self, alphabet: list[AnyStr]) -> list[AnyStr]:
        """Return the text or bytes of each new symbol, given those of the old ones."""
        tokens = list(alphabet)
        for left, right in zip(*self.pairs.T.tolist(), strict=True):
            tokens.append(tokens[left] + tokens[right])
        return tokens[len(alphabet) :]


def learn_merges(
    sequences: Ragged,
    weights: Array,
    sizes: Array,
    *,
    limit: int,
    max_size: int,
    min_frequency: int = 1,
    banned: Ragged | None = None,
    lacking: Array | None = None,
    advance: Callable[[int], object] = lambda merges: None,
) -> Merges:
    """Learn up to `limit` merges from sequences of the symbols 0 to `len(sizes) - 1`.

    A merged symbol's size is the sum of its halves' sizes, and at most `max_size`. No merge makes one symbol of a whole
    sequence in `banned`. To continue from existing merges, pass sequences that are encoded with them (see
    `MergeTable.apply`), and the sizes of all existing symbols. With `lacking`, from `lacking_bytes`, a merge must give
    whole characters or the start of one.
    """
    first_banned = len(sequences.data) + 1
    if banned is not None and len(banned):
        sequences = Ragged.concat([sequences, Ragged(banned.data.astype(sequences.data.dtype), banned.offsets)])
        weights = np.concatenate([weights, np.zeros(len(banned), np.int64)])
    total, first = len(sequences.data), len(sizes)
    if total > MAX_SYMBOLS:
        raise InputError(f"{total:,} symbols to train on, and the limit is {MAX_SYMBOLS:,}. Use a smaller sample.")
    if total and not 0 <= sequences.data.min() <= sequences.data.max() < first:
        raise ValueError(f"symbols must lie between 0 and {first - 1}")
    limit, levels = min(limit, total), np.unique(weights).astype(np.int64)

    cells = np.zeros(total + 1, CELL)  # position 0 is the end of a sequence before the first
    np.add(sequences.data, 1, out=cells.view("<i8")[1:], dtype=np.int64, casting="unsafe")  # into the low half, "pair"
    weigh_cells(cells, offsets := np.array(sequences.offsets), np.searchsorted(levels, weights))
    # Sized for the worst case. Pages that are never written cost no memory.
    pairs, queue = np.empty(3 * total + 2, PAIR), np.empty((3 * total + 1, 3), np.int64)
    positions, touched = np.empty(3 * total, np.uint32), np.empty(total + 1, np.int64)
    symbols, state = np.zeros(1 + first + limit, SYMBOL), np.zeros(1, STATE)
    symbols["size"][1 : 1 + first], symbols["span"] = sizes, 1
    if lacking is not None:
        symbols["lacking"][1 : 1 + first] = lacking
    state["pairs"] = _index_pairs(cells, offsets, first + 1, levels, pairs, positions)
    state["listed"], state["symbols"], state["banned"] = total, 1 + first, first_banned
    state["least"], state["most"] = min(max(min_frequency, 1), 2**62), min(max_size, 2**62)
    del sequences

    taken, done, more = np.empty((limit, 3), np.int64), 0, True
    while more:
        more = merge_pairs(cells, levels, symbols, pairs, positions, touched, queue, state, taken)
        before, done = done, int(state["symbols"][0]) - 1 - first
        advance(done - before)
    usage, used = np.zeros(1 + first + done, np.int64), pairs[: state["pairs"][0]]
    np.add.at(usage, used["left"], used["count"])
    return Merges(taken[:done, :2].astype(np.int32) - 1, taken[:done, 2].copy(), usage[1:], int(state["skipped"][0]))


def lacking_bytes(tokens: Iterable[bytes]) -> Array:
    """Return how many bytes each token lacks of its first character, or -1 for a byte that continues one."""
    sizes = [1] * 0x80 + [0] * 0x40 + [2] * 0x20 + [3] * 0x10 + [4] * 0x10  # of a character, by its first byte
    return np.array([max(sizes[token[0]] - len(token), 0) if sizes[token[0]] else -1 for token in tokens])


def _index_pairs(cells: Array, offsets: Array, stride: int, levels: Array, pairs: Array, positions: Array) -> int:
    """Number the pairs of the cells' symbols, which are below `stride`, and return how many there are."""
    codes: Array
    lengths: Array
    if stride**2 <= min(16 * len(cells), _MAX_TABLE_SLOTS):
        numbers = np.zeros(stride**2, np.uint32)
        # In order, the pairs of like symbols lie together, and so do their lists.
        codes = np.sort(positions[: tally_pairs(cells, offsets, stride, numbers, positions)])
        lengths, numbers[codes] = numbers[codes], np.arange(1, len(codes) + 1)
    else:  # a table of all possible pairs would outweigh the text, so sort instead
        rights = np.append(cells["pair"][1:], END)
        rights[offsets] = END
        every = (cells["pair"].astype(np.int64) * stride + rights)[1:]
        codes, cells["pair"][1:], lengths = np.unique(every, return_inverse=True, return_counts=True)
        numbers = np.arange(1, len(codes) + 1, dtype=np.uint32)
    pairs[0], known = (0, END, END, 0, 0), pairs[1 : len(codes) + 1]
    known["count"], known["left"] = 0, (lefts := codes // stride)
    known["right"] = codes - lefts * stride
    known["start"] = known["stop"] = offsets_of(lengths)[:-1]
    list_pairs(cells, numbers, levels, pairs, positions)
    return len(codes) + 1
