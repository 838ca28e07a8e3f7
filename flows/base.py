"""What surrounds every flow: a Prefect server, a recorded run, a task runner and a report."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, get_type_hints

from prefect import Flow
from prefect.context import FlowRunContext
from prefect.exceptions import TerminationSignal
from prefect.runtime import flow_run

from tokenmill import progress
from tokenmill.errors import CheckError
from tokenmill.flows.report import publishing as report
from tokenmill.flows.server.connection import prefect_server
from tokenmill.flows.server.watch import interrupts_as_cancellations, watched
from tokenmill.flows.settings.base import FlowSettings
from tokenmill.io.locations import redact
from tokenmill.storage.home import resolve_home
from tokenmill.storage.recorder import Recorder
from tokenmill.storage.registry import Registry
from tokenmill.tasks.run import Run
from tokenmill.tasks.runners import open_runner
from tokenmill.tasks.steps import package_version

S = TypeVar("S", bound=FlowSettings)
Result = dict[str, Any]

_PACKAGES = (
    "tokenmill", "jinja2", "numba", "numpy", "orjson", "prefect", "protobuf", "pyarrow", "regex", "safetensors",
    "sentencepiece", "tiktoken", "tokenizers", "torch", "transformers",
)  # fmt: skip


class RecordedFlow(Flow[..., Result]):
    """A Prefect flow that takes one settings object. Called with no server set, it starts a private one."""

    body: Callable[[Run, Any], Result]

    def __call__(self, settings: Any, **options: Any) -> Any:  # type: ignore[override]
        if FlowRunContext.get() is not None:
            return super().__call__(settings, **options)
        # Checked here, since Prefect would store the parameters of a run that it then refuses.
        settings = get_type_hints(self.fn)["settings"].model_validate(settings)
        with prefect_server(resolve_home(settings.home)), interrupts_as_cancellations():
            return super().__call__(settings, **options)


def recorded_flow(name: str) -> Callable[[Callable[[Run, S], Result]], RecordedFlow]:
    """Make a flow of `body(run, settings)`.

    Its result gains `run` and `warnings`. A result with "passed": false is recorded, and then raised as a CheckError
    with the result's "message".
    """

    def decorate(body: Callable[[Run, S], Result]) -> RecordedFlow:
        def entry(settings: S) -> Result:
            settings = settings.resolved()
            with Registry.open(settings.home) as registry, start_run(name, settings, registry) as run:
                return conclude(run, body(run, settings))

        entry.__name__ = entry.__qualname__ = body.__name__
        entry.__module__, entry.__doc__ = body.__module__, body.__doc__
        entry.__annotations__["settings"] = get_type_hints(body)["settings"]
        flow = RecordedFlow(entry, name=name.replace(" ", "-"), flow_run_name=_run_name, persist_result=False)
        flow.body = body
        return flow

    return decorate


def _run_name() -> str:
    settings = dict(flow_run.parameters["settings"])
    subject = next((str(settings[key]) for key in ("name", "ref", "dataset") if settings.get(key)), "")
    return f"{flow_run.flow_name} {subject}".strip()


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def start_run(name: str, settings: FlowSettings, registry: Registry) -> Iterator[Run]:
    """Record a run from its start. Whatever stops it is recorded too."""
    packages = {package: version for package in _PACKAGES if (version := package_version(package))}
    values = settings.model_dump(mode="json")
    recorder = Recorder.start(registry, name, values, packages, flow_run.id, flow_run.ui_url, settings_version=2)
    workers = settings.workers or available_cores()
    warnings: list[str] = []
    try:
        with (
            progress.cancellable() as stop,
            watched(registry),
            open_runner(workers, settings.dask, warnings.append) as runner,
        ):
            try:
                yield Run(registry, recorder, runner, workers, warnings=warnings)
            finally:
                stop.set()  # or the runner would wait for its tasks to end
    except (KeyboardInterrupt, TerminationSignal):
        recorder.fail("Interrupted.", status="cancelled")
        raise
    except BaseException as error:
        result = getattr(error, "result", None)
        if result is None:
            report.publish_failure(recorder.id, error, warnings)
        recorder.fail(redact(str(error) or type(error).__name__), result=result)
        raise


def conclude(run: Run, made: Result) -> Result:
    """Report a run's result, and record its end."""
    result = {"run": run.recorder.id, **made, "warnings": run.warnings}
    report.publish_report(run, result)
    if result.get("passed") is False:
        error = CheckError(result.get("message", "A check failed."))
        error.result = result
        raise error
    run.recorder.finish(result)
    return result
