"""OLMo-core's token files, which have no header in spite of their suffix, with label masks and document bounds."""

import gzip
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from tokenmill.arrays.ragged import Array
from tokenmill.exports.target import Contents, Stream, Target, expect, read_chunks

_TOKENS, _BOUNDS, _MASK = "token_ids_part_0000.npy", "token_ids_part_0000.csv.gz", "labels_mask_part_0000.npy"


class Olmo(Target):
    separator = "after"
    holds_mask = holds_boundaries = True

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.min_scalar_type(self.manifest.vocab_size - 1)  # what its dataset configs assume

    def write(self, stream: Stream) -> None:
        folder = self.folder / stream.split
        folder.mkdir()
        # No time stamp and no compression, whose output differs between builds of zlib.
        with gzip.GzipFile(folder / _BOUNDS, "wb", compresslevel=0, mtime=0) as bounds:
            for offsets in self.write_flat(stream, folder / _TOKENS, folder / _MASK):
                bounds.write(b"".join(b"%d,%d\n" % pair for pair in pairwise(offsets.tolist())))

    def read(self, split: str) -> Contents:
        folder = self.folder / split
        tokens = read_chunks(folder / _TOKENS, self.dtype)
        return Contents(tokens, _read_ends(folder / _BOUNDS), self.read_mask(folder / _MASK))


def _read_ends(path: Path) -> Iterator[Array]:
    end = 0
    with gzip.open(path, "rt") as file:
        while lines := file.readlines(1 << 22):
            starts, ends = np.loadtxt(lines, np.int64, delimiter=",", ndmin=2).T
            expect(np.array_equal(starts, [end, *ends[:-1]]), path, "its documents do not adjoin")
            end = ends[-1]
            yield ends
