"""A dataset's folder, on a disk or behind an fsspec URL. It gives bytes of a file, and a memory map of it."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TypeVar

from tokenmill.dataset.manifest import MANIFEST_FILE, Manifest
from tokenmill.errors import CheckError, InputError
from tokenmill.io.hashing import sha256_file
from tokenmill.io.locations import download, is_url, read_bytes, redact, remotely
from tokenmill.loader.cache import ShardCache
from tokenmill.loader.mapping import map_path

T = TypeVar("T")
R = TypeVar("R")

_REMOTE_REQUESTS = 16


class Folder:
    def __init__(self, location: str | Path, cache: ShardCache | None = None) -> None:
        """`location` is the folder or its manifest. A URL needs a cache, and only then is one kept."""
        location = str(location).removeprefix("file://")
        if location.rpartition("/")[2] == MANIFEST_FILE:
            location = location.removesuffix(MANIFEST_FILE)
        self.cache = cache if is_url(location) else None
        # Plain strings: Path objects would double the time to open.
        self._root = location.rstrip("/") if self.cache else str(Path(location).expanduser().absolute())

    def label(self, name: str) -> str:
        return redact(f"{self._root}/{name}") if self.cache else f"{self._root}/{name}"

    def each(self, action: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """Apply an action that makes a few small reads to every item."""
        if not self.cache:
            return list(map(action, items))
        with ThreadPoolExecutor(_REMOTE_REQUESTS) as pool:
            return list(pool.map(action, items))

    def size(self, name: str) -> int:
        if self.cache:
            return int(remotely(self._root, lambda fs, root: fs.size(f"{root}/{name}")))
        return os.stat(self.label(name)).st_size  # noqa: PTH116

    def read(self, name: str, start: int = 0, count: int | None = None) -> bytes:
        return read_bytes(self._root, start, count, below=f"/{name}")

    def map(self, name: str, sha256: str, size: int) -> memoryview:
        if self.cache:
            return self.cache.map(sha256, size, partial(download, self._root, below=f"/{name}"), self.label(name))
        memory = map_path(self.label(name))
        if len(memory) != size:
            raise CheckError(f"{self.label(name)}: the file changed after it was opened. Restore it from a copy.")
        return memory

    def verify(self, name: str, sha256: str, size: int) -> None:
        if self.cache:
            self.map(name, sha256, size)
        elif sha256_file(Path(self.label(name))) != sha256:
            raise CheckError(f"{self.label(name)}: its SHA-256 is not the manifest's. Restore the file from a copy.")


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
