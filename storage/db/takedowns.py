"""Takedowns in the registry. Their documents' hashes are a file in the store, which an event of the chain names."""

import json
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Literal, NamedTuple

from sqlalchemy import Connection, func, select

from tokenmill.storage.db import schema
from tokenmill.storage.db.artifacts import save_artifact
from tokenmill.storage.db.database import change, insert, rows_in, rows_of
from tokenmill.storage.db.events import append_unnamed
from tokenmill.storage.db.values import as_json
from tokenmill.storage.records import TAKEDOWN, AppliedTakedown, Artifact, Takedown

STATE_AFTER = {"takedown": "unfinished", "finish": "standing", "lift": "lifted"}


class Erasure(NamedTuple):
    """An artifact that a takedown erased; with no `takedown`, one of another registry.

    `files` are the hashes of those that held the documents, and `trace` is the digest of what is left of it.
    """

    digest: str
    files: Sequence[str]
    takedown: int | None
    trace: str | None


def load_takedowns(connection: Connection) -> list[Takedown]:
    """Oldest first."""
    return [
        Takedown(
            row.number, row.state, row.digest, row.documents, row.who, datetime.fromisoformat(row.happened_at), row.why
        )
        for row in rows_of(connection, schema.takedowns)
    ]


def add_takedown(connection: Connection, listing: Artifact, documents: int, why: str) -> int:
    """Enter it as unfinished, and return its number."""
    number = int(connection.scalar(select(func.max(schema.takedowns.c.number))) or 0) + 1
    save_artifact(connection, listing, TAKEDOWN, "")
    event = append_unnamed(connection, "takedown", TAKEDOWN, listing.digest, why, takedown=number, documents=documents)
    row = (number, STATE_AFTER["takedown"], event.who, event.happened_at, event.why, listing.digest, documents)
    insert(connection, schema.takedowns, [row])
    return number


def advance(connection: Connection, number: int, action: Literal["takedown", "finish", "lift"], why: str = "") -> None:
    """Record that a takedown has been taken up again, has deleted all that it had to, or has ended."""
    [row] = rows_of(connection, schema.takedowns, number=number)
    if row.state != STATE_AFTER[action]:
        change(connection, schema.takedowns, {"state": STATE_AFTER[action]}, number=number)
        append_unnamed(connection, action, TAKEDOWN, row.digest or "", why, takedown=number, documents=row.documents)


def add_erasures(connection: Connection, erasures: Iterable[Erasure]) -> None:
    rows = (each._replace(files=as_json(sorted(each.files))) for each in erasures)
    insert(connection, schema.erasures, rows, replace=True)


def load_erasures(
    connection: Connection, *, digests: Iterable[str] | None = None, takedowns: Iterable[int] | None = None
) -> dict[str, Erasure]:
    """Return those of some artifacts or of some takedowns, or else all, by digest."""
    table = schema.erasures
    column, values = (table.c.takedown, takedowns) if digests is None else (table.c.digest, digests)
    rows = rows_of(connection, table) if values is None else rows_in(connection, column, values)
    return {row.digest: Erasure(row.digest, json.loads(row.files), row.takedown, row.trace) for row in rows}


def set_applied(connection: Connection, run: str, applied: Iterable[AppliedTakedown]) -> None:
    rows = [(run, each.digest, each.number, each.documents) for each in applied]
    insert(connection, schema.run_takedowns, rows, replace=True)


def applied_to(connection: Connection, run: str) -> list[AppliedTakedown]:
    rows = sorted(rows_of(connection, schema.run_takedowns, run=run), key=lambda row: row.number)
    return [AppliedTakedown(row.number, row.digest, row.documents) for row in rows]


def kept_for_takedowns(connection: Connection) -> set[str]:
    """Return the digests of the lists and the traces. A lifted list stays too, for the runs that it applied to."""
    lists = (takedown.digest for takedown in load_takedowns(connection))
    return set(filter(None, [*lists, *(each.trace for each in load_erasures(connection).values())]))
