"""Documents as columns: what readers yield, what encoders add to, and what a shard holds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tokenmill.arrays.ragged import Array, Ragged

Column = Array | Ragged

ORIGINAL_HASH = "original_hash"
TURN = "turn"  # int64: tells apart the examples of one conversation, which share its content hash


def as_keys(hashes: Array) -> Array:
    """View uint8 [n, 32] as n values that can be sorted and searched."""
    return np.ascontiguousarray(hashes).view("S32")[:, 0]


def is_among(values: Array, ordered: Array) -> Array:
    """Tell which values are in a sorted array, which is not sorted again as by np.isin."""
    if not len(ordered):
        return np.zeros(len(values), bool)
    return np.asarray(ordered[ordered.searchsorted(values) % len(ordered)] == values)


@dataclass(frozen=True)
class Documents:
    """A table with one row per document. Every table has the columns that say what a document is and whence it came:

    content_hash  uint8 [n, 32]  SHA-256 of the UTF-8 text (or of a conversation's or an episode's canonical form)
    domain        ragged text
    group         ragged text    empty where no group field is set
    id            ragged text    empty where the record has none
    source        uint8 [n, 32]  SHA-256 of the input file
    record        int64 [n]      line, row or item number in that file, from 1

    Readers add `text`. Encoders replace it with `tokens`, and may add more, such as `loss_mask`. Where masks or a
    filter are in use, `original_hash` is the SHA-256 of the text before they altered it.
    """

    columns: Mapping[str, Column]

    @classmethod
    def concat(cls, parts: Sequence["Documents"]) -> "Documents":
        """Join one or more tables that have the same columns."""
        if len(parts) == 1:
            return parts[0]
        if any(ORIGINAL_HASH in part.columns for part in parts):
            parts = [part.adding(**{ORIGINAL_HASH: part.original_hashes}) for part in parts]
        return cls(
            {
                name: Ragged.concat([part.ragged(name) for part in parts])
                if isinstance(column, Ragged)
                else np.concatenate([part.array(name) for part in parts])
                for name, column in parts[0].columns.items()
            }
        )

    def __len__(self) -> int:
        return len(self.columns["content_hash"])

    @property
    def original_hashes(self) -> Array:
        return self.array(ORIGINAL_HASH if ORIGINAL_HASH in self.columns else "content_hash")

    def array(self, name: str) -> Array:
        column = self.columns[name]
        assert not isinstance(column, Ragged), name
        return column

    def ragged(self, name: str) -> Ragged:
        column = self.columns[name]
        assert isinstance(column, Ragged), name
        return column

    def adding(self, **columns: Column) -> "Documents":
        return Documents({**self.columns, **columns})

    def without(self, *names: str) -> "Documents":
        return Documents({name: column for name, column in self.columns.items() if name not in names})

    def take(self, rows: Array) -> "Documents":
        """Return a copy of the rows with these indices, in this order."""
        return Documents({name: c.take(rows) if isinstance(c, Ragged) else c[rows] for name, c in self.columns.items()})

    def slice(self, start: int, stop: int) -> "Documents":
        """Return rows start to stop, without copying."""
        return Documents(
            {name: c.slice(start, stop) if isinstance(c, Ragged) else c[start:stop] for name, c in self.columns.items()}
        )
