"""The connection to SQLite or Postgres. Every transaction begins and ends here.

Writers take turns under one lock (SQLite's own, or an advisory lock on Postgres). Transactions are short, and it
makes numbering versions, chaining events and collecting garbage simple to get right.
"""

import errno
import os
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

import sqlalchemy as sql
from sqlalchemy import URL, Column, ColumnElement, Row, Select, Table
from sqlalchemy.exc import ArgumentError, DBAPIError, OperationalError

from tokenmill.errors import InputError, TokenmillError
from tokenmill.imports import load, require
from tokenmill.io.locations import redact
from tokenmill.storage.db import schema
from tokenmill.storage.db.values import is_plain

T = TypeVar("T")
P = ParamSpec("P")

Connection = sql.Connection
"""An open transaction. Outside this folder it is only handed from one of its functions to the next."""

PATIENCE_SECONDS = 120.0
"""How long an open registry waits for a database that is busy or restarting."""

_WRITE_LOCK = int.from_bytes(b"tokenmil", "big")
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
    """A pool of connections to a database whose schema is up to date. Safe across threads and forks."""

    def __init__(self, url: URL) -> None:
        self.url = url
        self.is_sqlite = url.get_backend_name() == "sqlite"
        self.location = str(url.database) if self.is_sqlite else redact(url.set(drivername="postgresql").__str__())
        self._engine = _sqlite_engine(url) if self.is_sqlite else _postgres_engine(url)
        self._process = os.getpid()
        self._patience = 0.0  # a wrong address is reported at once
        if self.read(read_revision) != schema.REVISION:
            load("tokenmill.storage.db.migrations:upgrade")(self)  # only now is Alembic worth importing
        self._patience = PATIENCE_SECONDS
        self.id: str = self.read(lambda connection: connection.execute(sql.select(schema.identity.c.id)).scalar_one())

    def read(self, work: Callable[Concatenate[Connection, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Call `work` on one consistent view of the database."""
        begin = "BEGIN" if self.is_sqlite else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"
        return self._transact(lambda connection: work(connection, *args, **kwargs), begin)

    def write(self, work: Callable[Concatenate[Connection, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Call `work` in one transaction, as the only writer.

        After a lost connection it is called again, perhaps although its commit went through, so it must be harmless
        to repeat, and no argument may be an iterator.
        """
        begin = "BEGIN IMMEDIATE" if self.is_sqlite else f"SELECT pg_advisory_xact_lock({_WRITE_LOCK})"
        return self._transact(lambda connection: work(connection, *args, **kwargs), begin, commit=True)

    def commit(self, connection: Connection) -> None:
        """Everything that becomes visible in the registry passes through here."""
        connection.commit()

    def connect(self) -> Connection:
        if self._process != os.getpid():  # after a fork, the pooled connections are the parent's
            self._engine.dispose(close=False)
            self._process = os.getpid()
        return self._engine.connect()

    def close(self) -> None:
        self._engine.dispose()

    def _transact(self, work: Callable[[Connection], T], begin: str, *, commit: bool = False) -> T:
        deadline, pause = time.monotonic() + self._patience, 0.05
        while True:
            try:
                with self.connect() as connection:
                    connection.exec_driver_sql(begin)
                    result = work(connection)
                    if commit:
                        self.commit(connection)
                    return result
            except DBAPIError as error:
                if not _is_passing(error) or time.monotonic() >= deadline:
                    raise self._explain(error) from None
            time.sleep(pause)
            pause = min(2 * pause, 2.0)

    def _explain(self, error: DBAPIError) -> Exception:
        if _code(error) in ("SQLITE_FULL", "53100"):
            return OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), self.location)
        reason = redact(str(error.orig).strip().partition("\n")[0])
        remedy = (
            "Check that it is a tokenmill registry that you may write to, or restore it from a copy."
            if self.is_sqlite
            else "Check TOKENMILL_REGISTRY, that the server is running, and the user's rights."
        )
        return RegistryError(f"The registry at {self.location} cannot be used: {reason}. {remedy}")


def _sqlite_engine(url: URL) -> sql.Engine:
    Path(str(url.database)).parent.mkdir(parents=True, exist_ok=True)
    # With no isolation level the driver begins no transaction of its own, so ours can begin IMMEDIATE.
    engine = sql.create_engine(url, connect_args={"timeout": 30, "isolation_level": None}, max_overflow=-1)

    @sql.event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute("PRAGMA cache_size = -32000")

    return engine


def _postgres_engine(url: URL) -> sql.Engine:
    # No prepared statements: they break behind PgBouncer.
    defaults = {"connect_timeout": 10, "client_encoding": "utf8", "prepare_threshold": None}
    arguments = {name: value for name, value in defaults.items() if name not in url.query}
    return sql.create_engine(
        url, connect_args=arguments, isolation_level="READ COMMITTED", pool_pre_ping=True, pool_size=2, pool_timeout=600
    )


def _code(error: DBAPIError) -> str:
    return getattr(error.orig, "sqlite_errorname", None) or getattr(error.orig, "sqlstate", None) or ""


def _is_passing(error: DBAPIError) -> bool:
    """Busy, unreachable (which has no code), disconnected, shutting down, out of connections, or deadlocked."""
    code = _code(error)
    passing = not code or code.startswith(("SQLITE_BUSY", "08", "57P", "53300", "40"))
    return error.connection_invalidated or (isinstance(error, OperationalError) and passing)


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
