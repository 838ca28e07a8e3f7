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
from tests.growth.texts import GREEK, language
from tests.ops.served import Api
from tests.pipelines.shipped import STEPS, edit, write_shipped
from tokenmill.errors import InputError
from tokenmill.flows import run_pipeline
from tokenmill.io.hashing import hash_folder
from tokenmill.storage import Registry
from tokenmill.storage.folders import OwnFolder
from tokenmill.storage.recorder import Recorder
from tokenmill.storage.upkeep.aliases import delete_alias

SMALL = """
promote = "prod"
expect_appends = true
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
    write_jsonl(site.folder / "corpus/code/c.jsonl", code()[:50])
    write_jsonl(site.folder / "corpus/code/d.jsonl", code()[50:])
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
    assert site.cli("audit")["passed"]

    edit(site.file, "[steps.out]", '[steps.again]\nflow = "reproduce"\nref = "out"\n[steps.out]')
    again = site.cli("run", site.file, "--only", "again")["steps"]["again"]
    assert (again["ref"], again["passed"]) == ("export/web-npy@1", True)


def reasons(site, key, *flags):
    return site.cli("run", site.file, "--dry-run", *flags)["steps"][key]["reasons"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("order", "web: its files have the same contents, but are read in another order"),
        ("format", "web: its files have the same contents, but are read in another order or format"),
        ("sources", 'web: sources was null, and is now {"code": {"license": "MIT"'),
        ("merge", 'out: it was locked on another result of "web"'),
    ],
)
def test_locked_refuses_before_any_work_what_the_files_contents_do_not_show(site, change, message):
    first = site.folder / "corpus/code/c.jsonl"
    match change:
        case "order" | "format":
            first.rename(first.with_name("e.jsonl" if change == "order" else "c.txt"))
            assert actions(site)["web"] == "run"
        case "sources":
            edit(site.file, "expect_appends", 'sources = { code = { license = "MIT" } }\nexpect_appends')
        case "merge":
            edit_json(site.lock, lambda lock: lock["steps"]["web"]["makes"].update({"dataset/web": "sha256:0"}))
    outcome = site.cli.run("run", site.file, "--locked", "--dry-run")
    assert (outcome.status, message in outcome.stderr) == (1, True), outcome.stderr


def test_a_dry_run_knows_what_was_done_by_hand(site):
    shutil.rmtree(site.folder / "out")
    with Registry.open(site.cli.home) as registry:
        delete_alias(registry, "export/web-npy", "prod")
        assert reasons(site, "out")[1:] == [
            "prod would move to export/web-npy@1",
            f"{site.folder}/out would be written",
        ]
        with Recorder.start(registry, "shard", {}, {}) as recorder:
            recorder.publish("dataset", "web", registry.get("export/web-npy").artifact, details={})
            recorder.finish(None)
    assert reasons(site, "web") == ["dataset/web@2 has been made since, so its result needs a new version"]


def test_only_takes_no_result_of_a_step_that_had_another_name(site):
    assert list(actions(site, "--only", "web")) == ["web"]
    edit(site.file, "vocab_size = 600", 'vocab_size = 600\nname = "other"')
    assert actions(site, "--only", "web") == {"tok": "run", "web": "run"}


def test_a_kept_tokenizer_that_is_not_the_locks_nor_of_this_corpus_is_warned_of(site):
    write_jsonl(site.folder / "new/a.jsonl", ["Another pipeline's text."])
    edit(site.file, 'corpus = "corpus/code"\nmodel_type', 'corpus = "new"\nmodel_type')
    edit_json(site.lock, lambda lock: lock["steps"]["tok"]["makes"].update({"tokenizer/tok": "sha256:0"}))
    warnings = "\n".join(site.cli("run", site.file, "--only", "tok")["warnings"])
    assert "tok@1 is not the tokenizer that the lock file had (sha256:0)" in warnings
    assert "trained on none of this step's files" in warnings


def retry_in_the_ui(site):
    """Prefect would hand back the first night's finished subflows, and not run them again."""
    first = site.cli("runs", "--flow", "run")[-1]["prefect_run_id"]
    with get_client(sync_client=True) as client:
        client.set_flow_run_state(first, Scheduled(name="AwaitingRetry"), force=True)
        again = client.read_flow_run(first)
    settings = again.parameters["settings"] | {"pipeline": str(site.file), "home": str(site.cli.home)}
    return run_flow(run_pipeline, again, {"settings": settings})


def test_new_text_keeps_the_tokenizer_and_replaces_the_export_and_the_lock_proves_it_elsewhere(site, tmp_path):
    add_code(site)
    before = state(site)
    refused = site.cli.run("run", site.file, "--locked")
    assert (refused.status, state(site)) == (1, before)
    assert "web: corpus differs (new: corpus/code/new.jsonl" in refused.stderr

    result = retry_in_the_ui(site)
    assert result["steps"]["web"]["dataset"]["ref"] == "dataset/web@2"
    named, lock, exported, _ = state(site)
    assert [ref for ref, aliases in named if aliases] == ["export/web-npy@2", "dataset/web@2", "tokenizer/tok@1"]
    assert exported == result["steps"]["out"]["export"]["files"] != before[2]
    assert sorted(path.name for path in site.folder.iterdir()) == ["corpus", "home", "job.lock", "job.toml", "out"]

    assert list(json.loads(lock)["steps"]["tok"]["trained_on"]["parts"]) == [f"corpus/code/{n}.jsonl" for n in "cd"]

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
    assert reasons(site, "tok") == ["it keeps tokenizer/tok@1"]


def test_a_grow_step_whose_corpus_has_changed_keeps_grows_or_retrains(site, tmp_path):
    step = '[steps.more]\nflow = "grow"\nref = "tok"\ncorpus = "new"\nsource = "news"\nadd = 20\nspecial_tokens = "<x>"'
    site.file.write_text(f"{SMALL[SMALL.index('[steps.tok]') :]}{step}\nnew_text = 'later'\n")

    def grown(cli, *flags):
        result = cli("run", site.file, *flags)["steps"]["more"]
        return result["tokenizer"], "\n".join(result["warnings"])

    write_jsonl(site.folder / "new/a.jsonl", language())
    write_jsonl(site.folder / "later/b.jsonl", language(GREEK) * 3)  # measured on, which is not learned from
    first, _ = grown(site.cli)
    write_jsonl(site.folder / "new/b.jsonl", language(GREEK) * 3)
    assert grown(site.cli)[0]["ref"] == "tokenizer/more@1"
    assert grown(Cli(tmp_path / "empty"), "--locked")[0]["digest"] == first["digest"]

    edit(site.file, "add = 20", 'add = 20\non_rerun = "grow"')
    for _ in range(2):
        second, _ = grown(site.cli)
        assert (second["ref"], second["vocab_size"]) == ("tokenizer/more@2", first["vocab_size"] + 20)
    assert site.cli("reproduce", "tokenizer/more@2")["passed"]

    edit(site.file, 'on_rerun = "grow"', 'on_rerun = "retrain"')
    third, warnings = grown(site.cli)
    assert (third["ref"], third["vocab_size"]) == ("tokenizer/more@3", first["vocab_size"])
    assert "now mean something else" in warnings
    own_name = site.cli.run("grow", third["digest"], "--special-tokens", "<y>", "--name", "more", "--on-rerun", "keep")
    assert (own_name.status, "would keep the parent" in own_name.stderr) == (2, True)


def test_no_alias_or_folder_changes_if_one_alias_cannot_move(site, monkeypatch):
    site.cli("train", site.folder / "corpus/code", "--name", "tok", "--model-type", "byte-bpe", "--vocab-size", 700)
    assert reasons(site, "tok") == ["it keeps tokenizer/tok@2", "prod would move to tokenizer/tok@2"]
    assert reasons(site, "tok", "--locked") == ["it keeps tokenizer/tok@1"]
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
