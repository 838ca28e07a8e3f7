"""Reuse a step, or have it run and record it.

Reuse is the registry's job, by a key made from content, so Prefect's own cache and result storage are off. Keys are
looked up in bulk before anything is submitted: a rerun that changes nothing starts no task.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from itertools import zip_longest
from typing import Any

from tokenmill import progress
from tokenmill.io.hashing import fingerprint
from tokenmill.json_records import from_json, to_json
from tokenmill.storage.db.database import batches
from tokenmill.storage.lookups import packages_of_release
from tokenmill.storage.recorder import FinishedStep, Recorder
from tokenmill.storage.records import AppliedTakedown, StepRecord
from tokenmill.storage.upkeep.standing import Standing
from tokenmill.tasks import legacy
from tokenmill.tasks.batches import Made, complete
from tokenmill.tasks.keys import Identifier, step_key
from tokenmill.tasks.runners import Runner
from tokenmill.tasks.steps import Declaration, Done, Output, Read, ReadingStep, Step, UnitStep, version_of
from tokenmill.tasks.takedowns import Encounters

Versions = dict[str, str | None]

_KEYS_AT_ONCE = 20_000  # since the records that are found take twice the memory of the outputs in them


def _versions(step: Step[Any], installed: Callable[[str], str | None]) -> Versions:
    """Return the versions of all that shapes a step's bytes."""
    assert set(step.libraries()) <= set(step.declaration.libraries), step.declaration.name
    return step.declaration.version_by_name() | {library: installed(library) for library in step.libraries()}


class Executor:
    """Runs the steps of one run. It gathers the declarations, libraries and corrections of those that it meets."""

    def __init__(self, recorder: Recorder, runner: Runner, standing: Standing | None = None) -> None:
        self.recorder, self.runner = recorder, runner
        recorder.spread = runner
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
        done: dict[str, Done[Output]] = {}
        for lot in batches(by_key, _KEYS_AT_ONCE):
            records = self._reuse({key: by_key[key] for key in lot}, identifier)
            done |= {key: _as_done(by_key[key], record) for key, record in records.items()}
        if missing := {key: step for key, step in by_key.items() if key not in done}:
            if before:
                before(list(missing.values()))
            done |= self._complete(missing, identifier)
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
        if not isinstance(step, UnitStep):
            return True
        is_stale = isinstance(step, ReadingStep) and legacy.may_lack_conversations(record)
        return not is_stale and self.encounters.allow(step.unit, record.details.get("takedowns", {}))

    def _complete(self, steps: Mapping[str, Step[Any]], identifier: Identifier) -> dict[str, Done[Any]]:
        """Record steps as soon as they are ready, in one commit for all that are."""
        versions: Versions = {}
        if self.runner.is_remote:
            versions["tokenmill"] = self._installed("tokenmill")
            for step in steps.values():
                versions |= _versions(step, self._installed)
        done: dict[str, Done[Any]] = {}
        label, size = next(iter(steps.values())).declaration.label, sum(step.size() for step in steps.values())
        with progress.stage(label, size or len(steps), "bytes" if size else "steps") as advance:
            for ready in complete(self.runner, self.recorder.registry.store, steps, versions):
                finished = [self._finished(steps[key], key, made, identifier) for key, made in ready.items()]
                for key, record in zip(ready, self.recorder.record_steps(finished), strict=True):
                    done[key] = _as_done(steps[key], record)
                advance(sum(steps[key].size() for key in ready) if size else len(ready))
        return done

    def _finished(self, step: Step[Any], key: str, made: Made, identifier: Identifier) -> FinishedStep:
        (output, artifact, tags), kind = made, step.declaration.kind
        if artifact:
            self.standing.admit(artifact, kind, derived=bool(step.parents()))
        if isinstance(step, UnitStep) and (known := self.encounters.of(step.unit)):  # it may have stopped before them
            output = replace(output, takedowns=dict.fromkeys(sorted(known), 0) | (output.takedowns or {}))
        if not step.is_reusable(output):
            key += ":once"  # never looked up
        elif stand_ins := step.stand_ins(output):
            key = self._key(stand_ins[0], identifier)
        return FinishedStep(step.title(), key, kind, artifact, list(step.parents()), to_json(output), tags)


def _as_done(step: Step[Output], record: StepRecord) -> Done[Output]:
    """Later steps may be keyed by this one's key, so that says which takedowns shaped its output."""
    met = sorted(record.details.get("takedowns", ())) if isinstance(step, UnitStep) else []
    key = f"{record.key}-{fingerprint(met)}" if met else record.key
    return Done(key, from_json(step.output_type, record.details), record.artifact, record.reused)
