"""The shards of llm.c and modded-nanogpt: a 1,024-byte header, then tokens with a separator before each document."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tokenmill.arrays.ragged import Array
from tokenmill.exports.target import Contents, Stream, Target, expect, read_chunks

FILE_TOKENS = 100_000_000

_HEADER_VALUES = 256
_MAGIC_AND_VERSION = {2: (20240520, 1), 4: (20240801, 7)}  # by bytes in a token


class LlmC(Target):
    separator = "before"

    def _header(self, tokens: int) -> Array:
        header = np.zeros(_HEADER_VALUES, "<i4")
        header[:3] = *_MAGIC_AND_VERSION[self.dtype.itemsize], tokens
        return header

    def _path(self, split: str, number: int) -> Path:
        first = 1 if split == "train" else 0  # the stock scripts give number 0 to the validation file
        return self.folder / f"tokens_{split}_{first + number:06d}.bin"

    def write(self, stream: Stream) -> None:
        # Files of equal size: the C loader refuses a dataset whose last file is too short for one batch.
        files = -(-stream.tokens // FILE_TOKENS)
        pending: Array = np.empty(0, self.dtype)
        for number in range(files):
            room = (stream.tokens + number) // files
            with self._path(stream.split, number).open("wb") as file:
                file.write(self._header(room).data)
                while room:
                    pending = pending if len(pending) else next(stream.batches).tokens.astype(self.dtype, copy=False)
                    piece, pending = pending[:room], pending[room:]
                    file.write(piece.data)
                    room -= len(piece)

    def read(self, split: str) -> Contents:
        return Contents(self._read_files(split))

    def _read_files(self, split: str) -> Iterator[Array]:
        number = 0
        while (path := self._path(split, number)).exists():
            header = np.fromfile(path, "<i4", _HEADER_VALUES)
            tokens = (path.stat().st_size - header.nbytes) // self.dtype.itemsize
            expect(np.array_equal(header, self._header(tokens)), path, "its header differs")
            yield from read_chunks(path, self.dtype, header.nbytes)
            number += 1

    def finish(self) -> None:
        if self.dtype.itemsize == 4:
            self.warnings.append("With more than 65,536 ids, only llm.c's train_llama3.py reads these files.")
