"""The kernels of BPE training: adjacent pairs, their positions, and a lazy heap of their counts.

A pair gains all of its occurrences in one step: the one that makes the newer of its two symbols. So its positions are
written once, in order, and merging needs no hash table. Each cell holds the number of the pair that starts there, and
the last cell of a longer token holds minus its span, which links the tokens in both directions.
"""

from typing import Any

import numpy as np

from tokenmill.arrays.intrinsics import prefetch, select
from tokenmill.arrays.kernels import bare_kernel, helper, signed, unsigned
from tokenmill.arrays.ragged import Array

END = 0
"""The right half of the pair that ends a sequence. Here, real symbols are numbered from 1."""

# Indices are unsigned wherever they can be, which spares Numba a test for negative ones at every use.
CELL = np.dtype([("pair", "i4"), ("weight", "u4")])  # the weight is an index among the distinct weights
PAIR = np.dtype([("count", "i8"), ("left", "u4"), ("right", "u4"), ("start", "u4"), ("stop", "u4")])
SYMBOL = np.dtype([("size", "i8"), ("span", "i4"), ("lacking", "i4"), ("before", "u4"), ("after", "u4")])
"""`before` and `after` number the pairs that the symbol forms with the one being made. For `lacking`, see `bpe.py`."""
STATE = np.dtype(
    [(name, "i8") for name in ("pairs", "listed", "queued", "floor", "symbols", "skipped", "least", "most", "banned")]
)
"""Counters; then the least count and the largest size of a merge, and the first position of the banned sequences."""

_BATCH = 32
_WORK_PER_CALL = 2_000_000  # positions; returning to Python this often keeps progress and Ctrl-C prompt


@bare_kernel
def weigh_cells(cells: Array, offsets: Array, weights: Array) -> None:
    for row in range(len(weights)):
        for position in range(offsets[row], offsets[row + 1]):
            cells[unsigned(position + 1)].weight = weights[row]


@bare_kernel
def tally_pairs(cells: Array, offsets: Array, stride: int, table: Array, codes: Array) -> int:
    """Replace each cell's symbol with its pair's code, left * stride + right, and count the codes in `table`.

    Return the number of distinct codes, which are noted in `codes`.
    """
    distinct = 0
    for row in range(len(offsets) - 1):
        right = END
        for position in range(offsets[row + 1], offsets[row], -1):
            cell = cells[np.uint32(position)]
            cell.pair, right = cell.pair * stride + right, cell.pair
            code = codes[np.uint32(distinct)] = np.uint32(cell.pair)
            distinct += table[code] == 0
            table[code] += 1
    return distinct


@bare_kernel
def list_pairs(cells: Array, numbers: Array, levels: Array, pairs: Array, positions: Array) -> None:
    """Replace each cell's code with its pair's number, and add the cell to that pair's count and positions."""
    for cell in cells[1:]:
        cell.pair = numbers[np.uint32(cell.pair)]
    for position in range(1, len(cells)):
        prefetch(pairs, cells[np.uint32(min(position + 24, len(cells) - 1))].pair)
        cell, pair = cells[np.uint32(position)], _pair_at(cells, pairs, position)
        pair.count += levels[cell.weight]
        positions[pair.stop] = position
        pair.stop += 1


@bare_kernel
def merge_pairs(
    cells: Array, levels: Array, symbols: Array, pairs: Array, positions: Array, touched: Array, queue: Array,
    state: Array, taken: Array,
) -> bool:  # fmt: skip
    """Do one call's share of merging, noting (left, right, count) in `taken`. Return whether there is more to do."""
    now, first, work = state[0], len(symbols) - len(taken), 0
    while now.symbols < len(symbols):
        if work > _WORK_PER_CALL:
            return True
        if not now.queued and not _refill(queue, state, pairs):
            break
        queued_count, number = -queue[0, 0], queue[0, 2]
        _pop(queue, state)
        pair, work = pairs[number], work + 10
        if pair.count != queued_count:  # counts only fall, so it is enough to correct an entry when it comes up
            _push(queue, state, pairs, number)
            continue
        left, right, new = symbols[pair.left], symbols[pair.right], now.symbols
        if left.size + right.size > now.most:
            now.skipped += 1
        elif _keeps_characters(left, right) and not _is_banned(cells, symbols, pairs, positions, number, now.banned):
            taken[new - first, 0], taken[new - first, 1], taken[new - first, 2] = pair.left, pair.right, pair.count
            symbols[new].size, symbols[new].span = left.size + right.size, left.span + right.span
            symbols[new].lacking = left.lacking + right.lacking
            oldest, work = now.pairs, work + pair.stop - pair.start
            changed = _replace(cells, levels, symbols, pairs, positions, touched, state, number)
            _list_positions(pairs, positions, touched[:changed], oldest, state, pair)
            for fresh in range(oldest, now.pairs):
                _push(queue, state, pairs, fresh)
            now.symbols += 1
        pair.stop = pair.start  # closed for good
    return False


@helper
def _previous(cells: Array, position: int) -> Any:
    """Return where the token before `position` starts."""
    return np.uint32(position + min(cells[np.uint32(position - 1)].pair, -1))


@helper
def _pair_at(cells: Array, pairs: Array, position: int) -> Any:
    return pairs[np.uint32(cells[np.uint32(position)].pair)]


@helper
def _replace(
    cells: Array, levels: Array, symbols: Array, pairs: Array, positions: Array, touched: Array, state: Array,
    number: int,
) -> int:  # fmt: skip
    """Merge pair `number` wherever it still stands. Return how many cells got a new pair.

    Those are noted in `touched`, as pair << 32 | position. A batch's cells, and then its pairs, are fetched together.
    """
    chosen, new, oldest = pairs[number], state[0].symbols, state[0].pairs
    left_span, span = symbols[chosen.left].span, symbols[new].span
    count, changed, fetched = oldest, 0, signed(chosen.start)
    for first in range(chosen.start, chosen.stop, _BATCH):
        while fetched < min(first + 2 * _BATCH, chosen.stop):
            prefetch(cells, positions[unsigned(fetched)] - 2)
            prefetch(cells, positions[unsigned(fetched)] + span)
            fetched += 1
        standing = first  # half of the listed positions are stale, which no branch could foresee
        for index in range(first, min(first + _BATCH, chosen.stop)):
            position = positions[unsigned(standing)] = positions[unsigned(index)]
            standing += cells[position].pair == number
        for index in range(first, standing):
            position = positions[unsigned(index)]
            prefetch(pairs, cells[_previous(cells, position)].pair)
            prefetch(pairs, cells[np.uint32(position + left_span)].pair)
        for index in range(first, standing):
            position = positions[unsigned(index)]
            if cells[position].pair != number:  # it overlapped the one before
                continue
            weight, previous = levels[cells[position].weight], _previous(cells, position)
            old = _pair_at(cells, pairs, previous)
            if old.right != END:
                old.count -= weight
                neighbour = symbols[old.left]
                count = _open_pair(pairs, count, old.left, new, neighbour.before < oldest)
                fresh = neighbour.before = select(neighbour.before < oldest, count - 1, neighbour.before)
                cells[previous].pair = fresh
                pairs[unsigned(fresh)].count += weight
                changed += old.left != new  # else the last round noted it
                touched[unsigned(changed - 1)] = fresh << 32 | previous
            old = _pair_at(cells, pairs, position + left_span)
            old.count -= weight
            chosen.count -= weight
            neighbour = symbols[old.right]
            count = _open_pair(pairs, count, new, old.right, neighbour.after < oldest)
            fresh = neighbour.after = select(neighbour.after < oldest, count - 1, neighbour.after)
            cells[position].pair = fresh
            pairs[unsigned(fresh)].count += weight
            cells[np.uint32(position + left_span)].pair = -1
            cells[np.uint32(position + span - 1)].pair = -span
            touched[unsigned(changed)] = fresh << 32 | position
            changed += 1
    state[0].pairs = count
    return changed


@helper
def _open_pair(pairs: Array, count: int, left: int, right: int, wanted: bool) -> int:
    """Write the next pair, and count it only if it is wanted: cheaper than a branch that cannot be predicted."""
    pair = pairs[np.uint32(count)]
    pair.count, pair.left, pair.right, pair.start, pair.stop = 0, left, right, 0, 0
    return count + wanted


@helper
def _list_positions(pairs: Array, positions: Array, touched: Array, oldest: int, state: Array, merged: Any) -> None:
    """List the ascending positions `touched` under their pairs, which are the new ones from `oldest` on.

    A list goes where that of the `merged` pair was, if it fits there, which spares a third of the lists' memory.
    """
    for index in range(len(touched)):
        pairs[unsigned(touched[index] >> 32)].stop += 1
    listed, free = state[0].listed, signed(merged.start)
    for number in range(oldest, state[0].pairs):
        pair = pairs[np.uint32(number)]
        size = signed(pair.stop)
        fits = free + size <= merged.stop
        pair.start = pair.stop = select(fits, free, listed)
        free, listed = free + size * fits, listed + size * (not fits)
    state[0].listed = listed
    for index in range(len(touched)):
        pair = pairs[unsigned(touched[index] >> 32)]
        positions[pair.stop] = touched[index] & 0xFFFFFFFF
        pair.stop += 1


@helper
def _is_banned(cells: Array, symbols: Array, pairs: Array, positions: Array, number: int, first_banned: int) -> bool:
    """Tell whether a pair is all that is left of a banned sequence. Those lie last, so they end its list."""
    pair = pairs[number]
    for position in positions[pair.start : pair.stop][::-1]:
        if position < first_banned:
            break
        if cells[position].pair == number:
            before = _pair_at(cells, pairs, _previous(cells, position))
            if before.right == END and _pair_at(cells, pairs, position + symbols[pair.left].span).right == END:
                return True
    return False


@helper
def _keeps_characters(left: Any, right: Any) -> bool:
    """Tell whether both are whole characters, or the right one is the next byte of the left one's."""
    return bool((left.lacking >= 0) & (right.lacking == -min(left.lacking, 1)))


@helper
def _is_open(pair: Any) -> bool:
    return bool((pair.stop > pair.start) & (pair.right != END))


@helper
def _refill(queue: Array, state: Array, pairs: Array) -> bool:
    """Queue the pairs that are within a factor of two of the best. Most pairs are rare, and never get queued."""
    best = 0
    for pair in pairs[: state[0].pairs]:
        best = max(best, pair.count * _is_open(pair))
    state[0].floor = max(best // 2, state[0].least)
    for number in range(state[0].pairs):
        _push(queue, state, pairs, number)
    return bool(state[0].queued)


@helper
def _precedes(queue: Array, at: int, count: int, key: int) -> bool:
    return bool((queue[at, 0] < count) | (queue[at, 0] == count) & (queue[at, 1] < key))


@helper
def _push(queue: Array, state: Array, pairs: Array, number: int) -> None:
    """Queue a pair as (-count, left and right, number), unless it is too rare for now."""
    pair = pairs[np.uint32(number)]
    if pair.count >= state[0].floor and _is_open(pair):
        _sift_up(queue, state[0].queued, -pair.count, int(np.int64(pair.left) << 32 | np.int64(pair.right)), number)
        state[0].queued += 1


@helper
def _sift_up(queue: Array, at: int, count: int, key: int, number: int) -> None:
    while at and not _precedes(queue, (at - 1) >> 1, count, key):
        for column in range(3):
            queue[at, column] = queue[(at - 1) >> 1, column]
        at = (at - 1) >> 1
    queue[at, 0], queue[at, 1], queue[at, 2] = count, key, number


@helper
def _pop(queue: Array, state: Array) -> None:
    state[0].queued -= 1
    at, last = 0, state[0].queued
    while 2 * at + 1 < last:
        child = 2 * at + 1
        child += (child + 1 < last) & _precedes(queue, child + 1, queue[child, 0], queue[child, 1])
        for column in range(3):
            queue[at, column] = queue[child, column]
        at = child
    _sift_up(queue, at, queue[last, 0], queue[last, 1], queue[last, 2])
