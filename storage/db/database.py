"""The connection to SQLite or Postgres. Every transaction begins and ends here.

Writers take turns under one lock (SQLite's own, or an advisory lock on Postgres). Transactions are short, and it
makes numbering versions, chaining events and collecting garbage simple to get right.
"""

import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

import sqlalchemy as sql
from sqlalchemy import URL, Column, ColumnElement, Row, Select, Table
from sqlalchemy.exc import ArgumentError, DBAPIError, OperationalError

from tokenmill import failures
from tokenmill.errors import InputError, TokenmillError
from tokenmill.imports import load, require
from tokenmill.io.locations import redact
from tokenmill.storage.db import schema
from tokenmill.storage.db.sqlite import SqliteFile
from tokenmill.storage.db.values import is_plain

T = TypeVar("T")
P = ParamSpec("P")

Connection = sql.Connection
"""An open transaction. Outside this folder it is only handed from one of its functions to the next."""

PATIENCE_SECONDS = 120.0
"""How long an open registry waits for a database that is busy or restarting."""

IDLE_SECONDS = 60.0
"""How long a writer may keep Postgres's lock without a word, before the server rolls it back."""

_MIGRATIONS = "tokenmill.storage.db.migrations"  # loaded late: Alembic is slow to import, and seldom needed
_WRITE_LOCK = int.from_bytes(b"tokenmil", "big")
# Locked; disconnected, shutting down, out of connections, deadlocked, out of time for a lock, or rolled back as idle.
_BUSY = ("SQLITE_BUSY", "08", "57P", "53300", "40", "55P03", "25P03")
_BATCH = 2000
_ROWS_PER_INSERT = 10_000


class RegistryError(TokenmillError):
    """The database cannot be reached, read or written."""


def sqlite_url(path: Path) -> URL:
    return URL.create("sqlite", database=str(path))


def parse_url(text: str) -> URL:
    advice = "Write sqlite:///PATH or postgresql://USER:PASSWORD@HOST/DATABASE, with any @ in the password as %40."
    try:
        url = sql.make_url(text)
    except (ArgumentError, ValueError):
        raise InputError(f"The registry's URL cannot be read. {advice}") from None
    backend = url.get_backend_name()
    if backend in ("postgres", "postgresql") and "@" not in f"{url.host}{url.database}":
        require("psycopg", extra="postgres")
        return url.set(drivername="postgresql+psycopg")
    if backend == "sqlite" and url.database and url.database != ":memory:":
        return sqlite_url(Path(url.database).expanduser().absolute())
    raise InputError(f"{redact(text)} cannot be a registry. {advice}")


class Database:
    """A pool of connections to a database whose schema is up to date. Safe across threads and forks.

    Reading needs no write access. An old SQLite file that cannot be migrated is read through a migrated copy.
    """

    def __init__(self, url: URL, check_new: Callable[[Path], None]) -> None:
        """`check_new` may object before a SQLite file that is missing or empty is started."""
        self.file = SqliteFile(Path(str(url.database))) if url.get_backend_name() == "sqlite" else None
        self.location = str(url.database) if self.file else redact(str(url.set(drivername="postgresql")))
        self._engine = _postgres_engine(url) if self.file is None else _sqlite_engine(self.file)
        self._process = os.getpid()
        self._has_answered = self._has_written = self._is_outdated = False
        self._impatient_until = 0.0
        self._holders, self._holders_lock = 0, threading.RLock()
        try:
            with self.holding():
                if self.file:
                    self.patiently(partial(self.file.create, check_new))
                self._migrate()
                self.id: str = self.read(lambda c: c.execute(sql.select(schema.identity.c.id)).scalar_one())
        except BaseException:
            self.close()
            raise

    def read(self, work: Callable[Concatenate[Connection, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Call `work` on one consistent view of the database."""
        return self.patiently(partial(self._read, lambda connection: work(connection, *args, **kwargs)))

    def write(self, work: Callable[Concatenate[Connection, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Call `work` in one transaction, as the only writer.

        After a lost connection it is called again, perhaps although its commit went through, so it must be harmless
        to repeat, and no argument may be an iterator.
        """
        if self._is_outdated:
            self._upgrade()
        return self.patiently(partial(self._write, lambda connection: work(connection, *args, **kwargs)))

    def read_sqlite(self, file: SqliteFile, work: Callable[[sqlite3.Connection], T]) -> T:
        """One attempt to read through a connection of the driver's own, outside the pool."""
        if self._is_outdated:
            return file.read_copy(work, partial(_in_transaction, load(f"{_MIGRATIONS}:upgrade"), commit=True))
        return file.read(work)

    def commit(self, connection: Connection) -> None:
        """Everything that becomes visible in the registry passes through here."""
        connection.commit()

    def connect(self) -> Connection:
        if self._process != os.getpid():  # after a fork, the pooled connections are the parent's
            self._engine.dispose(close=False)
            self._process = os.getpid()
        return self._engine.connect()

    @contextmanager
    def holding(self) -> Iterator[None]:
        """Keep a SQLite file open, and so to this machine. Between such blocks, another machine may use it."""
        with self._holders_lock:
            self._holders += 1
        try:
            yield
        finally:
            with self._holders_lock:
                self._holders -= 1
                if self.file and not self._holders:
                    self._engine.dispose()
                    self.file.detach()

    @contextmanager
    def using_reserve(self) -> Iterator[None]:
        """Let a block that frees space use the reserve beside a SQLite file. `close` sets that aside again."""
        if self.file:
            self.file.release_reserve()
            self._has_written = True
        try:
            yield
        except OSError as error:
            raise failures.without_room_to_free(error) from None

    def close(self) -> None:
        self._engine.dispose()
        if self.file:
            if self._has_written:
                self.file.keep_reserve()
            self.file.detach()

    def patiently(self, attempt: Callable[[], T]) -> T:
        """Repeat `attempt` while the database is busy or restarting. Whatever it then fails with is explained."""
        deadline, pause = time.monotonic() + self._patience(), 0.05
        is_first = True
        while True:
            try:
                with self.holding():
                    return attempt()
            except (DBAPIError, sqlite3.Error) as error:
                cause = _cause(error)
                was_cut_off = isinstance(error, DBAPIError) and error.connection_invalidated
                # With no code, it is unreachable. Before any answer that is a wrong address, and reported at once.
                is_away = self._has_answered and isinstance(error, OperationalError) and not failures.code_of(cause)
                if not (was_cut_off or is_away or failures.code_of(cause).startswith(_BUSY)):
                    raise self._explain(cause) from None
                if time.monotonic() >= deadline and not (is_first and was_cut_off):  # we may be the one who slept
                    self._impatient_until = time.monotonic() + PATIENCE_SECONDS
                    raise self._explain(cause) from None
            time.sleep(pause)
            pause, is_first = min(2 * pause, 2.0), False

    def _patience(self) -> float:
        """After one wait in vain, a run that tries to record its failure does not wait all over again."""
        return PATIENCE_SECONDS if time.monotonic() >= self._impatient_until else min(PATIENCE_SECONDS, 1.0)

    def _read(self, work: Callable[[Connection], T]) -> T:
        if self.file and self._is_outdated:
            return self.read_sqlite(self.file, partial(_in_transaction, work))
        try:
            connection = self.connect()
        except (OSError, DBAPIError) as error:
            if self.file is None or not failures.is_unwritable(_cause(error)):
                raise
            return self.read_sqlite(self.file, partial(_in_transaction, work))
        with connection:
            connection.exec_driver_sql("BEGIN" if self.file else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            self._has_answered = True
            return work(connection)

    def _write(self, work: Callable[[Connection], T]) -> T:
        on_postgres = (
            f"SET LOCAL lock_timeout = {self._patience() * 1000:.0f}; "
            f"SET LOCAL idle_in_transaction_session_timeout = {IDLE_SECONDS * 1000:.0f}; "
            f"SELECT pg_advisory_xact_lock({_WRITE_LOCK})"
        )
        with self.connect() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE" if self.file else on_postgres)
            result = work(connection)
            self.commit(connection)
        self._has_written = True
        return result

    def _migrate(self) -> None:
        if (revision := self.read(read_revision)) == schema.REVISION:
            return
        load(f"{_MIGRATIONS}:refuse_newer")(revision, self.location)
        try:
            self._upgrade()
        except OSError as error:
            if self.file is None or not failures.is_unwritable(error):
                raise
            self._is_outdated = True

    def _upgrade(self) -> None:
        self.patiently(partial(self._write, load(f"{_MIGRATIONS}:upgrade")))
        self._is_outdated = False
        if self.file:
            self.file.keep_reserve()

    def _explain(self, cause: BaseException) -> Exception:
        if self.file is None:
            return RegistryError(failures.of_postgres(cause, self.location))
        return failures.behind_sqlite(cause, self.file.path) or RegistryError(failures.of_sqlite(cause, self.location))


def _cause(error: BaseException) -> BaseException:
    return error.orig if isinstance(error, DBAPIError) and error.orig else error


def _sqlite_engine(file: SqliteFile) -> sql.Engine:
    return sql.create_engine("sqlite://", creator=file.connect, poolclass=sql.QueuePool, max_overflow=-1)


def _in_transaction(work: Callable[[Connection], T], driver: sqlite3.Connection, *, commit: bool = False) -> T:
    with sql.create_engine("sqlite://", creator=lambda: driver, poolclass=sql.StaticPool).connect() as connection:
        connection.exec_driver_sql("BEGIN")
        result = work(connection)
        if commit:
            connection.commit()
        return result


def _postgres_engine(url: URL) -> sql.Engine:
    defaults = {
        "connect_timeout": 10,
        **{"keepalives_idle": 30, "keepalives_interval": 10, "tcp_user_timeout": 60_000},  # a server that has vanished
        "client_encoding": "utf8",
        "prepare_threshold": None,  # prepared statements break behind PgBouncer
    }
    arguments = {name: value for name, value in defaults.items() if name not in url.query}
    return sql.create_engine(
        url, connect_args=arguments, isolation_level="READ COMMITTED", pool_pre_ping=True, pool_size=2, pool_timeout=600
    )


def confirm_lock(connection: Connection) -> None:
    """Call between slow acts that rely on the write lock. It resets the idle time, or fails if the lock is lost."""
    connection.exec_driver_sql("SELECT 1")


def read_revision(connection: Connection) -> str | None:
    if not sql.inspect(connection).has_table(schema.REVISION_TABLE):
        return None
    return connection.exec_driver_sql(f"SELECT version_num FROM {schema.REVISION_TABLE}").scalar()


def clock(connection: Connection) -> ColumnElement[float]:
    """Seconds by the database's clock, the one clock that all machines share."""
    if connection.dialect.name == "sqlite":
        return sql.literal_column("((julianday('now') - 2440587.5) * 86400)")
    return sql.literal_column("date_part('epoch', clock_timestamp())")


def insert(connection: Connection, table: Table, rows: Iterable[Sequence[Any]], *, replace: bool = False) -> None:
    """Insert whole rows, in the table's column order. A row whose key exists is left alone, or else replaced.

    Values go straight to the driver, and to Postgres as one array for each column. That is several times quicker for
    the 100,000 inputs of one run.
    """
    names, key = [column.name for column in table.columns], [column.name for column in table.primary_key]
    changes = ", ".join(f"{name} = excluded.{name}" for name in names if name not in key)
    conflict = f"({', '.join(key)}) DO UPDATE SET {changes}" if replace else "DO NOTHING"
    statement = f"INSERT INTO {table.name} ({', '.join(names)}) {{}} ON CONFLICT {conflict}"
    for batch in batches(rows, _ROWS_PER_INSERT):
        columns = [_storable(*pair) for pair in zip(table.columns, zip(*batch, strict=True), strict=True)]
        if connection.dialect.name == "sqlite":
            values = f"VALUES ({', '.join('?' * len(names))})"
            connection.exec_driver_sql(statement.format(values), list(zip(*columns, strict=True)))
        else:
            arrays = ", ".join(f"%s::{column.type.compile(connection.dialect)}[]" for column in table.columns)
            connection.exec_driver_sql(statement.format(f"SELECT * FROM unnest({arrays})"), tuple(columns))


def _storable(column: Column[Any], values: Sequence[Any]) -> list[Any]:
    """Nearly all text needs no change, which one look at the whole column shows."""
    if isinstance(column.type, schema.UserText) and not is_plain(" ".join(filter(None, values))):
        return [value and column.type.clean(value) for value in values]
    return list(values)


def batches(values: Iterable[T], size: int = _BATCH) -> Iterator[list[T]]:
    """Cut values into lists that fit a statement's limit on parameters."""
    listed = list(values)
    return (listed[start : start + size] for start in range(0, len(listed), size))


def select_in(
    connection: Connection, query: Select[Any], column: ColumnElement[Any], values: Iterable[Any]
) -> list[Row[Any]]:
    """Return the rows of `query` whose `column` has one of any number of values."""
    return [row for batch in batches(values) for row in connection.execute(query.where(column.in_(batch)))]


def rows_in(connection: Connection, /, column: Column[Any], values: Iterable[Any], **equal: Any) -> list[Row[Any]]:
    """The same for whole rows, in the order of their keys."""
    return sorted(select_in(connection, sql.select(column.table).filter_by(**equal), column, values), key=tuple)


def rows_of(connection: Connection, table: Table, **equal: Any) -> list[Row[Any]]:
    """Return the rows whose columns have these values, in the order of their keys."""
    return sorted(connection.execute(sql.select(table).filter_by(**equal)), key=tuple)


def change(connection: Connection, table: Table, changes: Mapping[str, Any], **equal: Any) -> None:
    connection.execute(sql.update(table).filter_by(**equal).values(changes))


def given(**equal: Any) -> dict[str, Any]:
    """Keep those of a listing's filters that were given."""
    return {name: value for name, value in equal.items() if value is not None}
