"""Today's tables, for building statements. Only the migrations create or change them; users' SQL reads the views.

JSON is kept as text, and times as ISO 8601 text in UTC: both then read, sort and hash the same on each database.
"""

from typing import Any, NamedTuple

from sqlalchemy import BigInteger, Boolean, Column, Dialect, Double, Index, Integer, MetaData, Table, Text
from sqlalchemy.types import TypeDecorator

from tokenmill.storage.db.values import as_redacted, as_text
from tokenmill.storage.records import State
from tokenmill.storage.refs import format_ref

REVISION = "0002"
REVISION_TABLE = "tm_revision"  # not Alembic's usual name, which Prefect may use in the same database

metadata = MetaData()


class UserText(TypeDecorator[str]):
    """Text from outside, which may hold a character that a database refuses."""

    impl = Text
    cache_ok = True
    clean = staticmethod(as_text)

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return None if value is None else self.clean(value)


class Redacted(UserText):
    """A location or a message, which may also hold a password."""

    cache_ok = True
    clean = staticmethod(as_redacted)


class VersionRow(NamedTuple):
    """A version as its table has it. The chain of events hashes these values, so the JSON and the time stay text."""

    name: str
    kind: str
    number: int
    digest: str
    details: str
    verified: bool
    state: State
    run: str
    created_at: str
    created_by: str

    @property
    def ref(self) -> str:
        return format_ref(self.kind, self.name, self.number)


def _table(name: str, key: dict[str, Any], required: dict[str, Any], optional: dict[str, Any] | None = None) -> Table:
    return Table(
        f"tm_{name}",
        metadata,
        *(Column(column, kind, primary_key=True, autoincrement=False) for column, kind in key.items()),
        *(Column(column, kind, nullable=False) for column, kind in required.items()),
        *(Column(column, kind) for column, kind in (optional or {}).items()),
    )


# fmt: off
identity = _table("identity", {"id": Text}, {})
runs = _table(
    "runs", {"id": Text},
    {"flow": Text, "status": Text, "settings": Text, "packages": Text, "user_name": UserText, "host": UserText,
     "folder": UserText, "started_at": Text},
    {"name": UserText, "ended_at": Text, "result": Text, "message": Redacted, "prefect_run_id": Text,
     "prefect_url": Redacted, "heartbeat": Double, "lease": UserText},
)
settings = _table("settings", {"run": Text, "position": Integer}, {"name": UserText, "value": UserText})
inputs = _table(
    "inputs", {"run": Text, "position": Integer},
    {"location": Redacted, "sha256": Text, "size": BigInteger, "domain": UserText},
)
counts = _table(
    "counts", {"run": Text, "sha256": Text},
    {"records_read": BigInteger, "records_written": BigInteger, "records_dropped": BigInteger, "dropped": Text,
     "repaired": Text},
)
steps = _table(
    "steps", {"run": Text, "position": Integer},
    {"name": Redacted, "key": Text, "kind": Text, "reused": Boolean, "finished_at": Text}, {"digest": Text},
)
results = _table("results", {"key": Text}, {"kind": Text, "details": Text}, {"digest": Text})
artifacts = _table(
    "artifacts", {"digest": Text}, {"kind": Text, "size": BigInteger, "state": Text, "run": Text, "created_at": Text},
)
files = _table("files", {"digest": Text, "name": Text}, {"sha256": Text, "size": BigInteger})
parents = _table("parents", {"digest": Text, "parent": Text}, {})
versions = _table(
    "versions", {"name": UserText, "kind": UserText, "number": Integer},
    {"digest": Text, "details": Text, "verified": Boolean, "state": Text, "run": Text, "created_at": Text,
     "created_by": UserText},
)
run_versions = _table(
    "run_versions", {"run": Text, "position": Integer},
    {"role": Text, "given": UserText, "kind": Text, "name": Text, "number": Integer, "digest": Text},
)
checks = _table(
    "checks", {"run": Text, "position": Integer},
    {"digest": Text, "name": UserText, "passed": Boolean, "detail": Text, "checked_at": Text},
)
aliases = _table("aliases", {"name": UserText, "kind": UserText, "alias": UserText}, {"number": Integer})
events = _table(
    "events", {"number": Integer},
    {"action": Text, "kind": UserText, "name": UserText, "version": Integer, "digest": Text, "who": Text,
     "happened_at": Text, "why": Text, "detail": Text, "hash": Text},
)
known_hashes = _table("known_hashes", {"location_hash": Text}, {"tag": UserText, "sha256": Text})
takedowns = _table(
    "takedowns", {"number": Integer}, {"state": Text, "who": Text, "happened_at": Text, "why": Text},
    {"digest": Text, "documents": BigInteger},
)
erasures = _table("erasures", {"digest": Text}, {"files": Text}, {"takedown": Integer, "trace": Text})
run_takedowns = _table("run_takedowns", {"run": Text, "digest": Text}, {"number": Integer, "documents": BigInteger})

for _indexed, *_columns in (
    (runs, "started_at"), (runs, "status", "started_at"), (runs, "name", "started_at"), (runs, "flow", "started_at"),
    (inputs, "sha256"), (steps, "digest"), (results, "digest"), (files, "sha256"), (parents, "parent"),
    (versions, "digest"), (versions, "created_at"), (versions, "kind", "created_at"), (versions, "run"),
    (checks, "digest", "checked_at"), (events, "name", "kind"), (events, "digest"), (erasures, "takedown"),
):
    Index("_".join([_indexed.name, "by", *_columns]), *(_indexed.c[name] for name in _columns))
# fmt: on
