"""The paths that a pipeline's steps read."""

import glob
import os
import re
from collections.abc import Iterator, Sequence

from tokenmill.errors import InputError
from tokenmill.flows.pipeline.file import PATH_OR_NAME, Pipeline, PipelineStep, naming
from tokenmill.flows.settings.base import FlowSettings, flag_of
from tokenmill.io.locations import is_url

_NOT_READ = ("home", "out", "output_dir", "html")
_DOMAIN = re.compile(r"^[\w.-]+=")  # a path is absolute by now, so this is no part of it


def paths_read(flow: str, settings: FlowSettings) -> Iterator[tuple[str, list[str]]]:
    """Yield each setting that names inputs, with its paths, patterns or URLs."""
    for name, field in type(settings).model_fields.items():
        value = getattr(settings, name)
        is_path = value.startswith("/") if name == PATH_OR_NAME.get(flow) else flag_of(field).path
        if value and is_path and name not in _NOT_READ and not isinstance(value, dict):  # `sources`, once read
            value = value.rpartition(":")[0] if name == "python_filter" else value
            yield name, [value] if isinstance(value, str) else list(value)


def check_paths(pipeline: Pipeline, steps: Sequence[PipelineStep]) -> None:
    """Refuse at once all the local inputs that are missing, and one into which the pipeline itself would write."""
    missing = []
    for step in steps:
        local = [(name, path) for name, values in paths_read(step.flow, step.settings) for path in _local(values)]
        for name, path in local:
            if not (os.path.lexists(path) or any(glob.iglob(path, recursive=True))):  # noqa: PTH207
                missing.append(f"{pipeline.path}, [steps.{step.key}]: {name} names {path}, where there is nothing.")
            for other in pipeline.steps:
                if other.folder and other.folder.is_relative_to(os.path.realpath(path)):
                    with naming(pipeline.path, other.key):
                        raise InputError(f'{other.folder} is part of what "{step.key}" reads. Name another folder.')
    if missing:
        raise InputError("\n".join([*missing, "Paths start at the pipeline's folder."]))


def _local(values: Sequence[str]) -> list[str]:
    return [path for value in values if not is_url(path := _DOMAIN.sub("", value))]
