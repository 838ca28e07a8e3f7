"""The first schema: its tables, and the views that users' queries rely on."""

import secrets
from typing import Any

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, Text

revision = "0001"
down_revision = None

# fmt: off
# table: (key columns, required columns, optional columns)
TABLES: dict[str, tuple[dict[str, Any], dict[str, Any], dict[str, Any]]] = {
    "identity": ({"id": Text}, {}, {}),
    "runs": (
        {"id": Text},
        {"flow": Text, "status": Text, "settings": Text, "packages": Text, "user_name": Text, "host": Text,
         "folder": Text, "started_at": Text},
        {"name": Text, "ended_at": Text, "result": Text, "message": Text, "prefect_run_id": Text, "prefect_url": Text,
         "heartbeat": Double, "lease": Text},
    ),
    "settings": ({"run": Text, "position": Integer}, {"name": Text, "value": Text}, {}),
    "inputs": (
        {"run": Text, "position": Integer}, {"location": Text, "sha256": Text, "size": BigInteger, "domain": Text}, {},
    ),
    "counts": (
        {"run": Text, "sha256": Text},
        {"records_read": BigInteger, "records_written": BigInteger, "records_dropped": BigInteger, "dropped": Text,
         "repaired": Text},
        {},
    ),
    "steps": (
        {"run": Text, "position": Integer},
        {"name": Text, "key": Text, "kind": Text, "reused": Boolean, "finished_at": Text},
        {"digest": Text},
    ),
    "results": ({"key": Text}, {"kind": Text, "details": Text}, {"digest": Text}),
    "artifacts": (
        {"digest": Text}, {"kind": Text, "size": BigInteger, "state": Text, "run": Text, "created_at": Text}, {},
    ),
    "files": ({"digest": Text, "name": Text}, {"sha256": Text, "size": BigInteger}, {}),
    "parents": ({"digest": Text, "parent": Text}, {}, {}),
    "versions": (
        {"name": Text, "kind": Text, "number": Integer},
        {"digest": Text, "details": Text, "verified": Boolean, "state": Text, "run": Text, "created_at": Text,
         "created_by": Text},
        {},
    ),
    "run_versions": (
        {"run": Text, "position": Integer},
        {"role": Text, "given": Text, "kind": Text, "name": Text, "number": Integer, "digest": Text},
        {},
    ),
    "checks": (
        {"run": Text, "position": Integer},
        {"digest": Text, "name": Text, "passed": Boolean, "detail": Text, "checked_at": Text},
        {},
    ),
    "aliases": ({"name": Text, "kind": Text, "alias": Text}, {"number": Integer}, {}),
    "events": (
        {"number": Integer},
        {"action": Text, "kind": Text, "name": Text, "version": Integer, "digest": Text, "who": Text,
         "happened_at": Text, "why": Text, "detail": Text, "hash": Text},
        {},
    ),
    "known_hashes": ({"location_hash": Text}, {"tag": Text, "sha256": Text}, {}),
}

INDEXES = [
    ("runs", "started_at"), ("runs", "status", "started_at"), ("runs", "name", "started_at"),
    ("runs", "flow", "started_at"), ("inputs", "sha256"), ("steps", "digest"), ("results", "digest"),
    ("files", "sha256"), ("parents", "parent"), ("versions", "digest"), ("versions", "created_at"),
    ("versions", "kind", "created_at"), ("versions", "run"), ("checks", "digest", "checked_at"),
    ("events", "name", "kind"), ("events", "digest"),
]
# fmt: on

# Braces mark what each database spells its own way.
VIEWS = {
    "runs": """
        SELECT id AS run, flow, name, status, user_name, host, started_at, ended_at, {duration} AS seconds, message,
               prefect_run_id, prefect_url
        FROM tm_runs""",
    "settings": "SELECT run, name, value FROM tm_settings",
    "packages": "SELECT r.id AS run, p.key AS name, p.value AS version FROM tm_runs r, {each}(r.packages{json}) p",
    "inputs": """
        SELECT i.run, i.location, i.sha256, i.size, i.domain, c.records_read, c.records_written, c.records_dropped
        FROM tm_inputs i LEFT JOIN tm_counts c ON c.run = i.run AND c.sha256 = i.sha256""",
    "drops": """
        SELECT c.run, c.sha256, d.key AS reason, CAST(d.value AS BIGINT) AS records
        FROM tm_counts c, {each}(c.dropped{json}) d""",
    "steps": "SELECT run, name, kind, key AS step_key, digest, reused, finished_at FROM tm_steps",
    "artifacts": "SELECT digest, kind, size, state, run, created_at FROM tm_artifacts",
    "files": "SELECT digest, name, sha256, size FROM tm_files",
    "parents": """
        SELECT p.digest, p.parent FROM tm_parents p JOIN tm_artifacts a ON a.digest = p.parent WHERE a.kind <> 'part'
    """,
    "versions": """
        SELECT v.kind || '/' || v.name || '@' || v.number AS ref, v.kind, v.name, v.number, v.digest, a.size,
               v.verified, v.state, v.run, v.created_at, v.created_by, v.details
        FROM tm_versions v JOIN tm_artifacts a ON a.digest = v.digest""",
    "run_versions": "SELECT run, role, given, kind || '/' || name || '@' || number AS ref, digest FROM tm_run_versions",
    "checks": "SELECT run, digest, name, passed, detail, checked_at FROM tm_checks",
    "aliases": """
        SELECT a.kind, a.name, a.alias, a.kind || '/' || a.name || '@' || a.number AS ref, v.digest
        FROM tm_aliases a JOIN tm_versions v ON v.name = a.name AND v.kind = a.kind AND v.number = a.number""",
    "events": """
        SELECT number, action, CASE WHEN name = '' THEN kind ELSE kind || '/' || name || '@' || version END AS ref,
               {alias} AS alias, digest, who, happened_at, why, hash
        FROM tm_events""",
}

DIALECTS = {
    "sqlite": {
        "each": "json_each",
        "json": "",
        "alias": "json_extract(detail, '$.alias')",
        "duration": "round((julianday(ended_at) - julianday(started_at)) * 86400, 3)",
    },
    "postgresql": {
        "each": "json_each_text",
        "json": "::json",
        "alias": "detail::json ->> 'alias'",
        "duration": "date_part('epoch', ended_at::timestamptz - started_at::timestamptz)",
    },
}


def upgrade() -> None:
    for table, (key, required, optional) in TABLES.items():
        op.create_table(
            f"tm_{table}",
            *(Column(name, kind, primary_key=True, autoincrement=False) for name, kind in key.items()),
            *(Column(name, kind, nullable=False) for name, kind in required.items()),
            *(Column(name, kind) for name, kind in optional.items()),
            sqlite_with_rowid=table not in ("settings", "inputs", "counts", "files", "parents"),
        )
    for table, *columns in INDEXES:
        op.create_index("_".join([f"tm_{table}", "by", *columns]), f"tm_{table}", columns)
    connection = op.get_bind()
    for view, query in VIEWS.items():
        connection.exec_driver_sql(f"CREATE VIEW {view} AS {query.format(**DIALECTS[connection.dialect.name])}")
    connection.exec_driver_sql(f"INSERT INTO tm_identity (id) VALUES ('{secrets.token_hex(8)}')")
