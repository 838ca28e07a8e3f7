"""Runs in the registry: reading them back, and telling the live from the dead."""

import json
from collections.abc import Iterator, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, and_, exists, select, update

from tokenmill.errors import InputError
from tokenmill.storage.db import schema
from tokenmill.storage.db.database import Database, clock
from tokenmill.storage.db.values import as_json, now
from tokenmill.storage.records import Check, Input, Run, RunStep
from tokenmill.storage.store.leases import is_held

HEARTBEAT_SECONDS = 10.0
SILENCE_SECONDS = 180.0
"""A run on another machine counts as crashed after this long without a heartbeat: longer than a database restart."""

_CRASHED = "Its process ended without a word. Run the same command again: finished steps are reused."

_table = schema.runs


def setting_text(value: Any) -> str:
    return value if isinstance(value, str) else as_json(value)


def flatten(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Yield settings as SQL can filter them: a row for each item of a list, and `splits.val` for a table's entry."""
    for name, value in settings.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{name}.")
        else:
            yield from ((prefix + name, setting_text(item)) for item in (value if isinstance(value, list) else [value]))


def has_settings(run: ColumnElement[str], wanted: Mapping[str, Any]) -> list[ColumnElement[bool]]:
    columns = schema.settings.c
    return [
        exists().where(columns.run == run, columns.name == name.replace("-", "_"), columns.value.in_(_spellings(value)))
        for name, value in flatten(wanted)
    ]


def _spellings(text: str) -> list[str]:
    """A whole number may have been recorded as an integer or as a float."""
    return [text, f"{text}.0", text.removesuffix(".0")] if text.removesuffix(".0").isdigit() else [text]


def find_run(connection: Connection, prefix: str) -> Row[Any]:
    """Find a run by its id, or the start of it."""
    rows: list[Row[Any]] = []
    if prefix.isascii() and prefix.isalnum():
        rows += connection.execute(select(_table).where(_table.c.id >= prefix, _table.c.id < f"{prefix}g").limit(2))
    if len(rows) != 1:
        problem = "Several runs begin with" if rows else "There is no run"
        raise InputError(f"{problem} {prefix!r}. `tokenmill runs` lists them.")
    return rows[0]


def as_run(row: Row[Any]) -> Run:
    return Run(
        id=row.id,
        flow=row.flow,
        name=row.name,
        status=row.status,
        settings=json.loads(row.settings),
        packages=json.loads(row.packages),
        result=json.loads(row.result or "null"),
        message=row.message,
        user=row.user_name,
        host=row.host,
        folder=row.folder,
        started_at=datetime.fromisoformat(row.started_at),
        ended_at=datetime.fromisoformat(row.ended_at) if row.ended_at else None,
        prefect_run_id=row.prefect_run_id,
        prefect_url=row.prefect_url,
    )


def load_inputs(connection: Connection, run: str) -> list[Input]:
    inputs, counts = schema.inputs.c, schema.counts.c
    query = (
        select(inputs.location, inputs.sha256, inputs.size, inputs.domain)
        .add_columns(counts.records_read, counts.records_written, counts.dropped, counts.repaired)
        .outerjoin(schema.counts, and_(counts.run == inputs.run, counts.sha256 == inputs.sha256))
        .where(inputs.run == run)
        .order_by(inputs.position)
    )
    return [
        Input(location, sha256, size, domain, read, written, json.loads(dropped or "{}"), json.loads(repaired or "{}"))
        for location, sha256, size, domain, read, written, dropped, repaired in connection.execute(query)
    ]


def is_corpus(file: Input) -> bool:
    """Other inputs, such as a benchmark or a list of exclusions, have their role as their domain, in parentheses."""
    return not file.domain.startswith("(")


def load_steps(connection: Connection, run: str) -> list[RunStep]:
    rows = connection.execute(select(schema.steps).where(schema.steps.c.run == run).order_by(schema.steps.c.position))
    return [RunStep(row.name, row.key, row.kind, row.digest, row.reused) for row in rows]


def as_check(row: Row[Any]) -> Check:
    moment = datetime.fromisoformat(row.checked_at)
    return Check(row.digest, row.name, row.passed, json.loads(row.detail), row.run, moment)


def running(connection: Connection) -> dict[str, bool]:
    """Return each run that is recorded as running, and whether it really is."""
    query = select(_table.c.id, _table.c.lease, clock(connection) - _table.c.heartbeat)
    alive = {}
    for run, lease, silence in connection.execute(query.where(_table.c.status == "running")):
        held = is_held(Path(lease)) if lease else None
        alive[run] = (silence is not None and silence < SILENCE_SECONDS) if held is None else held
    return alive


def live_runs(connection: Connection) -> list[str]:
    return [run for run, alive in running(connection).items() if alive]


def mark_crashed(database: Database) -> None:
    """Record the end of runs that could not record it themselves."""

    def mark(connection: Connection) -> None:
        dead = [run for run, alive in running(connection).items() if not alive]
        changes = {"status": "crashed", "ended_at": now(), "message": _CRASHED}
        connection.execute(update(_table).where(_table.c.id.in_(dead)).values(changes))

    if not all(database.read(running).values()):
        database.write(mark)
