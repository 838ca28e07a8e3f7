"""The store on a real S3 server."""

import os
import shutil
from pathlib import Path

import fsspec
import pytest

from tests.fixtures.commands import Cli
from tests.fixtures.corpora import BUILD_FLAGS, prose
from tests.storage.workshop import build, publish, put, recording
from tokenmill.errors import CheckError
from tokenmill.io import filesystems
from tokenmill.storage import Registry
from tokenmill.storage.store.base import object_key
from tokenmill.storage.store.local import LocalStore
from tokenmill.storage.store.remote import RemoteStore, trim_cache
from tokenmill.storage.upkeep.audit import audit


@pytest.fixture
def remote(s3, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKENMILL_STORE", f"{s3}/store/")
    with Registry.open(tmp_path / "home") as registry:
        yield registry


def overwrite(url, data):
    with fsspec.open(url, "wb") as file:
        file.write(data)


def test_a_build_gives_the_same_digests_and_a_rerun_reads_no_object_twice(built, remote, monkeypatch):
    mill, command = Cli(remote.home), ("build", built.corpus, "--name", "web", *BUILD_FLAGS)
    result = mill(*command)
    assert result["dataset"]["digest"] == built.result["dataset"]["digest"]
    assert result["dataset"]["path"].startswith("s3://")
    assert len({key.split("/")[1] for key in remote.store.listing("artifacts")}) == 2  # steps get no folder
    with monkeypatch.context() as patch:
        patch.setattr(RemoteStore, "hash", None)
        patch.setattr(RemoteStore, "_write", None)
        assert mill(*command)["ranges"]["encoded"] == 0
    shutil.rmtree(remote.home / "cache")
    assert mill("verify", "dataset/web")["passed"]
    assert mill("audit")["passed"]
    assert mill("purge", "--text", prose()[0], "--yes")["versions"] == ["dataset/web@1"]
    assert not fsspec.filesystem("s3").exists(result["dataset"]["path"] + "/manifest.json")
    assert not any(
        prose()[0].encode() in file.read_bytes() for file in remote.home.glob("cache/*/*/*") if file.is_file()
    )


@pytest.mark.parametrize("has_md5", [True, False])
@pytest.mark.parametrize("arrives", [b"text", b"test", b"tex", None])
def test_an_upload_counts_only_if_the_store_holds_its_bytes(remote, monkeypatch, has_md5, arrives):
    """Verification reads the cached copy. An object is read back only if its ETag does not vouch for it."""

    def write(store, key, action):
        if arrives is not None:
            overwrite(store.location(key), arrives)

    monkeypatch.setattr(RemoteStore, "_write", write)
    if not has_md5:
        monkeypatch.setattr(RemoteStore, "tag", lambda store, key: '"of parts-2":4')
    if arrives == b"text":
        if has_md5:
            monkeypatch.setattr(RemoteStore, "hash", None)
        assert remote.store.file(put(remote.store, {"a": "text"}).files[0]).read_bytes() == arrives
    else:
        with pytest.raises(CheckError, match="does not hold the bytes that were sent"):
            put(remote.store, {"a": "text"})


def test_the_manifest_is_written_last_and_a_broken_publish_shows_nothing(remote, monkeypatch):
    files = {"manifest.json": "{}", "a": "1", "train/z": "2", "tokenizer/training_manifest.json": "3"}
    write, written = RemoteStore._write, []

    def failing(self, key, action):
        if key.startswith("artifacts/") and key.endswith("train/z"):
            raise OSError("refused")
        write(self, key, action)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="refused"):
        patch.setattr(RemoteStore, "_write", failing)
        publish(remote, "dataset/web", files)
    assert remote.versions() == []
    assert not [key for key in remote.store.listing("artifacts") if key.endswith("/manifest.json")]
    monkeypatch.setattr(
        RemoteStore, "_write", lambda self, key, action: (write(self, key, action), written.append(key))
    )
    publish(remote, "dataset/web", files)
    assert written[-1].endswith("/manifest.json")
    assert audit(remote).problems == []


def test_an_object_changed_at_the_same_size_is_caught_and_rebuilt(remote):
    version = publish(remote, "tokenizer/web", {"a": "model"})
    [file] = version.artifact.files
    overwrite(remote.store.location(object_key(file.sha256)), b"MODEL")
    shutil.rmtree(remote.home / "cache")
    with pytest.raises(CheckError, match="is damaged"):
        remote.store.folder(version.artifact)
    with recording(remote) as recorder:
        assert recorder.reuse({version.digest[7:]: "train"}) == {}
    assert len(audit(remote).problems) == 1
    publish(remote, "tokenizer/web", {"a": "model"})
    overwrite(f"{version.path}/a", b"MODEL")
    assert "a is damaged (s3://" in audit(remote).problems[0]
    publish(remote, "tokenizer/web", {"a": "model"})
    assert audit(remote).problems == []


def test_gc_push_and_bundles_work_there(remote, s3, tmp_path, monkeypatch):
    mill = Cli(remote.home)
    build(remote, "one")
    build(remote, "two")
    mill("rm", "dataset/web@1", "tokenizer/web@1", "--yes")
    assert mill("gc", "--yes")["files"] == 4
    assert (len(remote.store.listing("objects")), len(remote.store.listing("artifacts"))) == (4, 3)
    mill("push", "dataset/web", "--to", f"{s3}/web.tar")
    monkeypatch.delenv("TOKENMILL_STORE")
    local = Cli(tmp_path / "local")
    local("pull", f"{s3}/web.tar")
    assert Path(local("show", "dataset/web")["path"], "train/a").read_text() == "two"


def test_listings_are_paged(remote):
    put(remote.store, {str(number): str(number) for number in range(5)})
    client, pages = filesystems.open_filesystem(remote.store.url)[0].s3, []

    def two_at_a_time(params, **_):
        params["MaxKeys"] = 2
        pages.append(None)

    client.meta.events.register("provide-client-params.s3.ListObjectsV2", two_at_a_time)
    assert (len(remote.store.listing("objects")), len(pages)) == (5, 3)


def test_any_file_system_of_fsspec_serves(tmp_path):
    with Registry(tmp_path, store=f"memory://{tmp_path.name}") as registry:
        assert build(registry) == build(registry)
        assert (audit(registry).problems, audit(registry).files) == ([], 4)


def test_a_password_in_the_stores_url_is_never_shown(tmp_path):
    store = RemoteStore("sftp://me:hunter2@127.0.0.1/store", tmp_path)
    assert "hunter2" not in f"{store!r} {store.path('sha256:ab')}"


def test_the_cache_drops_what_was_used_longest_ago(tmp_path):
    cache = LocalStore(tmp_path)
    oldest, old, fresh = (put(cache, {"a": text * 10}) for text in "123")
    folders = [cache.folder(artifact) for artifact in (oldest, old, fresh)]
    for age, folder in enumerate(folders[:2]):
        os.utime(folder / "a", (age, age))
    trim_cache(cache, 20)
    assert [folder.exists() for folder in folders] == [False, True, True]
    trim_cache(cache, 0)
    assert list(cache.listing("objects")) == [object_key(fresh.files[0].sha256)]  # it may be in use
