"""`train_bpe` and its vocabulary."""

import json
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest

from tests.training.test_bpe import reference as recount
from tokenmill import InputError
from tokenmill.actions import ActionVocabulary, cell_chunks, reference, train_bpe, training

BACKENDS = ["native", "python"]


def random_episodes(rng, bins):
    for _ in range(rng.integers(1, 6)):
        cells = rng.integers(0, bins, (rng.integers(1, 8), len(bins)))
        cells = cells.repeat(rng.choice([1, 1, 2, 9], len(cells)), axis=0)
        cells[:, rng.permutation(len(bins))[: rng.integers(len(bins))]] = -1
        yield cells


def atoms_of(episode, bins):
    return [int(cell) + sum(bins[:d]) for row in episode for d, cell in enumerate(row) if cell >= 0]


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_case_to_work_by_hand(backend):
    episodes = [[[0, 1], [0, 1], [0, 1]], [[-1, 2]]]  # the atoms 0 3 0 3 0 3, and 4
    vocabulary, report = train_bpe(iter(episodes), [2, 3], vocab_size=99, max_token_cells=4, backend=backend)
    assert (vocabulary.bins, vocabulary.merges, vocabulary.vocab_size) == ((2, 3), [(0, 3), (5, 5)], 7)
    assert vocabulary.encode(episodes[0]) == [6, 5]
    assert vocabulary.decode([4]).tolist() == vocabulary.decode([4], [False, True]).tolist() == [[-1, 2]]
    assert report == {
        "episodes": 2,
        "actions": 4,
        "atoms": 5,
        "merges": 2,
        "vocab_size": 7,
        "cells": 7,
        "tokens_per_action_initial": 1.75,
        "tokens_per_action": 0.75,
        "compression": 7 / 3,
        "max_token_cells": 4,
        "max_token_cells_observed": 4,
        "oversized_pairs_skipped": 1,
        "trainer": backend,
    }


def test_both_backends_equal_a_recount(monkeypatch):
    monkeypatch.setattr(training, "_CHUNK_ROWS", 20)
    for seed in range(150):
        rng = np.random.default_rng(seed)
        bins = rng.integers(1, 4, rng.integers(1, 4)).tolist()
        episodes, limit, most = list(random_episodes(rng, bins)), int(rng.integers(40)), int(rng.choice([1, 3, 7, 99]))
        rows = [atoms_of(episode, bins) for episode in episodes]
        merges, skipped, encoded = recount(rows, [1] * len(rows), [1] * sum(bins), limit, most)
        settings = {"vocab_size": sum(bins) + limit, "max_token_cells": most, "threads": seed % 3}
        (vocabulary, report), (plain, plain_report) = (
            train_bpe(episodes, bins, backend=b, **settings) for b in BACKENDS
        )
        assert list(map(list, vocabulary.merges)) == merges and vocabulary == plain, seed
        assert report == plain_report | {"trainer": "native"}, seed
        assert report["oversized_pairs_skipped"] == skipped, seed
        ids = {pair: sum(bins) + rank for rank, pair in enumerate(plain.merges)}
        for episode, row, expected in zip(episodes, rows, encoded, strict=True):
            assert vocabulary.encode(episode) == reference.encode(row, ids) == expected, seed
            active = np.flatnonzero(episode[0] >= 0)
            assert (
                vocabulary.decode(expected).tolist() == vocabulary.decode(expected, active).tolist() == episode.tolist()
            )


def test_ids_past_sixteen_bits():
    episode = [[65_535, 0], [65_535, 0], [1, 69_999]]
    vocabulary, _ = train_bpe([episode], [65_536, 70_000], vocab_size=135_537, max_token_cells=2)
    assert vocabulary.merges == [(65_535, 65_536)]
    assert vocabulary.decode(vocabulary.encode(episode)).tolist() == episode


def test_chunks_hold_whole_episodes_even_from_one_reused_buffer():
    def episodes():
        buffer = np.empty((9, 2), np.int64)
        for rows in (2, 3, 9, 1, 4, 1):
            buffer[:] = rows
            yield buffer[:rows]

    chunks = list(cell_chunks(episodes(), max_chunk_rows=5))
    assert [offsets.tolist() for _, offsets in chunks] == [[0, 2, 5], [0, 9], [0, 1, 5], [0, 1]]
    for cells, offsets in chunks:
        assert all(Counter(cells[a:b].ravel()) == {b - a: 2 * (b - a)} for a, b in pairwise(offsets))


GOOD = [[0, 1], [1, 2]]


@pytest.mark.parametrize(
    ("episode", "message"),
    [
        ([[0, 1], [2, 1]], "episode 3, step 1, dimension 0: the cell 2 is out of range"),
        ([[0, -2]], "episode 3, step 0, dimension 1: the cell -2"),
        ([[0, 2**32]], "the cell 4294967296"),
        (np.array([[0, 2**64 - 1]], np.uint64), "out of range"),
        ([[0, 1], [0, -1]], "episode 3, step 1, dimension 1: -1 is mixed"),
        ([[-1, 1], [0, 1]], "episode 3, step 1, dimension 0: -1 is mixed"),
        ([[-1, 1], [-2, 1]], "episode 3, step 1, dimension 0"),
        ([[-1, -1]], "episode 3: every dimension is inactive"),
        ([[0, 1], [0, 1], [0]], "episode 3, step 2: 1 values, where 2"),
        ([[0, 1, 1]], "episode 3, step 0: 3 values, where 2"),
        ([[0.0, 1.0]], "episode 3: its values are float64"),
        ([[True, False]], "its values are bool"),
        ([["0", "1"]], "Give integer cells"),
        (np.empty((0, 2), int), r"episode 3: its shape is \[0, 2\]"),
        ([0, 1], "its shape"),
        (None, "its shape"),
    ],
)
def test_a_bad_episode_is_named(episode, message, monkeypatch):
    monkeypatch.setattr(training, "_CHUNK_ROWS", 4)
    with pytest.raises(InputError, match=message):
        train_bpe([GOOD, GOOD, GOOD, episode], [2, 3], vocab_size=9, max_token_cells=4)


@pytest.mark.parametrize(
    "change",
    [
        {"vocab_size": 4},
        {"vocab_size": 9.5},
        {"max_token_cells": 0},
        {"episodes": []},
        {"bins": []},
        {"bins": [2, 0]},
        {"bins": [2]},
        {"bins": 3},
        {"bins": [2, 10**12], "vocab_size": 10**13},
        {"backend": "rust"},
        {"threads": -1},
    ],
)
def test_bad_arguments_are_refused(change):
    with pytest.raises(InputError):
        train_bpe(**{"episodes": [GOOD], "bins": [2, 3], "vocab_size": 9, "max_token_cells": 4} | change)


def test_huge_limits_cost_nothing():
    vocabulary, _ = train_bpe([GOOD], np.array([2, 3]), vocab_size=10**30, max_token_cells=10**30)
    assert len(vocabulary.encode(GOOD)) == 1


def test_progress_goes_to_stderr_only_when_asked(capsys):
    for progress in (False, True):
        train_bpe([GOOD], [2, 3], vocab_size=6, max_token_cells=4, progress=progress)
        printed = capsys.readouterr()
        assert (printed.out, "Merging" in printed.err) == ("", progress)


@pytest.mark.parametrize(
    ("ids", "active_dims"),
    [
        ([6], None),
        ([-1], None),
        ([0.5], None),
        ([[0]], None),
        ([3, 0], None),
        ([5, 0], None),
        ([0], [0, 1]),
        ([0], [2]),
    ],
)
def test_ids_that_are_no_episode_are_refused(ids, active_dims):
    with pytest.raises(InputError):
        ActionVocabulary([2, 3], [(0, 3)]).decode(ids, active_dims)


def test_the_file(tmp_path):
    vocabulary = ActionVocabulary([2, 3], [(0, 3), (5, 5)])
    vocabulary.save(tmp_path)
    assert json.loads((tmp_path / "bpe.json").read_text())["merges"] == [[0, 3], [5, 5]]
    assert ActionVocabulary.load(tmp_path) == ActionVocabulary.load(tmp_path / "bpe.json") == vocabulary


@pytest.mark.parametrize("merges", [[[0, 5]], [[-1, 0]], [[0]], [[0, 1], [0]], [[0, 1.5]], [[0, 2**70]], ["ab"], None])
def test_a_damaged_file_is_refused(merges, tmp_path):
    (tmp_path / "bpe.json").write_text(json.dumps({"bins": [2, 3], "merges": merges}))
    with pytest.raises(InputError, match=r"bpe\.json"):
        ActionVocabulary.load(tmp_path)


def test_a_token_that_doubles_without_end_is_not_expanded():
    with pytest.raises(InputError, match="span more than"):
        ActionVocabulary([1], [(n, n) for n in range(200)]).decode([200])
