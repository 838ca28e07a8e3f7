"""The documents of one unit that a rule has rejected, each with the reason and what was measured.

A text may pass in one domain and fail in another, so a rejection names a document's place, and not just its hash.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tokenmill.arrays.documents import Documents
from tokenmill.arrays.hash_sets import as_hashes
from tokenmill.arrays.ragged import Array, Ragged, offsets_of
from tokenmill.arrays.tables import TableFile, map_table, write_table
from tokenmill.cleaning.python_filter import UNSTEADY
from tokenmill.errors import InputError

REJECTED_SCHEMA = "tokenmill.rejected.v1"
REJECTED_FILE = "rejected.safetensors"
MATCHES_FILE = "contaminated.jsonl"  # for people: the documents that hold a benchmark's text

NEAR_DUPLICATE = "near_duplicate"


def write_rejections(folder: Path, documents: Documents, rows: Array, reasons: Ragged, matches: Ragged) -> None:
    """`documents` are the rejected ones, and `rows` their places among the unit's. With none, no file is left."""
    if len(rows):
        origins = Documents({name: documents.array(name) for name in ("content_hash", "source", "record")})
        table = origins.adding(row=rows.astype(np.int64), reason=reasons, match=matches)
        write_table(folder / REJECTED_FILE, table.columns, schema=REJECTED_SCHEMA)


def keeper_name(place: str, content_hash: Array) -> str:
    return f"{place} (sha256:{content_hash.tobytes().hex()})"


def near_match(similarity: float, keeper: str) -> str:
    return f"similarity {similarity:.3f} to {keeper}"


def near_pairs(table: TableFile) -> dict[str, Array]:
    """Return the hashes of each near `copy` that a table drops, and of its `keeper`, with which its match ends."""
    if {"copy", "keeper"} <= table.names:  # the trace of such a table
        return {name: table.tensor(name) for name in ("copy", "keeper")}
    if not {"content_hash", "reason", "match"} <= table.names:
        return {}
    rows = np.flatnonzero([reason == NEAR_DUPLICATE for reason in table.ragged("reason").strings()])
    named = (match[-65:-1] for match in _pick(table.ragged("match"), rows).strings())
    keepers = as_hashes(np.frombuffer(bytes.fromhex("".join(named)), "S32"))
    return {"copy": table.tensor("content_hash")[rows], "keeper": keepers} if len(rows) else {}


@dataclass(frozen=True)
class Rejections:
    """`table` is in the order of the rows, and has each once."""

    table: Documents

    @classmethod
    def read(cls, paths: Sequence[Path]) -> "Rejections":
        """Join one or more files. Where several have a document, the first gives the reason."""
        table = Documents.concat([map_table(path, schema=REJECTED_SCHEMA).documents() for path in paths])
        rows = np.unique(table.array("row"), return_index=True)[1]
        columns = {name: _pick(c, rows) if isinstance(c, Ragged) else c[rows] for name, c in table.columns.items()}
        return cls(Documents(columns))

    def in_order(self, documents: Documents, first_row: int) -> Array:
        """Given the unit's documents from this row on, return each one's place in the table, or -1."""
        start, stop = self.table.array("row").searchsorted([first_row, first_row + len(documents)])
        places = np.full(len(documents), -1)
        places[self.table.array("row")[start:stop] - first_row] = np.arange(start, stop)
        return self._checked(documents, places)

    def among(self, documents: Documents) -> Array:
        """Do the same for some of the unit's documents in any order, such as a shard's."""
        own, sought = origins_of(self.table), origins_of(documents)
        if not len(own):
            return np.full(len(documents), -1)
        order = np.argsort(own)
        places = order[own.searchsorted(sought, sorter=order) % len(own)]
        return self._checked(documents, np.where(own[places] == sought, places, -1))

    def of_all_copies(self, sources: Iterable[str]) -> "Rejections":
        """Equal files in a unit have the same origins. Leave out those that stay in one of them."""
        copies = Counter(sources)
        if max(copies.values()) == 1:
            return self
        _, groups, counts = np.unique(origins_of(self.table), return_inverse=True, return_counts=True)
        wanted = [copies[source.tobytes().hex()] for source in self.table.array("source")]
        return Rejections(self.table.take(np.flatnonzero(counts[groups] == wanted)))

    def by_reason(self, places: Array) -> dict[str, Array]:
        """Flag the rejected documents, for each reason."""
        reasons, codes = _pick(self.table.ragged("reason"), places[places >= 0]).categories()
        all_codes = np.full(len(places), -1)
        all_codes[places >= 0] = codes
        return {reason: all_codes == code for code, reason in enumerate(reasons)}

    def _checked(self, documents: Documents, places: Array) -> Array:
        found = places >= 0
        if not np.array_equal(documents.array("content_hash")[found], self.table.array("content_hash")[places[found]]):
            raise InputError(UNSTEADY)
        return places


def _pick(column: Ragged, rows: Array) -> Ragged:
    """`Ragged.take` for these few short rows. A rerun needs no other kernel, and the first is slow to load."""
    lengths = column.lengths[rows]
    offsets = offsets_of(lengths)
    return Ragged(column.data[(column.offsets[rows] - offsets[:-1]).repeat(lengths) + np.arange(offsets[-1])], offsets)


def origins_of(documents: Documents) -> Array:
    """Return each document's file and record as one key."""
    records = documents.array("record").astype(">i8").view(np.uint8).reshape(-1, 8)
    return np.column_stack([documents.array("source"), records]).view("S40")[:, 0]
