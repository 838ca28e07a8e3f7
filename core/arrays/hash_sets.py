"""A set of SHA-256 hashes of any size, gathered and sorted on disk."""

import tempfile
import threading
from pathlib import Path

import numpy as np

from tokenmill.arrays.ragged import Array, offsets_of

NO_KEYS = np.empty(0, "S32")

_WAITING_BYTES = 1 << 19  # worth opening 256 files for


def as_hashes(keys: Array) -> Array:
    """Undo `as_keys`."""
    return keys.view(np.uint8).reshape(-1, 32)


def keys_of(hexes: list[str]) -> Array:
    """Return the distinct keys, sorted."""
    return np.unique(np.frombuffer(bytes.fromhex("".join(hexes)), "S32"))


def hex_of(keys: Array) -> list[str]:
    return [key.hex() for key in keys.view("V32").tolist()]  # as S32 a key would lose the zeros at its end


class HashSet:
    """Keys are dealt out by their first byte, so one 256th of them is in memory at a time. Safe across threads."""

    def __init__(self, folder: Path) -> None:
        self._folder = Path(tempfile.mkdtemp(dir=folder))
        self._lock = threading.Lock()
        self._waiting = bytearray()

    def add(self, keys: Array) -> None:
        with self._lock:
            self._waiting += keys.tobytes()
            if len(self._waiting) >= _WAITING_BYTES:
                self._deal()

    def _deal(self) -> None:
        keys, self._waiting = np.frombuffer(self._waiting, "S32"), bytearray()
        first = as_hashes(keys)[:, 0]
        ordered, edges = keys[np.argsort(first, kind="stable")], offsets_of(np.bincount(first, minlength=256))
        for byte in np.flatnonzero(np.diff(edges)).tolist():
            with (self._folder / f"{byte:02x}").open("ab") as file:
                file.write(ordered[edges[byte] : edges[byte + 1]].tobytes())

    def sorted(self) -> Array:
        """Return the distinct keys, mapped from a file that has no name and lasts as long as they do."""
        self._deal()
        with tempfile.TemporaryFile() as file:
            for path in sorted(self._folder.iterdir()):
                keys = np.sort(np.fromfile(path, "S32"))
                file.write(keys[np.append(True, keys[1:] != keys[:-1])].tobytes())
            file.flush()
            return np.asarray(np.memmap(file, "S32", "r")) if file.tell() else NO_KEYS
