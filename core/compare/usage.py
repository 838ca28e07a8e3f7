"""How often each id occurs in a dataset, and in how many documents."""

import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np

from tokenmill import progress
from tokenmill.arrays.documents import Documents
from tokenmill.arrays.kernels import bare_kernel, read_only
from tokenmill.arrays.partitions import repeated_hashes
from tokenmill.arrays.ragged import Array, Ragged
from tokenmill.dataset.browse import Browser
from tokenmill.dataset.repeats import example_keys
from tokenmill.dataset.shard import read_shard
from tokenmill.errors import CheckError

_BATCH_TOKENS = 1 << 22
_REMEDY = "Run `tokenmill verify` on the dataset."


class Usage:
    """By id: `counts` has every occurrence, and `documents` the distinct documents that it occurs in."""

    def __init__(self, vocab_size: int) -> None:
        self._table = np.zeros((vocab_size, 3), np.int64)  # the third is the last document that had the id
        self.counts, self.documents = self._table[:, 0], self._table[:, 1]
        self._added = 1

    def add(self, documents: Ragged, is_copy: Array, continues: Array) -> None:
        """A copy adds to no token's documents. A row that `continues` is of the same document as the one before it."""
        if len(documents.data) and not 0 <= documents.data.min() <= documents.data.max() < len(self._table):
            raise CheckError(f"A document has an id outside the vocabulary. {_REMEDY}")
        ids, offsets = read_only(documents.data.astype(np.uint32)), read_only(documents.offsets)
        numbers = self._added + np.cumsum(~continues, dtype=np.int64)
        _tally(ids, offsets, read_only(is_copy), read_only(numbers), self._table)
        self._added += int(np.count_nonzero(~continues))


def count_usage(dataset: Browser, splits: Collection[str], vocab_size: int) -> Usage:
    """Read every id of these splits. Memory is one byte for each document, beside a batch."""
    entries = [entry for split, entry in dataset.manifest.shards() if split in splits]

    def shards() -> Iterator[tuple[Array, Documents]]:
        start = 0
        for entry in entries:
            shard = read_shard(dataset.fetch(entry.file))
            if (len(shard), len(shard.ragged("tokens").data)) != (entry.documents, entry.tokens):
                raise CheckError(f"{entry.file} does not hold what the manifest says. {_REMEDY}")
            yield np.arange(start, start := start + len(shard)), shard

    usage, is_copy = Usage(vocab_size), np.zeros(sum(entry.documents for entry in entries), bool)
    hashes = ((numbers, example_keys(shard)[1]) for numbers, shard in shards())
    for later, _ in repeated_hashes(hashes, len(is_copy), Path(tempfile.gettempdir())):
        is_copy[later] = True
    with progress.stage("Counting", sum(entry.tokens for entry in entries), "tokens") as advance:
        last = np.zeros((1, 32), np.uint8)
        for numbers, shard in shards():
            # The examples that `--train-on each` makes of a conversation follow one another, and share its hash.
            tokens, contents = shard.ragged("tokens"), np.concatenate([last, shard.array("content_hash")])
            continues, last = (contents[1:] == contents[:-1]).all(axis=1), contents[-1:]
            for start, stop in tokens.spans(_BATCH_TOKENS):
                usage.add(batch := tokens.slice(start, stop), is_copy[numbers[start:stop]], continues[start:stop])
                advance(len(batch.data))
    return usage


@bare_kernel
def _tally(ids: Array, offsets: Array, is_copy: Array, numbers: Array, table: Array) -> None:
    for row in range(len(is_copy)):
        for at in range(offsets[row], offsets[row + 1]):
            token = ids[at]
            table[token, 0] += 1
            if not is_copy[row]:
                table[token, 1] += table[token, 2] != numbers[row]
                table[token, 2] = numbers[row]
