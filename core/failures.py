"""The one place where an exception becomes a message and an exit status.

The command line, a run's record and its report all call `explain`. Exceptions keep their types on the way here, so a
Python caller still catches an `OSError`. To explain another kind of failure, add a function to `_EXPLAINERS`.
"""

import errno
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from tokenmill.errors import TokenmillError
from tokenmill.io.locations import redact

BUG = 3
"""The exit status of a fault in tokenmill itself. Python's own, 1, would pass for a check that failed."""

AGAIN = "then run the command again; finished steps are kept."

_NO_SPACE = (errno.ENOSPC, errno.EDQUOT)
_FROM_RUST = re.compile(r"\(os error (\d+)\)|Os \{ code: (\d+),")  # how safetensors and tokenizers report an errno
_FREE = "Free some space on that disk (in a store, with `tokenmill rm` and `tokenmill gc`)"
_RIGHTS = "Ask its owner for access, or use another path"
_REMEDIES = {
    errno.ENOSPC: _FREE,
    errno.EDQUOT: f"{_FREE}, or have the quota raised",
    errno.EFBIG: "Raise the limit on a file's size (`ulimit -f`), or use another disk",
    errno.EROFS: "This command has to write there. Use a writable mount or another path",
    errno.EACCES: _RIGHTS,
    errno.EPERM: _RIGHTS,
    errno.EMFILE: "Raise the limit (`ulimit -n`), or lower --workers",
    errno.ENOMEM: "Free some memory, or lower --workers",
    errno.ENOLCK: "Mount that file system with locks enabled, or use a local disk",
    errno.ESTALE: "Check the network mount",
    errno.EIO: "Check the disk or its mount",
}


class Failure(NamedTuple):
    """`message` has the cause, the place and the remedy, and no password."""

    message: str
    status: int


def explain(error: BaseException) -> Failure:
    if isinstance(error, TokenmillError):
        return Failure(redact(str(error)), error.exit_status)
    for explainer in _EXPLAINERS:
        if message := explainer(error):
            return Failure(redact(message), TokenmillError.exit_status)
    return Failure(redact(f"{type(error).__name__}: {error}. This is a fault in tokenmill; please report it."), BUG)


@contextmanager
def writing_in(path: Path) -> Iterator[None]:
    """Name the place if the block runs out of space: a failed `write` does not say which file it was."""
    try:
        yield
    except Exception as error:
        if _errno(error) in _NO_SPACE and not getattr(error, "filename", None):
            error.filename = str(path)  # type: ignore[attr-defined]
        raise


def _errno(error: BaseException) -> int | None:
    if isinstance(error, OSError) and error.errno:
        return error.errno
    found = _FROM_RUST.search(str(error))
    return int(found[1] or found[2]) if found else None


def _of_memory(error: BaseException) -> str | None:
    return f"Out of memory. {_REMEDIES[errno.ENOMEM]}, {AGAIN}" if isinstance(error, MemoryError) else None


def _of_system(error: BaseException) -> str | None:
    """Disks, permissions and limits."""
    number = _errno(error)
    if number is None:
        return f"{str(error).rstrip('.')}. Put that right, {AGAIN}" if isinstance(error, OSError) else None
    path = getattr(error, "filename2", None) or getattr(error, "filename", None)
    cause = getattr(error, "strerror", None) or os.strerror(number)
    if number == errno.ENOSPC and path and _has_no_inodes(Path(str(path))):
        cause += " (it has bytes free, but no inodes for more files)"
    return f"{f'{path}: ' if path else ''}{cause}. {_REMEDIES.get(number, 'Put that right')}, {AGAIN}"


def _has_no_inodes(path: Path) -> bool:
    for place in (path, *path.parents):
        with suppress(OSError):
            disk = os.statvfs(place)
            return disk.f_favail == 0 < disk.f_files and disk.f_bavail > 0
    return False


_EXPLAINERS: tuple[Callable[[BaseException], str | None], ...] = (_of_memory, _of_system)
"""Each returns a message, or None for an error that is not of its kind. The first to answer wins."""
