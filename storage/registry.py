"""The registry as its users see it: opening one, and looking things up. Changes are made by the modules beside it."""

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path
from typing import Any, Self

from tokenmill.errors import InputError
from tokenmill.failures import lost_registry
from tokenmill.io.hashing import sha256_file
from tokenmill.io.locations import is_url
from tokenmill.storage.db.aliases import load_aliases
from tokenmill.storage.db.database import Database, parse_url, sqlite_url
from tokenmill.storage.db.events import as_event, event_rows
from tokenmill.storage.db.lineage import trace
from tokenmill.storage.db.query import run_query
from tokenmill.storage.db.runs import find_run, list_runs, load_checks, load_inputs, load_steps, notice_crashes
from tokenmill.storage.db.takedowns import applied_to, load_takedowns
from tokenmill.storage.db.versions import as_versions, holders, list_versions, resolve
from tokenmill.storage.home import make_home, resolve_home
from tokenmill.storage.records import (
    Alias,
    AppliedTakedown,
    Check,
    Event,
    Filters,
    Holder,
    Input,
    Lineage,
    Rows,
    Run,
    RunStep,
    State,
    Status,
    Takedown,
    Version,
)
from tokenmill.storage.store.base import Store
from tokenmill.storage.store.local import LocalStore
from tokenmill.storage.store.remote import RemoteStore

SQLITE_FILE = "registry.sqlite"


def open_store(location: str | None, home: Path) -> Store:
    if location and is_url(location) and not location.startswith("file://"):
        return RemoteStore(location.rstrip("/"), home / "cache")
    return LocalStore(Path(location.removeprefix("file://")).expanduser().resolve() if location else home / "store")


class Registry:
    """Versions, runs and their history, as typed records. Lists come newest first."""

    def __init__(self, home: Path, url: str | None = None, store: str | None = None) -> None:
        """Open exactly this registry, whatever the environment says. Both parts default to places in the home."""
        address = parse_url(url) if url else sqlite_url(home / SQLITE_FILE)
        try:
            make_home(home)
        except (InputError, OSError):
            if url is None or home.exists():  # a registry that is elsewhere can be read with no home
                raise
        self.home = home
        self.store = open_store(store, home)
        self.database = Database(address, self._refuse_if_lost)
        self._held = ExitStack()

    @classmethod
    def open(cls, home: str | os.PathLike[str] | None = None) -> Self:
        """Open, or create, the registry that TOKENMILL_HOME, TOKENMILL_REGISTRY and TOKENMILL_STORE describe."""
        return cls(resolve_home(home), os.environ.get("TOKENMILL_REGISTRY"), os.environ.get("TOKENMILL_STORE"))

    def close(self) -> None:
        self._held.close()
        self.database.close()

    def __enter__(self) -> Self:
        self._held.enter_context(self.database.holding())
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def get(self, ref: str, kind: str | None = None, *, gone: bool = False) -> Version:
        """Return the version that a reference means. With `gone`, also one that was removed or purged."""
        return self.database.read(lambda c: as_versions(c, self.store, [resolve(c, ref, kind, gone=gone)])[0])

    def versions(
        self,
        *,
        kind: str | None = None,
        name: str | None = None,
        state: State | None = "stored",
        since: datetime | None = None,
        until: datetime | None = None,
        settings: Mapping[str, Any] | None = None,
        limit: int | None = None,
    ) -> list[Version]:
        """`settings` are those of the run that made the version. `since` is inclusive and `until` is not."""
        filters = Filters(since=since, until=until, settings=settings, limit=limit)
        return self.database.read(list_versions, self.store, filters, kind=kind, name=name, state=state)

    def runs(
        self,
        *,
        flow: str | None = None,
        name: str | None = None,
        status: Status | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        settings: Mapping[str, Any] | None = None,
        limit: int | None = None,
    ) -> list[Run]:
        filters = Filters(since=since, until=until, settings=settings, limit=limit)
        return self.database.read(
            list_runs, filters, notice_crashes(self.database), flow=flow, name=name, status=status
        )

    def run(self, run_id: str) -> Run:
        """Return the run with this id, or whose id begins this way."""
        return self.database.read(find_run, run_id, notice_crashes(self.database))

    def inputs(self, run_id: str) -> list[Input]:
        """Return the files that a run read, in its order."""
        return self.database.read(lambda connection: load_inputs(connection, find_run(connection, run_id).id))

    def steps(self, run_id: str) -> list[RunStep]:
        """Return a run's steps, in the order in which they finished."""
        return self.database.read(lambda connection: load_steps(connection, find_run(connection, run_id).id))

    def checks(self, ref: str, *, limit: int | None = None) -> list[Check]:
        return self.database.read(lambda c: load_checks(c, resolve(c, ref, gone=True).digest, limit))

    def aliases(self) -> list[Alias]:
        return self.database.read(load_aliases)

    def events(self, *, kind: str | None = None, name: str | None = None, digest: str | None = None) -> list[Event]:
        return [as_event(row) for row in reversed(self.database.read(event_rows, kind=kind, name=name, digest=digest))]

    def takedowns(self) -> list[Takedown]:
        """Return every takedown, the lifted ones too."""
        return self.database.read(load_takedowns)[::-1]

    def applied_takedowns(self, run_id: str) -> list[AppliedTakedown]:
        """Return the takedowns that took documents out of a run, oldest first."""
        return self.database.read(lambda connection: applied_to(connection, find_run(connection, run_id).id))

    def lineage(self, ref: str) -> Lineage:
        return self.database.read(lambda connection: trace(connection, resolve(connection, ref, gone=True)))

    def find(self, path: str | os.PathLike[str]) -> list[Holder]:
        """Return the versions that hold this file's content, whatever its name."""
        return self.database.read(holders, sha256_file(Path(path)))

    def record_model(
        self,
        path: str | os.PathLike[str],
        name: str,
        datasets: str | Sequence[str],
        *,
        tokenizer: str | None = None,
        base: str | None = None,
    ) -> Version:
        """Register the hashes of a checkpoint as `model/NAME`. Its files are not copied.

        `datasets` are the references or digests of the datasets and exports that it was trained on. Their tokenizers
        are linked too, and `tokenizer` adds one. `base` is the recorded model that its training started from.
        """
        from tokenmill.storage.models import record_model  # here, since that module builds on this one

        return record_model(self, path, name, [datasets] if isinstance(datasets, str) else datasets, tokenizer, base)[0]

    def query(self, sql: str) -> Rows:
        """Run one SELECT over the documented views, read-only."""
        notice_crashes(self.database)
        return run_query(self.database, sql)

    def _refuse_if_lost(self, file: Path) -> None:
        """A new registry may join a store that is elsewhere. Beside a home's own store, the old one was lost."""
        is_own = file == (self.home / SQLITE_FILE).resolve() and self.store == open_store(None, self.home)
        if (file.exists() or is_own) and self.store.objects():
            raise lost_registry(str(file), "has 0 bytes" if file.exists() else "is missing", self.store.location(""))
