"""Signs of life from a run, so that a dead one shows as crashed and a live one keeps its files."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from sqlalchemy import Connection, update

from tokenmill.storage.db import runs, schema
from tokenmill.storage.db.database import Database, RegistryError, clock


@contextmanager
def beating(database: Database, run: str) -> Iterator[threading.Event]:
    """Touch the run's row from a thread, until the block ends or the yielded event is set."""
    stopped = threading.Event()

    def touch(connection: Connection) -> None:
        if not stopped.is_set():  # asked under the write lock, so this never undoes the record of the run's end
            # A machine that only slept may have been given up for dead; this brings its run back.
            changes = {"heartbeat": clock(connection), "status": "running", "ended_at": None, "message": None}
            connection.execute(update(schema.runs).where(schema.runs.c.id == run).values(changes))

    def beat() -> None:
        while not stopped.wait(runs.HEARTBEAT_SECONDS):
            with suppress(RegistryError, OSError):  # the run's own next write reports it
                database.write(touch)

    threading.Thread(target=beat, name="tokenmill-heartbeat", daemon=True).start()
    try:
        yield stopped
    finally:
        stopped.set()
