"""Aliases: movable names such as `prod`. Their history is in the chain of events."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from tokenmill.errors import CheckError, InputError
from tokenmill.storage.db.aliases import drop_alias, point_alias, target_number
from tokenmill.storage.db.database import Connection
from tokenmill.storage.db.runs import load_checks
from tokenmill.storage.db.schema import VersionRow
from tokenmill.storage.db.versions import resolve
from tokenmill.storage.records import MODEL
from tokenmill.storage.refs import check_alias, format_ref
from tokenmill.storage.registry import Registry

GATE, REPRODUCE = "gate", "reproduce"
"""The names of the two checks that do not say whether a version's files are sound."""


Expected = str | Literal["anything"] | None


@dataclass(frozen=True)
class Move:
    """With `expect`, a full ref or None for "not set", it is refused if someone else has moved the alias meanwhile."""

    ref: str
    alias: str
    why: str = ""
    expect: Expected = "anything"


def move_alias(registry: Registry, ref: str, alias: str, *, why: str = "", expect: Expected = "anything") -> str | None:
    """Point an alias at a verified version, and return the ref that it meant before."""
    return move_aliases(registry, [Move(ref, alias, why, expect)])[0]


def move_aliases(registry: Registry, moves: Sequence[Move]) -> list[str | None]:
    """Make all the moves in one transaction, or none."""
    for move in moves:
        check_alias(move.alias)
    return registry.database.write(lambda connection: [_move(connection, move) for move in moves])


def _move(connection: Connection, move: Move) -> str | None:
    version = resolve(connection, move.ref)
    _check_verified(connection, version)
    number = target_number(connection, version.kind, version.name, move.alias)
    before = format_ref(version.kind, version.name, number) if number else None
    if number != version.number:
        if move.expect not in ("anything", before):
            raise CheckError(
                f"{format_ref(version.kind, version.name, move.alias)} now means {before or 'nothing'}, not "
                f"{move.expect or 'nothing'}: someone else has moved it. It was left alone; look, and try again."
            )
        point_alias(connection, version, move.alias, move.why)
    return before


def delete_alias(registry: Registry, ref: str, alias: str, *, why: str = "") -> str:
    """Remove an alias from the name that `ref` has, and return the ref that it meant."""

    def remove(connection: Connection) -> str:
        found = resolve(connection, ref, gone=True)
        number = target_number(connection, found.kind, found.name, alias)
        if number is None:
            raise InputError(f"{found.kind}/{found.name} has no alias {alias!r}. `tokenmill alias` lists them.")
        version = resolve(connection, format_ref(found.kind, found.name, number), gone=True)
        drop_alias(connection, version, alias, why)
        return version.ref

    return registry.database.write(remove)


def _check_verified(connection: Connection, version: VersionRow) -> None:
    last = load_checks(connection, version.digest, 1, without=[GATE, REPRODUCE])
    if version.kind != MODEL and not (last[0].passed if last else version.verified):  # a model has no checks
        ref, problem = version.ref, "failed its last check" if last else "is not verified"
        raise CheckError(f"{ref} {problem}, so it cannot have an alias. Run `tokenmill verify {ref}` first.")
