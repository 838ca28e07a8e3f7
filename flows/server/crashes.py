"""Telling Prefect about dead runs. A killed flow fires no hook, and would show as running for ever."""

import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar
from uuid import UUID

import httpx
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas import filters
from prefect.client.schemas.objects import FlowRun, StateType
from prefect.states import Crashed

if TYPE_CHECKING:
    from tokenmill.storage.registry import Registry

T = TypeVar("T")

MESSAGE = "Its process ended without finishing. Run it again: the steps that were finished are reused."

_UNFINISHED = [StateType.PENDING, StateType.RUNNING, StateType.CANCELLING]
_UNFINISHED_TASKS = [*_UNFINISHED, StateType.SCHEDULED]  # as one is while it waits for a retry


def report_crashes(registry: "Registry") -> None:
    """Pass on the registry's latest verdicts: it has each run's heartbeat."""
    dead = [UUID(run.prefect_run_id) for run in registry.runs(status="crashed", limit=100) if run.prefect_run_id]
    if dead:
        with suppress(httpx.HTTPError), get_client(sync_client=True) as client:
            mark_crashed(client, unfinished_runs(client, dead))


def unfinished_runs(client: SyncPrefectClient, ids: Iterable[UUID] | None = None) -> list[FlowRun]:
    """Return the flow runs, of these or of all, that Prefect believes to be under way."""
    wanted = filters.FlowRunFilter(
        id=None if ids is None else filters.FlowRunFilterId(any_=list(ids)),
        state=filters.FlowRunFilterState(type=filters.FlowRunFilterStateType(any_=_UNFINISHED)),
    )
    return all_pages(client.read_flow_runs, flow_run_filter=wanted)


def all_pages(read: Callable[..., list[T]], **wanted: Any) -> list[T]:
    """A server answers with a page of its own size, 200 by default."""
    found: list[T] = []
    while page := read(**wanted, offset=len(found)):
        found += page
    return found


def mark_crashed(client: SyncPrefectClient, flow_runs: Iterable[FlowRun]) -> None:
    """Mark flow runs and their unfinished tasks as crashed, which also frees their recipe for its next run."""
    for flow_run in flow_runs:
        tasks = filters.TaskRunFilter(
            flow_run_id=filters.TaskRunFilterFlowRunId(any_=[flow_run.id]),
            state=filters.TaskRunFilterState(type=filters.TaskRunFilterStateType(any_=_UNFINISHED_TASKS)),
        )
        for task_run in all_pages(client.read_task_runs, task_run_filter=tasks):
            client.set_task_run_state(task_run.id, Crashed(message=MESSAGE), force=True)
        client.set_flow_run_state(flow_run.id, Crashed(message=MESSAGE), force=True)


if __name__ == "__main__":
    with get_client(sync_client=True) as own_client:
        mark_crashed(own_client, unfinished_runs(own_client, map(UUID, sys.argv[1:])))
