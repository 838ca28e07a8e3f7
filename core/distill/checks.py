"""Reads a D2 dataset's manifest and sidecars and finds every violation of the format. Needs no torch.

A fault stops only the checks that depend on the faulty part, so that one pass lists all there is to mend.
"""

import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from tokenmill.dataset.checking import Failure
from tokenmill.dataset.details import DatasetDetails, Totals
from tokenmill.distill.format import (
    FITTING_SPLITS,
    HELD_OUT_FAMILIES,
    MANIFEST,
    MANIFEST_SCHEMA,
    SHARD_SCHEMA,
    D2Config,
    FileEntry,
    SequenceEntry,
)
from tokenmill.distill.shard_checks import shard_problems
from tokenmill.errors import CheckError, InputError
from tokenmill.io.files import is_inside, read_json
from tokenmill.io.hashing import sha256_file
from tokenmill.progress import stage

Model = TypeVar("Model", bound=BaseModel)

_MAX_SNIFFED_BYTES = 1 << 28
_MAX_PROBLEMS_IN_ERROR = 50


@dataclass(frozen=True)
class D2Shard:
    path: Path
    requests: list[SequenceEntry]


@dataclass
class Inspection:
    """What a D2 dataset holds, and what is wrong with it. Rely on the rest only when `problems` is empty."""

    manifest: Path
    manifest_sha256: str
    problems: list[str] = field(default_factory=list)
    config: D2Config | None = None
    splits: dict[str, list[D2Shard]] = field(default_factory=dict)
    files: set[str] = field(default_factory=set)  # the shards and sidecars, as the manifest names them

    def requests(self, split: str) -> list[SequenceEntry]:
        return [request for shard in self.splits[split] for request in shard.requests]

    def details(self) -> DatasetDetails:
        """The figures that the registry shows."""
        by_split = {split: self.requests(split) for split in self.splits}
        return DatasetDetails(
            kind="d2",
            **vars(_totals([request for requests in by_split.values() for request in requests])),
            splits={split: _totals(requests) for split, requests in by_split.items()},
            constants=self.config.model_dump(mode="json") if self.config else {},
        )

    def raise_problems(self) -> None:
        if not self.problems:
            return
        lines = self.problems[:_MAX_PROBLEMS_IN_ERROR]
        if len(self.problems) > len(lines):
            lines.append(f"and {len(self.problems) - len(lines):,} more, which `tokenmill verify` lists")
        listed = "".join(f"\n  {line}" for line in lines)
        raise CheckError(f"{self.manifest}: not a valid D2 dataset. Restore these files, or make them again:{listed}")


def _totals(requests: list[SequenceEntry]) -> Totals:
    return Totals(documents=len(requests), tokens=sum(r.L for r in requests), blocks=sum(r.blocks for r in requests))


def check_d2(path: Path) -> list[Failure]:
    return [Failure("d2", None, None, problem) for problem in inspect_d2(path).problems]


def describe_d2(folder: Path) -> DatasetDetails:
    """Add up the sidecars of a dataset that has been verified."""
    return inspect_d2(folder, shards=False).details()


def is_d2(path: Path) -> bool:
    """Tell whether `path` is a D2 manifest, of any version, or a folder with one."""
    manifest = path / MANIFEST if path.is_dir() else path
    if not manifest.is_file() or manifest.stat().st_size > _MAX_SNIFFED_BYTES:
        return False
    try:
        content = read_json(manifest)
    except InputError:
        return False
    return isinstance(content, dict) and str(content.get("schema")).startswith("d2.manifest.")


def inspect_d2(
    path: Path, held_out_families: Collection[str] = HELD_OUT_FAMILIES, *, shards: bool = True
) -> Inspection:
    """Check all splits of the dataset whose manifest, or folder, is `path`; without `shards`, only its JSON."""
    manifest = path / MANIFEST if path.is_dir() else path
    content = read_json(manifest)
    inspector = _Inspector(Inspection(manifest, sha256_file(manifest)))
    entries = inspector.read_manifest(content)
    with stage("Checking D2 shards", len(entries), "shards") as advance:
        for split, entry in entries:
            inspector.read_shard(split, entry, inspector.locate(entry.file, entry.sha256) if shards else None)
            advance(1)
    found = inspector.found
    found.problems += _leaks(found, held_out_families)
    if not found.problems and not found.details().blocks:
        found.problems.append(f"{manifest.name}: no split has a block")
    return found


@dataclass
class _Inspector:
    found: Inspection

    def note(self, place: str, problem: str) -> None:
        self.found.problems.append(f"{place}: {problem}")

    def expect(self, place: str, content: dict[str, Any], key: str, wanted: object) -> None:
        if content.get(key) != wanted:
            self.note(place, f"{key} must be {wanted!r}, not {content.get(key)!r:.100}")

    def parse(self, place: str, model: type[Model], content: object) -> Model | None:
        try:
            return model.model_validate(content)
        except ValidationError as error:
            # A union reports once per member; one line per field is enough.
            messages = {str(fault["loc"][0]) if fault["loc"] else "it": fault["msg"] for fault in error.errors()[::-1]}
            for key, message in reversed(messages.items()):
                self.note(place, f"{key}: {message}")
            return None

    def read_manifest(self, content: Any) -> list[tuple[str, FileEntry]]:
        place = self.found.manifest.name
        if not isinstance(content, dict):
            self.note(place, "it must be a JSON object")
            return []
        self.expect(place, content, "schema", MANIFEST_SCHEMA)
        checks = content.get("checks") or {}
        if not isinstance(checks, dict) or checks.get("plumbing_errors", 0) != 0:
            self.note(place, "checks.plumbing_errors must be 0")
        if not isinstance(content.get("splits"), dict):
            self.note(place, 'splits must map each name to {"files": [...]}')
            return []
        entries = []
        for split, listing in content["splits"].items():
            self.found.splits[split] = []
            if not isinstance(listing, dict) or not isinstance(listing.get("files"), list):
                self.note(place, f"split {split!r} has no list of files")
                continue
            for number, item in enumerate(listing["files"], 1):
                if entry := self.parse(f"{place}, file {number} of split {split!r}", FileEntry, item):
                    entries.append((split, entry))
        return entries

    def locate(self, name: str, sha256: str) -> Path | None:
        """Return a listed file if it may be read, even when its hash is wrong."""
        folder = self.found.manifest.parent
        try:
            if not is_inside(folder, name):
                self.note(repr(name), "the path must be relative, and lead to a file inside the manifest's folder")
                return None
            if not (folder / name).is_file():
                self.note(name, "no such file")
                return None
            if sha256_file(folder / name) != sha256:
                self.note(name, "its SHA-256 is not the one in the manifest")
        except (OSError, RuntimeError, UnicodeError) as error:  # RuntimeError: a loop of links
            self.note(repr(name), f"cannot be read ({error})")
            return None
        self.found.files.add(name)
        return folder / name

    def read_shard(self, split: str, entry: FileEntry, path: Path | None) -> None:
        sidecar = self.read_sidecar(split, entry)
        config = requests = None
        if sidecar is not None:
            config = self.read_constants(entry.sidecar, sidecar)
            parsed = self.read_requests(entry.sidecar, sidecar.get("sequences"))
            usable = [request for request in parsed if request]
            self.found.splits[split].append(D2Shard(self.found.manifest.parent / entry.file, usable))
            requests = usable if len(usable) == len(parsed) else None
        if path is None:
            return
        try:
            for problem in shard_problems(path, split, config, requests):
                self.note(entry.file, problem)
        except CheckError as error:
            self.note(entry.file, str(error).removeprefix(f"{path}: "))

    def read_sidecar(self, split: str, entry: FileEntry) -> dict[str, Any] | None:
        path = self.locate(entry.sidecar, entry.sidecar_sha256)
        if path is None:
            return None
        try:
            sidecar = json.loads(path.read_bytes())
        except (ValueError, RecursionError):
            sidecar = None
        if not isinstance(sidecar, dict):
            self.note(entry.sidecar, "it must be a JSON object")
            return None
        for key, wanted in {"schema": SHARD_SCHEMA, "split": split, "sha256": entry.sha256}.items():
            self.expect(entry.sidecar, sidecar, key, wanted)
        return sidecar

    def read_constants(self, place: str, sidecar: dict[str, Any]) -> D2Config | None:
        missing = [name for name in D2Config.model_fields if name not in sidecar and name != "vocab_size"]
        for name in missing:
            self.note(place, f"the constant {name} is missing")
        config = self.parse(place, D2Config, sidecar)
        if config is None or missing:
            return None
        self.found.config = self.found.config or config
        for name, first in self.found.config:
            if getattr(config, name) != first:
                self.note(place, f"the constant {name} is {getattr(config, name)}, but {first} in earlier shards")
        return config

    def read_requests(self, place: str, sequences: object) -> list[SequenceEntry | None]:
        if not isinstance(sequences, list):
            self.note(place, "sequences must be a list")
            return [None]
        return [self.read_request(f"{place}, sequence {number}", item) for number, item in enumerate(sequences, 1)]

    def read_request(self, place: str, item: object) -> SequenceEntry | None:
        request = self.parse(place, SequenceEntry, item)
        if request is None:
            return None
        if not request.source_docs and not request.prompt_sha256:
            self.note(place, "prompt_sha256 is needed when source_docs is empty")
        if not 1 <= request.gen_start < request.L:
            self.note(place, f"gen_start must be at least 1 and below L = {request.L}, not {request.gen_start}")
            return None
        return request


def _leaks(found: Inspection, held_out_families: Collection[str]) -> Iterator[str]:
    """Yield the violations that span shards."""
    seen: set[str | int] = set()
    homes: dict[str | int, dict[str, None]] = {}
    for split in found.splits:
        for request in found.requests(split):
            if request.seq_id in seen:
                yield f"sequence {request.seq_id!r}: its seq_id is used twice"
            seen.add(request.seq_id)
            if split in FITTING_SPLITS and request.family in held_out_families:
                yield f"sequence {request.seq_id!r}: the held-out family {request.family!r} is in the split {split!r}"
            for document in request.source_docs:
                homes.setdefault(document, {})[split] = None
    for document, splits in homes.items():
        if len(splits) > 1:
            yield f"source document {document!r}: it is in more than one split ({', '.join(splits)})"
