"""The one place where an exception becomes a message and an exit status.

The command line, a run's record and its report all call `explain`. Exceptions keep their types on the way here, so a
Python caller still catches an `OSError`. To explain another kind of failure, add a function to `_EXPLAINERS`.
Remote files are explained where they are retried, in `io/remote_failures.py` and `io/web.py`.
"""

import errno
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from tokenmill.errors import InputError, TokenmillError
from tokenmill.io.locations import redact

if TYPE_CHECKING:
    import httpx

BUG = 3
"""The exit status of a fault in tokenmill itself. Python's own, 1, would pass for a check that failed."""

AGAIN = "then run the command again; finished steps are kept."

_NO_SPACE = (errno.ENOSPC, errno.EDQUOT)
_UNWRITABLE = (*_NO_SPACE, errno.EROFS, errno.EACCES, errno.EPERM)
_SQLITE_UNWRITABLE = ("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_CANTOPEN", "SQLITE_READONLY")
_PROBE_BYTES = 64 << 10
_FROM_RUST = re.compile(r"\(os error (\d+)\)|Os \{ code: (\d+),")  # how safetensors and tokenizers report an errno
_FREE = "Free some space on that disk (in a store, with `tokenmill rm` and `tokenmill gc`)"
_RESTORE = "restore it from a copy (first move away any -wal file beside it), or pull a bundle into a new home"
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


def is_out_of_space(error: BaseException) -> bool:
    return _errno(error) in _NO_SPACE


def is_unwritable(error: BaseException) -> bool:
    """Tell whether an error may only mean that nothing can be written there, so that reading is still worth a try."""
    return _errno(error) in _UNWRITABLE or code_of(error).startswith(_SQLITE_UNWRITABLE)


def why_unwritable(folder: Path) -> OSError | None:
    """Try to write in a folder, for the cause of a failure that SQLite or another process did not pass on."""
    try:
        with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
            for _ in range(2):  # a write that only partly fits reports nothing
                file.write(os.urandom(_PROBE_BYTES))
            os.fsync(file.fileno())  # NFS reports a quota no sooner
    except OSError as error:
        return OSError(error.errno, error.strerror, str(folder))
    return None


def without_room_to_free(error: OSError) -> Exception:
    """`rm` and `gc` must not advise running themselves."""
    if not is_out_of_space(error):
        return error
    return InputError(
        f"{error.filename}: {error.strerror}, not even to record a removal. Delete a few megabytes of other files on "
        "that disk, then run the command again."
    )


def code_of(error: BaseException) -> str:
    """Return SQLite's name for an error, or Postgres's SQLSTATE, or ""."""
    return getattr(error, "sqlite_errorname", None) or getattr(error, "sqlstate", None) or ""


def behind_sqlite(error: BaseException, database: Path) -> OSError | None:
    """Return the system's own error, where SQLite says only "disk I/O error" or "unable to open database file"."""
    if code_of(error) == "SQLITE_FULL":
        return OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(database))
    if not is_unwritable(error):
        return None
    for path in (database, Path(f"{database}-wal"), Path(f"{database}-shm")):
        if path.exists() and not os.access(path, os.R_OK | os.W_OK):
            return OSError(errno.EACCES, os.strerror(errno.EACCES), str(path))
    return why_unwritable(database.parent)


def of_sqlite(error: BaseException, location: str) -> str:
    code = code_of(error)
    if code.startswith("SQLITE_BUSY"):
        remedy = f"Another command is writing, and may have been stopped with Ctrl-Z. Resume or end it, {AGAIN}"
    elif code.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
        remedy = f"It is damaged, or is no registry. Check the path, or {_RESTORE}."
    elif code.startswith((*_SQLITE_UNWRITABLE, "SQLITE_PROTOCOL")):
        remedy = f"Check the disk, its free space and its mount, {AGAIN}"
    else:
        remedy = "Check that it is a tokenmill registry."
    return _of_registry(error, location, remedy)


def of_postgres(error: BaseException, location: str) -> str:
    code = code_of(error)  # a failure to connect has none
    if code == "55P03":
        remedy = (
            "Another session has kept its lock for too long. Find it in pg_locks, and resume it or end it with "
            f"pg_terminate_backend, {AGAIN}"
        )
    elif code == "53100":
        remedy = f"Free some space on the server's disk, {AGAIN}"
    elif code in ("42501", "25006"):
        remedy = "This command has to write, or to migrate an older registry. Connect as a user who may."
    elif code.startswith("28") or "password" in str(error):
        remedy = "Check the user and the password, in TOKENMILL_REGISTRY, PGPASSWORD or ~/.pgpass."
    else:
        remedy = f"Check the address, and that the server is running, {AGAIN}"
    return _of_registry(error, location, remedy)


def _of_registry(error: BaseException, location: str, remedy: str) -> str:
    return f"The registry at {location} cannot be used: {_first_line(error)}. {remedy}"


def _first_line(error: BaseException) -> str:
    return redact(str(error).strip().partition("\n")[0]).rstrip(".")


@contextmanager
def reaching_server(api_url: str, folder: Path | None = None) -> Iterator[None]:
    """Turn a failure of another process's server into a message. It has its files in `folder`, if that is known."""
    try:
        yield
    except Exception as error:
        if not (cause := failed_request(error)) or not str(cause.request.url).startswith(api_url.rstrip("/")):
            raise
        if folder:
            raise why_unwritable(folder) or _of_served(folder, cause) from error
        raise _of_other_server(api_url, cause, status_of(cause)) from error


def failed_request(error: Exception) -> "httpx.HTTPError | None":
    """Look behind a message too: a flow takes its command's server for a stranger's, and the command knows better."""
    import httpx

    cause: BaseException | None = error
    while isinstance(cause, RuntimeError | InputError):
        cause = cause.__cause__
    return cause if isinstance(cause, httpx.HTTPError) else None


def status_of(error: "httpx.HTTPError") -> int:
    return int(error.response.status_code) if hasattr(error, "response") else 0


def of_own_server(folder: Path, was_damaged: bool) -> InputError:
    if was_damaged:
        return InputError("The Prefect server failed on its damaged database, now set aside. Run the command again.")
    return InputError(
        f"The Prefect server failed; {folder / 'server.log'} says why. Check the free space on that disk, {AGAIN}"
    )


def _of_served(folder: Path, error: BaseException) -> InputError:
    return InputError(
        f"The Prefect server of `tokenmill serve` failed ({_first_line(error)}); {folder / 'server.log'} may say why. "
        f"Restart it, {AGAIN}"
    )


def _of_other_server(api_url: str, error: BaseException, http_status: int) -> InputError:
    if http_status in (401, 403):
        problem = "refused the password. Set PREFECT_API_AUTH_STRING to its USER:PASSWORD"
    else:
        remedy = "Look in its log" if http_status >= 500 else "Start it"
        problem = f"cannot be used ({_first_line(error)}). {remedy} and run the command again"
    return InputError(
        f"The Prefect server at {redact(api_url)} {problem}, or unset PREFECT_API_URL to use a private one."
    )


def in_use_elsewhere(database: Path, host: str) -> InputError:
    return InputError(
        f"{database} is in use on another machine, {host}, and SQLite would corrupt it if two used it. Run the command "
        "there, or when that machine has finished; after a kill, wait three minutes. For machines to work at once, "
        "give each its own --home, with one Postgres TOKENMILL_REGISTRY and one TOKENMILL_STORE."
    )


def lost_registry(location: str, state: str, store: str) -> InputError:
    return InputError(
        f"The registry at {location} {state}, but the store at {store} holds files. Nothing was changed. If another "
        "registry belongs to that store, set TOKENMILL_REGISTRY. If this one was lost, "
        f"{_RESTORE}. With neither, use a new home and store, and keep this store: each version's files are in its "
        "artifacts folder."
    )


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
