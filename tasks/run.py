"""What the steps of one run share."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from prefect.task_runners import TaskRunner

from tokenmill.corpus.inputs import InputFile
from tokenmill.io.hashing import sha256_file
from tokenmill.storage.recorder import Recorder
from tokenmill.storage.records import Artifact, Version
from tokenmill.storage.registry import Registry
from tokenmill.storage.store.base import Store


class _LocalFile(NamedTuple):
    location: str
    sha256: str
    size: int
    domain: str


@dataclass
class Run:
    """Lives in the flow's process. Tasks get only the store, so they can run on a machine with no registry."""

    registry: Registry
    recorder: Recorder
    runner: TaskRunner[Any]
    workers: int  # threads on this machine
    trust_etags: bool = True
    pins: Mapping[str, str] = field(default_factory=dict)  # reference -> digest, when a run is repeated
    select: Callable[[Sequence[InputFile]], list[InputFile]] = list  # the corpus files to read, likewise
    warnings: list[str] = field(default_factory=list)

    @property
    def store(self) -> Store:
        return self.registry.store

    def warn(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.append(text)

    def record_files(self, paths: Sequence[Path], *, domain: str) -> dict[Path, str]:
        """Record local files that are no corpus as inputs, and return their hashes."""
        with ThreadPoolExecutor(self.workers) as pool:
            hashes = dict(zip(paths, pool.map(sha256_file, paths), strict=True))
        files = (_LocalFile(str(path), sha256, path.stat().st_size, domain) for path, sha256 in hashes.items())
        self.recorder.record_inputs(files)
        return hashes

    def use(self, ref: str, kind: str | None = None, *, intact: bool = True) -> Version:
        """Resolve a reference, and record what it meant. A damaged version is refused unless `intact` is off."""
        return self.recorder.use(self.pins.get(ref, ref), kind, intact=intact)

    def use_latest(self, kind: str, name: str) -> Version | None:
        """Resolve a name that may have no version yet."""
        ref = f"{kind}/{name}"
        return self.use(ref, kind) if ref in self.pins or self.registry.versions(kind=kind, name=name) else None

    def publish(
        self, kind: str, name: str, artifact: Artifact, *, details: Mapping[str, Any], reused: bool, **conditions: Any
    ) -> dict[str, Any]:
        """Give an artifact its version, and return its part of the command's JSON."""
        version, created = self.recorder.publish(kind, name, artifact, details=dict(details), **conditions)
        return {**details, **summarize(version), "reused": reused, "new_version": created}


def summarize(version: Version) -> dict[str, Any]:
    return {"ref": version.ref, "digest": version.digest, "path": str(version.path)}


def used_tokenizer(version: Version) -> dict[str, Any]:
    """Return the part of a command's JSON for a tokenizer that it did not make."""
    return {"tokenizer": {**summarize(version), "vocab_size": version.details["vocab_size"], "reused": True}}
