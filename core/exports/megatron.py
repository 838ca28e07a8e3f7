"""Megatron's indexed dataset: SPLIT_text_document.bin and .idx, with one sequence for each document."""

import struct
from pathlib import Path
from typing import Any

import numpy as np

from tokenmill.errors import InputError
from tokenmill.exports.target import CHUNK, Contents, Stream, Target, expect, read_chunks

_HEADER = struct.Struct("<9sQBQQ")
_MAGIC, _VERSION = b"MMIDIDX\0\0", 1
_CODES = {np.dtype("<u2"): 8, np.dtype("<i4"): 4}


class Megatron(Target):
    separator = "as stored"
    holds_boundaries = True
    max_vocab_size = 2**31

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype("<u2" if self.manifest.vocab_size < 65500 else "<i4")  # Megatron's own threshold

    def _path(self, split: str, suffix: str) -> Path:
        return self.folder / f"{split}_text_document.{suffix}"

    def write(self, stream: Stream) -> None:
        count, done = stream.documents, 0
        with self._path(stream.split, "idx").open("wb") as index:
            index.write(_HEADER.pack(_MAGIC, _VERSION, _CODES[self.dtype], count, count + 1))
            for offsets in self.write_flat(stream, self._path(stream.split, "bin")):
                lengths = np.diff(offsets)
                if lengths.max() >= 2**31:
                    raise InputError(f"Megatron cannot index a document of {lengths.max():,} tokens. Export as npy.")
                index.seek(_HEADER.size + 4 * done)
                index.write(lengths.astype("<i4").data)
                index.seek(_HEADER.size + 4 * count + 8 * done)
                index.write((offsets[:-1] * self.dtype.itemsize).data)
                done += len(lengths)
            for start in range(0, count + 1, CHUNK):
                index.write(np.arange(start, min(start + CHUNK, count + 1), dtype="<i8").data)

    def read(self, split: str) -> Contents:
        path = self._path(split, "idx")
        *fixed, count, bounds = _HEADER.unpack(np.fromfile(path, np.uint8, _HEADER.size).tobytes())
        expect(fixed == [_MAGIC, _VERSION, _CODES[self.dtype]] and bounds == count + 1, path, "its header differs")
        expect(path.stat().st_size == _HEADER.size + 12 * count + 8 * bounds, path, "its size differs")
        for number, chunk in enumerate(read_chunks(path, "<i8", _HEADER.size + 12 * count)):
            expect((chunk == number * CHUNK + np.arange(len(chunk))).all(), path, "its document list differs")
        lengths = read_chunks(path, "<i4", _HEADER.size, count)
        pointers = read_chunks(path, "<i8", _HEADER.size + 4 * count, count)
        ends = (at // self.dtype.itemsize + length for at, length in zip(pointers, lengths, strict=True))
        return Contents(read_chunks(self._path(split, "bin"), self.dtype), ends)
