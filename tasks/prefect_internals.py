"""All that we use of Prefect's private or undocumented parts. Check each before raising its cap in pyproject.toml.

Prefect is imported only inside the functions, since the server boots while a command imports it.
"""

import os
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Any

_DRAIN_SECONDS = 60


@contextmanager
def settings_from_environment(*, changed: bool) -> Iterator[None]:
    """Make an already imported Prefect follow the environment for the block. It reads its settings on import."""
    context = sys.modules.get("prefect.context")
    if context is None:
        yield
        return
    before = context.GLOBAL_SETTINGS_CONTEXT
    api = before.settings.api
    known = (api.url, api.auth_string and api.auth_string.get_secret_value())
    if changed or known != (os.environ.get("PREFECT_API_URL"), os.environ.get("PREFECT_API_AUTH_STRING")):
        context.refresh_global_settings_context()  # which takes a while
    try:
        yield
    finally:
        vars(context)["GLOBAL_SETTINGS_CONTEXT"] = before  # put back, not read again: reading would create ~/.prefect


def settings_serialized_once() -> AbstractContextManager[Any]:
    """Prefect serializes all its settings anew for each remote task, which is most of the cost of submitting one."""
    from prefect.context import SettingsContext, get_settings_context

    current = get_settings_context()

    class SerializedOnce(SettingsContext):
        serialize = staticmethod(cache(current.serialize))

    return SerializedOnce(profile=current.profile, settings=current.settings)


def send_events() -> None:
    """Wait until the server has this process's queued events and logs. Task runs reach it only as events."""
    if "prefect.events.worker" not in sys.modules:
        return
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    with ThreadPoolExecutor(1) as pool:  # under an event loop, as in a notebook, Prefect would not wait
        for worker in (EventsWorker, APILogWorker):
            pool.submit(worker.drain_all, timeout=_DRAIN_SECONDS, at_exit=False).result()


def create_server_app(*, ui: bool) -> Any:
    from prefect.server.api.server import create_app

    return create_app(ephemeral=not ui)


async def migrate_server_database() -> None:
    from prefect.server.database import provide_database_interface

    await provide_database_interface().create_db()


def never_reattach(subflow: Any, parent: Any) -> None:
    """Make a resumed parent call a subflow anew. Prefect would hand back the earlier call's run, with no result.

    It knows a call by its number, so each attempt counts on from the milliseconds that the earlier ones took.
    """
    from prefect import Task

    if parent.flow_run and (spent := parent.flow_run.total_run_time):
        key = Task(name=subflow.name, fn=subflow.fn, version=subflow.version).task_key
        parent.task_run_dynamic_keys.setdefault(key, int(spent.total_seconds() * 1000))


def stop_if_paused() -> None:
    """Raise Pause if the run has been paused in the UI. Prefect's own futures do, but those of prefect-dask do not."""
    from prefect._flow_run_suspension import raise_if_flow_run_suspension_requested

    raise_if_flow_run_suspension_requested()
