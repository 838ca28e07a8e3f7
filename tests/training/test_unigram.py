"""Unigram EM against an enumeration of every cut."""

import math
import random

import numpy as np
import pytest

from tokenmill.arrays.ragged import Ragged
from tokenmill.training import unigram
from tokenmill.training.lattice import Trie, best_cuts, expected_counts, probability_table
from tokenmill.training.unigram import exact_log, fit_unigram, reachable_scores


def rows(texts):
    return Ragged.of_rows([list(map(ord, text)) for text in texts], np.int32)


def cuts(word, pieces):
    if not word:
        yield []
    for number, piece in enumerate(pieces):
        if word.startswith(piece):
            yield from ([number, *rest] for rest in cuts(word[len(piece) :], pieces))


def random_case(seed, words=20):
    rng = random.Random(seed)
    pieces = [*"abc", *sorted({"".join(rng.choices("abc", k=rng.randint(2, 4))) for _ in range(25)})]
    texts = ["".join(rng.choices("abc", k=rng.randrange(10))) for _ in range(words)]
    return pieces, np.array([rng.uniform(0.01, 0.1) for _ in pieces]), texts, np.arange(1.0, words + 1)


def lattice_of(texts, pieces):
    trie = Trie.of(rows(pieces))
    inner = trie.lattice(rows(pieces), proper=True)
    return trie.lattice(rows(texts)), inner.lengths, inner.data[inner.offsets[:-1]]


@pytest.mark.parametrize("seed", range(10))
def test_expectations_and_best_cuts_equal_the_enumeration(seed):
    pieces, probabilities, texts, weights = random_case(seed)
    expected, best = np.zeros(len(pieces)), []
    for text, weight in zip(texts, weights, strict=True):
        paths = [(math.prod(probabilities[path]), path) for path in cuts(text, pieces)]
        for chance, path in paths:
            np.add.at(expected, path, weight * chance / sum(chance for chance, _ in paths))
        best.append(max(paths))
    lattice, lengths, shorter = lattice_of(texts, pieces)
    found = expected_counts(lattice, weights, probability_table(probabilities, lengths, shorter))
    assert found == pytest.approx(expected, abs=0.02)  # paths of negligible weight are not followed
    scores, tokens = best_cuts(lattice, np.log(probabilities), lengths, shorter)
    assert np.exp(scores) == pytest.approx([chance for chance, _ in best])
    assert tokens.tolist() == [len(path) for _, path in best]


@pytest.mark.parametrize("probability", [1e-300, 1.0])
def test_the_longest_word_neither_underflows_nor_overflows(probability):
    lattice, lengths, shorter = lattice_of(["a" * 64], ["a"])
    table = probability_table(np.array([probability]), lengths, shorter)
    assert expected_counts(lattice, np.array([2.0**40]), table) == pytest.approx([64 * 2.0**40])


def test_the_series_is_a_logarithm():
    values = 10 ** np.linspace(-15, 0, 1000)
    assert exact_log(values) == pytest.approx(np.log(values), abs=1e-9)


def test_a_piece_that_would_lose_to_its_parts_is_raised():
    scores = reachable_scores(rows(["a", "b", "ab", "abb"]), np.array([-1, -2.001, -9, -9]))
    assert (scores * 128).tolist() == [-128, -256, -383, -638]


def fit(pieces, texts, weights, **settings):
    required = np.array([len(piece) == 1 for piece in pieces])
    return fit_unigram(rows(texts), weights, rows(pieces), np.ones(len(pieces)), required, **settings)


def test_pruning_keeps_the_pieces_that_save_tokens():
    pieces = [*"abcd", "ab", "bc", "abc", "da", "dd", "cd"]
    fitted = fit(pieces, ["abc", "abcdd", "dd", "da", "a" * 200], np.array([50, 20, 30, 1, 1]), size=6)
    assert [pieces[index] for index in fitted.kept] == [*"abcd", "abc", "dd"]
    assert np.exp(fitted.scores).sum() == pytest.approx(1, abs=0.01)


def test_the_thread_count_changes_no_bit(monkeypatch):
    monkeypatch.setattr(unigram, "_BLOCK_SYMBOLS", 50)
    monkeypatch.setattr(unigram, "_reachable", lambda inner, scores: scores)  # rounding would hide a difference
    pieces, _, texts, weights = random_case(0, words=3000)
    one, many = (fit(pieces, texts, weights, size=10, threads=threads) for threads in (1, 7))
    assert (one.kept.tolist(), one.scores.tobytes()) == (many.kept.tolist(), many.scores.tobytes())
