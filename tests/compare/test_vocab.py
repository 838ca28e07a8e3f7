"""`tokenmill vocab`."""

from collections import Counter
from pathlib import Path

import pytest

from tests.compare.tables import engine
from tests.fixtures.commands import Cli
from tests.fixtures.corpora import prose, write_jsonl
from tests.fixtures.datasets import documents_by_split
from tokenmill.tokenizer.formats.save import save_tokenizer

ODD = ["\x1b[31mred", "[bold]x[/]", "a\u202eb", "line\nbreak", '"\\x85', "\x85", "\u200b", "Straße", "STRASSE"]


@pytest.fixture
def odd(tmp_path):
    save_tokenizer(engine(*ODD).model, tmp_path / "odd")
    return tmp_path / "odd"


@pytest.mark.parametrize("splits", [[], ["train", "val"]])
def test_the_counts_are_those_of_the_shards(built, splits):
    flags = ["--split", ",".join(splits)] if splits else []
    result = Cli(built.home)("vocab", "web", "--on", "web", "--min-count", 20, "--min-documents", 3, *flags)
    documents = [ids for name in splits or ["train"] for ids in documents_by_split(built.dataset)[name]]
    counts, holders = Counter(i for ids in documents for i in ids), Counter(i for ids in documents for i in set(ids))
    assert [(t["count"], t["documents"]) for t in result["tokens"]] == [(counts[i], holders[i]) for i in range(1000)]
    assert (result["on"]["tokens"], result["on"]["documents"]) == (counts.total(), len(documents))
    expected = {
        "rare": [i for i in range(1000) if counts[i] < 20],
        "few_documents": [i for i in range(1000) if holders[i] in (1, 2)],
        "partial": list(range(8 + 0x80, 8 + 0x100)),
    }
    assert {mark: [t["id"] for t in result["tokens"] if mark in t["marks"]] for mark in expected} == expected
    assert result["marked"] == {mark: len(ids) for mark, ids in expected.items()}


def test_copies_of_a_document_are_one_and_a_grown_tokenizer_has_its_parents_ids(built_cli, tmp_path):
    corpus = write_jsonl(tmp_path / "a.jsonl", [*prose(30), *["<think>" * 50 + " λόγος"] * 40])
    flags = ("--splits", "train=1", "--shard-tokens", 500)
    folder = Path(built_cli("shard", corpus, "--tokenizer", "web", "--name", "copies", *flags)["dataset"]["path"])
    built_cli("grow", "web", "--special-tokens", "<|new|>")
    listed = built_cli.run("vocab", "web@2", "--on", folder, "--mark", "few-documents", "--sort", "burst", "--limit", 1)
    assert listed.stdout.splitlines()[1].split() == ["6", "2,000", "1", "ordinary", "few_documents", '"<think>"']
    [new] = built_cli("vocab", "web@2", "--on", "copies", "--id", 1000)["tokens"]
    assert (new["text"], new["kind"], new["count"], new["marks"]) == ("<|new|>", "special", 0, ["rare"])


def test_a_remote_store_gives_the_same(built_cli, s3, tmp_path, monkeypatch):
    cli, commands = Cli(tmp_path / "remote"), [("vocab", "web", "--on", "web"), ("show", "tokenizer/web")]
    expected = [built_cli(*command) for command in commands]
    built_cli("push", "dataset/web", "--to", tmp_path / "web.tar")
    monkeypatch.setenv("TOKENMILL_STORE", s3)
    cli("pull", tmp_path / "web.tar")
    listed, shown = (cli(*command) for command in commands)
    assert shown["path"].startswith("s3://")
    assert (listed, shown["special_tokens"]) == (expected[0], expected[1]["special_tokens"])


def test_tokens_stay_text_on_one_line_each(odd, tmp_path):
    cli, ids = Cli(tmp_path), ",".join(map(str, [8 + 0x85, *range(264, 264 + len(ODD))]))
    assert [line.split()[-1] for line in cli.run("vocab", odd, "--id", ids).stdout.splitlines()[1:]] == [
        r'"\x85"', r'"\x1b[31mred"', '"[bold]x[/]"', r'"a\u202eb"', r'"line\nbreak"', r'"\"\\x85"', r'"\u0085"',
        r'"\u200b"', '"Straße"', '"STRASSE"',
    ]  # fmt: skip
    assert [bytes.fromhex(token["hex"]).decode() for token in cli("vocab", odd)["tokens"][264:]] == ODD
    found = cli("vocab", odd / "spm.model", "--search", "strass", "--limit", 1)
    assert (found["matched"], [token["text"] for token in found["tokens"]]) == (2, ["Straße"])
    assert [token["id"] for token in cli("vocab", odd, "--search", "x85")["tokens"]] == [268]
    whole = cli.run("vocab", odd)
    assert len(whole.stdout.splitlines()) == 101 and "273 of 273 tokens match. The first 100" in whole.stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--on web", "made with another tokenizer"),
        ("--mark rare", "Add --on"),
        ("--sort count", "Add --on"),
        ("--mark partal", '"partial"'),
        ("--id 273", "0 to 272"),
        ("--id=-1", "0 to 272"),
    ],
)
def test_what_cannot_be_answered_is_refused(built, odd, flags, message):
    outcome = Cli(built.home).run("vocab", odd, *flags.split())
    assert (outcome.status, message in outcome.stderr, outcome.stdout) == (2, True, "")
