"""Rows of unequal length in two arrays: how texts and token ids travel without a Python object each."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]

_KERNEL_BYTES = 1 << 20  # hashing less is not worth loading a kernel for
_ROW_BYTES = 1 << 10  # as many take as long to hash as a call of hashlib does


def offsets_of(lengths: Array | Sequence[int]) -> Array:
    """Return the int64 running sum of `lengths`, from 0: [2, 3] gives [0, 2, 5]."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, dtype=np.int64, out=offsets[1:])
    return offsets


@dataclass(frozen=True)
class Ragged:
    """Row i is `data[offsets[i]:offsets[i + 1]]`. Offsets are int64 and run from 0 to `len(data)`.

    Text is UTF-8 in uint8.
    """

    data: Array
    offsets: Array

    @classmethod
    def of_bytes(cls, rows: Sequence[bytes]) -> "Ragged":
        return cls(np.frombuffer(bytearray().join(rows), np.uint8), offsets_of(list(map(len, rows))))

    @classmethod
    def of_strings(cls, rows: Iterable[str]) -> "Ragged":
        return cls.of_bytes([row.encode() for row in rows])

    @classmethod
    def of_rows(cls, rows: Sequence[Array | Sequence[int]], dtype: DTypeLike) -> "Ragged":
        data = np.concatenate([np.empty(0, dtype), *(np.asarray(row, dtype) for row in rows)])
        return cls(data, offsets_of(list(map(len, rows))))

    @classmethod
    def concat(cls, parts: Sequence["Ragged"]) -> "Ragged":
        lengths = np.concatenate([part.lengths for part in parts])
        return cls(np.concatenate([part.data for part in parts]), offsets_of(lengths))

    @classmethod
    def joined(cls, columns: Sequence["Ragged"]) -> "Ragged":
        """Join each row across columns with as many rows: ["a", "b"] and ["x", "yz"] give ["ax", "byz"]."""
        whole = cls.concat(columns)
        pieces = whole.take(np.arange(len(whole)).reshape(len(columns), -1).T.reshape(-1))
        return cls(pieces.data, pieces.offsets[:: len(columns)])

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> Array:
        return self.data[self.offsets[row] : self.offsets[row + 1]]

    def __iter__(self) -> Iterator[Array]:
        return (self.data[start:end] for start, end in pairwise(self.offsets.tolist()))

    @property
    def lengths(self) -> Array:
        return np.diff(self.offsets)

    def string(self, row: int) -> str:
        return self[row].tobytes().decode(errors="replace")

    def strings(self) -> list[str]:
        data = self.data.tobytes()
        return [data[start:end].decode(errors="replace") for start, end in pairwise(self.offsets.tolist())]

    def copy(self) -> "Ragged":
        """Return writable arrays like every other text's, so that kernels are compiled once."""
        return Ragged(np.array(self.data), np.array(self.offsets))

    def slice(self, start: int, stop: int) -> "Ragged":
        """Return rows start to stop, without copying their data."""
        offsets = self.offsets[start : stop + 1]
        return Ragged(self.data[offsets[0] : offsets[-1]], offsets - offsets[0])

    def take(self, rows: Array) -> "Ragged":
        """Return a copy of the rows with these indices, in this order."""
        from tokenmill.arrays.gather import gather

        return gather(self.data, self.offsets[rows], self.offsets[rows + 1])

    def spans(self, size: int) -> Iterator[tuple[int, int]]:
        """Yield (start, stop) over all rows, each span holding at most `size` items, or else a single row."""
        start = 0
        while start < len(self):
            stop = max(start + 1, int(np.searchsorted(self.offsets, self.offsets[start] + size, "right")) - 1)
            yield start, stop
            start = stop

    def sha256(self) -> Array:
        """Return each row's SHA-256, as uint8 [rows, 32]."""
        if self.data.dtype == np.uint8 and len(self) > 1 and len(self.data) + _ROW_BYTES * len(self) >= _KERNEL_BYTES:
            from tokenmill.arrays import sha256

            if sha256.IS_SUPPORTED:
                return sha256.sha256_rows(self)
        view = np.ascontiguousarray(self.data).data
        digests = (hashlib.sha256(view[start:end]).digest() for start, end in pairwise(self.offsets.tolist()))
        return np.frombuffer(bytearray().join(digests), np.uint8).reshape(-1, 32)

    def categories(self) -> tuple[list[str], Array]:
        """Return the distinct strings, sorted, and each row's index among them."""
        if len(self) and not np.ptp(self.lengths) and self.data.tobytes() == self[0].tobytes() * len(self):
            return [self.string(0)], np.zeros(len(self), np.int64)  # as a shard's domains mostly are
        strings = self.strings()
        names = sorted(set(strings))
        index = {name: number for number, name in enumerate(names)}
        return names, np.fromiter(map(index.__getitem__, strings), np.int64, len(strings))
