"""Bits per byte: what text costs under a bigram model of its ids, with interpolated Kneser-Ney smoothing.

The documents are dealt into folds, and each is scored by a model that was fitted on the other folds.
"""

import re
from collections import Counter

import numpy as np

from tokenmill.arrays.documents import as_keys
from tokenmill.arrays.ragged import Array, Ragged
from tokenmill.tokenizer.engine import Engine

FOLDS = 10
DISCOUNT = 0.75
LOST_BYTE_BITS = 32  # 8 would not do: a rare character that is spelled in bytes costs more, so dropping it would pay

_WORD = re.compile(rb"\S*\s|\S+")


def deal_folds(documents: Ragged) -> Array:
    """Return each document's fold, by the order of the texts' hashes. Equal texts share one."""
    return np.asarray(np.unique(as_keys(documents.sha256()), return_inverse=True)[1] % FOLDS)


def text_bits(engine: Engine, texts: Ragged, ids: Ragged, folds: Array) -> Array | None:
    """Return each text's bits, or None if there is no other fold to fit on.

    A word that the ids do not give back, with the white space that ends it, costs LOST_BYTE_BITS more for each byte.
    """
    if (folds == folds[0]).all():
        return None
    lost = [_lost_bytes(text.tobytes(), back.tobytes()) for text, back in zip(texts, engine.decode(ids), strict=True)]
    return np.asarray(_cross_validate(ids, folds, engine.vocab_size) + LOST_BYTE_BITS * np.array(lost))


def _lost_bytes(text: bytes, decoded: bytes) -> int:
    if text == decoded:
        return 0
    missing = Counter(_WORD.findall(text)) - Counter(_WORD.findall(decoded))
    return sum(len(word) * count for word, count in missing.items())


def _cross_validate(ids: Ragged, folds: Array, vocab_size: int) -> Array:
    before = np.roll(ids.data, 1).astype(np.int64)
    before[ids.offsets[:-1][ids.lengths > 0]] = vocab_size  # the start of a document is a context of its own
    pairs, pair_at = np.unique(before * vocab_size + ids.data, return_inverse=True)
    contexts, tokens = np.divmod(pairs, vocab_size)
    totals, bits = np.bincount(pair_at), np.zeros(len(ids))
    for fold in np.unique(folds).tolist():
        rows = np.flatnonzero(folds == fold)
        scored = Ragged(pair_at, ids.offsets).take(rows)
        fitted = totals - np.bincount(scored.data, minlength=len(pairs))
        costs = -np.log2(_probabilities(contexts, tokens, fitted, vocab_size)[scored.data])
        bits += np.bincount(rows.repeat(scored.lengths), costs, len(ids))
    return bits


def _probabilities(contexts: Array, tokens: Array, counts: Array, vocab_size: int) -> Array:
    """Return P(token | context) for each distinct pair. It backs off to how many contexts a token has, then to 1/V."""
    continued = np.bincount(tokens, counts > 0, vocab_size)
    unigram = _interpolate(continued, np.zeros(vocab_size, np.int64), 1 / vocab_size)
    return _interpolate(counts, contexts, unigram[tokens])


def _interpolate(counts: Array, groups: Array, lower: Array | float) -> Array:
    """Take DISCOUNT off each count, and share what a group loses by `lower`. An unseen group has only that."""
    total, kinds = np.bincount(groups, counts)[groups], np.bincount(groups, counts > 0)[groups]
    mixed = (np.maximum(counts - DISCOUNT, 0) + DISCOUNT * kinds * lower) / np.maximum(total, 1)
    return np.where(total > 0, mixed, lower)
