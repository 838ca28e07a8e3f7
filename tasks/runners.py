"""Where tasks run: on this machine's threads, or on a Dask cluster."""

import asyncio
import copy
import ipaddress
import logging
import math
import time
from collections.abc import Callable, Iterator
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
_RECOUNT_SECONDS = 1.0


class Runner:
    """This machine's threads, which suffice there, since the kernels release the interpreter lock."""

    is_remote = False
    task_seconds = (0.1, 2.0)  # the shortest task that is worth its cost, and the longest that a crash should lose

    def __init__(self, tasks: TaskRunner[Any], threads: int) -> None:
        self._tasks, self._threads = tasks, threads

    @property
    def slots(self) -> int:
        """How many tasks run at once."""
        return self._threads

    def submit(self, task: Task[..., T], batch: object) -> PrefectFuture[T]:
        """Submit a task, and spare the runner a walk through every file of every unit in search of futures."""
        return self._tasks.submit(task, {"batch": opaque(batch)})


class Cluster(Runner):
    is_remote = True
    task_seconds = (1.0, 10.0)

    def __init__(self, tasks: TaskRunner[Any], client: Any) -> None:
        super().__init__(tasks, 1)
        self._client, self._counted_at = client, -math.inf

    @property
    def slots(self) -> int:
        """Workers come and go, so they are counted again now and then."""
        if time.monotonic() - self._counted_at > _RECOUNT_SECONDS:
            self._threads, self._counted_at = max(1, sum(self._client.nthreads().values())), time.monotonic()
        return self._threads

    def submit(self, task: Task[..., T], batch: object) -> PrefectFuture[T]:
        sealed = copy.copy(task)
        sealed.fn = _open_and_call
        vars(sealed)["__name__"] = task.name  # Dask names its keys after this
        future: PrefectFuture[T] = self._tasks.submit(sealed, {"call": _SealedCall(task, batch)})
        return future


@contextmanager
def open_runner(workers: int, dask: str | None, warn: Callable[[str], None]) -> Iterator[Runner]:
    """Yield a started runner."""
    if dask is None:
        with ThreadPoolTaskRunner[Any](max_workers=workers) as threads:
            yield Runner(threads, workers)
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
            yield Cluster(dask_runner, client)
        with suppress(OSError):
            client.run(_send_workers_events, on_error="ignore")


class _SealedCall:
    """A call that Dask cannot look into: it would rebuild `opaque` as a plain tuple. The function goes by name."""

    def __init__(self, task: Task[..., Any], argument: object) -> None:
        self.target = f"{task.fn.__module__}:{task.fn.__name__}"
        self.argument = argument


def _open_and_call(call: _SealedCall) -> Any:
    return load(call.target)(call.argument)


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
