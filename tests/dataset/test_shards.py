import numpy as np
import pytest
from safetensors.numpy import load_file

from tokenmill import CheckError
from tokenmill.arrays import partitions
from tokenmill.arrays.documents import Documents
from tokenmill.arrays.ragged import Ragged
from tokenmill.dataset import repeats
from tokenmill.dataset.losses import REASONS, find_repeats
from tokenmill.dataset.manifest import Encoding
from tokenmill.dataset.shard import write_shard
from tokenmill.dataset.writer import ShardWriter
from tokenmill.io.spread import Spread
from tokenmill.splits import SplitOptions


def encoding(vocab_size=1000):
    return Encoding(kind="text", framing={}, tokenizer="sha256:" + "0" * 64, vocab_size=vocab_size)


def table(rows, groups=None):
    tokens, blank = Ragged.of_rows(rows, np.uint32), Ragged.of_strings([""] * len(rows))
    origin = {"source": np.zeros((len(rows), 32), np.uint8), "record": np.arange(len(rows))}
    group = Ragged.of_strings(groups) if groups else blank
    return Documents(
        {"tokens": tokens, "content_hash": tokens.sha256(), "domain": blank, "group": group, "id": blank, **origin}
    )


@pytest.mark.parametrize(("vocab_size", "dtype"), [(65_536, np.uint16), (65_537, np.uint32)])
def test_the_largest_id_is_exact(tmp_path, vocab_size, dtype):
    entry, _ = write_shard(tmp_path, table([[65_535, vocab_size - 1]]), split="train", encoding=encoding(vocab_size))
    tokens = load_file(tmp_path / entry.file)["tokens"]
    assert (tokens.dtype, tokens.tolist()) == (dtype, [65_535, vocab_size - 1])


def test_an_id_never_wraps_around(tmp_path):
    with pytest.raises(CheckError, match="outside the vocabulary"):
        write_shard(tmp_path, table([[65_536]]), split="train", encoding=encoding(65_536))


def test_shards_hold_whole_documents_however_they_are_batched(tmp_path):
    documents = table([[1] * length for length in (4, 6, 1, 25, 3, 7, 1)])

    def write(batch):
        writer = ShardWriter(tmp_path, "train", encoding(), 10)
        for start in range(0, len(documents), batch):
            writer.add(documents.slice(start, start + batch))
        return [entry for entry, _ in writer.finish()]

    assert [entry.tokens for entry in write(7)] == [10, 1, 25, 10, 1]
    assert write(1) == write(2) == write(7)


@pytest.mark.parametrize("partition", [7, 10**6])
@pytest.mark.parametrize("dedup", [False, True])
@pytest.mark.parametrize("shuffled", [1, 3, 256])
def test_repeats_match_a_dictionary_in_memory_on_disk_and_shuffled(tmp_path, monkeypatch, partition, dedup, shuffled):
    monkeypatch.setattr(Spread, "partitions", lambda *_: shuffled)
    monkeypatch.setattr(partitions, "PARTITION_ENTRIES", partition)
    splits = ["train", "train", "test", "val", "val"]
    contents = np.random.default_rng(0).integers(80, size=(5, 30)).tolist()
    entries = [write_shard(tmp_path, table([[n] for n in row]), split="s", encoding=encoding())[0] for row in contents]
    shards = repeats.ShardSet([tmp_path / entry.file for entry in entries], splits, [30] * 5)
    first, expected = {}, []
    for split, row in zip(splits, contents, strict=True):
        for content in row:
            repeat = "duplicate" if dedup and content in first else ""
            expected.append("split_conflict" if first.setdefault(content, split) != split else repeat)
    assert [
        REASONS[code] for codes in find_repeats(shards, tmp_path, "duplicate" * dedup) for code in codes
    ] == expected


def test_splits_follow_their_shares_and_not_their_order():
    documents = table([[n] for n in range(20_000)])
    assigned = SplitOptions(splits="val=0.2,train=0.7,test=0.1").assign_splits(documents)
    assert np.bincount(assigned) / 20_000 == pytest.approx([0.7, 0.1, 0.2], abs=0.01)
    assert (assigned == SplitOptions(splits="train=0.7,test=0.1,val=0.2").assign_splits(documents)).all()


def test_a_group_shares_a_split():
    assigned = SplitOptions(splits="train=0.5,val=0.5").assign_splits(
        table([[n] for n in range(400)], [f"site {n % 20}" for n in range(400)])
    )
    assert (assigned.reshape(20, 20) == assigned[:20]).all()
    assert set(assigned) == {0, 1}


@pytest.mark.parametrize("offsets", [[-1, 2], [3, 1], [0, 5]])
def test_take_refuses_offsets_that_leave_the_data(offsets):
    with pytest.raises(IndexError):
        Ragged(np.zeros(4, np.uint16), np.array(offsets)).take(np.array([0]))


def test_take_matches_lists():
    rng = np.random.default_rng(0)
    for _ in range(100):
        rows = [rng.integers(9, size=rng.integers(4)).tolist() for _ in range(12)]
        chosen = rng.integers(12, size=rng.integers(20))
        assert [row.tolist() for row in Ragged.of_rows(rows, np.int64).take(chosen)] == [rows[n] for n in chosen]
