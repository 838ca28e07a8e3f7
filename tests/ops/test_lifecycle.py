"""Runs, and `serve` itself, ended in every way from outside."""

import os
import signal
import subprocess
from functools import partial

from prefect import get_client

from tests.fixtures.corpora import BUILD_FLAGS
from tests.ops.processes import eventually, family, is_alive, prefect_rows
from tests.ops.served import TOKENMILL, Api, serving
from tokenmill.flows.server.crashes import mark_crashed, unfinished_runs
from tokenmill.storage.registry import Registry


def statuses(home):
    with Registry.open(home) as registry:
        return [run.status for run in reversed(registry.runs())]


def test_serve_killed_restarted_and_stopped_with_a_run_under_way(tmp_path, corpus, stuck):
    home, recipe = tmp_path / "home", tmp_path / "slow.toml"
    recipe.write_text(f'name = "web"\ncorpus = "corpus"\ndask = "{stuck.scheduler_address}"\n')

    def start_stuck(served):
        eventually(lambda: not stuck.scheduler.tasks)
        run = served.api.start("build/slow")
        eventually(lambda: stuck.scheduler.tasks)
        return run

    with serving(home, recipe) as served:
        killed = start_stuck(served)
        processes = family(served.process)
        served.process.kill()
        eventually(lambda: not any(map(is_alive, processes)))

    with serving(home, recipe, PREFECT_SERVER_API_AUTH_STRING="me:my own") as served:
        assert served.api.state(killed)["type"] == "CRASHED"
        cancelled = start_stuck(served)  # so the dead run no longer holds the recipe
        overlapping = served.api.outcome(served.api.start("build/slow"))
        assert (overlapping["type"], "limit" in overlapping["message"]) == ("CANCELLED", True)
        served.api.cancel(cancelled)
        assert served.api.outcome(cancelled)["type"] == "CANCELLED"
        stopped = start_stuck(served)
        processes = family(served.process)

    assert served.process.returncode == 0
    assert not any(map(is_alive, processes))
    assert statuses(home) == ["crashed", "cancelled", "cancelled"]
    assert prefect_rows(home, f"select state_type from flow_run where id = '{stopped}'") == [("CANCELLED",)]
    assert prefect_rows(home, "select distinct paused from deployment") == [(1,)]
    assert "my own" not in (tmp_path / "serve.log").read_text() + str(served.ready)


def test_a_command_that_is_stopped_in_any_way_can_be_run_again(cli, built, stuck, prefect_api):
    api, stopped = Api(prefect_api, os.environ["PREFECT_API_AUTH_STRING"]), []
    words = ["build", built.corpus, "--name", "web", *map(str, BUILD_FLAGS)]

    def stop(how):
        eventually(lambda: not stuck.scheduler.tasks)
        with subprocess.Popen(
            [*TOKENMILL, *words, "--home", cli.home, "--dask", stuck.scheduler_address],
            stderr=subprocess.PIPE,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job inherits "ignore"
        ) as process:
            try:
                eventually(lambda: stuck.scheduler.tasks)
                with Registry.open(cli.home) as registry:
                    stopped.append(run := registry.runs()[0].prefect_run_id)
                if how == "ui":
                    eventually(lambda: [a for a in api.of_run("artifacts", run) if a["type"] == "progress"])
                    api.cancel(run)
                else:
                    process.send_signal(how)
                assert b"Traceback" not in process.communicate(timeout=240)[1]
            finally:
                process.kill()
        return process.returncode

    assert [stop(how) for how in (signal.SIGINT, "ui", signal.SIGKILL)] == [130, 130, -9]
    assert cli(*words)["dataset"]["digest"] == built.result["dataset"]["digest"]
    assert statuses(cli.home) == ["cancelled", "cancelled", "crashed", "succeeded"]
    assert [api.state(run)["type"] for run in stopped] == ["CANCELLED", "CANCELLED", "CRASHED"]


def test_a_crash_ends_every_run_and_task_on_any_number_of_pages(prefect_api, monkeypatch):
    api = Api(prefect_api, os.environ["PREFECT_API_AUTH_STRING"])
    flow = {"flow_id": api("POST", "/flows/", {"name": "paged"})["id"], "state": {"type": "RUNNING"}}
    runs = [api("POST", "/flow_runs/", flow)["id"] for _ in range(3)]
    tasks = [
        api("POST", "/task_runs/", {"flow_run_id": runs[0], "task_key": kind, "dynamic_key": "0", "state": state})["id"]
        for kind in ("PENDING", "RUNNING", "CANCELLING", "SCHEDULED", "COMPLETED")
        for state in [{"type": kind}]
    ]
    with get_client(sync_client=True) as client:
        for name in ("read_flow_runs", "read_task_runs"):
            monkeypatch.setattr(client, name, partial(getattr(client, name), limit=2))  # as the server does at 200
        mark_crashed(client, unfinished_runs(client, runs))
    assert [api.state(run)["type"] for run in runs] == ["CRASHED"] * 3
    assert [api("GET", f"/task_runs/{task}")["state_type"] for task in tasks] == ["CRASHED"] * 4 + ["COMPLETED"]
