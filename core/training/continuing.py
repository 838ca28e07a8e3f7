"""Continuing BPE from a model's own tokens.

The text is encoded with the model, and the BPE kernel goes on from there. New merges rank after all old ones, so an
encoding with them is the model's encoding with some neighbours joined.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tokenmill import progress
from tokenmill.arrays.ragged import Ragged
from tokenmill.tokenizer.encode.fast import FastEncoder
from tokenmill.tokenizer.engine import Engine
from tokenmill.tokenizer.model import Kind, MergeModel, Model, Normalization
from tokenmill.tokenizer.vocabulary import vocabulary_of
from tokenmill.training.bpe import Merges, lacking_bytes, learn_merges
from tokenmill.training.counts import WordCounts
from tokenmill.training.rules import MAX_PIECE_CHARACTERS, MAX_TOKEN_BYTES


@dataclass(frozen=True)
class MergeTarget:
    """Learn up to `limit` tokens from `table`. None may spell a `banned` text."""

    table: WordCounts
    limit: int
    min_frequency: int
    banned: Sequence[bytes] = ()
    whole_characters: bool = False
    """Whether the model's byte merges keep to character boundaries, and the new ones must too."""


def segment(model: Model, words: Ragged) -> Ragged:
    """Return each row's ids, with no splitting or normalising. Rows for a byte-level model need not be UTF-8."""
    if isinstance(model, MergeModel):
        return FastEncoder(replace(model, split=None, whole_words=False), model.tokens).encode(words)
    return Engine(replace(model, normalization=Normalization())).encode(words)


def continue_merges(model: Model, target: MergeTarget) -> Merges:
    """The symbols of the result are the model's ids."""
    tokens = vocabulary_of(model).tokens
    if isinstance(model, MergeModel):
        sizes, max_size = np.array(list(map(len, tokens))), MAX_TOKEN_BYTES
    else:
        sizes, max_size = np.array(list(map(len, model.pieces))), MAX_PIECE_CHARACTERS
    sizes[np.array(model.kinds) != Kind.NORMAL] = max_size  # so bytes, symbols and the unknown token join nothing
    # An old token that its own text does not encode to could be learned a second time, and a file holds it only once.
    names = tokens if isinstance(model, MergeModel) else [text.encode() for text in model.texts]
    spoken_for = Ragged.of_bytes([] if model.model_type == "unigram" else [*names, *target.banned])
    ids = segment(model, Ragged.concat([target.table.words, spoken_for]))
    several = np.flatnonzero(ids.lengths > 1)
    rows, banned = several[several < len(target.table)], several[several >= len(target.table)]
    with progress.stage("Merging", target.limit, "merges") as advance:
        merges = learn_merges(
            ids.take(rows),
            target.table.counts[rows],
            sizes,
            limit=target.limit,
            max_size=max_size,
            min_frequency=target.min_frequency,
            banned=ids.take(banned),
            lacking=lacking_bytes(tokens) if target.whole_characters and isinstance(model, MergeModel) else None,
            advance=advance,
        )
    single = np.flatnonzero(ids.lengths[: len(target.table)] == 1)
    np.add.at(merges.usage, ids.data[ids.offsets[single]], target.table.counts[single])
    return merges
