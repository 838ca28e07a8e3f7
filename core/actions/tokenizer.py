"""A registered action tokenizer: a vocabulary over cells and, for float actions, the bins that make the cells."""

import os
from pathlib import Path
from typing import Self

from numpy.typing import ArrayLike

from tokenmill.actions.binning import BINNING_FILE, Binning, as_floats
from tokenmill.actions.cells import as_cells, as_steps, ragged_row
from tokenmill.actions.vocabulary import BPE_FILE, ActionVocabulary
from tokenmill.arrays.ragged import Array
from tokenmill.errors import InputError


class ActionTokenizer:
    """What `tokenmill actions train` makes. Open one with `ActionTokenizer.load(folder)`."""

    def __init__(self, vocabulary: ActionVocabulary, binning: Binning | None) -> None:
        self.vocabulary = vocabulary
        self._binning = binning

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> Self:
        path = Path(folder).expanduser()
        if not (path / BPE_FILE).is_file():
            raise InputError(f"{path}: no {BPE_FILE} here. Give a tokenizer that `tokenmill actions train` made.")
        vocabulary, binned = ActionVocabulary.load(path), (path / BINNING_FILE).exists()
        return cls(vocabulary, Binning.read(path / BINNING_FILE, vocabulary.bins) if binned else None)

    @property
    def vocab_size(self) -> int:
        return self.vocabulary.vocab_size

    @property
    def edges(self) -> list[Array] | None:
        """Each dimension's bin edges, or None for a tokenizer of integer cells."""
        return [edges.copy() for edges in self._binning.edges] if self._binning else None

    def encode(self, episode: ArrayLike) -> list[int]:
        """Return the ids of [steps, dimensions]. A float beyond the edges takes the outermost bin."""
        return self.vocabulary.encode(self._cells(episode, "The episode"))

    def decode(self, ids: ArrayLike, active_dims: ArrayLike | None = None) -> Array:
        """Return [steps, dimensions]: each bin's center for float actions, or else the cells."""
        cells = self.vocabulary.decode(ids, active_dims)
        return self._binning.actions(cells) if self._binning else cells

    def _cells(self, episode: ArrayLike, place: str) -> Array:
        steps, width = as_steps(episode, place), len(self.vocabulary.bins)
        if steps.shape[1] != width:
            raise ragged_row(place, 0, steps.shape[1], width)
        if steps.dtype.kind not in ("f" if self._binning else "iu"):
            trained = "float actions" if self._binning else "integer cells"
            raise InputError(f"{place}: its values are {steps.dtype}, but the tokenizer is for {trained}. Give those.")
        return self._binning.cells(as_floats(steps, place)) if self._binning else as_cells(steps, place)
