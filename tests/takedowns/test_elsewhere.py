"""Takedowns and what comes from another registry, or from an earlier release."""

import tarfile
from pathlib import Path

import pytest

from tests.fixtures.commands import Cli
from tests.fixtures.corpora import write_jsonl
from tests.storage.test_released import copy_to_postgres
from tests.takedowns.make_old_home import TEXTS
from tests.takedowns.people import SECRET, files_with, flow, refs, sha256, traces_of
from tokenmill.storage import Registry


def test_push_and_pull_honour_the_receivers_takedowns(site, mill, database, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delenv("TOKENMILL_REGISTRY", raising=False)
        for ref, name in (("export/web-npy", "data.tar"), ("tokenizer/web", "tokenizer.tar")):
            mill("push", ref, "--to", tmp_path / name)
    receiver = Cli(tmp_path / "receiver")
    Registry.open(receiver.home).close()
    receiver("purge", "--text", SECRET, "--yes")
    outcome = receiver.run("pull", tmp_path / "data.tar")
    assert outcome.status == 2 and "dataset/web@1 holds documents that a takedown keeps out" in outcome.stderr
    assert refs(receiver("pull", tmp_path / "tokenizer.tar")["versions"]) == ["tokenizer/web@1"]
    assert files_with([*site.traces, b"Quixotry"], receiver.home) == []
    receiver("gc", "--yes")
    assert [each["count"] for each in receiver("find", "--text", SECRET)["tokenizers"]] == [1]
    assert receiver("audit")["passed"]

    receiver("takedowns", "--lift", 1)
    receiver("pull", tmp_path / "data.tar")
    assert refs(receiver("find", "--text", SECRET)["datasets"]) == ["dataset/web@1"] and receiver("audit")["passed"]


def test_a_sample_of_an_input_file_that_the_receiver_never_read_stays_out(site, tmp_path):
    receiver = Cli(tmp_path / "receiver")
    Registry.open(receiver.home).close()
    receiver("purge", "--source", site.corpus / "web/people/a.jsonl", "--yes")
    receiver("pull", "tokenizer/web", "--from", site.home)
    assert files_with([b"Quixotry"], receiver.home) == [] and receiver("audit")["passed"]


def test_a_registry_that_moves_keeps_its_takedowns_and_traces(site, purged, tmp_path):
    flow(purged, "shard", corpus=site.corpus, tokenizer="web", name="web")
    moved, holding = Cli(tmp_path / "moved"), Cli(tmp_path / "holding")
    purged("push", "--all", "--to", moved.home)
    assert [(each["digest"], each["why"]) for each in moved("takedowns")] == [
        (purged("takedowns")[0]["digest"], "request 1")
    ]
    assert moved("query", "SELECT number, documents FROM run_takedowns") == [{"number": 1, "documents": 1}]
    found = moved("find", "--text", SECRET)
    assert (found["purged"][0]["count"], refs(found["models"]), found["takedowns"]) == (1, ["model/small@1"], [1])
    assert moved("audit")["passed"]

    holding("pull", "dataset/web", "--from", site.home)
    assert "do not stand" in purged.run("push", "--all", "--to", holding.home).stderr
    assert holding("takedowns") == [] and holding("verify", "dataset/web@1")["passed"]


def unpack(tmp_path):
    with tarfile.open(Path(__file__).with_name("purged_by_0.1.0.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    return Cli(tmp_path / "home")


def test_the_purges_of_the_first_release_become_takedowns(database, tmp_path):
    mill = unpack(tmp_path)
    if database == "postgres":
        copy_to_postgres(mill.home / "registry.sqlite", "0001")
    listed = [(each["number"], each["state"], each["documents"], each["why"]) for each in mill("takedowns")]
    assert listed == [(2, "standing", None, "request 2"), (1, "standing", None, "request 1")]
    found = mill("find", "--text", TEXTS[3])
    assert [(each["ref"], each["count"], each["takedown"]) for each in found["purged"]] == [
        ("dataset/web@1", None, 1),
        ("dataset/more@1", None, 2),
    ]
    assert [(each["ref"], each["count"]) for each in found["tokenizers"]] == [("tokenizer/web@1", None)]
    head = (mill.home / "head.txt").read_text()
    assert mill("audit")["head"] == head
    mill("purge", "--text", TEXTS[3], "--yes")
    mill("takedowns", "--lift", 1)
    assert [each["number"] for each in mill("takedowns")] == [3, 2] and mill("audit", "--head", head)["passed"]


@pytest.mark.usefixtures("prefect_api")
def test_what_the_first_release_purged_is_not_stored_again(tmp_path):
    mill, corpus = unpack(tmp_path), write_jsonl(tmp_path / "web/a.jsonl", TEXTS[:30])
    traces = traces_of(TEXTS[3], mill("show", "tokenizer/web")["path"], last=100)[1:]
    shard = ("shard", corpus, "--tokenizer", "web", "--name", "web", "--splits", "train=1")
    outcome = mill.run(*shard)
    assert outcome.status == 2 and "would store again what takedown 1 purged" in outcome.stderr
    assert files_with(traces, mill.home) == []

    (tmp_path / "list.txt").write_text(sha256(TEXTS[3]))
    result = mill(*shard, "--exclude", tmp_path / "list.txt")
    assert result["dropped"] == {"excluded": 1} and "--lift 1" in result["warnings"][0]
    assert files_with(traces, mill.home) == [] and mill("audit")["passed"]
