"""Removing versions, and collecting garbage.

Rows change first and files go afterwards, so a crash in between leaves only garbage for the next collection. Only where
the disk is too full for that do the files go first; a crash then leaves rows of garbage, which the next one removes.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from tokenmill.errors import InputError
from tokenmill.failures import is_out_of_space, lost_registry
from tokenmill.storage.db.aliases import load_aliases
from tokenmill.storage.db.artifacts import all_states, end_artifacts, hashes_in, held_among, walk, with_state
from tokenmill.storage.db.database import Connection, batches, confirm_lock
from tokenmill.storage.db.runs import count_runs, live_runs, made_by, notice_crashes
from tokenmill.storage.db.schema import VersionRow
from tokenmill.storage.db.takedowns import kept_for_takedowns, load_takedowns
from tokenmill.storage.db.versions import end_version, published, resolve, touched_by, version_rows, versions_of
from tokenmill.storage.registry import Registry
from tokenmill.storage.store.base import Store, folder_key, object_key

T = TypeVar("T")

_DELETIONS_PER_LOCK = 200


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
        doomed = {row.ref: row for row in (resolve(connection, ref) for ref in refs)}
        for version in doomed.values():
            if reason := _why_needed(connection, version, doomed):
                raise InputError(f"{version.ref} cannot be removed: {reason}.")
        for version in doomed.values() if apply else ():
            end_version(connection, version, "remove", why)
        return list(doomed)

    return _transact(registry, remove, apply=apply)


def remove_old_versions(
    registry: Registry, names: Sequence[str], keep: int, *, why: str = "", apply: bool
) -> tuple[list[str], dict[str, str]]:
    """Take out all but the newest `keep` versions of each name. Return their refs, and why any others had to stay."""

    def remove(connection: Connection) -> tuple[list[str], dict[str, str]]:
        doomed = {row.ref: row for name in names for row in _newest_first(connection, name)[keep:][::-1]}
        needed: dict[str, str] = {}
        # One that stays needs its own lineage in turn.
        while found := {ref: reason for ref, row in doomed.items() if (reason := _why_needed(connection, row, doomed))}:
            needed |= found
            doomed = {ref: row for ref, row in doomed.items() if ref not in found}
        for version in doomed.values() if apply else ():
            end_version(connection, version, "remove", why)
        return list(doomed), needed

    return _transact(registry, remove, apply=apply)


def _transact(registry: Registry, work: Callable[[Connection], T], *, apply: bool) -> T:
    if not apply:
        return registry.database.read(work)
    with registry.database.using_reserve():
        return registry.database.write(work)


def _newest_first(connection: Connection, name: str) -> list[VersionRow]:
    latest = resolve(connection, name)
    if name not in (latest.name, f"{latest.kind}/{latest.name}"):
        raise InputError(f"--keep takes a name, and {name} is one version. Write {latest.kind}/{latest.name}.")
    rows = version_rows(connection, kind=latest.kind, name=latest.name, state="stored")
    return sorted(rows, key=lambda row: -row.number)


def _why_needed(connection: Connection, version: VersionRow, doomed: Collection[str]) -> str | None:
    if aliases := [each.alias for each in load_aliases(connection, version)]:
        return f"it is {aliases[0]}. Move that alias, or drop it: tokenmill alias {version.ref} {aliases[0]} --delete"
    if run := touched_by(connection, live_runs(connection)).get(version.digest):
        return f"run {run} is using it. Wait for that to end"
    family = versions_of(connection, walk(connection, [version.digest], upward=False), state="stored")
    others = [row for row in family if row.ref not in doomed]
    if others and all(row.digest != version.digest for row in others):
        listed = ", ".join(sorted(row.ref for row in others)[:10])
        return f"it is in the lineage of {listed}. Remove those first, or in the same command"
    return None


def collect_garbage(registry: Registry, *, apply: bool) -> Collected:
    """Drop the artifacts that nothing needs, and delete the files that no other artifact holds."""
    refuse_if_emptied(registry)
    notice_crashes(registry.database)
    store, sharing = registry.store, other_registries(registry)
    gone: dict[str, int] = {}

    def mark(connection: Connection, *, files_first: bool = False) -> tuple[int, set[str], str | None]:
        stored = {digest for digest, state in all_states(connection).items() if state == "stored"}
        kept = stored & _needed(connection)
        hashes, waiting = hashes_in(connection, kept), sharing or _why_wait(connection)
        if files_first and not waiting:
            gone.update(_objects_other_than(store, hashes))
            _delete(connection, store, [*store.folders() - set(map(folder_key, kept)), *gone])
            store.sweep(other_hosts=True)
        if apply:
            end_artifacts(connection, stored - kept, "removed")
        return len(stored - kept), hashes, waiting

    if not apply:
        artifacts, kept, waiting = registry.database.read(mark)
    else:
        with registry.database.using_reserve():
            try:
                artifacts, kept, waiting = registry.database.write(mark)
            except OSError as error:
                if not is_out_of_space(error):
                    raise
                artifacts, kept, waiting = registry.database.write(mark, files_first=True)
    loose = _objects_other_than(store, kept)
    if apply and not waiting:
        waiting = _sweep(registry, loose)
    return Collected(artifacts, len(loose | gone), sum((loose | gone).values()), waiting)


def refuse_if_emptied(registry: Registry) -> None:
    """To a registry that has lost its rows, every file would look like garbage."""

    def is_empty(connection: Connection) -> bool:
        return not (count_runs(connection) or load_takedowns(connection))

    read = registry.database.read
    if read(is_empty) and registry.store.objects() and read(is_empty):  # again, since a first run may have just begun
        raise lost_registry(registry.database.location, "has no record of any run", registry.store.location(""))


def _objects_other_than(store: Store, hashes: Collection[str]) -> dict[str, int]:
    return {key: size for key, size in store.objects().items() if _last(key) not in hashes}


def _delete(connection: Connection, store: Store, keys: Iterable[str]) -> None:
    for key in keys:
        confirm_lock(connection)
        store.delete(key)


def _needed(connection: Connection) -> set[str]:
    """Versions, what live runs have touched, the lineage of both, and the records of takedowns.

    Also every step of a run whose versions all remain, so that running it again still has nothing to do.
    """
    live, publications = live_runs(connection), published(connection)
    remaining = {row.ref: row.digest for row in version_rows(connection, state="stored")}
    current = {run for run, _ in publications} - {run for run, ref in publications if ref not in remaining}
    roots = {*remaining.values(), *touched_by(connection, live), *made_by(connection, [*live, *current])}
    return {*walk(connection, roots, upward=True), *kept_for_takedowns(connection)}


def _why_wait(connection: Connection) -> str | None:
    """A worker stores a file before its run records it, so while a run is live no file is known to be garbage."""
    live = live_runs(connection)
    return f"run {live[0]} is live, and may be storing the same files. Try again when it has ended" if live else None


def other_registries(registry: Registry) -> str | None:
    others = [key for key in registry.store.listing("registries") if _last(key) != registry.database.id]
    if not others:
        return None
    marker = registry.store.location(others[0])
    return (
        "another registry keeps files in this store, and they look like garbage from here. If that registry was lost, "
        f"restore it. Only if none of its versions is wanted, or all were pushed to this one, delete {marker}"
    )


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
        needed = set(map(object_key, held_among(connection, names)))
        needed.update(map(folder_key, with_state(connection, [f"sha256:{name}" for name in names], "stored")))
        _delete(connection, store, [key for key in keys if key not in needed])
        if not keys:
            store.sweep(other_hosts=True)
        return None

    for batch in [*batches([*store.folders(), *objects], _DELETIONS_PER_LOCK), []]:
        if waiting := registry.database.write(delete_batch, batch):
            return waiting
    return None


def sweep_loose_files(registry: Registry) -> str | None:
    """Delete what no artifact holds, in a store that no other registry uses. Return why that had to stop, if it did."""
    return _sweep(registry, registry.store.objects())
