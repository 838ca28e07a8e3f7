"""Masks and the Python filter, from their flags to every stored file, the lineage and `reproduce`."""

import hashlib
import json
import os
import shutil
import traceback
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from pyarrow.parquet import write_table

from tests.fixtures.commands import Cli
from tests.fixtures.corpora import BUILD_FLAGS, prose, write_jsonl
from tests.fixtures.reading import scan
from tokenmill import load_tokenizer
from tokenmill.cleaning.reading import read_edited
from tokenmill.corpus.options import Edits, PythonFilter, Reading, ReadOptions
from tokenmill.corpus.tally import Tally
from tokenmill.errors import InputError
from tokenmill.flows.server.trust import ALLOWED_FILTERS, allow_filters
from tokenmill.storage.registry import Registry

ADDRESS, FOOTER, SPAM = "zoltan.quibble@wombat.org", " Quaxified by Vortexia.", "Xylophonic jabberwocks for sale."
FILTER = """
from dataclasses import dataclass

@dataclass
class Limits:
    stars: "int" = 2

def keep(text, fields):
    return text.partition(" Quax")[0] if fields.get("stars", 5) >= Limits().stars else None
"""
TEXTS = prose(120)


def stored_bytes(home):
    return [path.read_bytes() for path in home.rglob("*") if path.is_file()]


def holds(files, text, tokenizer):
    ids = np.array(load_tokenizer(tokenizer).encode(text)[1:-1], np.uint16).tobytes()
    return any(text.encode() in data or ids in data for data in files)


@pytest.fixture(scope="module")
def edited(tmp_path_factory, prefect_api):
    folder = tmp_path_factory.mktemp("edited")
    dirty = [{"text": f"{text} Ask {ADDRESS}.{FOOTER}", "id": f"{n} {ADDRESS}"} for n, text in enumerate(TEXTS)]
    write_jsonl(folder / "raw/web/a.jsonl", dirty)
    write_jsonl(folder / "raw/shop/b.jsonl", [*({"text": f"{SPAM} {n}", "stars": 1} for n in range(3)), TEXTS[0]])
    (folder / "filters.py").write_text(FILTER)
    cli, flags = Cli(folder / "home"), ("--mask", "email,ip", "--python-filter", f"{folder}/filters.py:keep")
    result = cli("build", folder / "raw", "--name", "web", "--domains-from-folders", *BUILD_FLAGS, *flags)
    return SimpleNamespace(folder=folder, cli=cli, flags=flags, result=result, first=dirty[0]["text"])


def test_what_is_removed_is_counted_and_in_no_stored_file(edited):
    result, files = edited.result, stored_bytes(edited.cli.home)
    assert result["repaired"] == {"masked_email": 120, "python_filter": 120}
    assert result["funnel"] == {
        "shop": {"read": 4, "dropped": {"python_filter": 3}, "kept": 1},
        "web": {"read": 120, "dropped": {}, "kept": 120},
    }
    assert any('python_filter took 75% of the domain "shop"' in warning for warning in result["warnings"])
    tokenizer = result["tokenizer"]["path"]
    assert holds(files, "Ask email@example.com.", tokenizer)
    assert [text for text in (ADDRESS, FOOTER, SPAM) if holds(files, text, tokenizer)] == []


def test_growth_learns_nothing_that_is_removed(edited, built_cli):
    grown = built_cli("grow", "web", edited.folder / "raw", "--source", "shop", "--add", 300, *edited.flags)
    assert grown["dropped"] == {"python_filter": 3}
    files = stored_bytes(built_cli.home)
    assert [word for word in (b"quibble", b"Vortexia", b"jabberwocks") if any(word in data for data in files)] == []
    assert "filter" in {node["kind"] for node in built_cli("lineage", grown["tokenizer"]["ref"])["ancestors"]}


def test_reproduce_uses_the_stored_filter_and_a_pulled_one_only_when_told(edited, tmp_path, monkeypatch):
    (edited.folder / "filters.py").write_text("raise SystemExit")
    try:
        here, there = Cli(shutil.copytree(edited.cli.home, tmp_path / "here")), Cli(tmp_path / "there")
        assert here("reproduce", "tokenizer/web")["passed"]
        here("push", "dataset/web", "--to", tmp_path / "web.tar")
        there("pull", "--from", tmp_path / "web.tar")
        refused = there.run("reproduce", "dataset/web")
        assert refused.status == 2 and "--trust-filter" in refused.stderr
        with monkeypatch.context() as patch:
            patch.setattr("tokenmill.flows.reproducing.is_deployed", lambda: True)
            assert there.run("reproduce", "dataset/web", "--trust-filter").status == 2
        assert there("reproduce", "dataset/web", "--trust-filter")["passed"]
    finally:
        (edited.folder / "filters.py").write_text(FILTER)


@pytest.mark.parametrize("flow", ["reproduce", "run"])
def test_a_record_cannot_have_reproduce_start_another_run(edited, monkeypatch, flow):
    recorded = Registry.run
    monkeypatch.setattr(Registry, "run", lambda *arguments: replace(recorded(*arguments), flow=flow))
    refused = edited.cli.run("reproduce", "dataset/web")
    assert refused.status == 2 and "makes no version" in refused.stderr


def test_a_kept_tokenizer_that_learned_from_unedited_text_is_warned_of(edited):
    keep = ("train", edited.folder / "raw", "--name", "web", "--on-rerun", "keep", *edited.flags[2:])
    [warning] = edited.cli(*keep, "--mask", "email,secret")["warnings"]
    assert "made without --mask secret, so" in warning


def test_the_text_is_exported_and_an_exclusion_may_name_it_as_it_was(edited, tmp_path):
    cli = Cli(shutil.copytree(edited.cli.home, tmp_path / "home"))
    (tmp_path / "list").write_text(hashlib.sha256(edited.first.encode()).hexdigest())
    flags = ("--tokenizer", "web", "--name", "less", "--exclude", tmp_path / "list", *edited.flags)
    assert cli("shard", edited.folder / "raw/web", *flags)["dropped"] == {"excluded": 1}
    files = Path(cli("export", "less", "--format", "jsonl")["export"]["path"]).glob("*/*.jsonl")
    rows = sorted((json.loads(line) for path in files for line in path.open()), key=lambda row: row["record"])
    wanted = [(f"{n} email@example.com", f"{text} Ask email@example.com.") for n, text in enumerate(TEXTS)]
    assert [(row["id"], row["text"]) for row in rows] == wanted[1:]


def test_conversations_are_masked_in_every_part(built_cli, tmp_path):
    call = {"function": {"name": "send", "arguments": json.dumps({"to": f"\n{ADDRESS}"})}}
    turns = [{"role": "user", "content": f"Write to {ADDRESS}"}, {"role": "assistant", "tool_calls": [call]}]
    corpus = write_jsonl(tmp_path / "chat.jsonl", [{"messages": turns}, {"messages": turns, "stars": 0}])
    (tmp_path / "f.py").write_text(FILTER)
    flags = ("--chat", "--mask", "email", "--python-filter", f"{tmp_path}/f.py:keep", "--splits", "train=1")
    result = built_cli("shard", corpus, "--tokenizer", "web", "--name", "chat", *flags)
    assert (result["dropped"], result["repaired"]) == ({"python_filter": 1}, {"masked_email": 1})
    text = "".join(built_cli("peek", "chat", "--max-tokens", 1000)["documents"][0]["pieces"])
    assert text.count("email@example.com") == 2 and "quibble" not in text


def read_with(path, source=None, masks=(), chat=None, **options):
    edits, tally = Edits(masks, source and PythonFilter(source, "keep", "mine.py")), Tally()
    return list(read_edited(scan(path).units[0], Reading(ReadOptions(**options), chat, edits), tally)), tally


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (
            "def keep(text, fields):\n  return fields['n'] and text",
            r"a\.jsonl, line 2: mine\.py, line 2: KeyError: 'n'",
        ),
        ("def keep(text, fields):\n  exit(3)", r"a\.jsonl, line 1: mine\.py, line 2: SystemExit"),
        ("def keep(text, fields):\n  raise OSError(text)", r"OSError: Ask email@example\.com\. Correct"),
        ("def keep(text, fields):\n  return True", r"line 1: keep in mine\.py returned a value of the type bool"),
        (
            "def keep(text, fields):\n  return '\\ud800'",
            r"line 1: keep\(text, fields\) in mine\.py: UnicodeEncodeError",
        ),
        ("def keep(text): ...", r"line 1: keep\(text, fields\) in mine\.py: TypeError"),
        ("\ndef keep(:", r"mine\.py, line 2: SyntaxError"),
        ("import no_such_module", r"mine\.py, line 1: ModuleNotFoundError"),
        ("def keeps(text, fields): ...", r'no function "keep"\. Did you mean "?keeps'),
    ],
)
def test_a_fault_in_the_filter_is_placed(tmp_path, source, message):
    corpus = write_jsonl(tmp_path / "a.jsonl", [{"text": f"Ask {ADDRESS}", "n": 1}, "Second"])
    with pytest.raises(InputError, match=message):
        read_with(corpus, source, ("email",), on_bad_record="skip")


def test_what_a_filter_prints_stays_out_of_the_result(tmp_path, capsys):
    read_with(write_jsonl(tmp_path / "a.jsonl", ["A"]), "print('loaded')\nkeep = lambda text, _: print(text)")
    assert tuple(capsys.readouterr()) == ("", "loaded\nA\n")


def test_groups_stay_apart_and_problems_quote_no_address(tmp_path):
    records = [{"text": "A", "by": by, "n": 1} for by in (ADDRESS, "jo@b.co", ADDRESS, "plain")]
    corpus = write_jsonl(tmp_path / "a.jsonl", [*records, {"text": "B", "n": ADDRESS}])
    [documents], tally = read_with(corpus, masks=("email",), group_field="by", where=["n>0"], on_bad_record="skip")
    first, second, third, plain = documents.ragged("group").strings()
    assert first == third != second and plain == "plain" and "@" not in first + second
    assert "email@example.com" in tally.bad_records[0][2]


@pytest.mark.parametrize("chat", [None, ("prompt", "completion")])
@pytest.mark.parametrize("source", [None, "keep = lambda text, _: text"])
def test_every_way_of_reading_masks_binary_columns_and_the_error_that_stops_it(tmp_path, source, chat):
    path = tmp_path / "a.parquet"
    write_table(pa.table({"text": [ADDRESS.encode(), b"Plain"], "by": [ADDRESS] * 2}), path)
    [documents], tally = read_with(path, source, ("email",), chat)
    assert documents.ragged("text").strings() == ["email@example.com", "Plain"]
    assert tally.repaired == {"masked_email": 1}
    with pytest.raises(InputError, match=r"email@example\.com") as caught:
        read_with(path, source, ("email",), chat, where=["by>0"])
    assert ADDRESS not in "".join(traceback.format_exception(caught.value))


def test_a_conversation_that_is_held_as_escaped_json_is_masked_like_any_other(tmp_path):
    turns = [
        {"role": "user", "content": f"请联系{ADDRESS}或josé@b.co在8.8.8.8"},
        {"role": "assistant", "content": "好"},
    ]
    corpus = write_jsonl(tmp_path / "a.jsonl", [{"messages": turns}, {"messages": json.dumps(turns)}])
    [documents], _ = read_with(corpus, masks=("email", "ip"), chat=("prompt", "completion"))
    wanted = "user\n请联系email@example.com或email@example.com在192.0.2.1\n\nassistant\n好"
    assert documents.ragged("text").strings() == [wanted] * 2


def test_a_filter_that_remembers_starts_afresh_and_one_that_wavers_is_refused(take_sample, tmp_path):
    corpus, setting = write_jsonl(tmp_path / "a.jsonl", TEXTS), f"{tmp_path}/f.py:keep"
    every_other = "import itertools\nturns = itertools.count()\nkeep = lambda text, _: next(turns) % 2 and text or None"
    (tmp_path / "f.py").write_text(every_other)
    odd = take_sample(write_jsonl(tmp_path / "odd.jsonl", TEXTS[1::2])).digest
    assert take_sample(corpus, python_filter=setting).digest == odd
    (tmp_path / "f.py").write_text("import uuid\nkeep = lambda text, _: f'{uuid.uuid4()} {text}'")
    with pytest.raises(InputError, match="same answer"):
        take_sample(corpus, python_filter=setting)


def test_a_deployment_runs_only_the_filters_that_were_allowed(take_sample, tmp_path, monkeypatch):
    corpus, trace = write_jsonl(tmp_path / "a.jsonl", TEXTS), tmp_path / "ran"
    (tmp_path / "f.py").write_text(f"open({str(trace)!r}, 'w').close()\nkeep = other = lambda text, _: text")
    monkeypatch.setattr(os, "environ", {**os.environ, "PREFECT__FLOW_RUN_ID": "any", ALLOWED_FILTERS: ""})
    allow_filters([None, f"{tmp_path}/f.py:keep"])
    with pytest.raises(InputError, match="cannot name code"):
        take_sample(corpus, python_filter=f"{tmp_path}/f.py:other")
    assert not trace.exists()
    assert take_sample(corpus, python_filter=f"{tmp_path}/f.py:keep").passages and trace.exists()
