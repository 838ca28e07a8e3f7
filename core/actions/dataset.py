"""Action datasets: each document is one episode's ids, with no BOS or EOS."""

import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tokenmill.actions import reference
from tokenmill.actions.cells import to_atoms
from tokenmill.actions.episodes import Episode, read_episodes
from tokenmill.actions.options import EpisodeOptions
from tokenmill.actions.tokenizer import ActionTokenizer
from tokenmill.arrays.documents import Documents
from tokenmill.arrays.ragged import Array, Ragged, offsets_of
from tokenmill.corpus.inputs import Unit
from tokenmill.corpus.tally import Tally
from tokenmill.dataset.checking import Problem
from tokenmill.errors import InputError

CLIPPED = "clipped_to_bins"


def episode_hash(steps: Array) -> bytes:
    """Hash the values and the shape, whatever type they were stored in."""
    kind = "<f8" if steps.dtype.kind == "f" else "<i8"
    return hashlib.sha256(f"{kind} {len(steps)}\n".encode() + steps.astype(kind).tobytes()).digest()


def _hashes(digests: Sequence[bytes]) -> Array:
    return Ragged.of_bytes(digests).data.reshape(-1, 32)


def describe_episodes(episodes: Sequence[Episode]) -> Documents:
    """Return the standard columns for one file's episodes."""
    file = episodes[0].file
    return Documents(
        {
            "content_hash": _hashes([episode_hash(episode.steps) for episode in episodes]),
            "domain": Ragged.of_strings([file.domain] * len(episodes)),
            "group": Ragged.of_strings([""] * len(episodes)),
            "id": Ragged.of_strings(episode.label for episode in episodes),
            "source": _hashes([bytes.fromhex(file.sha256)] * len(episodes)),
            "record": np.array([episode.record for episode in episodes], np.int64),
        }
    )


class ActionEncoder:
    def __init__(self, tokenizer: Path, reading: EpisodeOptions) -> None:
        self._tokenizer = ActionTokenizer.load(tokenizer)
        self._reading = reading
        self.vocab_size = self._tokenizer.vocab_size
        self.framing: dict[str, Any] = {"bos": None, "eos": None}

    def encode(self, unit: Unit, tally: Tally) -> Iterator[Documents]:
        binning = self._tokenizer._binning
        for file in unit.files:
            episodes = list(read_episodes(file, self._reading))
            tally.read(file.sha256, len(episodes))
            if episodes:
                yield self._encode_file(episodes)
            if binning:
                tally.repair(file.sha256, CLIPPED, sum(not binning.covers(episode.steps) for episode in episodes))

    def _encode_file(self, episodes: Sequence[Episode]) -> Documents:
        vocabulary = self._tokenizer.vocabulary
        cells = [self._tokenizer._cells(episode.steps, episode.place) for episode in episodes]
        offsets = offsets_of(list(map(len, cells)))
        atoms = to_atoms(np.concatenate(cells), offsets, vocabulary.bins, lambda index: episodes[index].place)
        binned = {"cells_hash": _hashes(list(map(episode_hash, cells)))} if self._tokenizer._binning else {}
        return describe_episodes(episodes).adding(tokens=vocabulary._table.apply(atoms), **binned)


class ActionChecker:
    checks = ("framing", "content", "reference")

    def __init__(self, tokenizer: Path, framing: dict[str, Any]) -> None:
        loaded = ActionTokenizer.load(tokenizer)
        self._vocabulary, self._framing = loaded.vocabulary, framing
        # Binning loses the floats, so what the ids must decode to is the cells.
        self._column = "cells_hash" if loaded._binning else "content_hash"
        self.vocab_size = loaded.vocab_size

    def check(self, documents: Documents, reference_rows: Array) -> Iterator[Problem]:
        if any(value is not None for value in self._framing.values()):
            yield Problem("framing", None, "the manifest names a BOS or an EOS, which episodes do not have")
        recorded = documents.columns.get(self._column)
        if not isinstance(recorded, np.ndarray) or recorded.shape != (len(documents), 32):
            yield Problem("schema", None, f"{self._column} is missing, or is not 32 bytes for each document")
            return
        bins, sampled = self._vocabulary.bins, set(reference_rows.tolist())
        merges = {pair: sum(bins) + rank for rank, pair in enumerate(self._vocabulary.merges)}
        for row, ids in enumerate(documents.ragged("tokens")):
            try:
                cells = self._vocabulary.decode(ids)
            except InputError:
                cells = np.empty(0)
            if not len(cells):
                yield Problem("framing", row, "its ids are not whole steps over one set of dimensions")
            elif episode_hash(cells) != recorded[row].tobytes():
                yield Problem("content", row, "it does not decode to the cells whose hash is recorded")
            elif row in sampled:
                atoms = (cells + offsets_of(bins)[:-1])[cells >= 0].tolist()
                if reference.encode(atoms, merges) != ids.tolist():
                    yield Problem("reference", row, "the reference encoder gives other ids for its cells")
