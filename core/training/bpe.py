"""Byte-pair encoding over weighted integer sequences: bytes, characters, a parent's tokens or action cells.

Each step takes the most frequent adjacent pair (overlaps count), the smallest (left, right) on ties, and replaces it
from left to right. The result does not depend on the order of the sequences.

A pair gains all of its occurrences in one step: the one that makes the newer of its two symbols. So its positions are
written once, in order, and merging needs no hash table. Each position holds the number of the pair that starts there,
and the last position of a longer token holds minus its span, which links the tokens in both directions.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import AnyStr

import numpy as np

from tokenmill.errors import InputError
from tokenmill.ragged import Array, Ragged
from tokenmill.tokenizer.memory import bare_kernel, helper, prefetch

MAX_SYMBOLS = 700_000_000
"""There are at most three pairs and three listed positions per symbol, and they are numbered in int32."""

_END = -1  # the right half of the pair that ends a sequence
_CELL = np.dtype([("pair", "i4"), ("weight", "i4")])  # the weight is an index among the distinct weights
_PAIR = np.dtype([("count", "i8"), ("left", "i4"), ("right", "i4"), ("start", "i4"), ("stop", "i4")])
_SYMBOL = np.dtype([("size", "i8"), ("span", "i4"), ("before", "i4"), ("after", "i4")], align=True)
_STATE = np.dtype([(name, "i8") for name in ("pairs", "listed", "queued", "floor", "symbols", "skipped")])
_WORK_PER_CALL = 2_000_000  # positions; returning to Python this often keeps progress and Ctrl-C prompt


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
    advance: Callable[[int], object] = lambda merges: None,
) -> Merges:
    """Learn up to `limit` merges from sequences of the symbols 0 to `len(sizes) - 1`.

    A merged symbol's size is the sum of its halves' sizes, and at most `max_size`. No merge makes one symbol of a whole
    sequence in `banned`. To continue from existing merges, pass sequences that are encoded with them (see
    `MergeTable.apply`), and the sizes of all existing symbols.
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
    limit = min(limit, total)

    levels = np.unique(weights).astype(np.int64)
    cells = np.zeros(total + 1, _CELL)  # position 0 is the end of a sequence before the first
    cells["pair"][1:] = sequences.data
    cells["weight"][1:] = np.repeat(np.searchsorted(levels, weights).astype(np.int32), sequences.lengths)
    is_last = np.zeros(total + 1, np.bool_)
    is_last[sequences.offsets] = True
    del sequences
    # Sized for the worst case. Pages that are never written cost no memory.
    pairs, queue = np.empty(3 * total + 1, _PAIR), np.empty((3 * total + 1, 3), np.int64)
    positions, touched = np.empty(3 * total + 1, np.int32), np.empty(total + 1, np.int32)
    symbols = np.zeros(first + limit + 1, _SYMBOL)  # the last stands for _END
    symbols["size"][:first], symbols["span"] = sizes, 1
    state = np.zeros(1, _STATE)
    state["symbols"], state["pairs"], pairs[0] = first, 1, (0, _END, _END, 0, 0)
    position, slots = 1, np.zeros(1 << 8, np.int32)
    while position := _index_pairs(cells, is_last, levels, pairs, positions, state, slots, position):
        slots = np.zeros(8 * len(slots), np.int32)
    del is_last, slots

    taken = np.empty((limit, 3), np.int64)
    done, least, max_size = 0, max(min_frequency, 1), min(max_size, 2**62)
    while done < limit and (state["queued"][0] or _refill(pairs, queue, state, least)):
        _merge_many(cells, levels, symbols, pairs, positions, touched, queue, state, taken, max_size, first_banned)
        before, done = done, int(state["symbols"][0]) - first
        advance(done - before)
    usage = np.zeros(first + done, np.int64)
    used = pairs[1 : state["pairs"][0]]
    np.add.at(usage, used["left"], used["count"])
    return Merges(taken[:done, :2].astype(np.int32), taken[:done, 2].copy(), usage, int(state["skipped"][0]))


def _refill(pairs: Array, queue: Array, state: Array, least: int) -> bool:
    """Queue the pairs that are within a factor of four of the best. Most pairs are rare, and never get queued."""
    known = pairs[: state["pairs"][0]]
    is_open = known["stop"] > known["start"]
    best = int(known["count"].max(initial=0, where=is_open))
    if best < least:
        return False
    floor = max(best // 4, least)
    chosen = np.flatnonzero(is_open & (known["count"] >= floor))
    ranks, keys = -known["count"][chosen], known["left"][chosen].astype(np.int64) << 32 | known["right"][chosen]
    order = np.lexsort((keys, ranks))  # a sorted array is a heap
    for column, values in enumerate((ranks, keys, chosen)):
        queue[: len(chosen), column] = values[order]
    state["queued"], state["floor"] = len(chosen), floor
    return True


@helper
def _open_pair(pairs: Array, number: int, left: int, right: int) -> None:
    pair = pairs[number]
    pair.count, pair.left, pair.right, pair.start, pair.stop = 0, left, right, 0, 0


@helper
def _slot(slots: Array, pairs: Array, left: int, right: int) -> int:
    slot = ((np.int64(left) << 32) + right) * 0x2545F4914F6CDD1D >> 32 & len(slots) - 1
    while slots[slot] and (pairs[slots[slot]].left != left or pairs[slots[slot]].right != right):
        slot = slot + 1 & len(slots) - 1
    return int(slot)


@bare_kernel
def _index_pairs(
    cells: Array, is_last: Array, levels: Array, pairs: Array, positions: Array, state: Array, slots: Array, first: int
) -> int:
    """From position `first`, replace each cell's symbol with the number of its pair, then list all positions.

    `slots` is an empty hash table. Return the position at which it became half full, or 0 when done.
    """
    count = state[0].pairs
    for number in range(1, count):
        slots[_slot(slots, pairs, pairs[number].left, pairs[number].right)] = number
    for position in range(first, len(cells)):
        cell = cells[position]
        right = np.int32(_END if is_last[position] else cells[position + 1].pair)
        slot = _slot(slots, pairs, cell.pair, right)
        if slots[slot] == 0:
            if 2 * count > len(slots):
                state[0].pairs = count
                return position
            _open_pair(pairs, count, cell.pair, right)
            slots[slot] = count
            count += 1
        cell.pair = slots[slot]
        pairs[cell.pair].count += levels[cell.weight]
    _list_positions(cells, pairs, positions, range(len(cells)), 0, count, state)
    state[0].pairs = count
    return 0


@helper
def _list_positions(
    cells: Array, pairs: Array, positions: Array, touched: Array | range, oldest: int, count: int, state: Array
) -> None:
    """List the ascending positions `touched` under their pairs, which are the new ones from `oldest` to `count`."""
    for position in touched:
        pairs[cells[position].pair].stop += 1
    listed = state[0].listed
    for number in range(oldest, count):
        pair = pairs[number]
        length = 0 if pair.right == _END else pair.stop
        pair.start = pair.stop = listed
        listed += length
    state[0].listed = listed
    for position in touched:
        pair = pairs[cells[position].pair]
        if pair.right != _END:
            positions[pair.stop] = position
            pair.stop += 1


@helper
def _previous(cells: Array, position: int) -> int:
    """Return where the token before `position` starts."""
    return int(position + min(cells[position - 1].pair, -1))


@helper
def _replace(
    cells: Array, levels: Array, symbols: Array, pairs: Array, positions: Array, touched: Array, state: Array,
    number: int,
) -> None:  # fmt: skip
    """Merge pair `number` wherever it still stands. A symbol's `before` and `after` name its pairs with the new one."""
    chosen, new, oldest = pairs[number], state[0].symbols, state[0].pairs
    left_span, span = symbols[chosen.left].span, symbols[new].span
    count, changed = oldest, 0
    for index in range(chosen.start, chosen.stop):
        prefetch(cells, positions[min(index + 12, chosen.stop - 1)])  # the positions are far apart
        position = positions[index]
        if cells[position].pair != number:
            continue
        weight = levels[cells[position].weight]
        previous = _previous(cells, position)
        old = pairs[cells[previous].pair]
        if old.right != _END:
            old.count -= weight
            neighbour = symbols[old.left]
            if neighbour.before < oldest:
                _open_pair(pairs, count, old.left, new)
                neighbour.before = count
                count += 1
            cells[previous].pair = neighbour.before
            pairs[neighbour.before].count += weight
            if old.left != new:  # else the last round noted it
                touched[changed] = previous
                changed += 1
        old = pairs[cells[position + left_span].pair]
        old.count -= weight
        chosen.count -= weight
        neighbour = symbols[old.right]
        if neighbour.after < oldest:
            _open_pair(pairs, count, new, old.right)
            neighbour.after = count
            count += 1
        cells[position].pair = neighbour.after
        pairs[neighbour.after].count += weight
        cells[position + left_span].pair = -1
        cells[position + span - 1].pair = -span
        touched[changed] = position
        changed += 1
    _list_positions(cells, pairs, positions, touched[:changed], oldest, count, state)
    state[0].pairs = count


@helper
def _is_banned(cells: Array, symbols: Array, pairs: Array, positions: Array, number: int, first_banned: int) -> bool:
    """Tell whether a pair is all that is left of a banned sequence. Those lie last, so they end its list."""
    pair = pairs[number]
    for index in range(pair.stop - 1, pair.start - 1, -1):
        position = positions[index]
        if position < first_banned:
            break
        if cells[position].pair == number:
            before = pairs[cells[_previous(cells, position)].pair]
            after = pairs[cells[position + symbols[pair.left].span].pair]
            if before.right == _END and after.right == _END:
                return True
    return False


@helper
def _precedes(queue: Array, a: int, b: int) -> bool:
    return bool(queue[a, 0] < queue[b, 0] or (queue[a, 0] == queue[b, 0] and queue[a, 1] < queue[b, 1]))


@helper
def _swap(queue: Array, a: int, b: int) -> None:
    for column in range(3):
        queue[a, column], queue[b, column] = queue[b, column], queue[a, column]


@helper
def _push(queue: Array, state: Array, pairs: Array, number: int) -> None:
    """Queue a pair as (-count, left and right, number), unless it is too rare for now."""
    pair, at = pairs[number], state[0].queued
    if pair.count >= state[0].floor and pair.stop > pair.start:
        queue[at, 0], queue[at, 1], queue[at, 2] = -pair.count, np.int64(pair.left) << 32 | pair.right, number
        state[0].queued += 1
        while at and _precedes(queue, at, (at - 1) >> 1):
            _swap(queue, at, (at - 1) >> 1)
            at = (at - 1) >> 1


@helper
def _pop(queue: Array, state: Array) -> None:
    state[0].queued -= 1
    length = state[0].queued
    at = length - length  # a zero that is typed as any other index, so that the helpers are compiled once
    _swap(queue, at, length)
    while 2 * at + 1 < length:
        child = 2 * at + 1
        if child + 1 < length and _precedes(queue, child + 1, child):
            child += 1
        if not _precedes(queue, child, at):
            break
        _swap(queue, at, child)
        at = child


@bare_kernel
def _merge_many(
    cells: Array, levels: Array, symbols: Array, pairs: Array, positions: Array, touched: Array, queue: Array,
    state: Array, taken: Array, max_size: int, first_banned: int,
) -> None:  # fmt: skip
    """Merge until the queue is empty, `taken` (left, right, count) is full, or a call's share of work is done."""
    first, work = len(symbols) - 1 - len(taken), 0
    while state[0].queued and state[0].symbols - first < len(taken) and work < _WORK_PER_CALL:
        queued_count, number = -queue[0, 0], queue[0, 2]
        _pop(queue, state)
        pair, work = pairs[number], work + 10
        if pair.count != queued_count:  # counts only fall, so it is enough to correct an entry when it comes up
            _push(queue, state, pairs, number)
            continue
        left, right, new = symbols[pair.left], symbols[pair.right], state[0].symbols
        if left.size + right.size > max_size:
            state[0].skipped += 1
        elif not _is_banned(cells, symbols, pairs, positions, number, first_banned):
            taken[new - first, 0], taken[new - first, 1], taken[new - first, 2] = pair.left, pair.right, pair.count
            symbols[new].size, symbols[new].span = left.size + right.size, left.span + right.span
            oldest = state[0].pairs
            _replace(cells, levels, symbols, pairs, positions, touched, state, number)
            for fresh in range(oldest, state[0].pairs):
                _push(queue, state, pairs, fresh)
            state[0].symbols += 1
            work += pair.stop - pair.start
        pair.stop = pair.start  # closed for good
