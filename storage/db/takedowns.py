"""Takedowns in the registry. Their documents' hashes are a file in the store, which an event of the chain names."""

from datetime import datetime

from sqlalchemy import Connection

from tokenmill.storage.db import schema
from tokenmill.storage.db.database import rows_of
from tokenmill.storage.records import AppliedTakedown, Takedown


def load_takedowns(connection: Connection) -> list[Takedown]:
    """Oldest first."""
    return [
        Takedown(
            row.number, row.state, row.digest, row.documents, row.who, datetime.fromisoformat(row.happened_at), row.why
        )
        for row in rows_of(connection, schema.takedowns)
    ]


def applied_to(connection: Connection, run: str) -> list[AppliedTakedown]:
    rows = sorted(rows_of(connection, schema.run_takedowns, run=run), key=lambda row: row.number)
    return [AppliedTakedown(row.number, row.digest, row.documents) for row in rows]
