"""A corpus's signatures as files. A unit has one table of its documents, and then their signatures in parts.

A document's position is its place among all the corpus's documents, unit by unit.
"""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from tokenmill.arrays.documents import Documents
from tokenmill.arrays.partitions import in_lots
from tokenmill.arrays.ragged import Array, offsets_of
from tokenmill.arrays.tables import read_table, write_table
from tokenmill.arrays.tensors import map_tensors, write_tensors
from tokenmill.cleaning.near.shingles import shingles
from tokenmill.cleaning.near.signatures import sign

DOCUMENTS_SCHEMA = "tokenmill.signed.v1"
SIGNATURES_SCHEMA = "tokenmill.signatures.v1"
PART_ROWS = 20_000


def write_signed(folder: Path, batches: Iterable[Documents]) -> int:
    """Leave files whose names sort in that order, or none if there is no document. Return how many there are."""
    tables = []

    def signatures() -> Iterator[Array]:
        for batch in batches:
            found = shingles(batch.ragged("text"))
            tables.append(batch.without("text").adding(has_words=found.lengths > 0))
            yield from (sign(found.slice(start, start + PART_ROWS)) for start in range(0, len(found), PART_ROWS))

    for number, lot in enumerate(in_lots(signatures(), PART_ROWS, len)):
        path = folder / f"signatures-{number:06}.safetensors"
        write_tensors(path, {"signatures": np.concatenate(lot)}, schema=SIGNATURES_SCHEMA)
    if tables:
        write_table(folder / "documents.safetensors", Documents.concat(tables).columns, schema=DOCUMENTS_SCHEMA)
    return sum(map(len, tables))


def read_signed(path: Path) -> Documents:
    return read_table(path, schema=DOCUMENTS_SCHEMA)


class SignedCorpus:
    """`units` has the files of each. They are mapped one at a time, so that they do not gather in memory."""

    def __init__(self, units: Sequence[Sequence[Path]]) -> None:
        self._units = units
        self.starts = offsets_of([len(read_signed(files[0])) for files in units])

    def __len__(self) -> int:
        return int(self.starts[-1])

    def tables(self) -> Iterator[tuple[slice, Documents]]:
        """Yield each unit's positions and documents."""
        for files, start, stop in zip(self._units, self.starts, self.starts[1:], strict=False):
            yield slice(start, stop), read_signed(files[0])

    def signatures(self, wanted: Array) -> Iterator[tuple[Array, Array]]:
        """Yield the flagged positions and their signatures, in order and in batches."""
        start = 0
        for path in (path for files in self._units for path in files[1:]):
            signatures = map_tensors(path, schema=SIGNATURES_SCHEMA)["signatures"]
            rows = np.flatnonzero(wanted[start : start + len(signatures)])
            yield start + rows, signatures[rows]
            start += len(signatures)
