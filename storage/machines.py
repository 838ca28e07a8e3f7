"""Keeping a SQLite file to one machine at a time.

Its connections coordinate through shared memory, which a network file system does not carry. Two machines would miss
each other's commits, and then corrupt the file. Containers on one machine do share that memory, so a machine is known
by its kernel's boot id and not by its host name.
"""

import fcntl
import os
import random
import socket
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from tokenmill.failures import in_use_elsewhere, writing_in
from tokenmill.io.sharing import open_shared

SILENCE_SECONDS = 180.0
"""Another machine's process counts as dead after this long without a sign: longer than a database restart."""

TURN_SECONDS = 5.0
"""How long to wait for another machine. The nodes of a training job may all look something up at the same moment."""

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
_NAME_BYTES = 512


class _Machine(NamedTuple):
    boot_id: str
    host: str


@contextmanager
def on_one_machine(database: Path) -> Iterator[None]:
    """Hold a shared lock on a file that names the machine. The first process to come writes it, and the last erases it.

    A name that nobody holds was left by a kill, or came along with a copy of the home.
    """
    host, process = socket.gethostname(), os.getpid()
    this = _Machine(_BOOT_ID.read_text().strip() if _BOOT_ID.exists() else host, host)
    deadline = time.monotonic() + TURN_SECONDS
    with _open_beside(database) as file:
        with writing_in(database.parent):
            while _claim(file, database, this).boot_id != this.boot_id and time.monotonic() < deadline:
                fcntl.flock(file, fcntl.LOCK_UN)
                time.sleep(random.uniform(0.01, 0.1))
            if not _named_in(file).boot_id:  # erased under a process that still holds the lock
                _name_in(file, this)
        if (user := _named_in(file)).boot_id != this.boot_id:
            raise in_use_elsewhere(database, user.host)
        try:
            yield
        finally:
            if os.getpid() == process:  # a forked child shares its parent's lock
                _leave(file, this)


def _open_beside(database: Path) -> BinaryIO:
    """Like SQLite's log, a new file gets the database's rights. Or one look-up by root would lock the owner out."""
    path = database.with_name(f"{database.stem}-machine")
    with suppress(OSError):  # mostly it is there already
        model = database.stat()
        with path.open("xb") as new:
            os.fchmod(new.fileno(), stat.S_IMODE(model.st_mode) & 0o666)
            os.fchown(new.fileno(), -1 if os.geteuid() else model.st_uid, model.st_gid)
    return open_shared(path)


def _claim(file: BinaryIO, database: Path, machine: _Machine) -> _Machine:
    """Take the shared lock, and return whose turn it is: nobody's, if whoever had the lock was just leaving."""
    with suppress(BlockingIOError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if _named_in(file).host in ("", machine.host) or not _has_fresh_log(database):
            _name_in(file, machine)
    fcntl.flock(file, fcntl.LOCK_SH)
    return _named_in(file)


def _leave(file: BinaryIO, machine: _Machine) -> None:
    with suppress(OSError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        try:
            if _named_in(file).boot_id == machine.boot_id:
                _name_in(file, _Machine("", ""))
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)  # closing would leave it with any forked child


def _named_in(file: BinaryIO) -> _Machine:
    file.seek(0)
    boot_id, _, host = file.read().decode(errors="replace").strip().partition(" ")
    return _Machine(boot_id, host)


def _name_in(file: BinaryIO, machine: _Machine) -> None:
    file.seek(0)
    file.write(" ".join(machine).encode().ljust(_NAME_BYTES))  # over the old name, which needs no new space


def _has_fresh_log(database: Path) -> bool:
    """Some mounts keep locks to each machine. There, a run's heartbeat still shows in SQLite's log."""
    try:
        return time.time() - Path(f"{database}-wal").stat().st_mtime < SILENCE_SECONDS
    except FileNotFoundError:
        return False
