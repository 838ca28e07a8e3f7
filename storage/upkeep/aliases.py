"""Aliases: movable names such as `prod`. Their history is in the chain of events."""

from typing import Any, Literal

from sqlalchemy import ColumnElement, Connection, Row, and_, delete, select

from tokenmill.errors import CheckError, InputError
from tokenmill.storage.db import schema
from tokenmill.storage.db.database import insert
from tokenmill.storage.db.events import append_event
from tokenmill.storage.db.versions import named, ref_of, resolve
from tokenmill.storage.refs import check_alias, format_ref
from tokenmill.storage.registry import Registry

GATE, REPRODUCE = "gate", "reproduce"
"""The names of the two checks that do not say whether a version's files are sound."""


def _is(kind: str, name: str, alias: str) -> ColumnElement[bool]:
    return and_(schema.aliases.c.name == name, schema.aliases.c.kind == kind, schema.aliases.c.alias == alias)


def target_number(connection: Connection, kind: str, name: str, alias: str) -> int | None:
    return connection.execute(select(schema.aliases.c.number).where(_is(kind, name, alias))).scalar()


def move_alias(
    registry: Registry, ref: str, alias: str, *, why: str = "", expect: str | Literal["anything"] | None = "anything"
) -> str | None:
    """Point an alias at a verified version, and return the ref that it meant before.

    With `expect`, a full ref or None for "not set", the move is refused if someone else has moved it meanwhile.
    """
    check_alias(alias)

    def move(connection: Connection) -> str | None:
        version = resolve(connection, ref)
        _check_verified(connection, version)
        number = target_number(connection, version.kind, version.name, alias)
        before = format_ref(version.kind, version.name, number) if number else None
        if number != version.number:
            if expect not in ("anything", before):
                raise CheckError(
                    f"{format_ref(version.kind, version.name, alias)} now means {before or 'nothing'}, not "
                    f"{expect or 'nothing'}: someone else has moved it. It was left alone; look, and try again."
                )
            point_alias(connection, version, alias, why)
        return before

    return registry.database.write(move)


def delete_alias(registry: Registry, ref: str, alias: str, *, why: str = "") -> str:
    """Remove an alias from the name that `ref` has, and return the ref that it meant."""

    def remove(connection: Connection) -> str:
        found = resolve(connection, ref, gone=True)
        number = target_number(connection, found.kind, found.name, alias)
        if number is None:
            raise InputError(f"{found.kind}/{found.name} has no alias {alias!r}. `tokenmill alias` lists them.")
        version = connection.execute(select(schema.versions).where(named(found.kind, found.name, number))).one()
        drop_alias(connection, version, alias, why)
        return ref_of(version)

    return registry.database.write(remove)


def point_alias(connection: Connection, version: Row[Any], alias: str, why: str) -> None:
    before = target_number(connection, version.kind, version.name, alias)
    insert(connection, schema.aliases, [(version.name, version.kind, alias, version.number)], replace=True)
    append_event(connection, "alias", version, why, alias=alias, previous=before)


def drop_alias(connection: Connection, version: Row[Any], alias: str, why: str) -> None:
    connection.execute(delete(schema.aliases).where(_is(version.kind, version.name, alias)))
    append_event(connection, "unalias", version, why, alias=alias)


def _check_verified(connection: Connection, version: Row[Any]) -> None:
    checks = schema.checks.c
    query = select(checks.passed).where(checks.digest == version.digest, checks.name.not_in([GATE, REPRODUCE]))
    last_passed = connection.execute(query.order_by(checks.checked_at.desc()).limit(1)).scalar()
    if not (version.verified if last_passed is None else last_passed):
        ref = ref_of(version)
        problem = "is not verified" if last_passed is None else "failed its last check"
        raise CheckError(f"{ref} {problem}, so it cannot have an alias. Run `tokenmill verify {ref}` first.")
