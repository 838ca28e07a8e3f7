"""All that we use of Prefect's private or undocumented parts. Check each before raising its cap in pyproject.toml.

Prefect is imported only inside the functions, since the server boots while a command imports it.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache, partial
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace
from typing import Any

_DRAIN_SECONDS = 60
_JOB_MODULES = ("docket", "docket.dependencies", "docket.execution", "prefect.server.api.background_workers")
_NOTIFYING_MODULES = ("prefect.blocks.notifications", "prefect.blocks.webhook")
_SELDOM_USED = ("coolname", "graphviz", "jsonschema", "pathspec")
_CLIENT_MODULES = (
    "amplitude", "httpcore", "httpx._main", "prefect._internal.schemas._registry", "prefect.assets",
    "prefect.blocks", "prefect.blocks.abstract", "prefect.blocks.core", "prefect.blocks.system", "prefect.client.base",
    "prefect.client.orchestration", "prefect.events", "prefect.events.worker", "prefect.filesystems",
    "prefect.logging.configuration", "prefect.results", "prefect.task_runners", "prefect.utilities.filesystem",
    "prefect.utilities.schema_tools", "prefect.utilities.schema_tools.hydration", "prefect.utilities.services",
)  # fmt: skip
_ROUTES_OF_A_RUN = {
    "admin": "read_server_default_result_storage read_version",
    "artifacts": "create_artifact delete_artifact read_artifact read_artifacts read_latest_artifact update_artifact",
    "events": "create_events",  # and the websockets, which are no API routes
    "flow_runs": "create_flow_run read_flow_run read_flow_runs set_flow_run_state update_flow_run "
    "update_flow_run_labels",
    "flows": "count_flows create_flow read_flow",
    "logs": "create_logs",
    "root": "hello",
    "task_runs": "create_task_run read_task_run read_task_runs set_task_run_state update_task_run",
}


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
    from prefect.server.database.orm_models import Base

    app = create_app(ephemeral=not ui)
    Base.registry.configure()  # now, while the command still imports, and not in its first request
    return app


async def events_taken() -> None:
    """In a server: wait until the service that records task runs has all events. It saves them when it is stopped."""
    import asyncio

    from prefect.server.utilities.messaging.memory import Topic

    async with asyncio.timeout(_DRAIN_SECONDS):
        while any(each._queue.qsize() for each in Topic.by_name("events")._subscriptions):
            await asyncio.sleep(0.01)


def _stand_in(name: str, get: Callable[[str], Any]) -> None:
    sys.modules[name] = module = ModuleType(name)
    vars(module).update(__file__=None, __spec__=ModuleSpec(name, None), __getattr__=get)  # `find_spec` wants a spec


def postpone_imports() -> None:
    """Before Prefect is imported: let the parts of it that a run seldom needs load on first use."""
    postponed, lock = {*_NOTIFYING_MODULES, *_SELDOM_USED} - sys.modules.keys(), threading.Lock()

    def get(name: str, attribute: str) -> Any:
        with lock:
            if name in postponed:
                postponed.remove(name)
                del sys.modules[name]
        return getattr(import_module(name), attribute)

    for name in postponed:
        _stand_in(name, partial(get, name))


class _Absent(nullcontext[None]):
    """Stands for each name of a module that the trimmed server leaves out."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__()

    @classmethod
    def forever(cls, **options: Any) -> None:
        """Some jobs' signatures ask to be retried so."""


def trim_server() -> None:
    """Leave out of the server all that our own flows never call, which is much of its start. Call it first.

    The routes that stay are Prefect's own, with its rules for states and its check of the password.
    """
    postpone_imports()
    for name in (*_JOB_MODULES, *_NOTIFYING_MODULES, *_CLIENT_MODULES):
        _stand_in(name, lambda attribute: [] if attribute == "__path__" else _Absent)
    # FastAPI takes a stand-in for the real, optional package, and then fails wherever that is not installed.
    sys.modules["email_validator"] = None  # type: ignore[assignment]

    from prefect.server import api
    from prefect.server.utilities.server import PrefectRouter
    from prefect.settings import Settings

    add_route, empty = PrefectRouter.add_api_route, SimpleNamespace(router=PrefectRouter())

    def add_if_called(router: PrefectRouter, path: str, endpoint: Any, **options: Any) -> None:
        if endpoint.__name__ in _ROUTES_OF_A_RUN.get(endpoint.__module__.rpartition(".")[2], "").split():
            add_route(router, path, endpoint, **options)

    PrefectRouter.add_api_route = add_if_called  # type: ignore[assignment, method-assign]
    vars(api).update(dict.fromkeys(set(api.__all__) - {*_ROUTES_OF_A_RUN, "dependencies", "server"}, empty))
    vars(api)["ui"] = SimpleNamespace(flows=empty, flow_runs=empty, schemas=empty, task_runs=empty)
    Settings.hash_key = lambda settings: ""  # type: ignore[assignment, method-assign]  # it keys a cache of apps


def migrate_server_database() -> None:
    import asyncio

    from prefect.server.database import provide_database_interface

    asyncio.run(provide_database_interface().create_db())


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
