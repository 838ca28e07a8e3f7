"""Datasets with chosen token ids."""

import numpy as np

from tokenmill.arrays.documents import Documents
from tokenmill.arrays.ragged import Ragged
from tokenmill.dataset.manifest import Encoding, Manifest
from tokenmill.dataset.shard import write_shard
from tokenmill.io.hashing import artifact_digest, hash_folder

EOS = 3


def table(documents, masks=None):
    tokens, count = Ragged.of_rows(documents, np.uint32), len(documents)
    columns = dict.fromkeys(("domain", "group", "id"), Ragged.of_strings(["web"] * count))
    columns |= {"content_hash": tokens.sha256(), "source": np.zeros((count, 32), np.uint8), "record": np.arange(count)}
    return Documents(columns | {"tokens": tokens} | ({"loss_mask": Ragged.of_rows(masks, np.uint8)} if masks else {}))


def make_dataset(folder, shards, *, val=(), masks=None, vocab_size=60_000, bos=None, eos=EOS):
    """`shards` and `val` are lists of lists of documents. With `masks`, shaped like `shards`, it is a chat dataset."""
    tokenizer = artifact_digest(hash_folder(folder / "tokenizer"))
    kind, framing = ("chat", {}) if masks else ("text", {"bos": bos, "eos": eos})
    encoding = Encoding(kind=kind, framing=framing, tokenizer=tokenizer, vocab_size=vocab_size)
    tables = {"train": map(table, shards, masks or [None] * len(shards)), "val": map(table, val)}
    splits = {
        split: [write_shard(folder, documents, split=split, encoding=encoding)[0] for documents in parts]
        for split, parts in tables.items()
    }
    Manifest.of(encoding, splits, []).write(folder / "manifest.json")
    return folder


def numbered_shards(documents_per_shard, longest=20, seed=0):
    """Return shards of documents of random length, in which no id but EOS occurs twice."""
    random, ids = np.random.default_rng(seed), iter(range(10, 60_000))
    return [
        [[*(next(ids) for _ in range(length)), EOS] for length in random.integers(1, longest, count)]
        for count in documents_per_shard
    ]


def shard_paths(folder):
    return [folder / entry.file for entry in Manifest.read(folder).splits["train"].files]
