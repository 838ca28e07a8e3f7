"""All that a pipeline finds out before its first step: which steps run, on what, and how that differs from before."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from tokenmill.corpus.inputs import InputFile
from tokenmill.errors import CheckError, InputError, suggest
from tokenmill.flows.context import RunContext
from tokenmill.flows.pipeline.file import Pipeline, PipelineStep, naming, read_pipeline
from tokenmill.flows.pipeline.inputs import content_hash, describe_change, hash_inputs, summarize_inputs
from tokenmill.flows.pipeline.lock import StepState, locked_settings, read_lock
from tokenmill.flows.pipeline.memory import LastRun, recall_step, stored_versions
from tokenmill.flows.pipeline.paths import check_paths
from tokenmill.flows.pipeline.references import EXPORT, TOKENIZER, Reference
from tokenmill.flows.settings.base import FlowSettings
from tokenmill.flows.settings.running import PipelineSettings
from tokenmill.flows.stages.reading import Scans
from tokenmill.flows.stages.remote import pin_commits
from tokenmill.flows.stages.reruns import was_refused
from tokenmill.storage.records import Version, is_corpus
from tokenmill.storage.refs import UnknownRefError
from tokenmill.storage.upkeep.folders import OwnFolder


@dataclass(frozen=True)
class Planned:
    """A step that is to run, with its resolved settings and its files by setting."""

    step: PipelineStep
    settings: FlowSettings
    files: dict[str, list[InputFile]]
    folder: OwnFolder | None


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
                plan.steps.append(Planned(step, resolved, hash_inputs(run, step.flow, resolved), folder))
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

    def state(self, planned: Planned) -> StepState:
        """Describe a step that has run."""
        step, folder = planned.step, self.pipeline.path.parent
        made, trained_on = self.made[step.key], None
        if "corpus" in planned.files and (tokenizers := [version for version in made if version.kind == TOKENIZER]):
            corpus = list(filter(is_corpus, self.run.registry.inputs(tokenizers[0].run)))
            is_kept = getattr(planned.settings, "on_rerun", "retrain") != "retrain"
            if is_kept and content_hash(corpus) != content_hash(planned.files["corpus"]):
                trained_on = summarize_inputs(corpus, folder)
        return StepState(
            flow=step.flow,
            settings=locked_settings(step.flow, planned.settings),
            inputs={name: summarize_inputs(files, folder) for name, files in planned.files.items()},
            uses={each.given: version.digest for each in step.references if (version := self.meaning(each))},
            makes=digests_of(made),
            trained_on=trained_on,
        )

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
        for name in sorted(then.inputs.keys() | planned.files.keys()):
            if name not in then.inputs or name not in planned.files:
                yield f"{name} is {'new' if name in planned.files else 'no longer set'}"
            elif content_hash(files := planned.files[name]) != then.inputs[name].sha256:
                last = self.last_runs[step.key]
                recorded = list(filter(is_corpus, self.run.registry.inputs(last.run))) if last else []
                change = describe_change(then.inputs[name], files, self.pipeline.path.parent, recorded)
                yield f"{name} differs ({change})"
        for each in step.references:
            if (version := self.meaning(each)) and then.uses.get(each.given, version.digest) != version.digest:
                yield f'"{each.given}" was {then.uses[each.given]}, and is now {version.digest} ({version.ref})'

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
            versions = stored_versions(registry, last.state.makes) if last else None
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
            found += (f"{key}: {reason}" for reason in reasons)
        if found:
            raise CheckError(
                "\n  ".join([f"The pipeline differs from {self.pipeline.lock_path}:", *found])
                + "\nNothing was changed. Restore those, or run without --locked to accept them."
            )


def digests_of(versions: Sequence[Version]) -> dict[str, str]:
    return {f"{version.kind}/{version.name}": version.digest for version in versions}
