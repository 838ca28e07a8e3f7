"""From a stream of encoded documents to shards of bounded size, one sequence of them for each split."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from tokenmill import progress
from tokenmill.arrays.documents import Documents
from tokenmill.dataset.manifest import Encoding, ShardEntry, Sidecar
from tokenmill.dataset.shard import narrow_tokens, write_shard
from tokenmill.splits import SplitOptions

MAX_SHARD_DOCUMENTS = 1_000_000  # bounds memory when documents are tiny, and their hashes outweigh their tokens


class ShardWriter:
    """Fills one split's shards in order. Where the batches end has no effect on where the shards do."""

    def __init__(self, folder: Path, split: str, encoding: Encoding, shard_tokens: int) -> None:
        self._folder, self._split, self._encoding, self._shard_tokens = folder, split, encoding, shard_tokens
        self._pending: list[Documents] = []
        self._tokens = self._documents = 0
        self._written: list[tuple[ShardEntry, Sidecar]] = []

    def add(self, documents: Documents) -> None:
        documents = narrow_tokens(documents, self._encoding.vocab_size)
        offsets, start = documents.ragged("tokens").offsets, 0
        while start < len(documents):
            room = self._shard_tokens - self._tokens
            stop = int(np.searchsorted(offsets, offsets[start] + room, "right")) - 1
            stop = min(stop, start + MAX_SHARD_DOCUMENTS - self._documents)
            if stop <= start and self._pending:
                self._flush()
                continue
            stop = max(stop, start + 1)
            self._pending.append(documents.slice(start, stop))
            self._tokens += int(offsets[stop] - offsets[start])
            self._documents += stop - start
            start = stop

    def finish(self) -> list[tuple[ShardEntry, Sidecar]]:
        if self._pending:
            self._flush()
        return self._written

    def _flush(self) -> None:
        documents = Documents.concat(self._pending)
        self._pending, self._tokens, self._documents = [], 0, 0
        self._written.append(write_shard(self._folder, documents, split=self._split, encoding=self._encoding))


def write_splits(
    folder: Path, batches: Iterable[Documents], encoding: Encoding, splits: SplitOptions, shard_tokens: int
) -> Iterator[tuple[ShardEntry, Sidecar]]:
    """Send each document to its split's shards."""
    writers = [ShardWriter(folder, name, encoding, shard_tokens) for name in splits.split_names]
    for batch in batches:
        progress.check_cancelled()
        documents, assigned = narrow_tokens(batch, encoding.vocab_size), splits.assign_splits(batch)
        for number, writer in enumerate(writers):
            rows = np.flatnonzero(assigned == number)
            writer.add(documents if len(rows) == len(documents) else documents.take(rows))
    for writer in writers:
        yield from writer.finish()
