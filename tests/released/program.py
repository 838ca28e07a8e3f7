"""A user's program, written against release 0.1.0's pages on Python, that reads the scenario's home."""

import contextlib
import json
from dataclasses import asdict

import tokenmill.flows
from tests.released.inputs import conversations, prose
from tokenmill import CheckError, load_tokenizer
from tokenmill.actions import ActionTokenizer
from tokenmill.distill import D2Blocks
from tokenmill.loader import TokenDataset, TokenSampler
from tokenmill.storage import Registry

_TEXT = prose("program", 1)[0] + " κα कि"


def read_home(home):
    with Registry.open(home) as registry:
        paths = {version.ref: version.path for version in registry.versions() if version.number == 1}
    texts = ("web", "bytes", "bpe-greek", "lossy", "library", "neuro", "federated", "pieces", "wordpiece", "ranks")
    return {
        **{f"tokenizer/{name}": _tokenizer(paths[f"tokenizer/{name}@1"]) for name in texts},
        **{f"dataset/{name}": _dataset(paths[f"dataset/{name}@1"]) for name in ("web", "chat", "arm", "domains")},
        "chat": list(load_tokenizer(paths["tokenizer/web@1"]).encode_chat(conversations()[1]["messages"])),
        "actions": _actions(paths["tokenizer/arm@1"]),
        "d2": _blocks(paths["dataset/given@1"]),
    }


def _attributes(value, names):
    return {name: getattr(value, name) for name in names.split()}


def _tokenizer(path):
    tokenizer = load_tokenizer(path)
    assert str(tokenizer.path) == path
    ids = tokenizer.encode(_TEXT)
    return {
        "ids": ids,
        "text": tokenizer.decode(ids),
        **_attributes(tokenizer, "vocab_size bos_id eos_id unk_id pad_id"),
    }


def _dataset(path):
    dataset = TokenDataset(path, seq_len=32, packing="concat", verify=True)
    sampler = TokenSampler(dataset, seed=1)
    return {
        **_attributes(dataset, "vocab_size pad_id seq_len packing fingerprint"),
        **_attributes(sampler, "epoch start"),
        "shard_items": list(dataset.shard_items),
        "stats": asdict(dataset.stats),
        "item": {name: tensor.tolist() for name, tensor in dataset[1].items()},
        "order": list(sampler)[:10],
        "state": sampler.state_dict(consumed=3),
    }


def _actions(path):
    tokenizer = ActionTokenizer.load(path)
    ids = tokenizer.encode([[0.0, 0.125, 0.25], [0.125, 0.25, 0.375]])
    return {"ids": ids, "actions": tokenizer.decode(ids).tolist()}


def _blocks(path):
    blocks = D2Blocks(path, "train")
    return {
        **_attributes(blocks, "fingerprint sequence_b request_tasks request_families"),
        **{part: {name: tensor.tolist() for name, tensor in blocks[0][part].items()} for part in ("inputs", "targets")},
        "config": _attributes(blocks.config, "W K topk hidden noise_token vocab_size"),
    }


_CORPUS = {"corpus": ["corpus"], "splits": {"train": 0.8, "val": 0.2}}
_CALLS = {
    "build": {**_CORPUS, "name": "called", "vocab_size": 400},
    "train": {**_CORPUS, "name": "gated", "model_type": "byte-bpe", "vocab_size": 270, "promote": "prod"},
    "shard": {"corpus": ["chats"], "chat": True, "tokenizer": "web", "name": "called-chat"},
    "verify": {"dataset": "web"},
    "mix": {"sources": ["web=1", "greek=1"], "name": "called-mix", "tokens": 2000},
    "import_artifact": {"source": "foreign/pieces.model", "name": "called-import"},
    "export": {"ref": "dataset/web", "format": "npy"},
    "grow": {"ref": "web", "corpus": ["greek"], "source": "greek", "add": 20, "name": "called-grown"},
    "contribute": {"ref": "web", "corpus": ["greek"], "source": "greek", "out": "out/called.counts"},
    "compare": {"tokenizers": ["web"], "on": ["greek"]},
    "actions_train": {"episodes": ["cells"], "name": "called-cells", "bins": [3], "vocab_size": 10},
    "actions_shard": {"episodes": ["cells"], "tokenizer": "cells", "name": "called-cells"},
    "distill": {"dataset": "greek", "teacher": "teacher", "name": "called-d2", "prompt_tokens": 4},
    "reproduce": {"ref": "dataset/domains"},
    "audit": {},
}


def call_flows(site):
    """Return what each public flow gives a Python caller. The gate refuses `train`, so that one is an error's."""
    results = {}
    with contextlib.chdir(site.inputs):
        for name, settings in _CALLS.items():
            try:
                result = getattr(tokenmill.flows, name)({**settings, "home": str(site.mill.home)})
            except CheckError as error:
                result = error.result
            assert type(result) is dict and json.loads(json.dumps(result)) == result, f"{name} gave {result!r}"
            results[name] = result
    return results
