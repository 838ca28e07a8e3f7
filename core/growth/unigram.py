"""Growing a unigram model while the old pieces keep their scores.

Candidates come from continued BPE. They are then thinned as in training, by the tokens that each one saves, but
counted on the encodings themselves: EM would move the old scores, and with them the cuts in old text.
"""

from dataclasses import replace
from statistics import median_low

import numpy as np

from tokenmill import progress
from tokenmill.arrays.ragged import Array, Ragged
from tokenmill.growth.merging import propose_pieces
from tokenmill.tokenizer.model import SCORE_STEP, Kind, PieceModel
from tokenmill.training.continuing import MergeTarget, segment
from tokenmill.training.counts import WordCounts
from tokenmill.training.lattice import Trie, best_cuts
from tokenmill.training.native import CANDIDATES_PER_PIECE
from tokenmill.training.unigram import KEPT_PER_ROUND
from tokenmill.training.words import code_points

_SCORE_WITHOUT_OLD_PIECES = -10.0
_EMPTY = PieceModel("unigram", ("<\0>",), (0.0,), (Kind.UNKNOWN,))  # no text is learned with a NUL in it


def grow_unigram(parent: PieceModel, target: MergeTarget) -> PieceModel:
    candidates = propose_pieces(parent, replace(target, limit=CANDIDATES_PER_PIECE * target.limit))
    old = _ordinary_pieces(parent)
    # A character earns its id in the order of proposal, and a piece needs ids for all of its characters.
    late = {text for text in candidates[target.limit :] if len(text) == 1}
    candidates = [text for text in candidates if late.isdisjoint(text)]
    if not candidates:
        return parent
    # With one score for all new pieces, the best cut among them is the shortest.
    floor = median_low(old.values()) if old else _SCORE_WITHOUT_OLD_PIECES
    alphabet = set(target.table.words.data.tobytes().decode())
    old = {text: score for text, score in old.items() if alphabet.issuperset(text)}
    with progress.stage("Pruning", max(len(candidates) - target.limit, 0), "pieces") as advance:
        while (held := len(candidates)) > target.limit:
            worth = _worth(old, candidates, floor, target.table)
            kept = np.argsort(-worth, kind="stable")[: max(target.limit, int(held * KEPT_PER_ROUND))]
            candidates = [candidates[index] for index in np.sort(kept).tolist()]
            advance(held - len(candidates))
    return parent.with_pieces(candidates, _score(old, candidates, floor)[0])


def _ordinary_pieces(model: PieceModel) -> dict[str, float]:
    entries = zip(model.texts, model.scores, model.kinds, strict=True)
    pieces = {text: score for text, score, kind in entries if kind == Kind.NORMAL}
    for symbol in model.user_symbols:
        pieces.pop(symbol, None)
    return pieces


def _score(old: dict[str, float], new: list[str], floor: float) -> tuple[Array, Array]:
    """Return each new piece's score, and the length of the best cut of its text without it.

    The score is `floor`, or just enough more for the piece to beat every such cut, which makes it reachable.
    """
    pieces = code_points(Ragged.of_strings([*old, *new]))
    inner = Trie.of(pieces).lattice(pieces, proper=True)
    shorter, own = inner.data[inner.offsets[:-1]], inner.slice(len(old), len(inner))
    scores = np.ceil(np.full(len(new), floor) / SCORE_STEP) * SCORE_STEP
    while True:
        rivals, tokens = best_cuts(own, np.concatenate([list(old.values()), scores]), inner.lengths, shorter)
        needed = np.ceil(rivals / SCORE_STEP + 0.5) * SCORE_STEP
        if (scores >= needed).all():
            return scores, tokens
        scores = np.maximum(scores, needed)


def _worth(old: dict[str, float], new: list[str], floor: float, table: WordCounts) -> Array:
    """Estimate how many more tokens the text would take without each new piece. Characters must stay."""
    scores, tokens = _score(old, new, floor)
    trial = _EMPTY.with_pieces([*old, *new], [*old.values(), *scores])
    ids = segment(trial, table.words)
    usage = np.bincount(ids.data, np.repeat(table.counts, ids.lengths), trial.vocab_size)[-len(new) :]
    return np.where([len(text) == 1 for text in new], np.inf, usage * (tokens - 1))
