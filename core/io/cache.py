"""How a folder of downloads stays within its bound. A file's modification time says when it was last asked for."""

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path


def mark_used(path: Path) -> None:
    with suppress(OSError):  # evicted just now, or another user's
        os.utime(path)


def evict(paths: Iterable[Path], max_bytes: int, *, spare_seconds: float | None = None) -> set[int]:
    """Delete the files that were asked for longest ago, until the rest fit. Return the inodes of those deleted.

    Any that was asked for within `spare_seconds` stays, even above the bound.
    """
    files = {}
    for path in paths:
        with suppress(FileNotFoundError):  # another process is evicting
            files[path] = path.stat()
    excess, deleted = sum(status.st_size for status in files.values()) - max_bytes, set()
    for path, status in sorted(files.items(), key=lambda item: item[1].st_mtime_ns):
        if excess <= 0 or (spare_seconds is not None and time.time() - status.st_mtime <= spare_seconds):
            break
        path.unlink(missing_ok=True)
        excess -= status.st_size
        deleted.add(status.st_ino)
    return deleted
