"""Artifacts in the registry: their files and their parents.

These rows outlive the files. An artifact that was collected or purged keeps them, in another state, as a tombstone.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from sqlalchemy import Connection, delete, select, update

from tokenmill.storage.db import schema
from tokenmill.storage.db.database import batches, change, insert, rows_in, rows_of, select_in
from tokenmill.storage.db.values import now
from tokenmill.storage.records import PART, Artifact, State, StoredFile


def save_artifact(
    connection: Connection, artifact: Artifact, kind: str, run: str, parents: Iterable[str] = (), state: str = "stored"
) -> None:
    """Record an artifact whose files are in the store, unless its state is external."""
    save_artifacts(connection, [(artifact, kind, parents)], run, state)


def save_artifacts(
    connection: Connection, made: Sequence[tuple[Artifact, str, Iterable[str]]], run: str, state: str = "stored"
) -> None:
    """Do the same for many, each with its kind and its parents."""
    table, moment = schema.artifacts, now()
    rows = rows_in(connection, table.c.digest, {artifact.digest for artifact, *_ in made})
    known, new = {row.digest: (row.kind, row.state) for row in rows}, {}
    for artifact, kind, _ in made:
        if (before := known.get(artifact.digest)) is None:
            new[artifact.digest] = artifact, kind
        elif before != (after := (before[0] if kind == PART else kind, state)):
            change(connection, table, {"kind": after[0], "state": state}, digest=artifact.digest)
    insert(connection, table, [(digest, kind, a.size, state, run, moment) for digest, (a, kind) in new.items()])
    files = ((digest, f.name, f.sha256, f.size) for digest, (artifact, _) in new.items() for f in artifact.files)
    insert(connection, schema.files, files)
    edges = ((a.digest, parent) for a, _, parents in made for parent in parents if parent != a.digest)
    insert(connection, schema.parents, edges)


def load_artifacts(connection: Connection, digests: Iterable[str]) -> dict[str, Artifact]:
    files: dict[str, list[StoredFile]] = {digest: [] for digest in digests}
    for row in rows_in(connection, schema.files.c.digest, files):
        files[row.digest].append(StoredFile(row.name, row.sha256, row.size))
    return {digest: Artifact(digest, tuple(found)) for digest, found in files.items()}


def all_states(connection: Connection) -> dict[str, State]:
    return {row.digest: row.state for row in rows_of(connection, schema.artifacts)}


def all_edges(connection: Connection) -> set[tuple[str, str]]:
    return {(row.digest, row.parent) for row in rows_of(connection, schema.parents)}


def with_state(connection: Connection, digests: Iterable[str], state: str) -> set[str]:
    return {row.digest for row in rows_in(connection, schema.artifacts.c.digest, digests, state=state)}


def kinds_of(connection: Connection, digests: Iterable[str], **equal: str) -> dict[str, str]:
    """Return the artifacts' kinds by digest, oldest first."""
    rows = rows_in(connection, schema.artifacts.c.digest, digests, **equal)
    return {row.digest: row.kind for row in sorted(rows, key=lambda row: row.created_at)}


def hashes_in(connection: Connection, digests: Iterable[str]) -> set[str]:
    return {row.sha256 for row in select_in(connection, select(schema.files.c.sha256), schema.files.c.digest, digests)}


def held_among(connection: Connection, hashes: Iterable[str]) -> set[str]:
    """Return those files' hashes that a stored artifact has."""
    files, artifacts = schema.files.c, schema.artifacts.c
    query = select(files.sha256).where(artifacts.digest == files.digest, artifacts.state == "stored").distinct()
    return {row.sha256 for row in select_in(connection, query, files.sha256, hashes)}


def end_artifacts(connection: Connection, digests: Iterable[str], state: State) -> None:
    """Make tombstones of artifacts, and forget the steps that gave them."""
    for batch in batches(digests):
        connection.execute(update(schema.artifacts).where(schema.artifacts.c.digest.in_(batch)).values(state=state))
        connection.execute(delete(schema.results).where(schema.results.c.digest.in_(batch)))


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
