"""The CPU time that coordination takes for each task and each row. docs/scaling.md works from these."""

import hashlib
import time
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import psutil

from tests.storage.workshop import record_step
from tokenmill.flows.base import recorded_flow
from tokenmill.flows.context import RunContext
from tokenmill.flows.results import FlowResult
from tokenmill.flows.settings.base import FlowSettings
from tokenmill.json_records import JsonRecord
from tokenmill.storage.recorder import Recorder
from tokenmill.storage.records import Artifact, StoredFile
from tokenmill.storage.registry import Registry
from tokenmill.storage.store.base import Store
from tokenmill.tasks import batches
from tokenmill.tasks.steps import Declaration, Step

STEPS = 200
ROWS = 20_000
SETTLE_SECONDS = 3  # for the events to reach the server's database


class Nothing(Step[JsonRecord]):
    declaration = Declaration("nothing", 1, "step", "Nothing", reusable=False)
    number: int

    def run(self, store: Store, folder: Path) -> JsonRecord:
        return JsonRecord()


class Costs(FlowResult):
    flow: float
    server: float


def server_seconds() -> float:
    (server,) = [child for child in psutil.Process().children() if "tokenmill.flows.server.main" in child.cmdline()]
    return sum(server.cpu_times()[:2])


@recorded_flow("costs")
def empty_steps(run: RunContext, settings: FlowSettings) -> Costs:
    def steps(count: int) -> None:
        run.steps(map(Nothing, range(count)))
        time.sleep(SETTLE_SECONDS)

    steps(2)
    server_before = server_seconds()
    flow_seconds = cpu_seconds(lambda: steps(STEPS))
    return Costs(flow=flow_seconds / STEPS, server=(server_seconds() - server_before) / STEPS)


def cpu_seconds(action: Callable[[], object]) -> float:
    start = time.process_time()
    action()
    return time.process_time() - start


def costs(home: Path) -> dict[str, float]:
    """Return seconds by what they pay for. This process must have started the Prefect server."""
    with mock.patch.object(batches, "MAX_STEPS", 1):
        threads, dask = (empty_steps(FlowSettings(home=str(home), workers=1, dask=where)) for where in (None, "local"))
    hashes = [hashlib.sha256(b"%d" % number).hexdigest() for number in range(ROWS)]
    files = [SimpleNamespace(location=f"/corpus/{sha}.jsonl", sha256=sha, size=1, domain="web") for sha in hashes]
    dataset = Artifact.of(StoredFile(sha, sha, 1) for sha in hashes)
    with Registry(home) as registry:
        recorder = Recorder.start(registry, "costs", {}, {})
        inputs = cpu_seconds(lambda: recorder.record_inputs(files))
        counts = cpu_seconds(lambda: recorder.record_input_counts({sha: {"read": 1} for sha in hashes}))
        listed = cpu_seconds(lambda: record_step(recorder, "manifest", "key", "dataset", dataset))
        recorder.finish({})
    return {
        "a task on a thread, in the flow's process": threads["flow"],
        "a task on Dask, in the flow's process and the scheduler": dask["flow"],
        "a task, in the Prefect server": dask["server"],
        "the rows of an input file": (inputs + counts) / ROWS,
        "the row of a stored file": listed / ROWS,
    }
