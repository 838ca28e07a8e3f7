"""The process of our Prefect server. `server.server_process` starts it, in the folder that holds its database."""

import asyncio
import fcntl
import gc
import os
import shutil
import socket
import sqlite3
import sys
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from tokenmill.files import atomic_file

DATABASE = Path("prefect.db")

SETTINGS = {
    "PREFECT_SERVER_DATABASE_CONNECTION_URL": f"sqlite+aiosqlite:///{DATABASE}",  # relative: a path needs no quoting
    "PREFECT_SERVER_DATABASE_MIGRATE_ON_START": "false",
    "PREFECT_SERVER_DATABASE_TIMEOUT": "60",
    "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
    "PREFECT_SERVER_MEMOIZE_BLOCK_AUTO_REGISTRATION": "false",
    "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": "",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "1000",  # the default is a transaction per event
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "2",
}
LEAN_SETTINGS = {
    "PREFECT_SERVER_SERVICES_TRIGGERS_ENABLED": "false",
    "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_ENABLED": "false",
    "PREFECT_SERVER_SERVICES_DB_VACUUM_ENABLED": "false",
    "PREFECT_SERVER_EVENTS_STREAM_OUT_ENABLED": "false",
}
UI_SETTINGS = {
    "PREFECT_SERVER_UI_API_URL": "/api",
    "PREFECT_SERVER_UI_STATIC_DIRECTORY": "ui",  # by default Prefect writes into its own installation
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
}


def main(descriptor: int, *, ui: bool) -> None:
    os.environ.update(SETTINGS | (UI_SETTINGS if ui else LEAN_SETTINGS))
    on_stop: list[Callable[[], None]] = [lambda: os._exit(0)]  # while booting there is nothing to save
    threading.Thread(target=_watch_parent, args=(on_stop,), daemon=True).start()

    gc.disable()  # the imports make a million objects and no garbage
    import uvicorn
    from prefect.server.api.server import create_app

    _prepare_database()
    config = uvicorn.Config(
        create_app(ephemeral=not ui), log_level="warning", timeout_keep_alive=120, timeout_graceful_shutdown=5
    )
    server = uvicorn.Server(config)
    gc.freeze()
    gc.enable()
    on_stop[0] = lambda: setattr(server, "should_exit", True)
    server.run(sockets=[socket.socket(fileno=descriptor)])
    os._exit(0 if server.started else 1)  # all is committed, and unloading the modules would take a second


def _watch_parent(on_stop: list[Callable[[], None]]) -> None:
    """Stop once the parent closes our input, which its death does too."""
    os.read(sys.stdin.fileno(), 1)
    on_stop[0]()


def _prepare_database() -> None:
    """Migrate once per Prefect version, one process at a time. A new home copies an empty, migrated database."""
    from prefect import __version__

    template = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / f"tokenmill/prefect-{__version__}.db"
    with Path("migrated").open("a+") as marker:
        fcntl.flock(marker, fcntl.LOCK_EX)
        marker.seek(0)
        migrated_by = marker.read()
        if migrated_by and DATABASE.exists():
            if migrated_by != __version__:
                asyncio.run(_migrate())
        else:
            _create_database(template)
        if migrated_by != __version__:
            marker.truncate(0)
            marker.write(__version__)


def _create_database(template: Path) -> None:
    for leftover in Path().glob(f"{DATABASE}*"):  # of a first migration that was interrupted
        leftover.unlink()
    if template.is_file():
        with atomic_file(DATABASE) as copy:
            shutil.copyfile(template, copy)
        return
    asyncio.run(_migrate())
    with (
        suppress(OSError, sqlite3.OperationalError),  # the cache is only a shortcut
        atomic_file(template) as copy,
        closing(sqlite3.connect(DATABASE)) as source,
        closing(sqlite3.connect(copy)) as target,
    ):
        source.backup(target)


async def _migrate() -> None:
    from prefect.server.database import provide_database_interface

    await provide_database_interface().create_db()


if __name__ == "__main__":
    main(int(sys.argv[1]), ui=sys.argv[2] == "ui")
