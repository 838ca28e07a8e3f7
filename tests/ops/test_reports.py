"""What runs leave on a Prefect server: their names, their failures, and the registry's page."""

import os
from dataclasses import replace
from types import SimpleNamespace
from uuid import uuid4

import pytest
from prefect import get_client
from prefect.exceptions import Pause
from prefect.flow_engine import run_flow
from prefect.states import Paused
from prefect.utilities.names import generate_slug

from tests.fixtures.corpora import BUILD_FLAGS
from tests.ops.served import Api
from tokenmill.errors import InputError
from tokenmill.flows import mixing, running
from tokenmill.flows.report import inventory, naming
from tokenmill.storage.lookups import list_stored
from tokenmill.storage.registry import Registry


@pytest.fixture
def api(prefect_api):
    return Api(prefect_api, os.environ["PREFECT_API_AUTH_STRING"])


def current_page(api, home):
    return api("GET", f"/artifacts/registry-{Registry(home).database.id[:8]}/latest")["data"]


def test_the_page_follows_promotions_alias_moves_checks_and_removals(built, built_cli, api):
    result = built_cli("build", built.corpus, "--name", "web", *BUILD_FLAGS, "--promote", "prod")
    run = Registry(built_cli.home).run(result["run"]).prefect_run_id
    summary = api.pages(run)["summary"]
    assert "No new version. This run moved prod to tokenizer/web@1 and prod to dataset/web" in summary
    assert "nothing has changed" not in summary
    assert api("GET", f"/flow_runs/{run}")["name"] == "build web → moved prod"
    tokens = built.result["dataset"]["tokens"]
    assert f"| @1 | prod | web@1 | {tokens:,} tokens, " in current_page(api, built_cli.home)

    mixed = built_cli("mix", "web=1", "--tokens", 100, "--name", "web")["dataset"]
    built_cli("alias", mixed["ref"], "prod")
    page = current_page(api, built_cli.home)
    assert "| @2 | prod | web@1 |" in page and "| @1 |  | web@1 |" in page and "FAILED" not in page

    shard = next(built_cli.home.glob(f"store/**/{mixed['digest'][7:]}/train/*.safetensors"))
    shard.chmod(0o644)
    shard.write_bytes(b"damaged")
    run = Registry(built_cli.home).run(built_cli.run("verify", mixed["ref"], "--json").json()["run"]).prefect_run_id
    assert api.pages(run)["failure"].endswith("Restore the damaged files from a copy, or build the dataset again.")
    assert "Verification failed." in api.pages(run)["summary"]
    assert "| FAILED |" in current_page(api, built_cli.home)

    built_cli("alias", mixed["ref"], "prod", "--delete")
    built_cli("rm", mixed["ref"], "--yes")
    assert "| @2 |" not in current_page(api, built_cli.home)


def test_any_kind_is_listed_with_the_tokenizer_behind_it(built_cli, api, tmp_path):
    (tmp_path / "model.safetensors").write_bytes(bytes(2000))
    built_cli("record-model", tmp_path / "model.safetensors", "--name", "a_model", "--dataset", "dataset/web")
    rows = current_page(api, built_cli.home).split("#### model/a_model")[1].splitlines()
    assert rows[4].startswith("| @1 |  | web@1 | 2.0 kB | none |")


def test_thousands_of_versions_make_a_short_page_that_keeps_every_alias(built):
    one = list_stored(Registry(built.home), [])[0]
    versions = [replace(one, name=f"n{n % 300}", number=9000 - n) for n in range(9000)]
    versions[-1] = replace(versions[-1], aliases=["<b>old"])
    page, rows = inventory.overview(versions, uuid4()), inventory.searchable(versions)
    assert page.count("| @") == inventory.MAX_NAMES * inventory.NEWEST + 1
    assert "| @1 | &#60;b&#62;old |" in page and "Versions stored now: 9,000. Names: 300." in page
    assert (rows[-2]["Aliases"], rows[-1]["Version"]) == ("<b>old", "3,999 older ones: tokenmill ls --limit 0")


def start_as_from_a_form(settings):
    """Run `mix` as a deployment's process does: the run exists already, and its parameters are unchecked JSON."""
    with get_client(sync_client=True) as client:
        run = client.create_flow_run(mixing.mix, parameters={"settings": settings})
    run_flow(mixing.mix, flow_run=run, parameters=run.parameters)


@pytest.mark.parametrize(
    ("wrong", "named"),
    [
        ({"name": "../a"}, "--name: "),
        ({"tokens": "many"}, "--tokens: "),
        ({"dask": "tcp://me:hunter2@a"}, "dask holds"),
    ],
)
def test_a_mistake_in_a_form_is_recorded_and_reported(cli, api, wrong, named):
    with pytest.raises(InputError, match=named):
        start_as_from_a_form({"sources": ["a=1"], "name": "a", "tokens": "1k", "home": str(cli.home)} | wrong)
    [run] = Registry(cli.home).runs()
    assert (run.status, named in run.message, "hunter2" in repr(run)) == ("failed", True, False)
    assert named.lstrip("-") in api.pages(run.prefect_run_id)["failure"]
    assert api("GET", f"/flow_runs/{run.prefect_run_id}")["name"] == f"mix {wrong.get('name', 'a')}"


def pause(sources):
    raise Pause


def test_a_pause_is_no_failure(built_cli, api, monkeypatch):
    monkeypatch.setattr(mixing, "common_encoding", pause)
    with pytest.raises(Pause):
        start_as_from_a_form({"sources": ["web=1"], "name": "a", "tokens": 9, "home": str(built_cli.home)})
    run = Registry(built_cli.home).runs()[0]
    assert (run.status, api.pages(run.prefect_run_id)) == ("paused", {})


def test_a_paused_pipeline_goes_on_when_it_is_resumed(built_cli, api, monkeypatch, tmp_path):
    steps = '[steps.a]\nflow = "audit"\n[steps.b]\nflow = "mix"\nsources = ["web=1"]\ntokens = 9\n'
    (tmp_path / "two.toml").write_text(steps)
    parameters = {"settings": {"pipeline": str(tmp_path / "two.toml"), "home": str(built_cli.home)}}
    with get_client(sync_client=True) as client:
        run = client.create_flow_run(running.run_pipeline, parameters=parameters)
        with monkeypatch.context() as patch, pytest.raises(Pause):
            patch.setattr(mixing, "common_encoding", pause)
            run_flow(running.run_pipeline, flow_run=run, parameters=parameters)
        client.set_flow_run_state(run.id, Paused(), force=True)
        result = run_flow(running.run_pipeline, flow_run=client.read_flow_run(run.id), parameters=parameters)
    assert (result["passed"], api("GET", f"/flow_runs/{run.id}")["run_count"]) == (True, 1)
    subflows = [each for each in Registry(built_cli.home).runs() if each.pipeline]
    states = [(each.status, api.state(each.prefect_run_id)["type"]) for each in subflows]
    assert states == [*[("succeeded", "COMPLETED")] * 2, ("paused", "CANCELLED"), ("succeeded", "COMPLETED")]


def test_a_run_is_named_by_what_it_made_unless_a_person_named_it(monkeypatch):
    def named(name, *, auto_scheduled=False):
        run = SimpleNamespace(name=name, deployment_id=1, auto_scheduled=auto_scheduled)
        monkeypatch.setattr(naming, "FlowRunContext", SimpleNamespace(get=lambda: SimpleNamespace(flow_run=run)))
        run.name = naming.run_name()
        return naming.run_name("dataset/a@2")

    monkeypatch.setattr(naming, "flow_run", SimpleNamespace(parameters={"settings": {"name": "a"}}, flow_name="mix"))
    assert named("brave-otter", auto_scheduled=True) == "mix a → dataset/a@2"
    for random in ["Rustic-Addax", *(generate_slug(2) for _ in range(50))]:
        assert named(random) == f"mix a → dataset/a@2 ({random})"
    for given in ("my-test", "second try", "mix a (new data)", "{x}"):
        assert named(given) == given
    naming.flow_run.parameters["settings"] = {"dataset": "s3://me:hunter2@bucket/a"}
    assert "hunter2" not in named("brave-otter")
