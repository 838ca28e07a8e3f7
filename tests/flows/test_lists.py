"""Every list flag takes commas, and an item can still hold one."""

import json

import pytest

from tests.fixtures.commands import Cli
from tests.package.test_public import RECORD
from tokenmill.cli import making
from tokenmill.flows.catalog import FLOWS
from tokenmill.flows.recipes import check_settings

TRAIN, GROW = ("train", "corpus", "--name", "a"), ("grow", "a", "corpus", "--source", "s")
PAIRS = [
    (TRAIN, "--special-tokens", "<|a|>", "<|b|>"),
    (TRAIN, "--user-symbols", "x y", "z"),
    (TRAIN, "--decontaminate", "a.jsonl", "b/*.jsonl"),
    (TRAIN, "--decontaminate-fields", "question", "answer"),
    (TRAIN, "--filter", "web=fineweb,gopher-quality", "code=code"),
    (TRAIN, "--rule", "few_words=20", "code=longest_line=2000"),
    (TRAIN, "--where", "title=Hello, world", "meta.score >= 2"),
    (TRAIN, "--ignore", "*.log", "drafts/"),
    (TRAIN, "--language", "en", "de"),
    (TRAIN, "--mask", "email", "ip"),
    (GROW, "--special-tokens", "<|a|>", "<|b|>"),
    (GROW, "--from", "a.counts", "b.counts"),
    (GROW, "--old-text", "a", "web=s3://bucket/b,c"),
    (GROW, "--new-text", "s3://bucket/a,b", "s3://bucket/c"),
    (("compare", "a"), "--on", "web=a", "code=b"),
    (("mix", "a=1", "--name", "m", "--tokens", "9"), "--after", "one", "two@2"),
    (("reproduce", "a"), "--corpus", "a", "b"),
]


@pytest.mark.parametrize(("command", "flag", "one", "two"), PAIRS)
def test_a_comma_means_what_repeating_the_flag_does(settings_of, command, flag, one, two):
    repeated = settings_of(*command, flag, one, flag, two)
    assert settings_of(*command, flag, f"{one},{two}") == settings_of(*command, flag, f"{one}, {two}") == repeated
    assert any(sorted(value) == sorted([one, two]) for _, value in repeated if isinstance(value, list))


def test_no_flow_has_a_list_flag_that_is_not_tried():
    record = json.loads(RECORD.read_text())
    flags = ((flag, about) for name in FLOWS for flag, about in record[f"tokenmill {name}"].items())
    lists = {
        flag for flag, about in flags if flag[0] == "-" and (about.get("repeats") or about.get("takes") == "values")
    }
    assert lists - {"--only"} == {flag for _, flag, _, _ in PAIRS}


def test_look_ups_take_commas(built):
    assert len(Cli(built.home)("ls", "--setting", "vocab_size=1000,splits.val=0.1")) == 2


@pytest.mark.parametrize(
    ("typed", "symbols"),
    [
        (",", [","]),
        ("),", ["),"]),
        (", ", [", "]),
        (r"a\,b,\,", ["a,b", ","]),
        (r"\,", [r"\,"]),
        (r"a,\\,", ["a", r"\,"]),
        ("  ,\t", ["  ", "\t"]),
    ],
)
def test_a_token_may_hold_a_comma_and_its_record_means_the_same(settings_of, typed, symbols):
    settings = settings_of(*TRAIN, "--user-symbols", typed)
    assert settings.user_symbols == symbols
    assert check_settings(type(settings), settings.model_dump(mode="json")) == settings


@pytest.mark.parametrize(
    "command", [(*TRAIN, "--user-symbols"), (*TRAIN, "--special-tokens"), (*GROW, "--special-tokens")]
)
@pytest.mark.parametrize(
    ("typed", "told"),
    [("},{", "'}' and '{'"), ("<a,b>", "'<a' and 'b>'"), (r"a\,b", "'a,b'"), ("<a>,[b]", None), ("),", None)],
)
def test_tokens_that_may_be_meant_as_one_are_not_divided_in_silence(tmp_path, monkeypatch, command, typed, told):
    monkeypatch.setattr(making, "run_flow", lambda *_, json: None)
    said = " ".join(Cli(tmp_path).run(*command, typed).stderr.split())
    assert f"is read as {told}." in said if told else said == ""


@pytest.mark.parametrize(
    ("typed", "meant"), [(r"tex=a\,b", r"tex=a\,b"), ("a=1,5", "a=1,5"), (r"dn=CN=a\,OU=b", "dn=CN=a,OU=b")]
)
def test_a_backslash_escapes_only_a_comma_that_would_divide(settings_of, typed, meant):
    assert settings_of(*TRAIN, "--where", typed).where == [meant]


def test_a_table_may_have_a_key_with_a_comma(settings_of):
    settings = settings_of("import", "a", "--name", "a", "--special-tokens", r"<a\,b>=300,<c>=301")
    assert settings.special_tokens == {"<a,b>": 300, "<c>": 301}


def test_an_empty_item_is_refused(tmp_path):
    outcome = Cli(tmp_path).run(*TRAIN, "--user-symbols", ".,,,;")
    assert (outcome.status, r"write \," in outcome.stderr) == (2, True)


@pytest.mark.parametrize("typed", ["Smith, J.jsonl", "web=Smith, J.jsonl", "Smith, *"])
def test_a_path_that_exists_is_not_divided(settings_of, tmp_path, monkeypatch, typed):
    (tmp_path / "Smith, J.jsonl").touch()
    monkeypatch.chdir(tmp_path)
    assert settings_of("compare", "a", "--on", typed).on == [typed]


def test_in_a_recipe_a_string_is_divided_and_a_list_is_exact(settings_of, tmp_path):
    (tmp_path / "a,b").touch()
    (tmp_path / "r.toml").write_text('special-tokens = "<a>,<b>"\nuser-symbols = ["c,d"]\ndecontaminate = "a,b"')
    settings = settings_of(*TRAIN, "--config", tmp_path / "r.toml")
    assert (settings.special_tokens, settings.user_symbols) == (["<a>", "<b>"], ["c,d"])
    assert settings.decontaminate == [str(tmp_path / "a,b")]
