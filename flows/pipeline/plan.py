"""All that a pipeline finds out before its first step: which steps run, on what, and how that differs from before."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from pathlib import Path

from tokenmill.corpus.inputs import InputFile
from tokenmill.errors import CheckError, InputError, suggest
from tokenmill.flows.context import RunContext
from tokenmill.flows.pipeline.file import Pipeline, PipelineStep, naming, read_pipeline
from tokenmill.flows.pipeline.inputs import (
    content_hash,
    describe_change,
    hash_inputs,
    reading_hash,
)
from tokenmill.flows.pipeline.lock import StepState, locked_settings, read_lock
from tokenmill.flows.pipeline.memory import LastRun, recall_step, stored_version, stored_versions
from tokenmill.flows.pipeline.paths import Places, check_not_written, check_paths, paths_read
from tokenmill.flows.pipeline.references import EXPORT, TOKENIZER, Reference
from tokenmill.flows.settings.base import FlowSettings
from tokenmill.flows.settings.running import PipelineSettings
from tokenmill.flows.stages.reading import Scans
from tokenmill.flows.stages.remote import pin_commits
from tokenmill.flows.stages.reruns import kept_tokenizer, was_refused
from tokenmill.storage.folders import OwnFolder
from tokenmill.storage.records import Version, is_corpus
from tokenmill.storage.refs import UnknownRefError


@dataclass(frozen=True)
class Planned:
    """A step that is to run, with its resolved settings and its files by setting."""

    step: PipelineStep
    settings: FlowSettings
    files: dict[str, list[InputFile]]
    places: Places
    folder: OwnFolder | None

    @property
    def on_rerun(self) -> str:
        return getattr(self.settings, "on_rerun", "retrain")


@dataclass
class Plan:
    run: RunContext
    settings: PipelineSettings
    pipeline: Pipeline
    lock: dict[str, StepState]
    steps: list[Planned] = field(default_factory=list)
    made: dict[str, list[Version]] = field(default_factory=dict)  # by step, as far as it is known
    registered: dict[Reference, Version] = field(default_factory=dict)  # what the other references mean

    @classmethod
    def of(cls, run: RunContext, settings: PipelineSettings) -> "Plan":
        """Make every check that can be made before any work, the quick ones first."""
        pipeline, run.scans = read_pipeline(Path(settings.pipeline)), Scans()
        plan = cls(run, settings, pipeline, read_lock(pipeline.lock_path, required=settings.locked))
        steps = plan._choose(settings.only) if settings.only else pipeline.steps
        check_paths(pipeline, steps)
        checked = [plan._check(step) for step in steps]
        for step, (resolved, folder) in zip(steps, checked, strict=True):
            with naming(pipeline.path, step.key):
                files, given = hash_inputs(run, step.flow, resolved), dict(paths_read(step.flow, resolved))
                check_not_written(pipeline, chain(*files.values()))
                places = Places(pipeline.path.parent, [*chain(*given.values())])
                plan.steps.append(Planned(step, resolved, files, places, folder))
        if settings.locked:
            plan._check_lock()
        return plan

    @property
    def name(self) -> str:
        return self.settings.name or self.pipeline.path.stem

    @cached_property
    def last_runs(self) -> dict[str, LastRun | None]:
        return {step.key: recall_step(self.run.registry, self.name, step.key) for step in self.pipeline.steps}

    def meaning(self, reference: Reference) -> Version | None:
        """Return None while the step that it refers to has yet to run."""
        if reference.step is None:
            return self.registered[reference]
        if reference.step not in self.made:
            return None
        versions = [version for version in self.made[reference.step] if version.kind == reference.kind]
        if not versions:
            raise InputError(f'the step "{reference.step}" made no {reference.kind}. Refer to another.')
        return next((version for version in versions if version.name == reference.name), versions[0])

    def kept(self, planned: Planned) -> dict[str, Version | None]:
        """Return by kind/name the tokenizers that a step would keep or grow, with None for one that is not here."""
        registry, step = self.run.registry, planned.step
        names = {f"{kind}/{name}": name for kind, name in step.names if kind == TOKENIZER}
        if planned.on_rerun == "retrain":
            return {}
        if self.settings.locked:
            return {ref: stored_version(registry, ref, self.lock[step.key].makes.get(ref, "")) for ref in names}
        return {ref: kept_tokenizer(registry, name) for ref, name in names.items()}

    def differences(self, planned: Planned, then: StepState) -> Iterator[str]:
        """Say how what a step is given now differs from an earlier state."""
        step, fields = planned.step, type(planned.settings).model_fields
        if then.flow != step.flow:
            yield f"its flow was {then.flow}, and is now {step.flow}"
            return
        now = locked_settings(step.flow, planned.settings)
        for name in sorted(then.settings.keys() | now.keys()):
            default = fields[name].get_default(call_default_factory=True) if name in fields else None
            if then.settings.get(name) != now.get(name):
                old, new = (json.dumps(each.get(name, default), default=str) for each in (then.settings, now))
                yield f"{name} was {old}, and is now {new}"
        yield from (changed := list(self._changed_inputs(planned, then)))
        if not changed and then.reading != reading_hash(planned.settings, planned.files.values()):
            yield "its files have the same contents, but are read in another order or format"
        for each in step.references:
            if (version := self.meaning(each)) and then.uses.get(each.given, version.digest) != version.digest:
                yield f'"{each.given}" was {then.uses[each.given]}, and is now {version.digest} ({version.ref})'

    def _changed_inputs(self, planned: Planned, then: StepState) -> Iterator[str]:
        for name in sorted(then.inputs.keys() | planned.files.keys()):
            if name not in then.inputs or name not in planned.files:
                yield f"{name} is {'new' if name in planned.files else 'no longer set'}"
            elif content_hash(files := planned.files[name]) != then.inputs[name].sha256:
                last = self.last_runs[planned.step.key]
                recorded = list(filter(is_corpus, self.run.registry.inputs(last.run))) if last else []
                yield f"{name} differs ({describe_change(then.inputs[name], files, planned.places, recorded)})"

    def _choose(self, only: Sequence[str]) -> list[PipelineStep]:
        """Return the named steps, with those that they need and that have no usable result here."""
        keys, registry = [step.key for step in self.pipeline.steps], self.run.registry
        for key in only:
            if key not in keys:
                raise InputError(
                    f'{self.pipeline.path} has no step "{key}".{suggest(key, keys)} It has {", ".join(keys)}.'
                )
        chosen, needed = [], set(only)
        for step in reversed(self.pipeline.steps):
            if step.key not in needed:
                continue
            last = None if step.key in only else self.last_runs[step.key]
            versions = stored_versions(registry, last.state.makes) if last and _is_of(step, last.state) else None
            if versions and not any(was_refused(registry, version) for version in versions):
                self.made[step.key] = versions
            else:
                chosen.append(step)
                needed.update(each.step for each in step.references if each.step)
        return chosen[::-1]

    def _check(self, step: PipelineStep) -> tuple[FlowSettings, OwnFolder | None]:
        with naming(self.pipeline.path, step.key):
            settings = pin_commits(step.settings.resolved())
            for each in (each for each in step.references if each.step is None):
                try:
                    self.registered[each] = self.run.registry.get(each.given, each.kind)
                except UnknownRefError as error:
                    hint = suggest(each.given, [other.key for other in self.pipeline.steps if other is not step])
                    raise InputError(f"{error} No step has that key either.{hint}") from None
            if step.folder is None:
                return settings, None
            folder = OwnFolder(self.run.registry, step.folder, EXPORT if step.flow == "export" else TOKENIZER)
            folder.check()
            return settings, folder

    def _check_lock(self) -> None:
        keys = {step.key for step in self.pipeline.steps}
        found = [
            f"{key}: it is in the lock file, and no longer in the pipeline" for key in self.lock if key not in keys
        ]
        for planned in self.steps:
            key = planned.step.key
            reasons = self.differences(planned, self.lock[key]) if key in self.lock else ["it is not in the lock file"]
            found += (f"{key}: {reason}" for reason in chain(reasons, self._stale_uses(planned.step)))
        if found:
            raise CheckError(
                "\n  ".join([f"The pipeline differs from {self.pipeline.lock_path}:", *found])
                + "\nNothing was changed. Restore those, or run without --locked to accept them."
            )

    def _stale_uses(self, step: PipelineStep) -> Iterator[str]:
        """After --only, or a merge, one entry of the lock may build on what another no longer makes."""
        for each in step.references:
            if step.key in self.lock and each.step in self.lock and not self.meaning(each):
                used = self.lock[step.key].uses.get(each.given)
                if used and used not in self.lock[each.step].makes.values():
                    yield f'it was locked on another result of "{each.step}" than the lock file now has'


def _is_of(step: PipelineStep, state: StepState) -> bool:
    """The step may have been renamed since, or the state be that of another pipeline with the same file name."""
    return (state.flow, state.settings.get("name")) == (step.flow, getattr(step.settings, "name", None))
