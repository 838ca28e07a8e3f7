"""The audit: replay the chain of events against the tables, and hash every stored file again."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from datetime import datetime

from tokenmill import progress
from tokenmill.errors import InputError, RemoteError
from tokenmill.io.files import JsonObject
from tokenmill.storage.db.aliases import load_aliases
from tokenmill.storage.db.artifacts import all_edges, all_states, load_artifacts, with_state
from tokenmill.storage.db.database import Connection, RegistryError
from tokenmill.storage.db.events import GENESIS, EventRow, event_hash, event_rows, seal
from tokenmill.storage.db.hashes import remember_hashes
from tokenmill.storage.db.schema import VersionRow
from tokenmill.storage.db.takedowns import STATE_AFTER, kept_for_takedowns, load_erasures, load_takedowns
from tokenmill.storage.db.versions import version_rows
from tokenmill.storage.integrity import THREADS
from tokenmill.storage.records import EXTERNAL, MODEL, Artifact
from tokenmill.storage.refs import format_ref
from tokenmill.storage.registry import Registry
from tokenmill.storage.store.base import Store, folder_key, object_key
from tokenmill.storage.upkeep.removal import refuse_if_emptied

REMEDY = "A damaged file is rebuilt by the command that made it. Restore edited rows from a backup."

_STATE_AFTER = {"version": "stored", "remove": "removed", "purge": "purged"}


@dataclass(frozen=True)
class Audit:
    """`head` is the hash of the last event. `unreferenced` counts stored files that no artifact names."""

    problems: list[str]
    head: str
    events: int
    versions: int
    files: int
    bytes: int
    unreferenced: int

    def to_json(self) -> JsonObject:
        return {"passed": not self.problems, **asdict(self)}


@dataclass
class _Records:
    """What one consistent reading of the database showed."""

    problems: list[str]
    hashes: list[str]
    stored: dict[str, Artifact]
    refs: dict[str, list[str]]  # of the remaining versions, by digest
    purged: dict[str, Artifact]
    erased: dict[str, Sequence[str]]  # the files that held the documents, by digest


@dataclass
class _Replay:
    """What the tables must hold if the events are true."""

    versions: dict[str, tuple[str, JsonObject]] = field(default_factory=dict)  # ref -> digest, detail
    states: dict[str, str] = field(default_factory=dict)
    aliases: dict[str, str] = field(default_factory=dict)
    takedowns: dict[int, tuple[str, str | None, int | None]] = field(default_factory=dict)  # state, digest, documents
    erasures: dict[str, JsonObject] = field(default_factory=dict)  # digest -> detail
    entries: set[tuple[int | None, str, datetime, str]] = field(default_factory=set)  # takedown, who, when, why

    def apply(self, event: EventRow) -> None:
        ref, detail = format_ref(event.kind, event.name, event.version), json.loads(event.detail)
        if event.action == "version":
            self.versions[ref] = event.digest, {key: detail[key] for key in ("parents", "inputs", "seal")}
        if event.action in ("purge", "erase") and not event.why.startswith("already purged when"):
            self.erasures[event.digest] = detail
        if event.action in ("purge", "erase", "takedown"):
            self.entries.add((detail.get("takedown"), event.who, datetime.fromisoformat(event.happened_at), event.why))
        if event.action in STATE_AFTER:
            self.takedowns[detail["takedown"]] = STATE_AFTER[event.action], event.digest or None, detail["documents"]
        elif event.action in _STATE_AFTER:
            self.states[ref] = _STATE_AFTER[event.action]
        elif event.action == "alias":
            self.aliases[format_ref(event.kind, event.name, detail["alias"])] = ref
        elif event.action == "unalias":
            self.aliases.pop(format_ref(event.kind, event.name, detail["alias"]), None)


def audit(registry: Registry, head: str | None = None) -> Audit:
    """Check the registry and the store. `head` is one that an earlier audit gave, and must still be in the chain."""
    wanted = head and head.strip().lower().removeprefix("sha256:")
    if head is not None and not re.fullmatch(r"[0-9a-f]{16,64}", wanted or ""):
        raise InputError("--head takes the hash that an earlier audit printed, or at least its first 16 characters.")
    refuse_if_emptied(registry)
    records = registry.database.read(_read_records)
    problems = records.problems
    if wanted and not any(known.startswith(wanted) for known in records.hashes):
        problems.append(f"The head {wanted} is not in the chain: history was cut short or rewritten since then.")
    sizes = {file.sha256: file.size for artifact in records.stored.values() for file in artifact.files}
    problems += _damage(registry, records, sizes)
    unreferenced = {key.rpartition("/")[2] for key in registry.store.objects()} - sizes.keys()
    for digest in records.purged:
        if registry.store.listing(folder_key(digest)):
            problems.append(f"{digest} was purged, but its folder is still there. Run `tokenmill purge --yes`.")
        elif unreferenced & set(records.erased.get(digest, ())):
            problems.append(f"{digest} was purged, but a file of it is still there. Run `tokenmill purge --yes`.")
    versions = sum(map(len, records.refs.values()))
    events = len(records.hashes) - 1
    return Audit(problems, records.hashes[-1], events, versions, len(sizes), sum(sizes.values()), len(unreferenced))


def _read_records(connection: Connection) -> _Records:
    events, versions, states = event_rows(connection), version_rows(connection), all_states(connection)
    artifacts = load_artifacts(connection, states)
    replay = _Replay()
    problems = [*_chain_problems(events, replay), *_version_problems(connection, versions, replay)]
    problems += [*_alias_problems(connection, replay), *_takedown_problems(connection, replay, states)]
    refs = defaultdict(list)
    for version in versions:
        if version.state == "stored":
            refs[version.digest].append(version.ref)
            if states.get(version.digest) not in ("stored", EXTERNAL if version.kind == MODEL else "stored"):
                problems.append(f"{version.ref}: its artifact is {states.get(version.digest, 'not recorded')}.")
    for digest, artifact in artifacts.items():
        if Artifact.of(artifact.files).digest != digest:
            problems.append(f"{', '.join(refs.get(digest, [digest]))}: its recorded list of files was edited.")
    stored, purged = ({d: a for d, a in artifacts.items() if states[d] == state} for state in ("stored", "purged"))
    erased = {digest: erasure.files for digest, erasure in load_erasures(connection).items()}
    return _Records(problems, [GENESIS, *(event.hash for event in events)], stored, dict(refs), purged, erased)


def _chain_problems(events: Sequence[EventRow], replay: _Replay) -> Iterator[str]:
    number, previous = 0, GENESIS
    for event in events:
        if event.number != number + 1:
            yield f"Event {number + 1} was deleted: the chain goes on at event {event.number}."
        elif event_hash(previous, event[:-1]) != event.hash:
            subject = format_ref(event.kind, event.name, event.version)
            yield f"Event {event.number} ({event.action} {subject}) was edited: it does not match its hash."
        number, previous = event.number, event.hash
        try:
            replay.apply(event)
        except (ValueError, KeyError, TypeError):
            yield f"Event {event.number} cannot be read."


def _version_problems(connection: Connection, versions: Sequence[VersionRow], replay: _Replay) -> Iterator[str]:
    edges = all_edges(connection)
    for ref in sorted(replay.versions.keys() - {version.ref for version in versions}):
        yield f"{ref} is in the chain of events, but its row was deleted."
    for version in versions:
        ref = version.ref
        if ref not in replay.versions:
            yield f"{ref} has no event: the row was added by hand, or its event was deleted."
            continue
        digest, detail = replay.versions[ref]
        if digest != version.digest:
            yield f"{ref} was edited: it names {version.digest}, but was registered as {digest}."
        elif replay.states[ref] != version.state:
            yield f"{ref} is marked {version.state}, but its events leave it {replay.states[ref]}."
        elif seal(connection, version, detail["inputs"])["seal"] != detail["seal"]:
            yield f"{ref}: its details, or the settings, packages or inputs of its run, were edited."
        elif any((digest, parent) not in edges for parent in detail["parents"]):
            yield f"{ref}: a parent was removed from its lineage."


def _alias_problems(connection: Connection, replay: _Replay) -> Iterator[str]:
    found = {format_ref(each.kind, each.name, each.alias): each.ref for each in load_aliases(connection)}
    for alias in sorted(found.keys() | replay.aliases.keys()):
        means, should = found.get(alias, "nothing"), replay.aliases.get(alias, "nothing")
        if means != should:
            yield f"{alias} means {means}, but its events leave it at {should}."


def _takedown_problems(connection: Connection, replay: _Replay, states: Mapping[str, str]) -> Iterator[str]:
    """A takedown of release 0.1.0 has no event of its own until it is lifted, and its erasures do not name it."""
    found = {each.number: each for each in load_takedowns(connection)}
    for number in sorted(found.keys() | replay.takedowns.keys()):
        row = found.get(number)
        if (
            row is None
            or (row.state, row.digest, row.documents) != replay.takedowns.get(number, ("standing", None, None))
            or (number if row.digest else None, row.who, row.at, row.why) not in replay.entries
        ):
            yield f"Takedown {number} is not what its events leave it: its row was edited, added or deleted."
        elif row.state == "unfinished":
            yield f"Takedown {number} is unfinished: files with its documents may remain. Run `tokenmill purge --yes`."
    erasures = load_erasures(connection)
    for digest, detail in replay.erasures.items():
        erasure, named = erasures.get(digest), detail.get("takedown")
        if not erasure or erasure.takedown not in found or (named and (named, detail["trace"]) != erasure[2:]):
            yield f"The record of the purge of {digest} was edited or deleted."
    for digest in sorted(kept_for_takedowns(connection)):
        if states.get(digest) != "stored":
            yield f"A takedown needs {digest}, which is {states.get(digest, 'not recorded')}."


def _damage(registry: Registry, records: _Records, sizes: dict[str, int]) -> list[str]:
    store = registry.store
    with progress.stage("Hashing", sum(sizes.values())) as advance, ThreadPoolExecutor(THREADS) as pool:
        bad = {}
        for sha256, found in zip(sizes, pool.map(store.hash, map(object_key, sizes)), strict=True):
            advance(sizes[sha256])
            if found != sha256:
                bad[sha256] = found
        published = [records.stored[digest] for digest in records.refs if digest in records.stored]
        in_folders = list(pool.map(lambda artifact: list(_folder_problems(store, artifact, bad)), published))
    # An object may rot under an unchanged ETag. From now on, that ETag must not vouch for it.
    tags = {object_key(sha256): (store.tag(object_key(sha256)), found) for sha256, found in bad.items()}
    with suppress(RegistryError, OSError):  # an auditor need not have write access
        remember_hashes(registry.database, {store.location(k): (t, h) for k, (t, h) in tags.items() if t and h})
    problems = {artifact.digest: found for artifact, found in zip(published, in_folders, strict=True)}
    for digest, artifact in records.stored.items():
        for file in (file for file in artifact.files if file.sha256 in bad):
            problem = f"{file.name} is {'damaged' if bad[file.sha256] else 'missing'}"
            problems.setdefault(digest, []).append(f"{problem} ({store.location(object_key(file.sha256))})")
    suspects = [digest for digest, found in problems.items() if found]
    remaining = registry.database.read(with_state, suspects, "stored")  # `gc` may have run
    return [
        f"{', '.join(records.refs.get(digest, [f'intermediate {digest[:19]}']))}: {problem}."
        for digest in suspects
        if digest in remaining
        for problem in problems[digest]
    ]


def _folder_problems(store: Store, artifact: Artifact, bad: dict[str, str | None]) -> Iterator[str]:
    folder = folder_key(artifact.digest)
    present = {key.removeprefix(f"{folder}/") for key in store.listing(folder)}
    if not present:
        yield f"its folder {store.location(folder)} is missing"
        return
    for name in sorted(present - {file.name for file in artifact.files}):
        yield f"{name} does not belong in its folder"
    for file in (file for file in artifact.files if file.sha256 not in bad):
        key = f"{folder}/{file.name}"
        if file.name not in present:
            yield f"{file.name} is missing from its folder"
        elif not store.same(key, object_key(file.sha256)) and store.hash(key) != file.sha256:
            with suppress(RemoteError):  # an auditor may have no right to write
                store.distrust(folder)
            yield f"{file.name} is damaged ({store.location(key)})"
