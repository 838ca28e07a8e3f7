"""The record of one run, written while it runs. Files are always in the store before a row names them."""

import json
import secrets
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from tokenmill.errors import CheckError
from tokenmill.failures import explain
from tokenmill.io.leases import lease, sweep
from tokenmill.io.spread import HERE
from tokenmill.storage.db import recording, takedowns
from tokenmill.storage.db.artifacts import save_artifact, save_artifacts, with_state
from tokenmill.storage.db.database import Connection
from tokenmill.storage.db.hashes import known_hashes, remember_hashes, save_hashes
from tokenmill.storage.db.runs import PIPELINE, mark_crashed
from tokenmill.storage.db.schema import VersionRow
from tokenmill.storage.db.values import as_json, current_user, now, without_passwords
from tokenmill.storage.db.versions import add_version, as_versions, latest_row, link, linked, next_number, resolve
from tokenmill.storage.integrity import intact_objects
from tokenmill.storage.records import SUBFLOW, AppliedTakedown, Artifact, ReadFile, RunStep, Status, StepRecord, Version
from tokenmill.storage.refs import check_name
from tokenmill.storage.registry import Registry
from tokenmill.storage.store.base import object_key


class FinishedStep(NamedTuple):
    """`tags` has the ETag of each file that the step wrote, by hash, where the store gives them."""

    name: str
    key: str
    kind: str
    artifact: Artifact | None
    parents: Sequence[str]
    details: Mapping[str, Any]
    tags: Mapping[str, str]


class Recorder:
    """Safe to call from several threads."""

    def __init__(self, registry: Registry) -> None:
        self.registry = registry
        self.id = secrets.token_hex(8)
        self.spread = HERE  # who reads and links the stored files
        self._database = registry.database
        self._alive = ExitStack()
        self._lease = Path()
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
        pipeline: str | None = None,
    ) -> Self:
        """Record a run as running, after clearing up behind dead ones. `prefect_url` is the run's own page.

        The settings are kept verbatim, to be run again, so no location among them may hold a password.
        `pipeline` is the run of which this one is a step.
        """
        mark_crashed(registry.database)
        sweep(registry.home / "runs")
        registry.store.sweep()
        registry.store.claim(registry.database.id)
        self = cls(registry)
        values, prefect = json.loads(as_json(dict(settings))), (prefect_run_id, prefect_url)
        values |= {PIPELINE: pipeline} if pipeline else {}
        with ExitStack() as alive:
            alive.enter_context(registry.database.holding())
            self._lease = held = alive.enter_context(lease(registry.home / "runs"))
            registry.database.write(recording.add_run, self.id, flow, values, settings_version, packages, prefect, held)
            self._stopped = alive.enter_context(recording.beating(registry.database, self.id))
            self._alive = alive.pop_all()
        return self

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        """Record whatever ends the block early. Otherwise the block calls `finish` itself."""
        if isinstance(error, Exception):
            self.fail(explain(error).message)
        elif error:
            self.fail("Interrupted.", "cancelled")

    def record_inputs(self, files: Iterable[ReadFile]) -> None:
        listed = list(files)
        self._database.write(recording.add_inputs, self.id, self._reserve(len(listed)), listed)

    def record_input_counts(self, counts: Mapping[str, Mapping[str, Any]]) -> None:
        """Record `read`, `written`, `dropped` and `repaired` by input hash. A later call replaces an earlier one's."""
        self._database.write(recording.set_counts, self.id, counts)

    def record_takedowns(self, applied: Iterable[AppliedTakedown]) -> None:
        self._database.write(takedowns.set_applied, self.id, list(applied))

    def known_hashes(self, tags: Mapping[str, str]) -> dict[str, str]:
        """Given each location's present ETag or version id, return the SHA-256 of those that are unchanged."""
        return known_hashes(self._database, tags)

    def remember_hashes(self, hashes: Mapping[str, tuple[str, str]]) -> None:
        """Record location -> (ETag or version id, SHA-256)."""
        remember_hashes(self._database, hashes)

    def use(self, ref: str, kind: str | None = None, *, intact: bool = True, given: str | None = None) -> Version:
        """Resolve a reference, record that `given`, or else itself, meant it, and keep it from `gc` until the run ends.

        A damaged version is refused. Pass `intact=False` to take it as it lies, in order to check it.
        """
        position = self._reserve()

        def write(connection: Connection) -> Version:
            row = resolve(connection, ref, kind)
            link(connection, self.id, position, "used", given or ref, row)
            return as_versions(connection, self.registry.store, [row])[0]

        version = self._database.write(write)
        if intact and not self.is_whole(version.artifact):
            raise CheckError(
                f"{version.ref} is damaged, or missing from {self.registry.store.location('')}. "
                "`tokenmill audit` names the files."
                " Run the command that made it again, which rebuilds it, or pull it from a copy."
            )
        return version

    def is_whole(self, artifact: Artifact) -> bool:
        return bool(self._whole([artifact]))

    def reuse(self, names: Mapping[str, str], accept: Callable[[StepRecord], bool] = bool) -> dict[str, StepRecord]:
        """Given step keys and names, return the steps that need not run, and record them as this run's."""
        found = {key: step for key, step in self._database.read(recording.load_results, names).items() if accept(step)}
        whole = self._whole(step.artifact for step in found.values() if step.artifact)
        digests = {key: step.artifact.digest if step.artifact else None for key, step in found.items()}
        usable = [
            RunStep(name, key, found[key].kind, digests[key], reused=True)
            for key, name in names.items()
            if key in found and (digests[key] is None or digests[key] in whole)
        ]
        first = self._reserve(len(usable))

        def write(connection: Connection) -> dict[str, StepRecord]:
            remaining = {None, *with_state(connection, whole, "stored")}  # `gc` may have come in between
            steps = [step for step in usable if step.digest in remaining]
            recording.add_steps(connection, self.id, first, steps)
            return {step.key: found[step.key] for step in steps}

        return self._database.write(write) if usable else {}

    def record_steps(self, finished: Sequence[FinishedStep]) -> list[StepRecord]:
        """Record steps in one commit. Their details come back through JSON, just as they will when they are reused."""
        store, first = self.registry.store, self._reserve(len(finished))
        steps = [RunStep(f.name, f.key, f.kind, f.artifact.digest if f.artifact else None, False) for f in finished]
        texts = [as_json(dict(each.details)) for each in finished]
        made = [(each.artifact, each.kind, each.parents) for each in finished if each.artifact]
        for artifact, *_ in made:
            store.refresh(artifact, self.spread)
        with self._lock:
            self._intact.update(file.sha256 for artifact, *_ in made for file in artifact.files)
        tags = {store.location(object_key(h)): (tag, h) for each in finished for h, tag in each.tags.items()}

        def write(connection: Connection) -> None:
            save_hashes(connection, tags)
            save_artifacts(connection, made, self.id)
            recording.save_results(connection, steps, texts)
            recording.add_steps(connection, self.id, first, steps)

        if finished:
            self._database.write(write)
        pairs = zip(finished, texts, strict=True)
        return [StepRecord(each.key, each.kind, each.artifact, json.loads(text), False) for each, text in pairs]

    def record_subflow(self, name: str, run: str) -> None:
        """Record a pipeline's step as its run starts, so that one which never ends is found too."""
        self._database.write(recording.add_steps, self.id, self._reserve(), [RunStep(name, run, SUBFLOW, None, False)])

    def record_check(self, digest: str, name: str, passed: bool, detail: Any = None) -> None:
        """`detail` is any JSON value: a sentence, or a gate's figures."""
        self._database.write(recording.add_check, self.id, self._reserve(), digest, name, passed, detail)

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
        self.registry.store.publish(artifact, self.spread)
        position, text = self._reserve(), as_json(without_passwords(dict(details)))

        def write(connection: Connection) -> tuple[Version, bool]:
            if done := linked(connection, self.id, position):  # a commit that went through as the connection was lost
                row, created = done
            elif (latest := latest_row(connection, kind, name)) and latest.digest == artifact.digest:
                row, created = latest, False
            else:
                _check_latest(f"{kind}/{name}", latest, expect_latest)
                save_artifact(connection, artifact, kind, self.id)
                number, made = next_number(connection, kind, name), (self.id, now(), current_user())
                new = VersionRow(name, kind, number, artifact.digest, text, verified, "stored", *made)
                row, created = add_version(connection, new, f"made by run {self.id}"), True
            link(connection, self.id, position, "made" if created else "unchanged", name, row)
            return as_versions(connection, self.registry.store, [row])[0], created

        return self._database.write(write)

    def finish(self, result: Any) -> None:
        self._end("succeeded", None, result)

    def fail(
        self, message: str, status: Literal["failed", "cancelled", "crashed", "paused"] = "failed", result: Any = None
    ) -> None:
        self._end(status, message, result)

    def _end(self, status: Status, message: str | None, result: Any) -> None:
        """If even this cannot be written, the lease is left behind unlocked, and the run shows as crashed at once."""
        self._stopped.set()
        try:
            with self._alive:
                self._database.write(recording.end_run, self.id, status, message, result)
        except BaseException:
            with suppress(OSError):
                self._lease.touch()
            raise

    def _reserve(self, count: int = 1) -> int:
        with self._lock:
            self._position += count
            return self._position - count

    def _whole(self, artifacts: Iterable[Artifact]) -> set[str]:
        """Return the digests of the undamaged artifacts. Each file is checked once in a run."""
        listed, store = list(artifacts), self.registry.store
        sizes = {f.sha256: f.size for artifact in listed for f in artifact.files if f.sha256 not in self._intact}
        found = intact_objects(self._database, store, sizes, self.spread, sizes)
        with self._lock:
            self._intact |= found
        whole = [artifact for artifact in listed if all(file.sha256 in self._intact for file in artifact.files)]
        for artifact in whole:
            store.refresh(artifact, self.spread)
        return {artifact.digest for artifact in whole}


def _check_latest(name: str, latest: VersionRow | None, expected: int | None) -> None:
    if expected is not None and (latest.number if latest else 0) != expected:
        raise CheckError(
            f"The latest version of {name} is {latest.ref if latest else 'gone'}, but this run built on "
            f"{f'@{expected}' if expected else 'there being none'}: another run got there first. Nothing was "
            "registered. Run the command again on the latest version, or give another --name."
        )
