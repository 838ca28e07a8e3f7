"""Finding the exact copies, and among the other documents those that share a band with another."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from tokenmill.arrays.documents import Documents
from tokenmill.arrays.partitions import in_lots, repeated_hashes, shared_keys
from tokenmill.arrays.ragged import Array, Ragged
from tokenmill.arrays.tables import map_table, write_table
from tokenmill.arrays.tensors import map_tensors, write_tensors
from tokenmill.cleaning.near.shingles import shingle_sets
from tokenmill.cleaning.near.signatures import Bands
from tokenmill.cleaning.near.signed import SignedCorpus
from tokenmill.cleaning.python_filter import UNSTEADY
from tokenmill.errors import InputError
from tokenmill.splits import SplitOptions

SCHEMA = "tokenmill.candidates.v1"
SHINGLES_SCHEMA = "tokenmill.shingles.v1"
PART_SHINGLES = 2_000_000


@dataclass(frozen=True)
class Candidates:
    """Documents take precedence by split, and then by position, as they do for `--dedup`."""

    positions: Array  # sorted
    splits: Array  # of each
    copies: Array  # sorted: the positions of the documents whose very text comes before
    originals: Array  # for each copy, the first position with its text

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls(**map_tensors(path, schema=SCHEMA))

    def write(self, path: Path) -> None:
        write_tensors(path, vars(self), schema=SCHEMA)


def find_candidates(
    corpus: SignedCorpus, present: Iterable[Array], options: SplitOptions, bands: Bands, scratch: Path
) -> Candidates:
    """`present` flags, for each unit, the documents that nothing else has dropped. The others take no part."""
    absent = len(options.split_names)
    splits, compared = np.empty(len(corpus), np.min_scalar_type(absent)), np.empty(len(corpus), bool)
    for (span, table), flags in zip(corpus.tables(), present, strict=True):
        splits[span] = np.where(flags, options.assign_splits(table), absent)
        compared[span] = flags & table.array("has_words")

    found = [np.stack(pair) for pair in repeated_hashes(_hashes(corpus, splits, absent), len(corpus), scratch)]
    pairs = np.concatenate([np.empty((2, 0), np.int64), *found], axis=1)
    copies, originals = pairs[:, np.argsort(pairs[0])]
    compared[copies] = False

    keys = ((where.repeat(bands.count), bands.keys(signed).ravel()) for where, signed in corpus.signatures(compared))
    is_candidate = np.zeros(len(corpus), bool)
    for sharing in shared_keys(keys, int(compared.sum()) * bands.count, scratch):
        is_candidate[sharing] = True
    return Candidates(np.flatnonzero(is_candidate), splits[is_candidate], copies, originals)


def _hashes(corpus: SignedCorpus, splits: Array, count: int) -> Iterator[tuple[Array, Array]]:
    """Yield positions and content hashes, in order of precedence."""
    for split in range(count):
        for span, table in corpus.tables():
            rows = np.flatnonzero(splits[span] == split)
            yield span.start + rows, table.array("content_hash")[rows]


def write_shingles(folder: Path, batches: Iterable[Documents], signed: Documents, wanted: Array) -> None:
    """Store the shingle sets of a unit's flagged documents, in parts whose names sort in their order."""

    def tables() -> Iterator[Documents]:
        start = 0
        for batch in batches:
            rows = slice(start, start := start + len(batch))
            if not np.array_equal(batch.array("content_hash"), signed.array("content_hash")[rows]):
                raise InputError(UNSTEADY)
            chosen = batch.take(np.flatnonzero(wanted[rows]))
            yield chosen.without("text").adding(shingles=shingle_sets(chosen.ragged("text")))
        if start != len(signed):
            raise InputError(UNSTEADY)

    for number, lot in enumerate(in_lots(tables(), PART_SHINGLES, _weigh)):
        write_table(folder / f"shingles-{number:06}.safetensors", Documents.concat(lot).columns, schema=SHINGLES_SCHEMA)


def _weigh(table: Documents) -> int:
    return len(table.ragged("shingles").data) + 16 * len(table)  # the other columns take about that much


def read_shingles(path: Path) -> Ragged:
    return map_table(path, schema=SHINGLES_SCHEMA).ragged("shingles")
