"""Which stored files hold given documents, and which purged ones did.

Nothing per document is in SQL, so the answer comes from the tables in the store, of whatever schema. A first pass
turns the request into the documents' hashes, and a second finds each table that has one of those.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np

from tokenmill import progress
from tokenmill.actions.options import MODEL_TYPE
from tokenmill.arrays.documents import ORIGINAL_HASH, as_keys, is_among
from tokenmill.arrays.hash_sets import NO_KEYS, HashSet, hex_of, keys_of
from tokenmill.arrays.ragged import Array
from tokenmill.arrays.tables import TableFile
from tokenmill.cleaning.rejections import MATCHES_FILE, near_pairs
from tokenmill.errors import CheckError, InputError
from tokenmill.io.cores import available_cores
from tokenmill.io.leases import temporary_folder
from tokenmill.kinds import kind_of
from tokenmill.sampling.sample import DOCUMENTS_FILE, HELD_OUT_FILE
from tokenmill.storage.db.artifacts import all_states, kinds_of, load_artifacts, walk
from tokenmill.storage.db.database import Connection
from tokenmill.storage.db.runs import count_runs, kept_from, made_by_each, readers_of
from tokenmill.storage.db.schema import VersionRow
from tokenmill.storage.db.takedowns import applied_to, load_erasures
from tokenmill.storage.db.versions import versions_of
from tokenmill.storage.integrity import THREADS
from tokenmill.storage.records import MODEL, PART, TAKEDOWN, TRACE, Artifact, StoredFile
from tokenmill.storage.registry import Registry
from tokenmill.storage.store.tables import Opener, opener, table_files, table_in
from tokenmill.storage.upkeep.findings import Erased, Findings, Hit, Match, Stored
from tokenmill.storage.upkeep.requests import Request, TextSearch
from tokenmill.storage.upkeep.standing import takedowns_naming

DOCUMENTS_LISTED = 20  # for each shard

_DERIVED = ("export", "counts", PART)  # of a dataset, its tokens or its text; of a sample, its words
_HEX = re.compile(r"[0-9a-f]{64}")

_Look = Callable[[Artifact, StoredFile, TableFile], None]


def search(registry: Registry, request: Request, *, everywhere: bool = False) -> Findings:
    """For input files, only what was made from them is searched, unless `everywhere` asks for copies too."""
    found = registry.database.read(_survey, hex_of(request.sources), everywhere or not request.is_for_files)
    with ThreadPoolExecutor(available_cores()) as pool:
        text = TextSearch(registry.store, request.needles, found.stored, pool) if request.needles else None
        Search(opener(registry.store), found, max(THREADS, available_cores())).run(request, text)
    found.takedowns = takedowns_naming(registry, found.hashes, found.sources)
    if any(each.of_actions for each in found.stored.values()):
        found.read_whole = registry.database.read(
            _trained_on_files, found, hex_of(found.origins) + hex_of(found.sources)
        )
    return found


def _survey(connection: Connection, sources: list[str], everywhere: bool) -> Findings:
    read_by = readers_of(connection, sources)
    made = made_by_each(connection, read_by)
    related = walk(connection, set[str]().union(*made.values()), upward=False)
    children = walk(connection, all_states(connection), upward=False) if everywhere else related
    kinds, gone = (kinds_of(connection, children, state=state) for state in ("stored", "purged"))
    erasures = load_erasures(connection, digests=gone)
    files = load_artifacts(connection, [*kinds, *filter(None, (each.trace for each in erasures.values()))])
    found = Findings({}, children, read_by=read_by, made_by=made, everywhere=everywhere)
    found.kept_from = kept_from(connection, read_by)
    found.runs_seen = count_runs(connection) if everywhere else 0
    found.stored = {d: Stored(files[d], kind) for d, kind in kinds.items() if kind not in (TAKEDOWN, TRACE)}
    for digest, kind in gone.items():
        erasure = erasures.get(digest)
        trace = files[erasure.trace] if erasure and erasure.trace else None
        if trace or digest in related or not sources:
            found.erased[digest] = Erased(kind, trace, erasure.takedown if erasure else None)
    name_artifacts(found, versions_of(connection, children))
    return found


def name_artifacts(found: Findings, versions: Iterable[VersionRow]) -> None:
    for version in versions:
        if version.state == "removed" and version.kind != MODEL:
            found.removed.setdefault(version.digest, []).append(version.ref)
        if version.kind == MODEL and version.state == "stored":
            found.models.setdefault(version.digest, []).append(version.ref)
        elif each := found.stored.get(version.digest):
            details = json.loads(version.details)
            each.refs += [version.ref] if version.state == "stored" else []
            each.has_sidecars |= version.kind == "dataset" and not kind_of(details).has_documents
            each.of_actions |= details.get("model_type") == MODEL_TYPE
        elif version.digest in found.erased:
            found.erased[version.digest].refs.append(version.ref)


def _trained_on_files(connection: Connection, found: Findings, sources: list[str]) -> set[str]:
    """A tokenizer for actions learns from whole files, unless a takedown took the episodes out of its run."""
    kept_out = {takedown.digest for takedown in found.takedowns}
    runs = [r for r in readers_of(connection, sources) if not kept_out & {t.digest for t in applied_to(connection, r)}]
    made = set[str]().union(*made_by_each(connection, runs).values())
    return {digest for digest in made if digest in found.stored and found.stored[digest].of_actions}


def d2_documents(open_file: Opener, dataset: Artifact) -> Iterator[tuple[StoredFile, Array]]:
    """Yield each shard of a D2 dataset with its documents' keys, by which the sidecars of our own name them."""
    files = {file.name: file for file in dataset.files}
    try:
        with open_file(files["manifest.json"].sha256) as stream:
            entries = [entry for split in json.load(stream)["splits"].values() for entry in split["files"]]
        for entry in entries:
            with open_file(files[str(Path(entry["sidecar"]))].sha256) as stream:
                sequences = json.load(stream)["sequences"]
            named = {str(name) for sequence in sequences for name in sequence.get("source_docs") or ()}
            yield files[str(Path(entry["file"]))], keys_of(list(filter(_HEX.fullmatch, named)))
    except (ValueError, KeyError, FileNotFoundError) as error:
        raise CheckError(f"The sidecars of {dataset.digest} cannot be read.") from error


class Search:
    """One search, which fills in `found`. The files may lie in a store or in a bundle."""

    def __init__(self, open_file: Opener, found: Findings, threads: int = 1) -> None:
        self._open, self._found, self._threads = open_file, found, threads
        self._by_file: dict[str, Hit] = {}
        self._origins: set[str] = set()
        self._copies: list[Array] = []
        artifacts = [each.artifact for each in found.stored.values() if not each.has_sidecars and each.kind != "export"]
        artifacts += [each.trace for each in found.erased.values() if each.trace]
        self._tables = {file.sha256: (each, file) for each in artifacts for file in table_files(each)}

    def run(self, request: Request, text: TextSearch | None = None) -> None:
        found = self._found
        self._identify(request, text)
        found.sources, nameless = request.sources, dict(self._by_file)
        self._locate(Request(found.hashes, found.sources))
        found.origins, copies = keys_of(list(self._origins)), np.unique(np.concatenate([NO_KEYS, *self._copies]))
        found.near_copies = copies[~is_among(copies, found.hashes)]
        unseen = (run for run, read in found.read_by.items() if read - self._origins - found.kept_from.get(run, set()))
        blind = set[str]().union(*(found.made_by.get(run, ()) for run in unseen))
        for digest, stored in found.stored.items():
            if stored.kind == "sample":
                self._search_sample(digest, stored.artifact, blind=digest in blind)
            elif stored.has_sidecars:
                self._search_d2(stored.artifact)
            elif stored.kind == PART and [file.name for file in stored.artifact.files] == [MATCHES_FILE]:
                self._search_matches(stored.artifact.files[0])
            if stored.kind in ("sample", "counts"):
                self._note_nameless(digest, [file for file in stored.artifact.files if file.sha256 in nameless])
        self._collect()
        self._trace(blind)

    def _each_table(self, label: str, tables: Iterable[tuple[Artifact, StoredFile]], look: _Look) -> None:
        def visit(pair: tuple[Artifact, StoredFile]) -> None:
            try:
                with table_in(self._open, pair[1]) as table:
                    look(*pair, table)
            except (CheckError, InputError, ValueError, IndexError):  # the last two, for tensors that do not agree
                self._found.unreadable.append(_named(pair[1]))
            advance(pair[1].size)

        listed = list(tables)
        size = sum(file.size for _, file in listed)
        with progress.stage(label, size) as advance, ThreadPoolExecutor(self._threads) as pool:
            list(pool.map(visit, listed))

    def _identify(self, request: Request, text: TextSearch | None) -> None:
        """Find the documents' hashes: as they were in their files, and under each set of edits that was in use."""
        with_edits: list[tuple[Artifact, StoredFile]] = []

        def learn(table: TableFile, flags: Array) -> None:
            if flags.any():
                hashes.add(content := as_keys(table.tensor("content_hash")[flags]))
                if ORIGINAL_HASH in table.names:
                    hashes.add(original := as_keys(table.tensor(ORIGINAL_HASH)[flags]))
                    edited.add(content[content != original])

        def first(artifact: Artifact, file: StoredFile, table: TableFile) -> None:
            holding = text.rows(artifact, file, table) if text else None
            if holding is not None and ("content_hash" not in table.names or "counts" in table.names):
                self._by_file |= {file.sha256: Hit(file)} if holding.any() else {}  # its rows are no documents
                holding = None
            if ORIGINAL_HASH in table.names:
                with_edits.append((artifact, file))
            elif not (len(request.sources) or request.domain or holding is not None):
                return
            if "content_hash" in table.names:
                flags = request.rows_by_key(table) | request.rows_by_domain(table)
                learn(table, flags if holding is None else flags | holding)

        def second(_: Artifact, __: StoredFile, table: TableFile) -> None:
            learn(table, is_among(as_keys(table.tensor(ORIGINAL_HASH)), known))

        with temporary_folder() as folder:
            hashes, edited = HashSet(folder), HashSet(folder)
            hashes.add(request.hashes)
            self._each_table("Searching", self._tables.values(), first)
            known, followed = hashes.sorted(), 0
            while with_edits and len(known) > followed:  # an export's text may have been read, and edited again
                followed = len(known)
                self._each_table("Following edits", with_edits, second)
                known = hashes.sorted()
            self._found.hashes, self._found.documents = known, len(known) - len(edited.sorted())

    def _locate(self, request: Request) -> None:
        def look(_: Artifact, file: StoredFile, table: TableFile) -> None:
            if (pairs := near_pairs(table)) and (kept := is_among(as_keys(pairs["keeper"]), request.hashes)).any():
                self._copies.append(as_keys(pairs["copy"][kept]))
                self._by_file[file.sha256] = Hit(file, content=False)  # a match has its keeper's id
            if "content_hash" in table.names and len(rows := np.flatnonzero(request.rows_by_key(table))):
                content = bool({"tokens", "text"} & table.names)
                self._by_file[file.sha256] = Hit(file, len(rows), _describe(table, rows[:DOCUMENTS_LISTED]), content)
                if "source" in table.names:
                    self._origins.update(hex_of(np.unique(as_keys(table.tensor("source")[rows]))))

        if len(request.hashes) or len(request.sources):
            self._each_table("Locating", self._tables.values(), look)

    def _search_sample(self, digest: str, sample: Artifact, *, blind: bool) -> None:
        """`blind`: nothing stored says which documents an input file had, so all that is known is that it was read."""
        try:
            with table_in(self._open, sample.file(DOCUMENTS_FILE)) as table:
                keys = (as_keys(table.tensor(name)) for name in ("trained", "held_out"))
                counts = [int(is_among(each, self._found.hashes).sum()) for each in keys]
        except (CheckError, KeyError):
            self._found.unreadable.append(f"{DOCUMENTS_FILE} of {digest[:19]}")
            return
        trained, held_out = (count or (None if blind else 0) for count in counts)
        if trained != 0:
            self._found.trained[digest] = trained
        tables = (file for file in table_files(sample) if file.name != DOCUMENTS_FILE)
        hits = (Hit(file, held_out if file.name == HELD_OUT_FILE else trained) for file in tables)
        self._by_file |= {hit.file.sha256: hit for hit in hits if hit.count != 0}

    def _note_nameless(self, digest: str, files: list[StoredFile]) -> None:
        """These files of a sample or of counts hold a needle."""
        if any(file.name != HELD_OUT_FILE for file in files):
            self._found.trained.setdefault(digest, None)
        if self._found.stored[digest].kind == "sample" and any(not self._by_file[f.sha256].count for f in files):
            self._found.nameless.append(digest)

    def _search_d2(self, dataset: Artifact) -> None:
        try:
            for file, keys in d2_documents(self._open, dataset):
                if count := int(is_among(keys, self._found.hashes).sum()):
                    self._by_file[file.sha256] = Hit(file, count)
        except CheckError:
            self._found.unreadable.append(f"the sidecars of {dataset.digest[:19]}")

    def _search_matches(self, file: StoredFile) -> None:
        try:
            with self._open(file.sha256) as stream:
                keys = keys_of([json.loads(line)["content_hash"] for line in stream])
        except (ValueError, KeyError, FileNotFoundError):
            self._found.unreadable.append(_named(file))
            return
        if count := int(is_among(keys, self._found.hashes).sum()):
            self._by_file[file.sha256] = Hit(file, count, content=False)

    def _collect(self) -> None:
        """Credit each file to every artifact that has it, and add what was derived from those without hashes.

        An intermediate goes even if it only names a document, since the step that made it must leave that one out.
        """
        found = self._found
        for digest, stored in found.stored.items():
            hits = [replace(hit, file=f) for f in stored.artifact.files if (hit := self._by_file.get(f.sha256))]
            if counted := [hit for hit in hits if hit.content or stored.kind == PART]:
                found.hits[digest] = counted
            elif hits:
                found.dropped_by += stored.refs
        derived = {
            child
            for digest in found.hits
            for child in found.children.get(digest, ())
            if child in found.stored and found.stored[child].kind in _DERIVED and child not in found.hits
        }
        others = (stored for digest, stored in found.stored.items() if digest not in derived)
        innocent = {file.sha256 for stored in others for file in stored.artifact.files}  # a tokenizer's files, say
        for digest in sorted(derived):
            if own := [Hit(file) for file in found.stored[digest].artifact.files if file.sha256 not in innocent]:
                found.hits[digest] = own

    def _trace(self, blind: set[str]) -> None:
        """Do for what was purged what was done for the rest. One that left no trace may have held anything."""
        found = self._found
        for digest, erased in found.erased.items():
            if erased.trace is None and erased.kind in ("sample", "dataset"):
                (found.trained if erased.kind == "sample" else found.held)[digest] = None
            elif erased.trace and erased.kind == "sample":
                self._search_sample(digest, erased.trace, blind=digest in blind)
            elif erased.trace and erased.kind == "dataset":
                hits = (self._by_file.get(file.sha256) for file in erased.trace.files)
                if count := sum(hit.count or 0 for hit in hits if hit):
                    found.held[digest] = count


def _named(file: StoredFile) -> str:
    return f"{file.name} (sha256 {file.sha256[:12]})"


def _describe(table: TableFile, rows: Array) -> list[Match]:
    if not {"source", "record", "id", "domain"} <= table.names:
        return []
    hashes, sources = (hex_of(as_keys(table.tensor(name)[rows])) for name in ("content_hash", "source"))
    ids, domains = (map(table.ragged(name).string, rows.tolist()) for name in ("id", "domain"))
    return list(map(Match, rows.tolist(), hashes, ids, domains, sources, table.tensor("record")[rows].tolist()))
