"""Reading a pipeline's file, and checking all of it that can be checked without a registry."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import permutations
from pathlib import Path
from typing import Any

from tokenmill.errors import InputError, TokenmillError, suggest
from tokenmill.flows.catalog import FLOWS
from tokenmill.flows.pipeline.references import EXPORT, MAKES, Reference, bind, in_order, names_made, references_of
from tokenmill.flows.recipes import MAX_RECIPE_BYTES, check_settings, keys_of, read_values
from tokenmill.flows.settings.base import FlowSettings
from tokenmill.io.files import expand_home, read_toml
from tokenmill.storage.records import Version
from tokenmill.storage.refs import check_alias, check_name

MAX_STEPS = 200

FOLDER_SETTINGS = {"export": "out", "train": "output_dir", "build": "output_dir"}
"""The setting of each flow that names a folder, which a pipeline fills only once it has passed."""

PATH_OR_NAME = {"import": "source", "distill": "teacher", "verify": "dataset"}
"""The setting of each flow that is a path only if something is there, and otherwise a hub id or a reference."""

_OWN_KEYS = ("steps", "schedule", "promote")


@dataclass(frozen=True)
class PipelineStep:
    """`settings` lack the `folder`. `names` has the kind and the name of each version that it registers."""

    key: str
    flow: str
    settings: FlowSettings
    alias: str | None
    folder: Path | None
    names: list[tuple[str, str]]
    references: list[Reference]

    def owns(self, version: Version) -> bool:
        """Tell whether a result is the step's own, unlike the parent of a `grow` that learned nothing."""
        return version.kind == EXPORT or (version.kind, version.name) in self.names


@dataclass(frozen=True)
class Pipeline:
    """`steps` are in the order in which they run. `schedule` is as written."""

    path: Path
    place: FlowSettings
    steps: list[PipelineStep]
    schedule: Any

    @property
    def lock_path(self) -> Path:
        return self.path.with_suffix(".lock")

    @property
    def python_filters(self) -> list[str]:
        return [setting for step in self.steps if (setting := getattr(step.settings, "python_filter", None))]


@contextmanager
def naming(path: Path, key: str | None = None) -> Iterator[None]:
    """Put the file, and any step, in front of an error's message."""
    try:
        yield
    except TokenmillError as error:
        error.args = (f"{path}, [steps.{key}]: {error}" if key else f"{path}: {error}",)
        raise


def is_pipeline(path: Path) -> bool:
    return "steps" in read_toml(path, "recipe or pipeline", MAX_RECIPE_BYTES)


def read_pipeline(path: Path) -> Pipeline:
    path = path.absolute()
    table = read_toml(path, "pipeline", MAX_RECIPE_BYTES)
    with naming(path):
        tables, alias = _step_tables(table), table.get("promote")
        if alias is not None and not (isinstance(alias, str) and check_alias(alias)):
            raise InputError('promote takes the name of an alias, as in promote = "prod".')
        shared = {key.replace("-", "_"): value for key, value in table.items() if key not in _OWN_KEYS}
        given = {key: shared.pop(key) for key in FlowSettings.model_fields if key in shared}
        place = check_settings(FlowSettings, read_values(FlowSettings, given, path, "a pipeline"), flags=())
    flows = {key: _flow_of(path, key, own) for key, own in tables.items()}
    with naming(path):
        _check_shared(shared, flows)

    steps, problems = {}, []
    for key, own in tables.items():
        try:
            with naming(path, key):
                steps[key] = _read_step(path, key, flows[key], own, shared, alias)
        except InputError as error:
            problems.append(str(error))
    if problems:
        raise InputError("\n".join(problems))

    made = {key: step.names for key, step in steps.items()}
    for key, step in sorted(steps.items(), key=lambda item: item[1].flow != "export"):
        with naming(path, key):
            references = [bind(each, key, made) for each in step.references]
        if step.flow == "export" and references[0].name:  # it is named after the version, and not the step's key
            made[key] = names_made(step.flow, step.settings.model_copy(update={"ref": references[0].name}))
        steps[key] = replace(step, references=references, names=made[key])
    with naming(path):
        order = in_order({key: step.references for key, step in steps.items()})
        _check_apart(list(steps.values()))
    return Pipeline(path, place, [steps[key] for key in order], table.get("schedule"))


def _step_tables(table: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    tables = table.get("steps")
    if not (isinstance(tables, dict) and tables and all(isinstance(own, dict) for own in tables.values())):
        raise InputError(
            'a pipeline has a table for each step, such as [steps.web] with flow = "shard". '
            "A recipe for one flow goes to that flow's --config."
        )
    if len(tables) > MAX_STEPS:
        raise InputError(f"a pipeline may have {MAX_STEPS} steps at most. Divide it.")
    for key in tables:
        check_name(key, "key of a step")
    return tables


def _flow_of(path: Path, key: str, own: Mapping[str, Any]) -> str:
    flow = own.get("flow")
    if isinstance(flow, str) and flow in MAKES:
        return flow
    problem = "it names no flow." if flow is None else f'"{flow}" is no flow for a step.{suggest(str(flow), MAKES)}'
    with naming(path, key):
        raise InputError(f"{problem} Set flow to one of: {', '.join(sorted(MAKES))}.")


def _check_shared(shared: Mapping[str, Any], flows: Mapping[str, str]) -> None:
    known = {key for flow in set(flows.values()) for key in keys_of(FLOWS[flow].load_settings())}
    for key in shared:
        if key in ("name", "flow"):
            raise InputError(f'"{key}" cannot be shared. Write it in a step.')
        if key not in known:
            raise InputError(f'"{key}" is not a setting of any step.{suggest(key, [*known, *_OWN_KEYS])}')


def _read_step(
    path: Path, key: str, flow: str, own: Mapping[str, Any], shared: Mapping[str, Any], alias: str | None
) -> PipelineStep:
    model = FLOWS[flow].load_settings()
    if misplaced := [name for name in own if name in ("schedule", *FlowSettings.model_fields)]:
        raise InputError(f'"{misplaced[0]}" holds for the whole pipeline. Write it at the top, above the first step.')
    written = read_values(model, {name: value for name, value in own.items() if name != "flow"}, path, flow)
    inherited = read_values(model, {name: shared[name] for name in keys_of(model) if name in shared}, path, flow)
    if flow == "export" and not (inherited | written).get("shuffle"):
        inherited.pop("seed", None)  # which it would refuse as idle
    defaults = {"name": key, "on_rerun": "keep", "promote": alias}
    values = {name: value for name, value in defaults.items() if name in model.model_fields} | inherited | written
    if (name := PATH_OR_NAME.get(flow)) and isinstance(value := values.get(name), str):
        beside = path.parent / expand_home(value)
        is_there = (beside / "manifest.json").is_file() or beside.is_file() if flow == "verify" else beside.exists()
        values[name] = str(beside) if is_there or value.startswith(".") else value
    settings = check_settings(model, values, flags=())
    folder = getattr(settings, FOLDER_SETTINGS[flow]) if flow in FOLDER_SETTINGS else None
    return PipelineStep(
        key=key,
        flow=flow,
        settings=settings.model_copy(update={FOLDER_SETTINGS[flow]: None}) if folder else settings,
        alias=getattr(settings, "promote", alias),
        folder=Path(folder).resolve() if folder else None,
        names=names_made(flow, settings),
        references=list(references_of(flow, settings)),
    )


def _check_apart(steps: list[PipelineStep]) -> None:
    """Two steps with one name, or one folder, would replace each other's result on every run."""
    for one, other in permutations(steps, 2):
        both = f'the steps "{one.key}" and "{other.key}"'
        if names := sorted({*one.names} & {*other.names}):
            raise InputError(f"{both} would both register {'/'.join(names[0])}. Give one another name, or drop it.")
        if one.folder and other.folder and other.folder.is_relative_to(one.folder):
            raise InputError(f"{both} would both write into {one.folder}. Give each a folder of its own.")
