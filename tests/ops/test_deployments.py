"""What `serve` makes of recipes and flags, before any server starts."""

import asyncio
import os
import shutil
import socket

import pytest
from prefect.flows import load_flow_from_entrypoint

from tests.fixtures.commands import Cli
from tests.ops.served import Api
from tokenmill.errors import InputError
from tokenmill.flows.catalog import FLOWS
from tokenmill.flows.server.connection import prefect_server
from tokenmill.flows.server.deployments import keep_added_schedules, read_specs, to_deployment
from tokenmill.flows.server.homes import Names, claim_names
from tokenmill.flows.server.serving import _clear_up_after_last_time
from tokenmill.storage.registry import Registry

BASE = 'name = "web"\ncorpus = "corpus"\n'


def recipe(folder, text, name="nightly"):
    folder.mkdir(exist_ok=True)
    (folder / f"{name}.toml").write_text(BASE + text)
    return folder / f"{name}.toml"


@pytest.mark.parametrize(
    ("text", "cron", "timezone", "on_rerun"),
    [
        ("", None, None, None),
        ('schedule = "@daily"', "@daily", "UTC", "keep"),
        ('[schedule]\ncron = "0 2 * * *"\ntimezone = "Asia/Tokyo"', "0 2 * * *", "Asia/Tokyo", "keep"),
        ('on-rerun = "retrain"\nschedule = { cron = "0 2 * * MON" }', "0 2 * * MON", "UTC", "retrain"),
    ],
)
def test_a_scheduled_recipe_keeps_its_tokenizer_unless_it_says_otherwise(tmp_path, text, cron, timezone, on_rerun):
    deployment = to_deployment(read_specs([recipe(tmp_path, text)])[0], tmp_path)
    schedules = [(entry.schedule.cron, entry.schedule.timezone) for entry in deployment.schedules or ()]
    assert schedules == ([(cron, timezone)] if cron else [])
    assert deployment.parameters["settings"].get("on_rerun") == on_rerun
    assert deployment.parameters["settings"]["corpus"] == [str(tmp_path / "corpus")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("schedule = 5", "Write it like this"),
        ("schedule = []", "Write it like this"),
        ("schedule = { cron = 02:00:00 }", "Write it like this"),
        ('schedule = { timezone = "UTC" }', "Write it like this"),
        ('schedule = ""', "not a cron expression"),
        ('schedule = "every night"', "not a cron expression"),
        ('schedule = "0 25 * * *"', "not a cron expression"),
        ('schedule = { cron = "0 2 * * *", time_zone = "UTC" }', 'Did you mean "timezone"'),
        ('schedule = { cron = "0 2 * * *", timezone = "Europe/Berln" }', 'Did you mean "Europe/Berlin"'),
        ('[schedule]\ncron = "0 2 * * *"\ndedup = true', "Settings go above"),
        ("vocab_size = -1", ": vocab_size: "),
    ],
)
def test_a_bad_recipe_is_refused_by_name(tmp_path, text, message):
    with pytest.raises(InputError, match=rf"nightly\.toml.*{message}"):
        to_deployment(read_specs([recipe(tmp_path, text)])[0], tmp_path)


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    """The server that the other tests share knows no deployments."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("PREFECT_API_URL", raising=False)
        with prefect_server(tmp_path_factory.mktemp("deployed")) as api_url:
            yield Api(api_url, os.environ["PREFECT_API_AUTH_STRING"])


def test_schedules_added_in_the_ui_outlive_restarts_and_the_files_own_follows_the_file(tmp_path, api):
    async def apply(deployment):
        await keep_added_schedules(deployment)
        return await deployment.aapply()

    def restart(text):
        deployment = asyncio.run(apply(to_deployment(read_specs([recipe(tmp_path, text, "restarted")])[0], tmp_path)))
        path = f"/deployments/{deployment}/schedules"
        return path, sorted((each["schedule"].get("cron", "interval"), each["active"]) for each in api("GET", path))

    path, _ = restart("")
    api("POST", path, [{"schedule": {"cron": "0 1 * * *", "timezone": "UTC"}}])  # as release 0.1.0 left the file's
    assert restart('schedule = "0 1 * * *"')[1] == [("0 1 * * *", True)]
    api("POST", path, [{"schedule": {"cron": "0 9 * * *"}, "slug": "mine", "active": False}])
    assert restart('schedule = "0 2 * * *"')[1] == [("0 2 * * *", True), ("0 9 * * *", False)]
    assert restart("")[1] == [("0 9 * * *", False)]
    api("POST", path, [{"schedule": {"interval": 3600}}])
    assert restart('schedule = "0 3 * * *"')[1] == [("0 3 * * *", True), ("0 9 * * *", False), ("interval", True)]


def test_one_home_gets_the_plain_names_and_none_clears_up_after_another(tmp_path, api):
    async def claim(*homes):
        return await asyncio.gather(*(claim_names(Registry(tmp_path / home), is_own_server=False) for home in homes))

    Registry(tmp_path / "a").close()
    shutil.copytree(tmp_path / "a", tmp_path / "copy")
    claimed = asyncio.run(claim("a", "b", "copy"))
    assert (len(set(claimed)), Names() in claimed, asyncio.run(claim("a", "b", "copy"))) == (3, True, claimed)

    flow = api("POST", "/flows/", {"name": "shared"})["id"]
    deployments = [
        api("POST", "/deployments/", {"name": names.of("left"), "flow_id": flow, "tags": [*names.tags, "mine"]})["id"]
        for names in claimed
    ]
    runs = [api("POST", f"/deployments/{each}/create_flow_run", {"state": {"type": "RUNNING"}}) for each in deployments]
    _clear_up_after_last_time(Names(), [])
    assert [api("GET", f"/deployments/{each}")["paused"] for each in deployments] == [not n.mark for n in claimed]
    assert [api.state(run["id"])["type"] for run in runs] == ["RUNNING" if n.mark else "CRASHED" for n in claimed]


def test_deployments_get_distinct_names(tmp_path):
    one, other = recipe(tmp_path / "a", ""), recipe(tmp_path / "b", "")
    assert len(read_specs([one, one, recipe(tmp_path, "", "build")])) == len(FLOWS) + 1
    with pytest.raises(InputError, match="would both be served"):
        read_specs([one, other])
    with pytest.raises(InputError, match="Rename it"):
        read_specs([recipe(tmp_path, "", "100%")])


@pytest.mark.parametrize("flow", FLOWS)
def test_each_form_is_its_flows_own_and_describes_every_field(flow, tmp_path):
    (spec,) = [spec for spec in read_specs([]) if spec.flow == flow]
    deployment = to_deployment(spec, tmp_path)
    schema, real = deployment._parameter_openapi_schema, load_flow_from_entrypoint(deployment.entrypoint)
    assert (real.name, real.parameters) == (deployment.flow_name, schema)
    fields = schema.definitions[FLOWS[flow].settings]["properties"]
    assert fields.keys() == FLOWS[flow].load_settings().model_fields.keys()
    assert [name for name, field in fields.items() if not field.get("description")] == []


@pytest.fixture
def alone(tmp_path, monkeypatch):
    monkeypatch.delenv("PREFECT_API_URL", raising=False)
    monkeypatch.delenv("PREFECT_SERVER_API_AUTH_STRING", raising=False)
    return Cli(tmp_path / "home")


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "0"])
def test_beyond_loopback_a_password_is_required(alone, monkeypatch, host):
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("it was about to listen"))
    outcome = alone.run("serve", "--host", host)
    assert (outcome.status, "needs a password" in outcome.stderr) == (2, True)


@pytest.mark.parametrize("url", ["hooks.example/s3cr3t", "file:///s3cr3t", "http://[s3cr3t", "http://a:s3cr3t/"])
def test_a_wrong_webhook_is_refused_and_not_shown(alone, url):
    outcome = alone.run("serve", "--webhook", url)
    assert (outcome.status, "TOKENMILL_WEBHOOK" in outcome.stderr, "s3cr3t" in outcome.stderr) == (2, True, False)


def test_a_port_in_use_gets_a_message(alone):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        outcome = alone.run("serve", "--port", taken.getsockname()[1])
    assert (outcome.status, "Choose another" in outcome.stderr) == (2, True)
