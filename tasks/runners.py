"""Where tasks run: on this machine's threads, or on a Dask cluster."""

import asyncio
import copy
import ipaddress
import logging
import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from threading import Semaphore
from typing import Any, TypeVar
from urllib.parse import urlsplit

from prefect import Task
from prefect.futures import PrefectFuture
from prefect.settings import get_current_settings
from prefect.task_runners import TaskRunner, ThreadPoolTaskRunner
from prefect.utilities.annotations import opaque

from tokenmill.arrays import partitions
from tokenmill.arrays.partitions import in_lots
from tokenmill.errors import InputError
from tokenmill.imports import load, require
from tokenmill.io.locations import redact
from tokenmill.io.spread import Spread
from tokenmill.tasks.prefect_internals import send_events, settings_serialized_once
from tokenmill.tasks.steps import version_of

T = TypeVar("T")
R = TypeVar("R")
P = TypeVar("P")

_LOOPBACK = "127.0.0.1"
_RECOUNT_SECONDS = 1.0
_ITEM_BYTES = 256 << 10  # what opening a file costs, in bytes read
_LOT_BYTES = (8 << 20, 1 << 30)
_ENTRIES_PER_SLOT = 4_000_000
_FILES_PER_PARTITION = 1000
_MAX_PARTITIONS = 256  # Dask has a task for each piece, and there are as many pieces as the square of this


class Runner(Spread):
    """This machine's threads, which suffice there, since the kernels release the interpreter lock.

    A step runs while its thread holds one of the `turns`. A spare thread takes that over while the files are stored.
    """

    task_seconds = (0.1, 2.0)  # the shortest task that is worth its cost, and the longest that a crash should lose

    def __init__(self, tasks: TaskRunner[Any], threads: int) -> None:
        self._tasks, self._threads = tasks, threads
        self.turns: AbstractContextManager[object] = nullcontext() if self.is_remote else Semaphore(threads)

    @property
    def slots(self) -> int:
        """How many steps run at once."""
        return self._threads

    def submit(self, task: Task[..., T], batch: object) -> PrefectFuture[T]:
        """Submit a task, and spare the runner a walk through every file of every unit in search of futures."""
        future: PrefectFuture[T] = self._tasks.submit(task, {"batch": opaque(batch)})
        return future

    def call(self, task: Task[..., T], batch: object) -> T:
        """Run a task in the flow's own thread."""
        return task(opaque(batch))


class Cluster(Runner):
    """Work that is no step goes to Dask directly, at a small part of the cost of a Prefect task."""

    is_remote = True
    task_seconds = (0.25, 10.0)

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
        future: PrefectFuture[T] = self._tasks.submit(
            sealed, {"call": _Sealed((f"{task.fn.__module__}:{task.fn.__name__}", batch))}
        )
        return future

    def over(
        self, work: Callable[[Sequence[T]], Iterable[R]], items: Sequence[T], size: Callable[[T], int] | None = None
    ) -> Iterator[R]:
        def weigh(item: T) -> int:
            return _ITEM_BYTES + (size(item) if size else 0)

        if not items:
            return iter(())
        lot_bytes = min(max(sum(map(weigh, items)) // (4 * self.slots), _LOT_BYTES[0]), _LOT_BYTES[1])
        lots = [_Sealed(lot) for lot in in_lots(items, lot_bytes, weigh)]
        # `work` may be large, as with a long list of exclusions. But Dask keeps a few tasks beside what they share.
        shared = self._client.submit(copy.copy, _seal(work)) if len(lots) > 2 * self.slots else _seal(work)
        return _in_order(self._map(_work_on, lots, work=shared))

    def partitions(self, entries: int, files: int) -> int:
        """A shuffle lies in the workers' memory, so a cluster that is too small for it gets none."""
        wanted = math.ceil(max(entries / partitions.PARTITION_ENTRIES, files / _FILES_PER_PARTITION))
        return min(wanted, self.slots, _MAX_PARTITIONS) if entries <= self.slots * _ENTRIES_PER_SLOT else 1

    def shuffle(
        self, split: Callable[[T], Mapping[int, P]], lots: Sequence[T], join: Callable[[Sequence[P]], Iterable[R]]
    ) -> Iterator[R]:
        """The pieces go from worker to worker. If one dies, Dask makes its pieces again."""
        wholes = self._map(_split, list(map(_Sealed, lots)), split=_seal(split))
        present = self._client.gather(self._map(set, wholes))
        joined, shared = [], _seal(join)
        for partition in sorted(set().union(*present)):
            holders = [whole for whole, found in zip(wholes, present, strict=True) if partition in found]
            joined.append(self._client.submit(_join, shared, *self._map(_piece, holders, partition=partition)))
        return _in_order(joined)

    def _map(self, function: Callable[..., Any], items: Sequence[Any], **common: Any) -> list[Any]:
        return list(self._client.map(function, items, pure=False, **common))


def _in_order(futures: list[Any]) -> Iterator[Any]:
    """Let go of each result once it is fetched."""
    futures.reverse()
    while futures:
        yield from futures.pop().result()


class _Sealed:
    """A value that Dask does not look into. It would search it for futures, and rebuild named tuples as plain ones."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _seal(work: Callable[..., Any]) -> _Sealed:
    return _Sealed((work, version_of("tokenmill")))


def _opened(shared: _Sealed) -> Any:
    work, release = shared.value
    check_version("A Dask worker", "tokenmill", version_of("tokenmill"), release)
    return work


def _work_on(lot: _Sealed, work: _Sealed) -> list[Any]:
    return list(_opened(work)(lot.value))


def _split(lot: _Sealed, split: _Sealed) -> Any:
    return _opened(split)(lot.value)


def _piece(whole: Mapping[int, P], partition: int) -> P:
    return whole[partition]


def _join(join: _Sealed, *pieces: Any) -> list[Any]:
    return list(_opened(join)(pieces))


@contextmanager
def open_runner(workers: int, dask: str | None, warn: Callable[[str], None]) -> Iterator[Runner]:
    """Yield a started runner."""
    if dask is None:
        with ThreadPoolTaskRunner[Any](max_workers=workers + (workers + 2) // 4) as threads:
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


def _open_and_call(call: _Sealed) -> Any:
    """The function goes by name."""
    target, batch = call.value
    return load(target)(batch)


@contextmanager
def _local_cluster(workers: int) -> Iterator[Any]:
    """Start worker processes. Dask runs whatever it is sent, so it listens on loopback only, with throwaway keys."""
    settings = {
        "distributed.worker.multiprocessing-method": load("tokenmill.tasks.forking:start_method")(),
        # With this, each large array is mapped afresh, and the workers spend a fifth of their time on page faults.
        "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
        "distributed.worker.profile.enabled": False,  # these two only feed the dashboard, which is off
        "distributed.admin.tick.interval": "500ms",
    }
    with (
        require("dask", extra="dask").config.set(settings),
        require("distributed", extra="dask").LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host=_LOOPBACK,
            security=True,
            dashboard_address=f"{_LOOPBACK}:0",
            worker_dashboard_address=f"{_LOOPBACK}:0",
            scheduler_kwargs={"dashboard": False},
            memory_limit=None,  # mapped shards count as memory, and Dask would pause or kill a healthy worker
            silence_logs=logging.CRITICAL,
        ) as cluster,
    ):
        yield cluster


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
    client.run(load, f"{__name__}:Cluster", on_error="ignore")  # so that all import at once, not each at its first work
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
