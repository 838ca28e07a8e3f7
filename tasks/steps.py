"""Reuse a step, or run it as a Prefect task and record it.

Reuse is the registry's job, by a key made from content, so Prefect's own cache and result storage are off. Keys are
looked up in bulk before anything is submitted: a rerun that changes nothing starts no task.
"""

import queue
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from typing import Any, TypeVar, cast

from prefect import Task, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State, TaskRun
from prefect.futures import PrefectFuture
from prefect.utilities.annotations import opaque

from tokenmill import __version__, progress
from tokenmill.io.hashing import fingerprint
from tokenmill.io.locations import RETRY_SECONDS, is_passing
from tokenmill.storage.records import Artifact, StepRecord
from tokenmill.tasks.run import Run
from tokenmill.tasks.runners import submit

_MAX_SUBMITTED = 2048  # enough to fill a large cluster, without a future for every range of a huge corpus


@dataclass(frozen=True)
class Output:
    """What a task returns. `details` is JSON. An output that is not `reusable` is made afresh by every run."""

    artifact: Artifact | None
    details: dict[str, Any] = field(default_factory=dict)
    reusable: bool = True


@dataclass(frozen=True)
class Job:
    """One call of a task."""

    name: str  # shown in the UI and the registry
    identity: Any  # JSON: the settings and the inputs' hashes that decide the output
    arguments: Sequence[Any] = ()  # passed after the store; small, since they may cross a network
    size: int = 0  # bytes of input, for progress and to start the largest first
    parents: Sequence[str] = ()  # digests of the artifacts that it is made from


StepTask = Task[..., Output]
F = TypeVar("F", bound=Callable[..., Any])


def _worth_retrying(task: Task[..., Any], task_run: TaskRun, state: State[Any]) -> bool:
    return isinstance(state.data, BaseException) and is_passing(state.data)


def step_task(function: Callable[..., Output]) -> StepTask:
    """Make a Prefect task of `function(store, *arguments)`, retried after passing I/O errors only."""
    return task(
        name=function.__name__,
        cache_policy=NO_CACHE,
        persist_result=False,
        retries=len(RETRY_SECONDS),
        retry_delay_seconds=list(RETRY_SECONDS),
        retry_condition_fn=_worth_retrying,
    )(function)


def local_task(function: F) -> F:
    """Make a Prefect task that runs where it is called. Opaque arguments spare Prefect a search for futures."""
    wrapped = task(cache_policy=NO_CACHE, persist_result=False)(function)
    return cast(F, lambda *arguments: wrapped(*map(opaque, arguments)))


@cache
def package_version(name: str) -> str | None:
    try:
        return __version__ if name == "tokenmill" else version(name)
    except PackageNotFoundError:
        return None


def run_jobs(
    run: Run,
    step: StepTask,
    jobs: Sequence[Job],
    *,
    kind: str,
    label: str,
    packages: Sequence[str] = (),
    reuse: bool = True,
    before: Callable[[list[Job]], None] | None = None,
) -> list[StepRecord]:
    """Return each job's step, in order. `packages` names the libraries whose version shapes the output.

    `before` is called with the jobs that must run, if there are any, before the first starts.
    """
    keys = [_key(step, job.identity, packages) for job in jobs]
    by_key = dict(zip(keys, jobs, strict=True))
    steps = run.recorder.reuse({key: job.name for key, job in by_key.items()}) if reuse else {}
    missing = sorted(by_key.keys() - steps.keys(), key=lambda key: (-by_key[key].size, key))
    if missing:
        if before:
            before([by_key[key] for key in missing])
        size = sum(by_key[key].size for key in missing)
        with progress.stage(label, size or len(missing), "bytes" if size else "steps") as advance:
            for key, output in _complete(run, step, {key: by_key[key] for key in missing}):
                job = by_key[key]
                recorded_key = key if output.reusable else fingerprint([key, str(run.recorder.id)])
                steps[key] = run.recorder.record_step(
                    job.name, recorded_key, kind, output.artifact, job.parents, output.details
                )
                advance(job.size if size else 1)
    return [steps[key] for key in keys]


def run_job(
    run: Run, step: StepTask, job: Job, *, kind: str, label: str, packages: Sequence[str] = (), reuse: bool = True
) -> StepRecord:
    return run_jobs(run, step, [job], kind=kind, label=label, packages=packages, reuse=reuse)[0]


def reuse_step(
    run: Run, step: StepTask, name: str, identity: Any, *, packages: Sequence[str] = ()
) -> StepRecord | None:
    """Reuse a step if it is there, which spares the work of preparing its arguments."""
    key = _key(step, identity, packages)
    return run.recorder.reuse({key: name}).get(key)


def _key(step: StepTask, identity: Any, packages: Sequence[str]) -> str:
    return fingerprint([step.name, identity, {name: package_version(name) for name in ("tokenmill", *packages)}])


def artifact_of(step: StepRecord) -> Artifact:
    """Return the artifact of a step that always makes one."""
    assert step.artifact is not None, step.kind
    return step.artifact


def _complete(run: Run, step: StepTask, jobs: dict[str, Job]) -> Iterator[tuple[str, Output]]:
    """Run the jobs, and yield each output as soon as it is ready, so that a crash loses only unfinished work."""
    finished: queue.SimpleQueue[str] = queue.SimpleQueue()
    futures: dict[str, PrefectFuture[Output]] = {}
    waiting = list(reversed(jobs))
    while waiting or futures:
        while waiting and len(futures) < _MAX_SUBMITTED and finished.empty():
            key = waiting.pop()
            futures[key] = _submit(run, step, jobs[key])
            futures[key].add_done_callback(lambda _, key=key: finished.put(key))  # type: ignore[misc]
        key = finished.get()
        yield key, futures.pop(key).result()


def _submit(run: Run, step: StepTask, job: Job) -> PrefectFuture[Output]:
    name = job.name.replace("{", "{{").replace("}", "}}")  # Prefect reads the name as a format string
    return submit(run.runner, step.with_options(task_run_name=name), (run.store, *job.arguments))
