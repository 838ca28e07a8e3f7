"""How one shard's documents become items of `seq_len` tokens. No item spans two shards."""

from bisect import bisect_left, insort
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tokenmill.arrays.ragged import Array, offsets_of


@dataclass(frozen=True)
class PackingStats:
    """What packing did to a split: `tokens + padding_tokens == items * seq_len`, since no token is dropped."""

    items: int
    documents: int
    tokens: int
    padding_tokens: int
    cut_documents: int
    """Documents that lie in more than one item."""


class PackedItems(NamedTuple):
    """Item i is made of pieces `first_piece[i]` to `first_piece[i + 1]`. A piece is a range of the shard's tokens."""

    starts: Array
    lengths: Array
    first_piece: Array
    cut_documents: int


def count_concat_cuts(offsets: Array, seq_len: int) -> int:
    return int(np.count_nonzero((offsets[1:] - 1) // seq_len > offsets[:-1] // seq_len))


def plan_items(offsets: Array, seq_len: int, *, share: bool) -> PackedItems:
    """Keep documents whole, cutting only those over `seq_len`. Pieces share an item only if `share` is set."""
    counts = -(-np.diff(offsets) // seq_len)
    within = np.arange(counts.sum()) - np.repeat(offsets_of(counts)[:-1], counts)
    starts = np.repeat(offsets[:-1], counts) + within * seq_len
    lengths = np.diff(starts, append=offsets[-1])
    items = best_fit(lengths, seq_len) if share else np.arange(len(lengths))
    order = np.argsort(items, kind="stable")
    columns = starts[order], lengths[order], offsets_of(np.bincount(items))
    starts, lengths, first_piece = (column.astype(np.min_scalar_type(column.max(initial=0))) for column in columns)
    return PackedItems(starts, lengths, first_piece, int(np.count_nonzero(counts > 1)))


def best_fit(lengths: Array, capacity: int) -> Array:
    """Return each piece's bin. Longest first, each goes to the fullest bin that has room for it.

    Pieces of one length are placed together, as are bins with equal room, so the loop runs about as often as there
    are distinct lengths. [5, 2, 4, 3] with a capacity of 7 gives [0, 0, 1, 1].
    """
    bins = _Bins(capacity)
    placed = [np.empty(0, np.int64)]
    distinct, counts = np.unique(lengths, return_counts=True)
    for length, waiting in zip(distinct[::-1].tolist(), counts[::-1].tolist(), strict=True):
        while waiting:
            room = bins.tightest(length)
            each = min(waiting, room // length)  # a bin that took one stays the tightest until it has no more room
            chosen = bins.take(room, waiting // each)
            bins.put(chosen, room - each * length)
            placed.append(np.array(chosen).repeat(each))
            waiting -= each * len(chosen)
    assigned = np.empty(len(lengths), np.int64)
    assigned[np.argsort(-lengths, kind="stable")] = np.concatenate(placed)
    return assigned


class _Bins:
    """Bin numbers by the room that is left in them. There are always more empty ones."""

    def __init__(self, capacity: int) -> None:
        self._capacity, self._count = capacity, 0
        self._rooms = [capacity]
        self._by_room: dict[int, list[int]] = {}

    def tightest(self, length: int) -> int:
        return self._rooms[bisect_left(self._rooms, length)]

    def take(self, room: int, most: int) -> list[int]:
        if room == self._capacity:
            self._count += most
            return list(range(self._count - most, self._count))
        group = self._by_room[room]
        taken = group[-most:]
        del group[-most:]
        if not group:
            del self._by_room[room], self._rooms[bisect_left(self._rooms, room)]
        return taken

    def put(self, numbers: list[int], room: int) -> None:
        if room not in self._by_room:
            insort(self._rooms, room)
        self._by_room.setdefault(room, []).extend(numbers)
