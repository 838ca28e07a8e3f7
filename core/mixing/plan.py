"""From sources, shares and a budget to the rows that a mix takes from each shard."""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from tokenmill.arrays.ragged import Array
from tokenmill.dataset.manifest import Manifest, ShardEntry
from tokenmill.dataset.repeats import ShardSet, content_keys, group_keys
from tokenmill.dataset.shard import read_shard
from tokenmill.errors import InputError
from tokenmill.mixing.selection import Candidates, Scan, priorities, select, tokens_by_bucket
from tokenmill.splits import TRAIN, in_precedence


@dataclass(frozen=True)
class MixSource:
    """A dataset, or one domain of it. Shares add up to 1."""

    label: str
    share: float
    folder: Path
    manifest: Manifest
    domain: str | None

    def entries(self, split: str) -> list[ShardEntry]:
        return self.manifest.splits[split].files if split in self.manifest.splits else []


@dataclass(frozen=True)
class Pick:
    """Some rows of one shard."""

    entry: ShardEntry
    packed: bytes  # a compressed bit for each row
    tokens: int

    @classmethod
    def of(cls, entry: ShardEntry, chosen: Candidates) -> "Pick":
        mask = np.zeros(entry.documents, bool)
        mask[chosen.rows] = True
        return cls(entry, zlib.compress(np.packbits(mask).tobytes()), int(chosen.lengths.sum()))

    @property
    def rows(self) -> Array:
        return np.flatnonzero(np.unpackbits(np.frombuffer(zlib.decompress(self.packed), np.uint8)))


@dataclass(frozen=True)
class Draw:
    """What one source gives to one split: a list of picks for each pass over it."""

    source: MixSource
    split: str
    available: int
    passes: list[list[Pick]]

    @property
    def tokens(self) -> int:
        return sum(pick.tokens for picks in self.passes for pick in picks)


def split_names(sources: Sequence[MixSource]) -> list[str]:
    return in_precedence({name for source in sources for name in source.manifest.splits})


def find_conflicts(sources: Sequence[MixSource], scratch: Path) -> dict[Path, Array]:
    """Return, by shard, the rows whose content or group is also in an earlier split of any source.

    Whole sources are compared, not just what is drawn, so that the answer does not depend on the budget.
    """
    listed = {
        source.folder / entry.file: (split, entry.documents)
        for split in split_names(sources)
        for source in sources
        for entry in source.entries(split)
    }
    paths = list(listed)
    shards = ShardSet(paths, [split for split, _ in listed.values()], [count for _, count in listed.values()])
    found = [
        later[crosses] for keys in (content_keys, group_keys) for later, _, crosses in shards.repeats(keys, scratch)
    ]
    numbers = np.unique(np.concatenate([np.empty(0, np.int64), *found]))
    by_shard = np.split(numbers, np.searchsorted(numbers, shards.starts[1:-1]))
    return {path: rows - start for path, rows, start in zip(paths, by_shard, shards.starts, strict=False)}


def _scan(source: MixSource, split: str, conflicts: Mapping[Path, Array], seed: int) -> Iterator[Candidates]:
    for entry in source.entries(split):
        documents = read_shard(source.folder / entry.file)
        wanted = np.ones(len(documents), bool)
        if source.domain is not None:
            names, codes = documents.ragged("domain").categories()
            wanted = np.array([name == source.domain for name in names], bool)[codes]
        wanted[conflicts[source.folder / entry.file]] = False
        rows = np.flatnonzero(wanted)
        hashes = documents.array("content_hash")[rows]
        yield Candidates(rows, documents.ragged("tokens").lengths[rows], priorities(hashes, seed))


def plan_mix(
    sources: Sequence[MixSource], conflicts: Mapping[Path, Array], *, tokens: int, max_epochs: float, seed: int
) -> Iterator[Draw]:
    """Fill the train split to `tokens`. A held-out split gives the same fraction of itself, and is never repeated."""
    quotas = [max(1, round(source.share * tokens)) for source in sources]
    sizes = [sum(int(shard.lengths.sum()) for shard in _scan(source, TRAIN, conflicts, seed)) for source in sources]
    _refuse_short(sources, quotas, sizes, max_epochs)
    for split in split_names(sources):
        for source, quota, size in zip(sources, quotas, sizes, strict=True):
            scan = partial(_scan, source, split, conflicts, seed)
            buckets = tokens_by_bucket(scan)
            if available := int(buckets.sum()):
                wanted = quota if split == TRAIN else min(available, -(-available * quota // size))
                yield Draw(source, split, available, _passes(source.entries(split), scan, buckets, wanted))


def _passes(entries: Sequence[ShardEntry], scan: Scan, buckets: Array, quota: int) -> list[list[Pick]]:
    def picks(chosen: Iterator[Candidates]) -> list[Pick]:
        return [Pick.of(entry, shard) for entry, shard in zip(entries, chosen, strict=True) if len(shard.rows)]

    whole, rest = divmod(quota, int(buckets.sum()))
    return ([picks(scan())] * whole if whole else []) + ([picks(select(scan, buckets, rest))] if rest else [])


def _refuse_short(sources: Sequence[MixSource], quotas: Sequence[int], sizes: Sequence[int], max_epochs: float) -> None:
    lines = []
    for source, quota, size in zip(sources, quotas, sizes, strict=True):
        if not size:
            raise InputError(
                f"{source.label} has no tokens in a split named {TRAIN}. `tokenmill show` lists its domains."
            )
        if quota > size * max_epochs:
            lines.append(f"{source.label} must give {quota:,} tokens but has {size:,}: {quota / size:.2f} epochs.")
    if lines:
        largest = int(min(size * max_epochs / source.share for source, size in zip(sources, sizes, strict=True)))
        remedy = f"Raise --max-epochs (now {max_epochs:g}), change the shares, or lower --tokens to {largest:,}."
        raise InputError("\n".join([*lines, remedy]))
