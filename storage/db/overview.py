"""The stored versions at a glance, in a few statements however many there are."""

import json
from collections import defaultdict
from collections.abc import Collection

from sqlalchemy import Connection, case, func, select

from tokenmill.storage.db import schema
from tokenmill.storage.db.aliases import load_aliases
from tokenmill.storage.records import Listed
from tokenmill.storage.refs import format_ref

_versions, _checks = schema.versions.c, schema.checks.c


def last_change(connection: Connection) -> tuple[int, int]:
    """Return two numbers of which one grows whenever `list_stored` would change."""
    events = connection.scalar(select(func.max(schema.events.c.number)))
    return events or 0, connection.scalar(select(func.count()).select_from(schema.checks)) or 0


def list_stored(connection: Connection, apart: Collection[str]) -> list[Listed]:
    """Newest first. Each has the latest outcome of each check named in `apart`, and under "" the latest of the rest."""
    aliases, checks = defaultdict(list), _latest_checks(connection, apart)
    for alias in load_aliases(connection):
        aliases[alias.ref].append(alias.alias)
    query = (
        select(schema.versions, schema.artifacts.c.size, schema.runs.c.prefect_run_id)
        .join(schema.artifacts, schema.artifacts.c.digest == _versions.digest)
        .outerjoin(schema.runs, schema.runs.c.id == _versions.run)
        .where(_versions.state == "stored")
        .order_by(_versions.created_at.desc(), _versions.number.desc())
    )
    rows = connection.execute(query).all()
    details = [json.loads(row.details) for row in rows]
    tokenizers = _tokenizers(
        connection, {row.digest: each.get("tokenizer") for row, each in zip(rows, details, strict=True)}
    )
    return [
        Listed(
            kind=row.kind,
            name=row.name,
            number=row.number,
            aliases=aliases[format_ref(row.kind, row.name, row.number)],
            tokenizers=[] if row.kind == "tokenizer" else tokenizers[row.digest],
            size=row.size,
            details=each,
            checks=checks[row.digest],
            run=row.run,
            prefect_run_id=row.prefect_run_id,
            created_at=row.created_at,
        )
        for row, each in zip(rows, details, strict=True)
    ]


def _latest_checks(connection: Connection, apart: Collection[str]) -> dict[str, dict[str, bool]]:
    group = case((_checks.name.in_(apart), _checks.name), else_="").label("name")
    named = select(_checks.digest, group, _checks.passed, _checks.checked_at).subquery()
    age = func.row_number().over(partition_by=(named.c.digest, named.c.name), order_by=named.c.checked_at.desc())
    ranked = select(named, age.label("age")).subquery()
    found: dict[str, dict[str, bool]] = defaultdict(dict)
    for row in connection.execute(select(ranked).where(ranked.c.age == 1)):
        found[row.digest][row.name] = row.passed
    return found


def _tokenizers(connection: Connection, own: dict[str, object]) -> dict[str, list[str]]:
    """Name the tokenizer that each digest's details give, or else those of what it was made from."""
    query = select(_versions.digest, _versions.name, _versions.number).filter_by(kind="tokenizer")
    ordered = connection.execute(query.order_by(_versions.state == "stored", _versions.created_at))
    refs = {row.digest: f"{row.name}@{row.number}" for row in ordered}
    parents = defaultdict(list)
    for digest, parent in connection.execute(
        select(schema.parents).where(schema.parents.c.digest.in_(select(_versions.digest)))
    ):
        parents[digest].append(parent)

    def find(digest: str) -> set[str]:
        if isinstance(tokenizer := own.get(digest), str) or digest in refs:
            key = tokenizer if isinstance(tokenizer, str) else digest
            return {refs.get(key, key[:19])}
        return {ref for parent in parents[digest] for ref in find(parent)}

    return {digest: sorted(find(digest)) for digest in own}
