"""One real `tokenmill serve` with the example recipes, used through its API, a browser and a worker."""

import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.fixtures.commands import Cli
from tests.fixtures.corpora import prose, write_corpus, write_jsonl
from tests.ops.processes import eventually, family, listening_hosts, own_environment
from tests.ops.served import DEPLOYMENTS, serving
from tests.pipelines.shipped import STEPS, write_shipped
from tokenmill.flows.catalog import FLOWS
from tokenmill.storage.registry import Registry
from tokenmill.tasks.prefect_internals import send_events

MARKUP = "<img src=x onerror=alert(1)> **bold** [link](b) www.a.example {x}"
SECRET = "hooks/s3cr3t-0f-the-webhook"


def alone(home, *words):
    """Run a command in this process that knows of no server."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("PREFECT_API_URL", raising=False)
        return Cli(home).run(*words)


@pytest.fixture(scope="module")
def earlier(tmp_path_factory):
    """A home in which a command failed, on its private server, before anything was served."""
    send_events()  # this process's events must not go on to the session's server
    folder = tmp_path_factory.mktemp("serve")
    (folder / "bad").mkdir()
    (folder / "bad" / f"{MARKUP}.jsonl").write_text('{"text": "cut sho')
    outcome = alone(folder / "home", "train", folder / "bad", "--name", "bad")
    assert outcome.status == 2
    return SimpleNamespace(folder=folder, run=Registry(folder / "home").runs()[0])


@pytest.fixture(scope="module")
def webhook():
    """A server on loopback that keeps what is posted to it."""
    calls = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            calls.append({"path": self.path, "type": self.headers["Content-Type"], **body})
            self.send_response_only(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server, ThreadPoolExecutor(1) as pool:
        pool.submit(server.serve_forever)
        yield SimpleNamespace(url=f"http://127.0.0.1:{server.server_port}/{SECRET}", calls=calls)
        server.shutdown()


@pytest.fixture(scope="module")
def served(earlier, webhook):
    write_corpus(earlier.folder / "corpus")
    recipes = [shutil.copy(DEPLOYMENTS / name, earlier.folder) for name in ("nightly.toml", "weekly-audit.toml")]
    recipes.append(write_shipped(earlier.folder))
    with serving(earlier.folder / "home", *recipes, TOKENMILL_WEBHOOK=webhook.url) as served:
        yield served
    assert served.process.returncode == 0


def test_it_serves_each_flow_and_recipe_on_loopback_and_only_once(served):
    names = {deployment["name"] for deployment in served.api("POST", "/deployments/filter")}
    assert names >= {"nightly", "weekly-audit", *(flow.replace(" ", "-") for flow in FLOWS)}
    assert listening_hosts(family(served.process)) == {"127.0.0.1"}
    assert Path(served.ready["password_file"]).stat().st_mode & 0o077 == 0
    second = alone(served.home, "serve")
    assert (second.status, f"already served at {served.ready['url']}" in second.stderr) == (2, True)


def test_a_schedule_makes_runs_in_its_time_zone(served):
    wanted = {"deployments": {"name": {"any_": ["nightly"]}}, "flow_runs": {"tags": {"all_": ["auto-scheduled"]}}}
    runs = eventually(lambda: served.api("POST", "/flow_runs/filter", wanted))
    times = [datetime.fromisoformat(run["expected_start_time"]).astimezone(ZoneInfo("Europe/Berlin")) for run in runs]
    assert sorted(f"{time:%H:%M}" for time in times)[0] == "02:00"  # on one night a year there is no such time


def test_the_nightly_recipe_keeps_its_tokenizer_and_makes_no_version_of_an_unchanged_corpus(served, earlier):
    by_hand = ["build", "--config", earlier.folder / "nightly.toml", "--json"]
    first = alone(served.home, *by_hand).json()
    link = alone(served.home, "show", "dataset/web", "--json").stdout
    assert f"{served.ready['url']}/" in link  # so the command found the served server

    write_jsonl(earlier.folder / "corpus" / "news" / "new.jsonl", [text.upper() for text in prose(20)])
    grown = served.api.start("build/nightly")
    assert served.api.outcome(grown)["type"] == "COMPLETED"
    assert "dataset/web@2" in (earlier.folder / "serve.log").read_text()
    assert alone(served.home, *by_hand).status == 0
    with Registry(served.home) as registry:
        assert (registry.get("tokenizer/web").digest, registry.get("dataset/web").number) == (
            first["tokenizer"]["digest"],
            2,
        )
        unchanged, nightly, _ = registry.runs(name="web")
    assert nightly.result["ranges"]["encoded"] == 1
    assert "No new version" in served.api.pages(unchanged.prefect_run_id)["summary"]


def run_when_due(served, name):
    """Bring forward a run that a deployment's own schedule has made."""
    wanted = {"deployments": {"name": {"any_": [name]}}, "flow_runs": {"state": {"type": {"any_": ["SCHEDULED"]}}}}
    run = eventually(lambda: served.api("POST", "/flow_runs/filter", wanted))[0]
    assert run["auto_scheduled"]
    now = {"type": "SCHEDULED", "state_details": {"scheduled_time": datetime.now(UTC).isoformat()}}
    served.api("POST", f"/flow_runs/{run['id']}/set_state", {"state": now, "force": True})
    return run["id"]


def test_the_shipped_pipeline_runs_from_its_schedule_with_its_python_filter(served, earlier):
    run = run_when_due(served, "pretrain")
    state = served.api.outcome(run)
    assert state["type"] == "COMPLETED", state["message"]
    subflows = served.api("POST", "/flow_runs/filter", {"flow_runs": {"parent_flow_run_id": {"any_": [run]}}})
    assert [each["state_type"] for each in subflows] == ["COMPLETED"] * len(STEPS)
    assert "dataset/anneal@1" in served.api.pages(run)["summary"].replace("\\", "")
    by_hand = alone(served.home, "run", earlier.folder / "pretrain.toml", "--dry-run", "--locked", "--json").json()
    assert [step["action"] for step in by_hand["steps"].values()] == ["reuse"] * len(STEPS)


def test_a_pipeline_named_in_a_form_runs_no_code_and_its_failure_calls_the_webhook(served, webhook, earlier, tmp_path):
    pipeline = write_shipped(tmp_path)
    (tmp_path / "filters.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    run = served.api.start("run/run", pipeline=str(pipeline))
    (call,) = eventually(lambda: [call for call in webhook.calls if call["url"].endswith(run)])
    assert (call["path"], call["type"], call["state"]) == (f"/{SECRET}", "application/json", "Failed")
    assert (call["deployment"], "was not run" in call["message"], (tmp_path / "ran").exists()) == ("run", True, False)
    assert "pretrain" not in [call["deployment"] for call in webhook.calls]
    written = [earlier.folder / "serve.log", *served.home.glob("registry*"), *(served.home / "prefect").glob("*.*")]
    assert [path for path in written if path.is_file() and SECRET.encode() in path.read_bytes()] == []


def test_a_second_home_on_the_server_audits_its_own_damage_and_leaves_the_first_alone(served, earlier, built_cli):
    damaged = max((built_cli.home / "store" / "objects").glob("*/*"), key=lambda path: path.stat().st_size)
    damaged.chmod(0o644)
    damaged.write_bytes(b"damaged")
    team = {"PREFECT_API_URL": served.api.url, "PREFECT_API_AUTH_STRING": served.api.password}
    with serving(built_cli.home, earlier.folder / "weekly-audit.toml", **team, PREFECT_HOME=earlier.folder) as second:
        run = served.api.start(f"audit/{second.ready['deployments'][0]['name']}")
        state = served.api.outcome(run)
    assert [len(Registry(each.home).runs(flow="audit")) for each in (served, second)] == [0, 1]
    paused = {deployment["id"] for deployment in served.api("POST", "/deployments/filter") if deployment["paused"]}
    assert paused == {deployment["id"] for deployment in second.ready["deployments"]}
    assert [each["name"] for each in served.api("POST", "/automations/filter")] == ["tokenmill-failures"]
    assert [each["name"] for each in served.api("POST", "/block_documents/filter")] == ["tokenmill-failures"]
    assert (state["type"], "The audit found" in state["message"]) == ("FAILED", True)
    failure = served.api.pages(run)["failure"]
    assert "The audit found" in failure
    assert failure.endswith("is rebuilt by the command that made it. Restore edited rows from a backup.")


def test_prefect_yaml_deploys_and_a_worker_runs_it(served, built_cli, built, tmp_path):
    from prefect.workers.process import ProcessWorker

    # Made through the API, because Prefect's command for it asks GitHub for the template.
    pool = {"name": "tokenmill", "type": "process", "base_job_template": ProcessWorker.get_default_base_job_template()}
    served.api("POST", "/work_pools/", pool)
    environment = own_environment(
        PREFECT_API_URL=served.api.url,
        PREFECT_API_AUTH_STRING=served.api.password,
        PREFECT_HOME=str(tmp_path),
        TOKENMILL_HOME=str(built_cli.home),
        CORPUS=str(built.corpus),
    )

    def prefect(*words):
        command = [sys.executable, "-m", "prefect", "--no-prompt", *words]
        done = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, done.stdout + done.stderr

    renamed = (DEPLOYMENTS / "prefect.yaml").read_text().replace("- name: ", "- name: team-")  # ours have those names
    (tmp_path / "prefect.yaml").write_text(renamed)
    prefect("deploy", "--all")
    runs = [served.api.start("build/team-nightly"), served.api.start("audit/team-weekly-audit")]
    prefect("worker", "start", "--pool", "tokenmill", "--type", "process", "--install-policy", "never", "--run-once")
    assert [served.api.outcome(run)["type"] for run in runs] == ["COMPLETED"] * 2
    with Registry(built_cli.home) as registry:
        assert [version.ref for version in registry.versions()] == ["dataset/web@2", "dataset/web@1", "tokenizer/web@1"]


@pytest.fixture(scope="module")
def logged_in(served):
    """A page of headless Chromium, which can reach only the server. `page.route` would turn its cache off."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("Chromium is absent")
    origin, requested = served.api.url.removesuffix("api"), []
    host = urlsplit(origin).netloc
    flags = ["--disable-gpu", "--disable-3d-apis", f"--host-resolver-rules=MAP {host} {host}, MAP * ~NOTFOUND"]
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium, args=flags) as browser:
        page = browser.new_page(reduced_motion="reduce")
        page.set_default_timeout(240_000)
        expect.set_options(timeout=240_000)
        page.on("request", lambda request: requested.append(request.url.removeprefix("blob:")))
        page.goto(f"{served.ready['url']}/deployments")
        page.locator("input[type=password]").fill(served.api.password)
        page.keyboard.press("Enter")
        page.get_by_role("link", name="audit", exact=True).first.wait_for()
        yield page
    assert [url for url in requested if not url.startswith(origin)] == []


@pytest.fixture
def page(logged_in):
    yield logged_in
    logged_in.goto("about:blank")  # an open page keeps a core busy


def open_artifact(page, key):
    page.get_by_role("tab", name="Artifacts").click()
    page.get_by_role("heading", name=key, exact=True).click()
    page.wait_for_url("**/artifacts/artifact/**")  # until then, the run's page has text of the same kind
    return page.get_by_test_id("markdown-display")


def test_a_run_is_started_from_the_form_and_its_report_is_read(page, served, corpus):
    write_jsonl(corpus / "web" / "odd.jsonl", [""])
    (corpus / "web" / f"{MARKUP}.png").write_bytes(b"\x89PNG")  # named in a warning
    (deployment,) = [entry["id"] for entry in served.ready["deployments"] if entry["name"] == "build"]
    page.goto(f"{served.ready['url']}/deployments/deployment/{deployment}/run")
    page.get_by_text("What to do when a tokenizer of this name exists").wait_for()
    form = page.get_by_role("tabpanel", name="Form")
    form.get_by_role("button", name="Add item").first.click()
    form.get_by_role("textbox").first.fill(str(corpus))
    form.get_by_role("textbox", name="Name", exact=True).fill("form")
    form.get_by_role("textbox").nth(2).fill("0.7k")
    with page.expect_response("**/create_flow_run") as created:
        page.get_by_role("button", name="Submit").click()
    assert created.value.ok, (created.value.text(), created.value.request.post_data)
    run = created.value.json()["id"]
    page.goto("about:blank")
    assert served.api.outcome(run)["type"] == "COMPLETED"
    dataset = Registry(served.home).get("dataset/form")

    page.goto(f"{served.ready['url']}/runs/flow-run/{run}")
    page.get_by_text("build form → tokenizer/form@1, dataset/form@1").first.wait_for()
    summary = open_artifact(page, "summary")
    summary.locator("svg").get_by_text("tokenizer/form@1").wait_for()  # the lineage graph is drawn
    expect(summary).to_contain_text(dataset.digest)
    expect(summary).to_contain_text("700 ids")
    expect(summary).to_contain_text("Verification passed")
    expect(summary).to_contain_text(MARKUP)
    expect(summary.locator("img, a, strong")).to_have_text(["the registry's page"])
    assert alone(served.home, "alias", dataset.ref, "stable").status == 0
    address = f"/artifacts/{served.ready['registry_url'].rpartition('/')[2]}"
    eventually(lambda: "| @1 | stable | form@1 |" in served.api("GET", address)["data"])
    summary.get_by_role("link", name="the registry's page").click()
    page.get_by_role("row").filter(has_text="stable").get_by_role("link").click()  # back to the run
    charts = open_artifact(page, "charts")
    for title in ("Bytes per token", "Document length"):
        expect(charts.get_by_alt_text(title)).to_have_js_property("naturalWidth", 640)
    pages = served.api.pages(run)
    assert "| dropped | empty | 1 |" in pages["dropped"]
    assert "| Target share | Achieved share |" in pages["sampling"]
    assert "| content | passed |" in pages["checks"]
    assert any(task["name"].startswith("shard code/") for task in served.api.of_run("task_runs", run))


def test_an_earlier_failed_command_shows_its_cause_as_text(page, served, earlier):
    page.goto(earlier.run.prefect_url.replace("http://127.0.0.1:4200/", served.api.url.removesuffix("api")))
    page.get_by_text(f"{MARKUP}.jsonl, line 1").first.wait_for()  # on the page as it opens
    failure = open_artifact(page, "failure")
    expect(failure).to_contain_text(earlier.run.message)
    expect(failure.locator("img, a, strong")).to_have_text(["the registry's page"])


def submit_mix(page, served, *, source, tokens, name):
    """Type into mix's form what its help suggests, and return the run's id."""
    (deployment,) = [entry["id"] for entry in served.ready["deployments"] if entry["name"] == "mix"]
    page.goto(f"{served.ready['url']}/deployments/deployment/{deployment}/run")
    page.get_by_role("textbox", name="Run Name").fill(name)
    form = page.get_by_role("tabpanel", name="Form")
    form.get_by_role("button", name="Add item").first.click()
    for number, typed in enumerate([source, "typed", tokens]):
        form.get_by_role("textbox").nth(number).press_sequentially(typed)
    assert form.get_by_role("spinbutton").count() == 0  # such a box drops the M of 100M
    with page.expect_response("**/create_flow_run") as created:
        page.get_by_role("button", name="Submit").click()
    assert created.value.ok, created.value.text()
    return created.value.json()["id"]


def test_a_size_typed_into_the_form_keeps_its_suffix_and_the_run_its_name(page, served):
    run = submit_mix(page, served, source="web=1", tokens="100M", name="my-anneal")
    page.goto("about:blank")
    served.api.outcome(run)  # refused, for want of so many tokens
    assert Registry(served.home).runs(flow="mix")[0].settings["tokens"] == 100_000_000
    assert served.api("GET", f"/flow_runs/{run}")["name"] == "my-anneal"


@pytest.mark.slow
def test_a_paused_run_is_resumed_and_has_not_failed(page, served, corpus, stuck):
    run = served.api.start(
        "build/build", name="paused", corpus=[str(corpus)], vocab_size=[600], dask=stuck.scheduler_address
    )
    eventually(lambda: stuck.scheduler.tasks)

    def press(button):
        page.goto(f"{served.ready['url']}/runs/flow-run/{run}")
        page.get_by_role("button", name="Open menu").click()
        page.get_by_role("menuitem", name=button).click()
        with page.expect_response(lambda response: response.url.endswith(("/set_state", "/resume"))):
            page.get_by_role("button", name=button).click()

    def statuses():
        with Registry(served.home) as registry:
            return [each.status for each in registry.runs(name="paused")]

    press("Pause")
    stuck.scale(1)
    eventually(lambda: statuses() != ["running"])
    assert (statuses(), served.api.state(run)["type"]) == (["paused"], "PAUSED")
    press("Resume")
    assert served.api.outcome(run)["type"] == "COMPLETED"
    assert (statuses(), "failure" in served.api.pages(run)) == (["succeeded", "paused"], False)
    assert served.api("GET", f"/flow_runs/{run}")["name"].startswith("build paused → tokenizer/paused@1")


def test_requests_that_race_for_the_database_all_succeed(served):
    """Each of these reads and then writes, as the form's does, so SQLite refuses those that are overtaken."""
    (deployment,) = [entry["id"] for entry in served.ready["deployments"] if entry["name"] == "audit"]
    never = {"type": "SCHEDULED", "state_details": {"scheduled_time": "2999-01-01T00:00:00Z"}}
    body = {"parameters": {"settings": {}}, "state": never}
    with ThreadPoolExecutor(4) as pool:
        runs = pool.map(lambda _: served.api("POST", f"/deployments/{deployment}/create_flow_run", body), range(16))
        assert len({run["id"] for run in runs}) == 16
