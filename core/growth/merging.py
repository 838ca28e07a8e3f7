"""Continuing BPE from a parent's own tokens.

The new text is encoded with the parent, and the BPE kernel goes on from there. New merges rank after all old ones, so
an encoding with the child is the parent's encoding with some neighbours joined.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tokenmill import progress
from tokenmill.arrays.ragged import Ragged
from tokenmill.growth.segment import segment
from tokenmill.tokenizer.model import SPACE_MARK, Kind, MergeModel, Model, PieceModel
from tokenmill.tokenizer.vocabulary import vocabulary_of
from tokenmill.training.bpe import Merges, learn_merges
from tokenmill.training.counts import WordCounts
from tokenmill.training.rules import MAX_PIECE_CHARACTERS, MAX_TOKEN_BYTES
from tokenmill.training.words import code_points


@dataclass(frozen=True)
class GrowthTarget:
    """Learn up to `limit` tokens from `table`. None may spell a `banned` text."""

    table: WordCounts
    limit: int
    min_frequency: int
    banned: Sequence[bytes] = ()


def grow_byte_bpe(parent: MergeModel, target: GrowthTarget) -> MergeModel:
    return parent.with_merges(_continue(parent, target).pairs.tolist())


def grow_piece_bpe(parent: PieceModel, target: GrowthTarget) -> PieceModel:
    pieces = propose_pieces(parent, target)
    lowest = min(
        (score for score, kind in zip(parent.scores, parent.kinds, strict=True) if kind == Kind.NORMAL), default=0
    )
    # Files hold scores as float32, and some put pieces at -1e9, where a step of 1 would be lost.
    step = max(1.0, 2 * float(np.spacing(np.float32(abs(lowest) + len(pieces)))))
    return parent.with_pieces(pieces, (float(np.float32(lowest - step * (rank + 1))) for rank in range(len(pieces))))


def propose_pieces(parent: PieceModel, target: GrowthTarget) -> list[str]:
    """Return new characters and merged pieces, those that save the most tokens first.

    A character that has no piece costs a token for each of its bytes. It is at least as frequent as any pair that it
    is part of, so it comes before every piece that needs it.
    """
    savings = _missing_characters(parent, target)
    extended = parent.with_pieces(list(savings), [min(parent.scores)] * len(savings))
    merges = _continue(extended, target)
    texts = merges.spell([piece.replace(SPACE_MARK, " ") for piece in extended.pieces])
    for text, count in zip(texts, merges.counts.tolist(), strict=True):
        savings.setdefault(text, count)
    taken = {piece.replace(SPACE_MARK, " ") for piece in parent.pieces} | {text.decode() for text in target.banned}
    return sorted((text for text in savings if text not in taken), key=lambda text: -savings[text])[: target.limit]


def _missing_characters(parent: PieceModel, target: GrowthTarget) -> dict[str, int]:
    points, known = code_points(target.table.words), {piece.replace(SPACE_MARK, " ") for piece in parent.pieces}
    counts = np.zeros(int(points.data.max(initial=0)) + 1, np.int64)
    for span in points.spans(1 << 20):
        block = points.slice(*span)
        np.add.at(counts, block.data, np.repeat(target.table.counts[slice(*span)], block.lengths))
    frequent = (chr(point) for point in np.flatnonzero(counts >= target.min_frequency).tolist())
    return {text: int(counts[ord(text)]) * max(len(text.encode()) - 1, 1) for text in frequent if text not in known}


def _continue(model: Model, target: GrowthTarget) -> Merges:
    tokens = vocabulary_of(model).tokens
    if isinstance(model, MergeModel):
        sizes, max_size = np.array(list(map(len, tokens))), MAX_TOKEN_BYTES
    else:
        sizes, max_size = np.array(list(map(len, model.pieces))), MAX_PIECE_CHARACTERS
    sizes[np.array(model.kinds) != Kind.NORMAL] = max_size  # so bytes, symbols and the unknown token join nothing
    # An old token that its own text does not encode to could be learned a second time, and a file holds it only once.
    names = tokens if isinstance(model, MergeModel) else [p.replace(SPACE_MARK, " ").encode() for p in model.pieces]
    spoken_for = Ragged.of_bytes([] if model.model_type == "unigram" else [*names, *target.banned])
    ids = segment(model, Ragged.concat([target.table.words, spoken_for]))
    several = np.flatnonzero(ids.lengths > 1)
    rows, banned = several[several < len(target.table)], several[several >= len(target.table)]
    with progress.stage("Merging", target.limit, "merges") as advance:
        return learn_merges(
            ids.take(rows),
            target.table.counts[rows],
            sizes,
            limit=target.limit,
            max_size=max_size,
            min_frequency=target.min_frequency,
            banned=ids.take(banned),
            advance=advance,
        )
