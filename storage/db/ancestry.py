"""The outline of a lineage, without the input files that make the full one slow to load."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

from sqlalchemy import Connection, select

from tokenmill.storage.db import schema
from tokenmill.storage.db.artifacts import walk
from tokenmill.storage.db.database import select_in
from tokenmill.storage.db.versions import ref_of
from tokenmill.storage.registry import Registry


@dataclass(frozen=True)
class Ancestor:
    kind: str
    ref: str | None
    parents: list[str]


def nearest_ancestors(registry: Registry, digests: Iterable[str], limit: int) -> dict[str, Ancestor]:
    """Return these artifacts and what they were made from, by digest, the nearest first."""
    artifacts, versions, start = schema.artifacts, schema.versions, list(digests)

    def read(connection: Connection) -> dict[str, Ancestor]:
        parents = dict(islice(walk(connection, start, upward=True, parts=False).items(), limit))
        kinds = {row.digest: row.kind for row in select_in(connection, select(artifacts), artifacts.c.digest, parents)}
        named = select_in(connection, select(versions).order_by(versions.c.created_at), versions.c.digest, parents)
        refs = {row.digest: ref_of(row) for row in named}
        return {d: Ancestor(kinds[d], refs.get(d), parents[d]) for d in parents if d in kinds}

    return registry.database.read(read)
