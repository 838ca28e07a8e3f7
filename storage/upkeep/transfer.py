"""Moving versions, with their lineage and the runs that made them, from one registry to another.

Step results do not travel: a run reuses only what was made, and verified, under its own registry.
"""

from collections.abc import Sequence
from functools import partial

from tokenmill import __version__, progress
from tokenmill.errors import InputError
from tokenmill.imports import load
from tokenmill.storage.db import schema
from tokenmill.storage.db.artifacts import with_state
from tokenmill.storage.db.runs import notice_crashes
from tokenmill.storage.db.takedowns import load_erasures
from tokenmill.storage.db.transfer import Arrival, gather, register
from tokenmill.storage.integrity import intact_objects, remember_objects
from tokenmill.storage.recorder import Recorder
from tokenmill.storage.records import MODEL
from tokenmill.storage.registry import Registry
from tokenmill.storage.store.base import object_key
from tokenmill.storage.upkeep.bundle import Bundle


def pack(registry: Registry, refs: Sequence[str] | None) -> Bundle:
    """Gather versions with their ancestors; or with None, all versions, aliases and finished runs."""
    notice_crashes(registry.database)
    tables = registry.database.read(gather, refs)
    return Bundle(registry.database.location, tables, lambda sha256: registry.store.open(object_key(sha256)))


def receive(registry: Registry, bundle: Bundle) -> list[Arrival]:
    """Check a bundle, store its files, and then register all of it in one transaction.

    This is a recorded run, which also keeps `gc` away from the files until they are registered.
    """
    if problem := next(bundle.tables.problems(), None):
        raise bundle.refusal(problem)
    with Recorder.start(registry, "pull", {"from": bundle.origin}, {"tokenmill": __version__}) as recorder:
        _respect_purges(registry, bundle)
        if registry.takedowns():
            load("tokenmill.storage.upkeep.arrivals:screen_bundle")(registry, bundle)  # only now is NumPy needed
        _copy_files(registry, bundle)
        artifacts = bundle.tables.artifacts()
        for digest in {row.digest for row in bundle.tables.versions() if row.state == "stored" and row.kind != MODEL}:
            registry.store.publish(artifacts[digest])
        write = partial(register, tables=bundle.tables, why=f"pulled from {bundle.origin}")
        arrivals: list[Arrival] = (
            load("tokenmill.storage.upkeep.arrivals:register_with_takedowns")(registry, bundle, write, recorder.id)
            if bundle.tables[schema.takedowns]
            else registry.database.write(write)
        )
        recorder.finish({"versions": [arrival.ref for arrival in arrivals if arrival.new]})
    return arrivals


def _respect_purges(registry: Registry, bundle: Bundle) -> None:
    """Until its takedown is lifted, a purged intermediate stays a tombstone, and a purged version is refused."""
    stored = bundle.tables.stored()
    lifted = [takedown.number for takedown in registry.takedowns() if takedown.state == "lifted"]
    allowed = registry.database.read(load_erasures, takedowns=lifted)
    purged = registry.database.read(with_state, stored.keys() - allowed.keys(), "purged")
    for version in bundle.tables.versions():
        if version.digest in purged and version.state == "stored":
            raise InputError(
                f"{version.ref} was purged from the registry at {registry.database.location}, so it is not taken back. "
                f"Purge it from {bundle.origin} too."
            )
    for digest in purged:
        stored[digest]["state"] = "purged"


def _copy_files(registry: Registry, bundle: Bundle) -> None:
    store, files = registry.store, bundle.tables.stored_files()
    intact = intact_objects(registry.database, store, files)
    missing = [file for sha256, file in files.items() if sha256 not in intact]
    with store.scratch() as scratch, progress.stage("Copying", sum(file.size for file in missing)) as advance:
        for file in missing:
            with (scratch / "arriving").open("wb") as target:
                bundle.copy(file, target)
            store.write_object(scratch / "arriving", file.sha256)
            advance(file.size)
    remember_objects(registry.database, store, [file.sha256 for file in missing])
