"""Word counts: all that our trainers need to know about a text.

A table is kept in the order of its words' hashes. So equal counts give equal bytes, however the text was ordered or
divided, and stored tables can be added one range of hashes at a time, in bounded memory.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

from tokenmill.arrays.intrinsics import prefetch
from tokenmill.arrays.kernels import bare_kernel, helper
from tokenmill.arrays.ragged import Array, Ragged
from tokenmill.arrays.tables import map_table, write_table

SCHEMA = "tokenmill.counts.v1"
MAX_WORDS = 5_000_000
MAX_TABLE_BYTES = 100_000_000

_ROWS_PER_RANGE = 200_000
_BATCH = 64
_HASH_BITS = 62
_MIX = 0x2545F4914F6CDD1D


@dataclass(frozen=True)
class WordCounts:
    """Distinct words (bytes) with int64 counts, ordered by hash and then by bytes."""

    words: Ragged
    counts: Array
    hashes: Array
    pruned_words: int = 0
    """Distinct words that were left out to keep the table within its bounds."""
    pruned_count: int = 0
    """The sum of their counts."""

    @classmethod
    def of(cls, words: Ragged, weights: Array | None = None) -> "WordCounts":
        """Count the rows of `words`, each once or with its weight. Empty rows are passed over."""
        padded = np.concatenate([words.data, np.zeros(9, np.uint8)])
        # Eight bytes from every position: most words are then hashed and compared in one step. With a single
        # position the view would count as contiguous, and be compiled for apart.
        blocks = np.ndarray(len(padded) - 7, "<i8", padded, strides=(1,))
        offsets = np.require(words.offsets, np.int64, ["C", "W"])
        given = np.empty(0, np.int64) if weights is None else np.array(weights, np.int64)
        slots, row = np.zeros((1 << 10, 3), np.int64), 0
        while (row := _tally(blocks, offsets, given, slots, row, np.empty(_BATCH, np.int64))) < len(words):
            slots, filled = np.zeros((4 * len(slots), 3), np.int64), slots
            _rehash(filled, slots)
        keys, counts, rows = slots[slots[:, 0] != 0].T
        hashes = (keys * _MIX >> 2) & ((1 << _HASH_BITS) - 1)
        order = np.argsort(hashes)
        tied = np.flatnonzero(hashes[order[1:]] == hashes[order[:-1]])
        tied = np.union1d(tied, tied + 1)
        order[tied] = sorted(order[tied], key=lambda index: (hashes[index], words[rows[index]].tobytes()))
        return cls(words.take(rows[order]), counts[order], hashes[order])

    @classmethod
    def of_dict(cls, counts: Mapping[bytes, int]) -> "WordCounts":
        return cls.of(Ragged.of_bytes(list(counts)), np.array(list(counts.values()), np.int64))

    @classmethod
    def load(cls, path: Path) -> "WordCounts":
        """Map a table that `save` wrote."""
        file = map_table(path, schema=SCHEMA)
        return cls(file.ragged("words"), file.tensor("counts"), file.tensor("hashes"), *file.tensor("pruned").tolist())

    def save(self, path: Path) -> None:
        pruned = np.array([self.pruned_words, self.pruned_count], np.int64)
        columns = {"counts": self.counts, "hashes": self.hashes, "pruned": pruned}
        write_table(path, {"words": self.words, **columns}, schema=SCHEMA, main="words")

    def __len__(self) -> int:
        return len(self.counts)

    def summary(self) -> dict[str, int]:
        pruned = {"pruned_words": self.pruned_words, "pruned_count": self.pruned_count}
        return {"words": len(self), "count": int(self.counts.sum()), **pruned}

    def to_dict(self) -> dict[bytes, int]:
        return dict(zip((word.tobytes() for word in self.words), self.counts.tolist(), strict=True))

    def where(self, keep: Array) -> "WordCounts":
        """Return the rows for which `keep` is true, and record the others as pruned."""
        rows = np.flatnonzero(keep)
        pruned = self.pruned_words + len(self) - len(rows), self.pruned_count + int(self.counts[~keep].sum())
        return WordCounts(self.words.take(rows), self.counts[rows], self.hashes[rows], *pruned)


def add_counts(
    tables: Sequence[WordCounts], *, max_words: int = MAX_WORDS, max_bytes: int = MAX_TABLE_BYTES
) -> WordCounts:
    """Add tables up. Past either bound, keep the most frequent words, and among equals those that come first.

    A word is judged only by its exact total, so the result depends neither on the tables' order nor on their number.
    """
    ranges = 1 + sum(map(len, tables)) // _ROWS_PER_RANGE
    edges = [(index << _HASH_BITS) // ranges for index in range(ranges + 1)]
    cuts = [np.searchsorted(table.hashes, edges).tolist() for table in tables]
    empty, pruned = WordCounts.of_dict({}), [(table.pruned_words, table.pruned_count) for table in tables]
    kept = [WordCounts(empty.words, empty.counts, empty.hashes, *pair) for pair in pruned] or [empty]
    floor = -1  # the highest count pruned so far: a later word must beat it, even where it would still fit
    for spans in zip(*map(pairwise, cuts), strict=True):
        words = Ragged.concat([table.words.slice(*span) for table, span in zip(tables, spans, strict=True)])
        counts = np.concatenate([table.counts[slice(*span)] for table, span in zip(tables, spans, strict=True)])
        added = WordCounts.of(words, counts)
        kept.append(added if floor < 0 else added.where(added.counts > floor))
        if sum(map(len, kept)) > 1.5 * max_words or sum(len(part.words.data) for part in kept) > 1.5 * max_bytes:
            table, floor = _prune(_join(kept), max_words, max_bytes)
            kept = [table]
    return _prune(_join(kept), max_words, max_bytes)[0]


def _join(parts: Sequence[WordCounts]) -> WordCounts:
    return WordCounts(
        Ragged.concat([part.words for part in parts]),
        np.concatenate([part.counts for part in parts]),
        np.concatenate([part.hashes for part in parts]),
        sum(part.pruned_words for part in parts),
        sum(part.pruned_count for part in parts),
    )


def _prune(table: WordCounts, max_words: int, max_bytes: int) -> tuple[WordCounts, int]:
    """Return the table within its bounds, and the highest count left out."""
    if len(table) <= max_words and len(table.words.data) <= max_bytes:
        return table, -1
    order = np.argsort(-table.counts, kind="stable")
    fitting = min(max_words, int(np.searchsorted(np.cumsum(table.words.lengths[order]), max_bytes, "right")))
    keep = np.zeros(len(table), np.bool_)
    keep[order[:fitting]] = True
    return table.where(keep), int(table.counts[order[fitting]])


def by_prefix(table: WordCounts) -> tuple[Ragged, Array]:
    """Return the words and counts with like words together, which spares the trainers many cache misses."""
    padded = np.concatenate([table.words.data, np.zeros(8, np.uint8)])
    starts = np.ndarray(len(padded) - 7, ">u8", padded, strides=(1,))[table.words.offsets[:-1]]
    order = np.argsort(starts.astype(np.uint64), kind="stable")
    return table.words.take(order), table.counts[order]


@helper
def _scramble(value: int) -> int:
    for _ in range(2):
        value *= _MIX
        value ^= value >> 32 & 0xFFFFFFFF
    return value


@helper
def _home(key: int, slots: Array) -> int:
    return int((key * _MIX >> 32) & (len(slots) - 1))


@bare_kernel
def _rehash(old: Array, slots: Array) -> None:
    for row in range(len(old)):
        if old[row, 0]:
            slot = _home(old[row, 0], slots)
            while slots[slot, 0]:
                slot = (slot + 1) & (len(slots) - 1)
            slots[slot, 0], slots[slot, 1], slots[slot, 2] = old[row, 0], old[row, 1], old[row, 2]


@helper
def _key(blocks: Array, start: int, length: int) -> int:
    """A word of up to seven bytes is its own key, with its length. A longer one's key is a negative hash."""
    if length < 8:
        return int(blocks[np.uint64(start)] & ((1 << 8 * length) - 1) | length << 56)
    key = _scramble(blocks[start + length - 8]) + length
    for at in range(start, start + length - 8, 8):
        key = _scramble(key + blocks[at])
    return key | -(1 << 63)


@helper
def _equal(blocks: Array, offsets: Array, row: int, other: int) -> bool:
    """Compare two words of eight bytes or more."""
    start, other_start, length = offsets[row], offsets[other], offsets[row + 1] - offsets[row]
    if offsets[other + 1] - other_start != length:
        return False
    differences = blocks[start + length - 8] ^ blocks[other_start + length - 8]
    for at in range(0, length - 8, 8):
        differences |= blocks[start + at] ^ blocks[other_start + at]
    return bool(differences == 0)


@bare_kernel
def _tally(blocks: Array, offsets: Array, weights: Array, slots: Array, first: int, keys: Array) -> int:
    """Add words to `slots` (key, count, row), from row `first` until it is half full. Return the next row.

    The keys of a batch of words are made first, so that their slots are on their way to the cache.
    """
    room = len(slots) // 2
    for slot in range(len(slots)):
        room -= slots[slot, 0] != 0
    for batch in range(first, len(offsets) - 1, len(keys)):
        if room < len(keys):
            return batch
        rows = range(batch, min(batch + len(keys), len(offsets) - 1))
        for row in rows:
            key = keys[row - batch] = _key(blocks, offsets[row], offsets[row + 1] - offsets[row])
            prefetch(slots, 3 * _home(key, slots))
        for row in rows:
            key = keys[row - batch]
            slot = _home(key, slots)
            while slots[slot, 0] and (
                slots[slot, 0] != key or (key < 0 and not _equal(blocks, offsets, row, slots[slot, 2]))
            ):
                slot = (slot + 1) & (len(slots) - 1)
            if slots[slot, 0] == 0:  # an empty word's key is 0, and leaves the slot free
                slots[slot, 0], slots[slot, 1], slots[slot, 2] = key, 0, row
                room -= key != 0
            slots[slot, 1] += weights[row] if len(weights) else 1
    return len(offsets) - 1
