import errno
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.storage.workshop import flip_byte, put
from tokenmill.errors import CheckError
from tokenmill.io.hashing import artifact_digest, hash_folder
from tokenmill.storage.records import StoredFile
from tokenmill.storage.store.local import LocalStore


@pytest.fixture
def store(tmp_path):
    return LocalStore(tmp_path / "store")


def test_a_folder_has_the_digest_of_its_files_and_each_file_is_kept_once(store):
    first = put(store, {"a": "same", "deep/b": "same"})
    second = put(store, {"c": "same"})
    assert artifact_digest(hash_folder(store.folder(first))) == first.digest != second.digest
    assert len(store.listing("objects")) == 1
    assert (store.folder(first) / "deep/b").samefile(store.folder(second) / "c")
    assert list((store.root / "tmp").iterdir()) == []


def test_stored_files_join_a_new_artifact_under_new_names(store):
    [file] = put(store, {"a": "shard"}).files
    with store.scratch() as folder:
        (folder / "manifest.json").write_text("{}")
        joined = store.put(folder, [StoredFile("train/a", file.sha256, file.size)])
    assert joined == put(store, {"manifest.json": "{}", "train/a": "shard"})


def test_storing_again_mends_every_folder_that_shares_the_file(store):
    one, other = put(store, {"a": "text"}), put(store, {"b": "text"})
    folders = store.folder(one), store.folder(other)
    flip_byte(folders[0] / "a")
    put(store, {"a": "text"})
    assert (folders[1] / "b").read_text() == "text"


def test_publishing_mends_a_folder_that_was_changed(store):
    artifact = put(store, {"a": "1", "b": "2"})
    folder = Path(store.publish(artifact))
    (folder / "a").unlink()
    (folder / "b").unlink()
    (folder / "b").write_text("edited")
    (folder / "stray").write_text("")
    store.publish(artifact)
    assert artifact_digest(hash_folder(folder)) == artifact.digest


@pytest.mark.parametrize("name", ["a", "deep", "deep/er", "deep/er/b", "stray", "deep/stray"])
@pytest.mark.parametrize("change", ["link", "folder", "file"])
def test_publishing_mends_whatever_has_taken_a_name_and_touches_nothing_outside(store, tmp_path, name, change):
    artifact = put(store, {"a": "1", "deep/er/b": "2"})
    folder, moved = Path(store.publish(artifact)), tmp_path / "outside/moved"
    path, names = folder / name, sorted(folder.rglob("*"))
    shutil.copytree(folder, moved.parent)
    (path if path.exists() else moved.parent / "deep").rename(moved)
    outside = hash_folder(moved.parent)
    {"link": lambda: path.symlink_to(moved), "folder": path.mkdir, "file": path.touch}[change]()
    store.publish(artifact)
    assert sorted(folder.rglob("*")) == names
    assert not any(each.is_symlink() for each in names)
    assert (artifact_digest(hash_folder(folder)), hash_folder(moved.parent)) == (artifact.digest, outside)


@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
def test_a_users_file_is_never_shared_with_the_store(store, tmp_path, link):
    theirs = tmp_path / "theirs"
    theirs.write_text("before")
    with store.scratch() as folder:
        link(folder / "a", theirs)
        [file] = store.put(folder).files
    assert theirs.stat().st_mode & 0o200
    theirs.write_text("after")
    assert store.file(file).read_text() == "before"


def test_folders_are_copies_where_there_are_no_hard_links(store, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EPERM, "no links here")

    monkeypatch.setattr(os, "link", refuse)
    artifact = put(store, {"a": "text"})
    assert Path(store.publish(artifact), "a").read_text() == "text"
    assert Path(store.publish(artifact), "a").stat().st_nlink == 1


def test_a_missing_file_is_named_and_leaves_no_folder(store):
    artifact = put(store, {"a": "1", "b": "2"})
    store.file(artifact.file("b")).unlink()
    with pytest.raises(CheckError, match=r"b \(sha256 .* is missing"):
        store.publish(artifact)
    assert store.listing("artifacts") == {}


def test_a_sweep_takes_the_scratch_of_the_dead_only(store):
    script = (
        "import sys, pathlib; from tokenmill.storage.store.local import LocalStore\n"
        "with LocalStore(pathlib.Path(sys.argv[1])).scratch() as folder:\n"
        "    print(folder, 'sqlalchemy' in sys.modules, flush=True); sys.stdin.read()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script, store.root], **pipes) as child, store.scratch() as ours:
        theirs, loads_database = child.stdout.readline().split()
        store.sweep()
        assert Path(theirs).is_dir()
        child.send_signal(signal.SIGKILL)
        child.wait()
        store.sweep()
        assert not Path(theirs).exists()
        assert ours.is_dir()
    assert loads_database == "False"
