"""The paths that a pipeline's steps read, and their names in the lock file."""

import glob
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from tokenmill.corpus.found import fixed_part
from tokenmill.corpus.inputs import InputFile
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


def check_not_written(pipeline: Pipeline, files: Iterable[InputFile]) -> None:
    """Refuse files from a folder that the pipeline replaces. They are the last run's, and a pattern may match them."""
    folders = tuple(f"{step.folder}/" for step in pipeline.steps if step.folder)
    if own := next((file for file in files if file.address.startswith(folders)), None):
        raise InputError(f"it would read {own.location}, which this pipeline itself writes. Name another folder.")


class Places:
    """Names a step's files alike on every machine, wherever the pipeline's folder lies and its links lead.

    Outside that folder, only the last name of the path that the step was given is kept, after ".../".
    """

    def __init__(self, folder: Path, values: Sequence[str] = ()) -> None:
        self._labels = {os.path.realpath(folder): ""}
        for top in (Path(fixed_part(path)) for path in _local(values)):
            label = top.relative_to(folder).as_posix() if top.is_relative_to(folder) else f".../{top.name}"
            self._labels.setdefault(os.path.realpath(top), label)

    def name(self, location: str) -> str:
        if is_url(location):
            return location
        above = location
        while above and above not in self._labels:
            above = above.rpartition("/")[0]
        if not above:
            return f".../{location.rpartition('/')[2]}"
        return (self._labels[above] + location.removeprefix(above)).lstrip("/")


def _local(values: Sequence[str]) -> list[str]:
    return [path for value in values if not is_url(path := _DOMAIN.sub("", value))]
