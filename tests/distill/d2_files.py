"""Writes D2 datasets with the safetensors library and none of our code, so that a test can break any one rule."""

import hashlib
import json
import struct
from dataclasses import dataclass

import torch
from safetensors.torch import save_file

SMALL = {"W": 4, "K": 3, "topk": 2, "tap_layers": [1, 2], "hidden": 3, "noise_token": 9, "vocab_size": 500}
STOCK = {"W": 128, "K": 5, "topk": 20, "tap_layers": [37, 38, 39], "hidden": 5120, "noise_token": 128799}


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def hash_tokens(tokens):
    return sha256(struct.pack(f"<{len(tokens)}i", *tokens))


@dataclass
class Shard:
    """Token p of a shard's sequence n is 100n + p; its taps, top ids and masses also tell their position."""

    split: str
    tensors: dict
    sidecar: dict
    metadata: dict

    @classmethod
    def of(cls, split, sequences, constants=SMALL):
        """`sequences` holds (seq_id, L, gen_start, source_docs)."""
        index, tokens, rows, predicted, listed = [], [], [], [], []
        for number, (seq_id, length, gen, documents) in enumerate(sequences):
            r0 = max(0, gen - constants["W"])
            index.append([len(tokens), length, gen, r0, len(rows), length - r0, len(predicted), length - gen])
            own = [100 * number + p for p in range(length)]
            tokens += own
            rows += range(r0, length)
            predicted += range(gen, length)
            listed.append(
                {"seq_id": seq_id, "family": f"task-{split}", "source_docs": documents, "L": length, "gen_start": gen}
                | {"tokens_sha256": hash_tokens(own)}
            )
        at, ranks = torch.tensor(predicted)[:, None], torch.arange(constants["topk"])
        width = len(constants["tap_layers"]) * constants["hidden"]
        tensors = {
            "seq_index": torch.tensor(index),
            "tokens": torch.tensor(tokens, dtype=torch.int32),
            "row_pos": torch.tensor(rows, dtype=torch.int32),
            "taps": -torch.tensor(rows, dtype=torch.bfloat16)[:, None].repeat(1, width),
            "top_ids": (at * 10 + ranks).int(),
            "top_lp": -(at + ranks / 2),
            "resid": at[:, 0] / 256,
        }
        head = {"schema": "d2.shard.v1", "split": split}
        return cls(split, tensors, {**head, **constants, "sequences": listed}, dict(head))


def example():
    return [
        Shard.of("train", [("a", 10, 6, ["d1"]), ("none", 4, 3, ["d2"]), ("b", 5, 1, ["d3"])]),
        Shard.of("train", [("c", 6, 2, ["d1", "d4"])]),
        Shard.of("val", [("v", 7, 3, ["d5"])]),
    ]


def write(folder, shards):
    """Write shards 0, 1, ... with all hashes right, and return the manifest's path."""
    folder.mkdir(exist_ok=True)
    splits = {}
    for number, shard in enumerate(shards):
        file, sidecar = folder / f"{number}.safetensors", folder / f"{number}.json"
        save_file(shard.tensors, file, shard.metadata)
        digest = sha256(file.read_bytes())
        sidecar.write_text(json.dumps({"sha256": digest, **shard.sidecar}))
        entry = {"file": file.name, "sha256": digest, "sidecar": sidecar.name}
        entry["sidecar_sha256"] = sha256(sidecar.read_bytes())
        splits.setdefault(shard.split, {"files": []})["files"].append(entry)
    manifest = folder / "manifest.json"
    manifest.write_text(json.dumps({"schema": "d2.manifest.v1", "checks": {"plumbing_errors": 0}, "splits": splits}))
    return manifest
