"""Where tasks run: on this machine's threads, or on a Dask cluster."""

import asyncio
import copy
import inspect
import ipaddress
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, TypeVar
from urllib.parse import urlsplit

from prefect import Task
from prefect.futures import PrefectFuture
from prefect.settings import get_current_settings
from prefect.task_runners import TaskRunner, ThreadPoolTaskRunner
from prefect.utilities.annotations import opaque

from tokenmill.errors import InputError
from tokenmill.imports import load, require
from tokenmill.io.locations import redact
from tokenmill.tasks.prefect_internals import send_events, settings_serialized_once
from tokenmill.tasks.steps import version_of

T = TypeVar("T")

_LOOPBACK = "127.0.0.1"


@contextmanager
def open_runner(workers: int, dask: str | None, warn: Callable[[str], None]) -> Iterator[TaskRunner[Any]]:
    """Yield a started runner. Threads suffice on one machine, since the kernels release the interpreter lock."""
    if dask is None:
        with ThreadPoolTaskRunner[Any](max_workers=workers) as runner:
            yield runner
        return
    prefect_dask = require("prefect_dask", extra="dask")
    with ExitStack() as stack:
        target = {"cluster": stack.enter_context(_local_cluster(workers))} if dask == "local" else {"address": dask}
        dask_runner = stack.enter_context(prefect_dask.DaskTaskRunner(**target))
        try:
            client = dask_runner.client
        except (OSError, ValueError) as error:
            raise InputError(
                redact(
                    f'--dask {dask}: no scheduler answers ({error}). Give its address as tcp://HOST:PORT, or "local".'
                )
            ) from error
        _check_workers(client, warn)
        client.submit = partial(client.submit, pure=False)  # or Dask hashes each call, to find none alike
        with settings_serialized_once():
            yield dask_runner
        with suppress(OSError):
            client.run(_send_workers_events, on_error="ignore")


def submit(runner: TaskRunner[Any], task: Task[..., T], arguments: Sequence[Any]) -> PrefectFuture[T]:
    """Submit a task, and spare the runner a walk through every file of every unit in search of futures."""
    if isinstance(runner, ThreadPoolTaskRunner):
        values = inspect.signature(task.fn).bind(*arguments).arguments
        return runner.submit(task, {name: opaque(value) for name, value in values.items()})
    sealed = copy.copy(task)
    sealed.fn = _open_and_call
    vars(sealed)["__name__"] = task.name  # Dask names its keys after this
    future: PrefectFuture[T] = runner.submit(sealed, {"call": _SealedCall(task, arguments)})
    return future


class _SealedCall:
    """A call that Dask cannot look into: it would rebuild `opaque` as a plain tuple. The function goes by name."""

    def __init__(self, task: Task[..., Any], arguments: Sequence[Any]) -> None:
        self.target = f"{task.fn.__module__}:{task.fn.__name__}"
        self.arguments = arguments


def _open_and_call(call: _SealedCall) -> Any:
    return load(call.target)(*call.arguments)


def _local_cluster(workers: int) -> Any:
    """Start worker processes. Dask runs whatever it is sent, so it listens on loopback only, with throwaway keys."""
    return require("distributed", extra="dask").LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host=_LOOPBACK,
        security=True,
        dashboard_address=f"{_LOOPBACK}:0",
        worker_dashboard_address=f"{_LOOPBACK}:0",
        scheduler_kwargs={"dashboard": False},
        memory_limit=None,  # mapped shards count as memory, and Dask would pause or kill a healthy worker
        silence_logs=logging.CRITICAL,
    )


def _check_workers(client: Any, warn: Callable[[str], None]) -> None:
    """Refuse another release at once. The libraries are checked for each step, by the worker that is given it."""
    answers = client.run(version_of, "tokenmill", on_error="return")
    if not answers:
        warn("The Dask cluster had no workers when the run started, so the run waited for some.")
    for address, theirs in answers.items():
        if isinstance(theirs, ImportError):
            raise InputError(f"Dask worker {address}: {theirs}. Install tokenmill there, with the dask extra.")
        if isinstance(theirs, str):
            check_version(f"Dask worker {address}", "tokenmill", theirs, version_of("tokenmill"))
    if _is_loopback(get_current_settings().api.url or "") and not all(map(_is_loopback, answers)):
        warn("Workers on other machines cannot report their tasks to a loopback Prefect server. Set PREFECT_API_URL.")


def _is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def check_version(worker: str, name: str, theirs: str | None, ours: str | None) -> None:
    if theirs != ours:
        raise InputError(
            f"{worker} has {name} {theirs}, and this machine has {ours}. "
            "Install the same versions on both, or the output could differ."
        )


async def _send_workers_events() -> None:
    """Run on each worker, which outlives this run's server and would go on reporting to it."""
    await asyncio.to_thread(send_events)
