"""BPE encoding of words, for byte-level and SentencePiece models alike: lowest rank first, leftmost on ties."""

from dataclasses import dataclass

import numpy as np

from tokenmill.arrays.intrinsics import least_of_sixteen
from tokenmill.arrays.kernels import bare_kernel, helper, signed, unsigned
from tokenmill.arrays.ragged import Array
from tokenmill.tokenizer.encode.pairs import NO_RANK, find_pair
from tokenmill.tokenizer.encode.trie import NO_TOKEN, find

_SCAN = 256  # up to this many symbols, scanning for the best pair is quicker than keeping a tree of them
_NOTHING = NO_RANK  # an id that is in no pair, before and after each word
_NO_KEY = NO_RANK << 8

Pairs = tuple[Array, Array, int]
Word = tuple[Array, Array, Array, Array]


@dataclass(frozen=True)
class MergeEncoder:
    pairs: Pairs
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
        _merge_words(data, bounds, words, *model, tree, out, ends, *links)


@bare_kernel
def _merge_words(
    data: Array, bounds: Array, words: Array,
    slots: Array, results: Array, mix: int, byte_ids: Array, trie: Array, by_character: bool, whole_words: bool,
    tree: Array, out: Array, ends: Array, symbols: Array, found: Array, before: Array, after: Array, keys: Array,
) -> None:  # fmt: skip
    """A word's symbols form a linked list, from index 1; `found[i]` is what the pair that starts at i would become."""
    size = 0
    symbols[0] = _NOTHING
    for number in range(len(words)):
        start, end = bounds[words[number]], bounds[words[number] + 1]
        symbols[1], count = find(trie, data, start, end) if whole_words else NO_TOKEN, 2
        if symbols[1] == NO_TOKEN:
            count = _first_symbols(data, start, end, byte_ids, trie, by_character, symbols)
        symbols[count] = _NOTHING
        for at in range(count):
            before[at], after[at] = at - 1, at + 1
            rank, found[at] = find_pair(slots, results, mix, signed(symbols[at]), signed(symbols[at + 1]))
            keys[at] = rank << 8 | at & 0xFF
        if count <= _SCAN:
            _merge_short((slots, results, mix), (symbols, found, before, after), keys, count)
        else:
            _merge_long((slots, results, mix), (symbols, found, before, after), keys, tree, count)
        at = 1
        while at < count:
            out[unsigned(size)] = symbols[unsigned(at)]
            size, at = size + 1, signed(after[unsigned(at)])
        ends[number] = size


@helper
def _first_symbols(
    data: Array, at: int, end: int, byte_ids: Array, trie: Array, by_character: bool, symbols: Array
) -> int:
    """Write a word's symbols from index 1 on. Return the index after the last."""
    count = 1
    while at < end:
        lead = data[unsigned(at)]
        symbol, stop = byte_ids[lead], at + 1
        if by_character and lead >= 0xC0:
            character_end = min(end, at + (2 if lead < 0xE0 else 3 if lead < 0xF0 else 4))
            character = find(trie, data, at, character_end)
            if character != NO_TOKEN:
                symbol, stop = character, character_end
        symbols[unsigned(count)] = symbol
        count += 1 if symbol >= 0 else 0
        at = stop
    return count


@helper
def _merge_short(pairs: Pairs, word: Word, keys: Array, count: int) -> None:
    """`keys[i]` is rank << 8 | i for the pair that starts at i."""
    for at in range(count, count + 16):
        keys[unsigned(at)] = _NO_KEY
    best = _least(keys, count)
    while best < _NO_KEY:
        at = best & 0xFF
        left, gone = signed(word[2][at]), signed(word[3][at])
        keys[unsigned(left)] = keys[at] = keys[unsigned(gone)] = _NO_KEY
        others = _least(keys, count)  # before the two new keys are known, so that the scan and the look-ups overlap
        left_rank, rank = _join(pairs, word, left, at, gone)
        keys[unsigned(left)], keys[at] = left_rank << 8 | left, rank << 8 | at
        best = min(others, min(left_rank << 8 | left, rank << 8 | at))


@helper
def _merge_long(pairs: Pairs, word: Word, keys: Array, tree: Array, count: int) -> None:
    """Leaf `count + i` is rank << 32 | i, and each node the lesser of its children: a merge takes logarithmic time."""
    for at in range(count):
        tree[count + at] = signed(keys[at]) >> 8 << 32 | at
    for node in range(count - 1, 0, -1):
        tree[node] = min(tree[2 * node], tree[2 * node + 1])
    while tree[1] >> 32 < NO_RANK:
        at = tree[1] & 0xFFFFFFFF
        left, gone = signed(word[2][at]), signed(word[3][at])
        left_rank, rank = _join(pairs, word, left, at, gone)
        _set_leaf(tree, count, gone, signed(NO_RANK))
        _set_leaf(tree, count, at, rank)
        _set_leaf(tree, count, left, left_rank)


@helper
def _join(pairs: Pairs, word: Word, left: int, at: int, gone: int) -> tuple[int, int]:
    """Merge the symbol at `at` with the next, at `gone`. Return the ranks of the pairs that it now ends and starts."""
    (slots, results, mix), (symbols, found, before, after) = pairs, word
    here, right = unsigned(at), unsigned(signed(after[unsigned(gone)]))
    merged, previous, following = signed(found[here]), signed(symbols[unsigned(left)]), signed(symbols[right])
    left_rank, left_result = find_pair(slots, results, mix, previous, merged)
    rank, result = find_pair(slots, results, mix, merged, following)
    symbols[here], after[here], before[right], found[here], found[unsigned(left)] = (
        merged,
        right,
        at,
        result,
        left_result,
    )
    return left_rank, rank


@helper
def _least(keys: Array, count: int) -> int:
    best, at = signed(least_of_sixteen(keys, 0)), 16
    while at < count:
        best, at = min(best, least_of_sixteen(keys, at)), at + 16
    return best


@helper
def _set_leaf(tree: Array, count: int, at: int, rank: int) -> None:
    node = count + at
    tree[unsigned(node)] = rank << 32 | at
    while node > 1:
        node >>= 1
        least = min(tree[unsigned(2 * node)], tree[unsigned(2 * node + 1)])
        if tree[unsigned(node)] == least:
            break
        tree[unsigned(node)] = least
