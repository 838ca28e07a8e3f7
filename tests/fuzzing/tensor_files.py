"""Damaged safetensors: a shard for `verify`, `peek` and the loader, and a checkpoint for `resize-embeddings`.

The manifest and the sidecar get the damaged shard's hash, so that the damage gets past that check. Tensors that
we read must be those that the library reads, and a shard that passes verification must have the tokens that it had.
"""

import hashlib
import shutil

import numpy as np
import safetensors
import safetensors.numpy

from tests.chat.sharded import Sharded
from tests.fixtures.datasets import edit_json
from tests.fuzzing.damage import damage_bytes, damage_json
from tests.tokenizer.models import merge_model, piece_model, random_texts
from tokenmill.arrays.documents import Documents
from tokenmill.arrays.ragged import Ragged
from tokenmill.arrays.tensors import map_tensors
from tokenmill.corpus.tally import Tally
from tokenmill.dataset.browse import Browser
from tokenmill.dataset.manifest import Encoding, Manifest
from tokenmill.dataset.options import FramingOptions
from tokenmill.dataset.repeats import ShardSet, open_path
from tokenmill.dataset.shard import SHARD_SCHEMA, write_shard
from tokenmill.dataset.text import TextEncoder
from tokenmill.dataset.verify import ShardToCheck, check_across, check_shard
from tokenmill.errors import CheckError, TokenmillError
from tokenmill.growth.model_folder import resize_checkpoint
from tokenmill.io.hashing import artifact_digest, hash_folder, sha256_file
from tokenmill.kinds import KINDS
from tokenmill.loader.dataset import TokenDataset
from tokenmill.tokenizer.formats.save import save_tokenizer

_TYPES = ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8", "?"]
_NAMES = [
    *("tokens", "offsets", "tokens_offsets", "loss_mask", "loss_mask_offsets", "text", "turn", "original_hash"),
    *("record_offsets", "source_offsets", "content_hash_offsets", "text_bytes", "text_bytes_offsets", "id", "other"),
]
_ROWS = 24


class TensorFiles:
    def __init__(self, folder):
        self._datasets = [
            _text_dataset(folder / "text", merge_model()),
            _text_dataset(folder / "lossy", piece_model("bpe", byte_fallback=False)),
            _chat_dataset(folder / "chat"),
        ]
        for dataset, checkers in self._datasets:
            _verify(dataset, checkers)
        values = np.arange(_ROWS * 4).reshape(_ROWS, 4)
        weights = {"embed_tokens.weight": values.astype("f4"), "lm_head.weight": values.T.astype("f2", order="C")}
        others = {"lm_head.bias": values[:, 0].astype("f4"), "layers.0.weight": values[:4].astype("f4")}
        self._checkpoint = safetensors.numpy.save(weights | others)

    def run(self, rng, folder):
        if rng.random() < 0.25:
            _resize(rng, folder, _damaged(rng, self._checkpoint))
            return
        dataset, checkers = rng.choice(self._datasets)
        (folder / "tokenizer").symlink_to(dataset / "tokenizer")
        name = _copy_damaged(rng, dataset, folder)
        ours = map_tensors(folder / name, schema=SHARD_SCHEMA)
        assert _contents(ours) == _contents(safetensors.numpy.load((folder / name).read_bytes()))
        refusals = []
        for reader in (lambda: _verify(folder, checkers), lambda: _peek(folder), lambda: _load(rng, folder)):
            try:
                reader()
            except TokenmillError as error:
                assert str(folder) in str(error), error
                refusals.append(error)
        if refusals:
            assert "verify: " in str(refusals[0]), f"What passed verification was then refused: {refusals[0]}"
            raise refusals[0]
        sound = safetensors.numpy.load((dataset / name).read_bytes())
        for each in sound.keys() & {"tokens", "offsets", "loss_mask"}:
            assert np.array_equal(ours[each], sound[each]), f"Verification passed a change to {each}."


def _contents(tensors):
    return {name: (tensor.dtype, tensor.shape, tensor.tobytes()) for name, tensor in tensors.items()}


def _text_dataset(folder, model):
    save_tokenizer(model, folder / "tokenizer")
    texts = Ragged.of_strings(sorted(set(random_texts(count=16)) - {""}))
    labels = dict.fromkeys(("domain", "group", "id"), Ragged.of_strings(["web"] * len(texts)))
    origins = {"content_hash": texts.sha256(), "source": texts.sha256(), "record": np.arange(len(texts))}
    encoder = TextEncoder(folder / "tokenizer", FramingOptions())
    [documents] = encoder.encode([Documents({"text": texts, **labels, **origins})], Tally())
    return _dataset(folder, "text", documents, encoder.framing, encoder.vocab_size)


def _chat_dataset(folder):
    save_tokenizer(merge_model(), folder / "tokenizer", model_max_length=1000)
    turns = [[{"role": "user", "content": "a b" * n}, {"role": "assistant", "content": "c" * n}] for n in (1, 2, 5)]
    sharded = Sharded(folder, folder / "tokenizer", turns)
    return _dataset(folder, "chat", sharded.documents, sharded.framing, sharded.checker.vocab_size)


def _dataset(folder, kind, documents, framing, vocab_size):
    digest = artifact_digest(hash_folder(folder / "tokenizer"))
    encoding = Encoding(kind=kind, framing=framing, tokenizer=digest, vocab_size=vocab_size)
    entry, _ = write_shard(folder, documents, split="train", encoding=encoding)
    Manifest.of(encoding, {"train": [entry]}, []).write(folder / "manifest.json")
    return folder, {digest: KINDS[kind].open_checker(folder / "tokenizer", framing)}


def _copy_damaged(rng, dataset, folder):
    [(_, entry)] = Manifest.read(dataset).shards()
    shutil.copytree(dataset / "train", folder / "train")
    shutil.copy(dataset / "manifest.json", folder)
    data = _damaged(rng, (dataset / entry.file).read_bytes(), {"schema": SHARD_SCHEMA})
    (folder / entry.file).write_bytes(data)
    hashes = {"sha256": hashlib.sha256(data).hexdigest()}
    edit_json(folder / entry.sidecar, lambda sidecar: sidecar.update(hashes))
    hashes["sidecar_sha256"] = sha256_file(folder / entry.sidecar)
    edit_json(folder / "manifest.json", lambda manifest: manifest["splits"]["train"]["files"][0].update(hashes))
    return entry.file


def _damaged(rng, data, metadata=None):
    body = 8 + int.from_bytes(data[:8], "little")
    match rng.randrange(8):
        case 0:
            return damage_bytes(rng, data)
        case 1:
            return data[:body] + damage_bytes(rng, data[body:]).ljust(len(data) - body, b"\0")[: len(data) - body]
        case 2 | 3:
            header = damage_json(rng, data[8:body])
            return len(header).to_bytes(8, "little") + header + data[body:]
    tensors = dict(sorted(safetensors.numpy.load(data).items()))
    for _ in range(rng.choice([1, 1, 2])):
        name = rng.choice(list(tensors))
        tensor = tensors.pop(name) if rng.random() < 0.7 else tensors[name]
        name = name if name not in tensors and rng.random() < 0.8 else rng.choice(_NAMES)
        tensors[name] = np.array(_changed(rng, tensor), order="C")
    return safetensors.numpy.save(tensors, metadata)


def _changed(rng, tensor):
    flat = tensor.flatten()
    match rng.randrange(6) if len(flat) else None:
        case 0:
            return tensor.astype(rng.choice(_TYPES))
        case 1:
            return rng.choice([flat, flat[0], flat[:, None], flat[None], flat[:0], flat[1:], tensor.T, tensor[None]])
        case 2 | 3:
            odd = np.array(rng.choice([0, 1, 2, -1, 300, 2**31, 2**62, -(2**63), 2**63 - 1]))
            with np.errstate(over="ignore"):
                flat[rng.randrange(len(flat))] = rng.choice([odd.astype(flat.dtype), rng.choice(list(flat))])
            return flat.reshape(tensor.shape)
    return tensor


def _verify(folder, checkers):
    manifest = Manifest.read(folder)
    [(split, entry)] = manifest.shards()
    shard = ShardToCheck(folder / entry.file, folder / entry.sidecar, entry, split, manifest.encoding)
    shards = ShardSet([shard.path], [split], [entry.documents], open_path)
    for failure in check_shard(shard, checkers, deep=True) or check_across(shards, [entry.file], folder):
        raise CheckError(f"verify: {folder / failure.file}: {failure.message}")


def _peek(folder):
    for labels in ({}, {"domain": "web"}):
        list(Browser.of_folder(folder).documents("train", start=0, labels=labels, max_tokens=100))


def _load(rng, folder):
    dataset = TokenDataset(folder, seq_len=64, packing=rng.choice(["concat", "best-fit", "pad"]))
    assert all(len(dataset[item]["input_ids"]) == 64 for item in range(len(dataset)))
    assert dataset.stats.items == len(dataset)


def _resize(rng, folder, data):
    """What is written must be whole, and hold each other tensor as it was."""
    path, out = folder / "model.safetensors", folder / "out.safetensors"
    path.write_bytes(data)
    pieces, named = Ragged.of_rows([[1, 2], [_ROWS - 1]], np.int64), rng.choice([(), (), ["lm_head.weight"]])
    resized = resize_checkpoint(path, out, _ROWS, pieces, named=named, tokenizer=folder)
    before, after = (dict(safetensors.deserialize(each)) for each in (data, out.read_bytes()))
    assert before.keys() == after.keys()
    assert all(after[name] == before[name] for name in before.keys() - resized.tensors.keys())
