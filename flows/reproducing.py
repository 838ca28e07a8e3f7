"""The `reproduce` flow: run a version's recorded flow again in an empty registry, and compare digests.

An empty registry has nothing to reuse and remembers no ETag. It gets only the versions that the run referred to.
"""

import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from tokenmill import progress
from tokenmill.compare.options import GateOptions
from tokenmill.corpus.corrections import corrected_in
from tokenmill.errors import InputError
from tokenmill.flows.base import recorded_flow
from tokenmill.flows.catalog import FLOWS
from tokenmill.flows.context import RunContext
from tokenmill.flows.pipeline.references import MAKES
from tokenmill.flows.recipes import check_settings
from tokenmill.flows.results import Difference, Divergence, ReproduceResult
from tokenmill.flows.server.trust import is_deployed
from tokenmill.flows.settings.base import FlowSettings, flag_of
from tokenmill.flows.settings.reproducing import ReproduceSettings
from tokenmill.flows.settings.upgrades import upgrade_settings
from tokenmill.flows.stages.replay import RemadeError, ReplayRecorder
from tokenmill.io.files import JsonObject
from tokenmill.io.hashing import artifact_digest, sha256_file
from tokenmill.io.locations import is_url
from tokenmill.json_records import to_json
from tokenmill.storage.lookups import erased_by, load_artifacts, step_results, used_versions
from tokenmill.storage.records import MODEL, Run, RunStep, Version
from tokenmill.storage.refs import UnknownRefError
from tokenmill.storage.registry import Registry
from tokenmill.storage.upkeep.aliases import REPRODUCE
from tokenmill.storage.upkeep.standing import Standing
from tokenmill.storage.upkeep.transfer import pack, receive
from tokenmill.tasks import legacy
from tokenmill.tasks.cleaning import FILTER_FILE, KeepFilter
from tokenmill.tasks.executor import Executor
from tokenmill.tasks.keys import parse_key
from tokenmill.tasks.steps import version_of

# Settings that say where to run, write outside the store, or move an alias. None shapes an artifact.
_NOT_REPEATED = {*FlowSettings.model_fields, *GateOptions.model_fields, "out", "output_dir", "html", "expect"}

# Settings that name the inputs, in the order in which --corpus looks for the one to replace.
_INPUTS = ("corpus", "episodes", "contributions", "teacher", "source")

_MOVED = "If the inputs have moved, point --corpus at them."


@recorded_flow("reproduce")
def reproduce(run: RunContext, settings: ReproduceSettings) -> ReproduceResult:
    """Make a version again from its recorded inputs and settings, with no reuse, and compare the digests."""
    version = run.registry.get(run.pins.get(settings.ref, settings.ref), gone=True)
    recorded = run.registry.run(version.run)
    if version.kind == MODEL:
        raise InputError(
            f"{version.ref} was trained outside tokenmill. Reproduce what `tokenmill lineage` lists for it."
        )
    if recorded.flow not in FLOWS:
        raise InputError(f'{version.ref} was made by "{recorded.flow}", a flow that this tokenmill does not have.')
    if not MAKES.get(recorded.flow):  # such a record could start another run, with a filter of its own choice
        raise InputError(f'The record of {version.ref} names "{recorded.flow}", which makes no version. Pull it again.')
    values, losses = upgrade_settings(recorded)
    packages, earlier = _changed_packages(recorded), run.registry.steps(recorded.id)

    with run.store.scratch() as home, Registry(home) as scratch:
        again, recorder, repeated = _prepare(run, version, recorded, values, scratch, settings.corpus)
        if getattr(repeated, "python_filter", None):
            again.recorded_filter = _stored_filter(run, version, earlier, settings.trust_filter)
        try:
            with suppress(RemadeError):
                FLOWS[recorded.flow].load_flow().body(again, repeated)
            recorder.settle()
        except InputError as error:
            known = [
                *_takedowns(run, version, again.executor),
                *losses,
                *_corrections(run, recorded, again.executor),
            ]
            raise InputError(" ".join([str(error), *(known or [_MOVED])])) from error
        finally:
            recorder.finish(None)
        steps = scratch.steps(recorder.id)
        made = [each for each in scratch.versions(kind=version.kind) if each.run == recorder.id]

    closest = max(made, key=lambda each: (each.digest == version.digest, each.name == version.name), default=None)
    passed = version.digest in {each.digest for each in made} | {step.digest for step in steps}
    touched = _takedowns(run, version, again.executor)
    run.warn(*touched if passed else ())
    result = ReproduceResult(
        ref=version.ref,
        digest=version.digest,
        reproduced=version.digest if passed else closest.digest if closest else None,
        passed=passed,
        inputs=recorder.differences,
        packages=packages,
        steps=len(steps),
        diverged=None if passed else _first_divergence(earlier, steps),
        corrections=[] if passed else [*touched, *losses, *_corrections(run, recorded, again.executor)],
    )
    detail = {"reproduced": result.reproduced, "step": result.diverged, "corrections": result.corrections}
    run.recorder.record_check(version.digest, REPRODUCE, passed, to_json(detail))
    return result if passed else replace(result, message=_explain(result, recorded, again.executor))


def _stored_filter(run: RunContext, version: Version, steps: Sequence[RunStep], trusted: bool) -> str:
    """Return the source that the run used, if the user has run it here or now says to."""
    digests = [step.digest for step in steps if step.digest and step.kind == KeepFilter.declaration.kind]
    stored = load_artifacts(run.registry, digests).values()
    paths = [run.store.file(file) for artifact in stored for file in artifact.files]
    if not paths or not paths[0].is_file() or artifact_digest({FILTER_FILE: sha256_file(paths[0])}) != digests[0]:
        raise InputError(f"The Python filter of {version.ref} is damaged or gone. Pull the version from a copy.")
    source = paths[0].read_bytes().decode(errors="replace")
    if not (run.executor.find(KeepFilter(source)) or (trusted and not is_deployed())):
        raise InputError(
            f"{version.ref} was made with a Python filter that has never run here, and that can do all that you can. "
            f"Read it in {paths[0]}, and then give --trust-filter on the command line."
        )
    return source


def _changed_packages(recorded: Run) -> dict[str, Difference]:
    changed = {}
    for name, then in recorded.packages.items():
        if (now := version_of(name)) != then:
            changed[name] = Difference(recorded=then, found=now)
            progress.notice(f"The package {name} was {then}, and is now {now or 'not installed'}.")
    return changed


def _corrections(run: RunContext, recorded: Run, executor: Executor) -> list[str]:
    """Name what has been corrected since in the steps that were repeated. A key with no version had the first."""
    keys = [parse_key(step.key) for step in run.registry.steps(recorded.id)]
    then, release = {key[0]: key[1] for key in keys if key}, recorded.packages.get("tokenmill")
    has_legacy_keys = None in keys
    found = [
        f'The step "{name}" has been corrected since: {correction}'
        for name, declaration in executor.declarations.items()
        for version, correction in declaration.corrections.items()
        if version > then.get(name, 1 if has_legacy_keys else version)
    ]
    had = {name for key in keys if key for name in key[2]} | corrected_in(release or "")
    found += [
        f"Reading has been corrected since: {text}"
        for name, text in executor.reader_corrections.items()
        if name not in had
    ]
    if has_legacy_keys and any(map(legacy.may_lack_conversations, step_results(run.registry, recorded.id))):
        found.append(f"Reading has been corrected since: {legacy.SKIPPED_CONVERSATIONS}")
    return [*found, f"To make the recorded bytes, install tokenmill {release}."] if found else []


def _takedowns(run: RunContext, version: Version, executor: Executor) -> list[str]:
    """Say how takedowns have touched the version, and where they made the repeated run differ from the recorded one."""
    then, numbers = run.registry.applied_takedowns(version.run), executor.standing.numbers
    lineage = run.registry.lineage(version.ref)
    named = {node.digest: ", ".join(node.refs) for node in (lineage.node, *lineage.ancestors) if node.refs}
    found = [f"Takedown {n} purged {named[digest]}." for digest, n in erased_by(run.registry, named).items()]
    found += [
        f"Takedown {numbers[digest]} has since ruled out {count:,} of the documents that it read."
        for digest, count in executor.encounters.documents.items()
        if digest not in {each.digest for each in then}
    ]
    return found + [
        f"Its run left out {each.documents:,} documents for a takedown of another registry, which this one lacks."
        for each in then
        if each.digest not in numbers
    ]


def _explain(result: ReproduceResult, recorded: Run, executor: Executor) -> str:
    differing = ["the inputs that differ"] * bool(result.inputs) + sorted(executor.libraries & result.packages.keys())
    if result.corrections:
        causes = [f"{result.ref} differs for a known reason.", *result.corrections]
    else:
        where = [f'The first step that diverged is "{result.diverged.step}".'] if result.diverged else []
        causes = [f"{result.ref} was not reproduced.", *where]
        causes += [] if differing else [_other_causes(recorded, executor)]
    return " ".join([*causes, f"Restore {', '.join(differing)}."] if differing else causes)


def _other_causes(recorded: Run, executor: Executor) -> str:
    if "unicodedata" in executor.libraries - recorded.packages.keys():  # release 0.1.0 recorded no Python
        return "These steps use Python's Unicode tables, whose version its run did not record. Try that run's Python."
    return "No input differs, nor any library that shapes these steps."


def _prepare(
    run: RunContext, version: Version, recorded: Run, values: JsonObject, scratch: Registry, moved: Sequence[str]
) -> tuple[RunContext, ReplayRecorder, FlowSettings]:
    """Start the repeated run in the empty registry."""
    model = FLOWS[recorded.flow].load_settings()
    values = {name: value for name, value in values.items() if name not in _NOT_REPEATED}
    settings = check_settings(model, _relocate(model, values, moved) if moved else values)
    pins = _bring_references(run, recorded, scratch)
    recorder = ReplayRecorder.start(scratch, recorded.flow, settings.model_dump(mode="json"), {})
    inputs = run.registry.inputs(recorded.id)
    recorder.expect(version, inputs)
    executor = Executor(recorder, run.executor.runner, _bring_takedowns(run, recorded, scratch))
    again = RunContext(scratch, recorder, executor, run.workers, trust_etags=False, pins=pins, select=recorder.select)
    again.downloads, again.recorded_inputs = run.downloads, inputs
    return again, recorder, settings


def _relocate(model: type[FlowSettings], values: JsonObject, places: Sequence[str]) -> JsonObject:
    """Point the main inputs at `places`. Another file that is gone, such as a benchmark, is sought there by name."""
    main = next((name for name in _INPUTS if values.get(name)), None)
    if main is None:
        raise InputError("This version was made from other versions alone, so it has no inputs for --corpus to name.")

    def found(path: Any) -> Any:
        if isinstance(path, list):
            return [found(each) for each in path]
        if not isinstance(path, str) or is_url(path) or Path(path).exists():
            return path
        name = Path(path).name
        nearby = (near for place in map(Path, places) for near in (place / name, place.parent / name))
        return next((str(near) for near in nearby if near.exists()), path)

    paths = {name for name, field in model.model_fields.items() if flag_of(field).path}
    relocated = {name: found(value) if name in paths else value for name, value in values.items()}
    relocated.pop("revision", None)  # it would mark the new place as a hub id
    return relocated | {main: list(places) if isinstance(values[main], list) else places[0]}


def _bring_references(run: RunContext, recorded: Run, scratch: Registry) -> dict[str, str]:
    """Copy over the versions that the run used, and return what each of its references meant then."""
    pins, available = {}, []
    for link in used_versions(run.registry, recorded.id):
        pins[link.given] = link.digest
        for ref in (link.ref, link.digest):  # its own version may be gone, and another have the same content
            with suppress(UnknownRefError):
                if run.registry.get(ref, link.kind).digest == link.digest:
                    pins[link.given] = run.recorder.use(ref, link.kind).ref
                    available.append(pins[link.given])
                    break
        else:
            progress.notice(f"{link.ref}, which the run used, is no longer in the registry.")
    if available:
        receive(scratch, pack(run.registry, available))
    return pins


def _bring_takedowns(run: RunContext, recorded: Run, scratch: Registry) -> Standing:
    """Copy over the lists of those that stand, and of those that applied to the run and have been lifted since."""
    standing = Standing.of(run.registry, also={each.digest for each in run.registry.applied_takedowns(recorded.id)})
    with scratch.store.scratch() as folder:
        for file in (file for listing in standing.lists for file in listing.files):
            shutil.copyfile(run.store.file(file), folder / file.sha256)
        scratch.store.put(folder)
    return replace(standing, registry=scratch)


def _first_divergence(recorded: Sequence[RunStep], repeated: Sequence[RunStep]) -> Divergence | None:
    """Steps finish in any order, and the name of one that reads files changes with them, so compare by digest.

    A run that reused a sample has no record of fetching its passages, so there those steps cannot be compared.
    """
    digests, by_name = {step.digest for step in recorded}, {step.name: step for step in recorded}
    new = [step for step in repeated if step.digest and step.digest not in digests]
    declared = {step.key.partition(".")[0] for step in recorded}
    step = next((step for step in new if step.key.partition(".")[0] in declared), new[0] if new else None)
    if step is None or step.digest is None:
        return None
    before = by_name[step.name].digest if step.name in by_name else None
    return Divergence(step=step.name, kind=step.kind, recorded=before, reproduced=step.digest)
