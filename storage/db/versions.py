"""Versions: resolving references to them, listing them, and adding one. A number is never given out twice."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any, Literal

from sqlalchemy import Connection, Row, Select, func, select

from tokenmill.errors import InputError, suggest
from tokenmill.storage.db import schema
from tokenmill.storage.db.aliases import drop_alias, load_aliases, target_number
from tokenmill.storage.db.artifacts import load_artifacts, walk
from tokenmill.storage.db.database import change, given, insert, rows_in, rows_of
from tokenmill.storage.db.events import append_event, seal
from tokenmill.storage.db.runs import newest
from tokenmill.storage.db.schema import VersionRow
from tokenmill.storage.records import MODEL, Filters, Holder, UsedVersion, Version
from tokenmill.storage.refs import Ref, UnknownRefError, digest_prefix, format_ref, parse_ref
from tokenmill.storage.store.base import Store

_table, _links = schema.versions, schema.run_versions


def _load(connection: Connection, query: Select[Any]) -> list[VersionRow]:
    return [VersionRow._make(row) for row in connection.execute(query)]


def _highest(connection: Connection, query: Select[Any]) -> VersionRow | None:
    return next(iter(_load(connection, query.order_by(_table.c.number.desc()).limit(1))), None)


def _oldest_first(rows: Iterable[Row[Any]]) -> list[VersionRow]:
    return sorted((VersionRow._make(row) for row in rows), key=lambda version: version.created_at)


def _ref_of(row: Row[Any]) -> str:
    """The version that an alias or a run's link names."""
    return format_ref(row.kind, row.name, row.number)


def version_rows(connection: Connection, **equal: str | int) -> list[VersionRow]:
    return _oldest_first(rows_of(connection, _table, **equal))


def versions_of(connection: Connection, digests: Iterable[str], **equal: str) -> list[VersionRow]:
    return _oldest_first(rows_in(connection, _table.c.digest, digests, **equal))


def latest_row(connection: Connection, kind: str, name: str) -> VersionRow | None:
    return _highest(connection, select(_table).filter_by(name=name, kind=kind, state="stored"))


def next_number(connection: Connection, kind: str, name: str) -> int:
    return int(connection.scalar(select(func.max(_table.c.number)).filter_by(name=name, kind=kind)) or 0) + 1


def add_version(connection: Connection, new: VersionRow, why: str) -> VersionRow:
    """Insert a version's row, with the event that vouches for it."""
    insert(connection, _table, [new])
    [row] = version_rows(connection, name=new.name, kind=new.kind, number=new.number)
    parents = walk(connection, [row.digest], upward=True, parts=False)[row.digest]
    append_event(connection, "version", row, why, parents=parents, **seal(connection, row))
    return row


def end_version(
    connection: Connection, row: VersionRow, action: Literal["remove", "purge"], why: str, **detail: Any
) -> None:
    """Make a tombstone of a version, which loses its aliases."""
    for alias in load_aliases(connection, row):
        drop_alias(connection, row, alias.alias, why)
    change(connection, _table, {"state": f"{action}d"}, name=row.name, kind=row.kind, number=row.number)
    append_event(connection, action, row, why, **detail)


def list_versions(connection: Connection, /, store: Store, filters: Filters, **equal: str | None) -> list[Version]:
    return as_versions(
        connection, store, _load(connection, newest(_table.c.run, _table.c.created_at, filters, **equal))
    )


def as_versions(connection: Connection, store: Store, rows: Sequence[VersionRow]) -> list[Version]:
    artifacts = load_artifacts(connection, {row.digest for row in rows})
    aliases = defaultdict(list)
    for alias in rows_in(connection, schema.aliases.c.name, {row.name for row in rows}):
        aliases[_ref_of(alias)].append(alias.alias)
    return [
        Version(
            ref=row.ref,
            kind=row.kind,
            name=row.name,
            number=row.number,
            digest=row.digest,
            path=str(json.loads(row.details).get("location", "")) if row.kind == MODEL else store.path(row.digest),
            details=json.loads(row.details),
            artifact=artifacts[row.digest],
            verified=row.verified,
            aliases=tuple(aliases[row.ref]),
            state=row.state,
            run=row.run,
            created_at=datetime.fromisoformat(row.created_at),
            created_by=row.created_by,
        )
        for row in rows
    ]


def holders(connection: Connection, sha256: str) -> list[Holder]:
    """Return the versions that have a file with this hash, oldest first."""
    files = schema.files.c
    query = select(_table, files.name.label("file")).join(schema.files, files.digest == _table.c.digest)
    rows = sorted(connection.execute(query.where(files.sha256 == sha256)), key=lambda row: (row.created_at, row.file))
    return [Holder(_ref_of(row), row.digest, row.file, row.state) for row in rows]


def link(connection: Connection, run: str, position: int, role: str, ref: str, row: VersionRow) -> None:
    """Record that a run used a version, made it, or found it unchanged."""
    insert(connection, _links, [(run, position, role, ref, row.kind, row.name, row.number, row.digest)])


def linked(connection: Connection, run: str, position: int) -> tuple[VersionRow, bool] | None:
    """Return the version of a link that is already there, and whether the run made it."""
    rows = rows_of(connection, _links, run=run, position=position)
    return (resolve(connection, _ref_of(rows[0]), gone=True), rows[0].role == "made") if rows else None


def used_by(connection: Connection, run: str) -> list[UsedVersion]:
    rows = rows_of(connection, _links, run=run, role="used")
    return [UsedVersion(row.given, _ref_of(row), row.kind, row.digest) for row in rows]


def last_publisher(connection: Connection, version: Version) -> str:
    """Return the latest run that succeeded, and made a version or found it unchanged."""
    runs = schema.runs.c
    links = select(_links.c.run).filter_by(kind=version.kind, name=version.name, number=version.number)
    query = select(runs.id).where(runs.status == "succeeded", runs.id.in_(links.where(_links.c.role != "used")))
    return connection.execute(query.order_by(runs.started_at.desc()).limit(1)).scalar() or version.run


def publishers(connection: Connection, version: Version) -> list[str]:
    """Return the runs that succeeded and found a version unchanged, the latest first, and then the one that made it.

    Each recorded a check of it, which unlike its link has an index.
    """
    runs, checking = schema.runs.c, select(schema.checks.c.run).filter_by(digest=version.digest)
    own = {"kind": version.kind, "name": version.name, "number": version.number, "digest": version.digest}
    links = select(_links.c.run).filter_by(role="unchanged", **own).where(_links.c.run.in_(checking))
    found = connection.execute(select(runs.started_at, runs.id, runs.status).where(runs.id.in_(links)))
    return [*(run.id for run in sorted(found, key=tuple, reverse=True) if run.status == "succeeded"), version.run]


def touched_by(connection: Connection, runs: Iterable[str]) -> dict[str, str]:
    """Return, by the digest of each version that these runs used or made, one of those runs."""
    return {row.digest: row.run for row in rows_in(connection, _links.c.run, runs)}


def published(connection: Connection) -> list[tuple[str, str]]:
    """Return a run and a ref for each version that a run which succeeded made, or found unchanged."""
    succeeded = select(schema.runs.c.id).filter_by(status="succeeded")
    rows = connection.execute(select(_links).where(_links.c.role != "used", _links.c.run.in_(succeeded)))
    return [(row.run, _ref_of(row)) for row in rows]


def resolve(connection: Connection, text: str, kind: str | None = None, *, gone: bool = False) -> VersionRow:
    """Return the row that a reference means. A name wins over a digest that begins the same way.

    With `gone`, a version that was removed or purged is found too.
    """
    prefix = digest_prefix(text)
    rows = [] if prefix and ":" in text else _by_name(connection, parse_ref(text), kind)
    if not rows and prefix:
        rows = _by_digest(connection, prefix, kind)
    if not rows:
        raise UnknownRefError(_not_found(connection, text, kind))
    rows = [row for row in rows if row.state == "stored"] or rows
    if len(rows) > 1:
        raise InputError(f'"{text}" could mean {" or ".join(sorted(row.ref for row in rows))}. Write one of those.')
    if rows[0].state != "stored" and not gone:
        ref = rows[0].ref
        raise UnknownRefError(f"{ref} was {rows[0].state}. `tokenmill show {ref}` says when and why.")
    return rows[0]


def _kinds_of(connection: Connection, name: str) -> list[str]:
    """StepRecord from kind to kind along the key, since DISTINCT would read every version of the name."""
    kinds = [""]
    query = select(func.min(_table.c.kind)).where(_table.c.name == name)
    while kind := connection.execute(query.where(_table.c.kind > kinds[-1])).scalar():
        kinds.append(kind)
    return kinds[1:]


def _by_name(connection: Connection, ref: Ref, wanted: str | None) -> list[VersionRow]:
    if ref.kind and wanted and ref.kind != wanted:
        raise InputError(f"{ref.kind}/{ref.name} is not a {wanted}. `tokenmill ls --kind {wanted}` lists those.")
    known = ref.kind or wanted
    rows = []
    for kind in [known] if known else _kinds_of(connection, ref.name):
        query = select(_table).filter_by(name=ref.name, kind=kind, **given(number=ref.number))
        if ref.alias:
            query = query.filter_by(number=target_number(connection, kind, ref.name, ref.alias) or 0)
        if row := _highest(connection, query.filter_by(state="stored")) or _highest(connection, query):
            rows.append(row)
    return rows


def _by_digest(connection: Connection, prefix: str, kind: str | None) -> list[VersionRow]:
    """Return one version for each digest that fits: the newest that remains."""
    rows = _load(connection, select(_table).where(_table.c.digest >= prefix, _table.c.digest < f"{prefix}g"))
    ordered = sorted(rows, key=lambda row: (row.state == "stored", row.created_at))
    return list({row.digest: row for row in ordered if kind in (None, row.kind)}.values())


def _not_found(connection: Connection, text: str, kind: str | None) -> str:
    message = f'There is no {kind or "version"} "{text}".'
    if ":" in text:
        return f"{message} `tokenmill ls` lists what there is."
    ref = parse_ref(text)
    latest = [row for each in _kinds_of(connection, ref.name) if (row := latest_row(connection, each, ref.name))]
    if latest:
        missing = f" It has no alias {ref.alias}; `tokenmill alias` sets one." if ref.alias else ""
        return f"{message} The latest under that name: {', '.join(row.ref for row in latest)}.{missing}"
    names = connection.execute(select(_table.c.name).distinct().limit(10_000)).scalars()
    return f"{message}{suggest(ref.name, names)} `tokenmill ls` lists what there is."
