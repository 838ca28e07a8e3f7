"""The SQLite database of our Prefect server. It holds only what the UI shows, so a damaged one can be replaced."""

import fcntl
import os
import shutil
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TextIO

from tokenmill import progress
from tokenmill.io.files import atomic_file
from tokenmill.io.sharing import share
from tokenmill.tasks.prefect_internals import migrate_server_database

NAME = "prefect.db"
CHECKED_BYTES = 8 << 20
"""Every command checks all pages of a database up to this size. A larger one is checked once it has failed."""

_MARKER = "migrated"  # holds the Prefect version that the tables are of, once they are whole


def prepare(folder: Path) -> None:
    """Migrate once per Prefect version, one process at a time. A new home copies an empty, migrated database."""
    from prefect import __version__

    template = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / f"tokenmill/prefect-{__version__}.db"
    with _locked_marker(folder) as marker:
        migrated_by = marker.read()
        if not (migrated_by and (folder / NAME).exists()):
            marker.truncate(0)
            _create(folder / NAME, template)
            for path in folder.glob(f"{NAME}*"):  # SQLite makes them with a mode of its own
                share(path)
        elif migrated_by == __version__:
            return
        else:
            migrate_server_database()
        marker.truncate(0)
        marker.write(__version__)


def _create(path: Path, template: Path) -> None:
    for leftover in path.parent.glob(f"{NAME}*"):  # of a first migration that was interrupted
        leftover.unlink()
    if template.is_file() and not _damage(template, thorough=True):
        with atomic_file(path) as copy:
            shutil.copyfile(template, copy)
        return
    migrate_server_database()
    with (
        suppress(OSError, sqlite3.OperationalError),  # the cache is only a shortcut
        atomic_file(template) as copy,
        closing(sqlite3.connect(path)) as source,
        closing(sqlite3.connect(copy)) as target,
    ):
        source.backup(target)


def find_damage(folder: Path, *, thorough: bool = False) -> str | None:
    """Return SQLite's complaint about a database that was once whole."""
    try:
        is_made, size = (folder / _MARKER).stat().st_size, (folder / NAME).stat().st_size
    except FileNotFoundError:
        return None
    return _damage(folder / NAME, thorough=thorough or size <= CHECKED_BYTES) if is_made else None


def set_aside_if_damaged(folder: Path, *, thorough: bool = False) -> bool:
    """Rename a damaged database, so that the next server starts with a new one, and say so."""
    if not find_damage(folder, thorough=thorough):
        return False
    with _locked_marker(folder):
        if damage := find_damage(folder, thorough=thorough):  # unless another command has just done this
            aside = folder / f"damaged-{time.strftime('%Y%m%d-%H%M%S')}.db"
            for path in list(folder.glob(f"{NAME}*")):  # with its write-ahead log
                path.rename(f"{aside}{path.name.removeprefix(NAME)}")
            progress.notice(
                f"{folder / NAME} is damaged ({damage}), and was set aside as {aside.name}. The Prefect UI has "
                "lost its history and what was added there, such as schedules. The registry still has every run."
            )
    return True


def _damage(path: Path, *, thorough: bool) -> str | None:
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=rw", uri=True)) as database:
            if not database.execute("select 1 from sqlite_master where name = 'flow_run'").fetchone():
                return "it has no tables"
            if thorough and database.execute("pragma quick_check(1)").fetchone() != ("ok",):
                return "some of its pages are malformed"
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            return str(error)
    return None  # a locked database, or one on a full disk, is not damaged


@contextmanager
def _locked_marker(folder: Path) -> Iterator[TextIO]:
    with (folder / _MARKER).open("a+") as marker:
        share(folder / _MARKER)
        fcntl.flock(marker, fcntl.LOCK_EX)
        marker.seek(0)
        yield marker
