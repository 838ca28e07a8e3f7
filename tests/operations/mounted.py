"""Homes on full, read-only and shared file systems. `test_mounts.py` runs this file under `unshare -m`."""

import errno
import os
import shutil
import sqlite3
import stat
import subprocess
import tarfile
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest

from tests.fixtures.commands import Cli
from tests.operations.accounts import ALICE, BOB, TEAM, as_account
from tests.ports import free_port
from tests.storage.released.make import TEXTS
from tests.storage.workshop import build, flip_byte, object_path, publish, recording, step
from tokenmill import InputError
from tokenmill.failures import explain
from tokenmill.flows.server.connection import announced, prefect_folder, prefect_server, server_failure
from tokenmill.storage import Registry, machines
from tokenmill.storage.db.runs import count_runs
from tokenmill.storage.recorder import Recorder
from tokenmill.storage.upkeep.audit import audit

RELEASED = Path(__file__).parents[1] / "storage/released"
LOOK_UPS = [
    ["ls"],
    ["show", "dataset/web@2"],
    ["runs"],
    ["lineage", "dataset/web@2"],
    ["diff", "dataset/web@1", "dataset/web@2"],
    ["find", "--text", TEXTS[35]],
    ["find", "--contains", "Document 35"],
    ["query", "SELECT ref FROM versions ORDER BY ref"],
    ["alias"],
    ["takedowns"],
    ["audit"],
    ["gc"],
    ["rm", "dataset/web@1"],
    ["encode", "web@prod"],
    ["vocab", "web@prod"],
    ["peek", "dataset/web@2"],
    ["dropped", "dataset/web@1"],
    ["card", "dataset/web@2"],
]


def mount(*words):
    assert Path("/proc/self/ns/mnt").readlink() != Path(f"/proc/{os.getppid()}/ns/mnt").readlink(), "use unshare -m"
    subprocess.run(["mount", *words], check=True)


@contextmanager
def mounted(*words):
    mount(*words)
    try:
        yield words[-1]
    finally:
        subprocess.run(["umount", "--lazy", words[-1]], check=True)


@pytest.fixture
def disk():
    """An empty file system of 8 MiB, which every account can reach."""
    options = "size=8m,nr_inodes=500,mode=755"
    with tempfile.TemporaryDirectory() as folder, mounted("-t", "tmpfs", "-o", options, "tmpfs", Path(folder)):
        yield Path(folder)


def fill(disk, what="bytes"):
    with pytest.raises(OSError, match="No space left"):
        while True:
            with tempfile.NamedTemporaryFile(dir=disk, delete=False, buffering=0) as file:
                file.write(bytes(1 << 20 if what == "bytes" else 0))
    assert (os.statvfs(disk).f_bavail if what == "bytes" else os.statvfs(disk).f_favail) == 0


def released_home(folder, revision):
    with tarfile.open(RELEASED / f"{revision}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder / "home"


def leave_a_log(home, *, index):
    """As a killed writer does: a commit that is in the log alone."""
    names = ["registry.sqlite", "registry.sqlite-wal", *(["registry.sqlite-shm"] if index else [])]
    with closing(sqlite3.connect(home / names[0], isolation_level=None)) as connection:
        connection.execute("UPDATE tm_runs SET message = 'only in the log' WHERE status = 'failed'")
        left = {name: (home / name).read_bytes() for name in names}
    for name, data in left.items():
        (home / name).write_bytes(data)


@contextmanager
def obstacle(kind, disk):
    if kind == "mount":
        mount("-o", "remount,ro", disk)
    elif kind != "rights":
        fill(disk, kind)
    with as_account(BOB) if kind == "rights" else ExitStack():
        yield


def look_up(home):
    return [Cli(home)(*words, stdin=TEXTS[0]) for words in LOOK_UPS]


@pytest.mark.parametrize(("revision", "kind"), [("0001", "mount"), ("0002", "rights"), ("0002", "bytes")])
def test_every_look_up_answers_as_it_does_with_write_access(disk, revision, kind):
    home = released_home(disk, revision)
    leave_a_log(home, index=False)
    expected = look_up(home)
    shutil.rmtree(home)
    leave_a_log(released_home(disk, revision), index=False)
    with obstacle(kind, disk):
        assert look_up(home) == expected


@pytest.mark.parametrize("log", ["none", "alone", "with its index"])
@pytest.mark.parametrize("kind", ["mount", "rights", "bytes", "inodes"])
@pytest.mark.parametrize("revision", ["0001", "0002"])
def test_a_read_misses_no_commit_and_a_write_names_the_cause(disk, revision, kind, log):
    home = released_home(disk, revision)
    if log != "none":
        leave_a_log(home, index=log != "alone")
    with obstacle(kind, disk), Registry.open(home) as registry:
        [failed] = registry.runs(status="failed")
        assert (failed.message == "only in the log") == (log != "none")
        assert registry.query("SELECT message FROM runs WHERE status = 'failed'").rows == [(failed.message,)]
        with pytest.raises(OSError) as raised:
            publish(registry, "dataset/new", {"a": "new" * 100_000})
    cause = {"mount": "Read-only file system", "rights": "Permission denied", "bytes": "No space", "inodes": "inodes"}
    message, status = explain(raised.value)
    assert (status, cause[kind] in message, str(home) in message, "restore" in message) == (2, True, True, False)


@pytest.mark.parametrize("revision", ["0001", "0002"])
def test_pull_from_a_read_only_home(disk, tmp_path, revision):
    home = released_home(disk, revision)
    mount("-o", "remount,ro", disk)
    assert len(Cli(tmp_path)("pull", "--all", "--from", home)["versions"]) == 4
    assert Cli(tmp_path)("audit")["passed"]


@pytest.fixture
def view(disk):
    """The same disk, mounted again read-only."""
    with tempfile.TemporaryDirectory() as folder, mounted("-o", "bind,ro", disk, Path(folder)):
        yield Path(folder)


@pytest.mark.parametrize("revision", ["0001", "0002"])
def test_a_reader_that_stays_open_sees_each_new_commit(disk, view, revision):
    home = released_home(disk, revision)
    with Registry.open(view / "home") as reader:
        assert reader.versions(name="new") == []
        with Registry.open(home) as writer:
            publish(writer, "dataset/new", {"a": "in the log"})
            assert len(reader.versions(name="new")) == 1
            publish(writer, "dataset/new", {"a": "and then in the file"})
        assert len(reader.versions(name="new")) == 2


def test_a_read_that_a_writer_disturbs_is_made_again(disk, view):
    home, counts = released_home(disk, "0002"), []

    def count_while_written(connection):
        counts.append(count_runs(connection))
        if len(counts) == 1:
            with Registry.open(home) as writer:
                build(writer)
        return counts[-1]

    with Registry.open(view / "home") as reader:
        assert reader.database.read(count_while_written) == counts[0] + 1


@pytest.mark.parametrize("what", ["bytes", "inodes"])
def test_rm_and_gc_free_a_full_disk_that_others_keep_filling(disk, what):
    mill = Cli(disk / "home")
    with Registry.open(mill.home) as registry:
        publish(registry, "dataset/large", {str(n): str(n) * 100_000 for n in range(20)})
        build(registry)
    fill(disk, what)
    assert mill("rm", "dataset/large", "--yes")["versions"] == ["dataset/large@1"]
    fill(disk, what)
    assert mill("gc", "--yes")["bytes"] == 3_000_000
    with Registry.open(mill.home) as registry:
        assert build(registry, "two")[1].number == 2
        assert audit(registry).problems == []


def test_gc_frees_space_even_if_its_own_record_does_not_fit(disk):
    mill = Cli(disk / "home")
    with Registry.open(mill.home) as registry:
        build(registry)
        with recording(registry) as recorder:
            step(recorder, "part", {"large": "x" * 1_000_000})
    reserve = mill.home / "registry.sqlite-reserve"
    shutil.rmtree(reserve)
    fill(disk)
    outcome = mill.run("gc", "--yes")
    assert (outcome.status, "Delete a few megabytes" in outcome.stderr) == (2, True)
    next(path for path in disk.iterdir() if path.is_file() and path.stat().st_size).unlink()
    reserve.mkdir(exist_ok=True)
    (reserve / "0").write_bytes(bytes(32 << 10))  # room for the log's index, and none for the log
    fill(disk)
    assert mill("gc", "--yes")["bytes"] == 1_000_000
    assert mill("audit")["passed"]


def test_a_run_that_could_not_record_its_end_is_not_live(disk):
    mill = Cli(disk / "home")
    with Registry.open(mill.home) as registry:
        recorder = Recorder.start(registry, "build", {}, {})
        step(recorder, "part", {"large": "x" * 1_000_000})
        fill(disk)
        with pytest.raises(OSError, match="No space"):
            recorder.fail("The disk is full. " * 10_000)
        assert registry.query("SELECT status FROM runs").rows == [("running",)]
        assert [run.status for run in registry.runs(status="crashed")] == ["crashed"]
        assert (registry.runs(status="running"), registry.run(recorder.id).status) == ([], "crashed")
    collected = mill("gc", "--yes")
    assert (collected["bytes"], collected["waiting"]) == (1_000_000, None)


def test_a_quota_is_named_although_sqlite_reports_only_an_io_error(disk, monkeypatch):
    """A tmpfs need not support quotas. So the disk is really full, and Python is told that it is the quota."""

    def over_quota(**_):
        raise OSError(errno.EDQUOT, os.strerror(errno.EDQUOT))

    mill = Cli(released_home(disk, "0002"))
    versions = mill("ls")
    fill(disk)
    monkeypatch.setattr(tempfile, "TemporaryFile", over_quota)
    assert mill("ls") == versions
    outcome = mill.run("alias", "dataset/web@1", "old")
    assert (outcome.status, "have the quota raised" in outcome.stderr) == (2, True), outcome.stderr


def test_a_failure_of_the_server_of_serve_names_a_full_disk_or_else_its_log(disk):
    def failure():
        with pytest.raises((InputError, OSError)) as raised, prefect_server(disk / "home"):
            httpx.get(f"{api_url}/health", trust_env=False)
        return explain(raised.value).message

    api_url = f"http://127.0.0.1:{free_port()}/api"
    with prefect_folder(disk / "home") as folder, announced(folder, api_url, "user:password", "ui"):
        assert f"{folder}/server.log may say why" in failure()
        fill(disk)
        assert failure().startswith(f"{folder}: No space left on device")


def test_a_prefect_server_that_fails_on_a_full_disk_names_that(disk):
    with prefect_folder(disk / "home") as folder:
        fill(disk)
        assert explain(server_failure(folder)).message.startswith(f"{folder}: No space left on device. Free")


@pytest.fixture
def team_home(disk):
    home = disk / "home"
    home.mkdir()
    os.chown(home, 0, TEAM)
    home.chmod(0o2775)
    return home


def test_two_accounts_share_a_setgid_home(team_home):
    with as_account(ALICE), Registry.open(team_home) as registry, prefect_folder(team_home):
        _, dataset = build(registry)
        with registry.store.scratch() as scratch:
            made = [path for path in team_home.rglob("*") if path.is_dir() or path.name.startswith(("registry", "pre"))]
            assert {scratch, team_home / "registry.sqlite-wal"} < set(made)
            assert [path for path in made if not path.stat().st_mode & stat.S_IWGRP] == []
    assert not (team_home / "prefect").stat().st_mode & stat.S_IRWXO
    flip_byte(object_path(registry, dataset.artifact.file("train/a")))
    with as_account(BOB), Registry.open(team_home) as registry, prefect_folder(team_home):
        build(registry)  # which mends Alice's file
        build(registry, "two")
        assert audit(registry).problems == []
        Cli(team_home)("rm", "dataset/web@1", "tokenizer/web@1", "--yes")
        assert Cli(team_home)("gc", "--yes")["files"] == 4
    assert not Path(dataset.path).exists()
    assert list((team_home / "store/tmp").iterdir()) == []


def test_a_home_that_is_not_setgid_stays_its_owners(disk):
    disk.chmod(0o777)
    with as_account(ALICE), Registry.open(disk / "home") as registry, prefect_folder(disk / "home") as folder:
        build(registry)
    assert [path for path in disk.rglob("*") if path.stat().st_mode & 0o022] == []
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700


def test_a_reader_leaves_no_file_that_would_lock_the_owner_out(team_home):
    with as_account(ALICE), Registry.open(team_home) as registry:
        build(registry)
    (team_home / "registry.sqlite").chmod(0o644)
    before = set(team_home.iterdir())
    with as_account(BOB), Registry.open(team_home) as registry:
        assert len(registry.versions()) == 2
        assert set(team_home.iterdir()) == before


def test_nor_does_root_in_a_home_of_the_last_release(disk):
    home = released_home(disk, "0002")
    for path in (home, *home.rglob("*")):
        os.chown(path, ALICE, ALICE)
    assert Cli(home)("ls")
    with as_account(ALICE):
        Cli(home)("alias", "dataset/web@1", "old")


def test_a_registry_that_could_not_be_started_is_not_taken_for_a_lost_one(disk, tmp_path):
    with Registry(tmp_path) as other:
        build(other)
    (home := disk / "home").mkdir()
    fill(disk)
    with pytest.raises(OSError, match="No space"):
        Registry(home, None, other.store.location(""))
    mount("-o", "remount,size=16m", disk)
    with Registry(home, None, other.store.location("")) as registry:
        assert registry.versions() == []


@contextmanager
def on_machine(name, disk, monkeypatch, *, own_kernel=True):
    (boot_id := disk / name).write_text(f"boot-of-{name}\n")
    with monkeypatch.context() as patch, ExitStack() as stack:
        patch.setattr("socket.gethostname", lambda: name)
        patch.setattr(machines, "TURN_SECONDS", 0)
        if own_kernel:
            stack.enter_context(mounted("--bind", boot_id, Path("/proc/sys/kernel/random/boot_id")))
        yield


@pytest.mark.parametrize("locks", ["reach the server", "stay on each machine"])
def test_sqlite_is_refused_to_a_second_machine_while_the_first_uses_it(disk, monkeypatch, locks):
    mill = Cli(disk / "home")
    with Registry.open(mill.home) as registry:
        build(registry)
        if locks == "reach the server":
            os.utime(mill.home / "registry.sqlite-wal", (0, 0))
        with on_machine("container", disk, monkeypatch, own_kernel=False):
            assert len(mill("ls")) == 2
        if locks == "stay on each machine":
            monkeypatch.setattr("fcntl.flock", lambda *_: None)
        with on_machine("node2", disk, monkeypatch):
            outcome = mill.run("ls")
        assert outcome.status == 2
        assert f"is in use on another machine, {os.uname().nodename}," in outcome.stderr
    with on_machine("node2", disk, monkeypatch):
        assert len(mill("ls")) == 2


def test_a_program_that_never_closes_its_registry_holds_it_only_while_it_works(disk, monkeypatch):
    mill, registry = Cli(disk / "home"), Registry.open(disk / "home")
    with recording(registry), on_machine("node2", disk, monkeypatch):
        assert "is in use on another machine" in mill.run("ls").stderr
    build(registry)
    assert len(registry.versions()) == len(registry.query("SELECT ref FROM versions").rows) == 2
    assert not (mill.home / "registry.sqlite-wal").exists()
    with on_machine("node2", disk, monkeypatch):
        mill("rm", "dataset/web", "--yes")
    assert len(registry.versions()) == 1


def test_a_look_up_waits_its_turn_behind_that_of_another_node(disk, monkeypatch):
    with Registry.open(disk / "home") as first:
        build(first)
        with on_machine("node2", disk, monkeypatch), monkeypatch.context() as patch:
            patch.setattr(machines, "TURN_SECONDS", 1)
            patch.setattr(
                machines, "time", SimpleNamespace(time=time.time, monotonic=int, sleep=lambda _: first.close())
            )
            assert len(Cli(first.home)("ls")) == 2


def test_so_is_the_database_of_prefect_but_not_for_the_log_that_its_server_leaves(disk, monkeypatch):
    with prefect_folder(disk / "home") as folder:
        (folder / "prefect.db-wal").touch()
        with on_machine("node2", disk, monkeypatch), pytest.raises(InputError, match=r"prefect\.db is in use on"):
            prefect_folder(disk / "home").__enter__()
    with on_machine("node2", disk, monkeypatch), prefect_folder(disk / "home"):
        assert "node2" in (folder / "prefect-machine").read_text()


def test_a_home_that_was_left_by_a_kill_opens_after_a_restart_or_once_its_log_is_old(disk, monkeypatch):
    with Registry.open(disk / "home") as registry:
        build(registry)
        restarted, moved = (Cli(shutil.copytree(registry.home, disk / name)) for name in ("restarted", "moved"))
    with on_machine(os.uname().nodename, disk, monkeypatch):
        assert len(restarted("ls")) == 2
    with on_machine("node2", disk, monkeypatch):
        assert "is in use on another machine" in moved.run("ls").stderr
        os.utime(moved.home / "registry.sqlite-wal", (0, 0))
        assert len(moved("ls")) == 2


def test_a_forked_worker_neither_frees_the_home_nor_keeps_it(disk, monkeypatch):
    mill, (until_closed, closing_it) = Cli(disk / "home"), os.pipe()
    with Registry.open(mill.home) as registry:
        build(registry)
        if not (closes := os.fork()):
            registry.database.file.detach()
            os._exit(0)
        os.waitpid(closes, 0)
        with on_machine("node2", disk, monkeypatch):
            assert "is in use on another machine" in mill.run("ls").stderr
        if not (stays := os.fork()):
            os.close(closing_it)
            os.read(until_closed, 1)
            os._exit(0)
    with on_machine("node2", disk, monkeypatch):
        assert len(mill("ls")) == 2
    os.close(closing_it)
    os.waitpid(stays, 0)
