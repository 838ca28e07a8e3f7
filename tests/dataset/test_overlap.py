"""One large file is encoded on several threads, with the shards, the errors and the memory of one."""

import gzip
import json
import random
import threading
import time
from contextlib import closing

import pytest

from tokenmill import progress
from tokenmill.arrays.documents import Documents
from tokenmill.arrays.ragged import Ragged
from tokenmill.corpus import read
from tokenmill.dataset import overlap
from tokenmill.dataset.overlap import overlapped
from tokenmill.dataset.text import TextEncoder
from tokenmill.errors import InputError


def batches(sizes, taken):
    for size in sizes:
        taken.append(size)
        yield Documents({"text": Ragged.of_bytes([b"a" * size])})


def size_of(batch):
    size = len(batch.ragged("text").data)
    time.sleep(size % 3 / 1000)
    return size


def helpers():
    return [thread for thread in threading.enumerate() if thread.name.startswith("overlap")]


def test_results_keep_their_order_and_reading_stays_a_bounded_way_ahead(monkeypatch):
    monkeypatch.setattr(overlap, "AHEAD_BYTES", 100)
    sizes, taken, results, leads = random.Random(0).choices([*range(1, 30), 500], k=200), [], [], []
    for size in overlapped(size_of, batches(sizes, taken), 3):
        leads.append(sum(taken[len(results) : -1]))
        results.append(size)
    assert results == sizes
    assert 0 < max(leads) < 100


def fail(_):
    raise InputError("It failed.")


def test_an_error_or_a_stop_anywhere_reaches_the_caller_and_ends_the_threads():
    with pytest.raises(InputError):
        list(overlapped(fail, batches([1] * 9, []), 2))
    with pytest.raises(InputError):
        list(overlapped(size_of, batches((size or fail(size) for size in [1, 2, 0]), []), 2))
    with closing(overlapped(size_of, batches([2] * 9, []), 2)) as results:
        assert next(results) and helpers()
    with progress.cancellable() as stop, pytest.raises(progress.CancelledError):
        list(overlapped(lambda _: (stop.set(), progress.check_cancelled()), batches([1], []), 2))
    assert not helpers()


def test_one_compressed_file_gives_the_same_dataset_on_one_thread_and_on_several(built_cli, tmp_path, monkeypatch):
    rng, threads, encode = random.Random(0), [], TextEncoder._encode_batch
    lines = [json.dumps({"text": rng.randbytes(rng.randrange(3000)).hex()}) for _ in range(1000)]
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress("\n".join(lines).encode(), 1))
    monkeypatch.setattr("tokenmill.corpus.streams._CHUNK_BYTES", 50_000)
    monkeypatch.setattr(read, "BATCH_BYTES", 1)
    monkeypatch.setattr(
        TextEncoder, "_encode_batch", lambda *given: threads.append(threading.current_thread().name) or encode(*given)
    )
    flags = ["--tokenizer", "web", "--name", "one", "--shard-tokens", "1M"]
    several = built_cli("shard", tmp_path / "a.jsonl.gz", *flags, "--workers", 3)
    assert len(threads) > 20
    assert all(name.startswith("overlap") for name in threads)
    threads.clear()
    one = built_cli("shard", tmp_path / "a.jsonl.gz", *flags, "--workers", 1, "--id-field", "id")  # another key
    assert threads
    assert not any(name.startswith("overlap") for name in threads)
    assert one["dataset"]["digest"] == several["dataset"]["digest"]
