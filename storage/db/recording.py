"""What a run writes while it runs. Rows are keyed by a position chosen beforehand, so a write can be repeated."""

import json
import socket
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, select

from tokenmill.io.files import JsonObject
from tokenmill.storage.db import runs, schema
from tokenmill.storage.db.artifacts import load_artifacts, with_state
from tokenmill.storage.db.database import Database, RegistryError, change, clock, insert, rows_in
from tokenmill.storage.db.values import as_json, current_user, now, without_passwords
from tokenmill.storage.records import ReadFile, RunStep, StepRecord


def add_run(
    connection: Connection,
    run: str,
    flow: str,
    settings: JsonObject,
    settings_version: int,
    packages: Mapping[str, str],
    prefect: tuple[str | None, str | None],
    lease: Path,
) -> None:
    """`prefect` is the run's id there, and its page."""
    text, heartbeat = as_json({**settings, runs.SETTINGS_VERSION: settings_version}), select(clock(connection))
    row: list[Any] = [run, flow, "running", text, as_json(dict(packages)), current_user(), socket.gethostname()]
    row += [str(Path.cwd()), now(), settings.get("name"), None, None, None, *prefect, connection.scalar(heartbeat)]
    insert(connection, schema.runs, [[*row, str(lease)]])
    insert(connection, schema.settings, [(run, n, *pair) for n, pair in enumerate(runs.flatten(settings))])


def end_run(connection: Connection, run: str, status: str, message: str | None, result: Any) -> None:
    outcome = {"status": status, "message": message, "result": as_json(without_passwords(result))}
    change(connection, schema.runs, {**outcome, "ended_at": now(), "lease": None}, id=run)


@contextmanager
def beating(database: Database, run: str) -> Iterator[threading.Event]:
    """Touch the run's row from a thread, until the block ends or the yielded event is set.

    So a dead run shows as crashed, and a live one keeps its files.
    """
    stopped = threading.Event()

    def touch(connection: Connection) -> None:
        if not stopped.is_set():  # asked under the write lock, so this never undoes the record of the run's end
            # A machine that only slept may have been given up for dead; this brings its run back.
            changes = {"heartbeat": clock(connection), "status": "running", "ended_at": None, "message": None}
            change(connection, schema.runs, changes, id=run)

    def beat() -> None:
        while not stopped.wait(runs.HEARTBEAT_SECONDS):
            with suppress(RegistryError, OSError):  # the run's own next write reports it
                database.write(touch)

    threading.Thread(target=beat, name="tokenmill-heartbeat", daemon=True).start()
    try:
        yield stopped
    finally:
        stopped.set()


def add_inputs(connection: Connection, run: str, first: int, files: Iterable[ReadFile]) -> None:
    rows = [(run, n, str(file.location), file.sha256, file.size, file.domain) for n, file in enumerate(files, first)]
    insert(connection, schema.inputs, rows)


def set_counts(connection: Connection, run: str, counts: Mapping[str, Mapping[str, Any]]) -> None:
    rows = []
    for sha256 in sorted(counts):
        count = counts[sha256]
        dropped, repaired = count.get("dropped") or {}, count.get("repaired") or {}
        lost = sum(dropped.values())
        reasons = (as_json(dropped) if dropped else "{}", as_json(repaired) if repaired else "{}")
        rows.append((run, sha256, count["read"], count.get("written", count["read"] - lost), lost, *reasons))
    insert(connection, schema.counts, rows, replace=True)


def add_steps(connection: Connection, run: str, first: int, steps: Iterable[RunStep]) -> None:
    moment = now()
    rows = [(run, n, s.name, s.key, s.kind, s.reused, moment, s.digest) for n, s in enumerate(steps, first)]
    insert(connection, schema.steps, rows)


def save_results(connection: Connection, steps: Iterable[RunStep], details: Iterable[str]) -> None:
    """Steps may share a key, through a stand-in. Postgres would refuse to replace one row twice in a statement."""
    rows = {step.key: (step.key, step.kind, text, step.digest) for step, text in zip(steps, details, strict=True)}
    insert(connection, schema.results, rows.values(), replace=True)


def load_results(connection: Connection, keys: Iterable[str]) -> dict[str, StepRecord]:
    """Return the finished steps with these keys, but none whose artifact is gone."""
    rows = rows_in(connection, schema.results.c.key, keys)
    stored = load_artifacts(connection, with_state(connection, {row.digest for row in rows if row.digest}, "stored"))
    return {
        row.key: StepRecord(row.key, row.kind, stored.get(row.digest), json.loads(row.details), reused=True)
        for row in rows
        if not row.digest or row.digest in stored
    }


def add_check(
    connection: Connection, run: str, position: int, digest: str, name: str, passed: bool, detail: Any
) -> None:
    insert(
        connection, schema.checks, [(run, position, digest, name, passed, as_json(without_passwords(detail)), now())]
    )
