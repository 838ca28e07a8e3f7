"""Artifacts in the registry: their files and their parents.

These rows outlive the files. An artifact that was collected or purged keeps them, in another state, as a tombstone.
"""

from collections import defaultdict
from collections.abc import Iterable

from sqlalchemy import Connection, select, update

from tokenmill.storage.db import schema
from tokenmill.storage.db.database import insert, select_in
from tokenmill.storage.db.values import now
from tokenmill.storage.records import PART, Artifact, StoredFile


def save_artifact(connection: Connection, artifact: Artifact, kind: str, run: str, parents: Iterable[str] = ()) -> None:
    """Record an artifact whose files are in the store."""
    table, digest = schema.artifacts, artifact.digest
    known = connection.execute(select(table.c.kind, table.c.state).where(table.c.digest == digest)).first()
    if known is None:
        insert(connection, table, [(digest, kind, artifact.size, "stored", run, now())])
        insert(connection, schema.files, [(digest, file.name, file.sha256, file.size) for file in artifact.files])
    elif known.state != "stored" or (known.kind != kind and kind != PART):
        changes = {"state": "stored", "kind": known.kind if kind == PART else kind}
        connection.execute(update(table).where(table.c.digest == digest).values(changes))
    insert(connection, schema.parents, [(digest, parent) for parent in parents if parent != digest])


def load_artifacts(connection: Connection, digests: Iterable[str]) -> dict[str, Artifact]:
    files: dict[str, list[StoredFile]] = {digest: [] for digest in digests}
    for row in select_in(connection, select(schema.files), schema.files.c.digest, files):
        files[row.digest].append(StoredFile(row.name, row.sha256, row.size))
    return {
        digest: Artifact(digest, tuple(sorted(found, key=lambda file: file.name))) for digest, found in files.items()
    }


def stored_among(connection: Connection, digests: Iterable[str]) -> set[str]:
    query = select(schema.artifacts.c.digest).where(schema.artifacts.c.state == "stored")
    return {row.digest for row in select_in(connection, query, schema.artifacts.c.digest, digests)}


def walk(connection: Connection, start: Iterable[str], *, upward: bool, parts: bool = True) -> dict[str, list[str]]:
    """Return the parents (or children) of every artifact that can be reached from `start`, and of those themselves.

    Equal content can be made in two ways, so there may be cycles.
    """
    near, far = schema.parents.c.digest, schema.parents.c.parent
    if not upward:
        near, far = far, near
    query = select(near.label("near"), far.label("far")).join(schema.artifacts, schema.artifacts.c.digest == far)
    if not parts:
        query = query.where(schema.artifacts.c.kind != PART)
    edges: dict[str, list[str]] = {}
    frontier = set(start)
    while frontier:
        found = defaultdict(list)
        for row in select_in(connection, query, near, frontier):
            found[row.near].append(row.far)
        edges.update({digest: sorted(found[digest]) for digest in sorted(frontier)})
        frontier = {target for targets in found.values() for target in targets if target not in edges}
    return edges
