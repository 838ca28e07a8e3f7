"""Many steps in one Prefect task, which costs more than a small step does.

A stage's first tasks carry one step each. Their times tell how many fit in the next, so slow steps always go alone,
and a crash, a pause or a dead worker costs each worker a few seconds or one step.
"""

import queue
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast

from prefect import Task, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State, TaskRun
from prefect.exceptions import MissingContextError
from prefect.futures import PrefectFuture
from prefect.utilities.annotations import opaque

from tokenmill import progress
from tokenmill.io.filesystems import RETRY_SECONDS
from tokenmill.io.remote_failures import is_passing
from tokenmill.storage.records import Artifact
from tokenmill.storage.store.base import Store, object_key
from tokenmill.tasks.prefect_internals import stop_if_paused
from tokenmill.tasks.runners import Runner, check_version
from tokenmill.tasks.steps import Step, version_of

F = TypeVar("F", bound=Callable[..., Any])

MAX_STEPS = 1000  # in one task
_MAX_SUBMITTED = 4096  # tasks
_STEP_BYTES = 256 << 10  # what a step costs apart from its input, in bytes of input
_SUBMIT_SECONDS = 0.02  # of the flow's own time, for each task
_FINISHED = "tokenmill_finished"  # on an error: what its task had made before it


class Made(NamedTuple):
    """A step's output and files. `tags` has the ETag of each that it wrote, by hash, where the store gives them."""

    output: Any
    artifact: Artifact | None
    tags: dict[str, str]


class Batch(NamedTuple):
    """No step starts after `seconds`. A Dask worker is told the flow's `versions`: others could write other bytes."""

    store: Store
    steps: Sequence[Step[Any]]
    versions: Mapping[str, str | None]
    seconds: float
    turns: AbstractContextManager[object] = nullcontext()


class Performed(NamedTuple):
    """What the first steps of a batch made."""

    made: list[Made]
    seconds: float


def perform(batch: Batch) -> Performed:
    """Run steps in turn. Prefect retries a task from its start, so one that has made something hands back the rest."""
    _check_versions(batch)
    made: list[Made] = []
    start = time.monotonic()
    try:
        with batch.store.scratch() as scratch:
            for number, step in enumerate(batch.steps):
                made.append(_make(batch, step, scratch / str(number)))
                if time.monotonic() - start > batch.seconds:
                    break
    except Exception as error:
        if not (made and is_passing(error)):
            vars(error)[_FINISHED] = made
            raise
    finally:
        if len(batch.steps) > 1:
            with suppress(MissingContextError):
                get_run_logger().info("Finished: %s", "; ".join(step.title() for step in batch.steps[: len(made)]))
    return Performed(made, time.monotonic() - start)


def _check_versions(batch: Batch) -> None:
    own = batch.steps[0].declaration.version_by_name()
    for name, expected in batch.versions.items():
        check_version("A Dask worker", name, own.get(name) or version_of(name), expected)


def _make(batch: Batch, step: Step[Any], folder: Path) -> Made:
    store = batch.store
    folder.mkdir()
    with batch.turns:
        progress.check_cancelled()
        output, linked = step.run(store, folder), list(step.linked())
    if not linked and not any(folder.iterdir()):
        return Made(output, None, {})
    artifact = store.put(folder, linked, step.known_hashes(output))
    written = {file.sha256 for file in artifact.files} - {file.sha256 for file in linked}
    return Made(output, artifact, {sha256: tag for sha256 in written if (tag := store.tag(object_key(sha256)))})


def _worth_retrying(task: Task[..., Any], task_run: TaskRun, state: State[Any]) -> bool:
    return isinstance(state.data, BaseException) and is_passing(state.data)


_perform = task(
    cache_policy=NO_CACHE,
    persist_result=False,
    retries=len(RETRY_SECONDS),
    retry_delay_seconds=list(RETRY_SECONDS),
    retry_condition_fn=_worth_retrying,
)(perform)


def local_task(function: F) -> F:
    """Make a Prefect task of work that stores nothing, to run where it is called."""
    return cast(F, partial(_call, task(cache_policy=NO_CACHE, persist_result=False)(function)))


def _call(work: Task[..., Any], *arguments: Any) -> Any:
    return work(*map(opaque, arguments))  # which spares Prefect a search for futures


def _task_of(steps: Sequence[Step[Any]]) -> Task[..., Performed]:
    title = steps[0].title() + (f" (+{len(steps) - 1:,})" if steps[1:] else "")
    escaped = title.replace("{", "{{").replace("}", "}}")  # Prefect reads it as a format string
    return _perform.with_options(name=steps[0].declaration.name, task_run_name=escaped)


class Backlog:
    """The keys of the steps that no task has yet, and how fast the last task went."""

    def __init__(self, sizes: Mapping[str, int]) -> None:
        self._weights = {key: size + _STEP_BYTES for key, size in sizes.items()}
        self._waiting = deque(sorted(sizes, key=lambda key: -sizes[key]))
        self._left = sum(self._weights.values())
        self._per_second = 0.0

    def __bool__(self) -> bool:
        return bool(self._waiting)

    def take(self, slots: int, shortest: float, longest: float) -> list[str]:
        """Return a task's steps. Tasks shrink from `longest` seconds, so that all slots end together."""
        room = max(min(self._left / (2 * slots), longest * self._per_second), shortest * self._per_second)
        keys: list[str] = []
        while self._waiting and len(keys) < MAX_STEPS and (not keys or self._weights[self._waiting[0]] <= room):
            keys.append(self._waiting.popleft())
            room -= self._weights[keys[-1]]
            self._left -= self._weights[keys[-1]]
        return keys

    def settle(self, keys: Sequence[str], finished: int, seconds: float) -> None:
        """Learn from a task that has ended, and take back the steps that it left."""
        self._per_second = sum(self._weights[key] for key in keys[:finished]) / max(seconds, 1e-6)
        self._waiting.extendleft(reversed(keys[finished:]))
        self._left += sum(self._weights[key] for key in keys[finished:])


def complete(
    runner: Runner, store: Store, steps: Mapping[str, Step[Any]], versions: Mapping[str, str | None]
) -> Iterator[dict[str, Made]]:
    """Run steps of one kind, largest first. Yield what is ready whenever something is, and then raise any error."""
    if next(iter(steps.values())).declaration.local:
        for key, step in steps.items():
            stop_if_paused()
            yield {key: runner.call(_task_of([step]), Batch(store, [step], {}, 0)).made[0]}
        return
    backlog = Backlog({key: step.size() for key, step in steps.items()})
    ended: queue.SimpleQueue[tuple[list[str], PrefectFuture[Performed]]] = queue.SimpleQueue()
    running: dict[str, PrefectFuture[Performed]] = {}  # Dask drops a task whose future nobody holds
    while backlog or running:
        stop_if_paused()
        slots = runner.slots
        # A task must outlast the flow's round of all the slots, or they would wait for it.
        shortest, longest = (max(seconds, slots * _SUBMIT_SECONDS) for seconds in runner.task_seconds)
        while backlog and len(running) < min(2 * slots, _MAX_SUBMITTED):
            keys = backlog.take(slots, shortest, longest)
            batch = Batch(store, [steps[key] for key in keys], versions, 2 * longest, runner.turns)
            running[keys[0]] = future = runner.submit(_task_of(batch.steps), batch)
            future.add_done_callback(lambda future, keys=keys: ended.put((keys, future)))  # type: ignore[misc]
            if len(running) >= slots and not ended.empty():
                break
        ready: dict[str, Made] = {}
        errors = []
        for keys, future in [ended.get(), *(ended.get() for _ in range(ended.qsize()))]:
            del running[keys[0]]
            try:
                made, seconds = future.result()
                backlog.settle(keys, len(made), seconds)
            except Exception as error:
                errors.append(error)
                made = vars(error).pop(_FINISHED, [])
            ready.update(zip(keys, made, strict=False))
        yield ready
        if errors:
            raise errors[0]
