"""Finding equal hashes across all of a dataset's shards, in bounded memory.

One machine sorts them by partitions on its disk. A cluster's workers each read some shards, and then each sort one
partition.
"""

import os
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tokenmill.arrays.documents import TURN, Documents
from tokenmill.arrays.partitions import in_lots, repeated_hashes
from tokenmill.arrays.ragged import Array, offsets_of
from tokenmill.arrays.tables import TableFile
from tokenmill.dataset.shard import read_shard
from tokenmill.io.spread import HERE, Spread

Shard = Documents | TableFile
Keys = Callable[[Shard], tuple[Array, Array]]
"""Gives the rows of a shard that have a key, and those keys as uint8 [rows, 32]."""
Opener = Callable[[Any], AbstractContextManager[Shard]]
Repeats = tuple[Array, Array, Array]

_OPEN_AT_ONCE = 16  # since each may wait for an object store


def content_keys(shard: Shard) -> tuple[Array, Array]:
    hashes = shard.array("content_hash")
    return np.arange(len(hashes)), hashes


def example_keys(shard: Shard, keys: Callable[[Any], tuple[Array, Array]] = content_keys) -> tuple[Array, Array]:
    """Like `keys`, but the examples that were made of one conversation are no copies of each other."""
    rows, hashes = keys(shard)
    if TURN not in (shard.columns if isinstance(shard, Documents) else shard.names):
        return rows, hashes
    turns = shard.array(TURN).astype("<i8").view(np.uint8).reshape(-1, 8)
    return rows, hashes ^ np.tile(turns, 4)


def group_keys(shard: Shard) -> tuple[Array, Array]:
    groups = shard.ragged("group")
    rows = np.flatnonzero(groups.lengths)
    return rows, groups.take(rows).sha256() if len(rows) else np.empty((0, 32), np.uint8)


def open_path(path: Path) -> AbstractContextManager[Shard]:
    return nullcontext(read_shard(path))


class ShardSet:
    """Shards in order of precedence, with their documents numbered from 0 through all of them."""

    def __init__(
        self,
        shards: Sequence[Any],
        splits: Sequence[str],
        documents: Sequence[int],
        opener: Opener = open_path,
        spread: Spread = HERE,
    ) -> None:
        self._shards, self._opener, self._spread = shards, opener, spread
        self.starts = offsets_of(documents)
        codes = np.unique(splits, return_inverse=True)[1]
        firsts = np.flatnonzero(np.diff(codes, prepend=-1))
        self._runs = _SplitRuns(self.starts[firsts], codes[firsts])

    @property
    def documents(self) -> int:
        return int(self.starts[-1])

    def shard_of(self, numbers: Array) -> Array:
        return np.searchsorted(self.starts, numbers, "right") - 1

    def repeats(
        self, keys: Keys, scratch: Path, absent: Mapping[int, bytes] = {}, *, within_splits: bool = True
    ) -> Iterator[Repeats]:
        """Yield (later, first, crosses) in batches.

        `later` are the documents whose key came before, `first` the first document with that key, and `crosses` tells
        whether the two lie in different splits. `absent` has, for some shards, a compressed byte for each document,
        which is not zero if it takes no part.
        """
        starts, count = self.starts.tolist(), self._spread.partitions(self.documents, len(self._shards))
        parts = [_Part(shard, starts[n], starts[n + 1], absent.get(n)) for n, shard in enumerate(self._shards)]
        search = _Search(self._opener, keys, self._runs, within_splits, count, scratch)
        if count <= 1:
            return self._spread.over(search.alone, [parts])
        lots = in_lots(parts, self.documents // count, lambda part: part.stop - part.start)
        return self._spread.shuffle(search.split, list(lots), search.join)


class _SplitRuns(NamedTuple):
    """The first document of each run of shards in one split, and a code for that split."""

    starts: Array
    codes: Array

    def split_of(self, numbers: Array) -> Array:
        return self.codes[np.searchsorted(self.starts, numbers, "right") - 1]


class _Part(NamedTuple):
    shard: Any
    start: int
    stop: int
    absent: bytes | None


@dataclass(frozen=True)
class _Search:
    """What a worker is sent. A batch is some documents' numbers, and the first 16 bytes of their keys."""

    opener: Opener
    keys: Keys
    runs: _SplitRuns
    within_splits: bool
    partitions: int
    scratch: Path

    def alone(self, whole: Sequence[Sequence[_Part]]) -> Iterator[Repeats]:
        (parts,) = whole
        return self._repeats(self._batches(parts), sum(part.stop - part.start for part in parts))

    def split(self, parts: Sequence[_Part]) -> dict[int, tuple[Array, Array]]:
        """Go by the last two bytes, since `repeated_hashes` divides a partition again by the first."""
        numbers, hashes = map(np.concatenate, zip(*self._batches(parts), strict=True))
        targets = (hashes[:, 14].astype(np.uint16) << 8 | hashes[:, 15]) % np.uint16(self.partitions)
        pieces = np.split(np.argsort(targets, kind="stable"), np.cumsum(np.bincount(targets))[:-1])
        return {target: (numbers[rows], hashes[rows]) for target, rows in enumerate(pieces) if len(rows)}

    def join(self, batches: Sequence[tuple[Array, Array]]) -> Iterator[Repeats]:
        return self._repeats(batches, sum(len(numbers) for numbers, _ in batches))

    def _batches(self, parts: Sequence[_Part]) -> Iterator[tuple[Array, Array]]:
        with ThreadPoolExecutor(_OPEN_AT_ONCE) as pool:
            for start in range(0, len(parts), _OPEN_AT_ONCE):
                yield from pool.map(self._batch, parts[start : start + _OPEN_AT_ONCE])

    def _batch(self, part: _Part) -> tuple[Array, Array]:
        with self.opener(part.shard) as shard:
            rows, hashes = self.keys(shard)
        kept = np.frombuffer(zlib.decompress(part.absent), np.uint8)[rows] == 0 if part.absent else slice(None)
        return part.start + rows[kept], hashes[kept, :16].copy()

    def _repeats(self, batches: Iterable[tuple[Array, Array]], total: int) -> Iterator[Repeats]:
        scratch = self.scratch if os.access(self.scratch, os.W_OK) else Path(tempfile.gettempdir())  # another machine
        for later, first in repeated_hashes(batches, total, scratch):
            crosses = self.runs.split_of(later) != self.runs.split_of(first)
            yield (later, first, crosses) if self.within_splits else (later[crosses], first[crosses], crosses[crosses])
