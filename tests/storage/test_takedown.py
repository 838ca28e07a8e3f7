"""`find`, `purge` and `diff` on real tokenizers and datasets."""

import hashlib
import os
from pathlib import Path

import pytest

from tests.fixtures.commands import Cli
from tests.fixtures.corpora import BUILD_FLAGS, code, prose, write_jsonl
from tests.fixtures.datasets import texts_by_split
from tests.storage.workshop import recording, stored_bytes
from tokenmill import load_tokenizer
from tokenmill.dataset.shard import read_shard
from tokenmill.storage import diff

SECRET = "Zebulon Quixotry lives at 17 Marzipan Row, and asks to be forgotten by every machine."


@pytest.fixture
def pulled(built, mill):
    """`built` on each database, as a pull leaves it: with its lineage, and with nothing that is only for reuse."""
    mill("pull", "dataset/web", "--from", built.home)
    return mill


def test_find_names_the_shard_and_the_tokenizers_that_sampled_a_document(built, pulled):
    splits = texts_by_split(built.dataset)
    for split, tokenizers in (("train", ["tokenizer/web@1"]), ("val", [])):
        text = next(text for text in splits[split] if text in prose()[:150])
        found = pulled("find", "--text", "-", stdin=text)
        [dataset] = found["datasets"]
        [shard] = dataset["shards"]
        [document] = shard["documents"]
        number = prose().index(text)
        assert (dataset["ref"], document["id"], document["record"]) == ("dataset/web@1", f"web/a#{number}", number + 1)
        assert shard["shard"].startswith(f"{split}/")
        stored = read_shard(built.dataset / shard["shard"]).array("content_hash")[document["document"]]
        assert stored.tobytes() == hashlib.sha256(text.encode()).digest()
        assert [tokenizer["ref"] for tokenizer in found["tokenizers"]] == tokenizers
    nearly = pulled("find", "--text", text + " ")
    assert nearly["datasets"] == nearly["tokenizers"] == nearly["others"] == []


def test_find_and_purge_all_of_one_input_file(built, pulled, tmp_path):
    source, listing = built.corpus / "code/c.jsonl", tmp_path / "hashes.txt"
    listing.write_text("# an earlier request\n" + "0" * 64)
    found = pulled("find", "--source", source, "--out", listing)
    assert sum(shard["count"] for shard in found["datasets"][0]["shards"]) == len(code())
    assert [tokenizer["ref"] for tokenizer in found["tokenizers"]] == ["tokenizer/web@1"]
    hashes = {hashlib.sha256(text.encode()).hexdigest() for text in code()}
    assert set(listing.read_text().splitlines()[1:]) == {"0" * 64, *hashes}
    assert pulled("find", "--source", "f" * 64)["datasets"] == []
    assert b"def " in stored_bytes(pulled.home)
    assert pulled("purge", "--source", hashlib.sha256(source.read_bytes()).hexdigest(), "--yes")["versions"] == [
        "dataset/web@1"
    ]
    assert pulled("find", "--hashes", listing)["others"] == []
    assert pulled("audit")["passed"]


def test_a_sample_whose_origins_are_unknown_is_assumed_to_hold_its_inputs(built, tmp_path):
    mill = Cli(tmp_path / "home")
    mill("pull", "tokenizer/web", "--from", built.home)
    [tokenizer] = mill("find", "--source", built.corpus / "web/a.jsonl")["tokenizers"]
    assert (tokenizer["ref"], tokenizer["count"]) == ("tokenizer/web@1", None)


def test_purge_waits_for_live_runs_and_reports_what_it_could_not_search(registry, pulled):
    with recording(registry):
        assert "A run is live" in pulled.run("purge", "--text", prose()[0], "--yes").stderr
    assert len(registry.versions()) == 2
    shard = next(Path(registry.get("dataset/web").path).glob("train/*.safetensors"))
    shard.chmod(0o644)
    os.truncate(shard, 100)
    outcome = pulled.run("purge", "--text", "anything")
    assert (outcome.status, shard.name in outcome.stderr) == (1, True)


def test_a_takedown_from_request_to_tombstone(cli, corpus, tmp_path):
    write_jsonl(corpus / "web/d.jsonl", [SECRET, "An innocent neighbour."])
    build = ("build", corpus, "--name", "web", "--vocab-size", 600, "--splits", "train=1")
    first = cli(*build)
    cli("export", "dataset/web", "--format", "npy")
    cli("mix", "web=1", "--tokens", first["dataset"]["tokens"], "--name", "mix")
    cli("grow", "web", corpus / "web", "--source", "more", "--add", 20, "--name", "grown", "--splits", "train=1")
    cli("alias", "dataset/web@1", "prod")
    listing = tmp_path / "takedown.txt"
    found = cli("find", "--text", SECRET, "--out", listing)
    assert [each["ref"] for each in found["datasets"]] == ["dataset/web@1", "dataset/mix@1"]
    assert {each["ref"] for each in found["tokenizers"]} == {"tokenizer/web@1", "tokenizer/grown@1"}

    second = cli(*build, "--exclude", listing)
    changes = cli("diff", "dataset/web@1", "web@2")
    assert changes["documents"]["groups"] == [{"domain": "web", "split": "train", "added": 0, "removed": 1}]
    encodings = (load_tokenizer(made["tokenizer"]["path"]).encode(SECRET) for made in (first, second))
    traces = [b"Quixotry", *(b"".join(id.to_bytes(2, "little") for id in ids) for ids in encodings)]
    planned = cli("purge", listing)
    assert set(planned["versions"]) == {"dataset/web@1", "dataset/mix@1", "export/web-npy@1"}
    assert all(trace in stored_bytes(cli.home) for trace in traces)

    cli("purge", listing, "--yes", "--why", "request 1234")
    assert not any(trace in stored_bytes(cli.home) for trace in traces)
    lineage = cli("lineage", "tokenizer/web@1")
    tombstones = {node["kind"]: node["tombstone"] for node in (*lineage["ancestors"], *lineage["descendants"])}
    assert [tombstones[kind]["why"] for kind in ("sample", "counts", "dataset", "export")] == ["request 1234"] * 4
    assert "was purged" in cli.run("verify", "dataset/web@1").stderr
    assert cli("alias") == []
    assert cli("verify", "dataset/web")["passed"]
    assert cli("audit")["passed"]

    grown = cli("diff", "tokenizer/web@1", "grown")["tokens"]
    assert (grown["b_reads_a"], grown["removed"], grown["moved"]) == (True, [], [])
    assert [token["id"] for token in grown["added"]] == list(range(600, 620))
    assert not cli("diff", "tokenizer/grown", "web@1")["tokens"]["b_reads_a"]


def test_diff_names_settings_inputs_tokens_and_documents(built, built_cli, corpus, monkeypatch):
    write_jsonl(corpus / "web/a.jsonl", [*prose()[3:150], prose()[3], SECRET])
    (corpus / "code/c.jsonl").unlink()
    made = built_cli("build", corpus, "--name", "web", *BUILD_FLAGS[2:], "--vocab-size", 900)
    changes = built_cli("diff", "tokenizer/web@1", "web@2")
    assert changes["settings"]["vocab_size"] == {"a": [1000], "b": [900]}
    inputs = {
        change: [Path(f.get("location") or f["b"]).name for f in files] for change, files in changes["inputs"].items()
    }
    assert inputs == {"added": [], "removed": ["c.jsonl"], "changed": ["a.jsonl"], "moved": ["b.jsonl"]}
    tokens, old, new = changes["tokens"], load_tokenizer(built.tokenizer), load_tokenizer(made["tokenizer"]["path"])
    assert (len(tokens["removed"]) - len(tokens["added"]), tokens["b_reads_a"]) == (100, False)
    assert tokens["moved"]
    assert all(old.decode([each["a"]]) == new.decode([each["b"]]) for each in tokens["moved"])
    assert "cannot read the shards" in built_cli.run("diff", "tokenizer/web@1", "web@2").stdout

    before, after = texts_by_split(built.dataset), texts_by_split(made["dataset"]["path"])
    documents = built_cli("diff", "dataset/web@1", "web@2")["documents"]
    assert (documents["added"], documents["removed"]) == (2, 3 + len(code()))
    for split in before:
        net = sum(group["added"] - group["removed"] for group in documents["groups"] if group["split"] == split)
        assert net == len(after[split]) - len(before[split])
    monkeypatch.setattr(diff, "DOCUMENTS_PER_PASS", 100)
    assert built_cli("diff", "dataset/web@1", "web@2")["documents"] == documents
    assert built_cli("diff", "dataset/web@1", "web@1")["documents"] == {"added": 0, "removed": 0, "groups": []}
