"""Removing versions, collecting garbage, and erasing files for a takedown.

Rows change first and files go afterwards, so a crash in between leaves only garbage for the next collection.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, Row, delete, func, select, update

from tokenmill.errors import InputError
from tokenmill.storage.db import schema
from tokenmill.storage.db.artifacts import stored_among, walk
from tokenmill.storage.db.database import batches, select_in
from tokenmill.storage.db.events import append_erasure, append_event
from tokenmill.storage.db.runs import live_runs, mark_crashed
from tokenmill.storage.db.versions import named, ref_of, resolve
from tokenmill.storage.registry import Registry
from tokenmill.storage.store.base import folder_key, object_key
from tokenmill.storage.upkeep.aliases import drop_alias

_DELETIONS_PER_LOCK = 200

_versions, _artifacts, _files = schema.versions.c, schema.artifacts.c, schema.files.c


@dataclass(frozen=True)
class Collected:
    """What `gc` takes, or would take. `waiting` says why the files have to stay for now."""

    artifacts: int
    files: int
    bytes: int
    waiting: str | None


def remove_versions(registry: Registry, refs: Sequence[str], *, why: str = "", apply: bool) -> list[str]:
    """Take versions out of the registry, all or none, and return their full refs. Their files are left to `gc`."""

    def remove(connection: Connection) -> list[str]:
        doomed = {ref_of(row): row for row in (resolve(connection, ref) for ref in refs)}
        for version in doomed.values():
            if reason := _why_needed(connection, version, doomed):
                raise InputError(f"{ref_of(version)} cannot be removed: {reason}.")
        for version in doomed.values() if apply else ():
            _end_version(connection, version, "remove", why)
        return list(doomed)

    return (registry.database.write if apply else registry.database.read)(remove)


def _why_needed(connection: Connection, version: Row[Any], doomed: Collection[str]) -> str | None:
    if aliases := _aliases_of(connection, version):
        return (
            f"it is {aliases[0]}. Move that alias, or drop it: tokenmill alias {ref_of(version)} {aliases[0]} --delete"
        )
    links = schema.run_versions.c
    using = select(links.run).where(links.digest == version.digest, links.run.in_(live_runs(connection)))
    if run := connection.execute(using).scalar():
        return f"run {run} is using it. Wait for that to end"
    family = walk(connection, [version.digest], upward=False)
    rows = select_in(connection, select(schema.versions).where(_versions.state == "stored"), _versions.digest, family)
    others = [row for row in rows if ref_of(row) not in doomed]
    if others and all(row.digest != version.digest for row in others):
        listed = ", ".join(sorted(map(ref_of, others))[:10])
        return f"it is in the lineage of {listed}. Remove those first, or in the same command"
    return None


def _aliases_of(connection: Connection, version: Row[Any]) -> list[str]:
    table = schema.aliases.c
    query = select(table.alias).where(table.name == version.name, table.kind == version.kind)
    return list(connection.execute(query.where(table.number == version.number)).scalars())


def _end_version(connection: Connection, version: Row[Any], action: str, why: str) -> None:
    for alias in _aliases_of(connection, version):
        drop_alias(connection, version, alias, why)
    this = named(version.kind, version.name, version.number)
    connection.execute(update(schema.versions).where(this).values(state=f"{action}d"))
    append_event(connection, action, version, why)


def collect_garbage(registry: Registry, *, apply: bool) -> Collected:
    """Drop the artifacts that nothing needs, and delete the files that no other artifact holds."""
    mark_crashed(registry.database)

    def mark(connection: Connection) -> tuple[int, set[str], str | None]:
        stored = set(connection.execute(select(_artifacts.digest).where(_artifacts.state == "stored")).scalars())
        kept = stored & _needed(connection)
        if apply:
            _end_artifacts(connection, stored - kept, "removed")
        hashes = {row.sha256 for row in select_in(connection, select(_files.sha256), _files.digest, kept)}
        return len(stored - kept), hashes, _why_wait(connection)

    sharing = _other_registries(registry)
    artifacts, kept, waiting = (registry.database.write if apply else registry.database.read)(mark)
    loose = {key: size for key, size in registry.store.objects().items() if _last(key) not in kept}
    waiting = sharing or waiting
    if apply and not waiting:
        waiting = _sweep(registry, loose)
    return Collected(artifacts, len(loose), sum(loose.values()), waiting)


def _needed(connection: Connection) -> set[str]:
    """Versions, what live runs have touched, and the lineage of both.

    Also every step of a run whose versions all remain, so that running it again still has nothing to do.
    """
    links, steps = schema.run_versions.c, schema.steps.c
    live = live_runs(connection)
    remaining = {
        ref_of(row): row.digest for row in connection.execute(select(schema.versions)) if row.state == "stored"
    }
    succeeded = select(schema.runs.c.id).where(schema.runs.c.status == "succeeded")
    published = connection.execute(
        select(schema.run_versions).where(links.role != "used", links.run.in_(succeeded))
    ).all()
    current = {row.run for row in published} - {row.run for row in published if ref_of(row) not in remaining}
    roots = set(remaining.values())
    roots.update(row.digest for row in select_in(connection, select(links.digest), links.run, live))
    made = select(steps.digest).where(steps.digest.is_not(None)).distinct()
    roots.update(row.digest for row in select_in(connection, made, steps.run, [*live, *current]))
    return set(walk(connection, roots, upward=True))


def _end_artifacts(connection: Connection, digests: Iterable[str], state: str) -> None:
    for batch in batches(digests):
        connection.execute(update(schema.artifacts).where(_artifacts.digest.in_(batch)).values(state=state))
        connection.execute(delete(schema.results).where(schema.results.c.digest.in_(batch)))


def _why_wait(connection: Connection) -> str | None:
    """A worker stores a file before its run records it, so while a run is live no file is known to be garbage."""
    live = live_runs(connection)
    return f"run {live[0]} is live, and may be storing the same files. Try again when it has ended" if live else None


def _other_registries(registry: Registry) -> str | None:
    others = [key for key in registry.store.listing("registries") if _last(key) != registry.database.id]
    if not others:
        return None
    marker = registry.store.location(others[0])
    return f"another registry keeps files in this store. If that one is no longer used, delete {marker}"


def _last(key: str) -> str:
    return key.rpartition("/")[2]


def _sweep(registry: Registry, objects: Iterable[str]) -> str | None:
    """Delete objects and folders that no stored artifact has, or return why that had to stop.

    Each batch is checked and deleted under the write lock, which a run needs in order to start.
    """
    store = registry.store

    def delete_batch(connection: Connection, keys: list[str]) -> str | None:
        if waiting := _why_wait(connection):
            return waiting
        names = [_last(key) for key in keys]
        held = select(_files.sha256).join(schema.artifacts, _artifacts.digest == _files.digest).distinct()
        rows = select_in(connection, held.where(_artifacts.state == "stored"), _files.sha256, names)
        needed = {object_key(row.sha256) for row in rows}
        needed.update(map(folder_key, stored_among(connection, [f"sha256:{name}" for name in names])))
        for key in keys:
            if key not in needed:
                store.delete(key)
        if not keys:
            store.sweep(other_hosts=True)
        return None

    for batch in [*batches([*store.folders(), *objects], _DELETIONS_PER_LOCK), []]:
        if waiting := registry.database.write(lambda connection: delete_batch(connection, batch)):  # noqa: B023
            return waiting
    return None


def count_runs(connection: Connection) -> int:
    return connection.execute(select(func.count()).select_from(schema.runs)).scalar_one()


def erase(registry: Registry, digests: Collection[str], files: Collection[str], *, why: str, runs_seen: int) -> None:
    """Turn artifacts and their versions into tombstones, and delete the files with these hashes.

    `runs_seen` is `count_runs` from before the search that found them: a later run may have stored them elsewhere.
    """

    def mark(connection: Connection) -> None:
        if live_runs(connection) or count_runs(connection) != runs_seen:
            raise InputError(
                "A run is live, or began during the search, and may be storing these documents again. Nothing was "
                "purged. Try again when `tokenmill runs --status running` lists none."
            )
        query = select(schema.versions).where(_versions.state != "purged")
        versions = select_in(connection, query, _versions.digest, digests)
        for version in versions:
            _end_version(connection, version, "purge", why)
        unnamed = set(digests) - {version.digest for version in versions}
        for artifact in select_in(connection, select(schema.artifacts), _artifacts.digest, sorted(unnamed)):
            append_erasure(connection, artifact, why)
        _end_artifacts(connection, digests, "purged")

    registry.database.write(mark)
    for key in [*map(folder_key, digests), *map(object_key, files)]:
        registry.store.delete(key)


def sweep_loose_files(registry: Registry) -> str | None:
    """Delete what no artifact holds, such as the files of a run that crashed before it recorded them."""
    return _other_registries(registry) or _sweep(registry, registry.store.objects())
