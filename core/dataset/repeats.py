"""Finding equal hashes across all of a dataset's shards, in bounded memory."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from tokenmill.arrays.documents import Documents
from tokenmill.arrays.partitions import repeated_hashes
from tokenmill.arrays.ragged import Array, offsets_of
from tokenmill.dataset.shard import read_shard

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
        for later, first in repeated_hashes(numbered, self.documents, scratch):
            yield later, first, self._split_codes[self.shard_of(later)] != self._split_codes[self.shard_of(first)]
