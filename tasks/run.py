"""What the steps of one run share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from prefect.task_runners import TaskRunner

from tokenmill.corpus.inputs import InputFile
from tokenmill.storage.recorder import Recorder
from tokenmill.storage.records import Artifact, Version
from tokenmill.storage.registry import Registry
from tokenmill.storage.store import Store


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
