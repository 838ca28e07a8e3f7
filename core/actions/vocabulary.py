"""A vocabulary over integer cells, and its file."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from tokenmill.actions.cells import as_cells, check_bins, from_atoms, to_atoms
from tokenmill.arrays.ragged import Array, offsets_of
from tokenmill.errors import InputError
from tokenmill.io.files import atomic_file, read_json
from tokenmill.io.hashing import canonical_json
from tokenmill.training.bpe import MAX_SYMBOLS
from tokenmill.training.merge_table import MergeTable

SCHEMA = "tokenmill.action-bpe.v1"
BPE_FILE = "bpe.json"


class ActionVocabulary:
    """An id for each cell of each dimension, then one for each merge: merge i has the id `sum(bins) + i`."""

    def __init__(self, bins: Iterable[int], merges: Iterable[Sequence[int]] = ()) -> None:
        self._bins = check_bins(bins)
        self._table = MergeTable.of(_check_merges(merges, sum(self._bins)), sum(self._bins))
        spans = [1] * sum(self._bins)
        for left, right in zip(*self._table.pairs.T.tolist(), strict=True):
            spans.append(min(spans[left] + spans[right], MAX_SYMBOLS + 1))  # a file can double them without end
        self._spans = np.array(spans, np.int64)

    @property
    def bins(self) -> tuple[int, ...]:
        return self._bins

    @property
    def merges(self) -> list[tuple[int, int]]:
        return list(zip(*self._table.pairs.T.tolist(), strict=True))

    @property
    def vocab_size(self) -> int:
        return len(self._spans)

    def encode(self, episode: ArrayLike) -> list[int]:
        """Return the ids of an integer array [steps, dimensions]."""
        cells = as_cells(episode, "The episode")
        atoms = to_atoms(cells, offsets_of([len(cells)]), self._bins, lambda _: "The episode")
        return list(self._table.apply(atoms).data.tolist())

    def decode(self, ids: ArrayLike, active_dims: ArrayLike | None = None) -> Array:
        """Return int64 [steps, dimensions], with -1 in the inactive ones.

        The ids show which dimensions are active. Give `active_dims`, as numbers or as a mask, to insist on them.
        """
        tokens = np.asarray(ids)
        if tokens.ndim != 1 or (tokens.size and tokens.dtype.kind not in "iu"):
            raise InputError("Give the ids as a flat list of integers.")
        if len(outside := tokens[(tokens < 0) | (tokens >= self.vocab_size)]):
            raise InputError(
                f"The id {outside[0]} is outside the vocabulary of {self.vocab_size}. Check the tokenizer."
            )
        tokens = tokens.astype(np.int32)
        if (total := int(self._spans[tokens].sum())) > MAX_SYMBOLS:
            raise InputError(f"The ids span more than {MAX_SYMBOLS:,} cells. Decode one episode at a time.")
        return from_atoms(self._table.expand(tokens, total), self._bins, active_dims)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write bpe.json: at a path that ends in .json, or else into that folder."""
        record = {"schema": SCHEMA, "bins": self._bins, "merges": self.merges}
        with atomic_file(Path(path) if Path(path).suffix == ".json" else Path(path, BPE_FILE)) as temporary:
            temporary.write_bytes(canonical_json(record) + b"\n")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a bpe.json, or the one in a folder."""
        file = Path(path, BPE_FILE) if Path(path).is_dir() else Path(path)
        match read_json(file):
            case {"bins": list(bins), "merges": list(merges), **rest} if rest.get("schema", SCHEMA) == SCHEMA:
                try:
                    return cls(bins, merges)
                except InputError as error:
                    raise InputError(f"{file}: {error}") from None
        raise InputError(f'{file}: not a {SCHEMA} file with "bins" and "merges". Restore it, or upgrade tokenmill.')

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ActionVocabulary) and (self.bins, self.merges) == (other.bins, other.merges)

    def __repr__(self) -> str:
        return f"ActionVocabulary(bins={self._bins}, vocab_size={self.vocab_size})"


def _check_merges(merges: Iterable[Sequence[int]], atoms: int) -> Array:
    try:
        pairs = np.asarray(merges if isinstance(merges, np.ndarray) else list(merges))
    except ValueError:
        pairs = np.empty(1, object)
    if len(pairs) and (pairs.shape[1:] != (2,) or pairs.dtype.kind not in "iu"):
        raise InputError("Give each merge as two integers, [left, right].")
    pairs = pairs.reshape(-1, 2)
    if len(wrong := np.flatnonzero(((pairs < 0) | (pairs >= atoms + np.arange(len(pairs))[:, None])).any(axis=1))):
        raise InputError(f"Merge {wrong[0]} is {pairs[wrong[0]].tolist()}. Join only ids that come before it.")
    return pairs
