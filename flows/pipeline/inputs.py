"""The files that a pipeline's step reads, and a summary of them that stays small however many there are."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TypeVar

from tokenmill.corpus.discover import single_file
from tokenmill.corpus.inputs import InputFile
from tokenmill.corpus.options import SourceOptions
from tokenmill.corpus.passed_over import name_some
from tokenmill.corpus.scan import scan_file
from tokenmill.flows.context import RunContext
from tokenmill.flows.pipeline.file import PATH_OR_NAME
from tokenmill.flows.pipeline.paths import paths_read
from tokenmill.flows.settings.base import FlowSettings, cut
from tokenmill.flows.stages.reading import hash_corpus
from tokenmill.io.hashing import fingerprint
from tokenmill.json_records import JsonRecord
from tokenmill.storage.records import ReadFile

F = TypeVar("F", bound=ReadFile)

MAX_PARTS = 100


class Inputs(JsonRecord):
    """`sha256` covers the files' contents and domains, and not their names.

    `parts` serves to say what differs. It has each file's hash, or if they are too many one for each folder.
    """

    files: int
    bytes: int
    sha256: str
    parts: dict[str, str]


def hash_inputs(run: RunContext, flow: str, settings: FlowSettings) -> dict[str, list[InputFile]]:
    """Return each setting's files. A corpus is listed as its flow will list it, which then finds the work done."""
    return {name: _hash(run, flow, settings, name, values) for name, values in paths_read(flow, settings)}


def _hash(run: RunContext, flow: str, settings: FlowSettings, name: str, values: list[str]) -> list[InputFile]:
    if name == "episodes":
        from tokenmill.actions.episodes import SUFFIXES

        return hash_corpus(run, values, suffixes=SUFFIXES).files
    if name in ("corpus", "on") and isinstance(settings, SourceOptions):
        return hash_corpus(run, values, cut(settings, SourceOptions)).files
    if name in ("corpus", "decontaminate", "old_text", "new_text"):
        return hash_corpus(run, values).files
    if name == PATH_OR_NAME.get(flow):
        values = list(map(str, _files_at(Path(values[0]), flow)))
    return [scan_file(single_file(value, "")) for value in values]


def _files_at(path: Path, flow: str) -> list[Path]:
    from tokenmill.kinds import D2, kind_at
    from tokenmill.tokenizer.formats.sources import source_files

    if flow == "import" and kind_at(path) is not D2:
        return source_files(path)
    return [path] if path.is_file() else sorted(file for file in path.glob("[!.]*") if file.is_file())


def summarize_inputs(files: Sequence[ReadFile], folder: Path) -> Inputs:
    """Name the files from `folder` on, as deep as `MAX_PARTS` allows."""
    named, parts = _named(files, folder), {"./": content_hash(files)}
    if len(files) <= MAX_PARTS:
        parts = _parts(named, None)
    else:
        for depth in range(1, max(name.count("/") for name in named) + 1):
            if len({_part_of(name, depth) for name in named}) > MAX_PARTS:
                break
            parts = _parts(named, depth)
    return Inputs(files=len(files), bytes=sum(file.size for file in files), sha256=content_hash(files), parts=parts)


def content_hash(files: Iterable[ReadFile]) -> str:
    return fingerprint(sorted(file.sha256 + file.domain for file in files))


def describe_change(then: Inputs, now: Sequence[ReadFile], folder: Path, recorded: Sequence[ReadFile]) -> str:
    """Name the files, or the folders, that differ. If `then` sums up the `recorded` files, they give the names."""
    before, depth = then.parts, _depth(then)
    if depth is not None and content_hash(recorded) == then.sha256:
        before, depth = _parts(_named(recorded, folder), None), None
    after = _parts(_named(now, folder), depth)
    changes = {
        "changed": [name for name in after if before.get(name, after[name]) != after[name]],
        "new": [name for name in after if name not in before],
        "gone": [name for name in before if name not in after],
    }
    listed = [f"{change}: {name_some(sorted(names))}" for change, names in changes.items() if names]
    counts = [f"{len(now):,} files where there were {then.files:,}"] if len(now) != then.files else []
    return "; ".join(listed + counts) or "the same files have other domains"


def among(inputs: Inputs, files: Sequence[InputFile], folder: Path) -> list[InputFile]:
    """Pick out of a corpus that has grown the files that it had, as far as a summary can tell."""
    hashes, depth = set(inputs.parts.values()), _depth(inputs)
    named = _named(files, folder).items()
    return [file for name, file in named if file.sha256 in hashes or (depth and _part_of(name, depth) in inputs.parts)]


def _named(files: Iterable[F], folder: Path) -> dict[str, F]:
    """A file that shares no folder with the pipeline keeps its whole path, which is then the same on each machine."""
    inside, near = f"{folder}/", "".join(folder.parts[:2]) + "/"

    def name(location: str) -> str:
        if location.startswith(inside):
            return location.removeprefix(inside)
        return os.path.relpath(location, folder) if location.startswith(near) else location

    return {name(file.location): file for file in files}


def _part_of(name: str, depth: int | None) -> str:
    """Return the file's folder at this depth, or its own name if it lies no deeper."""
    if depth is None or name.count("/") < depth:
        return name
    return "/".join(name.split("/")[:depth] or ["."]) + "/"


def _depth(inputs: Inputs) -> int | None:
    return next((0 if name == "./" else name.count("/") for name in inputs.parts if name.endswith("/")), None)


def _parts(named: dict[str, F], depth: int | None) -> dict[str, str]:
    groups = defaultdict(list)
    for name, file in named.items():
        groups[_part_of(name, depth)].append(file)
    return {name: content_hash(files) if name.endswith("/") else files[0].sha256 for name, files in groups.items()}
