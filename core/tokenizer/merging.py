"""BPE encoding of words, for byte-level and SentencePiece models alike: lowest rank first, leftmost on ties."""

from dataclasses import dataclass

import numpy as np

from tokenmill.ragged import Array, Ragged
from tokenmill.tokenizer.memory import bare_kernel, helper, read_only
from tokenmill.tokenizer.trie import NO_TOKEN, ROOT, child, find

_NO_MERGE = 1 << 62
_SCAN = 48  # up to this many symbols, scanning for the best pair is quicker than keeping a tree of them


@dataclass(frozen=True)
class MergeEncoder:
    pairs: Array
    """From `pair_table`."""
    byte_ids: Array
    """int64 [256]: the id that each byte starts as, or -1 for none."""
    trie: Array
    by_character: bool
    """Whether a character beyond ASCII starts as its token in the trie, where it has one."""
    whole_words: bool
    """Whether a word that is in the trie skips merging."""

    def encode_words(self, data: Array, bounds: Array, words: Array, longest: int, out: Array, ends: Array) -> None:
        links, tree = np.empty((4, longest + 1), np.int32), np.empty(2 * longest + 2, np.int64)
        model = (self.pairs, self.byte_ids, self.trie, self.by_character, self.whole_words)
        _merge_words(data, bounds, words, *model, *links, tree, out, ends)


def pair_table(merges: Array) -> Array:
    """Hash int64 rows of (left, right, result, rank). The first half holds keys, the second rank << 32 | result."""
    table = np.full(2 << (3 * len(merges)).bit_length(), -1, np.int64)
    _insert_pairs(table, merges)
    return table


def spelled_merges(tokens: Ragged, ids: Array, ranks: Array, trie: Array) -> Array:
    """Return (left, right, result, rank) for every way in which two tokens of the trie spell one of `tokens`."""
    merges = np.empty((len(tokens.data), 4), np.int64)
    return merges[: _find_merges(read_only(tokens.data), read_only(tokens.offsets), ids, ranks, trie, merges)]


@bare_kernel
def _find_merges(data: Array, offsets: Array, ids: Array, ranks: Array, trie: Array, merges: Array) -> int:
    count = 0
    for row in range(len(ids)):
        node = np.int64(ROOT)
        for cut in range(offsets[row] + 1, offsets[row + 1]):
            node, left = child(trie, node, np.int64(data[cut - 1]))
            right = NO_TOKEN if left == NO_TOKEN else find(trie, data, cut, offsets[row + 1])
            if right != NO_TOKEN:
                merges[count, 0], merges[count, 1], merges[count, 2], merges[count, 3] = (
                    left,
                    right,
                    ids[row],
                    ranks[row],
                )
                count += 1
    return count


@bare_kernel
def _insert_pairs(table: Array, merges: Array) -> None:
    for row in range(len(merges)):
        key = merges[row, 0] << 24 | merges[row, 1]
        slot = _slot(table, key)
        table[slot], table[len(table) // 2 + slot] = key, merges[row, 3] << 32 | merges[row, 2]


@helper
def _slot(table: Array, key: int) -> int:
    mask = (len(table) >> 1) - 1
    slot = key * 0x2545F4914F6CDD1D >> 32 & mask
    while table[np.uint64(slot)] >= 0 and table[np.uint64(slot)] != key:
        slot = slot + 1 & mask
    return slot


@bare_kernel
def _merge_words(
    data: Array, bounds: Array, words: Array, pairs: Array, byte_ids: Array, trie: Array, by_character: bool,
    whole_words: bool, symbols: Array, results: Array, before: Array, after: Array, tree: Array,
    out: Array, ends: Array,
) -> None:  # fmt: skip
    """Symbols form a linked list. Leaf `count + i` of `tree` is rank << 32 | i for the pair that starts at symbol i.

    For a long word, each inner node holds the least of its two children, so that a merge takes logarithmic time.
    """
    size = 0
    for number in range(len(words)):
        start, end = bounds[words[number]], bounds[words[number] + 1]
        symbols[0], count = find(trie, data, start, end) if whole_words else NO_TOKEN, 1
        if symbols[0] == NO_TOKEN:
            count = _first_symbols(data, start, end, byte_ids, trie, by_character, symbols)
        for at in range(count):
            before[at], after[at] = at - 1, at + 1
            tree[count + at] = _offer(pairs, symbols, results, at, at + 1, count)
        if count > _SCAN:
            for node in range(count - 1, 0, -1):
                tree[node] = min(tree[2 * node], tree[2 * node + 1])
        while True:
            best = tree[1] if count > _SCAN else _least(tree, count)
            if best == _NO_MERGE:
                break
            at = best & 0xFFFFFFFF
            gone, left = np.int64(after[at]), np.int64(before[at])
            right = np.int64(after[gone])
            symbols[at], after[at], before[right] = results[at], right, at
            _set_leaf(tree, count, gone, np.int64(_NO_MERGE))
            _set_leaf(tree, count, at, _offer(pairs, symbols, results, at, right, count))
            if left >= 0:
                _set_leaf(tree, count, left, _offer(pairs, symbols, results, left, at, count))
        at = 0
        while at < count:
            out[size] = symbols[at]
            size, at = size + 1, np.int64(after[at])
        ends[number] = size


@helper
def _first_symbols(
    data: Array, at: int, end: int, byte_ids: Array, trie: Array, by_character: bool, symbols: Array
) -> int:
    count = 0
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
def _offer(pairs: Array, symbols: Array, results: Array, left: int, right: int, count: int) -> int:
    """Return the leaf for two neighbours, and note what they would merge into."""
    if right >= count:
        return _NO_MERGE
    slot = _slot(pairs, np.int64(symbols[np.uint64(left)]) << 24 | symbols[np.uint64(right)])
    if pairs[np.uint64(slot)] < 0:
        return _NO_MERGE
    merge = pairs[np.uint64((len(pairs) >> 1) + slot)]
    results[np.uint64(left)] = merge & NO_TOKEN
    return int(merge >> 32 << 32 | left)


@helper
def _least(tree: Array, count: int) -> int:
    best = _NO_MERGE
    for leaf in range(count, 2 * count):
        best = min(best, tree[np.uint64(leaf)])
    return best


@helper
def _set_leaf(tree: Array, count: int, at: int, value: int) -> None:
    node = count + at
    tree[np.uint64(node)] = value
    while count > _SCAN and node > 1:
        node >>= 1
        tree[np.uint64(node)] = min(tree[np.uint64(2 * node)], tree[np.uint64(2 * node + 1)])
