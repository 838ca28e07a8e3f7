"""`grow`, `contribute` and `resize-embeddings`, as a user runs them."""

import hashlib
import json
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.fixtures.commands import Cli
from tests.fixtures.corpora import BUILD_FLAGS, prose, write_jsonl
from tests.growth.texts import GREEK, language
from tokenmill import load_tokenizer
from tokenmill.storage.recorder import Recorder

REAL_MODEL = "distilbert/distilgpt2"


@pytest.fixture
def hindi(tmp_path):
    return write_jsonl(tmp_path / "hindi.jsonl", language())


@pytest.fixture
def greek(tmp_path):
    return write_jsonl(tmp_path / "greek.jsonl", language(GREEK))


def refused(cli, *words, status=2):
    outcome = cli.run(*words)
    assert outcome.status == status, outcome.stderr
    assert "Traceback" not in outcome.stderr
    return outcome.stderr


def test_two_generations_are_recorded_measured_and_reproduced(built, built_cli, hindi, greek):
    cli = built_cli
    first = cli("grow", "web", hindi, "--add", 200, "--source", "hindi")
    assert (first["tokenizer"]["ref"], first["tokenizer"]["vocab_size"], first["warnings"]) == (
        "tokenizer/web@2",
        1200,
        [],
    )
    new, old = first["growth"]["new_text"], first["growth"]["old_text"]
    assert new["after"] > 5 * new["before"]
    assert 0 < new["documents"] < 30
    assert (old["changed_share"], old["after"]) == (0, old["before"])
    parent, child = load_tokenizer(built.tokenizer), load_tokenizer(first["tokenizer"]["path"])
    assert child.decode(parent.encode(prose()[0] + language()[0])) == prose()[0] + language()[0]

    assert "--again" in refused(cli, "grow", "web", greek, "--source", "hindi")
    printed = cli.run("grow", "web", greek, "--source", "hindi", "--again", "--add", 50, "--special-tokens", "<|x|>")
    assert "Bytes/token before" in printed.stdout
    shown = cli("show", "tokenizer/web")
    assert [shown[key] for key in ("vocab_size", "sources", "room")] == [1251, {"hindi": 250}, 10_000_000 - 1251]
    assert shown["growth"]["old_text"]["documents"] == old["documents"] + new["documents"]
    assert "hindi" in cli.run("show", "tokenizer/web").stdout
    hf = AutoTokenizer.from_pretrained(shown["path"])
    assert (hf.convert_tokens_to_ids("<|x|>"), hf.model_max_length) == (1250, 16384)
    assert cli("reproduce", "tokenizer/web@3")["passed"]


def test_blank_grows_into_a_neuro_file(cli, hindi, tmp_path):
    assert "--name is required" in refused(cli, "grow", "blank", hindi, "--source", "s")
    result = cli("grow", "blank", hindi, "--name", "n", "--source", "s", "--max-vocab-size", 300)
    assert "ceiling of 300" in result["warnings"][0]
    cli("export", "tokenizer/n", "--format", "neuro", "--out", tmp_path / "out")
    [file] = (
        json.loads(path.read_text())
        for path in (tmp_path / "out").glob("*.json")
        if "next_merge_id" in path.read_text()
    )
    assert [file[key] for key in ("next_merge_id", "vocab_size", "sources_contributed")] == [300, 300, {"s": 34}]
    assert "no room" in refused(cli, "grow", "n", hindi, "--source", "other")


def test_a_corpus_with_nothing_to_learn_makes_no_version(built_cli, tmp_path):
    (tmp_path / "one.txt").write_text("ξ")
    result = built_cli("grow", "web", tmp_path / "one.txt", "--source", "s", "--splits", "train=0.000001,val=0.999999")
    assert (result["tokenizer"]["ref"], result["tokenizer"]["new_version"]) == ("tokenizer/web@1", False)
    assert "learned from instead" in result["warnings"][0]
    assert "Added 0 of" in result["warnings"][1]


def test_sites_agree_on_a_digest_and_refuse_bad_contributions(built_cli, hindi, greek, tmp_path):
    here, there = built_cli, Cli(shutil.copytree(built_cli.home, tmp_path / "there"))
    a, b, renamed, cut = (tmp_path / name for name in ("a.counts", "b.counts", "renamed.counts", "cut.counts"))
    assert here("contribute", "web", hindi, "--source", "a", "--out", a)["contribution"]["withheld_words"] > 0
    there("contribute", "web", greek, "--source", "b", "--out", b)
    here("contribute", "web", hindi, "--source", "c", "--out", renamed)
    cut.write_bytes(a.read_bytes()[:-9])
    assert 'repeats the source "a"' in refused(here, "grow", "web", "--from", a, a, "--again")
    assert "repeats the counts" in refused(here, "grow", "web", "--from", a, renamed)
    assert "cut.counts is damaged" in refused(here, "grow", "web", "--from", a, cut)
    assert "not one of the sources" in refused(here, "grow", "web", "--from", a, b, "--weights", "z=2")

    agreed = here("grow", "web", "--from", a, b, "--add", 200)
    digest = agreed["tokenizer"]["digest"]
    assert min(agreed["growth"]["added"].values()) > 50
    assert agreed["growth"]["new_text"] is None
    assert "--new-text" in agreed["warnings"][0]
    assert "not the expected" in refused(there, "grow", "web", "--from", b, "--add", 200, "--expect", digest, status=1)
    same = there("grow", "web", "--from", b, a, "--add", 200, "--expect", digest, "--new-text", greek)
    assert (same["tokenizer"]["ref"], same["tokenizer"]["digest"]) == ("tokenizer/web@2", digest)
    assert same["growth"]["new_text"]["documents"] == 200
    assert "another parent" in refused(here, "grow", "web", "--from", a, "--again")


def test_of_two_runs_on_one_version_one_wins(built_cli, hindi, greek, monkeypatch):
    cli, publish = built_cli, Recorder.publish

    def after_a_rival(*arguments, **options):
        """The rival registers in the last moment before this run does."""
        monkeypatch.setattr(Recorder, "publish", publish)
        rival = ["grow", "web", greek, "--source", "greek", "--home", cli.home]
        subprocess.run([sys.executable, "-m", "tokenmill.cli", *map(str, rival)], check=True, capture_output=True)
        return publish(*arguments, **options)

    monkeypatch.setattr(Recorder, "publish", after_a_rival)
    assert "another run got there first" in refused(cli, "grow", "web", hindi, "--source", "hindi", status=1)
    assert "another run got there first" in refused(cli, "grow", "web@1", hindi, "--source", "hindi", status=1)
    assert cli("grow", "web@1", hindi, "--source", "hindi", "--name", "fork")["tokenizer"]["ref"] == "tokenizer/fork@1"
    assert "name is taken" in refused(
        cli, "grow", "fork", hindi, "--source", "more", "--special-tokens", "<|x|>", "--name", "web"
    )
    latest = cli("show", "tokenizer/web")
    assert (latest["ref"], list(latest["sources"])) == ("tokenizer/web@2", ["greek"])


def test_a_grow_that_was_stopped_after_registering_is_built_on_once_its_corpus_changes(built_cli, hindi, monkeypatch):
    command = (
        "grow",
        "web",
        hindi,
        "--source",
        "news",
        "--again",
        "--add",
        20,
        "--name",
        "web",
        "--on-rerun",
        "retrain",
    )
    with monkeypatch.context() as patch:
        patch.setattr(Recorder, "finish", Mock(side_effect=OSError("The disk failed")))
        assert "The disk failed" in refused(built_cli, *command)
    write_jsonl(hindi, language(GREEK))
    result = built_cli(*command)
    assert (result["tokenizer"]["ref"], result["tokenizer"]["vocab_size"]) == ("tokenizer/web@3", 1040)
    assert result["warnings"] == []


def test_a_scheduled_build_grows_only_when_the_corpus_has(built, built_cli, tmp_path):
    corpus = shutil.copytree(built.corpus, tmp_path / "corpus")
    command = ("build", corpus, "--name", "web", *BUILD_FLAGS, "--on-rerun", "grow", "--grow-by", 100)

    def refs():
        result = built_cli(*command)
        return result["tokenizer"]["ref"], result["tokenizer"]["vocab_size"], result["dataset"]["ref"]

    assert refs() == ("tokenizer/web@1", 1000, "dataset/web@1")
    write_jsonl(corpus / "web" / "hindi.jsonl", language())
    assert refs() == refs() == ("tokenizer/web@2", 1100, "dataset/web@2")
    assert built_cli("reproduce", "dataset/web@2")["passed"]


def test_a_document_can_be_excluded_found_and_purged(built_cli, tmp_path):
    secrets = ["ψξψξ " * 50, "ωζωζ " * 50]
    corpus = write_jsonl(tmp_path / "new.jsonl", [*language(), *secrets])
    excluded, purged = tmp_path / "excluded.txt", tmp_path / "purged.txt"
    for path, text in zip((excluded, purged), secrets, strict=True):
        path.write_text(hashlib.sha256(text.encode()).hexdigest())
    result = built_cli("grow", "web", corpus, "--source", "s", "--exclude", excluded, "--splits", "train=1", "--add", 5)
    assert result["dropped"] == {"excluded": 1}
    assert "tokenizer/web@2" in json.dumps(built_cli("find", "--text", secrets[1]))

    def stored(text):
        files = (path for path in (built_cli.home / "store").rglob("*") if path.is_file())
        return any(text.split()[0].encode() in path.read_bytes() for path in files)

    assert [stored(text) for text in secrets] == [False, True]
    built_cli("purge", "--text", secrets[1], "--yes")
    assert not stored(secrets[1])


def test_a_real_model_keeps_its_logits_over_the_old_ids(cli, hindi, tmp_path):
    from huggingface_hub import hf_hub_download

    try:
        weights = hf_hub_download(REAL_MODEL, "model.safetensors")
        before = AutoModelForCausalLM.from_pretrained(REAL_MODEL)
    except OSError as error:
        pytest.skip(f"{REAL_MODEL} cannot be downloaded: {error}")
    cli("import", REAL_MODEL, "--name", "gpt")
    result = cli("grow", "gpt", hindi, "--source", "hindi", "--add", 100)
    assert result["growth"]["old_text"] is None
    assert "--no-join-marks" in result["warnings"][0]
    assert "--old-text" in result["warnings"][1]
    english = write_jsonl(tmp_path / "english.jsonl", prose(20))
    again = cli("grow", "gpt@1", hindi, "--source", "hindi", "--add", 100, "--old-text", english)
    assert (again["tokenizer"]["ref"], again["growth"]["old_text"]["documents"]) == ("tokenizer/gpt@2", 20)

    out = tmp_path / "model" / "model.safetensors"
    resized = cli("resize-embeddings", weights, "--from", "gpt@1", "--to", "gpt@2", "--out", out)
    assert resized["tensors"] == {"transformer.wte.weight": {"before": [50257, 768], "after": [50357, 768]}}
    config = json.loads(Path(weights).with_name("config.json").read_text()) | {"vocab_size": resized["vocab_size"]}
    out.with_name("config.json").write_text(json.dumps(config))
    after = AutoModelForCausalLM.from_pretrained(out.parent)
    old, new = (AutoTokenizer.from_pretrained(name) for name in (REAL_MODEL, result["tokenizer"]["path"]))
    ids = torch.tensor([old.encode("The quick brown fox, कल")])
    with torch.no_grad():
        torch.testing.assert_close(after(ids).logits[..., :50257], before(ids).logits)
    word = language()[0].split()[0]
    token = max(new.encode(word))
    rows = before.transformer.wte.weight[
        [piece.id for piece in old.backend_tokenizer.model.tokenize(new.convert_ids_to_tokens(token))]
    ]
    assert token >= 50257
    torch.testing.assert_close(after.transformer.wte.weight[token], rows.mean(0))
    out.unlink()
