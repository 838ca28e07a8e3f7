"""Fit a unigram model: alternate EM with dropping the pieces whose loss costs the fewest tokens.

The result is the same on every processor and at any thread count. Sums run over fixed blocks of words in a fixed
order, and only exactly rounded operations are used, even for the logarithm.
"""

import math
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from tokenmill.arrays.ragged import Array, Ragged
from tokenmill.tokenizer.model import SCORE_STEP
from tokenmill.training.lattice import MAX_WORD_SYMBOLS, Trie, best_cuts, expected_counts, probability_table

KEPT_PER_ROUND = 0.75
PASSES_PER_ROUND = 2
_BLOCK_SYMBOLS = 1 << 18
_PRIOR = 0.5  # added to each expected count, so that a piece that is idle for now can come back
_DISCOUNT = 0.75  # a piece was chosen for being frequent here, and will be about this much rarer in other text


@dataclass(frozen=True)
class Unigram:
    """The surviving pieces: their ascending indices among the candidates, and their log-probabilities."""

    kept: Array
    scores: Array


def fit_unigram(
    words: Ragged,
    weights: Array,
    candidates: Ragged,
    counts: Array,
    required: Array,
    *,
    size: int,
    threads: int = 1,
    passes: int = PASSES_PER_ROUND,
    advance: Callable[[int], object] = lambda dropped: None,
) -> Unigram:
    """Keep `size` of the distinct `candidates`, among them all for which `required` is true.

    Words and candidates are rows of symbols below 2**24, and `counts` is a first guess at each candidate's frequency.
    Every symbol of the words must be a required candidate. Each kept piece is the best cut of its own text.
    """
    trie = Trie.of(candidates)
    words, weights = _cut_long(words, weights)
    with ThreadPoolExecutor(threads) as pool:
        spans = list(words.spans(_BLOCK_SYMBOLS))
        lattices = pool.map(lambda span: trie.lattice(words.slice(*span)), spans)
        blocks = [(lattice, weights[slice(*span)]) for lattice, span in zip(lattices, spans, strict=True)]
        model = _Model(blocks, trie.lattice(candidates, proper=True), np.arange(len(candidates)), counts * 1.0)
        size = max(size, int(required.sum()))
        while True:
            for _ in range(passes):
                model.estimate(pool)
                advance(0)
            if (held := len(model.kept)) <= size:
                return Unigram(model.kept, _reachable(model.inner, exact_log(model.probabilities)))
            worth = np.where(required[model.kept], np.inf, model.worth())
            model.keep(np.sort(np.argsort(-worth, kind="stable")[: max(size, int(held * KEPT_PER_ROUND))]))
            advance(held - len(model.kept))


def reachable_scores(pieces: Ragged, scores: Array) -> Array:
    """Round scores to SCORE_STEP, and raise any piece that would lose to a cut of its own text and so never be used."""
    return _reachable(Trie.of(pieces).lattice(pieces, proper=True), scores)


def _reachable(inner: Ragged, scores: Array) -> Array:
    scores = np.minimum(np.rint(scores / SCORE_STEP), -1) * SCORE_STEP
    while True:
        rivals, _ = best_cuts(inner, scores, inner.lengths, inner.data[inner.offsets[:-1]])
        if (scores > rivals).all():
            return scores
        scores = np.maximum(scores, rivals + SCORE_STEP)


def _cut_long(words: Ragged, weights: Array) -> tuple[Ragged, Array]:
    parts = -(-words.lengths // MAX_WORD_SYMBOLS)
    within = np.arange(parts.sum()) - np.repeat(np.cumsum(parts) - parts, parts)
    starts = np.repeat(words.offsets[:-1], parts) + within * MAX_WORD_SYMBOLS
    return Ragged(words.data, np.append(starts, len(words.data))), np.repeat(weights * 1.0, parts)


def exact_log(values: Array) -> Array:
    """Return natural logarithms by a series, since the last bit of the library's depends on the processor."""
    mantissas, exponents = np.frexp(values)
    ratio = (mantissas - 1) / (mantissas + 1)
    series = np.zeros_like(ratio)
    for odd in range(21, 0, -2):
        series = series * ratio * ratio + 1 / odd
    logs: Array = 2 * ratio * series + exponents * 0.6931471805599453
    return logs


@dataclass
class _Model:
    blocks: list[tuple[Ragged, Array]]  # the words' lattices, with their weights
    inner: Ragged  # for each piece, the lattice of its own text without it
    kept: Array
    counts: Array

    @property
    def shorter(self) -> Array:
        return self.inner.data[self.inner.offsets[:-1]]

    @property
    def probabilities(self) -> Array:
        smoothed = self.counts + _PRIOR
        return smoothed / math.fsum(smoothed.tolist())

    def estimate(self, pool: Executor) -> None:
        table = probability_table(self.probabilities, self.inner.lengths, self.shorter)
        self.counts = np.zeros(len(table))
        for counts in pool.map(lambda block: expected_counts(block[0], block[1], table), self.blocks):
            self.counts += counts

    def worth(self) -> Array:
        """Estimate how many more tokens the text would take without each piece."""
        _, tokens = best_cuts(self.inner, exact_log(self.probabilities), self.inner.lengths, self.shorter)
        return np.where(self.counts > 2 * _DISCOUNT, (self.counts - _DISCOUNT) * (tokens - 1), self.counts / 2)

    def keep(self, rows: Array) -> None:
        """Drop all other pieces. Where one was the longest match, its longest surviving prefix takes over."""
        heirs = np.append(self.shorter, -1)  # the last entry maps -1 to itself
        heirs[rows] = rows
        while not np.array_equal(further := heirs[heirs], heirs):
            heirs = further
        numbers = np.full(len(heirs), -1, np.int32)
        numbers[rows] = np.arange(len(rows))
        relabel = numbers[heirs]
        self.inner, self.kept, self.counts = self.inner.take(rows), self.kept[rows], self.counts[rows]
        for lattice in (self.inner, *(lattice for lattice, _ in self.blocks)):
            lattice.data[:] = relabel[lattice.data]
