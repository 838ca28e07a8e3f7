"""`tokenmill train`, end to end."""

import json
from pathlib import Path

import pytest

from tests.fixtures.corpora import write_jsonl
from tokenmill.storage import Registry

MANIFEST_KEYS = """profile vocab_size model_type character_coverage byte_fallback code_fidelity_mode deterministic
requested_input_sentence_size effective_input_sentence_size max_sentence_length quota_total_lines domain_weights
derived_quotas corpus_total_lines corpus_domain_counts tokenizer_model_max_length"""


def steps_made(cli, result):
    return sorted(step.kind for step in Registry.open(cli.home).steps(result["run"]) if not step.reused)


def test_the_manifest_and_the_details(built):
    manifest = json.loads((built.tokenizer / "training_manifest.json").read_text())
    assert manifest.keys() >= set(MANIFEST_KEYS.split())
    assert (manifest["vocab_size"], manifest["tokenizer_model_max_length"]) == (1000, 16384)
    assert manifest["counting"]["words"] > 1000 and manifest["counting"]["pruned_words"] == 0
    assert built.result["tokenizer"]["bytes_per_token"].keys() == {"code", "web"}


def test_words_are_counted_once_for_all_sizes(cli, corpus):
    first = cli("train", corpus, "--name", "web", "--vocab-size", "500,600")
    assert [version["vocab_size"] for version in first["sizes"]] == [500, 600]
    assert steps_made(cli, first).count("counts") == 1
    again = cli("train", corpus, "--name", "web", "--vocab-size", 700, "--model-type", "bpe", "--no-deterministic")
    assert steps_made(cli, again) == ["tokenizer"]


@pytest.mark.parametrize("trainer", ["native", "sentencepiece"])
def test_the_worker_count_changes_no_byte(cli, corpus, trainer):
    digests = set()
    for workers in (1, 3):
        cli.home = cli.home.with_name(f"home-{workers}")
        result = cli("train", corpus, "--name", "web", "--vocab-size", 600, "--trainer", trainer, "--workers", workers)
        digests.add(result["tokenizer"]["digest"])
    assert len(digests) == 1


def test_a_small_corpus_gives_a_smaller_vocabulary_and_a_warning_each_time(cli, tmp_path):
    corpus = write_jsonl(tmp_path / "tiny.jsonl", ["a few words", "and a few more"])
    for _ in range(2):
        result = cli("train", corpus, "--name", "tiny")
        assert any("too small for --vocab-size 64000" in warning for warning in result["warnings"])
    manifest = json.loads(Path(result["tokenizer"]["path"], "training_manifest.json").read_text())
    assert manifest["vocab_size"] == result["tokenizer"]["vocab_size"] < 330


def test_long_lines_among_short_ones_are_learned_from(cli, corpus):
    greek = " ".join(f"καλημέρα {number} κόσμε" for number in range(700))
    write_jsonl(corpus / "web/long.jsonl", [greek, "ab" * 200_000])
    cli("train", corpus, "--name", "web", "--vocab-size", 900, "--splits", "train=1")
    assert len(cli("encode", "web", stdin=" καλημέρα")) == 1
    assert len(cli("encode", "web", stdin="ab" * 64)) < 16
