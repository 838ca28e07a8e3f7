"""A store at an fsspec URL, read through a local cache.

An object store has no rename, but one object appears whole or not at all. So a version's folder is made of
server-side copies with the manifest last, and a reader that finds the manifest finds everything it names.

A copy usually has the ETag of its object, which shows that the two are equal. Under KMS encryption every write gets a
new ETag, and a file of several parts may too. So `copies/DIGEST` then records, for each file of that folder, both ETags
as they were when the copy was made. A change to either side has the file copied again.
"""

import hashlib
import json
import os
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, TypeVar, cast

from tokenmill.errors import CheckError
from tokenmill.io.cache import evict, mark_used
from tokenmill.io.filesystems import RemoteFile, read_bytes, remotely
from tokenmill.io.hashing import canonical_json, sha256_file
from tokenmill.io.locations import redact
from tokenmill.io.spread import HERE, Spread
from tokenmill.storage.records import Artifact, StoredFile
from tokenmill.storage.store.base import Store, damaged, folder_key, object_key
from tokenmill.storage.store.local import LocalStore

T = TypeVar("T")

CACHE_BYTES = 20 * 10**9
IN_USE_SECONDS = 3600
"""A cached file that was asked for this recently may be about to be opened, so it stays even above the bound."""

_THREADS = 8


@dataclass(frozen=True)
class RemoteStore(Store):
    url: str = field(repr=False)
    cache_folder: Path

    def file(self, file: StoredFile) -> Path:
        cache, key = self._cache(), object_key(file.sha256)
        if cache.hash(key) != file.sha256:
            with cache.scratch() as scratch:
                download = scratch / "download"
                try:
                    self._call(lambda fs, root: fs.get_file(f"{root}/{key}", str(download)))
                except FileNotFoundError:
                    raise damaged(file, f"missing from {self.location('')}") from None
                if sha256_file(download) != file.sha256:
                    raise damaged(file, "damaged")
                self._keep(download, file.sha256)
        # Seldom, since a changed time makes a process load a tokenizer afresh.
        if time.time() - (cache.root / key).stat().st_mtime > IN_USE_SECONDS / 4:
            mark_used(cache.root / key)
        return cache.root / key

    def folder(self, artifact: Artifact) -> Path:
        with ThreadPoolExecutor(_THREADS) as pool:
            list(pool.map(self.file, artifact.files))
        return Path(self._cache().publish(artifact))

    def publish(self, artifact: Artifact, spread: Spread = HERE) -> str:
        folder = folder_key(artifact.digest)
        for stray in self.listing(folder).keys() - {f"{folder}/{file.name}" for file in artifact.files}:
            self.delete(stray)
        manifests = [file for file in artifact.files if "/" not in file.name and file.name.endswith("manifest.json")]
        others = [file for file in artifact.files if file not in manifests]
        before = self._recorded_copies(folder)
        known = [(file, before.get(file.name)) for file in others]
        placed = dict(zip(others, spread.over(partial(self._place_all, folder), known), strict=True))
        for file in sorted(manifests, key=lambda file: file.name == "manifest.json"):
            placed[file] = self._place(folder, file, before.get(file.name))
        if (copies := {file.name: tags for file, tags in placed.items() if tags}) != before:
            key = _copies_key(folder)
            self._write(key, lambda fs, root: fs.pipe_file(f"{root}/{key}", canonical_json(copies)))
        return self.location(folder)

    def distrust(self, folder: str) -> None:
        self._delete_file(_copies_key(folder))

    def refresh(self, artifact: Artifact, spread: Spread = HERE) -> None:
        """`folder` checks the cached copy each time."""

    def write_object(self, source: Path, sha256: str) -> None:
        """Later checks read the cached copy, so the store must hold the same. S3's ETag is mostly an MD5 of that.

        With such an ETag the object is uploaded again, which costs no more than reading it back, and mends it. With
        another it has to be read in any case, and a new upload would change the ETag that vouches for its copies.
        """
        key = object_key(sha256)
        with source.open("rb") as file:
            md5 = hashlib.file_digest(file, partial(hashlib.md5, usedforsecurity=False)).hexdigest()
        if md5 in (self.tag(key) or md5) or self.hash(key) != sha256:
            self._write(key, lambda fs, root: fs.put_file(str(source), f"{root}/{key}"))
            if md5 not in (self.tag(key) or "") and self.hash(key) != sha256:
                raise CheckError(
                    f"{self.location(key)}: the store does not hold the bytes that were sent. Run the command again; "
                    "if it recurs, check the store and any proxy."
                )
        self._keep(source, sha256)

    def claim(self, registry_id: str) -> None:
        key = f"registries/{registry_id}"
        if key not in self.listing("registries"):
            self._write(key, lambda fs, root: fs.pipe_file(f"{root}/{key}", b""))

    def address(self, digest: str) -> str:
        return f"{self.url}/{folder_key(digest)}"

    def location(self, key: str) -> str:
        return redact(f"{self.url}/{key}").rstrip("/")

    def open(self, key: str) -> BinaryIO:
        return cast(BinaryIO, RemoteFile(self.url, below=f"/{key}"))

    def hash(self, key: str) -> str | None:
        try:
            return RemoteFile(self.url, below=f"/{key}").sha256()
        except (FileNotFoundError, IsADirectoryError):
            return None

    def tag(self, key: str) -> str | None:
        try:
            info = self._call(lambda fs, root: fs.info(f"{root}/{key}"))
        except FileNotFoundError:
            return None
        tag = info.get("md5Hash") or info.get("ETag") or info.get("etag")
        return f"{tag}:{info['size']}" if tag else None

    def same(self, key: str, other: str) -> bool:
        tag = self.tag(key)
        return tag is not None and tag == self.tag(other)

    def listing(self, key: str) -> dict[str, int]:
        def find(fs: Any, root: str) -> dict[str, int]:
            found = fs.find(f"{root}/{key}", detail=True)
            return {path.removeprefix(f"{root}/"): info["size"] for path, info in found.items() if path[-1] != "/"}

        try:
            return self._call(find)
        except FileNotFoundError:
            return {}

    def delete(self, key: str) -> None:
        self._cache().delete(key)  # first, since only the store's own listing shows what is left to delete
        if key.startswith("artifacts/") and key.count("/") == 1:
            self.distrust(key)
        for each in sorted(self.listing(key) or [key], key=lambda key: not key.endswith("manifest.json")):
            self._delete_file(each)  # the manifest first, so that no reader takes the rest for a whole

    def _temporary(self) -> Path:
        return self._cache().root / "tmp"

    def _delete_file(self, key: str) -> None:
        with suppress(FileNotFoundError):
            self._call(lambda fs, root: fs.rm_file(f"{root}/{key}"))

    def _recorded_copies(self, folder: str) -> dict[str, str]:
        with suppress(FileNotFoundError, ValueError, TypeError):  # without it, the files are merely copied again
            return dict(json.loads(read_bytes(self.url, below=f"/{_copies_key(folder)}")))
        return {}

    def _place_all(self, folder: str, files: Sequence[tuple[StoredFile, str | None]]) -> list[str | None]:
        with ThreadPoolExecutor(_THREADS) as pool:
            return list(pool.map(lambda each: self._place(folder, *each), files))

    def _place(self, folder: str, file: StoredFile, recorded: str | None) -> str | None:
        """Copy an object into a folder, unless it is there. Return the two tags, if they have to be recorded."""
        source, target = object_key(file.sha256), f"{folder}/{file.name}"
        original, copy = self.tag(source), self.tag(target)
        if not copy or (copy != original and f"{original} {copy}" != recorded):
            try:
                self._write(target, lambda fs, root: fs.cp_file(f"{root}/{source}", f"{root}/{target}"))
            except FileNotFoundError:
                raise damaged(file, f"missing from {self.location('')}") from None
            copy = original and self.tag(target)
        return f"{original} {copy}" if copy != original else None

    def _write(self, key: str, action: Callable[[Any, str], object]) -> None:
        """Everything that becomes visible in a remote store passes through here."""

        def write(fs: Any, root: str) -> None:
            if not fs.async_impl:  # SFTP and its like have real folders; an object store would make a bucket
                fs.makedirs(f"{root}/{key}".rpartition("/")[0], exist_ok=True)
            action(fs, root)

        self._call(write)

    def _call(self, action: Callable[[Any, str], T]) -> T:
        return remotely(self.url, lambda fs, root: action(fs, root.rstrip("/")))

    def _cache(self) -> LocalStore:
        """A worker on another machine may not have the home, and then caches among its temporary files."""
        if os.access(self.cache_folder.parent, os.W_OK):
            return LocalStore(self.cache_folder)
        fallback = Path(tempfile.gettempdir(), f"tokenmill-cache-{os.getuid()}")
        fallback.mkdir(mode=0o700, exist_ok=True)
        return LocalStore(fallback)

    def _keep(self, source: Path, sha256: str) -> None:
        cache = self._cache()
        cache.write_object(source, sha256)
        marker = cache.root / "trimmed"
        if not marker.exists() or time.time() - marker.stat().st_mtime > 60:
            marker.touch()
            trim_cache(cache, CACHE_BYTES)


def _copies_key(folder: str) -> str:
    return f"copies/{folder.removeprefix('artifacts/')}"


def trim_cache(cache: LocalStore, limit: int) -> None:
    """Drop the files that were asked for longest ago, with the folders that link to them, until the rest fit."""
    dropped = evict((cache.root / key for key in cache.objects()), limit, spare_seconds=IN_USE_SECONDS)
    for key in cache.listing("artifacts") if dropped else ():
        with suppress(FileNotFoundError):  # its folder has just gone
            if (cache.root / key).stat().st_ino in dropped:
                cache.delete(f"artifacts/{key.split('/')[1]}")
