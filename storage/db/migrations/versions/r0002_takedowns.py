"""Takedowns: what each keeps out, what it erased, and the runs that it took documents from.

The first schema recorded a purge as events alone. Each becomes a takedown that names no document, and the chain of
events stays as it is.
"""

from itertools import groupby

from alembic import op
from sqlalchemy import BigInteger, Column, Integer, Text, text

revision = "0002"
down_revision = "0001"

VIEWS = {
    "takedowns": "SELECT number, state, digest, documents, who, happened_at, why FROM tm_takedowns",
    "run_takedowns": "SELECT run, number, digest, documents FROM tm_run_takedowns",
}

# An alias goes in the midst of a purge. A version that was pulled as a tombstone was purged elsewhere.
_EVENTS = """
    SELECT action, digest, who, happened_at, why FROM tm_events
    WHERE action <> 'unalias' AND why NOT LIKE 'already purged when pulled from %' ORDER BY number"""
_TAKEDOWN = "INSERT INTO tm_takedowns VALUES (:number, 'standing', :who, :at, :why, NULL, NULL)"
_ERASURE = "INSERT INTO tm_erasures VALUES (:digest, '[]', :number, NULL)"


def upgrade() -> None:
    op.create_table(
        "tm_takedowns",
        Column("number", Integer, primary_key=True, autoincrement=False),
        *(Column(name, Text, nullable=False) for name in ("state", "who", "happened_at", "why")),
        Column("digest", Text),
        Column("documents", BigInteger),
    )
    op.create_table(
        "tm_erasures",
        Column("digest", Text, primary_key=True),
        Column("files", Text, nullable=False),
        Column("takedown", Integer),
        Column("trace", Text),
    )
    op.create_index("tm_erasures_by_takedown", "tm_erasures", ["takedown"])
    op.create_table(
        "tm_run_takedowns",
        Column("run", Text, primary_key=True),
        Column("digest", Text, primary_key=True),
        Column("number", Integer, nullable=False),
        Column("documents", BigInteger, nullable=False),
    )
    connection = op.get_bind()
    for view, query in VIEWS.items():
        connection.exec_driver_sql(f"CREATE VIEW {view} AS {query}")

    events = connection.execute(text(_EVENTS)).all()
    stretches = groupby(events, lambda event: event.action in ("purge", "erase") and (event.who, event.why))
    erased: dict[str, int] = {}
    for number, purge in enumerate((list(stretch) for is_purge, stretch in stretches if is_purge), 1):
        first = purge[0]
        connection.execute(
            text(_TAKEDOWN), {"number": number, "who": first.who, "at": first.happened_at, "why": first.why}
        )
        erased |= {event.digest: number for event in purge}
    if erased:
        connection.execute(text(_ERASURE), [{"digest": digest, "number": n} for digest, n in erased.items()])
