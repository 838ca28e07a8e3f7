"""Which stored files hold given documents, and which tokenizers learned from them.

Nothing per document is in SQL, so the answer comes from the files: a header and one tensor of each table.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

import numpy as np

from tokenmill import progress
from tokenmill.arrays.documents import as_keys, is_among
from tokenmill.arrays.ragged import Array
from tokenmill.arrays.tables import TableFile
from tokenmill.errors import CheckError
from tokenmill.kinds import kind_of
from tokenmill.sampling.sample import DOCUMENTS_FILE, HELD_OUT_FILE
from tokenmill.storage.db.artifacts import all_states, kinds_of, load_artifacts, walk
from tokenmill.storage.db.database import Connection
from tokenmill.storage.db.integrity import THREADS
from tokenmill.storage.db.runs import count_runs, made_by, readers_of
from tokenmill.storage.db.versions import versions_of
from tokenmill.storage.records import PART, Artifact, StoredFile
from tokenmill.storage.registry import Registry
from tokenmill.storage.store.tables import open_table
from tokenmill.storage.upkeep.removal import erase, sweep_loose_files

DOCUMENTS_LISTED = 20  # for each shard

_NO_KEYS = np.empty(0, "S32")
_DERIVED = ("export", "counts", PART)  # of a dataset, its tokens; of a sample, its words
_HEX = re.compile(r"[0-9a-f]{64}")


@dataclass(frozen=True)
class Match:
    """A document that was found: its number in the file, and the input's hash and record that it came from."""

    document: int
    content_hash: str
    id: str
    domain: str
    source: str
    record: int


@dataclass(frozen=True)
class Hit:
    """A file that holds some of the documents. With no `count`, it keeps no hashes and only may hold them."""

    file: StoredFile
    count: int | None = None
    documents: Sequence[Match] = ()


@dataclass
class Stored:
    """With `has_sidecars` it is a dataset whose shards keep no hashes: files beside them name the documents."""

    artifact: Artifact
    kind: str
    refs: list[str] = field(default_factory=list)
    has_sidecars: bool = False


@dataclass(frozen=True)
class Learner:
    """A tokenizer whose sample has `count` of the documents; with None, perhaps some."""

    ref: str
    digest: str
    sample: str
    count: int | None


@dataclass
class Findings:
    """`hashes` are those asked for, or those that an input file turned out to have."""

    stored: dict[str, Stored]
    children: dict[str, list[str]]
    read_by: list[str]  # the runs that read the input file
    sampled_from: set[str]  # what those runs made
    runs_seen: int
    hashes: Array = field(default_factory=lambda: _NO_KEYS)
    hits: dict[str, list[Hit]] = field(default_factory=dict)  # by artifact
    trained: dict[str, int | None] = field(default_factory=dict)  # by sample: how many were not merely held out
    unreadable: list[str] = field(default_factory=list)

    def datasets(self) -> list[tuple[str, str]]:
        """Return the ref and the digest of each dataset that has a hit."""
        return [(ref, d) for d in self.hits if self.stored[d].kind == "dataset" for ref in self.stored[d].refs]

    def others(self) -> dict[str, Stored]:
        """Return the rest of what has a hit, by digest."""
        named = {digest for _, digest in self.datasets()}
        return {digest: self.stored[digest] for digest in self.hits if digest not in named}

    def tokenizers(self) -> list[Learner]:
        found = {
            ref: Learner(ref, child.artifact.digest, sample, count)
            for sample, count in self.trained.items()
            for child in self._descendants(sample)
            for ref in (child.refs if child.kind == "tokenizer" else ())
        }
        return list(found.values())

    def _descendants(self, digest: str) -> list[Stored]:
        seen, waiting = {digest: None}, [digest]
        while waiting:
            new = [child for child in self.children.get(waiting.pop(), ()) if child not in seen]
            seen.update(dict.fromkeys(new))
            waiting += new
        return [self.stored[each] for each in list(seen)[1:] if each in self.stored]


def search(registry: Registry, *, hashes: Array | None = None, source: str | None = None, parts: bool) -> Findings:
    """Look for documents by their hashes (uint8 [n, 32]), or by the SHA-256 of their input file.

    With `parts`, also look through what is only kept for reuse, as a purge must.
    """
    found = registry.database.read(_survey, source, everything=parts or not source)
    wanted = _NO_KEYS if hashes is None else np.unique(as_keys(hashes))
    shards = [s for s in found.stored.values() if not s.has_sidecars and (parts or source or s.kind == "dataset")]
    by_file, learned = _scan(registry, found, shards, wanted, source)
    found.hashes = np.unique(np.concatenate([wanted, *learned]))
    if source:  # a sample's pieces keep hashes but no origin, so they can be searched only now
        pieces = [each for digest, each in found.stored.items() if parts and digest in found.sampled_from]
        by_file = _scan(registry, found, pieces, found.hashes, None, text="text")[0] | by_file
    for digest, stored in found.stored.items():
        if stored.kind == "sample" and (not source or digest in found.sampled_from):
            by_file |= _search_sample(registry, found, stored.artifact, blind=bool(source) and not learned)
        elif stored.has_sidecars:
            by_file |= dict(_search_d2(registry, found, stored.artifact))
    _collect(found, by_file)
    return found


def purge(registry: Registry, found: Findings, *, why: str) -> str | None:
    """Delete the files that a search with `parts` found. Return why files that no artifact names had to stay, if so."""
    doomed = {hit.file.sha256 for hits in found.hits.values() for hit in hits}
    erase(registry, found.hits, doomed, why=why, runs_seen=found.runs_seen)
    return sweep_loose_files(registry)


def _survey(connection: Connection, source: str | None, *, everything: bool) -> Findings:
    runs = readers_of(connection, source) if source else []
    made = made_by(connection, runs)
    children = walk(connection, all_states(connection) if everything else made, upward=False)
    kinds = kinds_of(connection, children, state="stored")
    files = load_artifacts(connection, kinds)
    stored = {digest: Stored(files[digest], kind) for digest, kind in kinds.items()}
    for version in versions_of(connection, kinds):
        each = stored[version.digest]
        each.refs += [version.ref] if version.state == "stored" else []
        each.has_sidecars |= version.kind == "dataset" and not kind_of(json.loads(version.details)).has_documents
    return Findings(stored, children, runs, made, count_runs(connection) if everything else 0)


def _scan(
    registry: Registry,
    found: Findings,
    artifacts: Iterable[Stored],
    wanted: Array,
    source: str | None,
    text: str | None = None,
) -> tuple[dict[str, Hit], list[Array]]:
    """Return the tables with text or tokens that match, by file hash, and the documents' hashes in all that match."""
    files = {f.sha256: f for each in artifacts for f in each.artifact.files if f.name.endswith(".safetensors")}
    column, keys = ("source", np.array([bytes.fromhex(source)], "S32")) if source else ("content_hash", wanted)
    contents = {text} if text else {"tokens", "text"}

    def look(file: StoredFile) -> tuple[Hit | None, Array]:
        try:
            with open_table(registry.store, file) as table:
                if not {column, "content_hash"} <= table.names:
                    return None, _NO_KEYS
                rows = np.flatnonzero(is_among(as_keys(table.tensor(column)), keys))
                if not len(rows):
                    return None, _NO_KEYS
                hit = (
                    Hit(file, len(rows), _describe(table, rows[:DOCUMENTS_LISTED])) if contents & table.names else None
                )
                return hit, as_keys(table.tensor("content_hash"))[rows]
        except CheckError:
            found.unreadable.append(f"{file.name} (sha256 {file.sha256[:12]})")
            return None, _NO_KEYS

    hits: dict[str, Hit] = {}
    learned: list[Array] = []
    with progress.stage("Searching", len(files), "files") as advance, ThreadPoolExecutor(THREADS) as pool:
        for hit, hashes in pool.map(look, files.values()):
            hits |= {hit.file.sha256: hit} if hit else {}
            learned += [hashes] if len(hashes) else []
            advance(1)
    return hits, learned


def _describe(table: TableFile, rows: Array) -> list[Match]:
    if not {"source", "record", "id", "domain"} <= table.names:
        return []
    hashes, sources = (
        [each.tobytes().hex() for each in table.tensor(name)[rows]] for name in ("content_hash", "source")
    )
    ids, domains = (map(table.ragged(name).string, rows.tolist()) for name in ("id", "domain"))
    return list(map(Match, rows.tolist(), hashes, ids, domains, sources, table.tensor("record")[rows].tolist()))


def _search_sample(registry: Registry, found: Findings, sample: Artifact, *, blind: bool) -> dict[str, Hit]:
    """`blind`: nothing stored says which documents the input file had, so all that is known is that it was read."""
    trained = held_out = None
    try:
        if not blind:
            with open_table(registry.store, sample.file(DOCUMENTS_FILE)) as table:
                keys = (as_keys(table.tensor(name)) for name in ("trained", "held_out"))
                trained, held_out = (int(is_among(each, found.hashes).sum()) for each in keys)
    except CheckError:
        found.unreadable.append(f"{DOCUMENTS_FILE} of {sample.digest[:19]}")
        return {}
    if trained != 0:
        found.trained[sample.digest] = trained
    tables = (file for file in sample.files if file.name.endswith(".safetensors") and file.name != DOCUMENTS_FILE)
    hits = (Hit(file, held_out if file.name == HELD_OUT_FILE else trained) for file in tables)
    return {hit.file.sha256: hit for hit in hits if hit.count != 0}


def _search_d2(registry: Registry, found: Findings, dataset: Artifact) -> Iterator[tuple[str, Hit]]:
    """The sidecars of our own D2 datasets name each sequence's document by its hash."""
    files = {file.name: file for file in dataset.files}
    try:
        manifest = json.loads(registry.store.file(files["manifest.json"]).read_bytes())
        for entry in (entry for split in manifest["splits"].values() for entry in split["files"]):
            sidecar = json.loads(registry.store.file(files[entry["sidecar"]]).read_bytes())
            named = {str(name) for sequence in sidecar["sequences"] for name in sequence.get("source_docs") or ()}
            keys = np.array([bytes.fromhex(name) for name in named if _HEX.fullmatch(name)], "S32")
            if count := int(is_among(keys, found.hashes).sum()):
                yield files[entry["file"]].sha256, Hit(files[entry["file"]], count)
    except (ValueError, KeyError):
        found.unreadable.append(f"the sidecars of {dataset.digest[:19]}")


def _collect(found: Findings, by_file: dict[str, Hit]) -> None:
    """Credit each file to every artifact that has it, and add what was derived from those without hashes."""
    for digest, stored in found.stored.items():
        files = [file for file in stored.artifact.files if file.sha256 in by_file]
        if files:
            found.hits[digest] = [replace(by_file[file.sha256], file=file) for file in files]
    derived = {
        child
        for digest in found.hits
        for child in found.children.get(digest, ())
        if child in found.stored and found.stored[child].kind in _DERIVED and child not in found.hits
    }
    others = (stored for digest, stored in found.stored.items() if digest not in derived)
    innocent = {file.sha256 for stored in others for file in stored.artifact.files}  # a tokenizer's files, say
    for digest in sorted(derived):
        if hits := [Hit(file) for file in found.stored[digest].artifact.files if file.sha256 not in innocent]:
            found.hits[digest] = hits
