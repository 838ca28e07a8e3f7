"""The registry as its users see it: opening one, and looking things up. Changes are made by the modules beside it."""

import os
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, Self

from sqlalchemy import URL, ColumnElement, Connection, Select, select

from tokenmill.io.hashing import sha256_file
from tokenmill.io.locations import is_url
from tokenmill.storage.db import schema
from tokenmill.storage.db.database import Database, RegistryError, parse_url
from tokenmill.storage.db.events import as_event
from tokenmill.storage.db.lineage import trace
from tokenmill.storage.db.query import run_query
from tokenmill.storage.db.runs import as_check, as_run, find_run, has_settings, load_inputs, load_steps, mark_crashed
from tokenmill.storage.db.values import as_time
from tokenmill.storage.db.versions import as_versions, holders, ref_of, resolve
from tokenmill.storage.home import make_home, resolve_home
from tokenmill.storage.records import (
    Alias,
    Check,
    Event,
    Holder,
    Input,
    Lineage,
    Rows,
    Run,
    RunStep,
    State,
    Status,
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
        address = parse_url(url) if url else URL.create("sqlite", database=str(home / SQLITE_FILE))
        make_home(home)
        self.home = home
        self.store = open_store(store, home)
        self.database = Database(address)

    @classmethod
    def open(cls, home: str | os.PathLike[str] | None = None) -> Self:
        """Open, or create, the registry that TOKENMILL_HOME, TOKENMILL_REGISTRY and TOKENMILL_STORE describe."""
        return cls(resolve_home(home), os.environ.get("TOKENMILL_REGISTRY"), os.environ.get("TOKENMILL_STORE"))

    def close(self) -> None:
        self.database.close()

    def __enter__(self) -> Self:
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
        table = schema.versions.c
        query = select(schema.versions).where(*has_settings(table.run, settings or {}))
        query = _matching(query, {table.kind: kind, table.name: name, table.state: state})
        query = _newest(query, table.created_at, since, until).limit(limit)
        return self.database.read(lambda c: as_versions(c, self.store, c.execute(query).all()))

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
        self._notice_crashes()
        table = schema.runs.c
        query = select(schema.runs).where(*has_settings(table.id, settings or {}))
        query = _matching(query, {table.flow: flow, table.name: name, table.status: status})
        query = _newest(query, table.started_at, since, until).limit(limit)
        return self.database.read(lambda connection: [as_run(row) for row in connection.execute(query)])

    def run(self, run_id: str) -> Run:
        """Return the run with this id, or whose id begins this way."""
        self._notice_crashes()
        return as_run(self.database.read(lambda connection: find_run(connection, run_id)))

    def inputs(self, run_id: str) -> list[Input]:
        """Return the files that a run read, in its order."""
        return self.database.read(lambda connection: load_inputs(connection, find_run(connection, run_id).id))

    def steps(self, run_id: str) -> list[RunStep]:
        """Return a run's steps, in the order in which they finished."""
        return self.database.read(lambda connection: load_steps(connection, find_run(connection, run_id).id))

    def checks(self, ref: str, *, limit: int | None = None) -> list[Check]:
        def read(connection: Connection) -> list[Check]:
            table = schema.checks
            query = select(table).where(table.c.digest == resolve(connection, ref, gone=True).digest)
            return [as_check(row) for row in connection.execute(query.order_by(table.c.checked_at.desc()).limit(limit))]

        return self.database.read(read)

    def aliases(self) -> list[Alias]:
        rows = self.database.read(lambda connection: connection.execute(select(schema.aliases)).all())
        return [Alias(row.kind, row.name, row.alias, ref_of(row)) for row in sorted(rows, key=tuple)]

    def events(self, *, kind: str | None = None, name: str | None = None, digest: str | None = None) -> list[Event]:
        table = schema.events.c
        query = _matching(select(schema.events), {table.kind: kind, table.name: name, table.digest: digest})
        rows = self.database.read(lambda connection: connection.execute(query).all())
        return [as_event(row) for row in sorted(rows, key=lambda row: -row.number)]

    def lineage(self, ref: str) -> Lineage:
        return self.database.read(lambda connection: trace(connection, resolve(connection, ref, gone=True)))

    def find(self, path: str | os.PathLike[str]) -> list[Holder]:
        """Return the versions that hold this file's content, whatever its name."""
        sha256 = sha256_file(Path(path))
        return self.database.read(lambda connection: holders(connection, sha256))

    def query(self, sql: str) -> Rows:
        """Run one SELECT over the documented views, read-only."""
        self._notice_crashes()
        return run_query(self.database, sql)

    def _notice_crashes(self) -> None:
        with suppress(RegistryError):  # a user who may only read still gets an answer
            mark_crashed(self.database)


def _matching(query: Select[Any], wanted: Mapping[Any, str | None]) -> Select[Any]:
    return query.where(*(column == value for column, value in wanted.items() if value is not None))


def _newest(
    query: Select[Any], time: ColumnElement[str], since: datetime | None, until: datetime | None
) -> Select[Any]:
    if since:
        query = query.where(time >= as_time(since))
    if until:
        query = query.where(time < as_time(until))
    return query.order_by(time.desc())
