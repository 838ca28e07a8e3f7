"""A SQLite registry's file: creating it, reading it where nothing can be written, and keeping room beside it.

The file is in WAL mode, so even an ordinary reader creates an index beside it, which all connections share. On a
read-only mount or a full disk that fails. Then each transaction opens the file apart, with the log if there is one,
and runs again if a writer changed either under it.
"""

import errno
import os
import secrets
import shutil
import sqlite3
import threading
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

from tokenmill.failures import is_unwritable
from tokenmill.io.leases import locked
from tokenmill.io.sharing import make_folder, open_shared, share
from tokenmill.storage.machines import on_one_machine

T = TypeVar("T")

BUSY_SECONDS = 10
_LOG_HEADER_BYTES = 32
_RESERVE_FILES, _RESERVE_FILE_BYTES = 8, 128 << 10  # several, since a disk can run out of inodes too


class ChangedError(sqlite3.OperationalError):
    """A writer changed the file while it was read apart, so what was read means nothing."""

    sqlite_errorname = "SQLITE_BUSY_SNAPSHOT"


class _Stamp(NamedTuple):
    """A writer that only appends to the log changes neither, and disturbs no reader."""

    file: tuple[int, int, int]
    log_header: bytes


class SqliteFile:
    def __init__(self, path: Path) -> None:
        self.path = path.resolve()  # SQLite keeps its log beside a link's target
        self._log, self._reserve = Path(f"{self.path}-wal"), Path(f"{self.path}-reserve")
        self._lock = threading.RLock()
        self._attached: ExitStack | None = None
        self._copy: tuple[object, sqlite3.Connection] | None = None

    def create(self, check: Callable[[Path], None]) -> None:
        """Start a file that is missing or empty, unless `check` objects. SQLite would discard such a file's log."""
        if _size(self.path):
            return
        with ExitStack() as stack:
            try:
                make_folder(self.path.parent)
                stack.enter_context(locked(Path(f"{self.path}-lock")))  # another process may be creating it
            finally:  # an objection says more than a failure to lock
                if is_new := not _size(self.path):
                    check(self.path)
            if is_new:
                open_shared(self.path).close()  # SQLite would ignore the folder's rights. Its log gets the file's.
                try:
                    with closing(self.connect()) as connection:
                        connection.execute("PRAGMA journal_mode = WAL")  # readers and the writer never block each other
                finally:
                    if not _size(self.path):  # beside a shared store, it would pass for one that was emptied
                        self.path.unlink(missing_ok=True)

    def attach(self) -> None:
        """Call before each ordinary connection. A mere reader must make none: it would own the log that it creates."""
        with self._lock:
            if self._attached is None:
                for place in (self.path, self.path.parent):
                    if not os.access(place, os.W_OK):
                        number = errno.EROFS if os.statvfs(place).f_flag & os.ST_RDONLY else errno.EACCES
                        raise OSError(number, os.strerror(number), str(place))
                stack = ExitStack()
                stack.enter_context(on_one_machine(self.path))
                self._attached = stack

    def detach(self) -> None:
        with self._lock:
            if self._attached:
                self._attached.close()
            self._attached = None

    def connect(self, options: str = "mode=rw") -> sqlite3.Connection:
        self.attach()
        return self._open(options, "PRAGMA synchronous = FULL")

    def read(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """Call `work` on a connection of its own, with or without write access. May raise `ChangedError`."""
        try:
            last_to_close = self.connect()  # a read-only one would leave the log behind
        except (OSError, sqlite3.Error) as error:
            if not is_unwritable(error):
                raise
        else:
            with closing(last_to_close), closing(self.connect("mode=ro")) as connection:
                return work(connection)
        before = self._stamp()
        try:
            with closing(self._open_apart(has_log=bool(before.log_header))) as connection:
                result = work(connection)
        except Exception:
            if self._stamp() == before:
                raise
        else:
            if self._stamp() == before:
                return result
        raise ChangedError("it keeps changing")

    def read_copy(self, work: Callable[[sqlite3.Connection], T], prepare: Callable[[sqlite3.Connection], None]) -> T:
        """Call `work` on a copy in memory that `prepare` has changed. After any commit, a new copy is made."""
        with self._lock, closing(_in_memory()) as own:
            state = self._stamp(), _identity(self._log)
            if self._copy is None or self._copy[0] != state:
                copy = _in_memory()
                self.read(lambda source: source.backup(copy))
                prepare(copy)
                self._copy = state, copy
            self._copy[1].backup(own)
            return work(own)

    def keep_reserve(self) -> None:
        """Set a little space aside, as far as there is any. Random bytes, since a file system may compress others."""
        with suppress(OSError):
            make_folder(self._reserve)
            for path in (self._reserve / str(number) for number in range(_RESERVE_FILES)):
                if _size(path) < _RESERVE_FILE_BYTES:
                    path.write_bytes(secrets.token_bytes(_RESERVE_FILE_BYTES))
                    share(path)

    def release_reserve(self) -> None:
        shutil.rmtree(self._reserve, ignore_errors=True)

    def _open_apart(self, *, has_log: bool) -> sqlite3.Connection:
        if Path(f"{self.path}-journal").exists():  # a restored copy need not be in WAL mode
            return self._open("mode=ro")
        if not has_log:
            return self._open("immutable=1")  # would overlook a log
        # An exclusive connection keeps the index in its own memory. Without write access it cannot lock, and need not.
        # With it, it must: it deletes the log as it closes.
        can_write = all(os.access(place, os.W_OK) for place in (self.path, self._log, self.path.parent))
        return self._open("mode=rw" if can_write else "mode=ro&vfs=unix-none", "PRAGMA locking_mode = EXCLUSIVE")

    def _open(self, options: str, *pragmas: str) -> sqlite3.Connection:
        # With no isolation level the driver begins no transaction of its own, so ours can begin IMMEDIATE.
        address = f"{self.path.as_uri()}?{options}"
        connection = sqlite3.connect(
            address, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False, uri=True
        )
        try:
            for pragma in (*pragmas, "PRAGMA cache_size = -32000", "PRAGMA schema_version"):  # the last opens the log
                connection.execute(pragma).fetchall()
        except BaseException:
            connection.close()
            raise
        return connection

    def _stamp(self) -> _Stamp:
        """The file itself is not opened: closing it would drop the locks of all this process's connections."""
        file, header = _identity(self.path), b""
        with suppress(FileNotFoundError), self._log.open("rb") as log:
            header = log.read(_LOG_HEADER_BYTES)
        return _Stamp(file, header)


def _in_memory() -> sqlite3.Connection:
    return sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)


def _identity(path: Path) -> tuple[int, int, int]:
    try:
        found = path.stat()
    except FileNotFoundError:
        return 0, 0, 0
    return found.st_size, found.st_ino, found.st_mtime_ns


def _size(path: Path) -> int:
    return _identity(path)[0]
