"""BPE encoding of words, for byte-level and SentencePiece models alike: lowest rank first, leftmost on ties.

Each merge in a word waits for the look-ups of the one before. So a group of words takes turns, and their waits overlap.
"""

from dataclasses import dataclass

import numpy as np

from tokenmill.arrays.intrinsics import least_of_sixteen, prefetch
from tokenmill.arrays.kernels import bare_kernel, helper, signed, unsigned
from tokenmill.arrays.ragged import Array
from tokenmill.tokenizer.encode.pairs import NO_RANK, fetch_pair, find_pair
from tokenmill.tokenizer.encode.trie import NO_TOKEN, find

_SCAN = 256  # up to this many symbols, scanning for the best pair is quicker than keeping a tree of them
NOTHING = NO_RANK  # an id that is in no pair, before and after each word
_NO_KEY = NO_RANK << 8
_GROUP = 1024  # symbols, with which a group's arrays stay in the processor's first cache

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
        links, tree = np.empty((5, _GROUP + longest + 32), np.int32), np.empty(2 * longest + 4, np.int64)
        turns = np.empty((3, _GROUP // 16 + 1), np.int64)
        model = (*self.pairs, self.byte_ids, self.trie, self.by_character, self.whole_words)
        _merge_words(data, bounds, words, *model, tree, out, ends, *links, *turns)


@bare_kernel
def _merge_words(
    data: Array, bounds: Array, words: Array,
    slots: Array, results: Array, mix: int, byte_ids: Array, trie: Array, by_character: bool, whole_words: bool,
    tree: Array, out: Array, ends: Array, symbols: Array, found: Array, before: Array, after: Array, keys: Array,
    places: Array, unfinished: Array, best: Array,
) -> None:  # fmt: skip
    """The symbols of a group's word w form a linked list, from `places[w]` on, with NOTHING at both ends.

    `found[i]` is the slot of the pair that starts at i, and `keys[i]` is its rank << 8 | its place in the word.
    """
    pairs, word = (slots, results, mix), (symbols, found, before, after)
    size = done = signed(0)
    while done < len(words):
        members = short = places[0] = signed(0)
        while done + members < len(words) and places[members] < _GROUP:
            prefetch(bounds, words[min(done + members + 8, len(words) - 1)])
            prefetch(data, bounds[words[min(done + members + 4, len(words) - 1)]])
            start, end, first = bounds[words[done + members]], bounds[words[done + members] + 1], places[members]
            symbols[first + 1], stop = find(trie, data, start, end) if whole_words else NO_TOKEN, first + 2
            if symbols[first + 1] == NO_TOKEN:
                stop = _first_symbols(data, start, end, byte_ids, trie, by_character, symbols, first + 1)
            symbols[first] = symbols[stop] = NOTHING
            for at in range(first, stop):
                here = unsigned(at)
                rank, slot = find_pair(slots, mix, signed(symbols[here]), signed(symbols[unsigned(at + 1)]))
                before[here], after[here], found[here], keys[here] = at - 1, at + 1, slot, rank << 8 | at - first & 0xFF
            for at in range(16):
                keys[unsigned(stop + at)] = _NO_KEY
            if stop - first > _SCAN:
                merge_long(pairs, word, keys, tree, first, stop - first)
            else:
                unfinished[short] = members
                short += 1
            members += 1
            places[members] = stop + 16 & ~15
        while short:
            short = _merge_once(pairs, word, keys, places, unfinished, best, short)
        for member in range(members):
            at = places[member] + 1
            while symbols[unsigned(at)] != NOTHING:
                out[unsigned(size)] = symbols[unsigned(at)]
                size, at = size + 1, signed(after[unsigned(at)])
            ends[done + member] = size
        done += members


@helper
def _first_symbols(
    data: Array, at: int, end: int, byte_ids: Array, trie: Array, by_character: bool, symbols: Array, count: int
) -> int:
    """Write a word's symbols from the index `count` on. Return the index after the last."""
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
def _merge_once(
    pairs: Pairs, word: Word, keys: Array, places: Array, unfinished: Array, best: Array, count: int
) -> int:
    """Make one merge in each of the first `count` unfinished words that has one. Return how many had.

    Each of the three loops starts to fetch what the next one needs.
    """
    kept = signed(0)
    for turn in range(count):
        member = unfinished[unsigned(turn)]
        first = places[unsigned(member)]
        least = _least(keys, first, places[unsigned(member + 1)])
        prefetch(pairs[1], word[1][unsigned(first + (least & 0xFF))])
        unfinished[unsigned(kept)], best[unsigned(kept)] = member, first + (least & 0xFF)
        kept += least < _NO_KEY
    for turn in range(kept):
        keys[unsigned(_join(pairs, word, best[unsigned(turn)]))] = _NO_KEY
    for turn in range(kept):
        first, at = places[unsigned(unfinished[unsigned(turn)])], best[unsigned(turn)]
        left = signed(word[2][unsigned(at)])
        left_rank, rank = _look_around(pairs, word, left, at)
        keys[unsigned(left)], keys[unsigned(at)] = left_rank << 8 | left - first, rank << 8 | at - first
    return kept


@helper
def merge_long(pairs: Pairs, word: Word, keys: Array, tree: Array, first: int, count: int) -> None:
    """Leaf `count + i` is rank << 32 | i, and each node the lesser of its children: a merge takes logarithmic time."""
    for at in range(count):
        tree[count + at] = signed(keys[first + at]) >> 8 << 32 | at
    for node in range(count - 1, 0, -1):
        tree[node] = min(tree[2 * node], tree[2 * node + 1])
    while tree[1] >> 32 < NO_RANK:
        at = first + (tree[1] & 0xFFFFFFFF)
        left, gone = signed(word[2][at]), _join(pairs, word, at)
        left_rank, rank = _look_around(pairs, word, left, at)
        _set_leaf(tree, count, gone - first, signed(NO_RANK))
        _set_leaf(tree, count, at - first, rank)
        _set_leaf(tree, count, left - first, left_rank)


@helper
def _join(pairs: Pairs, word: Word, at: int) -> int:
    """Merge the symbol at `at` with the next. Return where that was."""
    (slots, results, mix), (symbols, found, before, after) = pairs, word
    here = unsigned(at)
    gone, merged = signed(after[here]), signed(results[unsigned(found[here])])
    right = unsigned(after[unsigned(gone)])
    fetch_pair(slots, mix, signed(symbols[unsigned(before[here])]), merged)
    fetch_pair(slots, mix, merged, signed(symbols[right]))
    symbols[here], after[here], before[right] = merged, right, at
    return gone


@helper
def _look_around(pairs: Pairs, word: Word, left: int, at: int) -> tuple[int, int]:
    """Find the pairs that the symbol at `at` ends and starts. Return their ranks."""
    (slots, _, mix), (symbols, found, _, after) = pairs, word
    symbol, following = signed(symbols[unsigned(at)]), signed(symbols[unsigned(after[unsigned(at)])])
    left_rank, left_slot = find_pair(slots, mix, signed(symbols[unsigned(left)]), symbol)
    rank, slot = find_pair(slots, mix, symbol, following)
    found[unsigned(left)], found[unsigned(at)] = left_slot, slot
    return left_rank, rank


@helper
def _least(keys: Array, start: int, stop: int) -> int:
    best, at = signed(least_of_sixteen(keys, start)), start + 16
    while at < stop:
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
