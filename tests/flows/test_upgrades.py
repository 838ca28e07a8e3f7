"""What is reused, and what is reproduced, when the release, a library, a step or a tolerance changes."""

import json
import platform
from dataclasses import replace

import numpy as np
import pytest

from tests.fixtures.corpora import BUILD_FLAGS, prose, write_jsonl
from tests.released.playing import Site, recorded
from tests.released.scenario import FLOWS
from tests.released.versions import pretending
from tests.storage.workshop import execute
from tokenmill.corpus import corrections
from tokenmill.corpus.corrections import Correction
from tokenmill.corpus.tally import Tally
from tokenmill.dataset import text
from tokenmill.io.locations import redact
from tokenmill.sampling.sample import Sample
from tokenmill.storage import Registry
from tokenmill.storage.lookups import load_artifacts
from tokenmill.storage.records import StepRecord
from tokenmill.tasks import legacy
from tokenmill.tasks.encoding import EncodeText
from tokenmill.tokenizer.engine import open_engine
from tokenmill.training.finish import write_tokenizer
from tokenmill.training.options import TrainOptions

SKIP = ("--on-bad-record", "skip")
ALWAYS = {"verify-folder", "verify-splits"}


def ran(cli, result):
    """The names of the steps that a run did not reuse."""
    with Registry(cli.home) as registry:
        return {step.key.partition(".")[0] for step in registry.steps(result["run"]) if not step.reused} - ALWAYS


def conversation(answer):
    return {"messages": [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": answer}]}


@pytest.fixture
def corrected(monkeypatch):
    """A later release, in which encoding writes other bytes."""
    declaration = replace(EncodeText.declaration, version=2, corrections={2: "Documents were in the wrong order."})
    encode = text.TextEncoder.encode

    def correct():
        monkeypatch.setattr(EncodeText, "declaration", declaration)
        monkeypatch.setattr(
            text.TextEncoder, "encode", lambda *given: (b.take(np.arange(len(b))[::-1]) for b in encode(*given))
        )

    return correct


@pytest.mark.parametrize(
    ("package", "again"),
    [
        *((package, set()) for package in ("tokenmill", "tiktoken", "jinja2", "safetensors", "numpy", "torch")),
        ("tokenizers", {"train", "verify-shard"}),
    ],
)
def test_only_a_library_that_shapes_a_step_makes_it_run_again(built, built_cli, package, again):
    with pretending({package: "99"}):
        result = built_cli("build", built.corpus, "--name", "web", *BUILD_FLAGS)
    assert ran(built_cli, result) == again
    packages = built_cli("runs", result["run"])["packages"]
    assert (packages[package], packages["python"]) == ("99", platform.python_version())


def test_an_old_home_is_reused_under_other_libraries_unless_they_did_the_encoding(tmp_path, prefect_api):
    site = Site.unpacked(tmp_path)
    with pretending(recorded("home")["libraries"] | {"tokenizers": "99", "tiktoken": "99", "jinja2": "99"}):
        played = site.play({name: FLOWS[name] for name in ("shard with none to skip", "shard with a library")})
    assert [each.printed["ranges"]["encoded"] for each in played.values()] == [0, 1]


def test_a_corrected_step_runs_again_and_reproduce_names_the_correction(built, built_cli, corrected):
    corrected()
    outcome = built_cli.run("reproduce", "dataset/web", "--json")
    assert outcome.status == 1
    assert "Documents were in the wrong order." in outcome.json()["corrections"][0]
    assert f"install tokenmill {built_cli('runs', built.result['run'])['packages']['tokenmill']}" in outcome.stderr
    assert "not reproduced" not in outcome.stderr
    assert built_cli("reproduce", "tokenizer/web")["corrections"] == []

    result = built_cli("build", built.corpus, "--name", "web", *BUILD_FLAGS)
    assert (result["dataset"]["ref"], result["tokenizer"]["reused"]) == ("dataset/web@2", True)
    assert built_cli("reproduce", "dataset/web@2")["passed"]


@pytest.fixture(scope="module")
def site(tmp_path_factory, prefect_api):
    return Site.unpacked(tmp_path_factory.mktemp("site"))


def test_a_correction_reaches_a_home_of_0_1_0(site, corrected):
    corrected()
    outcome = site.mill.run("reproduce", "dataset/greek", "--corpus", site.inputs / "greek")
    assert (outcome.status, "install tokenmill 0.1.0" in outcome.stderr) == (1, True)
    with pretending(recorded("home")["libraries"]):
        assert site.play({"shard": FLOWS["shard with none to skip"]})["shard"].printed["ranges"]["encoded"] == 1


@pytest.mark.parametrize(
    ("problem", "skipped", "stale"),
    [
        ('turn 2: unknown role "model"; use', 1, True),
        ('turn 3: unknown role "IPython"; use', 1, True),
        ("the record is a list, not an object.", 1, True),
        ('turn 2: unknown role "modeller"; use', 1, False),
        ("not valid JSON", 1, False),
        ("not valid JSON", 2, True),
    ],
)
def test_a_step_of_0_1_0_is_stale_if_it_may_have_skipped_a_conversation(problem, skipped, stale):
    tally = Tally()
    tally.skip("source", 1, problem)
    tally.drop("source", "bad_record", skipped - 1)
    old, new = (StepRecord(key, "part", None, {"tally": tally.to_json()}, True) for key in ("0a", "index.v1:0a"))
    assert (legacy.may_lack_conversations(old), legacy.may_lack_conversations(new)) == (stale, False)


def test_such_a_step_runs_again_and_reproduce_says_why(site):
    with Registry(site.mill.home) as registry:
        execute(registry, "UPDATE tm_results SET details = replace(details, 'not valid JSON', 'the record is a list')")
    with pretending(recorded("home")["libraries"]):
        assert site.play({"shard": FLOWS["shard past bad records"]})["shard"].printed["ranges"]["encoded"] == 1
    with (site.inputs / "damaged/damaged.jsonl").open("a") as file:
        file.write('[{"role": "user", "content": "Hello"}]\n')
    outcome = site.mill.run("reproduce", "dataset/damaged", "--corpus", site.inputs / "damaged")
    assert (outcome.status, "bare lists of turns" in outcome.stderr) == (1, True)


def test_a_readers_correction_touches_only_its_own_inputs(built, built_cli, monkeypatch):
    touches_code = Correction("code", "Code was misread.", lambda unit, _: unit.files[0].domain == "code")
    monkeypatch.setattr(corrections, "CORRECTIONS", [touches_code])
    result = built_cli("build", built.corpus, "--name", "web", *BUILD_FLAGS)
    assert (result["ranges"], result["dataset"]["new_version"]) == ({"total": 2, "encoded": 1}, False)

    encode = text.TextEncoder.encode
    monkeypatch.setattr(
        text.TextEncoder, "encode", lambda *given: (b.take(np.arange(len(b))[::-1]) for b in encode(*given))
    )
    assert "Code was misread." in built_cli.run("reproduce", "dataset/web", "--json").json()["corrections"][0]


def test_a_new_training_option_enters_the_manifest_only_where_it_is_used(built, tmp_path):
    class Later(TrainOptions):
        split_pattern: str | None = None

    with Registry(built.home) as registry:
        (stored,) = load_artifacts(registry, [built.result["sample"]["digest"]]).values()
        sample = Sample(registry.store.folder(stored))
    manifests = []
    for number, options in enumerate([TrainOptions(), Later(), Later(split_pattern="gpt2")]):
        (folder := tmp_path / str(number)).mkdir()
        write_tokenizer(folder, open_engine(built.tokenizer).model, sample, options, 1000, {})
        manifests.append((folder / "training_manifest.json").read_bytes())
    assert manifests[0] == manifests[1]
    assert json.loads(manifests[2]) == json.loads(manifests[0]) | {"split_pattern": "gpt2"}


@pytest.mark.parametrize("flow", ["build", "grow", "chat"])
@pytest.mark.parametrize("flags", [((), SKIP), (SKIP, ())], ids=["added", "removed"])
def test_skip_changes_no_step_where_no_record_is_bad(built_cli, tmp_path, flow, flags):
    corpus = write_jsonl(tmp_path / "a.jsonl", map(conversation, prose()[:9]) if flow == "chat" else prose()[:60])
    benchmark = write_jsonl(tmp_path / "benchmark.jsonl", [prose()[1]])
    words = {
        "build": ("build", corpus, "--vocab-size", 400, "--decontaminate", benchmark),
        "grow": ("grow", "web@1", corpus, "--source", "more", "--add", 5),
        "chat": ("shard", corpus, "--chat", "--tokenizer", "web"),
    }[flow]
    first, second = (built_cli(*words, "--name", "new", *each) for each in flags)
    assert (bool(ran(built_cli, first)), ran(built_cli, second)) == (True, set())


def test_after_a_bad_record_skip_encodes_only_its_range_and_without_skip_it_fails_again(built_cli, corpus):
    (corpus / "logic").mkdir()
    (corpus / "logic/bad.jsonl").write_text('{"text": "If p then q."}\n{"text": "cut\n')
    shard = ("shard", corpus, "--tokenizer", "web", "--name", "web", *BUILD_FLAGS[2:])
    assert built_cli.run(*shard).status == 2
    result = built_cli(*shard, *SKIP)
    assert (result["ranges"], result["dropped"]) == ({"total": 3, "encoded": 1}, {"bad_record": 1})
    again = built_cli(*shard, *SKIP)
    assert (again["ranges"]["encoded"], again["warnings"]) == (0, result["warnings"])
    outcome = built_cli.run(*shard)
    assert (outcome.status, "bad.jsonl, line 2" in outcome.stderr) == (2, True)


def test_dropping_long_conversations_changes_no_step_where_none_is_long(built_cli, tmp_path):
    write_jsonl(tmp_path / "chats/code/short.jsonl", [conversation("Yes.")])
    shard = ("shard", tmp_path / "chats", "--chat", "--tokenizer", "web", "--name", "chat", "--max-length", 60)
    built_cli(*shard, "--on-overlong", "fail")
    write_jsonl(tmp_path / "chats/web/long.jsonl", [conversation("No."), conversation("long " * 200)])
    result = built_cli(*shard, *SKIP)
    assert (result["ranges"], result["dropped"]) == ({"total": 2, "encoded": 1}, {"overlong": 1})
    assert built_cli(*shard)["ranges"]["encoded"] == 0
    assert built_cli.run(*shard, "--on-overlong", "fail").status == 2


LOOKALIKES = ["https://example.org/a?key=abc", "postgres://me:abc@example.org/db"]


@pytest.mark.parametrize("url", LOOKALIKES)
def test_text_that_looks_like_a_location_is_recorded_whole_and_reproduces(built_cli, tmp_path, url):
    texts = write_jsonl(tmp_path / "a.jsonl", [{"text": each, "url": url} for each in prose()[:40]])
    chats = write_jsonl(tmp_path / "b.jsonl", [conversation("Yes.")])
    for ref, words, setting in [
        ("dataset/a", ("shard", texts, "--tokenizer", "web", "--where", f"url={url}"), "where"),
        ("dataset/b", ("shard", chats, "--tokenizer", "web", "--chat", "--system-prompt", url), "system_prompt"),
        ("tokenizer/c", ("train", texts, "--vocab-size", 400, "--user-symbols", url), "user_symbols"),
    ]:
        result = built_cli(*words, "--name", ref[-1])
        assert url in str(built_cli("runs", result["run"])["settings"][setting])
        assert built_cli("reproduce", ref)["passed"]


@pytest.mark.parametrize("url", [*LOOKALIKES, " ftp://me:abc@127.0.0.1:1/a", "my data=ftp://me:abc@127.0.0.1:1/a"])
def test_a_location_with_a_password_is_still_refused(built_cli, url):
    outcome = built_cli.run("shard", url, "--tokenizer", "web", "--name", "a")
    assert (outcome.status, "password" in outcome.stderr, "abc" in outcome.stderr) == (2, True, False)


@pytest.mark.parametrize(
    "url",
    [
        "http://host:9000/data@v2/a.jsonl",
        "https://host:443/?mail=a@b",
        "http://[::1]:9000/data@v2/a.jsonl",
        "hf://datasets/team/name@main/a.parquet",
        "zip://a.jsonl::http://host:9000/data@v2/a.zip",
    ],
)
def test_a_port_is_no_password(url):
    assert redact(url) == url


@pytest.mark.parametrize("password", ["abc", "9000", "a/b+c", "9000x/y", "a@b", ":a"])
@pytest.mark.parametrize("start", ["s3://me", "zip://a.jsonl::http://me"])
def test_a_password_is_hidden_whatever_it_holds(start, password):
    assert redact(f"{start}:{password}@host:9000/a") == f"{start}:***@host:9000/a"


@pytest.mark.parametrize("url", ["postgresql://me:2024#Summer@db/x", "s3://AKIA:7/Kq9@bucket/d", "http://me:12?a@h/"])
def test_a_password_that_starts_like_a_port_is_hidden(url):
    assert redact(url) == f"{url[: url.rindex(':')]}:***{url[url.index('@') :]}"


def record_as(cli, change):
    with Registry(cli.home) as registry:
        ((settings,),) = registry.query("SELECT settings FROM tm_runs WHERE flow = 'build'").rows
        execute(registry, f"UPDATE tm_runs SET settings = '{json.dumps(change(json.loads(settings)))}'")


def test_a_setting_that_0_1_0_recorded_in_part_is_named_as_the_cause(built_cli):
    hidden = {"where": ["url=https://example.org/?key=***"]}
    record_as(built_cli, lambda settings: {key: each for key, each in settings.items() if key.isidentifier()} | hidden)
    outcome = built_cli.run("reproduce", "dataset/web")
    assert (outcome.status, "--where was recorded with a part hidden" in outcome.stderr) == (2, True)


def test_settings_of_a_later_version_are_refused(built_cli):
    record_as(built_cli, lambda settings: {key: each if key.isidentifier() else 99 for key, each in settings.items()})
    outcome = built_cli.run("reproduce", "dataset/web")
    assert (outcome.status, "newer tokenmill" in outcome.stderr) == (2, True)


def test_growth_from_blank_misses_no_input_when_it_is_reproduced(cli, corpus):
    cli("grow", "blank", corpus / "code", "--source", "code", "--add", 5, "--name", "small")
    assert cli("reproduce", "small")["inputs"] == []
