import random
from functools import cache

import numpy as np
import pytest
import tiktoken
from tokenizers import Regex, normalizers, pre_tokenizers

from tokenmill.arrays.ragged import Ragged
from tokenmill.tokenizer.text import characters, split
from tokenmill.tokenizer.text.patterns import PATTERNS
from tokenmill.tokenizer.text.split import split_words

BYTES = {bytes([byte]): byte for byte in range(256)}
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


def test_code_safe_keeps_punctuation_from_words_and_line_breaks():
    expected = ["f", "(", "x", ");", "\n", "\t", "it's", " ", " " + "=" * 16, "="]
    assert words("code-safe", "".join(expected)) == expected


@pytest.mark.parametrize("name", PATTERNS)
def test_random_texts_split_as_the_regex_does(name, monkeypatch):
    monkeypatch.setattr(split, "BLOCK_WORDS", 1000)
    rng, plain = random.Random(name), [part for part in PARTS if part.isascii()]
    texts = ["".join(rng.choices(rng.choice([PARTS, plain]), k=rng.randrange(24))) for _ in range(1500)]
    texts += ["".join(rng.choice(PARTS) * rng.choice([1, 1, 15, 16, 17, 33]) for _ in range(5)) for _ in range(200)]
    assert words(name, *texts) == [word for text in texts for word in regex_words(name, text)]


@cache
def every_character():
    return "".join(chr(point) for point in range(0x110000) if not 0xD800 <= point < 0xE000)


@pytest.mark.parametrize(
    ("bit", "regex"),
    [
        (characters.UPPER, r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"),
        (characters.LOWER, r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"),
        (characters.LETTER, r"\p{L}"),
        (characters.NUMBER, r"\p{N}"),
        (characters.SPACE, r"\s"),
    ],
)
def test_our_table_is_the_unicode_of_the_regex_engines(bit, regex):
    ours = "".join(map(chr, np.flatnonzero(characters.character_classes() & bit)))
    assert normalizers.Replace(Regex(f"[^{regex}]+"), "").normalize_str(every_character()) == ours
    only_matches = tiktoken.Encoding("", pat_str=regex + "+", mergeable_ranks=BYTES, special_tokens={})
    assert only_matches.decode(only_matches.encode_ordinary(every_character())) == ours


@pytest.mark.parametrize("name", ["o200k", "gpt2-digits"])
def test_all_of_unicode_splits_as_the_regex_does(name):
    """Both ends of every run of one class go between random neighbours, and every character between its own."""
    edges = np.flatnonzero(np.diff(characters.character_classes(newer_digits=True)))
    rng = random.Random(0)
    mixed = "".join(
        rng.choice(PARTS) + chr(point) for point in [*edges, *edges + 1] * 3 if not 0xD800 <= point < 0xE000
    )
    text = mixed + every_character()
    assert words(name, text) == regex_words(name, text)


def test_a_text_cut_inside_a_character_is_split_within_its_bounds():
    assert list(split_words(Ragged.of_bytes([b"a\xe4\xb8", b"\xff\xff\xff\xff"]), "o200k").offsets) == [0, 1, 3, 7]


def test_tiktoken_can_follow_the_pattern_of_lines_through_a_long_one():
    """Its regex engine gives up at a million places to go back to."""
    encoding = tiktoken.Encoding("", pat_str=PATTERNS["lines"], mergeable_ranks=BYTES, special_tokens={})
    assert len(encoding.encode_ordinary("ab, " * 260_000)) == 1_040_000
