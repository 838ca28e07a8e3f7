"""Gathering the rows behind some versions, and adding such rows to another registry."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, Row, Table, select

from tokenmill.errors import InputError
from tokenmill.io.files import JsonObject
from tokenmill.storage.db import schema
from tokenmill.storage.db.aliases import point_alias, target_number
from tokenmill.storage.db.artifacts import walk, with_state
from tokenmill.storage.db.database import change, insert, rows_in, rows_of, select_in
from tokenmill.storage.db.events import append_event
from tokenmill.storage.db.portable import RUN_TABLES, Tables
from tokenmill.storage.db.schema import VersionRow
from tokenmill.storage.db.versions import add_version, next_number, resolve, version_rows, versions_of
from tokenmill.storage.records import EXTERNAL
from tokenmill.storage.refs import format_ref

_runs = schema.runs.c


@dataclass(frozen=True)
class Arrival:
    """`ref` differs from `source_ref` when its number was taken."""

    source_ref: str
    ref: str
    digest: str
    state: str
    new: bool


def gather(connection: Connection, refs: Sequence[str] | None) -> Tables:
    everything = refs is None
    chosen = version_rows(connection) if refs is None else [resolve(connection, ref) for ref in refs]
    edges = walk(connection, {row.digest for row in chosen}, upward=True, parts=False)
    versions = {row.ref: row for row in (*chosen, *_name_ancestors(versions_of(connection, edges), chosen))}
    purged = with_state(connection, edges, "purged")
    erasures = [row for row in rows_in(connection, schema.erasures.c.digest, purged) if row.trace]
    takedowns = [
        row for row in rows_of(connection, schema.takedowns) if everything and row.digest and row.state != "lifted"
    ]
    digests = {*edges, *(row.trace for row in erasures), *(row.digest for row in takedowns)}
    artifacts = rows_in(connection, schema.artifacts.c.digest, digests)
    wanted = {row.run for row in versions.values()} | {row.run for row in artifacts}
    finished = select(_runs.id).where(_runs.status != "running")
    checking = {row.run for row in rows_in(connection, schema.checks.c.digest, edges)}
    optional = connection.execute(finished) if everything else select_in(connection, finished, _runs.id, checking)
    wanted.update(row.id for row in optional)
    runs = rows_in(connection, _runs.id, wanted)
    if live := [run.id for run in runs if run.status == "running"]:
        raise InputError(f"Run {live[0]}, which made part of this, has not ended. Try again when it has.")
    found: dict[Table, Sequence[Row[Any] | VersionRow]] = {
        **{table: rows_in(connection, table.c.run, wanted) for table in RUN_TABLES},
        schema.runs: runs,
        schema.artifacts: artifacts,
        schema.files: rows_in(connection, schema.files.c.digest, digests),
        schema.erasures: erasures,
        schema.takedowns: takedowns,
        schema.versions: sorted(versions.values(), key=lambda row: (row.number, row.created_at)),
        schema.aliases: rows_of(connection, schema.aliases) if everything else [],
    }
    rows = {table.name: [row._asdict() for row in listed] for table, listed in found.items()}
    return Tables(rows | {schema.parents.name: [{"digest": d, "parent": p} for d in sorted(edges) for p in edges[d]]})


def _name_ancestors(candidates: Sequence[VersionRow], chosen: Sequence[VersionRow]) -> Iterable[VersionRow]:
    """Pick one version for each ancestor: one that remains, then one of the same name, then the oldest."""
    names, digests = {row.name for row in chosen}, {row.digest for row in chosen}
    worst_first = sorted(candidates, key=lambda r: (r.state != "stored", r.name not in names, r.created_at))[::-1]
    return {row.digest: row for row in worst_first if row.digest not in digests}.values()


def register(connection: Connection, tables: Tables, why: str) -> list[Arrival]:
    """A run that is known here keeps the record that it has."""
    ids = {row["id"] for row in tables[schema.runs]}
    new_runs = ids - {row.id for row in select_in(connection, select(_runs.id), _runs.id, ids)}
    of_runs = {table: [row for row in tables[table] if row["run"] in new_runs] for table in RUN_TABLES}
    links = of_runs.pop(schema.run_versions)
    _add(connection, schema.runs, ({**row, "lease": None, "heartbeat": None} for row in tables[schema.runs]))
    for table, rows in of_runs.items():
        _add(connection, table, rows)
    _register_artifacts(connection, tables)

    placed = {row.ref: _place(connection, row, why) for row in tables.versions()}
    here = {ref: version for ref, (version, _) in placed.items()}
    renumbered = ({**link, "number": here[_ref(link)].number} if _ref(link) in here else link for link in links)
    _add(connection, schema.run_versions, renumbered)
    for alias in tables[schema.aliases]:
        target, taken = here.get(_ref(alias)), target_number(connection, alias["kind"], alias["name"], alias["alias"])
        if target and target.state == "stored" and not taken:
            point_alias(connection, target, alias["alias"], why)
    return [Arrival(ref, row.ref, row.digest, row.state, new) for ref, (row, new) in placed.items()]


def _register_artifacts(connection: Connection, tables: Tables) -> None:
    for digest in [
        d for lack in ("removed", "purged", EXTERNAL) for d in with_state(connection, tables.stored(), lack)
    ]:
        change(connection, schema.artifacts, {"state": "stored"}, digest=digest)
    for table in (schema.artifacts, schema.parents):
        _add(connection, table, tables[table])
    digests = {row["digest"] for row in tables[schema.artifacts]}
    _add(connection, schema.files, (row for row in tables[schema.files] if row["digest"] in digests))
    _add(connection, schema.erasures, (row | {"files": "[]", "takedown": None} for row in tables[schema.erasures]))


def _add(connection: Connection, table: Table, rows: Iterable[JsonObject]) -> None:
    names = [column.name for column in table.columns]
    insert(connection, table, ([row[name] for name in names] for row in rows))


def _ref(row: JsonObject) -> str:
    return format_ref(row["kind"], row["name"], row["number"])


def _place(connection: Connection, row: VersionRow, why: str) -> tuple[VersionRow, bool]:
    """Find the version here, or add it: under its own number if that is free, and else under the next."""
    occupants = version_rows(connection, name=row.name, kind=row.kind, number=row.number)
    equal = version_rows(connection, name=row.name, kind=row.kind, digest=row.digest)
    twins = [twin for twin in equal if twin.state == "stored" or row.state != "stored"]
    if occupants and twins:
        return (occupants[0] if occupants[0] in twins else max(twins, key=lambda twin: twin.number)), False
    number = next_number(connection, row.kind, row.name) if occupants else row.number
    version = add_version(connection, row._replace(number=number), why)
    if version.state != "stored":
        append_event(connection, version.state.removesuffix("d"), version, f"already {version.state} when {why}")
    return version, True
