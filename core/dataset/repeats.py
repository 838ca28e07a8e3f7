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
        for entries in _partitions(self._entries(keys), self.documents, scratch):
            entries = entries[np.lexsort((entries["low"], entries["high"]))]  # stable, so each run starts at its first
            is_first = np.ones(len(entries), bool)
            is_first[1:] = (entries["high"][1:] != entries["high"][:-1]) | (entries["low"][1:] != entries["low"][:-1])
            later = entries["number"][~is_first]
            first = entries["number"][is_first][np.cumsum(is_first) - 1][~is_first]
            yield later, first, self._split_codes[self.shard_of(later)] != self._split_codes[self.shard_of(first)]

    def _entries(self, keys: Keys) -> Iterator[Array]:
        for path, start in zip(self.paths, self.starts, strict=False):
            rows, hashes = keys(read_shard(path))
            entries = np.empty(len(rows), _ENTRY)
            entries["high"], entries["low"] = hashes[:, :16].copy().view("<u8").T
            entries["number"] = start + rows
            yield entries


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
