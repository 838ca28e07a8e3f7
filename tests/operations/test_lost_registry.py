"""A registry that was emptied or lost must never make its store look like garbage."""

import pytest

from tests.fixtures.commands import Cli
from tests.storage.workshop import build, stored_bytes
from tokenmill import TokenmillError
from tokenmill.storage import Registry


@pytest.fixture
def mill(tmp_path):
    with Registry(tmp_path / "home") as registry:
        build(registry)
    return Cli(registry.home)


@pytest.mark.parametrize("state", ["has 0 bytes", "is missing"])
def test_it_is_refused_and_nothing_is_changed(mill, state):
    file, log, before = mill.home / "registry.sqlite", mill.home / "registry.sqlite-wal", stored_bytes(mill.home)
    log.write_text("the last commits")
    file.write_bytes(b"") if state == "has 0 bytes" else file.unlink()
    for words in (["ls"], ["audit"], ["gc", "--yes"], ["purge", "--yes"], ["encode", "web"], ["pull", "a.tar"]):
        outcome = mill.run(*words)
        assert (outcome.status, f"{file} {state}, but the store" in outcome.stderr) == (2, True), outcome.stderr
    with pytest.raises(TokenmillError, match=state):
        Registry.open(mill.home)
    assert (stored_bytes(mill.home), log.read_text()) == (before, "the last commits")
    assert file.read_bytes() == b"" if state == "has 0 bytes" else not file.exists()


def test_an_empty_file_beside_an_empty_store_is_a_first_run_that_was_killed(tmp_path):
    (tmp_path / "registry.sqlite").touch()
    assert Cli(tmp_path)("ls") == []


def test_a_new_registry_collects_nothing_in_an_old_store(mill, database, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKENMILL_STORE", str(mill.home / "store"))
    [mark] = (mill.home / "store/registries").iterdir()
    mark.unlink()
    before, other = stored_bytes(mill.home), Cli(tmp_path / "other")
    Registry.open(other.home).close()
    for words in (["audit"], ["gc", "--yes"], ["purge", "--yes"]):
        outcome = other.run(*words)
        assert (outcome.status, "has no record of any run" in outcome.stderr) == (2, True)
    assert stored_bytes(mill.home) == before

    mark.touch()
    with Registry.open(other.home) as registry:
        build(registry, "two")
    assert "If that registry was lost, restore it" in other("gc", "--yes")["waiting"]
    assert b"sample of one" in stored_bytes(mill.home)
