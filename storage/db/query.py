"""Users' own SQL. It is never parsed here: the database itself is what keeps it from writing."""

import sqlite3
from collections.abc import Sequence
from decimal import Decimal
from functools import partial
from typing import Any

from tokenmill.errors import InputError
from tokenmill.failures import code_of
from tokenmill.io.locations import redact
from tokenmill.storage.db.database import Database
from tokenmill.storage.records import Rows

MAX_ROWS = 2_000_000

VIEWS = (
    "runs", "settings", "packages", "inputs", "drops", "steps", "artifacts", "files", "parents", "versions",
    "run_versions", "checks", "aliases", "events", "takedowns", "run_takedowns",
)  # fmt: skip

_REFUSED = {sqlite3.SQLITE_ATTACH, sqlite3.SQLITE_DETACH, sqlite3.SQLITE_TRANSACTION, sqlite3.SQLITE_SAVEPOINT}


def run_query(database: Database, text: str) -> Rows:
    if "\0" in text or not text.strip(" \t\r\n;"):
        raise _refusal("it is empty, or holds a NUL")
    try:
        if database.file:
            return database.patiently(partial(database.read_sqlite, database.file, partial(_on_sqlite, text=text)))
        return database.patiently(partial(_on_postgres, database, text))
    except UnicodeEncodeError:
        raise _refusal("it is not valid Unicode") from None


def _on_sqlite(connection: sqlite3.Connection, text: str) -> Rows:
    """A read-only connection could still create files through ATTACH and VACUUM INTO, hence the authorizer."""

    def authorize(action: int, subject: str | None, *_: str | None) -> int:
        refused = action in _REFUSED or (action == sqlite3.SQLITE_PRAGMA and subject != "table_info")
        return sqlite3.SQLITE_DENY if refused else sqlite3.SQLITE_OK

    connection.execute("PRAGMA query_only = ON")
    connection.set_authorizer(authorize)
    connection.set_progress_handler(lambda: None, 1_000_000)  # returns to Python now and then, so Ctrl-C works
    try:
        return _fetch(connection.execute(text))
    except sqlite3.Error as error:
        if code_of(error).startswith(("SQLITE_BUSY", "SQLITE_IOERR", "SQLITE_CORRUPT")):  # no fault of the query
            raise
        raise _refusal(str(error)) from None


def _on_postgres(database: Database, text: str) -> Rows:
    """A server-side cursor takes one SELECT, so no `COMMIT; DELETE ...` can step out of the read-only transaction."""
    import psycopg

    with database.connect() as connection:
        connection.exec_driver_sql("SET TRANSACTION READ ONLY")
        driver: Any = connection.connection.driver_connection
        try:
            with driver.cursor(name="query") as cursor:
                return _fetch(cursor.execute(text))
        except psycopg.Error as error:
            raise _refusal(error.diag.message_primary or str(error)) from None
        finally:
            connection.invalidate()  # the query may have changed a setting or taken a lock


def _fetch(cursor: Any) -> Rows:
    if cursor.description is None:
        raise _refusal("it is not a SELECT")
    rows: Sequence[Sequence[Any]] = cursor.fetchmany(MAX_ROWS + 1)
    if len(rows) > MAX_ROWS:
        raise InputError(f"The query gives more than {MAX_ROWS:,} rows. Add a WHERE or a LIMIT.")
    return Rows(tuple(column[0] for column in cursor.description), [tuple(map(_plain, row)) for row in rows])


def _plain(value: Any) -> Any:
    """Postgres sums integers into decimals, where SQLite keeps them integers."""
    if isinstance(value, Decimal):
        return int(value) if value.as_tuple().exponent == 0 else float(value)
    return value


def _refusal(reason: str) -> InputError:
    return InputError(
        f"The query was refused: {redact(reason).rstrip('.')}. The registry is read-only here; "
        f"give one SELECT over the views {', '.join(VIEWS)}."
    )
