"""A bounded folder of downloaded shards, shared by all the processes of a machine."""

import fcntl
import hashlib
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tokenmill.errors import CheckError
from tokenmill.io.cache import evict, mark_used
from tokenmill.loader.mapping import map_path

_OWN_FILE = re.compile(r"[0-9a-f]{64}\.shard")  # nothing else in the folder is ever deleted


def default_cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tokenmill" / "shards"


class ShardCache:
    """Files are named by their SHA-256, and the least recently opened make room for a new one.

    One process downloads at a time. So the bound holds exactly, and workers that want the same shard fetch it once.
    """

    def __init__(self, folder: Path, max_bytes: int) -> None:
        self.folder, self.max_bytes = folder, max_bytes
        self._checked: set[str] = set()

    def holds(self, sha256: str) -> bool:
        return self._path(sha256).exists()

    def map(self, sha256: str, size: int, download: Callable[[Path], None], label: str) -> memoryview:
        """Map a file whose hash has been checked, calling `download(path)` if there is no sound copy."""
        if memory := self._map_sound_copy(sha256, size):
            return memory
        with self._locked():
            if memory := self._map_sound_copy(sha256, size):
                return memory
            partial = self.folder / ".tokenmill-download"
            partial.unlink(missing_ok=True)  # left by a process that was killed
            self._path(sha256).unlink(missing_ok=True)
            evict((path for path in self.folder.iterdir() if _OWN_FILE.fullmatch(path.name)), self.max_bytes - size)
            try:
                download(partial)
                memory = map_path(partial)
                if len(memory) != size or _sha256(memory) != sha256:
                    raise CheckError(f"{label}: its SHA-256 is not the manifest's. Restore the file from a copy.")
                partial.replace(self._path(sha256))
            finally:
                partial.unlink(missing_ok=True)
        self._checked.add(sha256)
        return memory

    def _path(self, sha256: str) -> Path:
        return self.folder / f"{sha256}.shard"

    def _map_sound_copy(self, sha256: str, size: int) -> memoryview | None:
        try:
            memory = map_path(self._path(sha256))
        except FileNotFoundError:
            return None
        if len(memory) != size or (sha256 not in self._checked and _sha256(memory) != sha256):
            return None
        self._checked.add(sha256)
        mark_used(self._path(sha256))
        return memory

    @contextmanager
    def _locked(self) -> Iterator[None]:
        self.folder.mkdir(parents=True, exist_ok=True)
        with (self.folder / ".tokenmill-lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            try:
                yield
            finally:
                fcntl.flock(lock, fcntl.LOCK_UN)  # closing is not enough if another thread has forked


def _sha256(memory: memoryview) -> str:
    return hashlib.sha256(memory).hexdigest()
