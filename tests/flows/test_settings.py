"""Flags and recipes: a mistake is refused before any work starts."""

import pytest

from tests.fixtures.commands import Cli
from tests.fixtures.corpora import write_jsonl
from tokenmill.cli.app import COMMANDS, run
from tokenmill.corpus.discover import discover
from tokenmill.flows.catalog import FLOWS


@pytest.fixture
def cli(tmp_path):
    return Cli(tmp_path / "home")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--name", "a", "--vocab-sise", "9"], "--vocab-size"),
        (["--name", "a", "--vocab-size", "many"], "--vocab-size"),
        (["--name", "a", "--model-type", "unigramm"], "unigram"),
        (["--name", "a", "--splits", "train=0.5"], "add up to 1"),
        (["--name", "a", "--splits", "../x=1"], "split name"),
        (["--name", "a", "--splits", "train=0.9,tokenizer=0.1"], "another split name"),
        (["--name", "a", "--splits", "train=0.9,Ancestors=0.1"], "another split name"),
        (["--name", "a", "--shard-tokens", "99999999T"], "--shard-tokens"),
        (["--name", "a", "--splits", "train=nan"], "--splits"),
        (["--name", "a", "--workers", "0"], "--workers"),
        (["--name", "a", "--vocab-size", "1k,2k"], "one --vocab-size"),
        (["--name", "../a"], "--name"),
        ([], "--name is required"),
    ],
)
def test_a_wrong_flag(cli, words, message):
    outcome = cli.run("build", "corpus", *words, "--json")
    assert outcome.status == 2
    assert message in outcome.stderr
    assert message in outcome.json()["error"]
    assert not cli.home.exists()


@pytest.mark.parametrize(
    "corpus", ["s3://me:hunter2@bucket/a", "web=ftp://me:hunter2@host/a", "simplecache::ftp://me:hunter2@host/a"]
)
def test_a_password_is_refused_and_not_repeated(cli, corpus):
    outcome = cli.run("build", corpus, "--name", "a")
    assert outcome.status == 2
    assert "password" in outcome.stderr
    assert "hunter2" not in outcome.stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("vocab_sise = 9", 'Did you mean "vocab_size"'),
        ("name = ", "line 1"),
        ("min-chars = -1", "recipe.toml: min_chars: "),
        ('flow = "shard"', "tokenmill shard"),
        ("seed = 1\nvocab-size = 9\nvocab_size = 9", "twice"),
        ("a = " + "[" * 5000, "not valid TOML"),
    ],
)
def test_a_wrong_recipe(cli, tmp_path, text, message):
    (tmp_path / "recipe.toml").write_text(text + "\n")
    outcome = cli.run("build", "corpus", "--name", "a", "--config", tmp_path / "recipe.toml")
    assert outcome.status == 2
    assert "recipe.toml" in outcome.stderr
    assert message in outcome.stderr
    assert not cli.home.exists()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_flags_win_over_a_recipe_whose_paths_start_beside_it(settings_of, tmp_path, encoding):
    lines = ['corpus = ["text", "math=../more"]', 'name = "web"', "vocab-size = 500", "bos = true", "seed = 4"]
    (tmp_path / "recipe.toml").write_text("\r\n".join([*lines, "[splits]", "train = 1"]), encoding)
    settings = settings_of("build", "--config", tmp_path / "recipe.toml", "--vocab-size", "2k", "--no-bos")
    assert settings.corpus == [str(tmp_path / "text"), f"math={tmp_path.parent / 'more'}"]
    assert (settings.vocab_size, settings.bos, settings.seed, settings.splits) == ([2000], False, 4, {"train": 1})


@pytest.mark.parametrize("name", ["lr=0.1", "split=train/out", "~no-such-user", "a[1]"])
@pytest.mark.parametrize("flag", ["output-dir", "exclude"])
def test_an_odd_name_is_still_a_path(settings_of, tmp_path, monkeypatch, flag, name):
    monkeypatch.chdir(tmp_path)
    settings = settings_of("train", "corpus", "--name", "a", f"--{flag}", name).resolved().resolved()
    assert getattr(settings, flag.replace("-", "_")) == str(tmp_path / name)


@pytest.mark.parametrize("folder", ["plain", "corpus [2024]"])
@pytest.mark.parametrize("given", ["lang=en", "lang=en/*.jsonl", "web=lang=en/*.jsonl", "*/a.jsonl", "~old.jsonl"])
def test_inputs_are_found_from_any_working_folder(settings_of, tmp_path, monkeypatch, folder, given):
    path = write_jsonl(tmp_path / folder / (given if given.startswith("~") else "lang=en/a.jsonl"), ["text"])
    monkeypatch.chdir(tmp_path / folder)
    settings = settings_of("train", given, "--name", "a").resolved().resolved()
    assert [found.address for found in discover(settings.corpus).files] == [str(path)]


@pytest.mark.parametrize("command", [*FLOWS, *COMMANDS])
def test_every_command_has_help_and_takes_json(cli, command):
    outcome = cli.run(*command.split(), "--help")
    assert outcome.status == 0
    assert "--json" in outcome.stdout


def test_common_flags_may_come_before_the_command(tmp_path, capsys):
    assert run(["--home", str(tmp_path), "--json", "ls"]) == 0
    assert capsys.readouterr().out == "[]\n"
