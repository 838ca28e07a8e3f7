"""Count tables against a Counter."""

import random
from collections import Counter

import numpy as np
import pytest

from tokenmill.arrays.ragged import Ragged
from tokenmill.training import counts as counting
from tokenmill.training.counts import WordCounts, add_counts


def random_words(seed, count):
    rng = random.Random(seed)
    return [bytes(rng.choices(b"\0a\xff", k=rng.choice([0, 1, 2, 6, 7, 8, 9, 16, 17]))) for _ in range(count)]


def saved(table, folder):
    table.save(folder / "counts")
    return (folder / "counts").read_bytes()


@pytest.mark.parametrize("count", [0, 1, 50, 20_000])
def test_counts_equal_a_counter(count, tmp_path):
    words = random_words(count, count)
    WordCounts.of(Ragged.of_bytes(words)).save(tmp_path / "counts")
    assert WordCounts.load(tmp_path / "counts").to_dict() == Counter(filter(None, words))


def colliding_words():
    """Two 16-byte words with one key: the first block is chosen to cancel the difference that the last one makes."""

    def mixed(value):
        for _ in range(2):
            value = value * counting._MIX % 2**64
            value ^= value >> 32
        return value

    return [((99 - mixed(last)) % 2**64).to_bytes(8, "little") + last.to_bytes(8, "little") for last in (1, 2)]


def test_words_with_one_hash_stay_apart_and_in_one_order():
    first, second = colliding_words()
    table = WordCounts.of(Ragged.of_bytes([first, second, first]))
    assert table.hashes[0] == table.hashes[1]
    assert table.to_dict() == {first: 2, second: 1}
    assert list(WordCounts.of(Ragged.of_bytes([second, first])).to_dict()) == list(table.to_dict())


def test_counts_pass_two_to_the_31(tmp_path):
    WordCounts.of_dict({b"the": 2**31, b"a": 2**32 - 1}).save(tmp_path / "counts")
    table = WordCounts.load(tmp_path / "counts")
    assert add_counts([table, table]).to_dict() == {b"the": 2**32, b"a": 2**33 - 2}


@pytest.mark.parametrize("bounds", [{}, {"max_words": 40}, {"max_words": 400}, {"max_bytes": 3000}])
def test_the_sum_ignores_order_and_division(bounds, tmp_path, monkeypatch):
    words = random_words(1, 4000)
    exact = Counter(filter(None, words))
    whole = add_counts([WordCounts.of(Ragged.of_bytes(words))], **bounds)
    kept = whole.to_dict()
    assert kept.items() <= exact.items()
    assert len(kept) <= bounds.get("max_words", np.inf) and len(whole.words.data) <= bounds.get("max_bytes", np.inf)
    left_out = [count for word, count in exact.items() if word not in kept]
    assert bool(left_out) == bool(bounds)
    assert (whole.pruned_words, whole.pruned_count) == (len(left_out), sum(left_out))
    assert max(left_out, default=0) <= min(kept.values())
    for parts, rows_per_range in [(2, 10), (7, 100), (30, 700)]:
        monkeypatch.setattr(counting, "_ROWS_PER_RANGE", rows_per_range)
        random.Random(parts).shuffle(words)
        tables = [WordCounts.of(Ragged.of_bytes(words[part::parts])) for part in range(parts)]
        assert saved(add_counts(tables, **bounds), tmp_path) == saved(whole, tmp_path)


def test_nothing_adds_up_to_nothing():
    assert add_counts([]).to_dict() == {}
