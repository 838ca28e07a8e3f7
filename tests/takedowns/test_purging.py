"""A purge is done or visibly unfinished, wherever it dies."""

import itertools
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from unittest.mock import Mock

import pytest

from tests.storage.workshop import execute, object_path, recording
from tests.takedowns.people import SECRET, files_with, refs, sha256
from tokenmill.arrays.hash_sets import keys_of
from tokenmill.storage import Registry
from tokenmill.storage.db.database import Database
from tokenmill.storage.store import local
from tokenmill.storage.store.local import LocalStore
from tokenmill.storage.upkeep import takedown
from tokenmill.storage.upkeep.audit import audit
from tokenmill.storage.upkeep.requests import Request
from tokenmill.storage.upkeep.search import search


class Killed(BaseException):
    pass


def kill_at(patch, fatal):
    """Let that many writes through. After that the process is dead, and makes no other."""
    writes = itertools.count()

    def guarded(write):
        def call(*arguments):
            if next(writes) >= fatal:
                raise Killed
            return write(*arguments)

        return call

    for owner, name in ((Database, "commit"), (local, "rename_durably"), (LocalStore, "delete")):
        patch.setattr(owner, name, guarded(getattr(owner, name)))


def look_for(registry, text):
    return search(registry, Request(keys_of([sha256(text)])), everywhere=True)


def test_it_may_die_at_any_write(site, tmp_path):
    states = []
    with Registry(site.home) as registry:
        found = look_for(registry, SECRET)
    while "standing" not in states:
        with Registry(shutil.copytree(site.home, tmp_path / str(len(states)))) as registry:
            with pytest.MonkeyPatch.context() as patch, suppress(Killed):
                kill_at(patch, len(states))
                takedown.purge(registry, found)
            states += [each.state for each in registry.takedowns()] or ["none"]
            if states[-1] == "none":
                assert len(registry.versions()) == 4 and audit(registry).problems == []
                continue
            if states[-1] == "unfinished":
                assert "Takedown 1 is unfinished" in audit(registry).problems[0]
                assert takedown.purge(registry, None).finished == [1]
            assert files_with(site.traces, registry.home) == audit(registry).problems == []
    assert [state for state, _ in itertools.groupby(states)] == ["none", "unfinished", "standing"]


def test_a_folder_whose_removal_was_interrupted_is_swept(tmp_path):
    store = LocalStore(tmp_path)
    with pytest.MonkeyPatch.context() as patch, suppress(KeyboardInterrupt), store.scratch() as folder:
        patch.setattr(shutil, "rmtree", Mock(side_effect=KeyboardInterrupt))
    assert folder.exists()
    store.sweep()
    assert not folder.exists()


def test_it_may_be_killed_with_a_folder_half_deleted(site, mill):
    script = """
import os, shutil, signal, sys
from tokenmill.cli.app import run
remove = shutil.rmtree
shutil.rmtree = lambda path, **options: (
    os.kill(os.getpid(), signal.SIGKILL) if os.path.exists(f"{path}/manifest.json") else remove(path, **options)
)
run(sys.argv[1:])
"""
    words = ["purge", "--text", SECRET, "--yes", "--home", mill.home]
    assert subprocess.run([sys.executable, "-c", script, *words], check=False).returncode == -signal.SIGKILL
    assert files_with(site.traces, mill.home / "store/tmp", mill.home / "store/objects")
    assert "unfinished" in mill.run("takedowns", "--lift", 1).stderr
    found, audited = mill("find", "--text", SECRET), mill.run("audit")
    assert (found["unfinished"], refs(found["tokenizers"])) == ([1], ["tokenizer/web@1"])
    assert audited.status == 1 and "Takedown 1 is unfinished" in audited.stdout
    assert mill("purge", "--text", "Another request.", "--yes")["finished"] == [1, 2]
    assert files_with(site.traces, mill.home) == [] and mill("audit")["passed"]


def test_a_run_that_starts_meanwhile_leaves_it_unfinished(mill, monkeypatch):
    delete = takedown._delete_files

    def during_a_run(registry):
        with recording(registry):
            return delete(registry)

    with monkeypatch.context() as patch:
        patch.setattr(takedown, "_delete_files", during_a_run)
        outcome = mill.run("purge", "--text", SECRET, "--yes", "--json")
    assert (outcome.status, outcome.json()["unfinished"]) == (1, [1])
    assert mill("purge", "--yes")["finished"] == [1]


def test_a_file_that_could_not_be_searched_is_purged_once_it_is_back(site, mill, tmp_path):
    [shard] = mill("find", "--text", SECRET)["datasets"][0]["shards"]
    with Registry.open(mill.home) as registry:
        path = object_path(registry, registry.get("dataset/web").artifact.file(shard["shard"]))
    path.rename(tmp_path / "away")
    assert mill.run("purge", "--text", SECRET, "--yes").status == 1
    assert [each["state"] for each in mill("takedowns")] == ["unfinished"]
    (tmp_path / "away").rename(path)
    assert mill("purge", "--yes")["finished"] == [1]
    assert files_with(site.traces, mill.home) == [] and mill("audit")["passed"]


@pytest.mark.parametrize(
    "statement",
    [
        "DELETE FROM tm_takedowns",
        "UPDATE tm_takedowns SET state = 'lifted'",
        "UPDATE tm_takedowns SET digest = NULL, documents = NULL",
        "UPDATE tm_takedowns SET why = 'request 2'",
        "UPDATE tm_takedowns SET who = 'another'",
        "UPDATE tm_takedowns SET happened_at = '2001-01-01T00:00:00+00:00'",
        "INSERT INTO tm_takedowns SELECT 2, state, who, happened_at, why, NULL, NULL FROM tm_takedowns",
        "UPDATE tm_erasures SET trace = NULL",
        "UPDATE tm_artifacts SET state = 'removed' WHERE kind = 'takedown'",
    ],
)
def test_the_audit_notices_a_takedown_that_was_edited(purged, statement):
    with Registry.open(purged.home) as registry:
        execute(registry, statement)
    assert purged.run("audit").status == 1
