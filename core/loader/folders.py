"""A dataset's folder, on a disk or behind an fsspec URL. Both give bytes of a file, and a memory map of it."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from tokenmill.dataset.manifest import MANIFEST_FILE, Manifest
from tokenmill.errors import CheckError, InputError
from tokenmill.io.hashing import sha256_file
from tokenmill.io.locations import is_url, open_filesystem, redact, retrying
from tokenmill.loader.cache import ShardCache
from tokenmill.loader.mapping import map_path

T = TypeVar("T")
R = TypeVar("R")

_REMOTE_REQUESTS = 16


class LocalFolder:
    def __init__(self, path: Path) -> None:
        self._root = str(path.absolute())  # plain strings: Path objects would double the time to open

    def label(self, name: str) -> str:
        return f"{self._root}/{name}"

    def each(self, action: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """Apply an action that makes a few small reads to every item."""
        return [action(item) for item in items]

    def size(self, name: str) -> int:
        return os.stat(self.label(name)).st_size  # noqa: PTH116

    def read(self, name: str, start: int = 0, count: int | None = None) -> bytes:
        with open(self.label(name), "rb") as file:  # noqa: PTH123
            file.seek(start)
            return file.read(count)

    def map(self, name: str, sha256: str, size: int) -> memoryview:
        memory = map_path(self.label(name))
        if len(memory) != size:
            raise CheckError(f"{self.label(name)}: the file changed after it was opened. Restore it from a copy.")
        return memory

    def verify(self, name: str, sha256: str, size: int) -> None:
        if sha256_file(Path(self.label(name))) != sha256:
            raise CheckError(f"{self.label(name)}: its SHA-256 is not the manifest's. Restore the file from a copy.")


class RemoteFolder:
    def __init__(self, url: str, cache: ShardCache) -> None:
        self._url, self.cache = url.rstrip("/"), cache

    def label(self, name: str) -> str:
        return redact(f"{self._url}/{name}")

    def each(self, action: Callable[[T], R], items: Sequence[T]) -> list[R]:
        with ThreadPoolExecutor(_REMOTE_REQUESTS) as pool:
            return list(pool.map(action, items))

    def size(self, name: str) -> int:
        return int(self._call("size", name))

    def read(self, name: str, start: int = 0, count: int | None = None) -> bytes:
        limits = {} if count is None else {"start": start, "end": start + count}
        return b"" if count == 0 else bytes(self._call("cat_file", name, **limits))

    def map(self, name: str, sha256: str, size: int) -> memoryview:
        return self.cache.map(sha256, size, lambda path: self._call("get_file", name, str(path)), self.label(name))

    def verify(self, name: str, sha256: str, size: int) -> None:
        self.map(name, sha256, size)

    def _call(self, method: str, name: str, *arguments: object, **options: object) -> Any:
        # A connection does not survive a fork, so none is kept here. fsspec caches one for each process.
        filesystem, root = open_filesystem(self._url)
        return retrying(lambda: getattr(filesystem, method)(f"{root}/{name}", *arguments, **options))


Folder = LocalFolder | RemoteFolder


def open_folder(location: str, cache: ShardCache) -> Folder:
    """Open a dataset's folder, given it or its manifest."""
    location = location.removeprefix("file://")
    if location.rpartition("/")[2] == MANIFEST_FILE:
        location = location.removesuffix(MANIFEST_FILE)
    return RemoteFolder(location, cache) if is_url(location) else LocalFolder(Path(location).expanduser())


def read_manifest(folder: Folder) -> Manifest:
    try:
        data = folder.read(MANIFEST_FILE)
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(
            f"{folder.label(MANIFEST_FILE)}: no such file. Give the folder that `tokenmill show` calls path."
        ) from None
    if b'"d2.manifest.' in data:
        raise InputError(f"{folder.label('')}: this is a D2 dataset. Open it with tokenmill.distill.D2Blocks.")
    return Manifest.parse(data, folder.label(MANIFEST_FILE))
