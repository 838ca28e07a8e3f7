"""A home from each released schema still opens, reads, verifies and takes new versions."""

import os
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy
from alembic import command

from tests.fixtures.commands import Cli
from tests.storage.released.make import TEXTS
from tests.storage.workshop import publish
from tokenmill import load_tokenizer
from tokenmill.storage import Registry
from tokenmill.storage.db import schema
from tokenmill.storage.db.database import parse_url
from tokenmill.storage.db.migrations import alembic_config

STORED = {path.name.partition(".")[0]: path for path in Path(__file__).with_name("released").glob("*.tar.xz")}


def copy_to_postgres(file, revision):
    """Give Postgres that release's schema, and the same rows."""
    engine, config, tables = (
        sqlalchemy.create_engine(parse_url(os.environ["TOKENMILL_REGISTRY"])),
        alembic_config(),
        sqlalchemy.MetaData(),
    )
    with engine.begin() as connection, closing(sqlite3.connect(file)) as source:
        config.attributes["connection"] = connection
        command.upgrade(config, revision)
        tables.reflect(connection)
        source.row_factory = sqlite3.Row
        for table in tables.sorted_tables:
            connection.execute(table.delete())
            if rows := [dict(row) for row in source.execute(f"SELECT * FROM {table.name}")]:
                connection.execute(table.insert(), rows)
    engine.dispose()
    file.unlink()


def test_todays_schema_has_a_stored_home():
    assert schema.REVISION in STORED


@pytest.mark.parametrize("revision", sorted(STORED))
def test_an_old_home_works(revision, database, tmp_path, prefect_api, monkeypatch):
    with tarfile.open(STORED[revision]) as archive:
        archive.extractall(tmp_path, filter="data")
    mill = Cli(tmp_path / "home")
    if database == "postgres":
        copy_to_postgres(mill.home / "registry.sqlite", revision)
    head = (mill.home / "head.txt").read_text()
    assert mill("audit", "--head", head)["versions"] == 3
    with Registry.open(mill.home) as registry:
        tokenizer = load_tokenizer(registry.get("web@prod").path)
        assert tokenizer.decode(tokenizer.encode(TEXTS[0])) == TEXTS[0]
        assert [file.dropped for file in registry.inputs(registry.get("dataset/web@1").run)] == [{"empty": 1}]
        assert registry.lineage("spare@1").node.tombstone.why == "not needed"
        assert [run.name for run in registry.runs(status="failed")] == ["failed"]
        assert publish(registry, "dataset/spare", {"a": "new"}).number == 2
    assert [each["ref"] for each in mill("find", "--text", TEXTS[35])["datasets"]] == ["dataset/web@2"]
    assert mill("verify", "dataset/web@2")["passed"]
    assert mill("audit", "--head", head)["passed"]
    monkeypatch.delenv("TOKENMILL_REGISTRY", raising=False)
    assert len(Cli(tmp_path / "other")("pull", mill.home / "web.tar")["versions"]) == 2
