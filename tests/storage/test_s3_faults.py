"""S3 that fails, stays silent, refuses or encrypts, as a proxy in front of the real server makes it."""

import os
import re
import shutil
import socket
from itertools import count
from types import SimpleNamespace

import fsspec
import pytest
import s3fs
from botocore.retries.standard import ExponentialBackoff

from tests.fixtures.commands import Cli
from tests.fixtures.corpora import BUILD_FLAGS
from tests.storage.workshop import build, publish, put
from tokenmill.errors import RemoteError
from tokenmill.io import filesystems
from tokenmill.loader import TokenDataset
from tokenmill.storage import Registry
from tokenmill.storage.store.base import object_key
from tokenmill.storage.upkeep.audit import audit

CAUSES = {
    "500": "keeps failing (500",
    "403": "access was refused (403",
    "no bucket": "Create the bucket",
    "reset": "cannot be reached",
    "cut short": "cannot be reached",
    "silence": "does not answer",
}
FILES = {"manifest.json": "{}", "train/a": "one"}


@pytest.fixture
def remote(s3, s3_proxy, tmp_path, monkeypatch):
    """A registry with its store behind the proxy, and no pauses between tries."""
    monkeypatch.setattr(filesystems, "REMOTE_RETRY_SECONDS", ())
    monkeypatch.setattr(ExponentialBackoff, "delay_amount", lambda *_: 0)
    monkeypatch.setenv("TOKENMILL_STORE", f"{s3}/store")
    with Registry.open(tmp_path / "home") as registry:
        yield registry


def fail(proxy, fault, when=lambda method, path: True):
    proxy.requests.clear()
    proxy.fault = lambda method, path: fault if when(method, path) else None


def is_download(method, path):
    return method == "GET" and "?" not in path


def assert_one_line(outcome, place, cause):
    said = [line for line in outcome.stderr.splitlines() if not re.fullmatch(r"[\w ]+: [\d./]+ .* s", line)]  # progress
    assert (outcome.status, outcome.stdout, len(said)) == (2, "", 1), outcome
    assert (said[0].startswith(f"Error: {place}"), cause in said[0]) == (True, True), said


def test_audit_names_each_cause_and_calls_no_file_damaged(remote, s3, s3_proxy, monkeypatch):
    publish(remote, "dataset/web", {"a": "some text"})
    for fault, cause in CAUSES.items():
        monkeypatch.setattr(filesystems, "SILENCE_SECONDS", 0.1 if fault == "silence" else 15)
        for when in [is_download] if fault == "cut short" else [is_download, lambda *_: True]:
            fail(s3_proxy, fault, when)
            assert_one_line(Cli(remote.home).run("audit"), f"{s3}/store: ", cause)


def test_every_command_ends_in_one_line(remote, s3, s3_proxy, corpus, prefect_api, tmp_path, monkeypatch):
    build(remote)
    mill, other = Cli(remote.home), Cli(tmp_path / "other")
    mill("push", "--all", "--to", tmp_path / "all.tar")
    shutil.rmtree(remote.home / "cache")
    fail(s3_proxy, "403")
    for words in (
        ["build", corpus, "--name", "new", *BUILD_FLAGS],
        ["verify", "dataset/web"],
        ["push", "dataset/web", "--to", tmp_path / "web.tar"],
        ["pull", tmp_path / "all.tar"],
        ["gc", "--yes"],
    ):
        assert_one_line(mill.run(*words), f"{s3}/store: ", CAUSES["403"])
    monkeypatch.delenv("TOKENMILL_STORE")
    other("pull", tmp_path / "all.tar")
    for words in (
        ["inspect", f"{s3}/corpus"],
        ["verify", f"{s3}/dataset"],
        ["find", f"{s3}/a.jsonl"],
        ["push", "--all", "--to", f"{s3}/all.tar"],
        ["pull", f"{s3}/all.tar"],
    ):
        assert_one_line(other.run(*words), s3, CAUSES["403"])
    with pytest.raises(RemoteError, match="access was refused"):
        TokenDataset(f"{s3}/dataset", cache_dir=tmp_path / "cache")


def test_a_step_that_loses_its_corpus_skips_no_record_and_is_not_tried_again(remote, s3, s3_proxy, cli, monkeypatch):
    import pyarrow.parquet

    monkeypatch.delenv("TOKENMILL_STORE")
    with fsspec.open(f"{s3}/corpus/a.parquet", "wb") as file:
        pyarrow.parquet.write_table(pyarrow.table({"text": ["some text"]}), file)
    downloads = count()
    fail(s3_proxy, "500", lambda *request: is_download(*request) and next(downloads) > 0)  # once it is hashed
    outcome = cli.run("train", f"{s3}/corpus", "--name", "web", "--on-bad-record", "skip", "--workers", 1)
    assert_one_line(outcome, f"{s3}/corpus/a.parquet: ", CAUSES["500"])
    assert next(downloads) == 1 + 2


def test_a_fault_that_passes_costs_nothing(remote, s3_proxy, monkeypatch):
    """Two requests fail, which is one more than botocore repeats."""
    monkeypatch.setattr(filesystems, "REMOTE_RETRY_SECONDS", (0, 0))

    def twice(fault, when):
        seen = count()
        fail(s3_proxy, fault, lambda *request: when(*request) and next(seen) < 2)

    for fault in ("500", "reset", "cut short"):
        twice(fault, lambda method, _: method == "PUT")
        (file,) = put(remote.store, {"a": "some text"}).files
        twice(fault, lambda _, path: "list-type" in path)
        assert remote.store.objects() == {object_key(file.sha256): 9}
        twice(fault, is_download)
        assert remote.store.hash(object_key(file.sha256)) == file.sha256


def test_the_tries_are_those_that_the_docs_state(s3, s3_proxy, monkeypatch):
    monkeypatch.setattr(ExponentialBackoff, "delay_amount", lambda *_: 0)

    def tries(fault, seconds_a_request):
        pauses, requests = [], s3_proxy.requests
        clock = SimpleNamespace(monotonic=lambda: sum(pauses) + seconds_a_request * len(requests))
        monkeypatch.setattr(filesystems, "time", clock)
        monkeypatch.setattr(filesystems.progress, "sleep", pauses.append)
        fail(s3_proxy, fault)
        with pytest.raises(RemoteError):
            filesystems.remotely(f"{s3}/a", lambda fs, path: fs.rm_file(path))
        return len(requests), pauses

    assert (tries("503", 0), tries("500", 15), tries("403", 0)) == ((10, [0.5, 2, 8, 16]), (4, [0.5]), (1, []))


def test_an_upload_that_the_server_stops_taking_ends(remote, s3, s3_proxy, monkeypatch):
    monkeypatch.setattr(filesystems, "SILENCE_SECONDS", 0.2)
    fail(s3_proxy, "silence")
    with pytest.raises(RemoteError, match="the server"):
        filesystems.remotely(f"{s3}/a", lambda fs, path: fs.pipe_file(path, bytes(30 << 20)))  # more than sockets hold


def test_a_closed_port_an_absent_bucket_and_absent_keys_are_named(remote, s3, tmp_path, monkeypatch):
    for url in (f"{s3}-absent", f"{s3}-absent/corpus", f"{s3}-absent/*.jsonl"):
        assert_one_line(Cli(remote.home).run("inspect", url), url, CAUSES["no bucket"])
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setitem(fsspec.config.conf, "s3", {"endpoint_url": f"http://127.0.0.1:{closed.getsockname()[1]}"})
        assert_one_line(Cli(remote.home).run("audit"), s3, "cannot be reached")
        for name in [name for name in os.environ if name.startswith("AWS_CONTAINER") or "ACCESS_KEY" in name]:
            monkeypatch.delenv(name)
        s3fs.S3FileSystem.clear_instance_cache()
        assert_one_line(Cli(remote.home).run("audit"), s3, "no credentials were found")


def test_a_full_disk_during_a_download_is_not_blamed_on_the_server(remote):
    (file,) = put(remote.store, {"a": "some text"}).files
    with pytest.raises(OSError, match="No space left"):
        filesystems.download(remote.store.location(object_key(file.sha256)), "/dev/full")


def test_under_kms_a_file_is_copied_once_and_again_only_if_either_side_has_changed(remote, s3_proxy):
    s3_proxy.kms = True
    version, filesystem = publish(remote, "dataset/web", FILES), fsspec.filesystem("s3")

    def written_by_publishing():
        s3_proxy.requests.clear()
        publish(remote, "dataset/web", FILES)
        assert filesystem.cat_file(f"{version.path}/train/a") == b"one"
        return [method for method, path in s3_proxy.requests if method in ("PUT", "COPY") and "/copies/" not in path]

    assert written_by_publishing() == []
    filesystem.pipe_file(f"{version.path}/train/a", b"ONE")
    assert written_by_publishing() == ["COPY"]
    filesystem.pipe_file(remote.store.location(object_key(version.artifact.file("train/a").sha256)), b"ONE")
    remote.store.publish(version.artifact)  # which spreads the damage
    assert written_by_publishing() == ["PUT", "COPY"]

    s3_proxy.kms = False  # so the bytes rot, and the ETag stays
    filesystem.pipe_file(f"{version.path}/train/a", b"ONE")
    s3_proxy.kms = True
    assert ["train/a is damaged" in problem for problem in audit(remote).problems] == [True]
    assert "COPY" in written_by_publishing()
    assert remote.store.listing("copies")
    remote.store.delete(f"artifacts/{version.digest[7:]}")
    assert not remote.store.listing("copies")
