"""From sources, shares and a budget to the rows that a mix takes from each shard."""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from tokenmill.arrays.documents import Documents
from tokenmill.arrays.flags import pack_flags, unpack_flags
from tokenmill.arrays.ragged import Array
from tokenmill.dataset.manifest import Manifest, ShardEntry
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

    def offer(
        self, split: str, left_out: Mapping[Path, Array] | None = None
    ) -> Iterator[tuple[Path, Documents, Array]]:
        """Yield each shard with the rows that are this source's, apart from those whose code in `left_out` is not 0."""
        for entry in self.entries(split):
            documents = read_shard(path := self.folder / entry.file)
            wanted = np.ones(len(documents), bool) if left_out is None else left_out[path] == 0
            if self.domain is not None:
                names, codes = documents.ragged("domain").categories()
                wanted &= np.array([name == self.domain for name in names], bool)[codes]
            yield path, documents, np.flatnonzero(wanted)

    def tokens(self, split: str, left_out: Mapping[Path, Array] | None = None) -> int:
        return sum(int(shard.ragged("tokens").lengths[rows].sum()) for _, shard, rows in self.offer(split, left_out))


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
        return cls(entry, zlib.compress(pack_flags(mask)), int(chosen.lengths.sum()))

    @property
    def rows(self) -> Array:
        return np.flatnonzero(unpack_flags(zlib.decompress(self.packed)))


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


def _scan(source: MixSource, split: str, left_out: Mapping[Path, Array], seed: int) -> Iterator[Candidates]:
    for _, documents, rows in source.offer(split, left_out):
        hashes = documents.array("content_hash")[rows]
        yield Candidates(rows, documents.ragged("tokens").lengths[rows], priorities(hashes, seed))


def plan_mix(
    sources: Sequence[MixSource], left_out: Mapping[Path, Array], *, tokens: int, max_epochs: float, seed: int
) -> Iterator[Draw]:
    """Fill the train split to `tokens`. A held-out split gives the same fraction of itself, and is never repeated."""
    quotas = [max(1, round(source.share * tokens)) for source in sources]
    sizes = [source.tokens(TRAIN, left_out) for source in sources]
    _refuse_short(sources, quotas, sizes, max_epochs)
    for split in split_names(sources):
        for source, quota, size in zip(sources, quotas, sizes, strict=True):
            scan = partial(_scan, source, split, left_out, seed)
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
    lines, why = [], "after what --after or --dedup leaves out"
    for source, quota, size in zip(sources, quotas, sizes, strict=True):
        if quota <= size * max_epochs:
            continue
        if not (whole := source.tokens(TRAIN)):
            raise InputError(
                f"{source.label} has no tokens in a split named {TRAIN}. `tokenmill show` lists its domains."
            )
        if not size:
            raise InputError(f"{source.label} has none of its {whole:,} tokens left, {why}. Mix without that source.")
        has = f"{size:,}" if size == whole else f"{size:,} of its {whole:,} left, {why}"
        lines.append(f"{source.label} must give {quota:,} tokens but has {has}: {quota / size:.2f} epochs.")
    if lines:
        largest = int(min(size * max_epochs / source.share for source, size in zip(sources, sizes, strict=True)))
        remedy = f"Raise --max-epochs (now {max_epochs:g}), change the shares, or lower --tokens to {largest:,}."
        raise InputError("\n".join([*lines, remedy]))
