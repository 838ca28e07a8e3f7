"""The `reproduce` flow: run a version's recorded flow again in an empty registry, and compare digests.

An empty registry has nothing to reuse and remembers no ETag. It gets only the versions that the run referred to.
"""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from tokenmill import progress
from tokenmill.errors import InputError
from tokenmill.flows.base import Result, recorded_flow
from tokenmill.flows.catalog import FLOWS
from tokenmill.flows.recipes import check_settings
from tokenmill.flows.settings.base import FlowSettings, flag_of
from tokenmill.flows.settings.reproducing import ReproduceSettings
from tokenmill.io.locations import is_url
from tokenmill.storage import records
from tokenmill.storage.lookups import used_versions
from tokenmill.storage.refs import UnknownRefError
from tokenmill.storage.registry import Registry
from tokenmill.storage.upkeep.aliases import REPRODUCE
from tokenmill.storage.upkeep.transfer import pack, receive
from tokenmill.tasks.replay import RemadeError, ReplayRecorder
from tokenmill.tasks.run import Run
from tokenmill.tasks.steps import package_version

# Settings that say where to run, write outside the store, or move an alias. None shapes an artifact.
_NOT_REPEATED = {*FlowSettings.model_fields, "out", "output_dir", "html", "promote", "max_regression", "expect"}

# Settings that name the inputs, in the order in which --corpus looks for the one to replace.
_INPUTS = ("corpus", "episodes", "contributions", "teacher", "source")


@recorded_flow("reproduce")
def reproduce(run: Run, settings: ReproduceSettings) -> Result:
    """Make a version again from its recorded inputs and settings, with no reuse, and compare the digests."""
    version = run.registry.get(settings.ref, gone=True)
    recorded = run.registry.run(version.run)
    if recorded.flow not in FLOWS:
        raise InputError(f'{version.ref} was made by "{recorded.flow}", a flow that this tokenmill does not have.')
    packages = _changed_packages(recorded)
    with run.store.scratch() as home, Registry(home) as scratch:
        recorder = _repeat(run, version, recorded, scratch, settings.corpus)
        steps, made = scratch.steps(recorder.id), scratch.versions(kind=version.kind)
    made = [each for each in made if each.run == recorder.id]
    closest = max(made, key=lambda each: (each.digest == version.digest, each.name == version.name), default=None)
    digest = closest.digest if closest else None
    passed = digest == version.digest or version.digest in {step.digest for step in steps}
    diverged = None if passed else _first_divergence(run.registry.steps(recorded.id), steps)
    result = {
        "ref": version.ref,
        "digest": version.digest,
        "reproduced": version.digest if passed else digest,
        "passed": passed,
        "inputs": recorder.differences,
        "packages": packages,
        "steps": len(steps),
        "diverged": diverged,
    }
    run.recorder.record_check(version.digest, REPRODUCE, passed, {"reproduced": result["reproduced"], "step": diverged})
    if not passed:
        where = f' The first step that diverged is "{diverged["step"]}".' if diverged else ""
        differing = recorder.differences or packages
        remedy = "Restore the inputs and packages that differ." if differing else "No input or package differs."
        result["message"] = f"{version.ref} was not reproduced.{where} {remedy}"
    return result


def _changed_packages(recorded: records.Run) -> dict[str, dict[str, str | None]]:
    changed = {}
    for name, then in recorded.packages.items():
        if (now := package_version(name)) != then:
            changed[name] = {"recorded": then, "found": now}
            progress.notice(f"The package {name} was {then}, and is now {now or 'not installed'}.")
    return changed


def _repeat(
    run: Run, version: records.Version, recorded: records.Run, scratch: Registry, moved: Sequence[str]
) -> ReplayRecorder:
    entry = FLOWS[recorded.flow]
    model = entry.load_settings()
    values = {name: value for name, value in recorded.settings.items() if name not in _NOT_REPEATED}
    settings = check_settings(model, _relocate(model, values, moved) if moved else values)
    pins = _bring_references(run, recorded, scratch)
    recorder = ReplayRecorder.start(
        scratch, recorded.flow, settings.model_dump(mode="json"), recorded.packages, settings_version=2
    )
    recorder.expect(version, run.registry.inputs(recorded.id))
    repeated = Run(scratch, recorder, run.runner, run.workers, trust_etags=False, pins=pins, select=recorder.select)
    try:
        with suppress(RemadeError):
            entry.load_flow().body(repeated, settings)
        recorder.settle()
    except InputError as error:
        raise InputError(f"{error} If the inputs have moved, point --corpus at them.") from error
    finally:
        recorder.finish(None)
    return recorder


def _relocate(model: type[FlowSettings], values: dict[str, Any], places: Sequence[str]) -> dict[str, Any]:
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


def _bring_references(run: Run, recorded: records.Run, scratch: Registry) -> dict[str, str]:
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


def _first_divergence(
    recorded: Sequence[records.RunStep], repeated: Sequence[records.RunStep]
) -> dict[str, Any] | None:
    """Steps finish in any order, and the name of one that reads files changes with them, so compare by digest."""
    digests, by_name = {step.digest for step in recorded}, {step.name: step for step in recorded}
    step = next((step for step in repeated if step.digest and step.digest not in digests), None)
    if step is None:
        return None
    before = by_name.get(step.name)
    return {"step": step.name, "kind": step.kind, "recorded": before and before.digest, "reproduced": step.digest}
