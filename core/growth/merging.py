"""Growing a BPE model by merges that rank after all of its own."""

import numpy as np

from tokenmill.tokenizer.model import Kind, MergeModel, PieceModel
from tokenmill.training.alphabet import character_counts
from tokenmill.training.continuing import MergeTarget, continue_merges
from tokenmill.training.words import code_points


def grow_byte_bpe(parent: MergeModel, target: MergeTarget) -> MergeModel:
    return parent.with_merges(continue_merges(parent, target).pairs.tolist())


def grow_piece_bpe(parent: PieceModel, target: MergeTarget) -> PieceModel:
    pieces = propose_pieces(parent, target)
    lowest = min(
        (score for score, kind in zip(parent.scores, parent.kinds, strict=True) if kind == Kind.NORMAL), default=0
    )
    # Files hold scores as float32, and some put pieces at -1e9, where a step of 1 would be lost.
    step = max(1.0, 2 * float(np.spacing(np.float32(abs(lowest) + len(pieces)))))
    return parent.with_pieces(pieces, (float(np.float32(lowest - step * (rank + 1))) for rank in range(len(pieces))))


def propose_pieces(parent: PieceModel, target: MergeTarget) -> list[str]:
    """Return new characters and merged pieces, those that save the most tokens first.

    A character that has no piece costs a token for each of its bytes. It is at least as frequent as any pair that it
    is part of, so it comes before every piece that needs it.
    """
    savings = _missing_characters(parent, target)
    extended = parent.with_pieces(list(savings), [min(parent.scores)] * len(savings))
    merges = continue_merges(extended, target)
    texts = merges.spell(extended.texts)
    for text, count in zip(texts, merges.counts.tolist(), strict=True):
        savings.setdefault(text, count)
    taken = {*parent.texts, *(text.decode() for text in target.banned)}
    return sorted((text for text in savings if text not in taken), key=lambda text: -savings[text])[: target.limit]


def _missing_characters(parent: PieceModel, target: MergeTarget) -> dict[str, int]:
    counts, known = character_counts(code_points(target.table.words), target.table.counts), set(parent.texts)
    frequent = (chr(point) for point in np.flatnonzero(counts >= target.min_frequency).tolist())
    return {text: int(counts[ord(text)]) * max(len(text.encode()) - 1, 1) for text in frequent if text not in known}
