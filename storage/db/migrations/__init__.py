"""Alembic migrations, applied when a registry is opened. After adding one, set `schema.REVISION` to it."""

import threading
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.script import ScriptDirectory
from sqlalchemy import Connection

from tokenmill.errors import InputError
from tokenmill.storage.db import schema
from tokenmill.storage.db.database import read_revision

_ALEMBIC = threading.Lock()  # it keeps the migration in progress in module globals


def alembic_config() -> Config:
    config = Config()
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    return config


def refuse_newer(revision: str | None, location: str | None = None) -> None:
    known = {script.revision for script in ScriptDirectory.from_config(alembic_config()).walk_revisions()}
    if revision is not None and revision not in known:
        raise InputError(
            f"The registry{f' at {location}' if location else ''} has schema {revision!r}, which is newer than this "
            f"tokenmill's ({schema.REVISION}). It was left as it is. Upgrade tokenmill."
        )


def upgrade(connection: Connection) -> None:
    """Bring the schema up to date, inside the caller's transaction."""
    refuse_newer(read_revision(connection))  # a newer release may have got there first
    config = alembic_config()
    config.attributes["connection"] = connection
    with _ALEMBIC:
        command.upgrade(config, "head")
