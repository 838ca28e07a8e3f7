"""Ordinary NumPy files: SPLIT.npy, SPLIT.offsets.npy and, for conversations, SPLIT.loss_mask.npy."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from tokenmill.arrays.ragged import Array
from tokenmill.exports.target import Contents, Stream, Target, expect, read_chunks


class Npy(Target):
    separator = "as stored"
    holds_mask = holds_boundaries = True

    def _paths(self, split: str) -> list[Path]:
        return [self.folder / f"{split}{part}.npy" for part in ("", ".offsets", ".loss_mask")]

    def write(self, stream: Stream) -> None:
        tokens, index, loss_mask = self._paths(stream.split)
        _write_header(tokens, self.dtype, stream.tokens)
        _write_header(index, np.int64, stream.documents + 1)
        if self.masked:
            _write_header(loss_mask, np.uint8, stream.tokens)
        with index.open("ab") as file:
            file.write(np.zeros(1, np.int64).data)
            for offsets in self.write_flat(stream, tokens, loss_mask):
                file.write(offsets[1:].data)

    def read(self, split: str) -> Contents:
        tokens, index, loss_mask = self._paths(split)
        expect(np.load(index, "r")[0] == 0, index, "it does not start at 0")
        return Contents(_read(tokens), _read(index, skip=1), _read(loss_mask) if self.masked else ())


def _read(path: Path, skip: int = 0) -> Iterator[Array]:
    array = np.load(path, "r")  # only for its header: reading through the map would make the whole file resident
    return read_chunks(path, array.dtype, array.offset + skip * array.itemsize, len(array) - skip)


def _write_header(path: Path, dtype: DTypeLike, length: int) -> None:
    header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": (length,)}
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
