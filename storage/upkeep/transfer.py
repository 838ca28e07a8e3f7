"""Moving versions, with their lineage and the runs that made them, from one registry to another.

StepRecord results do not travel: a run reuses only what was made, and verified, under its own registry.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, Row, Table, select, update

from tokenmill import __version__, progress
from tokenmill.errors import InputError
from tokenmill.storage.db import schema
from tokenmill.storage.db.artifacts import walk
from tokenmill.storage.db.database import insert, select_in
from tokenmill.storage.db.events import append_event
from tokenmill.storage.db.integrity import intact_objects, remember_objects
from tokenmill.storage.db.runs import mark_crashed
from tokenmill.storage.db.versions import add_version, named, next_number, ref_of, resolve
from tokenmill.storage.recorder import Recorder
from tokenmill.storage.records import StoredFile
from tokenmill.storage.refs import format_ref
from tokenmill.storage.registry import Registry
from tokenmill.storage.store.base import object_key
from tokenmill.storage.upkeep.aliases import point_alias, target_number
from tokenmill.storage.upkeep.bundle import RUN_TABLES, Bundle, Record

_versions = schema.versions


@dataclass(frozen=True)
class Arrival:
    """`ref` differs from `source_ref` when its number was taken."""

    source_ref: str
    ref: str
    digest: str
    state: str
    new: bool


def pack(registry: Registry, refs: Sequence[str] | None) -> Bundle:
    """Gather versions with their ancestors; or with None, all versions, aliases and finished runs."""
    mark_crashed(registry.database)
    record = registry.database.read(lambda connection: _gather(connection, refs))
    return Bundle(registry.database.location, record, lambda sha256: registry.store.open(object_key(sha256)))


def _gather(connection: Connection, refs: Sequence[str] | None) -> Record:
    def rows(table: Table, column: str, values: Iterable[str]) -> list[Row[Any]]:
        return select_in(connection, select(table).order_by(*table.primary_key), table.c[column], sorted(values))

    everything = refs is None
    chosen = connection.execute(select(_versions)).all() if refs is None else [resolve(connection, r) for r in refs]
    edges = walk(connection, {row.digest for row in chosen}, upward=True, parts=False)
    versions = {ref_of(row): row for row in (*chosen, *_name_ancestors(rows(_versions, "digest", edges), chosen))}
    artifacts = rows(schema.artifacts, "digest", edges)
    wanted = {row.run for row in (*versions.values(), *artifacts)}
    finished = select(schema.runs.c.id).where(schema.runs.c.status != "running")
    checking = {row.run for row in rows(schema.checks, "digest", edges)}
    optional = select_in(connection, finished, schema.runs.c.id, checking)
    wanted.update(row.id for row in (connection.execute(finished) if everything else optional))
    runs = rows(schema.runs, "id", wanted)
    if live := [run.id for run in runs if run.status == "running"]:
        raise InputError(f"Run {live[0]}, which made part of this, has not ended. Try again when it has.")
    found = {table: rows(table, "run", wanted) for table in RUN_TABLES} | {
        schema.runs: runs,
        schema.artifacts: artifacts,
        schema.files: rows(schema.files, "digest", edges),
        schema.versions: sorted(versions.values(), key=lambda row: (row.number, row.created_at)),
        schema.aliases: list(connection.execute(select(schema.aliases))) if everything else [],
    }
    record = {table.name: [row._asdict() for row in listed] for table, listed in found.items()}
    record[schema.parents.name] = [{"digest": d, "parent": p} for d in sorted(edges) for p in edges[d]]
    return record


def _name_ancestors(candidates: Sequence[Row[Any]], chosen: Sequence[Row[Any]]) -> Iterable[Row[Any]]:
    """Pick one version for each ancestor: one that remains, then one of the same name, then the oldest."""
    names, digests = {row.name for row in chosen}, {row.digest for row in chosen}
    worst_first = sorted(candidates, key=lambda r: (r.state != "stored", r.name not in names, r.created_at))[::-1]
    return {row.digest: row for row in worst_first if row.digest not in digests}.values()


def receive(registry: Registry, bundle: Bundle) -> list[Arrival]:
    """Check a bundle, store its files, and then register all of it in one transaction.

    This is a recorded run, which also keeps `gc` away from the files until they are registered.
    """
    bundle.check()
    recorder = Recorder.start(registry, "pull", {"from": bundle.origin}, {"tokenmill": __version__})
    try:
        _respect_purges(registry, bundle)
        _copy_files(registry, bundle)
        artifacts = bundle.artifacts()
        for digest in {row["digest"] for row in bundle.rows(_versions) if row["state"] == "stored"}:
            registry.store.publish(artifacts[digest])
        arrivals = registry.database.write(lambda connection: _register(connection, bundle))
    except BaseException as error:
        recorder.fail(str(error) or "Interrupted.", "failed" if isinstance(error, Exception) else "cancelled")
        raise
    recorder.finish({"versions": [arrival.ref for arrival in arrivals if arrival.new]})
    return arrivals


def _respect_purges(registry: Registry, bundle: Bundle) -> None:
    """What was purged here does not come back: an intermediate stays a tombstone, a version is refused."""
    table = schema.artifacts.c
    offered = {row["digest"]: row for row in bundle.rows(schema.artifacts) if row["state"] == "stored"}
    query = select(table.digest).where(table.state == "purged")
    purged = {row.digest for row in registry.database.read(lambda c: select_in(c, query, table.digest, offered))}
    for row in bundle.rows(_versions):
        if row["digest"] in purged and row["state"] == "stored":
            raise InputError(
                f"{_ref(row)} was purged from the registry at {registry.database.location}, so it is not taken back. "
                f"Purge it from {bundle.origin} too."
            )
    for digest in purged:
        offered[digest]["state"] = "purged"


def _copy_files(registry: Registry, bundle: Bundle) -> None:
    store, files = registry.store, bundle.stored_files()
    intact = intact_objects(registry.database, store, files)
    missing: list[StoredFile] = [file for sha256, file in files.items() if sha256 not in intact]
    with store.scratch() as scratch, progress.stage("Copying", sum(file.size for file in missing)) as advance:
        for file in missing:
            with (scratch / "arriving").open("wb") as target:
                bundle.copy(file, target)
            store.write_object(scratch / "arriving", file.sha256)
            advance(file.size)
    remember_objects(registry.database, store, [file.sha256 for file in missing])


def _register(connection: Connection, bundle: Bundle) -> list[Arrival]:
    """A run that is known here keeps the record that it has."""
    ids = {row["id"] for row in bundle.rows(schema.runs)}
    new_runs = ids - {row.id for row in select_in(connection, select(schema.runs.c.id), schema.runs.c.id, ids)}
    of_runs = {table: [row for row in bundle.rows(table) if row["run"] in new_runs] for table in RUN_TABLES}
    links = of_runs.pop(schema.run_versions)
    _add(connection, schema.runs, ({**row, "lease": None, "heartbeat": None} for row in bundle.rows(schema.runs)))
    for table, rows in of_runs.items():
        _add(connection, table, rows)
    _register_artifacts(connection, bundle)

    why = f"pulled from {bundle.origin}"
    placed = {_ref(row): _place(connection, row, why) for row in bundle.rows(_versions)}
    here = {ref: version for ref, (version, _) in placed.items()}
    renumbered = ({**link, "number": here[_ref(link)].number} if _ref(link) in here else link for link in links)
    _add(connection, schema.run_versions, renumbered)
    for alias in bundle.rows(schema.aliases):
        target, taken = here.get(_ref(alias)), target_number(connection, alias["kind"], alias["name"], alias["alias"])
        if target and target.state == "stored" and not taken:
            point_alias(connection, target, alias["alias"], why)
    return [Arrival(ref, ref_of(row), row.digest, row.state, new) for ref, (row, new) in placed.items()]


def _register_artifacts(connection: Connection, bundle: Bundle) -> None:
    states = {row["digest"]: row["state"] for row in bundle.rows(schema.artifacts)}
    for known in select_in(connection, select(schema.artifacts), schema.artifacts.c.digest, states):
        if known.state == "removed" and states[known.digest] == "stored":
            connection.execute(update(schema.artifacts).filter_by(digest=known.digest).values(state="stored"))
    for table in (schema.artifacts, schema.parents):
        _add(connection, table, bundle.rows(table))
    _add(connection, schema.files, (row for row in bundle.rows(schema.files) if row["digest"] in states))


def _add(connection: Connection, table: Table, rows: Iterable[dict[str, Any]]) -> None:
    names = [column.name for column in table.columns]
    insert(connection, table, ([row[name] for name in names] for row in rows))


def _ref(row: dict[str, Any]) -> str:
    return format_ref(row["kind"], row["name"], row["number"])


def _place(connection: Connection, row: dict[str, Any], why: str) -> tuple[Row[Any], bool]:
    """Find the version here, or add it: under its own number if that is free, and else under the next."""
    kind, name, number = row["kind"], row["name"], row["number"]
    occupant = connection.execute(select(_versions).where(named(kind, name, number))).first()
    equal = select(_versions).where(named(kind, name), _versions.c.digest == row["digest"])
    if row["state"] == "stored":
        equal = equal.where(_versions.c.state == "stored")
    twins = connection.execute(equal.order_by(_versions.c.number)).all()
    if occupant and twins:
        return (occupant if occupant in twins else twins[-1]), False
    values = {**row, "number": next_number(connection, kind, name) if occupant else number}
    version = add_version(connection, [values[column.name] for column in _versions.columns], why)
    if version.state != "stored":
        append_event(connection, version.state.removesuffix("d"), version, f"already {version.state} when {why}")
    return version, True
