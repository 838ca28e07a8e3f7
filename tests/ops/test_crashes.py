"""Every command that writes, stopped at the points where it writes or commits.

The commands run here with their tasks called in turn, without Prefect, so that the points come in a fixed order and
there is time for all of them. test_lifecycle.py and benchmarks/crashes.py kill real processes.
"""

import errno
import itertools
import os
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from pathlib import Path
from threading import Barrier
from unittest import mock

import pytest
from prefect import Task

from tests.fixtures.corpora import code, prose
from tests.fixtures.reading import call_at_once, call_plainly
from tests.ops.crashing import CASES, Site, Trial, copy, statements_compiled_once
from tokenmill.cli import making
from tokenmill.flows import base
from tokenmill.flows.building import build
from tokenmill.flows.settings.building import BuildSettings
from tokenmill.storage.db.database import Database
from tokenmill.storage.recorder import Recorder
from tokenmill.storage.registry import Registry
from tokenmill.storage.store.base import Store
from tokenmill.storage.upkeep.audit import audit
from tokenmill.tasks.runners import Runner

# A file is written, flushed, given its name by a rename or a link, and then named by a commit.
WRITES = ("mkdir", "fsync", "rename", "replace", "link", "unlink", "rmdir")
POINTS = [*((os, name) for name in WRITES), (Database, "commit")]
SOURCES = tuple(str(Path(base.__file__).parents[1] / folder) for folder in ("cli", "core", "flows", "storage", "tasks"))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with (
        mock.patch.multiple(Runner, submit=call_at_once, call=call_plainly),
        mock.patch.object(base.RecordedFlow, "__call__", lambda flow, settings: flow.fn(settings)),
        mock.patch.object(Task, "__call__", lambda task, *arguments: task.fn(*(each.unwrap() for each in arguments))),
        mock.patch.object(making, "prefect_server", lambda *_: nullcontext()),
        mock.patch.object(os, "fsync", lambda _: None),
        statements_compiled_once(),
    ):
        yield Site(tmp_path_factory.mktemp("crashes"), prose(12), code(6))


@contextmanager
def at_each_point(action):
    """Call `action(chain)` just before each write or commit. The chain is the calls that led to it, innermost first."""
    acting = []

    def wrap(name, original):
        def wrapped(*arguments, **keywords):
            if not acting:
                frames = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(None)]
                acting.append(name)
                try:
                    action((name, *(frame for frame in frames if frame[0].startswith(SOURCES))))
                finally:
                    acting.clear()
            return original(*arguments, **keywords)

        return wrapped

    with pytest.MonkeyPatch.context() as patch:
        for owner, name in POINTS:
            patch.setattr(owner, name, wrap(name, getattr(owner, name)))
        yield


def kill_at(trial, is_wanted, folder, *, quick):
    """What a kill -9 leaves is what is on the disk at that moment, so a copy of that stands for one.

    A point is passed over if nothing has changed since the last copy; with `quick`, nothing but the store's scratch.
    """
    copies, listings = [], []

    def keep(chain):
        paths = (path for path in trial.site.work.rglob("*") if not (quick and "/store/tmp" in str(path)))
        listing = {path: path.is_file() and path.stat().st_mtime_ns for path in paths}
        if listing not in listings[-1:] and not (quick and chain[0] in ("mkdir", "fsync")) and is_wanted(chain):
            listings.append(listing)
            copies.append((copy(trial.site.work, folder / str(len(copies))), chain))

    with at_each_point(keep):
        assert trial.site.run(trial.case).status == 0
    for kept, (name, *frames) in copies:
        copy(kept, trial.site.work)
        try:
            trial.check_rerun(trial.check_stopped())
        except AssertionError as error:
            error.add_note(f"Killed before {name} at " + " < ".join(f"{Path(f).name}:{line}" for f, line in frames))
            raise
    return len(copies)


def first_times(limit, frames=None):
    """Accept each chain of calls, or its innermost frames, up to `limit` times."""
    seen = Counter()

    def is_wanted(chain):
        seen[chain[:frames]] += 1
        return seen[chain[:frames]] <= limit

    return is_wanted


@pytest.mark.parametrize("name", CASES)
def test_killed_at_each_kind_of_point(site, name, tmp_path):
    assert kill_at(Trial(site, CASES[name]), first_times(1, frames=4), tmp_path, quick=True) >= 3


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_killed_at_every_point(site, name, tmp_path):
    """The second time that a loop comes to a point, its work is half done."""
    assert kill_at(Trial(site, CASES[name]), first_times(2), tmp_path, quick=False) >= 3


FULL_DISK, CTRL_C = OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()


def stop_until_done(trial, error, status, is_wanted):
    """Each run stops at the next point that is wanted, in the same home, until one gets through."""
    stops = []

    def stop(chain):
        if chain[0] not in ("mkdir", "unlink", "rmdir") and len(stops) == runs and is_wanted(chain):
            stops.append(chain)
            raise error.with_traceback(None)

    for runs in itertools.count():
        with at_each_point(stop):
            outcome = trial.site.run(trial.case)
        if len(stops) == runs:
            break
        now = trial.check_stopped()
        assert not [path for path in now.files if "tmp/" in path or ".tokenmill-" in path]
        if error is FULL_DISK and outcome.status == 0:  # it tried again, or warned of a file that it can do without
            assert now.record == trial.after.record, stops[-1]
            assert now.files == trial.after.files or "could not be written" in outcome.stderr, stops[-1]
            trial.site.start(trial.case.start)
        else:
            assert outcome.status == status, (outcome.stderr, stops[-1])
    assert stops
    trial.check_rerun(trial.site.look())


@pytest.mark.parametrize(("error", "status"), [(FULL_DISK, 2), (CTRL_C, 130)], ids=["full disk", "ctrl-c"])
def test_a_build_that_is_stopped_clears_up_at_once(site, error, status):
    stop_until_done(Trial(site, CASES["build"]), error, status, first_times(1, frames=4))


@pytest.mark.slow
@pytest.mark.parametrize(("error", "status"), [(FULL_DISK, 2), (CTRL_C, 130)], ids=["full disk", "ctrl-c"])
@pytest.mark.parametrize("name", CASES)
def test_a_full_disk_or_ctrl_c_at_every_point(site, name, error, status):
    stop_until_done(Trial(site, CASES[name]), error, status, first_times(1))


def test_two_equal_runs_at_once_make_one_version(site, tmp_path, monkeypatch):
    settings = BuildSettings(corpus=[str(site.root / "web")], name="web", vocab_size=400, splits="train=1").resolved()
    together, publish = Barrier(2, timeout=240), Recorder.publish

    def publish_together(*arguments, **keywords):
        together.wait()
        return publish(*arguments, **keywords)

    def run_build(home):
        with Registry(home) as registry, base.start_run("build", settings, registry) as run:
            result = base.conclude(run, build.body(run, settings))
        return {result[kind]["ref"]: result[kind]["digest"] for kind in ("tokenizer", "dataset")}

    alone = run_build(tmp_path / "alone")
    monkeypatch.setattr(Recorder, "publish", publish_together)
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(run_build, [tmp_path / "home"] * 2)) == [alone] * 2
    with Registry(tmp_path / "home") as registry:
        assert {version.ref for version in registry.versions()} == alone.keys()
        assert audit(registry).problems == []


def test_a_full_disk_gets_a_message(site, monkeypatch):
    site.start("nothing")
    monkeypatch.setattr(Store, "put", mock.Mock(side_effect=FULL_DISK))
    outcome = site.run(CASES["build"])
    assert (outcome.status, "Free some space" in outcome.stderr) == (2, True)
    assert [run.status for run in site.look().runs.values()] == ["failed"]
