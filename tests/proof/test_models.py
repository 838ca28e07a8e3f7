import os
import shutil

import fsspec
import pytest

from tests.fixtures.commands import Cli
from tests.storage.workshop import build, execute, publish, stored_bytes
from tokenmill import CheckError
from tokenmill.io.hashing import artifact_digest, hash_folder
from tokenmill.loader import TokenDataset
from tokenmill.proof import checkpoint as hashing
from tokenmill.storage import Registry


@pytest.fixture
def web(registry):
    return build(registry)[1]


def test_a_model_is_its_hashes_and_every_command_knows_it(database, registry, mill, web, checkpoint, tmp_path):
    tokenizer = registry.get("tokenizer/web")
    export = publish(registry, "export/web-npy", {"a": "ids"}, parents=[web], details={"tokenizer": tokenizer.digest})
    digest = artifact_digest(hash_folder(checkpoint))
    (checkpoint / ".git").mkdir()
    (checkpoint / ".git" / "HEAD").write_text("not the model")
    made = mill("record-model", checkpoint, "--name", "small", "--dataset", "web", "web-npy")
    assert (made["model"]["ref"], made["model"]["digest"]) == ("model/small@1", digest)
    assert made["used"] == ["dataset/web@1", "export/web-npy@1", "tokenizer/web@1"]
    assert b"weights of" not in stored_bytes(registry.home)

    assert set(mill("lineage", "small")["parents"]) == {web.digest, export.digest, tokenizer.digest}
    assert "/corpus/one.jsonl" in mill.run("lineage", "small").stdout
    assert "model/small@1" in mill.run("lineage", "tokenizer/web").stdout
    assert [each["path"] for each in mill("ls", "--kind", "model")] == [str(checkpoint)]
    assert "only their hashes" in mill.run("show", "small").stdout
    copy = shutil.copytree(checkpoint, tmp_path / "copy")
    for path in (copy, copy / "rank" / "0.bin"):
        assert [each["ref"] for each in mill("find", path)["versions"]] == ["model/small@1"]
    assert mill("find", f"{export.path}/a")["models"] == [{"ref": "model/small@1", "digest": digest}]
    spare = publish(registry, "dataset/spare", {"c": "whole"})
    mixed = publish(registry, "dataset/mixed", {"b": "part"}, parents=[spare])
    registry.record_model(copy / "config.json", "other", mixed.ref)
    assert [len(mill("find", each.path)["models"]) for each in (mixed, spare)] == [1, 0]
    mill("rm", "other", "mixed", "spare", "--yes")
    (copy / "config.json").write_text("other")
    assert "No version has exactly" in mill.run("find", copy).stderr
    sql = "SELECT v.ref, a.state FROM versions v JOIN artifacts a ON a.digest = v.digest WHERE v.name = 'small'"
    assert registry.query(sql).rows == [("model/small@1", "external")]
    assert mill("diff", "small", "small")["equal"]

    assert "in the lineage of model/small@1" in mill.run("rm", "web-npy", "--yes").stderr
    mill("alias", "small", "prod")
    mill("gc", "--yes")
    assert mill("audit")["versions"] == 4
    mill("alias", "small", "prod", "--delete")
    mill("rm", "small", "web-npy", "--yes")
    mill("gc", "--yes")
    assert mill("lineage", "model/small@1")["state"] == "removed"
    assert mill("audit")["versions"] == 2
    assert (checkpoint / "model.safetensors").is_file()


@pytest.mark.parametrize(
    "edit",
    [
        "UPDATE tm_files SET sha256 = replace(sha256, 'a', 'b') WHERE name = 'config.json'",
        "DELETE FROM tm_parents WHERE digest IN (SELECT digest FROM tm_versions WHERE kind = 'model')",
        "UPDATE tm_versions SET details = '{}' WHERE kind = 'model'",
        "UPDATE tm_artifacts SET state = 'external' WHERE kind = 'dataset'",
    ],
)
def test_the_audit_covers_a_model(registry, mill, web, checkpoint, edit):
    registry.record_model(checkpoint, "small", web.digest)
    execute(registry, edit)
    assert mill.run("audit").status == 1


def test_a_folder_is_found_with_a_card_or_a_signature_but_with_no_other_change(registry, mill, web, checkpoint):
    (checkpoint / "README.md").write_text("Its own.")
    model = registry.record_model(checkpoint, "small", "web")
    for name in (added := ["CARD.md", "croissant.json", "small.sig"]):
        (checkpoint / name).write_text("Added.")
    outcome = mill.run("find", checkpoint, "--json")
    assert (outcome.json()["digest"], outcome.json()["added"]) == (model.digest, added)
    assert "CARD.md" in outcome.stderr
    for name in ("adapter_config.json", "rank/notes.md", "README.md"):
        (checkpoint / name).write_text("Other.")
        assert mill.run("find", checkpoint).status == 2
        (checkpoint / name).unlink()


def test_only_other_files_or_another_origin_make_a_new_version(registry, mill, web, checkpoint):
    other = build(registry, "two", "other")[1]

    def record(*flags):
        return mill("record-model", checkpoint, "--name", "small", "--dataset", *flags)

    assert [record("web")["model"]["new_version"] for _ in range(2)] == [True, False]
    corrected = record("other")
    assert (corrected["model"]["ref"], corrected["model"]["datasets"]) == ("model/small@2", [other.digest])
    assert web.digest[7:19] in corrected["warnings"][0]
    (checkpoint / "model.safetensors").write_text("trained further")
    assert record("web", "--base", "small@2", "--tokenizer", "other")["used"][1:] == [
        "tokenizer/other@1",
        "model/small@2",
    ]
    assert record("web,other")["used"] == record("web", "other")["used"]
    assert mill("audit")["passed"]


def test_a_model_travels_as_a_record(registry, mill, web, checkpoint, tmp_path):
    model = registry.record_model(checkpoint / "model.safetensors", "small", ["web"])
    mill("push", "model/small", "--to", tmp_path / "small.tar")
    other = Cli(tmp_path / "other")
    assert len(other("pull", tmp_path / "small.tar")["versions"]) == 3
    assert other("show", "small")["digest"] == model.digest
    assert other("lineage", "small")["parents"] == [web.digest]
    assert other("audit")["passed"]


def test_a_dataset_that_is_gone_can_still_be_named(registry, mill, web, checkpoint):
    mill("rm", "dataset/web", "--yes")
    mill("gc", "--yes")
    made = mill("record-model", checkpoint, "--name", "small", "--dataset", web.digest)
    assert made["warnings"] == ["dataset/web@1 has been removed."]
    assert mill("audit")["passed"]


@pytest.mark.parametrize(
    ("prepare", "words", "message"),
    [
        (shutil.rmtree, [], "no such file or folder"),
        (lambda folder: (shutil.rmtree(folder), folder.mkdir()), [], "has no files"),
        (lambda folder: os.mkfifo(folder / "pipe"), [], "pipe is neither a file nor a link to one"),
        (lambda folder: (folder / "loop").symlink_to(folder), [], "loop is neither"),
        (lambda folder: (folder / "lost").symlink_to("nowhere"), [], "lost is neither"),
        (lambda folder: (folder / os.fsdecode(b"\xff")).touch(), [], "is not UTF-8"),
        (str, ["--dataset", "wep"], 'Did you mean "web"'),
        (str, ["--dataset", "tokenizer/web"], "--dataset takes a dataset or an export"),
        (str, ["--base", "web"], 'There is no model "web"'),
    ],
)
def test_bad_input_records_nothing(registry, mill, web, checkpoint, prepare, words, message):
    prepare(checkpoint)
    refused = mill.run("record-model", checkpoint, "--name", "small", "--dataset", "web", *words)
    assert (refused.status, message in refused.stderr) == (2, True), refused.stderr
    assert registry.versions(kind="model") == []


def test_a_registered_folder_or_one_that_is_being_written_is_refused(registry, mill, web, checkpoint, monkeypatch):
    words = ("--name", "small", "--dataset", "web")
    assert "files of a registered dataset" in mill.run("record-model", web.path, *words).stderr
    assert [run.status for run in registry.runs(flow="record-model")] == ["failed"]
    monkeypatch.setattr(hashing, "sha256_file", lambda path: (checkpoint / "late.bin").write_text("late"))
    assert "late.bin changed while it was hashed" in mill.run("record-model", checkpoint, *words).stderr


def test_a_loaded_dataset_tells_its_digest_wherever_it_lies(built, tmp_path):
    copy = shutil.copytree(built.dataset, tmp_path / "copy")
    (copy / "notes.txt").write_text("mine")
    (copy / "tokenizer" / ".DS_Store").touch()
    memory = fsspec.filesystem("memory")
    memory.put(str(copy), "/digested", recursive=True)
    for place in (built.dataset, copy, "memory://digested"):
        assert TokenDataset(place, "val", cache_dir=tmp_path / "cache").digest == built.result["dataset"]["digest"]
    memory.rm("/digested", recursive=True)
    (copy / "tokenizer" / "tokenizer.json").unlink()
    with pytest.raises(CheckError, match="digest is unknown"):
        assert TokenDataset(copy).digest
    with Registry.open(built.home) as registry:
        assert registry.get(TokenDataset(built.dataset).digest).ref == "dataset/web@1"
