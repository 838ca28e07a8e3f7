"""Runs of words: the kernels against a plain reference, and the cases that matter."""

import json
import random
import re

import pytest

from tests.fixtures.corpora import prose
from tokenmill.arrays.ragged import Ragged
from tokenmill.cleaning import letters
from tokenmill.cleaning.matching import MIN_WHOLE_LETTERS, Benchmark

QUESTION = "Zoë's well-known café sells 1,200 buns each week, and half of those are sold before noon. How many remain?"
WORDS = QUESTION.split()


def matches(items, texts, words=13, min_words=5):
    rows, found = Benchmark.of(Ragged.of_strings(items), words, min_words).match(Ragged.of_strings(texts))
    return dict(zip(rows.tolist(), found.strings(), strict=True))


def reference_fold(text):
    """Return (letter, is an edge, weight) for each letter."""
    folded, edge, weight = [], True, 3
    for kind, spelled in map(letters.fold_character, text):
        if kind == letters.MARK:
            folded += [(letter, False, 0) for letter in spelled]
        elif spelled:
            first = {letters.IDEOGRAPH: (True, 3), letters.UNSPACED_LETTER: (True, 1)}.get(kind, (edge, weight))
            folded += [(spelled[0], *first), *((letter, False, 0) for letter in spelled[1:])]
            edge, weight = (False, 0) if kind == letters.LETTER else (True, 3)
        elif kind != letters.IGNORED:
            edge, weight = True, 3 if kind == letters.SPACE else weight
    return folded


def reference_runs(item, words, min_words):
    folded = reference_fold(item)
    cuts = [index for index, (_, _, weight) in enumerate(folded) if weight] + [len(folded)]
    for start in cuts[:-1]:
        ends = [end for end in cuts if sum(weight for _, _, weight in folded[start:end]) >= 3 * words]
        whole = start == 0 and len(folded) >= MIN_WHOLE_LETTERS and sum(w for _, _, w in folded) >= 3 * min_words
        if ends or whole:
            yield "".join(letter for letter, _, _ in folded[start : ends[0] if ends else None])


def reference_holds(text, runs):
    folded = reference_fold(text)
    stream = "".join(letter for letter, _, _ in folded)
    edges = {index for index, (_, edge, _) in enumerate(folded) if edge} | {len(folded)}
    return any(stream.startswith(run, start) and start + len(run) in edges for start in edges for run in runs)


@pytest.mark.parametrize("words, min_words", [(2, 1), (4, 2), (7, 3), (13, 5)])
def test_the_kernels_match_the_reference(words, min_words):
    rng = random.Random(words)
    pieces = [*"aaAAbÉß1ﬁ   \n.,'-語한กิ\u0301\u00ad\u3000。😀\U00020000\U000e0001\0", "abab", "ba "]

    def text(size):
        return "".join(rng.choices(pieces, k=rng.randrange(size)))

    items = [text(70) for _ in range(3 * words)]
    texts = [text(4) + rng.choice(items)[rng.randrange(9) :][: rng.randrange(70)] + text(4) for _ in range(400)]
    runs = {run for item in items for run in reference_runs(item, words, min_words)}
    expected = [row for row, text in enumerate(texts) if reference_holds(text, runs)]
    assert 20 < len(expected) < 380
    assert list(matches(items, texts, words, min_words)) == expected


@pytest.mark.parametrize(
    "copy",
    [
        QUESTION.upper(),
        re.sub(r"[^\w\s]", "", QUESTION),
        re.sub(r"[^\w\s]", " ", QUESTION),
        QUESTION.replace(" ", "\n  ").replace("'", "’"),
        QUESTION.replace("é", "e\u0301").replace("ë", "e").replace("1", "１").replace("buns", "bu\u00adns"),
        "**Q:**" + " ".join(WORDS[:13]) + "—and so on",
    ],
)
def test_case_punctuation_and_spacing_are_ignored(copy):
    assert matches([QUESTION], ["Nothing here.", f"Before. {copy} After."]) == {1: " ".join(WORDS[:13])}


def test_one_word_too_few_is_no_match():
    twelve = " ".join(WORDS[1:13])
    texts = [twelve, f"{twelve} soldier", f"{twelve} then sold", " ".join(WORDS[:7]), " ".join(WORDS[7:])]
    assert matches([QUESTION], texts) == {}
    assert list(matches([QUESTION], texts, words=12)) == [0, 1, 2, 4]


def test_a_short_item_matches_whole_if_it_is_long_enough():
    items = ["What is the capital of Peru?", "None of the above", "1 2 3 4 5 6"]
    texts = ["So WHAT is the capital of peru", "what is the capital of Spain", "none of the above", "1 2 3 4 5 6"]
    assert matches(items, texts) == {0: items[0]}


def test_scripts_without_spaces_match_by_characters():
    item = "小明有五个苹果，他给了小红两个，请问还剩下几个苹果？"
    assert list(matches([item], ["题目：小明有五个苹果, 他给了小红两 吧", "小明有五个苹果他给了小红"])) == [0]


def test_a_huge_word_and_a_repetitive_text_cost_little():
    items = ["x" * 400_000 + " b c d e f g h i j k l m", "a " * 5000 + "end"]
    assert list(matches(items, ["x" * 400_000, "aa " * 6, "b " * 500_000, "a " * 13])) == [0, 3]


def test_every_reformatted_gsm8k_question_is_found_and_no_other_text(shared):
    records = [json.loads(line) for line in (shared / "data/text/gsm8k_test.jsonl").read_text().splitlines()]
    planted = [re.sub(r"[^\w\s]", ["", " "][n % 2], record["question"]).upper() for n, record in enumerate(records)]
    found = matches([text for record in records for text in record.values()], planted + prose())
    assert list(found) == list(range(len(records)))
