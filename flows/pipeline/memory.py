"""How each step of a pipeline last ended in this registry. The lock file may come from another, and cannot tell.

Only `--dry-run` and `--only` rely on it. A run asks each flow, which reuses by its own keys.
"""

from collections.abc import Mapping
from typing import get_args

from tokenmill.flows.pipeline.lock import StepState
from tokenmill.io.hashing import fingerprint
from tokenmill.json_records import JsonRecord, from_json, to_json
from tokenmill.storage.lookups import recall, remember
from tokenmill.storage.records import Version
from tokenmill.storage.registry import Registry
from tokenmill.tasks.steps import Library, version_of


class LastRun(JsonRecord):
    run: str
    state: StepState
    surroundings: dict[str, str | None]


def surroundings(registry: Registry) -> dict[str, str | None]:
    """Return what may shape a step's result besides what the step is given."""
    takedowns = sorted((each.digest, each.state) for each in registry.takedowns())
    packages = {f"the version of {name}": version_of(name) for name in ("tokenmill", *get_args(Library))}
    return {**packages, "the list of takedowns": fingerprint(takedowns)}


def remember_step(registry: Registry, pipeline: str, key: str, last: LastRun) -> None:
    remember(registry, _key(pipeline, key), to_json(last))


def recall_step(registry: Registry, pipeline: str, key: str) -> LastRun | None:
    found = recall(registry, _key(pipeline, key))
    return from_json(LastRun, found) if found else None


def _key(pipeline: str, key: str) -> str:
    return f"pipeline step {fingerprint([pipeline, key])}"


def stored_version(registry: Registry, name: str, digest: str) -> Version | None:
    """Return the newest version of a kind/name that has this digest."""
    kind, _, name = name.partition("/")
    return next((version for version in registry.versions(kind=kind, name=name) if version.digest == digest), None)


def stored_versions(registry: Registry, digests: Mapping[str, str]) -> list[Version] | None:
    """Return None unless all of them are stored."""
    versions = [version for name, digest in digests.items() if (version := stored_version(registry, name, digest))]
    return versions if len(versions) == len(digests) else None
