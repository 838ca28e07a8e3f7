"""What surrounds every flow: a Prefect server, a recorded run, a task runner and a report."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar, cast, get_args, get_type_hints

from prefect import Flow
from prefect.context import FlowRunContext
from prefect.exceptions import Pause, TerminationSignal
from prefect.runtime import flow_run
from pydantic import ConfigDict

from tokenmill import progress
from tokenmill.cleaning.funnel import funnel_warnings
from tokenmill.corpus.passed_over import count_passed_over
from tokenmill.errors import CheckError, InputError
from tokenmill.failures import explain
from tokenmill.flows.context import IN_PIPELINE, RunContext
from tokenmill.flows.recipes import check_settings
from tokenmill.flows.report.naming import run_name
from tokenmill.flows.report.publishing import publish_failure, publish_report
from tokenmill.flows.results import FlowResult
from tokenmill.flows.server.connection import prefect_server
from tokenmill.flows.server.watch import interrupts_as_cancellations, watched
from tokenmill.flows.settings.base import FlowSettings
from tokenmill.flows.settings.upgrades import SETTINGS_VERSION
from tokenmill.flows.stages.remote import pin_commits, warn_of_changed_downloads
from tokenmill.flows.stages.sources import warn_of_unstated_domains
from tokenmill.io.cores import available_cores
from tokenmill.io.downloads import Downloads
from tokenmill.io.files import JsonObject
from tokenmill.io.locations import redact
from tokenmill.json_records import to_json
from tokenmill.storage.home import resolve_home
from tokenmill.storage.recorder import Recorder
from tokenmill.storage.registry import Registry
from tokenmill.storage.upkeep.standing import Standing
from tokenmill.tasks.executor import Executor
from tokenmill.tasks.prefect_internals import never_reattach
from tokenmill.tasks.runners import open_runner
from tokenmill.tasks.steps import Library, version_of

S = TypeVar("S", bound=FlowSettings)

# Recorded beside the libraries that steps declare. None of these shapes a stored byte.
_PLATFORM = (
    "tokenmill", "python", "numba", "numpy", "orjson", "prefect", "protobuf", "regex", "safetensors",
    "tiktoken",
)  # fmt: skip

_concluded: ContextVar[list[FlowResult]] = ContextVar("concluded")


class RecordedFlow(Flow[..., JsonObject]):
    """A Prefect flow that takes one settings object. Called with no server set, it starts a private one."""

    body: Callable[[RunContext, Any], FlowResult]

    def __call__(self, settings: Any, **options: Any) -> Any:  # type: ignore[override]
        if (parent := FlowRunContext.get()) is not None:
            never_reattach(self, parent)
            return super().__call__(settings, **options)
        # Checked here, since Prefect would store the parameters of a run that it then refuses.
        settings = get_type_hints(self.fn)["settings"].model_validate(settings)
        with prefect_server(resolve_home(settings.home)), interrupts_as_cancellations():
            return super().__call__(settings, **options)

    def serialize_parameters(self, parameters: dict[str, Any]) -> JsonObject:
        """Give what Prefect would, without its import of FastAPI."""
        if isinstance(settings := parameters.get("settings"), FlowSettings):
            return {"settings": settings.model_dump(mode="json", by_alias=True)}
        return super().serialize_parameters(parameters)


def typed_result(flow: RecordedFlow, settings: FlowSettings) -> FlowResult:
    """Run a flow, and return its result as the body gave it, also if it has not passed."""
    token = _concluded.set(results := list[FlowResult]())
    try:
        flow(settings)
    except CheckError as error:
        if error.result is None:
            raise
    finally:
        _concluded.reset(token)
    return results[-1]


def recorded_flow(name: str) -> Callable[[Callable[[RunContext, S], FlowResult]], RecordedFlow]:
    """Make a flow of `body(run, settings)`, which returns the body's result as JSON."""

    def decorate(body: Callable[[RunContext, S], FlowResult]) -> RecordedFlow:
        model = get_type_hints(body)["settings"]

        def entry(settings: S) -> JsonObject:
            settings, refusal = _accept(model, settings)
            with _registry(settings) as registry, start_run(name, settings, registry) as run:
                if refusal:
                    raise refusal  # only now, so that the run is recorded as failed
                result = body(run, settings)
                warn_of_changed_downloads(run)
                warn_of_unstated_domains(run, settings, result)
                return conclude(run, result)

        entry.__name__ = entry.__qualname__ = body.__name__
        entry.__module__, entry.__doc__ = body.__module__, body.__doc__
        entry.__annotations__["settings"] = model
        flow = RecordedFlow(
            entry, name=name.replace(" ", "-"), flow_run_name=run_name, persist_result=False, validate_parameters=False
        )
        flow.body = body
        return flow

    return decorate


def _registry(settings: FlowSettings) -> AbstractContextManager[Registry]:
    return nullcontext(step.run.registry) if (step := IN_PIPELINE.get()) else Registry.open(settings.home)


class _Refused(FlowSettings):
    """Settings that did not pass, as text for the record."""

    model_config = ConfigDict(extra="allow")


def _accept(model: type[S], given: Any) -> tuple[S, InputError | None]:
    """Check and resolve settings. Left to Prefect, a form's mistake would end the run with no record and no report."""
    try:
        settings = check_settings(model, given)
    except InputError as error:
        values = {key: redact(str(value)) for key, value in dict(given).items() if value is not None}
        return cast(S, _Refused.model_construct(None, **values | {"workers": 1, "dask": None})), error
    try:
        settings = settings.resolved()
        return pin_commits(settings), None
    except InputError as error:
        return settings, error


def _packages() -> dict[str, str]:
    return {name: version for name in (*_PLATFORM, *get_args(Library)) if (version := version_of(name))}


@contextmanager
def start_run(name: str, settings: FlowSettings, registry: Registry) -> Iterator[RunContext]:
    """Record a run from its start. Whatever stops it is recorded too."""
    values = settings.model_dump(mode="json")
    step = IN_PIPELINE.get()
    packages = registry.run(step.run.recorder.id).packages if step else _packages()
    recorder = Recorder.start(
        registry, name, values, packages, flow_run.id, flow_run.ui_url,
        settings_version=SETTINGS_VERSION, pipeline=step.run.recorder.id if step else None,
    )  # fmt: skip
    workers = settings.workers or available_cores()
    warnings: list[str] = []
    shared, standing = step.run.executor.runner if step else None, None
    try:
        standing = Standing.of(registry)
        with (
            progress.cancellable() as stop,
            watched(registry),
            Downloads(registry.store.scratch) as downloads,
            nullcontext(shared) if shared else open_runner(workers, settings.dask, warnings.append) as runner,
        ):
            try:
                run = RunContext(
                    registry,
                    recorder,
                    Executor(recorder, runner, standing),
                    workers,
                    warnings=warnings,
                    downloads=downloads,
                )
                yield step.join(run) if step else run
            finally:
                stop.set()  # or the runner would wait for its tasks to end
    except (KeyboardInterrupt, TerminationSignal):
        recorder.fail("Interrupted.", status="cancelled")
        raise
    except Pause:
        recorder.fail("Paused in the UI. Resumed, it goes on as a new run, from the finished steps.", status="paused")
        raise
    except BaseException as error:
        result, failure = getattr(error, "result", None), explain(error)
        if result is None:
            publish_failure(registry, recorder.id, failure, warnings)
        recorder.fail(failure.message, result=result)
        raise
    finally:
        if standing:
            standing.clear_up()


def conclude(run: RunContext, made: FlowResult) -> JsonObject:
    """Report a run's result, and record its end."""
    passed_over = None if run.passed_over is None else count_passed_over(run.passed_over)
    run.warn(*funnel_warnings(run.funnel or {}))
    made = replace(made, funnel=run.funnel, languages=run.languages)
    result = replace(
        made,
        run=run.recorder.id,
        warnings=run.warnings,
        unread=run.unread or None,
        moved=run.moved or None,
        passed_over=passed_over,
    )
    _concluded.get([]).append(result)
    if run.pipeline:
        run.pipeline.in_background(partial(publish_report, run.registry, result))
    else:
        publish_report(run.registry, result)
    printed: JsonObject = to_json(result)
    if result.passed is False:
        error = CheckError(result.message)
        error.result = printed
        raise error
    run.recorder.finish(printed)
    return printed
