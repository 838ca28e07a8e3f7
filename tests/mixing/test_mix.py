from collections import Counter

import numpy as np
import pytest

from tests.fixtures.corpora import prose, write_jsonl
from tests.fixtures.datasets import documents_by_split, texts_by_split
from tokenmill.mixing.selection import Candidates, select, tokens_by_bucket


@pytest.mark.parametrize("highest", [3, 2**50, 2**64])
def test_selection_equals_sorting_everything(highest):
    rng = np.random.default_rng(0)
    shards = [
        Candidates(np.arange(size), rng.integers(1, 9, size), rng.integers(highest, size=size, dtype=np.uint64))
        for size in (20, 0, 35, 5)
    ]
    ordered = sorted((int(s.priorities[row]), n, row) for n, s in enumerate(shards) for row in range(len(s.rows)))
    buckets = tokens_by_bucket(shards.__iter__)
    for quota in [*range(1, buckets.sum(), 7), buckets.sum()]:
        expected, total = set(), 0
        for _, n, row in ordered:
            if total < quota:
                expected.add((n, row))
                total += shards[n].lengths[row]
        chosen = select(shards.__iter__, buckets, quota)
        assert {(n, row) for n, shard in enumerate(chosen) for row in shard.rows} == expected


def test_shares_are_exact_and_a_larger_budget_contains_the_smaller(built, built_cli):
    def mix(tokens, *flags):
        return built_cli("mix", "web=3", "code=1", "--from", "web", "--tokens", tokens, "--name", "m", *flags)[
            "dataset"
        ]

    small, large = mix("8k"), mix("16k")
    source = documents_by_split(built.dataset)
    drawn, more = documents_by_split(small["path"]), documents_by_split(large["path"])
    texts = texts_by_split(small["path"])["train"]
    web = [len(ids) for ids, text in zip(drawn["train"], texts, strict=True) if text in set(prose())]
    assert 6000 <= sum(web) == small["mix"]["web"]["tokens"] < 6000 + max(web)
    assert small["mix"]["code"]["tokens"] >= 2000
    for split in ("train", "val"):
        assert set() < set(map(tuple, drawn[split])) <= set(map(tuple, more[split])) <= set(map(tuple, source[split]))
    assert mix("8k", "--seed", 1)["digest"] != small["digest"]


def test_a_short_source_is_repeated_only_as_far_as_allowed(built, built_cli):
    size = built.result["dataset"]["splits"]["train"]["tokens"]
    words = ("mix", "web=1", "--tokens", size * 5 // 2, "--name", "m")
    refused = built_cli.run(*words, "--max-epochs", 2)
    assert refused.status == 2
    assert f"has {size:,}: 2.50 epochs" in refused.stderr
    texts = texts_by_split(built_cli(*words, "--max-epochs", 3)["dataset"]["path"])
    assert set(Counter(texts["train"]).values()) == {2, 3}
    assert set(Counter(texts["val"]).values()) == {1}


def test_splits_stay_apart_across_sources(built, built_cli, tmp_path):
    leaked = texts_by_split(built.dataset)["val"][:5]
    path = write_jsonl(tmp_path / "leak.jsonl", leaked)
    built_cli("shard", path, "--tokenizer", "web", "--name", "leak", "--splits", "train=1")
    result = built_cli("mix", "web=0.9", "leak=0.1", "--tokens", "60k", "--max-epochs", 99, "--name", "m")
    texts = texts_by_split(result["dataset"]["path"])
    assert result["dropped"] == {"split_conflict": 5}
    [count] = built_cli("dropped", "m", "--counts")
    assert (count["reason"], count["file"], count["documents"]) == ("split_conflict", None, 5)
    assert set(leaked) <= set(texts["train"]) - set(texts["val"])


def test_unrelated_tokenizers_are_refused(built_cli, corpus):
    built_cli("build", corpus / "code", "--name", "code", "--vocab-size", 600)
    outcome = built_cli.run("mix", "web=1", "code=1", "--tokens", "1k", "--name", "m")
    assert outcome.status == 2
    assert "different tokenizers" in outcome.stderr


def test_a_grown_tokenizer_reads_its_parents_shards_in_a_mix(built_cli, tmp_path):
    from tokenmill.loader import TokenDataset

    greek = write_jsonl(tmp_path / "greek.jsonl", [f"καλημέρα κόσμε, αριθμός {n}" for n in range(200)])
    grown = built_cli("grow", "tokenizer/web", greek, "--add", 20, "--source", "greek")["tokenizer"]
    built_cli("shard", greek, "--tokenizer", "web", "--name", "greek")
    mixed = built_cli("mix", "web=0.9", "greek=0.1", "--tokens", "5k", "--name", "m")["dataset"]
    assert mixed["tokenizer"] == grown["digest"]
    assert built_cli("verify", mixed["path"], "--deep")["passed"]
    assert TokenDataset(mixed["path"], seq_len=100).stats.tokens == mixed["splits"]["train"]["tokens"]
    built_cli("export", "dataset/m", "--format", "nanogpt", "--out", tmp_path / "out")
    assert (tmp_path / "out/train.bin").stat().st_size == 2 * mixed["splits"]["train"]["tokens"]


def test_a_mix_does_not_depend_on_how_its_sources_are_named(built_cli, tmp_path):
    more = write_jsonl(tmp_path / "more.jsonl", [f"more text, number {n}" for n in range(200)])
    built_cli("shard", more, "--tokenizer", "web", "--name", "more")
    first, second = (
        built_cli("mix", f"{web}=1", "more=1", "--tokens", 500, "--name", "m")["dataset"]
        for web in ("web", "dataset/web@1")
    )
    assert first["digest"] == second["digest"]
