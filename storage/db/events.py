"""The hash chain of changes. Each event's hash covers the one before, so none can be edited or dropped unnoticed."""

import hashlib
import json
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, Row, select

from tokenmill.errors import InputError
from tokenmill.io.files import JsonObject
from tokenmill.io.hashing import fingerprint
from tokenmill.storage.db import schema
from tokenmill.storage.db.database import given, insert, rows_of
from tokenmill.storage.db.schema import VersionRow
from tokenmill.storage.db.values import as_json, as_redacted, current_user, now
from tokenmill.storage.records import Event
from tokenmill.storage.refs import format_ref

GENESIS = "0" * 64
MAX_NOTE_LENGTH = 10_000

EventRow = Row[Any]
"""An event as it lies, which the audit must read even when it is no longer well formed."""


def event_hash(previous: str, fields: Sequence[Any]) -> str:
    """`fields` are the event's columns, in order, without its own hash."""
    return fingerprint([previous, *fields])


def append_event(connection: Connection, action: str, version: VersionRow, why: str, **detail: Any) -> None:
    """Call this in the transaction that makes the change."""
    _append(connection, action, (version.kind, version.name, version.number, version.digest), why, detail)


def append_unnamed(connection: Connection, action: str, kind: str, digest: str, why: str, **detail: Any) -> EventRow:
    """Record a change to what has no name: an intermediate, or a takedown."""
    number = _append(connection, action, (kind, "", 0, digest), why, detail)
    return rows_of(connection, schema.events, number=number)[0]


def _append(connection: Connection, action: str, subject: Sequence[Any], why: str, detail: JsonObject) -> int:
    if len(why) > MAX_NOTE_LENGTH:
        raise InputError(f"The note has {len(why):,} characters. Shorten it to {MAX_NOTE_LENGTH:,}.")
    table = schema.events
    last = connection.execute(select(table.c.number, table.c.hash).order_by(table.c.number.desc()).limit(1)).first()
    number, previous = last or (0, GENESIS)
    fields = (number + 1, action, *subject, current_user(), now(), as_redacted(why), as_json(detail))
    insert(connection, table, [(*fields, event_hash(previous, fields))])
    return int(number) + 1


def seal(connection: Connection, version: VersionRow, inputs: int | None = None) -> JsonObject:
    """Hash what the registry says of a version's origin: its own row, its run's settings, and that run's inputs.

    A run may read more files after it has published, so the seal says how many it covers.
    """
    runs, read = schema.runs.c, schema.inputs.c
    columns = (runs.flow, runs.settings, runs.packages, runs.user_name, runs.started_at)
    run = connection.execute(select(*columns).where(runs.id == version.run)).first()
    own = [version.details, version.verified, version.run, version.created_at, version.created_by]
    query = select(read.sha256 + read.domain + "\n" + read.location).where(read.run == version.run)
    rows = connection.execute(query.order_by(read.position).limit(inputs)).scalars().all()
    listed = hashlib.sha256("\0".join(rows).encode()).hexdigest()
    return {"inputs": len(rows), "seal": fingerprint([own, list(run or ()), listed])}


def event_rows(connection: Connection, /, **equal: str | None) -> list[EventRow]:
    """Oldest first."""
    return rows_of(connection, schema.events, **given(**equal))


def as_event(row: EventRow) -> Event:
    ref = format_ref(row.kind, row.name, row.version) if row.name else row.kind
    moment = datetime.fromisoformat(row.happened_at)
    return Event(row.number, row.action, ref, row.digest, row.who, moment, row.why, json.loads(row.detail), row.hash)
