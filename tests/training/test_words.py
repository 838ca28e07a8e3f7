"""The SentencePiece word splitter and the alphabet, against plain Python."""

import random
import unicodedata
from collections import Counter

import numpy as np
import pytest

from tokenmill.arrays.ragged import Ragged
from tokenmill.training.alphabet import Alphabet, covering_characters
from tokenmill.training.words import code_points, split_words, without_symbols

KINDS = dict.fromkeys("aZé", "latin") | dict.fromkeys("中の𠀀", "han") | dict.fromkeys("жक", "letter") | {" ": "space"}
CHARACTERS = [*KINDS, *"   1٣.\n\t\0🙂\u0301\u093f"]


def reference(text, split_digits):
    words, before = [], None
    for character in text:
        kind = "digit" if split_digits and character.isdigit() else KINDS.get(character, "other")
        if unicodedata.category(character).startswith("M") and before in ("latin", "han", "letter"):
            kind = before
        if before == "space" and kind not in ("space", "digit"):
            words[-1:] = [words[-1][:-1], " " + character]
        elif kind == before != "digit":
            words[-1] += character
        else:
            words.append(character)
        before = kind
    return list(filter(None, words))


def random_texts(seed):
    rng = random.Random(seed)
    return ["".join(rng.choices(CHARACTERS, k=rng.randrange(12))) for _ in range(2000)]


def test_words_by_hand():
    words = split_words(Ragged.of_strings(["if x1:\n    किताब 中文ok", " a"])).strings()
    assert words == ["if", " x", "1:\n", "   ", " किताब", " 中文", "ok", " a"]


@pytest.mark.parametrize("split_digits", [False, True])
def test_words_equal_the_reference(split_digits):
    texts = random_texts(0)
    expected = [word for text in texts for word in reference(text, split_digits)]
    assert split_words(Ragged.of_strings(texts), split_digits=split_digits).strings() == expected


def test_code_points_equal_ord():
    texts = random_texts(1)
    assert [row.tolist() for row in code_points(Ragged.of_strings(texts))] == [list(map(ord, text)) for text in texts]


def test_symbols_are_cut_out_longest_first_and_never_across_texts():
    texts = Ragged.of_strings(["a<x>b<x><x>>", "c<", "x>d"])
    assert without_symbols(texts, ["<x>", "<x>>", "absent"]).strings() == ["a", "b", "c<", "x>d"]


def test_coverage_takes_the_fewest_characters():
    words, weights = code_points(Ragged.of_strings(["a", "b", "c", "d", "\0▁"])), np.array([90, 7, 2, 1, 500])
    assert covering_characters(words, weights, 0.97) == [" ", "a", "b"]
    assert covering_characters(words, weights, 1) == [" ", "a", "b", "c", "d"]


def test_words_are_cut_at_characters_outside_the_alphabet():
    texts, alphabet = random_texts(2), Alphabet(CHARACTERS[:9])
    expected = Counter()
    for weight, text in enumerate(texts):
        for part in "".join(c if c in alphabet.characters else "|" for c in text).split("|"):
            expected[part, weight] += bool(part)
    words, weights = alphabet.spell(code_points(Ragged.of_strings(texts)), np.arange(len(texts)))
    spelled = ["".join(alphabet.characters[symbol] for symbol in word) for word in words]
    assert Counter(zip(spelled, weights.tolist(), strict=True)) == +expected
