"""Single tensors of stored safetensors files, read by range so that a remote shard is not downloaded whole."""

from collections.abc import Iterator
from contextlib import contextmanager

from tokenmill.arrays.tables import TableFile
from tokenmill.arrays.tensor_layout import read_layout
from tokenmill.storage.records import StoredFile
from tokenmill.storage.store.base import Store, damaged, object_key


@contextmanager
def open_table(store: Store, file: StoredFile) -> Iterator[TableFile]:
    def read(start: int, count: int) -> bytes:
        stream.seek(start)
        if len(data := stream.read(count)) != count:
            raise damaged(file, "cut short")
        return data

    try:
        stream = store.open(object_key(file.sha256))
    except FileNotFoundError:
        raise damaged(file, "missing") from None
    with stream:
        tensors = read_layout(read, file.size, file.name).tensors
        yield TableFile(tensors.keys(), lambda name: tensors[name].read(read))
