"""Each check fails when just its property is broken, with the outer hashes recomputed."""

import shutil

import numpy as np
import pytest

from tests.fixtures.datasets import edit_json, edit_shard, read_manifest
from tokenmill.arrays.documents import Documents
from tokenmill.arrays.ragged import Ragged
from tokenmill.dataset.manifest import Manifest
from tokenmill.dataset.shard import read_shard, write_shard
from tokenmill.dataset.text import TextChecker
from tokenmill.storage.store.local import LocalStore
from tokenmill.tokenizer.engine import open_engine

EOS, FIRST_BYTE = 3, 8


@pytest.fixture
def copy(built, tmp_path):
    return shutil.copytree(built.dataset, tmp_path / "copy", copy_function=shutil.copyfile)


@pytest.fixture
def failures(cli, copy):
    def verify(*flags):
        outcome = cli.run("verify", copy, "--json", *flags)
        assert outcome.status == 1, outcome.stderr
        assert outcome.json()["passed"] is False
        return [(failure["check"], failure["file"], failure["document"]) for failure in outcome.json()["failures"]]

    return verify


def first_entry(manifest):
    return manifest["splits"]["train"]["files"][0]


def replace_shard(folder, split, change):
    """Write a well-formed shard in place of a split's first, and return its name."""
    manifest = Manifest.read(folder)
    documents = change(read_shard(folder / manifest.splits[split].files[0].file))
    entry, _ = write_shard(folder, documents, split=split, encoding=manifest.encoding)
    manifest.splits[split].files[0] = entry
    manifest.write(folder / "manifest.json")
    return entry.file


def test_a_copy_passes_with_no_registry(cli, copy):
    result = cli("verify", copy, "--deep")
    assert {check["name"] for check in result["checks"] if check["passed"]} >= {"hashes", "reference", "groups"}


def set_item(name, index, value):
    def change(tensors):
        tensors[name][index(tensors) if callable(index) else index] = value

    return change


def convert(name, change):
    return lambda tensors: tensors.update({name: change(tensors[name])})


@pytest.mark.parametrize(
    ("check", "document", "change"),
    [
        ("schema", None, convert("tokens", lambda tokens: tokens.astype(np.uint32))),
        ("schema", None, convert("offsets", lambda offsets: offsets.astype(np.int32))),
        ("schema", None, convert("record", lambda record: record[1:])),
        ("schema", None, lambda tensors: tensors.pop("content_hash")),
        ("schema", None, lambda tensors: tensors.update(loss_mask=np.ones_like(tensors["tokens"], np.uint8))),
        ("schema", None, lambda tensors: tensors.update(tokens_offsets=tensors["offsets"].copy())),
        ("schema", None, lambda tensors: tensors.update(record_offsets=np.arange(len(tensors["offsets"])))),
        ("schema", None, lambda tensors: tensors.update(original_hash=tensors["record"].copy())),
        ("schema", None, convert("text_bytes", lambda sizes: sizes[:, None])),
        ("schema", 1, set_item("text_bytes", 1, -(2**63))),
        ("offsets", None, set_item("offsets", 0, 1)),
        ("offsets", None, convert("tokens", lambda tokens: tokens[:-1])),
        ("offsets", 1, set_item("offsets", 2, 0)),
        ("offsets", 2, set_item("id_offsets", 2, 10**12)),
        ("id_range", 2, set_item("tokens", lambda tensors: tensors["offsets"][2], 1000)),
        ("framing", 1, set_item("tokens", lambda tensors: tensors["offsets"][2] - 1, FIRST_BYTE + 65)),
        ("content", 2, set_item("tokens", lambda tensors: tensors["offsets"][2], FIRST_BYTE + 1)),
        ("content", 3, set_item("content_hash", 3, 0)),
    ],
)
def test_a_broken_tensor_is_named(copy, failures, check, document, change):
    shard = edit_shard(copy, tensors=change)
    assert failures()[0] == (check, shard, document)


def test_a_control_token_inside_a_document(copy, failures):
    shard = edit_shard(copy, tensors=set_item("tokens", 1, EOS))
    assert failures()[0] == ("framing", shard, 0)


@pytest.mark.parametrize("controls", [[], [900], [0, 4, 999]])
def test_each_control_id_is_found_and_no_id_between_them(built, monkeypatch, controls):
    tokenizer = built.dataset / "tokenizer"
    monkeypatch.setattr(open_engine(tokenizer), "control_ids", controls)
    monkeypatch.setattr(open_engine(tokenizer), "unk_id", None)
    documents = Documents({"tokens": Ragged(np.arange(1000, dtype=np.uint16), np.arange(1001))})
    problems = TextChecker(tokenizer, {}).check(documents, np.arange(0))
    assert [problem.row for problem in problems if problem.check == "framing"] == controls


def test_a_shard_that_changes_on_its_way_into_the_store_gets_no_version(built_cli, tmp_path, monkeypatch):
    """The store takes the step's word for its hash, so only verification reads the stored bytes."""
    write_object = LocalStore.write_object

    def write_badly(store, source, sha256):
        if source.suffix == ".safetensors":
            source.write_bytes(source.read_bytes()[:-1] + b"\x07")
        write_object(store, source, sha256)

    monkeypatch.setattr(LocalStore, "write_object", write_badly)
    (tmp_path / "a.txt").write_text("A text that no other dataset has.")
    outcome = built_cli.run("shard", tmp_path / "a.txt", "--tokenizer", "web", "--name", "spoilt", "--json")
    assert (outcome.status, outcome.json().get("dataset")) == (1, None)
    assert [failure["check"] for failure in outcome.json()["failures"]] == ["hashes"]


def test_another_schema(copy, failures):
    shard = edit_shard(copy, schema="tokenmill.shard.v2")
    assert failures() == [("schema", shard, None)]


@pytest.mark.parametrize("key", ["file", "sidecar"])
def test_a_changed_byte(copy, failures, key):
    name = first_entry(read_manifest(copy))[key]
    (copy / name).write_bytes((copy / name).read_bytes()[:-1] + b"\x07")
    assert failures() == [("hashes", name, None)]


@pytest.mark.parametrize(
    ("check", "change"),
    [("sidecar", {"tokens": 1}), ("sidecar", {"split": "val"}), ("sidecar", {"domains": 3}),
     ("tokenizer", {"tokenizer": "sha256:" + "0" * 64})],
)  # fmt: skip
def test_a_wrong_sidecar(copy, failures, check, change):
    shard = edit_shard(copy, sidecar=lambda sidecar: sidecar.update(change))
    assert failures() == [(check, shard, None)]


@pytest.mark.parametrize(
    ("check", "change"),
    [
        ("totals", lambda manifest: first_entry(manifest).update(tokens=5)),
        ("totals", lambda manifest: first_entry(manifest).update(documents=5)),
        ("paths", lambda manifest: first_entry(manifest).update(file="../outside")),
        ("paths", lambda manifest: first_entry(manifest).update(sidecar="train/missing.json")),
        ("paths", lambda manifest: manifest["splits"]["val"]["files"].append(first_entry(manifest))),
        ("manifest", lambda manifest: manifest.update(schema="tokenmill.dataset.v9")),
        ("manifest", lambda manifest: manifest.update(splits={})),
        ("tokenizer", lambda manifest: manifest.update(vocab_size=1001)),
        ("framing", lambda manifest: manifest["framing"].update(bos=2)),
        ("framing", lambda manifest: manifest["framing"].update(eos=4)),
        ("framing", lambda manifest: manifest["framing"].update(eos=None)),
    ],
)
def test_a_wrong_manifest(copy, failures, check, change):
    shutil.copyfile(copy / first_entry(read_manifest(copy))["file"], copy.parent / "outside")
    edit_json(copy / "manifest.json", change)
    assert failures()[0][0] == check


def test_a_link_out_of_the_folder(copy, failures):
    name = first_entry(read_manifest(copy))["file"]
    (copy / name).rename(copy.parent / "outside")
    (copy / name).symlink_to(copy.parent / "outside")
    assert failures() == [("paths", name, None)]


def test_another_tokenizer(copy, failures):
    edit_json(copy / "tokenizer/tokenizer_config.json", lambda config: config.update(model_max_length=7))
    assert failures() == [("tokenizer", "tokenizer", None)]


def spelled_as_bytes(rows):
    """Ids that decode to the right text, but that no encoder would give."""

    def change(documents):
        tokens = list(documents.ragged("tokens"))
        hashes = np.array(documents.array("content_hash"))
        sizes = np.array(documents.array("text_bytes"))
        for row in rows(documents):
            text = Ragged.of_strings([f"the function number {row}"])
            tokens[row], hashes[row] = [*(text.data.astype(int) + FIRST_BYTE), EOS], text.sha256()[0]
            sizes[row] = len(text.data)
        return documents.adding(tokens=Ragged.of_rows(tokens, np.uint16), content_hash=hashes, text_bytes=sizes)

    return change


def test_the_reference_sample_finds_a_wrong_encoder(copy, failures):
    shard = replace_shard(copy, "train", spelled_as_bytes(lambda documents: range(len(documents))))
    assert {failure[:2] for failure in failures()} == {("reference", shard)}


def test_deep_finds_a_single_wrong_document(copy, failures):
    shard = replace_shard(copy, "train", spelled_as_bytes(lambda _: [41]))
    assert failures("--deep") == [("reference", shard, 41)]


def test_wrong_text_lengths(copy, failures):
    shard = replace_shard(copy, "train", lambda documents: documents.adding(text_bytes=documents.array("record")))
    assert failures() == [("content", shard, None)]


def test_a_document_in_two_splits(copy, failures):
    leaked = read_shard(copy / first_entry(read_manifest(copy))["file"]).slice(4, 5)
    shard = replace_shard(copy, "val", lambda documents: Documents.concat([leaked, documents]))
    assert failures() == [("splits", shard, 0)]


def test_a_group_in_two_splits(copy, failures):
    def join_group(documents):
        return documents.adding(group=Ragged.of_strings(["", "site", *[""] * (len(documents) - 2)]))

    replace_shard(copy, "train", join_group)
    shard = replace_shard(copy, "val", join_group)
    assert failures() == [("groups", shard, 1)]


def test_a_registered_dataset_is_tied_to_its_manifest(built_cli):
    folder = (
        built_cli.home / "store/artifacts" / built_cli("verify", "web")["dataset"]["digest"].removeprefix("sha256:")
    )
    (folder / "manifest.json").chmod(0o644)
    edit_json(folder / "manifest.json", lambda manifest: manifest["splits"].pop("val"))
    outcome = built_cli.run("verify", "web")
    assert outcome.status == 1
    assert "not the file registered as dataset/web@1" in outcome.stderr


def test_a_registered_folder_that_is_gone_fails_its_check(built_cli):
    shutil.rmtree(built_cli("show", "dataset/web")["path"])
    outcome = built_cli.run("verify", "web", "--json")
    assert (outcome.status, outcome.json()["passed"]) == (1, False)


def test_another_file_is_not_taken_for_the_manifest_beside_it(cli, copy):
    (copy / "old-manifest.json").write_text("{}")
    outcome = cli.run("verify", copy / "old-manifest.json")
    assert outcome.status == 2
    assert "not a dataset" in outcome.stderr


def test_a_store_whose_url_has_a_password(cli, corpus, monkeypatch):
    monkeypatch.setenv("TOKENMILL_STORE", "memory://me:hunter2@verify/store")
    cli("build", corpus / "code", "--name", "code", "--vocab-size", 600)
    result = cli("verify", "code")
    assert result["passed"]
    assert "hunter2" not in str(result)
