"""`build`, `train` and `shard`, from files to registered shards."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from safetensors.numpy import load_file

from tests.fixtures.corpora import BUILD_FLAGS, code, prose, write_jsonl
from tests.fixtures.datasets import all_texts, documents_by_split, shard_files, texts_by_split
from tokenmill import load_tokenizer
from tokenmill.storage import Registry

BOS, EOS = 2, 3
SPLITS = ("--splits", "train=0.9,val=0.1")


@pytest.fixture
def shard(built_cli):
    return lambda *words: built_cli("shard", *words, "--tokenizer", "web", "--name", "web", *SPLITS)


def test_build_keeps_every_document(built):
    assert (built.result["tokenizer"]["ref"], built.result["tokenizer"]["vocab_size"]) == ("tokenizer/web@1", 1000)
    assert (built.result["dataset"]["ref"], built.result["dataset"]["documents"]) == (
        "dataset/web@1",
        300 + len(code()),
    )
    assert all_texts(built.dataset) == sorted(prose() + code())
    documents = [ids for split in documents_by_split(built.dataset).values() for ids in split]
    assert all(ids.index(EOS) == len(ids) - 1 and BOS not in ids for ids in documents)
    assert sum(map(len, documents)) == built.result["dataset"]["tokens"]


def test_a_document_names_its_origin(built):
    files = {hashlib.sha256(path.read_bytes()).digest(): path for path in built.corpus.rglob("*.jsonl")}
    tensors = load_file(built.dataset / min(shard_files(built.dataset)))
    record = json.loads(files[tensors["source"][5].tobytes()].read_text().splitlines()[tensors["record"][5] - 1])
    assert tensors["content_hash"][5].tobytes() == hashlib.sha256(record["text"].encode()).digest()
    assert tensors["id"][tensors["id_offsets"][5] : tensors["id_offsets"][6]].tobytes().decode() == record["id"]


def test_another_place_and_worker_count_give_the_same_digests(built, cli, corpus):
    result = cli("build", corpus, "--name", "other", "--workers", 1, *BUILD_FLAGS)
    assert [result[kind]["digest"] for kind in ("tokenizer", "dataset")] == [
        built.result[kind]["digest"] for kind in ("tokenizer", "dataset")
    ]


def test_file_layout_changes_neither_the_tokenizer_nor_any_split(built, cli, tmp_path):
    for number in range(10):
        write_jsonl(tmp_path / f"spread/web/{number}.jsonl", prose()[::-1][number::10])
    write_jsonl(tmp_path / "spread/code/all.jsonl", code())
    result = cli("build", tmp_path / "spread", "--name", "web", *BUILD_FLAGS)
    assert result["tokenizer"]["digest"] == built.result["tokenizer"]["digest"]
    assert set(texts_by_split(result["dataset"]["path"])["val"]) == set(texts_by_split(built.dataset)["val"])


def test_an_unchanged_rerun_runs_nothing_and_says_so(built_cli, corpus):
    (corpus / "web/a.jsonl").rename(corpus / "web/renamed.jsonl")
    outcome = built_cli.run("build", corpus, "--name", "web", *BUILD_FLAGS)
    assert "Unchanged tokenizer/web@1" in outcome.stdout
    assert "Unchanged dataset/web@1" in outcome.stdout
    assert "Encoded none" in outcome.stdout
    registry = Registry.open(built_cli.home)
    ran = [step.name for step in registry.steps(registry.runs()[0].id) if not step.reused]
    assert ran == ["verify the folder", "verify the splits"]


def test_one_changed_letter_is_noticed_and_encodes_one_range(built, shard, corpus):
    path = corpus / "code/c.jsonl"
    before = path.stat()
    path.write_bytes(path.read_bytes().replace(b"return", b"retarn", 1))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    result = shard(corpus)
    assert (result["dataset"]["ref"], result["ranges"]["encoded"]) == ("dataset/web@2", 1)
    assert any("retarn" in text for text in all_texts(result["dataset"]["path"]))
    assert shard_files(result["dataset"]["path"]) & shard_files(built.dataset)


def test_a_tokenizer_of_equal_name_and_size_is_not_taken_for_the_old_one(built, built_cli, shard, corpus):
    built_cli("train", corpus / "code", "--name", "web", "--vocab-size", 1000)
    result = shard(corpus)
    assert result["ranges"]["encoded"] == result["ranges"]["total"]
    assert result["dataset"]["tokens"] != built.result["dataset"]["tokens"]


def test_keep_shards_new_text_with_the_first_tokenizer(built, built_cli, corpus):
    write_jsonl(corpus / "logic/new.jsonl", ["If p then q."])
    result = built_cli("build", corpus, "--name", "web", "--on-rerun", "keep", *BUILD_FLAGS)
    assert (result["tokenizer"]["ref"], result["ranges"]["encoded"]) == ("tokenizer/web@1", 1)
    assert shard_files(result["dataset"]["path"]) > shard_files(built.dataset)


def test_a_damaged_shard_is_rebuilt(built, built_cli, shard, corpus):
    digest = built.result["dataset"]["digest"]
    name = min(shard_files(built.dataset))
    registry = Registry.open(built_cli.home)
    version = registry.get(digest)
    for path in (Path(version.path, name), registry.store.file(version.artifact.file(name))):
        path.chmod(0o644)
        path.write_bytes(b"damaged")
    assert built_cli.run("verify", "web").status == 1
    result = shard(corpus)
    assert (result["dataset"]["digest"], result["ranges"]["encoded"]) == (digest, 1)
    assert built_cli("verify", "web")["passed"]


def test_odd_documents_and_lookalikes(shard, tmp_path):
    kept = ["was <s>10</s>", "a<|eos|>b", "<0x41>", " \t\r\n\0\xa0▁▅ﬁ²😀  ", "long " * 500]
    path = write_jsonl(tmp_path / "odd.jsonl", [*kept, "", "a\ud800b", {"text": None}, {"text": 7}])
    result = shard(path, "--on-bad-record", "skip", "--shard-tokens", 100, "--bos")
    assert (result["dropped"], result["repaired"]) == ({"empty": 1, "bad_record": 2}, {"lone_surrogate": 1})
    assert all_texts(result["dataset"]["path"]) == sorted([*kept, "a\ufffdb"])
    for ids in (ids for split in documents_by_split(result["dataset"]["path"]).values() for ids in split):
        assert (ids[0], ids[-1]) == (BOS, EOS)
        assert min(ids[1:-1]) >= 8
    assert any("odd.jsonl" in warning and "8" in warning for warning in result["warnings"])


def test_no_eos(built, shard, tmp_path):
    result = shard(write_jsonl(tmp_path / "one.jsonl", ["Only text."]), "--no-eos")
    documents = [ids for split in documents_by_split(result["dataset"]["path"]).values() for ids in split]
    assert documents == [load_tokenizer(built.tokenizer).encode("Only text.")]


@pytest.mark.parametrize(
    ("content", "message"), [('{"text": "a"}\n{"text": "cut', "line 2"), ('{"text": ""}', "1 empty")]
)
def test_a_failed_run_is_recorded_and_registers_nothing(built_cli, tmp_path, content, message):
    (tmp_path / "bad.jsonl").write_text(content)
    outcome = built_cli.run("shard", tmp_path / "bad.jsonl", "--tokenizer", "web", "--name", "bad")
    assert outcome.status == 2
    assert message in outcome.stderr
    assert "Traceback" not in outcome.stderr
    registry = Registry.open(built_cli.home)
    assert not registry.versions(name="bad")
    assert registry.runs()[0].status == "failed"


def test_a_wrong_encoder_gets_no_version(built_cli, tmp_path, monkeypatch):
    from tokenmill.dataset import text

    framed = text.frame
    monkeypatch.setattr(text, "frame", lambda ids, size, bos, eos: framed(ids, size, bos, eos + 1))
    outcome = built_cli.run(
        "shard", write_jsonl(tmp_path / "a.jsonl", ["Text."]), "--tokenizer", "web", "--name", "bad"
    )
    assert outcome.status == 1
    assert "framing" in outcome.stderr
    assert not Registry.open(built_cli.home).versions(name="bad")


def test_a_lossy_tokenizer_is_verified_against_its_normalised_text(cli, corpus, tmp_path):
    write_jsonl(corpus / "odd.jsonl", ["ﬁne  two\nlines", " \n "])
    flags = ("--no-code-fidelity-mode", "--output-dir", tmp_path / "out")
    result = cli("build", corpus, "--name", "lossy", *flags, *BUILD_FLAGS)
    assert "fine two lines" in all_texts(result["dataset"]["path"])
    assert result["dropped"] == {"empty": 1}
    assert cli("verify", "lossy", "--deep")["passed"]
    assert sorted(os.listdir(tmp_path / "out")) == sorted(os.listdir(result["tokenizer"]["path"]))  # noqa: PTH208


def test_equal_files_are_both_kept_until_dedup_drops_one_without_encoding(built_cli, shard, corpus):
    shutil.copyfile(corpus / "code/c.jsonl", corpus / "code/again.jsonl")
    write_jsonl(corpus / "tools/one.jsonl", [{"id": "copy", "text": code()[0]}, "New."])
    assert shard(corpus)["dataset"]["documents"] == 302 + 2 * len(code())
    result = shard(corpus, "--dedup")
    assert (result["dropped"], result["ranges"]["encoded"]) == ({"duplicate": len(code()) + 1}, 0)
    assert all_texts(result["dataset"]["path"]) == sorted([*prose(), *code(), "New."])
    listed = built_cli("dropped", "web")
    assert len(listed) == len(code()) + 1
    [copy] = [row for row in listed if row["id"] == "copy"]
    assert (copy["reason"], copy["file"], copy["record"]) == ("duplicate", str(corpus / "tools/one.jsonl"), 1)
    for file in Registry.open(built_cli.home).inputs(result["run"]):
        assert file.read == file.written + sum(file.dropped.values()) > 0


def test_a_text_in_groups_of_two_splits_stays_in_train(shard, tmp_path):
    records = [{"site": f"s{site}", "text": text} for site in range(60) for text in ("Shared.", f"Own {site}.")]
    result = shard(write_jsonl(tmp_path / "sites.jsonl", records), "--group-field", "site")
    texts = texts_by_split(result["dataset"]["path"])
    assert "Shared." not in texts["val"]
    assert result["dropped"] == {"split_conflict": len(texts["val"])}
    assert texts["train"].count("Shared.") == 60 - len(texts["val"])


def test_excluded_and_contaminated_documents_leave_the_shards(built_cli, shard, corpus, tmp_path):
    question = "A farmer has twelve ducks and buys seven more at the market on Tuesday, so how many are there now?"
    write_jsonl(corpus / "leak.jsonl", [f"Quiz: {question.upper()}"])
    (tmp_path / "takedown.txt").write_text(hashlib.sha256(prose()[3].encode()).hexdigest() + "\n")
    benchmark = write_jsonl(tmp_path / "benchmark.jsonl", [{"question": question}])
    result = shard(corpus, "--exclude", tmp_path / "takedown.txt", "--decontaminate", benchmark)
    assert result["dropped"] == {"excluded": 1, "contaminated": 1}
    assert all_texts(result["dataset"]["path"]) == sorted({*prose(), *code()} - {prose()[3]})
    assert any("farmer" in row["match"].lower() for row in built_cli("dropped", "web"))


@pytest.mark.parametrize("command", ["peek", "lineage"])
def test_a_terminal_that_lacks_a_character_gets_its_escape(built, command):
    words = [sys.executable, "-m", "tokenmill.cli", command, "dataset/web", "--home", built.home]
    done = subprocess.run(words, env=os.environ | {"PYTHONIOENCODING": "ascii"}, capture_output=True, check=False)
    assert done.returncode == 0, done.stderr


def test_another_tokenizers_files_in_the_output_folder_are_named(built_cli, corpus, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/ancestors.json").write_text("{}")
    result = built_cli("train", corpus, "--name", "web", *BUILD_FLAGS, "--output-dir", tmp_path / "out")
    assert any("ancestors.json belongs to another" in warning for warning in result["warnings"])
