"""Word counts: all that our trainers need to know about a text.

A table is kept in the order of its words' hashes. So equal counts give equal bytes, however the text was ordered or
divided, and stored tables can be added one range of hashes at a time, in bounded memory.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

from tokenmill.arrays.gather import gather
from tokenmill.arrays.intrinsics import load_eight, prefetch
from tokenmill.arrays.kernels import bare_kernel, helper, read_only, unsigned
from tokenmill.arrays.ragged import Array, Ragged
from tokenmill.arrays.tables import map_table, write_table

SCHEMA = "tokenmill.counts.v1"
MAX_WORDS = 5_000_000
MAX_TABLE_BYTES = 100_000_000

_ROWS_PER_RANGE = 200_000
_BATCH = 64
_HASH_BITS = 62
_MIX = 0x2545F4914F6CDD1D
_SHORT = 15
_ENTRY = np.dtype([(name, "i8") for name in ("head", "tail", "count", "start")])
"""`head` and `tail` hold a short word's bytes and then its size. A longer one has its key, and minus its size."""
_HEADS, _TAILS = (
    np.array([(1 << 8 * min(max(size - skipped, 0), 8)) - 1 for size in range(_SHORT + 1)], np.uint64).view(np.int64)
    for skipped in (0, 8)
)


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
        counter = WordCounter([words.data])
        counter.add(words.offsets, weights=weights)
        return counter.table()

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


class WordCounter:
    """Counts words that lie in some bytes, in a hash table that grows.

    `_index` holds each word's row in `_entries`, from 1. Rows are in the order of arrival, so that the frequent words
    lie together in the processor's cache.
    """

    def __init__(self, parts: Sequence[Array]) -> None:
        self._data = np.concatenate([*parts, np.zeros(16, np.uint8)])  # a word is read sixteen bytes at a time
        self._index = np.zeros(1 << (8 * _BATCH + len(self._data) // 32).bit_length(), np.uint32)
        self._entries, self._used = np.empty(len(self._index) // 2, _ENTRY), 1

    def add(self, bounds: Array, start: int = 0, weights: Array | None = None) -> None:
        """Count each word `bounds[i]:bounds[i + 1]`, whose places are reckoned from the byte at `start`."""
        bounds, given = read_only(bounds), read_only(np.asarray(() if weights is None else weights, np.int64))
        row, keys = 0, np.empty(3 * _BATCH, np.int64)
        while True:
            row, self._used = _tally(
                self._data, bounds, start, given, self._index, self._entries, self._used, row, keys
            )
            if row >= len(bounds) - 1:
                return
            self._index = np.zeros(4 * len(self._index), np.uint32)
            self._entries, entries = np.empty(len(self._index) // 2, _ENTRY), self._entries[: self._used]
            self._entries.view(np.int64)[: entries.nbytes // 8] = entries.view(np.int64)
            _index_entries(entries, self._index)

    def table(self) -> WordCounts:
        keys, sizes = np.empty((2, self._used - 1), np.int64)
        entries = self._entries[1 : self._used]
        _describe(self._data, entries, keys, sizes)
        hashes = (keys * _MIX >> 2) & ((1 << _HASH_BITS) - 1)
        words = gather(self._data, entries["start"], entries["start"] + sizes)
        order = np.argsort(hashes)
        order = order[sizes[order] > 0]
        tied = np.flatnonzero(np.diff(hashes[order]) == 0)
        tied = np.union1d(tied, tied + 1)
        order[tied] = sorted(order[tied], key=lambda row: (hashes[row], words[row].tobytes()))
        return WordCounts(words.take(order), entries["count"][order], hashes[order])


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
    """Return the words and counts with like words together, which spares the unigram trainer many cache misses."""
    padded = np.concatenate([table.words.data, np.zeros(8, np.uint8)])
    starts = np.ndarray(len(padded) - 7, ">u8", padded, strides=(1,))[table.words.offsets[:-1]].astype(np.uint64)
    order = rows = np.arange(len(starts), dtype=np.uint64)
    for half in (starts << 32, starts >> 32 << 32):  # a stable sort by eight bytes, in a quarter of `argsort`'s time
        order = order[np.sort(half[order] | rows) & 0xFFFFFFFF]
    order = order.astype(np.int64)
    return table.words.take(order), table.counts[order]


@helper
def _scramble(value: int) -> int:
    for _ in range(2):
        value *= _MIX
        value ^= value >> 32 & 0xFFFFFFFF
    return value


@helper
def _key(data: Array, start: int, size: int) -> int:
    """A word of up to seven bytes is its own key, with its size. A longer one's key is a negative hash."""
    if size < 8:
        return load_eight(data, start) & ((1 << 8 * size) - 1) | size << 56
    key = _scramble(load_eight(data, start + size - 8)) + size
    for at in range(start, start + size - 8, 8):
        key = _scramble(key + load_eight(data, at))
    return key | -(1 << 63)


@helper
def _home(head: int, tail: int, index: Array) -> int:
    mixed = head * _MIX + tail
    return ((mixed ^ mixed >> 32) * _MIX >> 32) & (len(index) - 1)


@helper
def _equal(data: Array, start: int, other: int, size: int) -> bool:
    """Compare two words of eight bytes or more."""
    for at in range(0, size - 8, 8):
        if load_eight(data, start + at) != load_eight(data, other + at):
            return False
    return load_eight(data, start + size - 8) == load_eight(data, other + size - 8)


@bare_kernel
def _tally(
    data: Array, bounds: Array, base: int, weights: Array, index: Array, entries: Array, used: int, row: int,
    keys: Array,
) -> tuple[int, int]:  # fmt: skip
    """Add words from `row` on, until `entries` is nearly full. Return the next row, and the entries in use.

    The keys of a batch of words are made first, so that their slots are on their way to the cache.
    """
    while row < len(bounds) - 1 and used + _BATCH <= len(entries):
        batch = min(_BATCH, len(bounds) - 1 - row)
        for i in range(batch):
            start = bounds[unsigned(row + i)]
            start, size = base + start, bounds[unsigned(row + i + 1)] - start
            if size <= _SHORT:
                head = load_eight(data, start) & _HEADS[unsigned(size)]
                tail = load_eight(data, start + 8) & _TAILS[unsigned(size)] | size << 56
            else:
                head, tail = _key(data, start, size), -size
            slot = _home(head, tail, index)
            prefetch(index, slot)
            keys[3 * i], keys[3 * i + 1], keys[3 * i + 2] = head, tail, slot
        for i in range(batch):
            prefetch(entries, index[unsigned(keys[3 * i + 2])])
        for i in range(batch):
            head, tail, slot = keys[3 * i], keys[3 * i + 1], keys[3 * i + 2]
            while True:
                entry = entries[index[unsigned(slot)]]
                if not index[unsigned(slot)]:
                    index[unsigned(slot)], entry = used, entries[unsigned(used)]
                    entry.head, entry.tail, entry.count, entry.start = head, tail, 0, base + bounds[unsigned(row)]
                    used += 1
                    break
                same = (entry.head == head) & (entry.tail == tail)
                if same and (tail >= 0 or _equal(data, base + bounds[unsigned(row)], entry.start, -tail)):
                    break
                slot = (slot + 1) & (len(index) - 1)
            entry.count += weights[unsigned(row)] if len(weights) else 1
            row += 1
    return row, used


@bare_kernel
def _index_entries(entries: Array, index: Array) -> None:
    for row in range(1, len(entries)):
        slot = _home(entries[row].head, entries[row].tail, index)
        while index[slot]:
            slot = (slot + 1) & (len(index) - 1)
        index[slot] = row


@bare_kernel
def _describe(data: Array, entries: Array, keys: Array, sizes: Array) -> None:
    for row in range(len(entries)):
        entry = entries[row]
        sizes[row] = entry.tail >> 56 if entry.tail >= 0 else -entry.tail
        keys[row] = _key(data, entry.start, sizes[row]) if entry.tail >= 0 else entry.head
