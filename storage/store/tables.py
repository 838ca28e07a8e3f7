"""Single tensors of stored safetensors files, read by range so that a remote shard is not downloaded whole."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import IO

from tokenmill.arrays.tables import TableFile
from tokenmill.arrays.tensor_layout import read_layout
from tokenmill.storage.records import Artifact, StoredFile
from tokenmill.storage.store.base import Store, damaged, object_key

Opener = Callable[[str], IO[bytes]]
"""Opens a file by its SHA-256, in a store or in a bundle."""


def table_files(artifact: Artifact) -> list[StoredFile]:
    return [file for file in artifact.files if file.name.endswith(".safetensors")]


def opener(store: Store) -> Opener:
    return lambda sha256: store.open(object_key(sha256))


def open_table(store: Store, file: StoredFile) -> AbstractContextManager[TableFile]:
    return table_in(opener(store), file)


@contextmanager
def table_in(open_file: Opener, file: StoredFile) -> Iterator[TableFile]:
    def read(start: int, count: int) -> bytes:
        stream.seek(start)
        if len(data := stream.read(count)) != count:
            raise damaged(file, "cut short")
        return data

    try:
        stream = open_file(file.sha256)
    except FileNotFoundError:
        raise damaged(file, "missing") from None
    with stream:
        tensors = read_layout(read, file.size, file.name).tensors
        yield TableFile(tensors.keys(), lambda name: tensors[name].read(read))
