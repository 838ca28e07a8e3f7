"""What is kept of a purged artifact: its documents' hashes and origins, so that `find` can say what it had.

A trace has all of them, since a later request may be for any. It has no text, no ids and no document's name.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from tokenmill.arrays.documents import Column
from tokenmill.arrays.hash_sets import as_hashes
from tokenmill.arrays.tables import write_table
from tokenmill.cleaning.rejections import near_pairs
from tokenmill.errors import CheckError
from tokenmill.sampling.sample import DOCUMENTS_FILE
from tokenmill.storage.records import PART, Artifact, StoredFile
from tokenmill.storage.store.base import Store
from tokenmill.storage.store.tables import open_table, opener, table_files
from tokenmill.storage.upkeep.findings import Stored
from tokenmill.storage.upkeep.requests import HASH_COLUMNS
from tokenmill.storage.upkeep.search import d2_documents

SCHEMA = "tokenmill.trace.v1"


def trace_of_sample(sample: Artifact) -> Artifact | None:
    """Its list of documents is a trace as it is."""
    return next((Artifact.of([file]) for file in sample.files if file.name == DOCUMENTS_FILE), None)


class Tracer:
    """Writes traces into the store. Versions share most of their shards, and each is read once."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._written: dict[str, StoredFile | None] = {}

    def trace(self, stored: Stored) -> Artifact | None:
        """Return None if it keeps no hashes, or if damage would leave the trace with only some."""
        try:
            if stored.kind == "sample" and (trace := trace_of_sample(stored.artifact)):
                with open_table(self._store, trace.files[0]):
                    return trace
            files = list(self._files(stored)) if stored.kind in ("dataset", PART) else []
        except CheckError:
            return None
        return Artifact.of(files) if files else None

    def _files(self, stored: Stored) -> Iterator[StoredFile]:
        if stored.has_sidecars:
            for shard, keys in d2_documents(opener(self._store), stored.artifact):
                yield replace(self._write({"content_hash": as_hashes(keys)}), name=shard.name)
            return
        for file in table_files(stored.artifact):
            if file.sha256 not in self._written:
                self._written[file.sha256] = self._trace_table(file)
            if written := self._written[file.sha256]:
                yield replace(written, name=file.name)

    def _trace_table(self, file: StoredFile) -> StoredFile | None:
        with open_table(self._store, file) as table:
            if not {"content_hash", "source"} <= table.names or {"reason", "match"} & table.names:
                pairs = near_pairs(table)  # such a list is of documents that were left out
                return self._write(pairs) if pairs else None
            columns: dict[str, Column] = {n: table.tensor(n) for n in (*HASH_COLUMNS, "source") if n in table.names}
            return self._write(columns | ({"domain": table.ragged("domain")} if "domain" in table.names else {}))

    def _write(self, columns: Mapping[str, Column]) -> StoredFile:
        with self._store.scratch() as folder:
            write_table(folder / "trace", columns, schema=SCHEMA)
            return self._store.put(folder).files[0]
