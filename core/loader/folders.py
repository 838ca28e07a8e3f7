"""A dataset's folder, on a disk or behind an fsspec URL. It gives bytes of a file, and a memory map of it."""

import hashlib
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TypeVar

from tokenmill.dataset.manifest import ANCESTORS_FOLDER, MANIFEST_FILE, TOKENIZER_FOLDER, Manifest
from tokenmill.errors import CheckError, InputError
from tokenmill.io.filesystems import download, read_bytes, remotely
from tokenmill.io.hashing import artifact_digest, sha256_file
from tokenmill.io.locations import is_url, redact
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

    def names(self, below: str) -> list[str]:
        """List the files under a subfolder, if it is there, without hidden ones such as a file manager leaves."""
        if self.cache:
            found = remotely(self._root, lambda fs, root: [key[len(root) + 1 :] for key in fs.find(f"{root}/{below}")])
        else:
            found = [
                path.relative_to(self._root).as_posix() for path in Path(self._root, below).rglob("*") if path.is_file()
            ]
        return [name for name in found if "/." not in name and not name.endswith("/")]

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


def read_manifest(folder: Folder) -> tuple[Manifest, str]:
    """Return the manifest and its SHA-256."""
    try:
        data = folder.read(MANIFEST_FILE)
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(
            f"{folder.label(MANIFEST_FILE)}: no such file. Give the folder that `tokenmill show` calls path."
        ) from None
    if b'"d2.manifest.' in data:
        raise InputError(f"{folder.label('')}: this is distillation data. Open it with tokenmill.distill.D2Blocks.")
    return Manifest.parse(data, folder.label(MANIFEST_FILE)), hashlib.sha256(data).hexdigest()


def dataset_digest(folder: Folder, manifest_sha256: str) -> str:
    """Return a dataset's digest in the registry. The manifest has the hashes of all but its tokenizers."""
    manifest, sha256 = read_manifest(folder)
    if sha256 != manifest_sha256:
        raise CheckError(
            f"{folder.label(MANIFEST_FILE)}: the file changed after it was opened. Restore it from a copy."
        )
    names = [*folder.names(TOKENIZER_FOLDER), *folder.names(ANCESTORS_FOLDER)]
    hashes = dict(
        zip(names, folder.each(lambda name: hashlib.sha256(folder.read(name)).hexdigest(), names), strict=True)
    )
    own = {name.partition("/")[2]: hashes[name] for name in names if name.startswith(f"{TOKENIZER_FOLDER}/")}
    if artifact_digest(own) != manifest.tokenizer:
        raise CheckError(
            f"{folder.label(TOKENIZER_FOLDER)}: its files cannot be listed, or are not those that the manifest names, "
            "so the dataset's digest is unknown. Restore the folder from a copy."
        )
    for _, entry in manifest.shards():
        hashes |= {entry.file: entry.sha256, entry.sidecar: entry.sidecar_sha256}
    return artifact_digest(hashes | {entry.file: entry.sha256 for entry in manifest.dropped} | {MANIFEST_FILE: sha256})
