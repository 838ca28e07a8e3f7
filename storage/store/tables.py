"""Single tensors of stored safetensors files, read by range so that a remote shard is not downloaded whole."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

import numpy as np

from tokenmill.arrays.ragged import Array, Ragged
from tokenmill.arrays.tensor_layout import NUMPY_TYPES, read_layout
from tokenmill.storage.records import StoredFile
from tokenmill.storage.store.base import Store, damaged, object_key


class StoredTable:
    def __init__(self, stream: BinaryIO, file: StoredFile) -> None:
        self._stream, self._file = stream, file
        self._tensors = read_layout(self._read, file.size, file.name).tensors
        self.names = set(self._tensors)

    def tensor(self, name: str) -> Array:
        place = self._tensors[name]
        return np.frombuffer(self._read(place.start, place.size), NUMPY_TYPES[place.dtype]).reshape(place.shape)

    def ragged(self, name: str) -> Ragged:
        return Ragged(self.tensor(name), self.tensor(f"{name}_offsets"))

    def _read(self, start: int, count: int) -> bytes:
        self._stream.seek(start)
        data = self._stream.read(count)
        if len(data) != count:
            raise damaged(self._file, "cut short")
        return data


@contextmanager
def open_table(store: Store, file: StoredFile) -> Iterator[StoredTable]:
    try:
        stream = store.open(object_key(file.sha256))
    except FileNotFoundError:
        raise damaged(file, "missing") from None
    with stream:
        yield StoredTable(stream, file)
