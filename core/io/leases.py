"""Leases: locked files that show whether their owner still lives.

The kernel drops a lock when its process ends, however it ends, so unlike a process id it cannot be mistaken for a
zombie or a later process. Some network file systems lock per machine, so only this host's leases are judged.
"""

import fcntl
import hashlib
import os
import secrets
import shutil
import socket
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from tokenmill.io.sharing import make_folder, open_shared, share

_STAGING = ".tokenmill-"  # how a lease is named among other people's files


def _host_prefix() -> str:
    return hashlib.sha256(socket.gethostname().encode()).hexdigest()[:8] + "-"


@contextmanager
def lease(folder: Path, prefix: str = "") -> Iterator[Path]:
    """Hold a new locked file in `folder`, and remove it afterwards."""
    make_folder(folder)
    while True:
        path = folder / f"{prefix}{_host_prefix()}{secrets.token_hex(8)}.lock"
        with path.open("xb") as file:
            with suppress(OSError):  # with no locks here, `is_held` cannot tell either
                fcntl.flock(file, fcntl.LOCK_EX)
            if not path.exists():  # swept between its creation and its locking
                continue
            try:
                share(path)
                yield path
            finally:
                path.unlink(missing_ok=True)
            return


@contextmanager
def _probing(path: Path) -> Iterator[bool | None]:
    if not path.name.removeprefix(_STAGING).startswith(_host_prefix()):
        yield None
        return
    descriptor, held = None, None
    try:
        descriptor = os.open(path, os.O_RDONLY)
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)  # shared, so that two probes do not see each other
        held = False
    except BlockingIOError:
        held = True
    except OSError:
        pass
    try:
        yield held
    finally:
        if descriptor is not None:
            os.close(descriptor)


def is_held(path: Path) -> bool | None:
    """Tell whether a lease's owner lives, or None when that cannot be known from here."""
    with _probing(path) as held:
        return held


@contextmanager
def leased_folder(parent: Path, prefix: str = "") -> Iterator[Path]:
    """Yield an empty folder. It is removed afterwards, or by `sweep` if this process dies first."""
    with lease(parent, prefix) as lock:
        folder = lock.with_suffix("")
        make_folder(folder)
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def sweep(parent: Path, prefix: str = "", *, other_hosts: bool = False) -> None:
    """Remove the leases and folders of dead processes. Pass `other_hosts` only when no run is live anywhere."""
    name = f"{prefix}{'[0-9a-f]' * 8}-{'[0-9a-f]' * 16}"
    for folder in list(parent.glob(name)):
        if not folder.with_suffix(".lock").exists():  # its owner was interrupted while removing it
            shutil.rmtree(folder, ignore_errors=True)
    for lock in list(parent.glob(f"{name}.lock")):
        with _probing(lock) as held, suppress(OSError):
            if held is False or (held is None and other_hosts):
                shutil.rmtree(lock.with_suffix(""), ignore_errors=True)
                lock.unlink()


def sweep_staging(parent: Path) -> None:
    sweep(parent, _STAGING)


def staging(parent: Path) -> AbstractContextManager[Path]:
    """Yield a hidden folder inside a user's own, in place of any that dead processes have left there."""
    sweep_staging(parent)
    return leased_folder(parent, _STAGING)


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """Yield a private folder under TMPDIR. If this process is killed, the next one to ask for one removes it."""
    with staging(Path(tempfile.gettempdir())) as folder:
        folder.chmod(0o700)
        yield folder


def discard(folder: Path, parent: Path) -> None:
    """Delete a folder with no need of free space. It moves to `parent` first, where `sweep` finds any half of it."""
    make_folder(parent)
    moved = parent / f"{_host_prefix()}{secrets.token_hex(8)}"
    with suppress(FileNotFoundError):  # another process is deleting it too
        folder.rename(moved)
        shutil.rmtree(moved)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Wait for, and hold, an exclusive lock on a file that stays."""
    with open_shared(path) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield
