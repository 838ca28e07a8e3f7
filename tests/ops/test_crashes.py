"""A build stopped at every point where it writes or commits.

These builds run the flow's body with its tasks called in turn, without Prefect, so that the points come in a fixed
order and there is time for all of them. test_lifecycle.py and benchmarks/crashes.py kill real processes.
"""

import errno
import os
import shutil
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from threading import Barrier
from unittest import mock

import pytest

from tests.fixtures.corpora import prose, write_jsonl
from tests.fixtures.reading import call_at_once, call_plainly
from tokenmill.flows import base
from tokenmill.flows.building import build
from tokenmill.flows.settings.building import BuildSettings
from tokenmill.storage.db import runs
from tokenmill.storage.db.database import Database
from tokenmill.storage.recorder import Recorder
from tokenmill.storage.registry import Registry
from tokenmill.storage.store.base import Store
from tokenmill.storage.upkeep.audit import audit
from tokenmill.tasks.runners import Runner

# Files are written into scratch folders, get their names by a rename or a link, and are then named by a commit.
POINTS = [(Store, "put"), (Path, "replace"), (Path, "hardlink_to"), (Database, "commit")]
SOURCES = tuple(str(Path(base.__file__).parents[1] / folder) for folder in ("core", "flows", "storage", "tasks"))


@pytest.fixture(scope="module")
def run_build(tmp_path_factory):
    corpus = tmp_path_factory.mktemp("crashes")
    write_jsonl(corpus / "a.jsonl", prose()[:8])
    write_jsonl(corpus / "b.jsonl", prose()[7:12])  # one document twice, so that a shard is rewritten
    settings = BuildSettings(corpus=[str(corpus)], name="web", vocab_size=400, splits="train=1", dedup=True).resolved()

    def run_build(home):
        with Registry(home) as registry, base.start_run("build", settings, registry) as run:
            result = base.conclude(run, build.body(run, settings))
        return {result[kind]["ref"]: result[kind]["digest"] for kind in ("tokenizer", "dataset")}

    with (
        mock.patch.multiple(Runner, submit=call_at_once, call=call_plainly),
        mock.patch.object(os, "fsync"),
        mock.patch.object(runs, "SILENCE_SECONDS", 0),  # a run that has lost its lock file is known by its heartbeat
    ):
        yield run_build


@pytest.fixture(scope="module")
def unbroken(run_build, tmp_path_factory):
    return run_build(tmp_path_factory.mktemp("unbroken"))


@contextmanager
def at_each_point(action, seen):
    """Call `action(name)` just before a write or commit, if the code has not come to it by that chain of calls yet."""

    def wrap(original):
        def wrapped(*arguments, **keywords):
            frames = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(None)]
            chain = (original.__name__, *(frame for frame in frames if frame[0].startswith(SOURCES)))
            if chain not in seen:
                seen.add(chain)
                action(original.__name__)
            return original(*arguments, **keywords)

        return wrapped

    with pytest.MonkeyPatch.context() as patch:
        for owner, name in POINTS:
            patch.setattr(owner, name, wrap(getattr(owner, name)))
        yield


def check_recovery(run_build, home, unbroken):
    """Nothing partial is visible; the next run repeats no finished step, ends as an unbroken one, and clears up."""
    with Registry(home) as registry:
        assert audit(registry).problems == []
        assert all(unbroken[version.ref] == version.digest for version in registry.versions())
        assert "running" not in [run.status for run in registry.runs()]
        finished = {step.key for run in registry.runs() for step in registry.steps(run.id) if step.digest}
        assert run_build(home) == unbroken
        assert not finished & {step.key for step in registry.steps(registry.runs()[0].id) if not step.reused}
        assert audit(registry).problems == []
    assert not any((home / "store" / "tmp").iterdir())


def test_killed_at_every_point(run_build, unbroken, tmp_path):
    """What a kill -9 leaves is what is on the disk at that moment, so each point's copy of the home stands for one."""
    copies = []

    def copy_home(name):
        copies.append(shutil.copytree(tmp_path / "home", tmp_path / f"{len(copies)}-{name}"))

    with at_each_point(copy_home, set()):
        run_build(tmp_path / "home")
    assert {copy.name.partition("-")[2] for copy in copies} == {name for _, name in POINTS}
    for copy in copies:
        check_recovery(run_build, copy, unbroken)


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()], ids=repr)
def test_a_full_disk_or_ctrl_c_at_every_point(run_build, unbroken, tmp_path, error):
    """Each run stops at the first point that has not stopped one before, on the same home, until one gets through."""
    seen, stops = set(), 0

    def stop(_):
        raise error.with_traceback(None)

    while True:
        try:
            with at_each_point(stop, seen):
                assert run_build(tmp_path) == unbroken
            break
        except type(error):
            stops += 1
        assert not any((tmp_path / "store").glob("tmp/*"))
        with Registry(tmp_path) as registry:
            assert audit(registry).problems == []
    assert stops > 40
    check_recovery(run_build, tmp_path, unbroken)


def test_two_equal_runs_at_once_make_one_version(run_build, unbroken, tmp_path, monkeypatch):
    together = Barrier(2, timeout=240)
    publish = Recorder.publish

    def publish_together(*arguments, **keywords):
        together.wait()
        return publish(*arguments, **keywords)

    monkeypatch.setattr(Recorder, "publish", publish_together)
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(run_build, [tmp_path] * 2)) == [unbroken] * 2
    with Registry(tmp_path) as registry:
        assert {version.ref for version in registry.versions()} == unbroken.keys()
        assert audit(registry).problems == []


def test_a_full_disk_gets_a_message(cli, corpus, monkeypatch):
    monkeypatch.setattr(Store, "put", mock.Mock(side_effect=OSError(errno.ENOSPC, "No space left on device")))
    outcome = cli.run("build", corpus, "--name", "web")
    assert (outcome.status, "Free some space" in outcome.stderr) == (2, True)
    assert [run.status for run in Registry(cli.home).runs()] == ["failed"]
