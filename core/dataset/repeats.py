"""Finding equal hashes across all of a dataset's shards, in bounded memory.

Hashes are spilled to partitions on disk, and each partition is sorted alone. 128 bits of each hash are compared.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from tokenmill.arrays.documents import Documents
from tokenmill.arrays.ragged import Array, offsets_of
from tokenmill.dataset.shard import read_shard

PARTITION_ENTRIES = 1_000_000

_ENTRY = np.dtype([("high", "<u8"), ("low", "<u8"), ("number", "<i8")])

Keys = Callable[[Documents], tuple[Array, Array]]
"""Gives the rows of a shard that have a key, and those keys as uint8 [rows, 32]."""


def content_keys(documents: Documents) -> tuple[Array, Array]:
    return np.arange(len(documents)), documents.array("content_hash")


def group_keys(documents: Documents) -> tuple[Array, Array]:
    groups = documents.ragged("group")
    rows = np.flatnonzero(groups.lengths)
    return rows, groups.take(rows).sha256()


class ShardSet:
    """Shards in order of precedence, with their documents numbered from 0 through all of them."""

    def __init__(self, paths: Sequence[Path], splits: Sequence[str], documents: Sequence[int]) -> None:
        self.paths, self.splits = paths, splits
        self.starts = offsets_of(documents)
        self._split_codes = np.unique(splits, return_inverse=True)[1]

    @property
    def documents(self) -> int:
        return int(self.starts[-1])

    def shard_of(self, numbers: Array) -> Array:
        return np.searchsorted(self.starts, numbers, "right") - 1

    def repeats(self, keys: Keys, scratch: Path) -> Iterator[tuple[Array, Array, Array]]:
        """Yield (later, first, crosses) in batches.

        `later` are the documents whose key came before, `first` the first document with that key, and `crosses` tells
        whether the two lie in different splits.
        """
        found = (keys(read_shard(path)) for path in self.paths)
        numbered = ((start + rows, hashes) for (rows, hashes), start in zip(found, self.starts, strict=False))
        for later, first in equal_keys(numbered, self.documents, scratch):
            yield later, first, self._split_codes[self.shard_of(later)] != self._split_codes[self.shard_of(first)]


def equal_keys(batches: Iterable[tuple[Array, Array]], most: int, scratch: Path) -> Iterator[tuple[Array, Array]]:
    """Given up to `most` numbers with their keys, yield those whose key came before, and the first with that key."""
    for entries in _partitions((_entries(*batch) for batch in batches), most, scratch):
        entries = entries[np.lexsort((entries["low"], entries["high"]))]  # stable, so each run starts at its first
        is_first = np.ones(len(entries), bool)
        is_first[1:] = (entries["high"][1:] != entries["high"][:-1]) | (entries["low"][1:] != entries["low"][:-1])
        yield entries["number"][~is_first], entries["number"][is_first][np.cumsum(is_first) - 1][~is_first]


def _entries(numbers: Array, keys: Array) -> Array:
    entries = np.empty(len(numbers), _ENTRY)
    entries["high"], entries["low"] = keys[:, :16].copy().view("<u8").T
    entries["number"] = numbers
    return entries


def _partitions(batches: Iterable[Array], total: int, scratch: Path) -> Iterator[Array]:
    """Regroup entries so that equal keys are together, in their original order."""
    count = -(-total // PARTITION_ENTRIES)
    if count <= 1:
        yield from _gather(batches)
        return
    with TemporaryDirectory(dir=scratch) as folder:
        for entries in _gather(batches):
            targets = (entries["high"] % np.uint64(count)).astype(np.int64)
            edges = np.cumsum(np.bincount(targets, minlength=count))[:-1]
            for target, part in enumerate(np.split(entries[np.argsort(targets, kind="stable")], edges)):
                with Path(folder, str(target)).open("ab") as file:
                    file.write(part.tobytes())
        for path in sorted(Path(folder).iterdir()):
            yield np.fromfile(path, _ENTRY)


def _gather(batches: Iterable[Array]) -> Iterator[Array]:
    """Join small batches, so that the partitions are written in large pieces."""
    pending: list[Array] = []
    size = 0
    for batch in batches:
        pending.append(batch)
        size += len(batch)
        if size > PARTITION_ENTRIES:
            yield np.concatenate(pending)
            pending, size = [], 0
    if size:
        yield np.concatenate(pending)
