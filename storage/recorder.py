"""The record of one run, written while it runs. Files are always in the store before a row names them."""

import json
import secrets
import socket
import threading
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal, Protocol, Self

from sqlalchemy import Connection, Row, select, update

from tokenmill.errors import CheckError
from tokenmill.storage.db import integrity, schema
from tokenmill.storage.db.artifacts import load_artifacts, save_artifact, stored_among
from tokenmill.storage.db.database import clock, insert, select_in
from tokenmill.storage.db.heartbeat import beating
from tokenmill.storage.db.runs import SETTINGS_VERSION, flatten, mark_crashed
from tokenmill.storage.db.values import as_json, current_user, now, without_passwords
from tokenmill.storage.db.versions import add_version, as_versions, latest_row, next_number, ref_of, resolve
from tokenmill.storage.records import Artifact, StepRecord, Version
from tokenmill.storage.refs import check_name
from tokenmill.storage.registry import Registry
from tokenmill.storage.store.leases import lease, sweep


class ReadFile(Protocol):
    @property
    def location(self) -> str: ...
    @property
    def sha256(self) -> str: ...
    @property
    def size(self) -> int: ...
    @property
    def domain(self) -> str: ...


class Recorder:
    """Safe to call from several threads. Rows are keyed by a position chosen beforehand, so a write can be repeated."""

    def __init__(self, registry: Registry) -> None:
        self.registry = registry
        self.id = secrets.token_hex(8)
        self._database = registry.database
        self._alive = ExitStack()
        self._stopped = threading.Event()
        self._lock = threading.Lock()
        self._position = 0
        self._intact: set[str] = set()

    @classmethod
    def start(
        cls,
        registry: Registry,
        flow: str,
        settings: Mapping[str, Any],
        packages: Mapping[str, str],
        prefect_run_id: str | None = None,
        prefect_url: str | None = None,
        *,
        settings_version: int = 1,
    ) -> Self:
        """Record a run as running, after clearing up behind dead ones. `prefect_url` is the run's own page.

        The settings are kept verbatim, to be run again, so no location among them may hold a password.
        """
        mark_crashed(registry.database)
        sweep(registry.home / "runs")
        registry.store.sweep()
        registry.store.claim(registry.database.id)
        self = cls(registry)
        shown = json.loads(as_json(dict(settings)))
        text = as_json({**shown, SETTINGS_VERSION: settings_version})
        with ExitStack() as alive:
            held = alive.enter_context(lease(registry.home / "runs"))
            row: list[Any] = [self.id, flow, "running", text, as_json(dict(packages)), current_user()]
            row += [socket.gethostname(), str(Path.cwd()), now(), shown.get("name"), None, None, None]

            def write(connection: Connection) -> None:
                heartbeat = connection.execute(select(clock(connection))).scalar_one()
                insert(connection, schema.runs, [[*row, prefect_run_id, prefect_url, heartbeat, str(held)]])
                insert(connection, schema.settings, [(self.id, n, *pair) for n, pair in enumerate(flatten(shown))])

            registry.database.write(write)
            self._stopped = alive.enter_context(beating(registry.database, self.id))
            self._alive = alive.pop_all()
        return self

    def record_inputs(self, files: Iterable[ReadFile]) -> None:
        listed = list(files)
        first = self._reserve(len(listed))
        rows = [(self.id, n, str(f.location), f.sha256, f.size, f.domain) for n, f in enumerate(listed, first)]
        self._database.write(lambda connection: insert(connection, schema.inputs, rows))

    def record_input_counts(self, counts: Mapping[str, Mapping[str, Any]]) -> None:
        """Record `read`, `written`, `dropped` and `repaired` by input hash. A later call replaces an earlier one's."""
        rows = []
        for sha256 in sorted(counts):
            count = counts[sha256]
            dropped, repaired = count.get("dropped") or {}, count.get("repaired") or {}
            lost = sum(dropped.values())
            reasons = (as_json(dropped) if dropped else "{}", as_json(repaired) if repaired else "{}")
            rows.append((self.id, sha256, count["read"], count.get("written", count["read"] - lost), lost, *reasons))
        self._database.write(lambda connection: insert(connection, schema.counts, rows, replace=True))

    def known_hashes(self, tags: Mapping[str, str]) -> dict[str, str]:
        """Given each location's present ETag or version id, return the SHA-256 of those that are unchanged."""
        return integrity.known_hashes(self._database, tags)

    def remember_hashes(self, hashes: Mapping[str, tuple[str, str]]) -> None:
        """Record location -> (ETag or version id, SHA-256)."""
        integrity.remember_hashes(self._database, hashes)

    def use(self, ref: str, kind: str | None = None, *, intact: bool = True) -> Version:
        """Resolve a reference, record what it meant, and keep it from `gc` until the run ends.

        A damaged version is refused. Pass `intact=False` to take it as it lies, in order to check it.
        """
        position = self._reserve()

        def write(connection: Connection) -> Version:
            row = resolve(connection, ref, kind)
            self._link(connection, position, "used", ref, row)
            return as_versions(connection, self.registry.store, [row])[0]

        version = self._database.write(write)
        if intact and not self._whole([version.artifact]):
            raise CheckError(
                f"{version.ref} is damaged, or missing from {self.registry.store.location('')}. "
                "`tokenmill audit` names the files."
                " Run the command that made it again, which rebuilds it, or pull it from a copy."
            )
        return version

    def reuse(self, names: Mapping[str, str]) -> dict[str, StepRecord]:
        """Given step keys and names, return the steps that need not run, and record them as this run's."""
        results = schema.results

        def read(connection: Connection) -> tuple[dict[str, Row[Any]], dict[str, Artifact]]:
            rows = select_in(connection, select(results), results.c.key, names)
            stored = stored_among(connection, {row.digest for row in rows if row.digest})
            return {row.key: row for row in rows}, load_artifacts(connection, stored)

        found, artifacts = self._database.read(read)
        whole = self._whole(artifacts.values())
        usable = [found[key] for key in names if key in found and (not found[key].digest or found[key].digest in whole)]
        if not usable:
            return {}
        first = self._reserve(len(usable))

        def write(connection: Connection) -> list[Row[Any]]:
            remaining = {None, *stored_among(connection, whole)}  # `gc` may have come in between
            rows, moment = [row for row in usable if row.digest in remaining], now()
            steps = [
                (self.id, n, names[r.key], r.key, r.kind, True, moment, r.digest) for n, r in enumerate(rows, first)
            ]
            insert(connection, schema.steps, steps)
            return rows

        return {
            row.key: StepRecord(row.key, row.kind, artifacts.get(row.digest), json.loads(row.details), reused=True)
            for row in self._database.write(write)
        }

    def record_step(
        self,
        name: str,
        key: str,
        kind: str,
        artifact: Artifact | None,
        parents: Iterable[str] = (),
        details: Mapping[str, Any] | None = None,
    ) -> StepRecord:
        """Record a finished step. Its details come back through JSON, just as they will when it is reused."""
        position, digest, text = self._reserve(), artifact and artifact.digest, as_json(dict(details or {}))
        listed = list(parents)
        if artifact:
            self.registry.store.refresh(artifact)
            with self._lock:
                fresh = {file.sha256 for file in artifact.files} - self._intact
                self._intact |= fresh
            integrity.remember_objects(self._database, self.registry.store, fresh)

        def write(connection: Connection) -> None:
            if artifact:
                save_artifact(connection, artifact, kind, self.id, listed)
            insert(connection, schema.results, [(key, kind, text, digest)], replace=True)
            insert(connection, schema.steps, [(self.id, position, name, key, kind, False, now(), digest)])

        self._database.write(write)
        return StepRecord(key, kind, artifact, json.loads(text), reused=False)

    def record_check(self, digest: str, name: str, passed: bool, detail: Any = None) -> None:
        """`detail` is any JSON value: a sentence, or a gate's figures."""
        row = (self.id, self._reserve(), digest, name, passed, as_json(without_passwords(detail)), now())
        self._database.write(lambda connection: insert(connection, schema.checks, [row]))

    def publish(
        self,
        kind: str,
        name: str,
        artifact: Artifact,
        *,
        details: Mapping[str, Any],
        verified: bool = True,
        expect_latest: int | None = None,
    ) -> tuple[Version, bool]:
        """Give an artifact the next version of a name, unless it equals the latest; also return whether it got one.

        `expect_latest` is the number that the latest version must still have, or 0 if there must be none.
        """
        check_name(kind, "kind")
        check_name(name)
        self.registry.store.publish(artifact)
        position, text = self._reserve(), as_json(without_passwords(dict(details)))

        def write(connection: Connection) -> tuple[Version, bool]:
            links = schema.run_versions.c
            done = connection.execute(
                select(schema.run_versions).where(links.run == self.id, links.position == position)
            ).first()
            if done:  # a commit that went through as the connection was lost
                row, created = resolve(connection, ref_of(done), gone=True), done.role == "made"
            elif (latest := latest_row(connection, kind, name)) and latest.digest == artifact.digest:
                row, created = latest, False
            else:
                _check_latest(f"{kind}/{name}", latest, expect_latest)
                save_artifact(connection, artifact, kind, self.id)
                values = (name, kind, next_number(connection, kind, name), artifact.digest, text, verified, "stored")
                row = add_version(connection, (*values, self.id, now(), current_user()), f"made by run {self.id}")
                created = True
            self._link(connection, position, "made" if created else "unchanged", name, row)
            return as_versions(connection, self.registry.store, [row])[0], created

        return self._database.write(write)

    def finish(self, result: Any) -> None:
        self._end({"status": "succeeded", "message": None, "result": as_json(without_passwords(result))})

    def fail(
        self, message: str, status: Literal["failed", "cancelled", "crashed"] = "failed", result: Any = None
    ) -> None:
        self._end({"status": status, "message": message, "result": as_json(without_passwords(result))})

    def _end(self, changes: dict[str, Any]) -> None:
        """If even this cannot be written, the row goes stale, and the run shows as crashed."""
        self._stopped.set()
        statement = update(schema.runs).where(schema.runs.c.id == self.id).values(**changes, ended_at=now(), lease=None)
        with self._alive:
            self._database.write(lambda connection: connection.execute(statement))

    def _reserve(self, count: int = 1) -> int:
        with self._lock:
            self._position += count
            return self._position - count

    def _link(self, connection: Connection, position: int, role: str, given: str, version: Row[Any]) -> None:
        row = (self.id, position, role, given, version.kind, version.name, version.number, version.digest)
        insert(connection, schema.run_versions, [row])

    def _whole(self, artifacts: Iterable[Artifact]) -> set[str]:
        """Return the digests of the undamaged artifacts. Each file is checked once in a run."""
        listed, store = list(artifacts), self.registry.store
        unknown = {file.sha256 for artifact in listed for file in artifact.files if file.sha256 not in self._intact}
        found = integrity.intact_objects(self._database, store, unknown)
        with self._lock:
            self._intact |= found
        whole = [artifact for artifact in listed if all(file.sha256 in self._intact for file in artifact.files)]
        for artifact in whole:
            store.refresh(artifact)
        return {artifact.digest for artifact in whole}


def _check_latest(name: str, latest: Row[Any] | None, expected: int | None) -> None:
    if expected is not None and (latest.number if latest else 0) != expected:
        raise CheckError(
            f"The latest version of {name} is {ref_of(latest) if latest else 'gone'}, but this run built on "
            f"{f'@{expected}' if expected else 'there being none'}: another run got there first. Nothing was "
            "registered. Run the command again on the latest version, or give another --name."
        )
