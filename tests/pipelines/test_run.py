"""`run`: the shipped pipeline from its first night on, and a small one when things go wrong."""

import json
import os
import shutil
from types import SimpleNamespace

import pytest
from prefect import get_client
from prefect.flow_engine import run_flow
from prefect.states import Scheduled

from tests.fixtures.commands import Cli
from tests.fixtures.corpora import code, write_jsonl
from tests.fixtures.datasets import edit_json, texts_by_split
from tests.ops.served import Api
from tests.pipelines.shipped import STEPS, edit, write_shipped
from tokenmill.errors import InputError
from tokenmill.flows import run_pipeline
from tokenmill.io.hashing import hash_folder
from tokenmill.storage import Registry
from tokenmill.storage.upkeep.aliases import delete_alias
from tokenmill.storage.upkeep.folders import OwnFolder

SMALL = """
promote = "prod"
[steps.out]
flow = "export"
ref = "web"
format = "npy"
out = "out"
[steps.web]
flow = "shard"
corpus = "corpus/code"
tokenizer = "tok"
[steps.tok]
flow = "train"
corpus = "corpus/code"
model_type = "byte-bpe"
splits = { train = 0.8, val = 0.2 }
vocab_size = 600
"""


def site_at(folder, name):
    return SimpleNamespace(
        folder=folder, cli=Cli(folder / "home"), file=folder / name, lock=(folder / name).with_suffix(".lock")
    )


def state(site):
    """All that a run may change."""
    with Registry.open(site.cli.home) as registry:
        named = [(version.ref, version.aliases) for version in registry.versions()]
    return named, site.lock.read_bytes(), hash_folder(site.folder / "out"), hash_folder(site.folder / "exports")


def actions(site, *flags):
    return {key: step["action"] for key, step in site.cli("run", site.file, "--dry-run", *flags)["steps"].items()}


def add_code(site):
    write_jsonl(site.folder / "corpus/code/new.jsonl", [text.upper() for text in code(5)])


def test_the_shipped_pipeline(tmp_path, prefect_api):
    site = site_at(tmp_path, write_shipped(tmp_path).name)
    write_jsonl(tmp_path / "corpus/code/made.jsonl", [f"# Generated. DO NOT EDIT.\n{code()[0]}"])
    assert actions(site) == dict.fromkeys(STEPS, "run")
    result = site.cli("run", site.file)
    steps = result["steps"]
    assert (list(steps), steps["source"]["dropped"]["python_filter"]) == (STEPS, 1)
    main, anneal = (set(texts_by_split(steps[key]["dataset"]["path"])["train"]) for key in ("main", "anneal"))
    assert (bool(main), bool(anneal), main & anneal) == (True, True, set())
    assert hash_folder(tmp_path / "exports/main") == steps["files"]["export"]["files"]
    assert steps["tok"]["gate"]["promoted"]
    assert [aliases for _, aliases in state(site)[0]] == [("prod",)] * 6
    locked = json.loads(site.lock.read_text())["steps"]
    assert locked["main"]["makes"] == {"dataset/main": steps["main"]["dataset"]["digest"]}
    assert str(tmp_path) not in site.lock.read_text()

    shown = site.cli("runs", result["run"])
    assert (shown["flow"], shown["name"]) == ("run", "pretrain")
    assert {step["name"]: step["key"] for step in shown["steps"]} == {key: steps[key]["run"] for key in STEPS}
    own = site.cli("runs", steps["anneal"]["run"])
    assert own["id"] in site.cli.run("runs", result["run"]).stdout
    api = Api(prefect_api, os.environ["PREFECT_API_AUTH_STRING"])
    subflow = api("GET", f"/flow_runs/{own['prefect_run_id']}")
    assert (subflow["name"], "summary" in api.pages(subflow["id"])) == ("mix anneal → dataset/anneal@1", True)
    assert (own["pipeline"], subflow["parent_task_run_id"] is not None) == (result["run"], True)

    assert actions(site) == dict.fromkeys(STEPS, "reuse")
    add_code(site)
    forecast = site.cli("run", site.file, "--dry-run")["steps"]
    assert [key for key in STEPS if forecast[key]["action"] == "reuse"] == ["tok", "prose"]
    assert "new: corpus/code/new.jsonl" in forecast["source"]["reasons"][0]
    assert forecast["files"]["reasons"] == ['it uses "main", which would run']


@pytest.fixture(scope="module")
def first_night(tmp_path_factory, prefect_api):
    site = site_at(tmp_path_factory.mktemp("pipeline"), "job.toml")
    write_jsonl(site.folder / "corpus/code/c.jsonl", code())
    site.file.write_text(SMALL)
    site.cli("run", site.file)
    return site


@pytest.fixture
def site(first_night, tmp_path):
    """A copy, as on another machine."""
    return site_at(shutil.copytree(first_night.folder, tmp_path / "site"), "job.toml")


def test_an_unchanged_rerun_makes_nothing_and_a_step_is_reproduced(site):
    before, folder = state(site), (site.folder / "out").stat().st_ino
    result = site.cli("run", site.file)
    with Registry.open(site.cli.home) as registry:
        done = {step.kind for own in result["steps"].values() for step in registry.steps(own["run"]) if not step.reused}
    assert (state(site), (site.folder / "out").stat().st_ino, done) == (before, folder, {"check"})
    assert site.cli("reproduce", "export/web-npy")["passed"]
    assert site.cli("audit")["passed"]


def test_new_text_keeps_the_tokenizer_and_replaces_the_export_and_the_lock_proves_it_elsewhere(site, tmp_path):
    add_code(site)
    before = state(site)
    refused = site.cli.run("run", site.file, "--locked")
    assert (refused.status, state(site)) == (1, before)
    assert "web: corpus differs (new: corpus/code/new.jsonl" in refused.stderr

    result = site.cli("run", site.file)
    named, lock, exported, _ = state(site)
    assert [ref for ref, aliases in named if aliases] == ["export/web-npy@2", "dataset/web@2", "tokenizer/tok@1"]
    assert exported == result["steps"]["out"]["export"]["files"] != before[2]
    assert sorted(path.name for path in site.folder.iterdir()) == ["corpus", "home", "job.lock", "job.toml", "out"]

    elsewhere = Cli(tmp_path / "empty")("run", site.file, "--locked")["steps"]
    assert (elsewhere["out"]["export"]["digest"], site.lock.read_bytes()) == (
        result["steps"]["out"]["export"]["digest"],
        lock,
    )


def test_locked_names_a_setting_and_registers_no_digest_but_the_locks(site):
    edit(site.file, 'tokenizer = "tok"', 'tokenizer = "tok"\nbos = true')
    assert "web: bos was false, and is now true" in site.cli.run("run", site.file, "--locked", "--dry-run").stderr
    edit_json(site.lock, lambda lock: lock["steps"]["web"]["settings"].update(bos=True))
    before = state(site)
    outcome = site.cli.run("run", site.file, "--locked")
    assert (outcome.status, "[steps.web]: dataset/web came out as" in outcome.stderr, state(site)) == (1, True, before)


def test_a_failure_moves_nothing_and_the_next_run_goes_on_from_the_finished_steps(site, monkeypatch):
    add_code(site)
    before = state(site)
    with monkeypatch.context() as patch:
        patch.setattr("tokenmill.tasks.exporting.export_dataset", lambda *_: os.write(-1, b""))
        assert site.cli.run("run", site.file).status == 2
    assert state(site) == ([("dataset/web@2", ()), *before[0]], *before[1:])
    assert [(run["flow"], run["status"]) for run in site.cli("runs", "--limit", 4)] == [
        ("export", "failed"), ("shard", "succeeded"), ("train", "succeeded"), ("run", "failed"),
    ]  # fmt: skip
    assert actions(site) == {"tok": "reuse", "web": "reuse", "out": "run"}

    result = site.cli("run", site.file, "--only", "out")
    assert (list(result["steps"]), result["steps"]["out"]["source"]["ref"]) == (["out"], "dataset/web@2")
    assert [ref for ref, aliases in state(site)[0] if aliases] == [ref for ref, _ in before[0]]
    assert "No alias was moved" in result["warnings"][0]


def test_the_gate_stops_the_pipeline_and_what_it_refused_is_not_kept(site):
    edit(site.file, "vocab_size = 600", 'vocab_size = 300\non_rerun = "retrain"')
    before = state(site)
    outcome = site.cli.run("run", site.file, "--json")
    assert (outcome.status, list(outcome.json()["steps"]), "Not promoted" in outcome.stderr) == (1, ["tok"], True)
    assert state(site) == ([("tokenizer/tok@2", ()), *before[0]], *before[1:])
    edit(site.file, '"retrain"', '"keep"')
    assert site.cli("run", site.file, "--dry-run")["steps"]["tok"]["reasons"] == ["it keeps tokenizer/tok@1"]


def test_no_alias_or_folder_changes_if_one_alias_cannot_move(site, monkeypatch):
    site.cli("train", site.folder / "corpus/code", "--name", "tok", "--model-type", "byte-bpe", "--vocab-size", 700)
    before = state(site)

    def move_meanwhile(*_):
        with Registry.open(site.cli.home) as registry:
            if registry.get("tokenizer/tok@1").aliases:
                delete_alias(registry, "tokenizer/tok", "prod")

    monkeypatch.setattr("tokenmill.flows.running.remember_step", move_meanwhile)
    outcome = site.cli.run("run", site.file)
    assert (outcome.status, "someone else has moved it" in outcome.stderr) == (1, True)
    assert [ref for ref, aliases in state(site)[0] if aliases] == ["export/web-npy@1", "dataset/web@1"]
    assert state(site)[1:] == before[1:]


@pytest.mark.parametrize("change", ["added", "edited", "link", "record", "deleted"])
@pytest.mark.parametrize("home", ["home", "another"])
def test_a_folder_is_ours_only_while_replacing_it_would_lose_nothing(site, change, home):
    out = site.folder / "out"
    first = min(out.rglob("*.npy"))
    match change:
        case "added":
            write_jsonl(out / "notes/mine.txt", ["Mine."])
        case "edited":
            first.write_bytes(b"mine")
        case "link":
            (out / "link").symlink_to(site.folder / "corpus")
        case "record":
            (out / "tokenmill-export.json").write_text("{}")
        case "deleted":
            first.unlink()
    with Registry.open(site.folder / home) as registry:
        folder = OwnFolder(registry, out, "export")
        if change == "deleted":
            assert folder.check() == hash_folder(out)
        else:
            with pytest.raises(InputError, match="left alone"):
                folder.check()


def test_retry_in_the_ui_runs_every_step_again(site, prefect_api):
    first = site.cli("runs", "--flow", "run")[0]["prefect_run_id"]
    add_code(site)
    with get_client(sync_client=True) as client:
        client.set_flow_run_state(first, Scheduled(name="AwaitingRetry"), force=True)
        again = client.read_flow_run(first)
    settings = again.parameters["settings"] | {"pipeline": str(site.file), "home": str(site.cli.home)}
    assert run_flow(run_pipeline, again, {"settings": settings})["steps"]["web"]["dataset"]["ref"] == "dataset/web@2"
