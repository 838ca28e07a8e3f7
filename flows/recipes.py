"""From what a person wrote, as flags or in a recipe file, to checked settings."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from tokenmill.errors import InputError, suggest
from tokenmill.flows.catalog import FLOWS
from tokenmill.flows.settings.base import HomeSettings, anchor_paths, flag_of, items_of, key_of
from tokenmill.io.files import read_toml

S = TypeVar("S", bound=HomeSettings)

MAX_RECIPE_BYTES = 16_000_000

_FLAG_OR_QUOTATION = re.compile(r'"[^"]*"|`[^`]*`|(?<![^\s(])--([a-z][a-z0-9-]*)')


@dataclass(frozen=True)
class Recipe:
    """`values` are keyed by field name, with absolute paths. `schedule` is as written."""

    flow: str
    values: dict[str, Any]
    schedule: Any


def read_recipe(path: Path, flow: str | None = None) -> Recipe:
    """Read a recipe for `flow`, or else for the flow that it names, which is "build" by default."""
    table = read_toml(path, "recipe", MAX_RECIPE_BYTES)
    if "steps" in table:
        raise InputError(f"{path} is a pipeline, not a recipe. Run it with `tokenmill run`.")
    named, schedule = table.pop("flow", None), table.pop("schedule", None)
    if named is not None and (not isinstance(named, str) or named not in FLOWS):
        raise InputError(f'{path}: there is no flow "{named}".{suggest(str(named), FLOWS)}')
    if flow and named and named != flow:
        raise InputError(f'{path} is a recipe for "{named}". Run `tokenmill {named} --config` with it.')
    flow = flow or named or "build"
    try:
        values = read_values(FLOWS[flow].load_settings(), table, path, flow, ["schedule", "flow"])
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    if schedule is not None and flow == "build":
        values.setdefault("on_rerun", "keep")  # retraining would change nearly every id, each night
    return Recipe(flow, values, schedule)


def keys_of(model: type[HomeSettings]) -> dict[str, str]:
    """Return each field's name by its key in a file, which may also be written with hyphens."""
    return {key_of(name, field).replace("-", "_"): name for name, field in model.model_fields.items()}


def read_values(
    model: type[HomeSettings], table: Mapping[str, Any], path: Path, flow: str, other_keys: Sequence[str] = ()
) -> dict[str, Any]:
    """Return a table of the file at `path` by field name, with absolute paths."""
    names, values = keys_of(model), {}
    for key, value in table.items():
        name = names.get(key.replace("-", "_"))
        if name is None:
            raise InputError(f'"{key}" is not a setting of {flow}.{suggest(key, [*names, *other_keys])}')
        if name in values:
            raise InputError(f'"{key}" is set twice. Keep one.')
        field = model.model_fields[name]
        as_one = field.annotation in (list[str], tuple[str, ...]) and isinstance(value, str)
        values[name] = items_of(field, value, path.parent) if as_one else value
    return anchor_paths(model, values, path.absolute().parent)


def check_settings(
    model: type[S], values: Mapping[str, Any], source: Path | None = None, *, flags: Collection[str] | None = None
) -> S:
    """Build settings, or name each wrong one as it was written. `source` is the recipe that some of them came from.

    With `flags`, only those fields were given on a command line, and the rest are named by their keys in a file.
    """
    keys = {key: name for key, name in keys_of(model).items() if flags is not None and name not in flags}
    try:
        return model.model_validate(values)
    except ValidationError as error:
        lines = [_as_keys(_explain(model, problem, keys.values()), keys) for problem in error.errors(include_url=False)]
        raise InputError((f"With {source}: " if source else "") + "\n".join(dict.fromkeys(lines))) from None


def _as_keys(message: str, keys: Collection[str]) -> str:
    """Write the flags of these keys as a file does. What the message quotes stays as it is."""

    def written(match: re.Match[str]) -> str:
        key = (match[1] or "").replace("-", "_")
        if key in keys:
            return key
        return f"{key[3:]} = false" if key.startswith("no_") and key[3:] in keys else match[0]

    return _FLAG_OR_QUOTATION.sub(written, message)


def _explain(model: type[HomeSettings], problem: Mapping[str, Any], in_file: Collection[str]) -> str:
    message = str(problem["msg"]).removeprefix("Value error, ").rstrip(".") + "."
    if not problem["loc"] or (name := problem["loc"][0]) not in model.model_fields:
        return message
    field = model.model_fields[name]
    label = name.upper() if flag_of(field).positional and name not in in_file else f"--{key_of(name, field)}"
    if problem["type"] == "missing":
        return f"{label} is required. {field.description or ''}".strip()
    return f"{label}: {message}"
