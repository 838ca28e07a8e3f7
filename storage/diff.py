"""How two versions differ: in what they were made from, and in what they hold."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tokenmill.arrays.ragged import Array
from tokenmill.compare.vocabularies import compare_vocabularies
from tokenmill.dataset.manifest import MANIFEST_FILE, Manifest, ShardEntry
from tokenmill.io.files import JsonObject
from tokenmill.kinds import kind_of
from tokenmill.pairing import pair_off
from tokenmill.storage.records import Input, StoredFile, Version
from tokenmill.storage.registry import Registry
from tokenmill.storage.store.base import Store
from tokenmill.storage.store.tables import open_table

DOCUMENTS_PER_PASS = 20_000_000  # about 1 GB while they are sorted

_Shard = tuple[str, StoredFile, ShardEntry]


@dataclass(frozen=True)
class Side:
    ref: str
    digest: str


@dataclass(frozen=True)
class Change:
    a: Any
    b: Any


@dataclass(frozen=True)
class InputChange:
    """Of `location` and `sha256`, the one that changed is left out, and is given as `a` and `b`."""

    location: str | None = None
    sha256: str | None = None
    a: str | None = None
    b: str | None = None


@dataclass(frozen=True)
class GroupChange:
    domain: str
    split: str
    added: int
    removed: int


@dataclass(frozen=True)
class DocumentChanges:
    added: int
    removed: int
    groups: list[GroupChange]


@dataclass(frozen=True)
class Diff:
    """`inputs` and `files` are by what happened to them. `tokens` and `documents` need both versions' files."""

    a: Side
    b: Side
    equal: bool
    settings: dict[str, Change]
    packages: dict[str, Change]
    inputs: dict[str, list[InputChange]]
    details: dict[str, Change]
    files: dict[str, int]
    tokens: JsonObject | None = None
    documents: DocumentChanges | None = None


def diff(registry: Registry, a: Version, b: Version) -> Diff:
    """Return the changes from A to B. A version that is gone still has its record compared."""
    runs, store = (registry.run(a.run), registry.run(b.run)), registry.store
    ours, theirs = ({file.name: file.sha256 for file in version.artifact.files} for version in (a, b))
    kind = a.kind if a.kind == b.kind and a.state == b.state == "stored" else None
    has_documents = kind == "dataset" and all(kind_of(each.details).has_documents for each in (a, b))
    return Diff(
        a=Side(a.ref, a.digest),
        b=Side(b.ref, b.digest),
        equal=a.digest == b.digest,
        settings=_changed(*({"flow": run.flow, **run.settings} for run in runs)),
        packages=_changed(*(run.packages for run in runs)),
        inputs=_compare_inputs(registry.inputs(a.run), registry.inputs(b.run)),
        details=_changed(*({k: v for k, v in x.details.items() if not isinstance(v, dict | list)} for x in (a, b))),
        files={
            "added": len(theirs.keys() - ours.keys()),
            "removed": len(ours.keys() - theirs.keys()),
            "changed": sum(theirs.get(name, sha256) != sha256 for name, sha256 in ours.items()),
            "shared": sum(theirs.get(name) == sha256 for name, sha256 in ours.items()),
        },
        tokens=compare_vocabularies(store.folder(a.artifact), store.folder(b.artifact))
        if kind == "tokenizer"
        else None,
        documents=_compare_documents(store, a, b) if has_documents else None,
    )


def _changed(a: JsonObject, b: JsonObject) -> dict[str, Change]:
    return {key: Change(a.get(key), b.get(key)) for key in {**a, **b} if a.get(key) != b.get(key)}


def _compare_inputs(a: Sequence[Input], b: Sequence[Input]) -> dict[str, list[InputChange]]:
    """Inputs are known by content: one that only has a new name has `moved`."""
    _, removed, added = pair_off(a, b, lambda file: (file.location, file.sha256))
    moved, removed, added = pair_off(removed, added, lambda file: file.sha256)
    edited, removed, added = pair_off(removed, added, lambda file: file.location)
    elsewhere, removed, added = pair_off(removed, added, lambda file: tuple(file.location.split("/")[-2:]))
    return {
        "added": [InputChange(file.location, file.sha256) for file in added],
        "removed": [InputChange(file.location, file.sha256) for file in removed],
        "changed": [InputChange(new.location, a=old.sha256, b=new.sha256) for old, new in edited + elsewhere],
        "moved": [InputChange(sha256=new.sha256, a=old.location, b=new.location) for old, new in moved],
    }


def _compare_documents(store: Store, a: Version, b: Version) -> DocumentChanges:
    """Count by text, domain and split, so a document that changes its split is one removed and one added."""
    _, ours, theirs = pair_off(_shards(store, a), _shards(store, b), lambda shard: (shard[0], shard[1].sha256))
    passes = 1 + sum(entry.documents for _, _, entry in (*ours, *theirs)) // DOCUMENTS_PER_PASS
    counts: dict[tuple[str, str], Counter[str]] = defaultdict(lambda: Counter(added=0, removed=0))
    for turn in range(passes):
        old, new = (_hashes(store, shards, turn, passes) for shards in (ours, theirs))
        for group in old.keys() | new.keys():
            sizes = [sum(map(len, side[group])) for side in (old, new)]
            _, codes = np.unique(np.concatenate([*old[group], *new[group]]), return_inverse=True)
            balance = np.bincount(codes, np.repeat([-1, 1], sizes))
            counts[group].update(added=int(balance[balance > 0].sum()), removed=int(-balance[balance < 0].sum()))
    groups = [GroupChange(d, s, **counts[d, s]) for d, s in sorted(counts) if counts[d, s].total()]
    return DocumentChanges(sum(group.added for group in groups), sum(group.removed for group in groups), groups)


def _shards(store: Store, version: Version) -> list[_Shard]:
    files = {file.name: file for file in version.artifact.files}
    manifest = Manifest.parse(store.file(files[MANIFEST_FILE]).read_bytes(), f"{version.ref}: {MANIFEST_FILE}")
    return [(split, files[entry.file], entry) for split, entry in manifest.shards()]


def _hashes(store: Store, shards: Iterable[_Shard], turn: int, passes: int) -> dict[tuple[str, str], list[Array]]:
    """Return this pass's share of the documents, as 16 bytes of their hashes, by domain and split."""
    groups = defaultdict(list)
    for split, file, _ in shards:
        with open_table(store, file) as table:
            hashes, (names, codes) = table.tensor("content_hash"), table.ragged("domain").categories()
        rows = np.flatnonzero(hashes.view("<u4")[:, -1] % passes == turn)
        for code, own in _grouped(codes[rows], hashes.view("S16")[rows, 0]):
            groups[names[code], split].append(own)
    return groups


def _grouped(codes: Array, values: Array) -> Iterator[tuple[int, Array]]:
    order = np.argsort(codes, kind="stable")
    present, starts = np.unique(codes[order], return_index=True)
    return zip(present.tolist(), np.split(values[order], starts[1:]), strict=False)
