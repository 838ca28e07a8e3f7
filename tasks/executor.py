"""Reuse a step, or run it as a Prefect task and record it.

Reuse is the registry's job, by a key made from content, so Prefect's own cache and result storage are off. Keys are
looked up in bulk before anything is submitted: a rerun that changes nothing starts no task.
"""

import queue
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from itertools import zip_longest
from typing import Any, TypeVar, cast

from prefect import Task, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State, TaskRun
from prefect.futures import PrefectFuture
from prefect.task_runners import TaskRunner, ThreadPoolTaskRunner
from prefect.utilities.annotations import opaque

from tokenmill import progress
from tokenmill.io.hashing import fingerprint
from tokenmill.io.locations import RETRY_SECONDS, is_passing
from tokenmill.json_records import from_json, to_json
from tokenmill.storage.lookups import packages_of_release
from tokenmill.storage.recorder import Recorder
from tokenmill.storage.records import AppliedTakedown, Artifact, StepRecord
from tokenmill.storage.store.base import Store
from tokenmill.storage.upkeep.standing import Standing
from tokenmill.tasks import legacy
from tokenmill.tasks.keys import Identifier, step_key
from tokenmill.tasks.prefect_internals import stop_if_paused
from tokenmill.tasks.runners import check_version, submit
from tokenmill.tasks.steps import Declaration, Done, Output, Read, Step, UnitStep, version_of
from tokenmill.tasks.takedowns import Encounters

F = TypeVar("F", bound=Callable[..., Any])
Made = tuple[Any, Artifact | None]  # a step's output, and its files
Versions = dict[str, str | None]

_MAX_SUBMITTED = 2048  # enough to fill a large cluster, without a future for every range of a huge corpus


def _versions(step: Step[Any], installed: Callable[[str], str | None]) -> Versions:
    """Return the versions of all that shapes a step's bytes."""
    assert set(step.libraries()) <= set(step.declaration.libraries), step.declaration.name
    own = {f"the step {step.declaration.name}": str(step.declaration.version)}
    return own | {library: installed(library) for library in step.libraries()}


def _installation(step: Step[Any], installed: Callable[[str], str | None]) -> Versions:
    return {"tokenmill": installed("tokenmill"), **_versions(step, installed)}


def perform(store: Store, step: Step[Any], expected: Versions) -> Made:
    """Run a step. A Dask worker is told the flow's versions, since with others it could write other bytes."""
    for name, found in _installation(step, version_of).items() if expected else ():
        check_version("A Dask worker", name, found, expected.get(name))
    with store.scratch() as folder:
        output, linked = step.run(store, folder), list(step.linked())
        return output, store.put(folder, linked) if linked or any(folder.iterdir()) else None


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


class Executor:
    """Runs the steps of one run. It gathers the declarations, libraries and corrections of those that it meets."""

    def __init__(self, recorder: Recorder, runner: TaskRunner[Any], standing: Standing | None = None) -> None:
        self.recorder, self.runner = recorder, runner
        self.standing = standing or Standing.of(recorder.registry)
        self.encounters = Encounters(self.standing.numbers)
        self.declarations: dict[str, Declaration] = {}
        self.libraries: set[str] = set()
        self.reader_corrections: dict[str, str] = {}
        self._installed = cache(version_of)

    def run(
        self, steps: Sequence[Step[Output]], before: Callable[[list[Step[Output]]], None] | None = None
    ) -> list[Done[Output]]:
        """Return each step's outcome, in order. `before` is first shown the steps that must run, if there are any."""
        identifier = Identifier()
        if lists := self.standing.lists:
            steps = [replace(step, takedowns=lists) if isinstance(step, UnitStep) else step for step in steps]
        keys = [self._key(step, identifier) for step in steps]
        by_key = dict(zip(keys, steps, strict=True))
        records = self._reuse(by_key, identifier)
        missing = {
            key: by_key[key] for key in sorted(by_key, key=lambda key: -by_key[key].size()) if key not in records
        }
        if missing:
            if before:
                before(list(missing.values()))
            size = sum(step.size() for step in missing.values())
            with progress.stage(steps[0].declaration.label, size or len(missing), "bytes" if size else "steps") as add:
                for key, made in self._complete(missing):
                    records[key] = self._record(missing[key], key, made, identifier)
                    add(missing[key].size() if size else 1)
        done = {key: _as_done(by_key[key], record) for key, record in records.items()}
        met: Counter[str] = Counter()
        for step, output in ((by_key[key], done[key].output) for key in keys):
            if isinstance(step, UnitStep) and isinstance(output, Read) and output.takedowns:
                self.encounters.of(step.unit).update(output.takedowns)
                met.update(output.takedowns)
        self.note_takedowns(met)
        return [done[key] for key in keys]

    def note_takedowns(self, met: Counter[str]) -> None:
        """Record how many documents each takedown took out of one reading of the corpus."""
        if met - self.encounters.documents:
            self.encounters.documents |= met
            counts, numbers = self.encounters.documents.items(), self.standing.numbers
            self.recorder.record_takedowns([AppliedTakedown(numbers[digest], digest, n) for digest, n in counts])

    def find(self, step: Step[Output]) -> Done[Output] | None:
        """Reuse a step if it is there, which spares the work of preparing its unkeyed input."""
        identifier = Identifier()
        records = self._reuse({self._key(step, identifier): step}, identifier)
        return next((_as_done(step, record) for record in records.values()), None)

    def _key(self, step: Step[Any], identifier: Identifier) -> str:
        self.declarations[step.declaration.name] = step.declaration
        self.libraries.update(step.libraries())
        self.reader_corrections.update(step.reader_corrections())
        return step_key(step, _versions(step, self._installed), identifier.identify(step, set()))

    @cached_property
    def _legacy_packages(self) -> list[dict[str, str]]:
        return packages_of_release(self.recorder.registry, legacy.RELEASE)

    def _other_keys(self, step: Step[Any], identifier: Identifier) -> Iterator[str]:
        """Yield the keys beside its own under which a step's output may be recorded."""
        yield from (self._key(stand_in, identifier) for stand_in in step.stand_ins())
        for each in [*step.stand_ins(), step] if self._legacy_packages else ():
            identifier.identify(each, changed := set[str]())
            yield from legacy.legacy_keys(each, changed, self._legacy_packages, self._installed)

    def _reuse(self, steps: Mapping[str, Step[Any]], identifier: Identifier) -> dict[str, StepRecord]:
        """Look up all steps' own keys at once, then the next choice of those that are left, and so on."""
        titles = {key: step.title() for key, step in steps.items() if step.is_reusable()}
        records = self.recorder.reuse(titles, partial(self._is_current, steps)) if titles else {}
        others = {key: dict.fromkeys(self._other_keys(steps[key], identifier)) for key in titles if key not in records}
        for choices in zip_longest(*others.values()):
            sought = {key: other for key, other in zip(others, choices, strict=True) if other and key not in records}
            is_current = partial(self._is_current, {other: steps[key] for key, other in sought.items()})
            found = self.recorder.reuse({other: titles[key] for key, other in sought.items()}, is_current)
            records |= {key: found[other] for key, other in sought.items() if other in found}
        return records

    def _is_current(self, steps: Mapping[str, Step[Any]], record: StepRecord) -> bool:
        step = steps[record.key]
        return not isinstance(step, UnitStep) or self.encounters.allow(step.unit, record.details.get("takedowns", {}))

    def _record(self, step: Step[Any], key: str, made: Made, identifier: Identifier) -> StepRecord:
        (output, artifact), kind = made, step.declaration.kind
        if artifact:
            self.standing.admit(artifact, kind, derived=bool(step.parents()))
        if isinstance(step, UnitStep) and (known := self.encounters.of(step.unit)):  # it may have stopped before them
            output = replace(output, takedowns=dict.fromkeys(sorted(known), 0) | (output.takedowns or {}))
        if not step.is_reusable(output):
            key += ":once"  # never looked up
        elif stand_ins := step.stand_ins(output):
            key = self._key(stand_ins[0], identifier)
        return self.recorder.record_step(step.title(), key, kind, artifact, step.parents(), to_json(output))

    def _complete(self, steps: Mapping[str, Step[Any]]) -> Iterator[tuple[str, Made]]:
        """Yield each output as soon as it is ready, so that a crash loses only unfinished work."""
        finished: queue.SimpleQueue[str] = queue.SimpleQueue()
        futures: dict[str, PrefectFuture[Made]] = {}
        waiting = list(reversed(list(steps)))
        while waiting or futures:
            stop_if_paused()
            while waiting and len(futures) < _MAX_SUBMITTED and finished.empty():
                key = waiting.pop()
                if steps[key].declaration.local:
                    yield key, _call(_task_of(steps[key]), self.recorder.registry.store, steps[key], {})
                else:
                    futures[key] = self._submit(steps[key])
                    futures[key].add_done_callback(lambda _, key=key: finished.put(key))  # type: ignore[misc]
            if futures:
                key = finished.get()
                yield key, futures.pop(key).result()

    def _submit(self, step: Step[Any]) -> PrefectFuture[Made]:
        expected = {} if isinstance(self.runner, ThreadPoolTaskRunner) else _installation(step, self._installed)
        return submit(self.runner, _task_of(step), (self.recorder.registry.store, step, expected))


def _task_of(step: Step[Any]) -> Task[..., Made]:
    title = step.title().replace("{", "{{").replace("}", "}}")  # Prefect reads it as a format string
    return _perform.with_options(name=step.declaration.name, task_run_name=title)


def _as_done(step: Step[Output], record: StepRecord) -> Done[Output]:
    """Later steps may be keyed by this one's key, so that says which takedowns shaped its output."""
    met = sorted(record.details.get("takedowns", ())) if isinstance(step, UnitStep) else []
    key = f"{record.key}-{fingerprint(met)}" if met else record.key
    return Done(key, from_json(step.output_type, record.details), record.artifact, record.reused)
