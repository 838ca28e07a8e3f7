"""Shingles, signatures and the judge, against plain references."""

import hashlib
import random

import numpy as np
import pytest

from tests.cleaning.similarity import grams_of, jaccard
from tests.fixtures.corpora import prose, write_jsonl
from tests.fixtures.reading import scan
from tokenmill.arrays import partitions
from tokenmill.arrays.ragged import Ragged
from tokenmill.cleaning.near import candidates, judging, signatures, signed
from tokenmill.cleaning.near.naming import Losers
from tokenmill.cleaning.near.shingles import shingle_sets, shingles
from tokenmill.cleaning.near.signatures import Bands, sign
from tokenmill.corpus.options import ReadOptions
from tokenmill.corpus.read import read_documents
from tokenmill.corpus.tally import Tally
from tokenmill.errors import InputError
from tokenmill.splits import SplitOptions


def sets_of(texts):
    rows = [row.tolist() for row in shingle_sets(Ragged.of_strings(texts))]
    assert all(row == sorted(set(row)) for row in rows)
    return list(map(set, rows))


def words(rng, count):
    return [f"w{rng.randrange(10**9)}" for _ in range(count)]


def batches_of(path):
    (unit,) = scan(path).units
    return list(read_documents(unit, ReadOptions(), Tally()))


def judged(folder, texts, threshold=0.8):
    """Return {loser: (keeper, similarity)} by the texts' places, and how many are unsettled."""
    batches = batches_of(write_jsonl(folder / "a.jsonl", texts))
    signed.write_signed(folder, batches)
    corpus = signed.SignedCorpus([sorted(folder.glob("*.safetensors"))])
    present, splits = [np.ones(len(texts), bool)], SplitOptions(splits={"train": 1})
    found = candidates.find_candidates(corpus, present, splits, Bands.at(threshold), folder)
    ((_, table),) = corpus.tables()
    candidates.write_shingles(folder, batches, table, np.isin(np.arange(len(texts)), found.positions))
    sets = map(candidates.read_shingles, sorted(folder.glob("shingles-*")))
    verdicts = judging.judge(corpus, found, sets, threshold, folder)
    losers = Losers.of(found, verdicts)
    outcomes = zip(losers.keepers.tolist(), losers.similarities.tolist(), strict=True)
    return dict(zip(losers.positions.tolist(), outcomes, strict=True)), verdicts.unsettled


def test_shingles_are_equal_exactly_where_the_runs_of_words_are():
    rng, pieces = random.Random(0), [*"aBßÉ1   \n,字ก\u0e48\u093f\u200b😀𠀀\U000e0041", "ss"]
    texts = ["".join(rng.choices(pieces, k=rng.randrange(30))) for _ in range(400)] + ["a b " * 20, "b a " * 9]
    ours, plain = sets_of(texts), list(map(grams_of, texts))
    assert [[len(a & b) for b in ours] for a in ours] == [[len(a & b) for b in plain] for a in plain]


@pytest.mark.parametrize(
    "first, second, expected",
    [
        ("One two, three: four five six.", "ONE  TWO THREE\nFOUR (FIVE) SIX", 1),
        ("one two three four five six", "one two three four five seven", 1 / 3),
        ("今天天气很好啊", "今天，天气很好。", 2 / 3),
        ("Thank you!", "thank you", 1),
        ("thank you", "you thank", 0),
        ("one two three four", "one two three four five", 0),
        ("?!", "...", 0),
    ],
)
def test_what_similarity_means(first, second, expected):
    assert jaccard(*sets_of([first, second])) == expected


def test_a_signature_has_the_least_value_under_each_permutation():
    found = shingles(Ragged.of_strings(" ".join(words(random.Random(count), count)) for count in range(1, 15)))
    for row, signature in zip(found, sign(found), strict=True):
        least = [min(value * by % 2**32 for value in row.tolist()) for by in signatures._PERMUTATIONS.tolist()]
        assert signature.tolist() == [value * 0x9E3779B1 % 2**32 >> 16 for value in least]


def test_stored_signatures_stay_comparable_with_new_ones():
    """Another hash needs a new version of the steps that sign and that fetch shingles."""
    found = shingles(Ragged.of_strings(["The quick brown fox jumps over the lazy dog.", "敏捷的棕色狐狸", "Ça va"]))
    assert hashlib.sha256(found.data.tobytes() + sign(found).tobytes()).hexdigest()[:16] == "e797224948a7aab6"


@pytest.mark.parametrize("threshold, shared", [(0.5, 1), (0.8, 4), (0.8, 160), (0.95, 19)])
def test_pairs_right_at_the_threshold_are_found_however_short(tmp_path, threshold, shared):
    rng, own = random.Random(shared), round(shared / threshold) - shared
    wholes = [words(rng, 4 + shared + own) for _ in range(1000)]
    losers, _ = judged(tmp_path, [" ".join(each) for whole in wholes for each in (whole, whole[:-own])], threshold)
    assert len(losers) >= 985
    assert losers == {loser: (loser - 1, threshold) for loser in losers}


def test_the_judge_agrees_with_comparing_all_pairs_when_all_is_cut_small(tmp_path, monkeypatch):
    monkeypatch.setattr(partitions, "PARTITION_ENTRIES", 500)
    monkeypatch.setattr(signed, "PART_ROWS", 70)
    monkeypatch.setattr(judging, "_BATCH_SHINGLES", 20_000)
    rng, texts = random.Random(1), [*prose(20), "...", "?!", "Hello", "hello!"]
    for _ in range(400):  # copies of copies, which drift apart
        pieces = rng.choice(texts).split()
        texts.append(" ".join(pieces + words(rng, rng.randrange(3))))
    losers, unsettled = judged(tmp_path, texts)
    grams, kept = list(map(grams_of, texts)), []
    for place, text in enumerate(texts):
        alike = {keeper: 1 if text == texts[keeper] else jaccard(grams[place], grams[keeper]) for keeper in kept}
        if place in losers:
            keeper, similarity = losers[place]
            assert alike[keeper] == similarity >= 0.8
        else:
            assert max(alike.values(), default=0) < 0.8
            kept.append(place)
    assert (len(kept) > 50, len(losers) > 200, unsettled) == (True, True, 0)


def test_no_document_goes_through_a_chain_and_a_copy_of_a_loser_names_the_keeper(tmp_path):
    line = words(random.Random(0), 120)
    first, second, third = (" ".join(line[start : start + 104]) for start in (0, 8, 16))
    assert judged(tmp_path, [first, second, third, second])[0] == dict.fromkeys([1, 3], (0, 92 / 108))


def test_a_flood_of_near_copies_meets_no_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(judging, "MAX_KEEPERS", 2)
    monkeypatch.setattr(judging, "MAX_COMPARISONS", 1)
    page = " ".join(words(random.Random(0), 100))
    assert judged(tmp_path, [f"{page} {n}" for n in range(2000)]) == (dict.fromkeys(range(1, 2000), (0, 96 / 98)), 0)


@pytest.mark.parametrize("limit", ["MAX_KEEPERS", "MAX_COMPARISONS"])
def test_pages_of_one_template_stay_and_are_counted_at_a_limit_while_their_copies_still_go(
    tmp_path, monkeypatch, limit
):
    rng = random.Random(0)
    template = words(rng, 84)
    pages = [" ".join(template + words(rng, 16)) for _ in range(300)]
    monkeypatch.setattr(judging, limit, 3)
    losers, unsettled = judged(tmp_path, pages + [f"{page} again" for page in pages])
    assert losers == {300 + place: (place, 96 / 97) for place in range(300)}
    assert 200 < unsettled < 300


@pytest.mark.parametrize("again", [["a", "c"], ["a"], ["a", "b", "c"]])
def test_a_second_reading_that_differs_is_refused(tmp_path, again):
    (table,) = batches_of(write_jsonl(tmp_path / "a.jsonl", ["a", "b"]))
    with pytest.raises(InputError, match="filter"):
        candidates.write_shingles(
            tmp_path, batches_of(write_jsonl(tmp_path / "b.jsonl", again)), table, np.ones(2, bool)
        )
