import random

import pytest
from tokenizers import Regex, pre_tokenizers

from tokenmill.ragged import Ragged
from tokenmill.tokenizer import split
from tokenmill.tokenizer.patterns import PATTERNS
from tokenmill.tokenizer.split import split_words

PARTS = [
    *"aAsStTdDlLvVeErRmMſǅʰ中éÉ\u0301\u093f1٣²Ⅷ'''/.-😀\0     \t\r\n\n\u00a0\u2003\x1c\x85\U00011de0",
    "'ll",
    "'RE",
]


def regex_words(name, text):
    if name == "gpt2-digits":  # as SmolLM2 spells it
        digits = pre_tokenizers.Digits(individual_digits=True).pre_tokenize_str(text)
        gpt2 = pre_tokenizers.Split(Regex(PATTERNS["gpt2"]), "isolated")
        return [word for part, _ in digits for word, _ in gpt2.pre_tokenize_str(part)]
    return [word for word, _ in pre_tokenizers.Split(Regex(PATTERNS[name]), "isolated").pre_tokenize_str(text)]


def words(name, *texts):
    return split_words(Ragged.of_strings(texts), name).strings()


def test_marks_stay_with_their_letters_and_indentation_is_a_word():
    assert words("o200k", "हिन्दी text:\n    x = 12345") == [
        "हिन्दी",
        " text",
        ":\n",
        "   ",
        " x",
        " =",
        " ",
        "123",
        "45",
    ]
    assert words("o200k-digits", "in 2024") == ["in", " ", "2", "0", "2", "4"]


@pytest.mark.parametrize("name", PATTERNS)
def test_random_texts_split_as_the_regex_does(name, monkeypatch):
    monkeypatch.setattr(split, "BLOCK_WORDS", 1000)
    rng = random.Random(name)
    texts = ["".join(rng.choices(PARTS, k=rng.randrange(12))) for _ in range(4000)]
    assert words(name, *texts) == [word for text in texts for word in regex_words(name, text)]


@pytest.mark.parametrize("name", ["o200k", "gpt2-digits"])
def test_every_code_point_splits_as_the_regex_does(name):
    points = [point for point in range(0x110000) if not 0xD800 <= point < 0xE000]
    # Planes 4 to 13 are empty and 15 and 16 private, so there a plain run shows that all are of one class.
    text = "".join(f"a{chr(p)}" if p < 0x20000 else chr(p) for p in points)
    assert words(name, text) == regex_words(name, text)


def test_a_text_cut_inside_a_character_is_split_within_its_bounds():
    assert list(split_words(Ragged.of_bytes([b"a\xe4\xb8", b"\xff\xff\xff\xff"]), "o200k").offsets) == [0, 1, 3, 7]
