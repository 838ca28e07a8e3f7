"""Migrations, many writers at once, and a database that goes away."""

import subprocess
import sys
import threading
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy.exc import OperationalError

from tests.fixtures.commands import Cli
from tests.ports import free_port
from tests.storage.workshop import build, execute, recording, step
from tokenmill.storage import Registry
from tokenmill.storage.db import schema
from tokenmill.storage.db.database import Database
from tokenmill.storage.db.migrations import alembic_config
from tokenmill.storage.upkeep.audit import audit

# Forks, so that sixteen processes do not each spend a second on imports.
PUBLISHERS = """
import multiprocessing, sys
import tokenmill.storage.db.migrations
from tests.storage.workshop import publish
from tokenmill.storage import Registry

def work(number):
    barrier.wait()
    registry = inherited or Registry.open(sys.argv[1])
    barrier.wait()
    publish(registry, "dataset/web", {"own": str(number), "shared": "same"})
    barrier.wait()
    publish(registry, "dataset/equal", {"shared": "equal"})

inherited = Registry.open(sys.argv[1]) if sys.argv[2] == "inherited" else None
context = multiprocessing.get_context("fork")
barrier = context.Barrier(16, timeout=240)
processes = [context.Process(target=work, args=(number,)) for number in range(16)]
[process.start() for process in processes]
[process.join() for process in processes]
assert [process.exitcode for process in processes] == [0] * 16
assert inherited is None or len(inherited.versions()) == 17
"""


@pytest.mark.parametrize("opening", ["fresh", "inherited"])
def test_sixteen_processes_get_consecutive_versions(database, tmp_path, opening):
    """Either they all create the registry at once, or they all inherit its pool across a fork."""
    command = [sys.executable, "-c", PUBLISHERS, tmp_path, opening]
    subprocess.run(command, check=True, cwd=Path(__file__).parents[2])
    with Registry.open(tmp_path) as registry:
        versions = registry.versions(name="web")
        assert sorted(version.number for version in versions) == list(range(1, 17))
        assert sorted(int(Path(version.path, "own").read_text()) for version in versions) == list(range(16))
        assert len(registry.versions(name="equal")) == 1
        assert len(registry.runs(status="succeeded")) == 32
        assert audit(registry).problems == []


def test_the_migrations_give_the_schema_that_the_code_uses(registry):
    def differences(connection):
        context = MigrationContext.configure(connection, opts={"version_table": schema.REVISION_TABLE})
        return compare_metadata(context, schema.metadata)

    assert registry.database.read(differences) == []
    assert ScriptDirectory.from_config(alembic_config()).get_heads() == [schema.REVISION]


def test_a_newer_schema_is_refused_untouched(registry, mill):
    build(registry)
    execute(registry, "UPDATE tm_revision SET version_num = '9999'")
    outcome = mill.run("ls")
    assert outcome.status == 2
    assert "newer than this tokenmill" in outcome.stderr
    assert registry.query("SELECT version_num, (SELECT count(*) FROM versions) FROM tm_revision").rows == [("9999", 2)]


def test_a_migration_that_fails_leaves_nothing(database, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Database, "commit", lambda *_: 1 / 0)
        Registry.open(tmp_path)
    with Registry.open(tmp_path) as registry:
        assert build(registry)[0].number == 1


def test_a_run_survives_a_restart(postgres, tmp_path):
    with Registry(tmp_path, postgres.new_registry()) as registry, recording(registry) as recorder:
        step(recorder, "part", {"a": "before"})
        postgres.stop()
        starting = threading.Timer(0.3, postgres.start)
        starting.start()
        try:
            version, _ = recorder.publish("dataset", "web", step(recorder, "dataset", {"a": "after"}), details={})
        finally:
            starting.join()
        assert (version.number, len(registry.steps(recorder.id))) == (1, 2)


def test_a_commit_whose_answer_is_lost_is_not_applied_twice(registry, monkeypatch):
    calls = []

    def commit_then_disconnect(self, connection):
        connection.commit()
        calls.append(None)
        if len(calls) % 2:
            raise OperationalError("COMMIT", None, ConnectionError("server closed the connection"))

    monkeypatch.setattr(Database, "commit", commit_then_disconnect)
    with recording(registry) as recorder:
        _, created = recorder.publish("dataset", "web", step(recorder, "dataset", {"a": "1"}), details={})
    assert created
    assert (len(registry.runs()), len(registry.steps(recorder.id)), len(registry.events())) == (1, 1, 1)


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://mill:hunter2@127.0.0.1:{closed}/db",
        "postgresql://mill:hunter2@127.0.0.1:{open}/postgres",
        "postgresql://mill@127.0.0.1:{closed}/db?password=hunter2",
        "postgresql://mill:x@hunter2@127.0.0.1:{closed}/db",
        "postgresql://mill:hunter2@127.0.0.1:port/db",
        "mysql://mill:hunter2@127.0.0.1:{closed}/db",
        "mill:hunter2@127.0.0.1/db",
    ],
)
def test_a_registry_that_cannot_be_opened_gives_a_message_without_the_password(postgres, tmp_path, monkeypatch, url):
    monkeypatch.setenv("TOKENMILL_REGISTRY", url.format(closed=free_port(), open=postgres.port))
    outcome = Cli(tmp_path).run("ls", "--json")
    assert outcome.status == 2
    assert "registry" in outcome.stderr
    assert "hunter2" not in outcome.stdout + outcome.stderr


def test_a_file_that_is_no_database_is_reported_and_kept(tmp_path):
    (tmp_path / "registry.sqlite").write_text("not a database, " * 100)
    outcome = Cli(tmp_path).run("ls")
    assert (outcome.status, "restore it" in outcome.stderr) == (2, True)
    assert (tmp_path / "registry.sqlite").read_text() == "not a database, " * 100
