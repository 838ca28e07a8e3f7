"""Alembic migrations, applied when a registry is opened. After adding one, set `schema.REVISION` to it."""

import threading
import time
from contextlib import nullcontext, suppress
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.script import ScriptDirectory
from sqlalchemy import Connection
from sqlalchemy.exc import OperationalError

from tokenmill.errors import InputError
from tokenmill.io.leases import locked
from tokenmill.storage.db import schema
from tokenmill.storage.db.database import Database, read_revision

_ALEMBIC = threading.Lock()  # it keeps the migration in progress in module globals


def alembic_config() -> Config:
    config = Config()
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    return config


def upgrade(database: Database) -> None:
    """Bring the schema up to date in one transaction, as the only writer. A newer schema is refused, untouched."""
    config = alembic_config()
    known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}

    def check(connection: Connection) -> None:
        revision = read_revision(connection)
        if revision is not None and revision not in known:
            raise InputError(
                f"The registry at {database.location} has schema {revision!r}, which is newer than this tokenmill's "
                f"({schema.REVISION}). It was left as it is. Upgrade tokenmill."
            )

    def migrate(connection: Connection) -> None:
        check(connection)
        config.attributes["connection"] = connection
        command.upgrade(config, "head")

    database.read(check)
    # SQLite does not wait for others when it changes its journal, so that step needs a lock of ours.
    with locked(Path(f"{database.location}-lock")) if database.is_sqlite else nullcontext():
        if database.is_sqlite:
            _use_write_ahead_log(database)
        with _ALEMBIC:
            database.write(migrate)


def _use_write_ahead_log(database: Database) -> None:
    """Readers and the writer then never block each other. The setting is kept in the file."""
    for _ in range(200):
        with suppress(OperationalError), database.connect() as connection:
            connection.exec_driver_sql("PRAGMA journal_mode = WAL")
            return
        time.sleep(0.01)  # a reader was in the way
