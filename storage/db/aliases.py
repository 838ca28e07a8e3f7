"""Aliases in the registry. Each change appends its event."""

from sqlalchemy import Connection, delete

from tokenmill.storage.db import schema
from tokenmill.storage.db.database import insert, rows_of
from tokenmill.storage.db.events import append_event
from tokenmill.storage.db.schema import VersionRow
from tokenmill.storage.records import Alias
from tokenmill.storage.refs import format_ref


def load_aliases(connection: Connection, of: VersionRow | None = None) -> list[Alias]:
    rows = rows_of(
        connection, schema.aliases, **({"name": of.name, "kind": of.kind, "number": of.number} if of else {})
    )
    return [Alias(row.kind, row.name, row.alias, format_ref(row.kind, row.name, row.number)) for row in rows]


def target_number(connection: Connection, kind: str, name: str, alias: str) -> int | None:
    return next((row.number for row in rows_of(connection, schema.aliases, name=name, kind=kind, alias=alias)), None)


def point_alias(connection: Connection, version: VersionRow, alias: str, why: str) -> None:
    before = target_number(connection, version.kind, version.name, alias)
    insert(connection, schema.aliases, [(version.name, version.kind, alias, version.number)], replace=True)
    append_event(connection, "alias", version, why, alias=alias, previous=before)


def drop_alias(connection: Connection, version: VersionRow, alias: str, why: str) -> None:
    connection.execute(delete(schema.aliases).filter_by(name=version.name, kind=version.kind, alias=alias))
    append_event(connection, "unalias", version, why, alias=alias)
