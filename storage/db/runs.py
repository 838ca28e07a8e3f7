"""Runs in the registry: reading them back, and telling the live from the dead."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from sqlalchemy import Column, Connection, Row, Select, and_, case, exists, func, or_, select, update

from tokenmill.errors import InputError
from tokenmill.io.leases import is_held
from tokenmill.io.locations import redact
from tokenmill.json_records import as_time
from tokenmill.storage.db import schema
from tokenmill.storage.db.database import Database, RegistryError, clock, given, insert, rows_in, rows_of, select_in
from tokenmill.storage.db.values import as_json, now
from tokenmill.storage.machines import SILENCE_SECONDS
from tokenmill.storage.records import Check, Filters, Input, Run, RunStep

HEARTBEAT_SECONDS = 10.0

SETTINGS_VERSION = "$version"
"""The key of the settings' version, inside their JSON. No setting can have this name."""

PIPELINE = "$pipeline"
"""Likewise, the key of the run of which this one is a step."""

_CLOCK_SKEW = timedelta(days=1)
_CRASHED = "Its process ended without a word. Run the same command again: finished steps are reused."

_table = schema.runs


def flatten(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Yield settings as SQL can filter them: a row for each item of a list, and `splits.val` for a table's entry."""
    for name, value in settings.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{name}.")
        else:
            for item in value if isinstance(value, list) else [value]:
                yield prefix + name, item if isinstance(item, str) else as_json(item)


def newest(run: Column[str], time: Column[str], filters: Filters, **equal: str | None) -> Select[Any]:
    """Select a listing from the table that has these columns."""
    query, settings = select(run.table).filter_by(**given(**equal)), schema.settings.c
    for name, value in flatten(filters["settings"] or {}):
        named = settings.name == name.replace("-", "_")
        query = query.where(exists().where(settings.run == run, named, settings.value.in_(_spellings(value))))
    if since := filters["since"]:
        query = query.where(time >= as_time(since))
    if until := filters["until"]:
        query = query.where(time < as_time(until))
    return query.order_by(time.desc()).limit(filters["limit"])


def _spellings(text: str) -> list[str]:
    """A whole number may have been recorded as an integer or as a float, and release 0.1.0 redacted every setting."""
    return [text, f"{text}.0", text.removesuffix(".0")] if text.removesuffix(".0").isdigit() else [text, redact(text)]


def find_run(connection: Connection, prefix: str, dead: Collection[str] = ()) -> Run:
    """Find a run by its id, or the start of it. The `dead` show as crashed, although their rows say running."""
    rows: list[Row[Any]] = []
    if prefix.isascii() and prefix.isalnum():
        rows += connection.execute(select(_table).where(_table.c.id >= prefix, _table.c.id < f"{prefix}g").limit(2))
    if len(rows) != 1:
        problem = "Several runs begin with" if rows else "There is no run"
        raise InputError(f"{problem} {prefix!r}. `tokenmill runs` lists them.")
    return _as_run(rows[0], dead)


def list_runs(
    connection: Connection, /, filters: Filters, dead: Collection[str], status: str | None, **equal: str | None
) -> list[Run]:
    query = newest(_table.c.id, _table.c.started_at, filters, **equal)
    if status:
        is_dead = and_(_table.c.id.in_(dead), _table.c.status == "running")
        query = query.where((case((is_dead, "crashed"), else_=_table.c.status) if dead else _table.c.status) == status)
    return [_as_run(row, dead) for row in connection.execute(query)]


def count_runs(connection: Connection) -> int:
    return connection.execute(select(func.count()).select_from(_table)).scalar_one()


def _as_run(row: Row[Any], dead: Collection[str]) -> Run:
    is_dead = row.id in dead and row.status == "running"
    settings = json.loads(row.settings)
    version, pipeline = settings.pop(SETTINGS_VERSION, 1), settings.pop(PIPELINE, None)
    return Run(
        id=row.id,
        flow=row.flow,
        name=row.name,
        status="crashed" if is_dead else row.status,
        settings=settings,
        packages=json.loads(row.packages),
        result=json.loads(row.result or "null"),
        message=_CRASHED if is_dead else row.message,
        user=row.user_name,
        host=row.host,
        folder=row.folder,
        started_at=datetime.fromisoformat(row.started_at),
        ended_at=datetime.fromisoformat(row.ended_at) if row.ended_at else None,
        prefect_run_id=row.prefect_run_id,
        prefect_url=row.prefect_url,
        settings_version=version,
        pipeline=pipeline,
    )


def packages_of_release(database: Database, release: str) -> list[dict[str, str]]:
    """No index covers packages, so the answer is kept among the steps' results, and only newer runs are read again.

    That can miss an old run that was pulled since, but such a run brings no steps to reuse.
    """
    key, until = f"packages of {release}", as_time(datetime.now(UTC) - _CLOCK_SKEW)

    def read(connection: Connection) -> list[str]:
        kept = connection.execute(select(schema.results.c.details).filter_by(key=key)).scalar()
        since, known = json.loads(kept) if kept else ("", [])
        made = _table.c.packages.contains(f'"tokenmill":{as_json(release)}', autoescape=True)
        query = select(_table.c.packages).where(_table.c.started_at >= since, made).distinct()
        return sorted({*known, *connection.execute(query).scalars()})

    found = database.read(read)
    row = (key, "packages", as_json([until, found]), None)
    database.write(insert, schema.results, [row], replace=True)
    return [json.loads(text) for text in found]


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


def load_steps(connection: Connection, run: str) -> list[RunStep]:
    rows = rows_of(connection, schema.steps, run=run)
    return [RunStep(row.name, row.key, row.kind, row.digest, row.reused) for row in rows]


def readers_of(connection: Connection, hashes: Iterable[str]) -> dict[str, set[str]]:
    """Return the runs that read a file with one of these hashes, and which they read."""
    inputs, found = schema.inputs.c, dict[str, set[str]]()
    for run, sha256 in sorted(
        map(tuple, select_in(connection, select(inputs.run, inputs.sha256), inputs.sha256, hashes))
    ):
        found.setdefault(run, set()).add(sha256)
    return found


def kept_from(connection: Connection, runs: Iterable[str]) -> dict[str, set[str]]:
    """Return the input files of which takedowns left these runs nothing."""
    return emptied_files(row._mapping for row in rows_in(connection, schema.counts.c.run, runs))


def emptied_files(counts: Iterable[Mapping[Any, Any]]) -> dict[str, set[str]]:
    found: dict[str, set[str]] = {}
    for row in counts:
        if row["records_written"] == 0 and '"takedown"' in row["dropped"]:
            found.setdefault(row["run"], set()).add(row["sha256"])
    return found


def read_under(connection: Connection, prefixes: Iterable[str], locations: Collection[str]) -> set[str]:
    """Return the hashes of the corpus files that were read at these locations, or at one that begins so."""
    inputs = schema.inputs.c
    query = select(inputs.sha256).where(~inputs.domain.startswith("("))
    below = (func.substr(inputs.location, 1, len(each)) == each for each in prefixes)  # SQLite's LIKE ignores case
    return set(connection.scalars(query.where(or_(inputs.location.in_(locations), *below)).distinct()))


def read_in_domain(connection: Connection, domain: str) -> set[str]:
    """Return the hashes of the files that were read under a domain. With `--domain-field`, a file's own says little."""
    inputs, settings = schema.inputs.c, schema.settings.c
    by_field = exists().where(settings.run == inputs.run, settings.name == "domain_field", settings.value != "null")
    return set(connection.scalars(select(inputs.sha256).where(inputs.domain == domain, ~by_field).distinct()))


def made_by_each(connection: Connection, runs: Iterable[str]) -> dict[str, set[str]]:
    """Return the digests of what each of these runs' steps made or reused."""
    steps, found = schema.steps.c, dict[str, set[str]]()
    for row in select_in(connection, select(steps.run, steps.digest).where(steps.digest.is_not(None)), steps.run, runs):
        found.setdefault(row.run, set()).add(row.digest)
    return found


def made_by(connection: Connection, runs: Iterable[str]) -> set[str]:
    """Return the digests of what these runs' steps made or reused."""
    steps = schema.steps.c
    return {row.digest for row in select_in(connection, select(steps.digest).distinct(), steps.run, runs) if row.digest}


def load_checks(
    connection: Connection, digest: str, limit: int | None, without: Collection[str] = (), only: str | None = None
) -> list[Check]:
    """Newest first, leaving out the checks with the names in `without`, or all but `only`."""
    checks = schema.checks.c
    query = (
        select(schema.checks).where(checks.digest == digest, checks.name.not_in(without)).filter_by(**given(name=only))
    )
    return [
        Check(digest, row.name, row.passed, json.loads(row.detail), row.run, datetime.fromisoformat(row.checked_at))
        for row in connection.execute(query.order_by(checks.checked_at.desc()).limit(limit))
    ]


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


def notice_crashes(database: Database) -> list[str]:
    """The same for a look-up, which needs no write access. Return the dead runs that could not be marked."""
    try:
        mark_crashed(database)
    except (RegistryError, OSError):
        return [run for run, alive in database.read(running).items() if not alive]
    return []
