"""What the flows and commands ask of the registry, beyond `Registry`'s public methods."""

from collections.abc import Collection, Iterable, Sequence

from tokenmill.io.files import JsonObject
from tokenmill.storage.db import artifacts, lineage, overview, recording, runs, takedowns, versions
from tokenmill.storage.db.values import as_json
from tokenmill.storage.records import (
    Ancestor,
    Artifact,
    Check,
    Holder,
    Listed,
    RunStep,
    StepRecord,
    UsedVersion,
    Version,
)
from tokenmill.storage.registry import Registry


def load_artifacts(registry: Registry, digests: Iterable[str]) -> dict[str, Artifact]:
    """Return artifacts by digest, intermediates too."""
    return registry.database.read(artifacts.load_artifacts, list(digests))


def holders(registry: Registry, sha256: str) -> list[Holder]:
    """Return the versions that have a file with this hash, oldest first."""
    return registry.database.read(versions.holders, sha256)


def versions_with(registry: Registry, digests: Iterable[str]) -> list[Version]:
    """Return the versions that have these digests, in any state, oldest first."""
    listed = list(digests)
    return registry.database.read(lambda c: versions.as_versions(c, registry.store, versions.versions_of(c, listed)))


def inputs_under(registry: Registry, prefixes: Sequence[str], locations: Collection[str] = ()) -> set[str]:
    """Return the hashes of all corpus files that any run has read at such locations."""
    return registry.database.read(runs.read_under, prefixes, locations)


def inputs_in_domain(registry: Registry, domain: str) -> set[str]:
    return registry.database.read(runs.read_in_domain, domain)


def erased_by(registry: Registry, digests: Iterable[str]) -> dict[str, int]:
    """Return, by digest, the number of this registry's takedown that erased each of these artifacts, if one did."""
    erasures = registry.database.read(takedowns.load_erasures, digests=list(digests))
    return {digest: each.takedown for digest, each in erasures.items() if each.takedown}


def models_of(registry: Registry, digests: Iterable[str]) -> dict[str, str]:
    """Return the ref and the digest of each model that is one of these artifacts, or that used one."""
    return {row.ref: row.digest for row in registry.database.read(lineage.models_of, list(digests))}


def used_versions(registry: Registry, run: str) -> list[UsedVersion]:
    """Return what each of a run's references meant at the time."""
    return registry.database.read(versions.used_by, run)


def last_publisher(registry: Registry, version: Version) -> str:
    """Return the run whose summary last described a version."""
    return registry.database.read(versions.last_publisher, version)


def last_check(registry: Registry, digest: str, name: str) -> Check | None:
    return next(iter(registry.database.read(runs.load_checks, digest, 1, only=name)), None)


def publishers(registry: Registry, version: Version) -> list[str]:
    """Return each run that gave a version, the latest first."""
    return registry.database.read(versions.publishers, version)


def step_results(registry: Registry, run: str) -> list[StepRecord]:
    """Return the results of a run's steps, as far as they are still kept."""
    return list(registry.database.read(recording.load_results, {step.key for step in registry.steps(run)}).values())


def finished_steps(registry: Registry, keys: Iterable[str]) -> dict[str, StepRecord]:
    """Look steps up by key, and record nothing."""
    return registry.database.read(recording.load_results, list(keys))


def remember(registry: Registry, key: str, details: JsonObject) -> None:
    """Keep a note among the steps' results, in place of any with that key."""
    registry.database.write(recording.save_results, [RunStep(key, key, "note", None, False)], [as_json(details)])


def recall(registry: Registry, key: str) -> JsonObject | None:
    return next((note.details for note in finished_steps(registry, [key]).values()), None)


def nearest_ancestors(registry: Registry, digests: Iterable[str], limit: int) -> dict[str, Ancestor]:
    """Return these artifacts and what they were made from, by digest, the nearest first."""
    return registry.database.read(lineage.outline, list(digests), limit)


def packages_of_release(registry: Registry, release: str) -> list[dict[str, str]]:
    """Return the distinct records of packages among the runs that this release of tokenmill made here."""
    return runs.packages_of_release(registry.database, release)


def list_stored(registry: Registry, apart: Collection[str]) -> list[Listed]:
    """Return every stored version, newest first. The checks named in `apart` do not count as its verification."""
    return registry.database.read(overview.list_stored, apart)


def last_change(registry: Registry) -> tuple[int, int]:
    """Return a value that changes with every version, alias, removal and check."""
    return registry.database.read(overview.last_change)


def registry_id(registry: Registry) -> str:
    """Return what tells this registry from every other, wherever it is opened from."""
    return registry.database.id


def is_same(one: Registry, other: Registry) -> bool:
    return one.database.location == other.database.location
