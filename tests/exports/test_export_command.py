import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import sentencepiece

from tokenmill import InputError, load_tokenizer
from tokenmill.io.hashing import hash_folder
from tokenmill.loader import TokenDataset
from tokenmill.storage.store import delivery
from tokenmill.storage.store.delivery import deliver
from tokenmill.storage.store.local import LocalStore


def test_an_export_is_recorded_reused_and_reproduced(built, built_cli, tmp_path):
    out = tmp_path / "deep" / "out"
    command = ("export", "web", "--format", "npy", "--out", out, "--shuffle", "--seed", 3)
    made = built_cli(*command)["export"]
    assert made["ref"] == "export/web-npy@1"
    assert made["files"] == hash_folder(out)
    assert len(np.load(out / "train.npy")) == TokenDataset(built.dataset).stats.tokens
    record = json.loads((out / "tokenmill-export.json").read_text())
    assert record["files"] == {name: sha for name, sha in made["files"].items() if name.endswith(".npy")}
    assert built.result["dataset"]["digest"] in json.dumps(built_cli("lineage", made["ref"]))

    again = built_cli(*command)["export"]
    assert (again["reused"], again["ref"]) == (True, made["ref"])
    other = built_cli.run(*command[:-1], 4)
    assert other.status == 2 and "was left alone" in other.stderr
    assert hash_folder(out) == made["files"]

    shutil.rmtree(out)
    assert made["digest"] in json.dumps(built_cli("reproduce", made["ref"]))
    assert not out.exists()


def test_the_format_decides_between_a_tokenizer_and_a_dataset_of_one_name(built, built_cli, tmp_path):
    printed = built_cli.run("export", "web", "--format", "sentencepiece", "--out", tmp_path / "out").stdout
    assert "Using tokenizer/web@1" in printed and f"Copied to {tmp_path / 'out'}: spm.model" in printed
    [model] = (tmp_path / "out").glob("*.model")
    text = "Sequence types  are\ttuples."
    assert sentencepiece.SentencePieceProcessor(str(model)).encode(text) == load_tokenizer(built.tokenizer).encode(text)


@pytest.mark.parametrize(
    ("words", "arguments"),
    [
        ("That format is for a tokenizer", ["dataset/web", "--format", "hf"]),
        ("tiktoken", ["web", "--format", "tiktoken"]),
        ("megatron", ["web", "--format", "megatorn"]),
        ("only to datasets", ["web", "--format", "hf", "--shuffle"]),
        ("without --shuffle", ["web", "--format", "npy", "--seed", 1]),
    ],
)
def test_a_refusal_leaves_nothing_behind(built_cli, tmp_path, words, arguments):
    outcome = built_cli.run("export", *arguments, "--out", tmp_path / "out")
    assert outcome.status == 2 and words in outcome.stderr
    assert not (tmp_path / "out").exists()


@pytest.fixture
def stored(tmp_path):
    store = LocalStore(tmp_path / "store")
    with store.scratch() as folder:
        (folder / "train").mkdir()
        for name in ("a.bin", "train/b.bin", "tokenmill-export.json"):
            (folder / name).write_text(name)
        return store, store.put(folder)


def everything(folder):
    return {path.relative_to(folder).as_posix(): path.is_file() and path.read_text() for path in folder.rglob("*")}


def test_other_files_in_the_folder_stay(stored, tmp_path):
    out = tmp_path / "out"
    out.mkdir()
    (out / "notes.txt").write_text("mine")
    deliver(*stored, out)
    assert everything(out) == {"notes.txt": "mine", "train": False} | {file.name: file.name for file in stored[1].files}
    (out / "a.bin").write_text("edited")
    assert stored[0].file(stored[1].file("a.bin")).read_text() == "a.bin"


@pytest.mark.parametrize(
    "obstacle",
    [
        lambda out: (out / "tokenmill-export.json").write_text("another export's"),
        lambda out: (out / "train").write_text("a file where a folder must go"),
        lambda out: (out / "a.bin").mkdir(),
        lambda out: (out / "a.bin").symlink_to("nowhere"),
    ],
)
def test_anything_in_the_way_stops_the_whole_copy(stored, tmp_path, obstacle):
    out = tmp_path / "out"
    out.mkdir()
    obstacle(out)
    before = everything(out)
    with pytest.raises(InputError, match="--out"):
        deliver(*stored, out)
    assert everything(out) == before


def test_two_runs_may_make_the_same_new_folder(stored, tmp_path, monkeypatch):
    copy = delivery.copy_files

    def copy_while_another_run_finishes(*arguments):
        monkeypatch.undo()
        deliver(*stored, tmp_path / "out")
        copy(*arguments)

    monkeypatch.setattr(delivery, "copy_files", copy_while_another_run_finishes)
    deliver(*stored, tmp_path / "out")
    assert hash_folder(tmp_path / "out") == {file.name: file.sha256 for file in stored[1].files}


@pytest.mark.parametrize("out", ["parent", "parent/new"])
def test_a_full_disk_leaves_no_part_of_an_export(stored, tmp_path, monkeypatch, out):
    def copy_until_full(source, target):
        Path(target).write_bytes(Path(source).read_bytes())
        if target.name == "b.bin":
            raise OSError(28, "No space left on device")

    (tmp_path / "parent").mkdir()
    monkeypatch.setattr(delivery.shutil, "copyfile", copy_until_full)
    with pytest.raises(OSError, match="No space"):
        deliver(*stored, tmp_path / out)
    assert everything(tmp_path / "parent") == {}
