"""The documents that a mix may not draw, and the repeats among those that it draws.

Whole sources are compared, not just what is drawn, so that the answer does not depend on the budget.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tokenmill.arrays.documents import ORIGINAL_HASH, Documents
from tokenmill.arrays.partitions import repeated_hashes
from tokenmill.arrays.ragged import Array
from tokenmill.dataset.manifest import Manifest
from tokenmill.dataset.repeats import ShardSet, content_keys, example_keys, group_keys
from tokenmill.dataset.shard import read_shard
from tokenmill.mixing.plan import Draw, MixSource, split_names
from tokenmill.splits import TRAIN, in_precedence

REASONS = ("", "split_conflict", "drawn_before", "duplicate")
_SPLIT_CONFLICT, _DRAWN_BEFORE, _DUPLICATE = 1, 2, 3

Codes = dict[Path, Array]
"""For each shard of the sources, each document's index in REASONS."""


class Repeats(NamedTuple):
    documents: int
    across_sources: int


def leave_out(sources: Sequence[MixSource], earlier: Sequence[Path], scratch: Path, *, dedup: bool) -> Codes:
    """Flag what the `earlier` datasets hold, what would lie in two splits of all these, and with `dedup` the copies."""
    before = _shards({folder: Manifest.read(folder) for folder in earlier})
    own = _shards({source.folder: source.manifest for source in sources})
    paths, splits, counts = zip(*before, *own, strict=True) if own else ((), (), ())
    shards = ShardSet(paths, splits, counts)
    codes = np.zeros(shards.documents, np.uint8)
    # A text that one dataset masks and another does not is still one document.
    is_edited = any(ORIGINAL_HASH in read_shard(path).columns for path in paths)
    texts = [content_keys, _original_keys] if is_edited else [content_keys]
    for keys in (group_keys, *texts):
        for later, first, crosses in shards.repeats(keys, scratch):
            was_drawn = (first < shards.starts[len(before)]) & (keys is not group_keys)
            codes[later] = np.maximum(codes[later], np.where(was_drawn, _DRAWN_BEFORE, crosses * _SPLIT_CONFLICT))
    starts = dict(zip(paths, shards.starts, strict=False))  # of a dataset in both lists, its place as a source
    by_shard = {path: codes[starts[path] : starts[path] + count] for path, _, count in own}
    for keys in texts if dedup else ():
        # The smallest source keeps a text: it is the likeliest to have been chosen with care, and to run short.
        offered = (
            (starts[path] + rows, example_keys(documents, keys)[1][rows])
            for source in sorted(sources, key=lambda source: source.tokens(TRAIN))
            for split in split_names(sources)
            for path, documents, rows in source.offer(split, by_shard)
        )
        for later, _ in repeated_hashes(offered, shards.documents, scratch):
            codes[later] = _DUPLICATE
    return by_shard


def _original_keys(documents: Documents) -> tuple[Array, Array]:
    return np.arange(len(documents)), documents.original_hashes


def _shards(manifests: dict[Path, Manifest]) -> list[tuple[Path, str, int]]:
    """Return each shard's path, split and number of documents, with the splits in their order of precedence."""
    order = in_precedence({name for manifest in manifests.values() for name in manifest.splits})
    found = [
        (folder / entry.file, split, entry.documents)
        for folder, manifest in manifests.items()
        for split, entry in manifest.shards()
    ]
    return sorted(found, key=lambda shard: order.index(shard[1]))


def count_left_out(sources: Sequence[MixSource], codes: Codes) -> dict[str, int]:
    counts = Counter[int]()
    for source in sources if any(each.any() for each in codes.values()) else ():
        for split in source.manifest.splits:
            for path, _, rows in source.offer(split):
                counts.update(dict(enumerate(np.bincount(codes[path][rows]).tolist())))
    return {reason: counts[code] for code, reason in enumerate(REASONS) if code and counts[code]}


def count_repeats(draws: Sequence[Draw], scratch: Path) -> Repeats:
    """Count the drawn documents whose text was drawn already. A further epoch is asked for, and does not count."""
    picks = [(number, draw, pick) for number, draw in enumerate(draws) for pick in draw.passes[0]]

    def drawn() -> Iterator[tuple[Array, Array]]:
        for number, draw, pick in picks:
            rows = pick.rows
            yield (
                np.full(len(rows), number),
                example_keys(read_shard(draw.source.folder / pick.entry.file))[1][rows],
            )

    documents = across = 0
    for later, first in repeated_hashes(drawn(), sum(pick.entry.documents for *_, pick in picks), scratch):
        documents, across = documents + len(later), across + int((later != first).sum())
    return Repeats(documents, across)
