"""Cutting passages, and keeping the lowest keys."""

import hashlib
import random

import numpy as np
import pytest

from tokenmill.arrays.ragged import Ragged
from tokenmill.sampling import choose
from tokenmill.sampling.passages import cut_passages, passage_keys


def reference_cut(text, limit):
    while len(text.encode()) > limit:
        fits = range(len(text.encode()[:limit].decode(errors="ignore")), 0, -1)
        after_line = [cut for cut in fits if text[cut - 1] == "\n"]
        before_space = [cut for cut in fits if text[cut] == " " != text[cut - 1]]
        cut = (after_line or before_space or fits)[0]
        yield text[:cut]
        text = text[cut:]
    if text:
        yield text


def test_a_passage_ends_at_a_line_break_or_else_before_a_space():
    assert cut_passages(Ragged.of_strings(["ab\ncd ef gh", "é😀é"]), 6).strings() == [
        "ab\n",
        "cd ef",
        " gh",
        "é😀",
        "é",
    ]


@pytest.mark.parametrize("limit", [4, 5, 7, 16, 50])
def test_the_kernel_matches_the_reference(limit):
    rng = random.Random(limit)
    alphabets = ["a\n é語😀", "a😀", "\n😀 a", "aaaaaaaa é", " \n"]
    texts = ["".join(rng.choices(rng.choice(alphabets), k=rng.randrange(200))) for _ in range(300)]
    assert cut_passages(Ragged.of_strings(texts), limit).strings() == [
        p for t in texts for p in reference_cut(t, limit)
    ]


@pytest.mark.parametrize("text", ["αβγδε ζηθ " * 1100, "a" * 400_000, "語" * 100_000], ids=["greek", "letters", "han"])
def test_a_long_line_is_cut_and_nothing_is_lost(text):
    passages = cut_passages(Ragged.of_strings([text]), 2048)
    assert "".join(passages.strings()) == text
    assert 2030 < passages.lengths[:-1].min() <= passages.lengths.max() <= 2048


@pytest.mark.parametrize("count", [0, 1, 3, 2000])
def test_a_key_is_the_start_of_the_hash_of_the_seed_and_the_passage(count):
    rng, seed = random.Random(count), 2**63 - 1 - count
    passages = [rng.randbytes(rng.randrange(150)) for _ in range(count)]
    expected = b"".join(hashlib.sha256(seed.to_bytes(8, "little") + passage).digest()[:8] for passage in passages)
    assert passage_keys(Ragged.of_bytes(passages), seed).tobytes() == expected


@pytest.mark.parametrize("capacity", [0, 1, 50, 5000])
def test_the_lowest_keys_are_kept_in_bounded_memory(monkeypatch, capacity):
    monkeypatch.setattr(choose, "_LEAST_WAITING", 16)
    keys, lowest = np.random.default_rng(0).integers(0, 3000, 10_000).astype(np.uint64), choose.Lowest(capacity)
    for start in range(0, len(keys), 20):
        lowest.add(keys[start : start + 20], np.arange(start, start + 20))
        assert sum(map(len, lowest._keys)) <= 2 * capacity + 36
    expected = sorted(set(keys.tolist()))[:capacity]
    assert [array.tolist() for array in lowest.result()] == [expected, [keys.tolist().index(key) for key in expected]]
