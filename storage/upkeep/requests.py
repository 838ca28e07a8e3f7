"""A request for documents, and which rows of a stored table answer it."""

import json
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from tokenmill.arrays.documents import ORIGINAL_HASH, as_keys, is_among
from tokenmill.arrays.hash_sets import NO_KEYS
from tokenmill.arrays.ragged import Array, Ragged
from tokenmill.arrays.tables import TableFile
from tokenmill.errors import CheckError
from tokenmill.storage.records import Artifact, StoredFile
from tokenmill.storage.store.base import Store
from tokenmill.storage.upkeep.findings import Stored

if TYPE_CHECKING:
    from tokenmill.dataset.containing import Needles

HASH_COLUMNS = ("content_hash", ORIGINAL_HASH)

_SPAN_ITEMS = 1 << 19  # ids or bytes: few enough that decoded text is still in the cache when it is searched


@dataclass(frozen=True)
class Request:
    """The documents that have one of these sorted keys, or came from those input files, or are in the domain, or hold
    one of the needles."""

    hashes: Array = field(default_factory=lambda: NO_KEYS)
    sources: Array = field(default_factory=lambda: NO_KEYS)
    domain: str | None = None
    needles: "Needles | None" = None

    @property
    def is_for_files(self) -> bool:
        return bool(len(self.sources)) and not len(self.hashes) and not self.domain

    def adding(self, hashes: Array) -> "Request":
        return replace(self, hashes=np.union1d(self.hashes, hashes))

    def rows_by_key(self, table: TableFile) -> Array:
        """Flag the rows that are asked for by a hash."""
        flags = np.zeros(len(table.tensor("content_hash")), bool)
        for name, keys in [*((name, self.hashes) for name in HASH_COLUMNS), ("source", self.sources)]:
            if len(keys) and name in table.names:
                flags |= is_among(as_keys(table.tensor(name)), keys)
        return flags

    def rows_by_domain(self, table: TableFile) -> Array | bool:
        """A name with a dot may be a web site's, and is then sought in ids and groups too."""
        if not self.domain or "domain" not in table.names:
            return False
        from tokenmill.dataset.containing import host_pattern, label_pattern, matching

        flags = matching(table.ragged("domain"), label_pattern(self.domain))
        for name in {"domain", "group", "id"} & table.names if "." in self.domain else ():
            flags |= matching(table.ragged(name), host_pattern(self.domain))
        return flags


class TextSearch:
    """Searches a table's text, or the text of its ids, in spans that a pool of threads shares."""

    def __init__(
        self, store: Store, needles: "Needles", stored: Mapping[str, Stored], pool: ThreadPoolExecutor
    ) -> None:
        self._store, self._needles, self._pool = store, needles, pool
        own = (each.artifact.subfolder("tokenizer") for each in stored.values() if each.kind == "dataset")
        self._tokenizers = {tokenizer.digest: tokenizer for tokenizer in own}
        self._tokenizers |= {digest: each.artifact for digest, each in stored.items() if each.kind == "tokenizer"}
        self._lock = threading.Lock()

    def rows(self, artifact: Artifact, file: StoredFile, table: TableFile) -> Array | None:
        """Flag the rows that hold a needle, or return None if the table has no text."""
        from tokenmill.dataset.containing import matching, token_search
        from tokenmill.dataset.shard import read_shard
        from tokenmill.tokenizer.engine import open_engine

        if "tokens" in table.names and {"text_bytes", "loss_mask"} & table.names:
            with self._lock:
                engine = open_engine(self._store.folder(self._tokenizer_of(artifact, file)))
            tokens = read_shard(self._store.file(file)).ragged("tokens")  # mapped, so that its size does not matter
            return self._in_spans(tokens, token_search(engine, self._needles))
        for name in {"text", "words"} & table.names:
            if {"offsets", f"{name}_offsets"} & table.names:
                return self._in_spans(table.ragged(name), partial(matching, pattern=self._needles.pattern()))
        return None

    def _in_spans(self, rows: Ragged, search: Callable[[Ragged], Array]) -> Array:
        found = self._pool.map(lambda span: search(rows.slice(*span)), rows.spans(_SPAN_ITEMS))
        return np.concatenate([np.empty(0, bool), *found])

    def _tokenizer_of(self, artifact: Artifact, shard: StoredFile) -> Artifact:
        try:
            sidecar = artifact.file(f"{shard.name.removesuffix('.safetensors')}.json")
            digest = json.loads(self._store.file(sidecar).read_bytes())["tokenizer"]
            return self._tokenizers.get(digest) or artifact.subfolder(f"ancestors/{digest.removeprefix('sha256:')}")
        except (KeyError, ValueError) as error:
            raise CheckError(f"{shard.name} names no tokenizer.") from error
