"""Versions: resolving references to them, listing them, and adding one. A number is never given out twice."""

import json
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, and_, func, select

from tokenmill.errors import InputError, suggest
from tokenmill.storage.db import schema
from tokenmill.storage.db.artifacts import load_artifacts, walk
from tokenmill.storage.db.database import insert, select_in
from tokenmill.storage.db.events import append_event, seal
from tokenmill.storage.records import Holder, UsedVersion, Version
from tokenmill.storage.refs import Ref, UnknownRefError, digest_prefix, format_ref, parse_ref
from tokenmill.storage.store.base import Store

_table = schema.versions


def named(kind: str, name: str, number: int | None = None) -> ColumnElement[bool]:
    condition = and_(_table.c.name == name, _table.c.kind == kind)
    return condition if number is None else and_(condition, _table.c.number == number)


def ref_of(row: Row[Any]) -> str:
    return format_ref(row.kind, row.name, row.number)


def latest_row(connection: Connection, kind: str, name: str) -> Row[Any] | None:
    query = select(_table).where(named(kind, name), _table.c.state == "stored")
    return connection.execute(query.order_by(_table.c.number.desc()).limit(1)).first()


def next_number(connection: Connection, kind: str, name: str) -> int:
    return int(connection.execute(select(func.max(_table.c.number)).where(named(kind, name))).scalar() or 0) + 1


def add_version(connection: Connection, values: Sequence[Any], why: str) -> Row[Any]:
    """Insert a version's row, given in column order, with the event that vouches for it."""
    insert(connection, _table, [values])
    name, kind, number, digest = values[:4]
    row = connection.execute(select(_table).where(named(kind, name, number))).one()
    parents = walk(connection, [digest], upward=True, parts=False)[digest]
    append_event(connection, "version", row, why, parents=parents, **seal(connection, row))
    return row


def as_versions(connection: Connection, store: Store, rows: Sequence[Row[Any]]) -> list[Version]:
    artifacts = load_artifacts(connection, {row.digest for row in rows})
    aliases = defaultdict(list)
    for alias in select_in(connection, select(schema.aliases), schema.aliases.c.name, {row.name for row in rows}):
        aliases[ref_of(alias)].append(alias.alias)
    return [
        Version(
            ref=ref_of(row),
            kind=row.kind,
            name=row.name,
            number=row.number,
            digest=row.digest,
            path=store.path(row.digest),
            details=json.loads(row.details),
            artifact=artifacts[row.digest],
            verified=row.verified,
            aliases=tuple(sorted(aliases[ref_of(row)])),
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
    return [Holder(ref_of(row), row.digest, row.file, row.state) for row in rows]


def used_by(connection: Connection, run: str) -> list[UsedVersion]:
    rows = connection.execute(select(schema.run_versions).filter_by(run=run, role="used").order_by("position"))
    return [UsedVersion(row.given, ref_of(row), row.kind, row.digest) for row in rows]


def resolve(connection: Connection, text: str, kind: str | None = None, *, gone: bool = False) -> Row[Any]:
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
        raise InputError(f'"{text}" could mean {" or ".join(sorted(map(ref_of, rows)))}. Write one of those.')
    if rows[0].state != "stored" and not gone:
        ref = ref_of(rows[0])
        raise UnknownRefError(f"{ref} was {rows[0].state}. `tokenmill show {ref}` says when and why.")
    return rows[0]


def _kinds_of(connection: Connection, name: str) -> list[str]:
    """StepRecord from kind to kind along the key, since DISTINCT would read every version of the name."""
    kinds = [""]
    query = select(func.min(_table.c.kind)).where(_table.c.name == name)
    while kind := connection.execute(query.where(_table.c.kind > kinds[-1])).scalar():
        kinds.append(kind)
    return kinds[1:]


def _by_name(connection: Connection, ref: Ref, wanted: str | None) -> list[Row[Any]]:
    if ref.kind and wanted and ref.kind != wanted:
        raise InputError(f"{ref.kind}/{ref.name} is not a {wanted}. `tokenmill ls --kind {wanted}` lists those.")
    given = ref.kind or wanted
    rows = []
    for kind in [given] if given else _kinds_of(connection, ref.name):
        query = select(_table).where(named(kind, ref.name, ref.number)).order_by(_table.c.number.desc()).limit(1)
        if ref.alias:
            aliases = schema.aliases.c
            target = select(aliases.number).where(aliases.name == ref.name, aliases.kind == kind)
            query = query.where(_table.c.number == target.where(aliases.alias == ref.alias).scalar_subquery())
        row = connection.execute(query.where(_table.c.state == "stored")).first() or connection.execute(query).first()
        if row:
            rows.append(row)
    return rows


def _by_digest(connection: Connection, prefix: str, kind: str | None) -> list[Row[Any]]:
    """Return one version for each digest that fits: the newest that remains."""
    rows = connection.execute(select(_table).where(_table.c.digest >= prefix, _table.c.digest < f"{prefix}g"))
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
        return f"{message} The latest under that name: {', '.join(map(ref_of, latest))}.{missing}"
    names = connection.execute(select(_table.c.name).distinct().limit(10_000)).scalars()
    return f"{message}{suggest(ref.name, names)} `tokenmill ls` lists what there is."
