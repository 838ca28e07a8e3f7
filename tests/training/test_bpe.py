"""The BPE kernel against a plain recount after every merge."""

import codecs
import random
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest

from tokenmill.arrays.ragged import Ragged
from tokenmill.training.bpe import lacking_bytes, learn_merges
from tokenmill.training.merge_table import MergeTable


def replace(row, pair, new):
    merged = []
    for symbol in row:
        if merged and (merged[-1], symbol) == pair:
            merged[-1] = new
        else:
            merged.append(symbol)
    return merged


def keeps_characters(token):
    """Whole characters, or the start of one."""
    try:
        text, used = codecs.utf_8_decode(token, "strict", False)
    except UnicodeDecodeError:
        return False
    return used == len(token) or not text


def reference(rows, weights, sizes, limit, max_size, min_frequency=1, banned=(), spelled=None):
    sizes, merges, skipped, oversized = list(sizes), [], set(), 0
    while len(merges) < limit:
        counts = Counter()
        for row, weight in zip(rows, weights, strict=True):
            for pair in pairwise(row):
                counts[pair] += weight
        candidates = [
            (-count, pair) for pair, count in counts.items() if count >= min_frequency and pair not in skipped
        ]
        if not candidates:
            break
        _, pair = min(candidates)
        size = sizes[pair[0]] + sizes[pair[1]]
        token = spelled and spelled[pair[0]] + spelled[pair[1]]
        if size > max_size or list(pair) in banned or (token and not keeps_characters(token)):
            skipped.add(pair)
            oversized += size > max_size
            continue
        rows, banned = ([replace(row, pair, len(sizes)) for row in group] for group in (rows, banned))
        merges.append(list(pair))
        sizes.append(size)
        spelled = spelled and [*spelled, token]
    return merges, oversized, rows


def learn(rows, weights, sizes, **settings):
    return learn_merges(Ragged.of_rows(rows, np.int32), np.array(weights, np.int64), np.array(sizes), **settings)


def random_rows(rng, alphabet):
    def run():
        return [rng.randrange(alphabet)] * rng.choice([1, 1, 1, 1, 2, 3, 17])

    return [[symbol for _ in range(rng.randrange(12)) for symbol in run()] for _ in range(rng.randrange(12))]


def test_a_case_to_work_by_hand():
    learned = learn([[0, 0, 0, 1], [0, 1]], [1, 5], [1, 1], limit=9, max_size=9)
    assert learned.pairs.tolist() == [[0, 1], [0, 0], [3, 2]]
    assert learned.counts.tolist() == [6, 1, 1]
    assert learned.spell([b"a", b"b"]) == [b"ab", b"aa", b"aaab"]


def test_merges_equal_the_reference():
    for seed in range(400):
        rng = random.Random(seed)
        sizes = [rng.randint(1, 2) for _ in range(rng.randint(1, 5))]
        rows = random_rows(rng, len(sizes))
        sizes += [1] * rng.choice([0, 300])  # a large alphabet is indexed by sorting
        weights = [rng.choice([1, 1, 2, 7, 1000, 2**31, 2**40]) for _ in rows]
        settings = {
            "limit": rng.randrange(60),
            "max_size": rng.choice([1, 3, 8, 99]),
            "min_frequency": rng.randint(1, 3),
        }
        banned = [row[1 : rng.randrange(6)] for row in rows[: rng.randrange(4)]]
        merges, oversized, encoded = reference(rows, weights, sizes, banned=banned, **settings)
        learned = learn(rows, weights, sizes, banned=Ragged.of_rows(banned, np.int32), **settings)
        assert (learned.pairs.tolist(), learned.oversized) == (merges, oversized), seed
        usage = [0] * (len(sizes) + len(merges))
        for row, weight in zip(encoded, weights, strict=True):
            for symbol in row:
                usage[symbol] += weight
        assert learned.usage.tolist() == usage, seed

        table, plain = MergeTable.of(learned.pairs, len(sizes)), Ragged.of_rows(rows, np.int32)
        applied = table.apply(plain)
        assert [row.tolist() for row in applied] == encoded, seed
        assert table.expand(applied.data, len(plain.data)).tolist() == plain.data.tolist(), seed


def test_merges_on_character_boundaries_equal_the_reference():
    alphabet = [bytes([byte]) for byte in range(256)]
    for seed in range(40):
        rng = random.Random(seed)
        rows = [list("".join(rng.choices("a éèж中丮乭🙂🙃", k=rng.randrange(9))).encode()) for _ in range(12)]
        weights, sizes = [rng.randint(1, 9) for _ in rows], [1] * 256
        learned = learn(rows, weights, sizes, limit=40, max_size=12, lacking=lacking_bytes(alphabet))
        assert learned.pairs.tolist() == reference(rows, weights, sizes, 40, 12, spelled=alphabet)[0], seed


@pytest.mark.parametrize("seed", range(20))
def test_continuing_from_merges_equals_one_run(seed):
    rows = random_rows(random.Random(seed), 4)
    weights = list(range(1, len(rows) + 1))
    whole = learn(rows, weights, [1] * 4, limit=30, max_size=6)
    start = learn(rows, weights, [1] * 4, limit=8, max_size=6)
    encoded = list(MergeTable.of(start.pairs, 4).apply(Ragged.of_rows(rows, np.int32)))
    rest = learn(encoded, weights, [1] * 4 + list(map(len, start.spell([b"x"] * 4))), limit=22, max_size=6)
    assert start.pairs.tolist() + rest.pairs.tolist() == whole.pairs.tolist()


def test_a_very_long_run_doubles_up_to_the_size_limit():
    learned = learn([[0] * 3_000_001], [1], [1], limit=100, max_size=16)
    assert learned.pairs.tolist() == [[0, 0], [1, 1], [2, 2], [3, 3]]
    assert learned.usage.tolist() == [1, 0, 0, 0, 187_500]


def test_symbols_out_of_range_never_reach_the_kernel():
    for symbol in (-1, 2):
        with pytest.raises(ValueError, match="between 0 and 1"):
            learn([[0, symbol]], [1], [1, 1], limit=1, max_size=2)
