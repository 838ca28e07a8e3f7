"""Encoding through a bounded cache of words.

A block of words takes three passes: find each word's number, encode the words that are new, copy out every word's ids.
Separate passes let each one prefetch, and leave only the second to the kind of model.
"""

from collections.abc import Callable, Iterable
from typing import Protocol

import numpy as np

from tokenmill.arrays.intrinsics import copy_sixteen, load_eight, prefetch, store_eight
from tokenmill.arrays.kernels import bare_kernel, helper, read_only, signed, unsigned
from tokenmill.arrays.ragged import Array, Ragged
from tokenmill.tokenizer.encode.memory import Workspace

MAX_WORDS = 1 << 20
"""A cache that holds this many words starts afresh. It then takes about 80 MB."""

_SHORT = 12  # bytes that fit in a table entry; a longer word is kept apart, and compared there
_LONGEST = 120  # a longer word seldom comes again, and is encoded each time
_BATCH = 64  # look-ups that are prefetched together
_INLINE = 3  # ids that fit in a word's record, before their count
_WORDS, _SPELLED, _POOLED = range(3)
_MIX, _MIX_AGAIN = 0x2545F4914F6CDD1D, 0x5851F42D4C957F2D
_MASKS = np.array([(1 << 8 * size) - 1 if size < 8 else -1 for size in range(_SHORT + 1)], np.int64)
_TAIL_MASKS = _MASKS[np.maximum(np.arange(_SHORT + 1) - 8, 0)]
_AHEAD = 24  # records that are being fetched


Blocks = Callable[[Ragged, Workspace], Iterable[Array]]
"""Cuts texts into words, as `split.word_blocks` does."""


class WordEncoder(Protocol):
    def encode_words(self, data: Array, bounds: Array, words: Array, longest: int, out: Array, ends: Array) -> None:
        """Write the ids of each word `bounds[w]:bounds[w + 1]` to `out`, back to back, and where they end to `ends`.

        No word has more than `longest` bytes, and none may give more ids than it has bytes.
        """


class CachedEncoder:
    """Safe for threads: each call borrows a cache, so there are as many as there were calls at once."""

    def __init__(self, encoder: WordEncoder, blocks: Blocks) -> None:
        self._encoder, self._blocks = encoder, blocks
        self._idle: list[WordCache] = []

    def encode(self, texts: Ragged) -> Ragged:
        try:
            cache = self._idle.pop()
        except IndexError:
            cache = WordCache(self._encoder, self._blocks)
        ids = cache.encode(texts)
        self._idle.append(cache)  # not after an interruption, which can leave it half updated
        return ids


class WordCache:
    """The ids of words seen lately. For one thread at a time."""

    def __init__(self, encoder: WordEncoder, blocks: Blocks) -> None:
        self._encoder, self._blocks, self._space = encoder, blocks, Workspace()
        self._table = np.zeros(4 * MAX_WORDS, np.int64)  # two integers per slot, at most half of the slots in use
        self._spelled = np.empty(16 * MAX_WORDS + _BATCH * _LONGEST + 8, np.uint8)
        self._records = np.empty(4 * MAX_WORDS, np.uint32)
        self._pool = np.empty(4 * MAX_WORDS, np.uint32)
        self._used = np.zeros(3, np.int64)
        self._keys = np.empty(3 * _BATCH, np.int64)

    def encode(self, texts: Ragged) -> Ragged:
        """Return the uint32 ids of texts."""
        data, offsets = read_only(texts.data), read_only(texts.offsets)
        out, out_offsets = np.empty(len(data) + _INLINE + 1, np.uint32), np.empty(len(offsets), np.int64)
        size = row = 0
        for bounds in self._blocks(texts, self._space):
            while len(bounds) > 1:
                room = len(bounds) + _AHEAD
                numbers, fresh = (self._space.array(name, room, np.uint32) for name in ("numbers", "fresh"))
                done, count, fresh_bytes, longest = _look_up(
                    data, bounds, self._table, self._spelled, self._used, self._keys, numbers, fresh
                )
                pool, ends = self._pool_with_room(fresh_bytes), np.empty(count, np.int64)
                if count:
                    self._encoder.encode_words(data, bounds, fresh[:count], longest, pool[self._used[_POOLED] :], ends)
                size, row = _emit(
                    bounds[:done], numbers, ends, self._records, pool, self._used, offsets, row, out, out_offsets, size
                )
                bounds = bounds[done:]
                if len(bounds) > 1 or pool is not self._pool:
                    self._table.fill(0)
                    self._used.fill(0)
        out_offsets[row:] = size
        out.resize(size, refcheck=False)  # in place, which gives back the rest
        return Ragged(out, out_offsets)

    def _pool_with_room(self, size: int) -> Array:
        """Return the pool of ids, or for one last block a larger copy."""
        used = self._used[_POOLED]
        if used + size + _INLINE < len(self._pool):
            return self._pool
        pool = np.empty(used + size + _INLINE + 1, np.uint32)
        pool[:used] = self._pool[:used]
        return pool


@bare_kernel
def _look_up(
    data: Array, bounds: Array, table: Array, spelled: Array, used: Array, keys: Array, numbers: Array, fresh: Array
) -> tuple[int, int, int, int]:
    """Give each word its number, and list the new ones in `fresh`, until the cache is full.

    A slot is two integers. The first is a short word's first eight bytes, or a long word's hash. The second has, from
    the top: the word's number (24 bits), its length (8), and its other bytes or its place in `spelled` (32).
    Returns the words done, and of the new ones their count, their bytes and the longest.
    """
    words, spelled_size, last_slot = used[_WORDS], used[_SPELLED], len(table) - 2
    done = count = fresh_bytes = longest = 0
    while done < len(bounds) - 1:
        if words + _BATCH > len(table) // 4 or spelled_size + _BATCH * _LONGEST + 8 > len(spelled):
            break
        batch = min(_BATCH, len(bounds) - 1 - done)
        for i in range(batch):
            start = bounds[unsigned(done + i)]
            head, tail = _key(data, start, bounds[unsigned(done + i + 1)] - start)
            slot = ((head * _MIX ^ tail) * _MIX_AGAIN >> 36) * 2 & last_slot
            prefetch(table, slot)
            keys[unsigned(3 * i)], keys[unsigned(3 * i + 1)], keys[unsigned(3 * i + 2)] = head, tail, slot
        for i in range(batch):
            head, tail, slot = keys[unsigned(3 * i)], keys[unsigned(3 * i + 1)], keys[unsigned(3 * i + 2)]
            word, entry = unsigned(done + i), table[unsigned(slot + 1)]
            if table[unsigned(slot)] == head and entry & 0xFFFFFFFFFF == tail:
                numbers[word] = entry >> 40
                continue
            start = bounds[word]
            size = bounds[done + i + 1] - start
            while entry and not (table[slot] == head and _same(entry, tail, data, start, size, spelled)):
                slot = slot + 2 & last_slot
                entry = table[slot + 1]
            if entry:
                numbers[word] = entry >> 40
                continue
            if _SHORT < size <= _LONGEST:
                tail = size << 32 | spelled_size
                for at in range(0, size, 8):
                    store_eight(spelled, spelled_size + at, _up_to_eight(data, start + at, size - at))
                spelled_size += size
            if size <= _LONGEST:
                table[slot], table[slot + 1] = head, words << 40 | tail
            numbers[word], fresh[count] = words, word
            words, count, fresh_bytes, longest = words + 1, count + 1, fresh_bytes + size, max(longest, size)
        done += batch
    used[_WORDS], used[_SPELLED] = words, spelled_size
    return done, count, fresh_bytes, longest


@helper
def _key(data: Array, start: int, size: int) -> tuple[int, int]:
    """Return a word's two integers. A long word's second is one that no slot has, so that its bytes get compared."""
    if size <= _SHORT and start + 16 <= len(data):
        head = load_eight(data, start) & _MASKS[unsigned(size)]
        return head, size << 32 | load_eight(data, start + 8) & _TAIL_MASKS[unsigned(size)]
    if size <= _SHORT:
        return _up_to_eight(data, start, size), size << 32 | _up_to_eight(data, start + 8, size - 8)
    head = size
    for at in range(0, min(size, _LONGEST), 8):
        head = (head ^ head >> 29 ^ _up_to_eight(data, start + at, size - at)) * _MIX
    return head, -1


@helper
def _same(entry: int, tail: int, data: Array, start: int, size: int, spelled: Array) -> bool:
    if size <= _SHORT:
        return entry & 0xFFFFFFFFFF == tail
    if entry >> 32 & 0xFF != size:
        return False
    for at in range(0, size, 8):
        kept = load_eight(spelled, (entry & 0xFFFFFFFF) + at) & _MASKS[min(size - at, 8)]
        if kept != _up_to_eight(data, start + at, size - at):
            return False
    return True


@helper
def _up_to_eight(data: Array, start: int, size: int) -> int:
    size = max(0, min(size, 8))
    if start + 8 <= len(data):
        return int(load_eight(data, start) & _MASKS[size])
    value = 0
    for at in range(size):
        value |= signed(data[start + at]) << 8 * at
    return value


@bare_kernel
def _emit(
    bounds: Array, numbers: Array, ends: Array, records: Array, pool: Array, used: Array,
    offsets: Array, row: int, out: Array, out_offsets: Array, size: int,
) -> tuple[int, int]:  # fmt: skip
    """Record the new words' ids, then append every word's to `out`. Return its size, and the next text to start.

    A record is four integers: the ids themselves or their place in the pool, and last their number.
    """
    start = first = used[_POOLED]
    for i in range(len(ends)):
        record, count = 4 * (used[_WORDS] - len(ends) + i), first + ends[i] - start
        if count <= _INLINE:
            copy_sixteen(records, record, pool, start)
        else:
            records[record] = start
        records[record + _INLINE] = count
        start += count
    used[_POOLED], i = start, 0
    while i < len(bounds):
        while offsets[row] <= bounds[i]:
            out_offsets[row] = size
            row += 1
        next_text = offsets[row]
        while i < len(bounds) and bounds[unsigned(i)] < next_text:
            prefetch(records, 4 * signed(numbers[unsigned(i + _AHEAD)]))
            record = 4 * signed(numbers[unsigned(i)])
            count = signed(records[unsigned(record + _INLINE)])
            if count <= _INLINE:  # copying all three is quicker than guessing how many count
                copy_sixteen(out, size, records, record)
            else:
                start, at = signed(records[unsigned(record)]), 0
                while at < count:
                    copy_sixteen(out, size + at, pool, start + at)
                    at += 4
            i, size = i + 1, size + count
    return size, row
