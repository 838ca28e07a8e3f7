"""Flows and tasks as Prefect sees them."""

import errno
import time

import pytest

from tokenmill import InputError
from tokenmill.flows.results import FlowResult
from tokenmill.json_records import JsonRecord
from tokenmill.tasks import batches
from tokenmill.tasks.steps import Declaration, Step


@pytest.fixture
def run_task(prefect_api, tmp_path, monkeypatch):
    from tokenmill.flows.base import recorded_flow
    from tokenmill.flows.settings.base import FlowSettings

    monkeypatch.setattr(batches, "_perform", batches._perform.with_options(retry_delay_seconds=0))

    def call(work):
        class Probe(Step[JsonRecord]):
            declaration = Declaration("probe", 1, "a {name}", "Probing")
            name: str

            def run(self, store, folder):
                return work()

        @recorded_flow("probe")
        def probe(run, settings: FlowSettings):
            return FlowResult(passed=not run.step(Probe("{name}")).reused)

        return probe(FlowSettings(home=str(tmp_path)))

    return call


def failing_once(error, calls):
    def work():
        calls.append(1)
        if len(calls) == 1:
            raise error
        return JsonRecord()

    return work


@pytest.mark.parametrize("error", [OSError(errno.EIO, "I/O error"), ConnectionResetError(), TimeoutError()])
def test_a_passing_error_is_retried(run_task, error):
    assert run_task(failing_once(error, []))["passed"]


@pytest.mark.parametrize("error", [InputError("bad"), OSError(errno.ENOSPC, "full"), FileNotFoundError(), KeyError()])
def test_no_other_error_is(run_task, error):
    calls = []
    with pytest.raises(type(error)):
        run_task(failing_once(error, calls))
    assert len(calls) == 1


def test_a_build_is_a_prefect_flow_run_of_named_tasks(built):
    from prefect import Flow, get_client
    from prefect.client.schemas.filters import FlowRunFilter

    from tokenmill.flows import build
    from tokenmill.storage import Registry

    assert isinstance(build, Flow)
    run_id = Registry.open(built.home).run(built.result["run"]).prefect_run_id
    with get_client(sync_client=True) as client:
        flow_run = client.read_flow_run(run_id)
        assert (flow_run.name, flow_run.state.is_completed()) == ("build web → tokenizer/web@1, dataset/web@1", True)
        for _ in range(300):  # task runs reach the server as events, a little later
            names = [task.name for task in client.read_task_runs(flow_run_filter=FlowRunFilter(id={"any_": [run_id]}))]
            if "verify the splits" in names:
                break
            time.sleep(0.2)
    assert any(name.startswith("shard code/") for name in names)
