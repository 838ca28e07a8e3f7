"""A thread beside each flow run: it shows progress in the UI, and ends a run that nobody wants any more.

The work never waits for it, so a slow or absent server costs progress bars and nothing else.
"""

import gc
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import cast
from uuid import UUID

import httpx
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import ArtifactCreate, ArtifactUpdate
from prefect.client.schemas.filters import ArtifactFilter, ArtifactFilterFlowRunId
from prefect.context import FlowRunContext
from prefect.exceptions import Pause, TerminationSignal
from prefect.states import Cancelled

from tokenmill.flows.report.markdown import text
from tokenmill.flows.server.crashes import report_crashes
from tokenmill.progress import Stage, listening
from tokenmill.storage.registry import Registry

SERVED_BY = "TOKENMILL_SERVED_BY"
"""The environment variable in which `serve` tells its runs its process id."""

TICK_SECONDS = 2.0


@contextmanager
def watched(registry: Registry) -> Iterator[None]:
    """Watch the current flow run for the block's duration, after closing those that have died."""
    context = FlowRunContext.get()
    if context is None or context.flow_run is None:
        yield
        return
    if SERVED_BY in os.environ and context.flow_run.deployment_id:  # the process is ours, to tune as a command's is
        gc.freeze()
        gc.set_threshold(50_000)
    report_crashes(registry)
    if context.flow_run.deployment_id:
        _clear_earlier_attempt(cast(SyncPrefectClient, context.client), context.flow_run.id)
    watcher = _Watcher(context, context.flow_run.id)
    threading.Thread(target=watcher.watch, name="watcher", daemon=True).start()
    try:
        with listening(watcher.note):
            yield
    except BaseException as error:
        cause = error.__cause__ if isinstance(error, Exception) else error  # pydantic wraps a signal that it meets
        if isinstance(cause, KeyboardInterrupt):
            raise _Interrupted(context.flow_run.id) from None
        if isinstance(cause, TerminationSignal):
            raise cause from None
        if isinstance(error, Pause) and context.flow_run.parent_task_run_id:  # or it would show as running for ever
            with suppress(httpx.HTTPError):
                client = cast(SyncPrefectClient, context.client)
                client.set_flow_run_state(
                    context.flow_run.id, Cancelled(message="Its pipeline was paused."), force=True
                )
        raise
    finally:
        watcher.stop()


def _clear_earlier_attempt(client: SyncPrefectClient, flow_run_id: UUID) -> None:
    """A run that is resumed or retried keeps its artifacts, of which a failure and half-filled bars no longer hold."""
    own = ArtifactFilter(flow_run_id=ArtifactFilterFlowRunId(any_=[flow_run_id]))
    with suppress(httpx.HTTPError):
        artifacts = client.read_artifacts(artifact_filter=own)
        has_failed = any(artifact.key == "failure" for artifact in artifacts)
        for artifact in artifacts:
            if has_failed or artifact.type == "progress":
                client.delete_artifact(artifact.id)


class _Interrupted(KeyboardInterrupt):
    """Carries the flow run's id out of the flow."""


@contextmanager
def interrupts_as_cancellations() -> Iterator[None]:
    """Put around a flow's call. Prefect records an interrupt as a crash, whatever state the run had been given."""
    try:
        yield
    except _Interrupted as interrupt:
        with suppress(httpx.HTTPError), get_client(sync_client=True) as client:
            client.set_flow_run_state(interrupt.args[0], Cancelled(message="Interrupted."), force=True)
        raise


class _Watcher:
    def __init__(self, context: FlowRunContext, flow_run_id: UUID) -> None:
        self._client = cast(SyncPrefectClient, context.client)
        self._flow_run_id = flow_run_id
        self._in_main_thread = threading.current_thread() is threading.main_thread()
        self._stages: set[Stage] = set()
        self._artifacts: dict[Stage, UUID] = {}
        self._stopped = threading.Event()
        self._showing = threading.Lock()

    def note(self, stage: Stage) -> None:
        self._stages.add(stage)

    def watch(self) -> None:
        while not self._stopped.wait(TICK_SECONDS):
            if os.environ.get(SERVED_BY, str(os.getppid())) != str(os.getppid()):
                os._exit(1)  # `serve` was killed, and its server with it. The next start records the crash.
            with suppress(httpx.HTTPError, RuntimeError):
                self._show_progress()
                self._obey_cancellation()

    def stop(self) -> None:
        self._stopped.set()
        with suppress(httpx.HTTPError, RuntimeError):
            self._show_progress()

    def _show_progress(self) -> None:
        """Give a bar to each stage that is still going. One that starts and ends between two ticks needs none."""
        with self._showing:
            for stage in self._stages.copy():
                finished = stage.finished
                percent = round(min(100, 100 * stage.done / stage.total), 1) if stage.total else 100.0 * finished
                description = f"{text(stage.label)}: {percent:g}%{_amount(stage)}"
                if stage in self._artifacts:
                    update = ArtifactUpdate(data=percent, description=description)
                    self._client.update_artifact(self._artifacts[stage], update)
                elif not finished:
                    bar = ArtifactCreate(
                        type="progress", data=percent, description=description, flow_run_id=self._flow_run_id
                    )
                    self._artifacts[stage] = self._client.create_artifact(bar).id
                if finished:
                    self._stages.discard(stage)

    def _obey_cancellation(self) -> None:
        """Prefect stops the runs of deployments. One from the command line has nobody to do that but itself."""
        flow_run = self._client.read_flow_run(self._flow_run_id)
        is_ours = flow_run.deployment_id is None and self._in_main_thread  # signals reach no other thread
        if is_ours and flow_run.state and flow_run.state.is_cancelling() and not self._stopped.is_set():
            self._stopped.set()
            is_ignored = signal.getsignal(signal.SIGINT) is signal.SIG_IGN  # as in a script's background job
            os.kill(os.getpid(), signal.SIGTERM if is_ignored else signal.SIGINT)


def _amount(stage: Stage) -> str:
    if stage.unit == "bytes":
        return f" of {stage.total / 1e6:,.1f} MB"
    return f" of {stage.total:,} {text(stage.unit)}" if stage.total > 1 else ""
