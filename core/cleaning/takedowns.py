"""The documents that a registry keeps out of every run, known by their hashes and by those of their input files."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from tokenmill.arrays.documents import ORIGINAL_HASH, Documents, as_keys, is_among
from tokenmill.arrays.hash_sets import NO_KEYS, as_hashes
from tokenmill.arrays.ragged import Array
from tokenmill.arrays.tensors import map_tensors, write_tensors
from tokenmill.corpus.tally import Tally

TAKEDOWN = "takedown"  # the reason under `dropped`
LIST_FILE = "takedown.safetensors"
LIST_SCHEMA = "tokenmill.takedown.v1"

_SOUGHT_IN = {"content_hash": "documents", ORIGINAL_HASH: "documents", "source": "sources"}


def write_list(path: Path, documents: Array, sources: Array, origins: Array = NO_KEYS) -> None:
    """All are distinct keys, sorted. `origins` are files that held some of the documents, and are not kept out."""
    keys = {"documents": documents, "sources": sources} | ({"origins": origins} if len(origins) else {})
    write_tensors(path, {name: as_hashes(each) for name, each in keys.items()}, schema=LIST_SCHEMA)


def read_list(path: Path) -> dict[str, Array]:
    """Return the keys of its `documents`, `sources` and `origins`."""
    return {"origins": NO_KEYS} | {name: as_keys(each) for name, each in map_tensors(path, schema=LIST_SCHEMA).items()}


def _prefixes(hashes: Array) -> Array:
    return np.ascontiguousarray(hashes[:, :8]).view(">u8")[:, 0].astype(np.uint64)


class Takedowns:
    """Holds only the first eight bytes of each hash. A list is opened again when a document begins like one of its."""

    def __init__(self, digests: Sequence[str] = (), path_of: Callable[[str], Path] = Path) -> None:
        self._digests, self._path_of = digests, path_of
        lists = (read_list(path_of(digest)) for digest in digests)
        prefixes = [np.concatenate([_prefixes(as_hashes(each[n])) for n in ("documents", "sources")]) for each in lists]
        joined = np.concatenate([np.empty(0, np.uint64), *prefixes])
        order = np.argsort(joined, kind="stable")  # which merges sorted runs
        self._prefixes = joined[order]
        self._owners = np.repeat(np.arange(len(digests), dtype=np.int32), list(map(len, prefixes)))[order]

    def __bool__(self) -> bool:
        return bool(len(self._prefixes))

    def find(self, documents: Documents) -> dict[str, Array]:
        """Return the rows that must go, each under the digest of the first list that names it."""
        columns = {name: documents.array(name) for name in _SOUGHT_IN if name in documents.columns}
        prefixes = np.unique(np.concatenate([_prefixes(hashes) for hashes in columns.values()]))
        suspects = prefixes[is_among(prefixes, self._prefixes)]
        spans = zip(self._prefixes.searchsorted(suspects), self._prefixes.searchsorted(suspects, "right"), strict=True)
        found, left = {}, np.ones(len(documents), bool)
        for owner in sorted({owner for start, stop in spans for owner in self._owners[start:stop].tolist()}):
            keys = read_list(self._path_of(self._digests[owner]))
            named = [is_among(as_keys(hashes), keys[_SOUGHT_IN[name]]) for name, hashes in columns.items()]
            if len(rows := np.flatnonzero(np.any(named, axis=0) & left)):
                found[self._digests[owner]], left[rows] = rows, False
        return found

    def sift(self, batches: Iterable[Documents], tally: Tally) -> Iterator[Documents]:
        """Yield the documents that stay, and count the others."""
        for documents in batches:
            found = self.find(documents) if self else {}
            for digest, rows in found.items():
                tally.drop_rows(documents, rows, TAKEDOWN)
                tally.takedowns[digest] += len(rows)
            if not found:
                yield documents
            elif len(kept := np.delete(np.arange(len(documents)), np.concatenate(list(found.values())))):
                yield documents.take(kept)
