"""The files that a pipeline's step reads, and a summary of them that stays small however many there are."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from operator import attrgetter
from pathlib import Path
from typing import TypeVar

from tokenmill.corpus.discover import single_file
from tokenmill.corpus.inputs import InputFile
from tokenmill.corpus.options import SourceOptions
from tokenmill.corpus.passed_over import name_some
from tokenmill.corpus.scan import scan_file
from tokenmill.flows.context import RunContext
from tokenmill.flows.pipeline.file import PATH_OR_NAME
from tokenmill.flows.pipeline.paths import Places, paths_read
from tokenmill.flows.settings.base import FlowSettings, cut, flag_of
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
    limit = flag_of(type(settings).model_fields[name]).limit
    return [scan_file(single_file(value, "", limit)) for value in values]


def _files_at(path: Path, flow: str) -> list[Path]:
    from tokenmill.kinds import D2, kind_at
    from tokenmill.tokenizer.formats.sources import source_files

    if flow == "import" and kind_at(path) is not D2:
        return source_files(path)
    return [path] if path.is_file() else sorted(file for file in path.glob("[!.]*") if file.is_file())


def summarize_inputs(files: Sequence[ReadFile], places: Places) -> Inputs:
    """Name the files as deep as `MAX_PARTS` allows."""
    named, parts = _named(files, places), {"./": content_hash(files)}
    if len(files) <= MAX_PARTS:
        parts = _parts(named, None)
    else:
        for depth in range(1, max(name.count("/") for name, _ in named) + 1):
            if len({_part_of(name, depth) for name, _ in named}) > MAX_PARTS:
                break
            parts = _parts(named, depth)
    return Inputs(files=len(files), bytes=sum(file.size for file in files), sha256=content_hash(files), parts=parts)


def content_hash(files: Iterable[ReadFile]) -> str:
    return fingerprint(sorted(file.sha256 + file.domain for file in files))


def reading_hash(settings: FlowSettings, files: Iterable[Sequence[InputFile]]) -> str:
    """Hash what the files' names decide: their formats, and with `expect_appends` each domain's order."""
    in_order = getattr(settings, "expect_appends", False)
    arranged = (sorted(own, key=attrgetter("domain") if in_order else InputFile.identity) for own in files)
    return fingerprint([file.sha256 + file.read_as for own in arranged for file in own])


def describe_change(then: Inputs, now: Sequence[ReadFile], places: Places, recorded: Sequence[ReadFile]) -> str:
    """Name the files, or the folders, that differ. If `then` sums up the `recorded` files, they give the names."""
    before, depth = then.parts, _depth(then)
    if depth is not None and _parts(named := _named(recorded, places), depth) == then.parts:
        before, depth = _parts(named, None), None
    after = _parts(_named(now, places), depth)
    changes = {
        "changed": [name for name in after if before.get(name, after[name]) != after[name]],
        "new": [name for name in after if name not in before],
        "gone": [name for name in before if name not in after],
    }
    listed = [f"{change}: {name_some(sorted(names))}" for change, names in changes.items() if names]
    counts = [f"{len(now):,} files where there were {then.files:,}"] if len(now) != then.files else []
    return "; ".join(listed + counts) or "the same files have other domains"


def among(inputs: Inputs, files: Sequence[InputFile], places: Places) -> list[InputFile]:
    """Pick out of a corpus that has grown the files that it had, as far as a summary can tell."""
    hashes, depth = set(inputs.parts.values()), _depth(inputs)
    named = _named(files, places)
    return [file for name, file in named if file.sha256 in hashes or (depth and _part_of(name, depth) in inputs.parts)]


def _named(files: Sequence[F], places: Places) -> list[tuple[str, F]]:
    """Files from different places may get one name. The start of its hash then tells each apart."""
    names = [places.name(file.location) for file in files]
    counts = Counter(names)
    return [
        (f"{name} ({file.sha256[:12]})" if counts[name] > 1 else name, file)
        for name, file in zip(names, files, strict=True)
    ]


def _part_of(name: str, depth: int | None) -> str:
    """Return the file's folder at this depth, or its own name if it lies no deeper."""
    if depth is None or name.count("/") < depth:
        return name
    return "/".join(name.split("/")[:depth] or ["."]) + "/"


def _depth(inputs: Inputs) -> int | None:
    return next((0 if name == "./" else name.count("/") for name in inputs.parts if name.endswith("/")), None)


def _parts(named: Iterable[tuple[str, ReadFile]], depth: int | None) -> dict[str, str]:
    groups = defaultdict(list)
    for name, file in named:
        groups[_part_of(name, depth)].append(file)
    return {name: content_hash(files) if name.endswith("/") else files[0].sha256 for name, files in groups.items()}
