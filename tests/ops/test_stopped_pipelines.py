"""A pipeline that is stopped in the middle of a step, and then finished on a Dask cluster."""

import os
import signal
import subprocess

from distributed import SchedulerPlugin

from tests.ops.processes import eventually
from tests.ops.served import TOKENMILL, Api
from tokenmill.storage.registry import Registry

PIPELINE = """
promote = "prod"
tokenizer = "web@1"
corpus = "corpus/code"
[steps.plain]
flow = "shard"
[steps.framed]
flow = "shard"
bos = true
"""


class Holder(SchedulerPlugin):
    """Lets the workers hash, and keeps every range from them."""

    def update_graph(self, scheduler, *, tasks, **_):
        for key in filter(is_encoding, tasks):
            scheduler.set_restrictions({key: ["nobody"]})


def is_encoding(key):
    return key.startswith("encode-text")


def test_a_stopped_pipeline_is_on_record_and_goes_on_with_one_dask_client(built_cli, corpus, stuck, prefect_api):
    api, path = Api(prefect_api, os.environ["PREFECT_API_AUTH_STRING"]), corpus.with_name("job.toml")
    path.write_text(PIPELINE)
    words, stopped = ["run", path, "--dask", stuck.scheduler_address], {}
    stuck.scheduler.add_plugin(Holder(), name="holder")
    stuck.scale(1)
    for stop, status in ((signal.SIGINT, "cancelled"), (signal.SIGKILL, "crashed")):
        with subprocess.Popen(
            [*TOKENMILL, *words, "--home", built_cli.home],
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job inherits "ignore"
        ) as process:
            try:
                eventually(lambda: any(map(is_encoding, list(stuck.scheduler.tasks))))
                process.send_signal(stop)
                process.wait(240)
            finally:
                process.kill()
        eventually(lambda: not stuck.scheduler.tasks)
        with Registry.open(built_cli.home) as registry:
            step, whole = registry.runs(limit=2)
            assert (step.status, whole.status, step.pipeline, registry.aliases()) == (status, status, whole.id, [])
        stopped |= dict.fromkeys([step.prefect_run_id, whole.prefect_run_id], status.upper())

    stuck.scheduler.remove_plugin("holder")
    result = built_cli(*words)
    assert [move["ref"] for move in result["moved"]] == ["dataset/plain@1", "dataset/framed@1"]
    assert {run: api.state(run)["type"] for run in stopped} == stopped
    clients = [name for name in stuck.scheduler.get_events() if name.startswith("PrefectDaskClient-")]
    assert len(clients) == 3  # one for each command
