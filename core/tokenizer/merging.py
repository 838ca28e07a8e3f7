"""BPE encoding of words, for byte-level and SentencePiece models alike: lowest rank first, leftmost on ties."""

from dataclasses import dataclass

import numpy as np

from tokenmill.ragged import Array
from tokenmill.tokenizer.memory import bare_kernel, helper, least_of_sixteen
from tokenmill.tokenizer.pairs import NO_RANK, find_pair
from tokenmill.tokenizer.trie import NO_TOKEN, find

_SCAN = 256  # up to this many symbols, scanning for the best pair is quicker than keeping a tree of them
_NOTHING = NO_RANK  # an id that is in no pair, before and after each word


@dataclass(frozen=True)
class MergeEncoder:
    pairs: tuple[Array, Array, int]
    """From `pair_table`."""
    byte_ids: Array
    """int64 [256]: the id that each byte starts as, or -1 for none."""
    trie: Array
    by_character: bool
    """Whether a character beyond ASCII starts as its token in the trie, where it has one."""
    whole_words: bool
    """Whether a word that is in the trie skips merging."""

    def encode_words(self, data: Array, bounds: Array, words: Array, longest: int, out: Array, ends: Array) -> None:
        links, tree = np.empty((5, longest + 18), np.int32), np.empty(2 * longest + 4, np.int64)
        model = (*self.pairs, self.byte_ids, self.trie, self.by_character, self.whole_words)
        _merge_words(data, bounds, words, *model, *links, tree, out, ends)


@bare_kernel
def _merge_words(
    data: Array, bounds: Array, words: Array,
    slots: Array, results: Array, mix: int, byte_ids: Array, trie: Array, by_character: bool, whole_words: bool,
    symbols: Array, found: Array, before: Array, after: Array, keys: Array, tree: Array, out: Array, ends: Array,
) -> None:  # fmt: skip
    """A word's symbols form a linked list, from index 1; `found[i]` is the slot of the pair that starts at i.

    That pair's key is its rank, then i. A short word keeps its keys in a row. A long one keeps them as the leaves of
    a tree whose nodes each hold the lesser of their two children, so that a merge takes logarithmic time.
    """
    size = 0
    symbols[0] = _NOTHING
    for number in range(len(words)):
        start, end = bounds[words[number]], bounds[words[number] + 1]
        symbols[1], count = find(trie, data, start, end) if whole_words else NO_TOKEN, 2
        if symbols[1] == NO_TOKEN:
            count = _first_symbols(data, start, end, byte_ids, trie, by_character, symbols)
        symbols[count] = _NOTHING
        for at in range(16):
            keys[count + at] = NO_RANK << 8
        for at in range(count):
            before[at], after[at] = at - 1, at + 1
            rank, found[at] = find_pair(slots, mix, np.int64(symbols[at]), np.int64(symbols[at + 1]))
            keys[at], tree[np.uint64(count + at)] = rank << 8 | at, rank << 32 | at
        if count > _SCAN:
            for node in range(count - 1, 0, -1):
                tree[node] = min(tree[2 * node], tree[2 * node + 1])
        while True:
            rank, at = _best(keys, tree, count)
            if rank == NO_RANK:
                break
            here = np.uint64(at)
            gone, left, merged = (
                np.int64(after[here]),
                np.int64(before[here]),
                np.int64(results[np.uint32(found[here])]),
            )
            right = np.int64(after[np.uint64(gone)])
            symbols[here], after[here], before[np.uint64(right)] = merged, right, at
            rank, found[here] = find_pair(slots, mix, merged, np.int64(symbols[np.uint64(right)]))
            left_rank, found[np.uint64(left)] = find_pair(slots, mix, np.int64(symbols[np.uint64(left)]), merged)
            _set_key(keys, tree, count, gone, np.int64(NO_RANK))
            _set_key(keys, tree, count, at, rank)
            _set_key(keys, tree, count, left, left_rank)
        at = 1
        while at < count:
            out[np.uint64(size)] = symbols[np.uint64(at)]
            size, at = size + 1, np.int64(after[np.uint64(at)])
        ends[number] = size


@helper
def _first_symbols(
    data: Array, at: int, end: int, byte_ids: Array, trie: Array, by_character: bool, symbols: Array
) -> int:
    """Write a word's symbols from index 1 on. Return the index after the last."""
    count = 1
    while at < end:
        lead = data[np.uint64(at)]
        symbol, stop = byte_ids[lead], at + 1
        if by_character and lead >= 0xC0:
            character_end = min(end, at + (2 if lead < 0xE0 else 3 if lead < 0xF0 else 4))
            character = find(trie, data, at, character_end)
            if character != NO_TOKEN:
                symbol, stop = character, character_end
        symbols[np.uint64(count)] = symbol
        count += 1 if symbol >= 0 else 0
        at = stop
    return count


@helper
def _best(keys: Array, tree: Array, count: int) -> tuple[int, int]:
    """Return the rank and the place of the pair to merge next."""
    if count > _SCAN:
        return tree[1] >> 32, tree[1] & 0xFFFFFFFF
    best, at = np.int64(least_of_sixteen(keys, 0)), 16
    while at < count:
        best, at = min(best, least_of_sixteen(keys, at)), at + 16
    return best >> 8, best & 0xFF


@helper
def _set_key(keys: Array, tree: Array, count: int, at: int, rank: int) -> None:
    if count <= _SCAN:
        keys[np.uint64(at)] = rank << 8 | at
        return
    node = count + at
    tree[np.uint64(node)] = rank << 32 | at
    while node > 1:
        node >>= 1
        least = min(tree[np.uint64(2 * node)], tree[np.uint64(2 * node + 1)])
        if tree[np.uint64(node)] == least:
            break
        tree[np.uint64(node)] = least
