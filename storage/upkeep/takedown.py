"""Purging documents, and lifting a takedown.

One transaction enters the takedown as unfinished and makes the tombstones; from then on no run stores the documents.
Then the files go, and a second transaction says so. A purge that dies in between is finished by any later one.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from tokenmill.arrays.documents import is_among
from tokenmill.cleaning.takedowns import LIST_FILE, write_list
from tokenmill.errors import InputError
from tokenmill.storage.db.artifacts import end_artifacts, held_among, kinds_of, save_artifact, with_state
from tokenmill.storage.db.database import Connection
from tokenmill.storage.db.events import append_unnamed
from tokenmill.storage.db.runs import count_runs, live_runs
from tokenmill.storage.db.takedowns import Erasure, add_erasures, add_takedown, advance, load_erasures, load_takedowns
from tokenmill.storage.db.versions import end_version, versions_of
from tokenmill.storage.records import TRACE, Artifact, Takedown
from tokenmill.storage.registry import Registry
from tokenmill.storage.store.base import folder_key, object_key
from tokenmill.storage.upkeep.findings import Findings
from tokenmill.storage.upkeep.removal import other_registries, refuse_if_emptied, sweep_loose_files
from tokenmill.storage.upkeep.requests import Request
from tokenmill.storage.upkeep.search import search
from tokenmill.storage.upkeep.standing import listed_by
from tokenmill.storage.upkeep.traces import Tracer


@dataclass(frozen=True)
class Outcome:
    """`unfinished` says, by number, why a takedown still is. `shared` says why files that no artifact names stayed."""

    takedown: int | None
    finished: list[int]
    unfinished: dict[int, str]
    shared: str | None


def purge(registry: Registry, found: Findings | None, *, why: str = "") -> Outcome:
    """Erase what a search `everywhere` found, and keep it out from now on. Finish every unfinished takedown too."""
    refuse_if_emptied(registry)
    number = enter(registry, found, why) if found and (found.hits or len(found.hashes) or len(found.sources)) else None
    unfinished = [takedown for takedown in registry.takedowns()[::-1] if takedown.state == "unfinished"]
    # A file that was damaged then may have been restored since.
    searched = {t.number: found if found and t.number == number else _search_again(registry, t) for t in unfinished}
    waiting = _delete_files(registry)
    reasons = {number: waiting or _damage(each) for number, each in searched.items() if waiting or each.unreadable}
    finished = [number for number in searched if number not in reasons]
    for each in finished:
        registry.database.write(advance, each, "finish")
    return Outcome(number, finished, reasons, other_registries(registry))


def enter(registry: Registry, found: Findings, why: str, number: int | None = None) -> int:
    """Store the list and the traces, and then record the takedown and its tombstones. `number` is one to add to."""
    store, tracer, doomed = registry.store, Tracer(registry.store), found.doomed()
    store.claim(registry.database.id)
    traces = {digest: trace for digest in found.hits if (trace := tracer.trace(found.stored[digest]))}
    with store.scratch() as folder:
        write_list(
            folder / LIST_FILE, found.hashes, found.sources, found.origins[~is_among(found.origins, found.sources)]
        )
        listing = store.put(folder)
    files = {digest: {hit.file.sha256 for hit in hits} & doomed.keys() for digest, hits in found.hits.items()}

    def mark(connection: Connection) -> int:
        require_unchanged(connection, registry, found, [listing, *traces.values()])
        equal = (t.number for t in load_takedowns(connection) if t.digest == listing.digest and t.state != "lifted")
        taken = number or next(equal, None) or add_takedown(connection, listing, found.documents, why)
        advance(connection, taken, "takedown", why)
        erase(connection, files, traces, taken, why)
        return taken

    return registry.database.write(mark)


def erase(
    connection: Connection, files: Mapping[str, Collection[str]], traces: Mapping[str, Artifact], number: int, why: str
) -> None:
    """Make tombstones of artifacts and their versions. `files` has, by digest, the hashes of those to delete."""
    kinds = kinds_of(connection, files, state="stored")
    erasures = {d: Erasure(d, list(files[d]), number, traces[d].digest if d in traces else None) for d in kinds}
    versions = [version for version in versions_of(connection, kinds) if version.state != "purged"]
    for version in versions:
        end_version(connection, version, "purge", why, takedown=number, trace=erasures[version.digest].trace)
    for digest in sorted(kinds.keys() - {version.digest for version in versions}):
        append_unnamed(connection, "erase", kinds[digest], digest, why, takedown=number, trace=erasures[digest].trace)
    for digest in kinds.keys() & traces.keys():
        save_artifact(connection, traces[digest], TRACE, "")
    add_erasures(connection, erasures.values())
    end_artifacts(connection, kinds, "purged")


def require_unchanged(
    connection: Connection, registry: Registry, found: Findings, artifacts: list[Artifact], own_run: str | None = None
) -> None:
    """Under the write lock, check that the search is still true, and that `gc` has not taken unregistered files."""
    if set(live_runs(connection)) - {own_run} or count_runs(connection) != found.runs_seen:
        raise InputError(
            "A run is live, or began during the search, and may be storing these documents again. Nothing was "
            "purged. Try again when `tokenmill runs --status running` lists none."
        )
    try:
        for sha256 in {file.sha256 for artifact in artifacts for file in artifact.files}:
            registry.store.open(object_key(sha256)).close()
    except FileNotFoundError:
        raise InputError("`gc` or another purge ran during this one. Nothing was purged. Run it again.") from None


def _search_again(registry: Registry, takedown: Takedown) -> Findings:
    found = search(registry, Request(*listed_by(registry, takedown)), everywhere=True)
    if found.hits:
        enter(registry, found, takedown.why, takedown.number)
    return found


def _delete_files(registry: Registry) -> str | None:
    """Delete what is left of any purge, and what no artifact holds. Return why the latter must wait, if it must."""

    def purged(connection: Connection) -> list[str]:
        erasures = load_erasures(connection)
        files = {sha256 for erasure in erasures.values() for sha256 in erasure.files}
        folders = map(folder_key, sorted(with_state(connection, erasures, "purged")))
        return [*folders, *map(object_key, sorted(files - held_among(connection, files)))]

    present = {*registry.store.folders(), *registry.store.objects()}
    for key in filter(present.__contains__, registry.database.read(purged)):
        registry.store.delete(key)
    registry.store.sweep()
    return None if other_registries(registry) else sweep_loose_files(registry)


def _damage(found: Findings) -> str:
    return f"{found.unreadable[0]} is damaged, and may hold its documents. Rebuild or remove what `audit` names"


def lift(registry: Registry, number: int, *, why: str = "") -> Takedown:
    """Let a takedown's documents into runs again. What it erased stays erased."""

    def write(connection: Connection) -> Takedown:
        takedown = next((each for each in load_takedowns(connection) if each.number == number), None)
        if takedown is None:
            raise InputError(f"There is no takedown {number}. `tokenmill takedowns` lists them.")
        if takedown.state == "unfinished":
            raise InputError(f"Takedown {number} is unfinished. Finish it first: tokenmill purge --yes")
        advance(connection, number, "lift", why)
        return takedown

    return registry.database.write(write)
