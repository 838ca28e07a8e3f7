"""A writer that stops in a transaction, a server that goes away, and a user who may only read."""

import os
import sqlite3
from contextlib import closing

import psycopg
import pytest

from tests.fixtures.commands import Cli
from tests.ports import free_port
from tests.storage.workshop import build, recording, step
from tokenmill.storage import Registry
from tokenmill.storage.db import database as db
from tokenmill.storage.db import sqlite
from tokenmill.storage.db.runs import count_runs
from tokenmill.storage.store.local import LocalStore
from tokenmill.storage.upkeep.audit import audit
from tokenmill.storage.upkeep.removal import collect_garbage

ALIAS = ("alias", "tokenizer/web@1", "prod")


@pytest.fixture
def registry(postgres, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKENMILL_REGISTRY", url := postgres.new_registry())
    with Registry.open(tmp_path) as opened:
        build(opened)
        yield opened
    postgres.drop(url)


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(db, "PATIENCE_SECONDS", 0.05)
    monkeypatch.setattr(sqlite, "BUSY_SECONDS", 0.05)


def overtake(registry, monkeypatch, work):
    """Stay in the open transaction until another writer has had the lock, which the server must first take from us."""
    monkeypatch.setattr(db, "IDLE_SECONDS", 60.0)
    with Registry.open(registry.home) as other:
        work(other)


def test_postgres_rolls_a_stopped_writer_back_and_it_tries_again_on_waking(registry, monkeypatch):
    seen = []

    def stop_once(connection):
        seen.append(count_runs(connection))
        if len(seen) == 1:
            overtake(registry, monkeypatch, lambda other: build(other, "two"))
        return count_runs(connection)

    monkeypatch.setattr(db, "IDLE_SECONDS", 0.2)
    assert registry.database.write(stop_once) == 2


def test_a_gc_that_has_lost_the_lock_deletes_no_further_file(registry, monkeypatch):
    files, delete, deleted = {name: name for name in "abcde"}, LocalStore.delete, []
    with recording(registry) as recorder:
        step(recorder, "part", files)

    def make_them_again(other):
        with recording(other) as recorder:
            recorder.publish("dataset", "again", step(recorder, "dataset", files), details={})

    def stop_after_the_first(store, key):
        delete(store, key)
        deleted.append(key)
        overtake(registry, monkeypatch, make_them_again)

    monkeypatch.setattr(LocalStore, "delete", stop_after_the_first)
    monkeypatch.setattr(db, "IDLE_SECONDS", 0.5)
    collect_garbage(registry, apply=True)
    assert (len(deleted), audit(registry).problems) == (1, [])


def test_a_lock_that_is_never_given_up_ends_in_a_message(registry, postgres, impatient):
    mill = Cli(registry.home)
    with psycopg.connect(postgres.url) as holder:
        holder.execute(f"SELECT pg_advisory_xact_lock({db._WRITE_LOCK})")
        outcome = mill.run(*ALIAS)
        assert len(mill("ls")) == 2
    assert (outcome.status, "Another session has kept its lock" in outcome.stderr) == (2, True)
    assert mill(*ALIAS)["ref"] == "tokenizer/web@1"


def test_the_same_on_sqlite(tmp_path, impatient):
    with Registry.open(tmp_path) as registry:
        build(registry)
    with closing(sqlite3.connect(tmp_path / "registry.sqlite", isolation_level=None)) as holder:
        holder.execute("BEGIN IMMEDIATE")
        outcome = Cli(tmp_path).run(*ALIAS)
        assert len(Cli(tmp_path)("ls")) == 2
    assert (outcome.status, "Another command is writing" in outcome.stderr) == (2, True)


def test_a_server_that_stays_down_is_named_by_every_kind_of_call(registry, impatient):
    registry.database.close()
    registry.database._engine = db._postgres_engine(registry.database._engine.url.set(port=free_port()))
    for call in (registry.versions, registry.runs, lambda: registry.query("SELECT 1"), lambda: build(registry)):
        with pytest.raises(db.RegistryError, match=r"Connection refused.* the server is running"):
            call()


def test_a_wrong_password_is_named_and_not_shown(postgres, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKENMILL_REGISTRY", f"postgresql://mill:hunter2@127.0.0.1:{postgres.port}/postgres")
    outcome = Cli(tmp_path).run("audit", "--json")
    assert (outcome.status, "Check the user and the password" in outcome.stderr) == (2, True)
    assert "hunter2" not in outcome.stdout + outcome.stderr


def test_a_reader_needs_no_right_to_write_and_no_home(registry, tmp_path, monkeypatch):
    read_only = "%20-cdefault_transaction_read_only%3Don"
    monkeypatch.setenv("TOKENMILL_REGISTRY", os.environ["TOKENMILL_REGISTRY"] + read_only)
    monkeypatch.setenv("TOKENMILL_STORE", str(tmp_path / "store"))
    (tmp_path / "file").touch()
    mill = Cli(tmp_path / "file/home")
    assert (len(mill("runs")), mill("audit")["passed"], mill("gc")["files"]) == (1, True, 0)
    outcome = mill.run(*ALIAS)
    assert (outcome.status, "This command has to write" in outcome.stderr) == (2, True)
