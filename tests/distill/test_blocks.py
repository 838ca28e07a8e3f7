import math

import psutil
import pytest
import torch
from torch.utils.data import DataLoader

from tests.distill.d2_files import SMALL, STOCK, Shard, example, sha256, write
from tokenmill import InputError
from tokenmill.distill import D2Blocks, D2Config, SyntheticBlocks, collate
from tokenmill.distill.families import source_families
from tokenmill.distill.format import SequenceEntry


@pytest.fixture
def blocks(tmp_path):
    return D2Blocks(write(tmp_path, example()), "train")


def plain(tensors):
    return {name: tensor.tolist() for name, tensor in tensors.items()}


def types_and_shapes(block):
    return {name: (t.dtype, t.shape) for part in ("inputs", "targets") for name, t in block[part].items()}


def test_a_block_worked_by_hand(blocks):
    block = blocks[1]  # L = 10, gen = 6, so P = 6 and the targets are 8, 9 and one past the end
    assert block["request"] == "a"
    assert plain(block["inputs"]) == {
        "positions": [[3, 4, 5, 6]],
        "taps": [[[-p] * 6 for p in (3, 4, 5, 6)]],
        "engine_mx": [[[0] * 3] * 4],
        "has_taps": [[True] * 4],
        "mask": [[True] * 4],
        "anchor": [7],
        "P": [6],
    }
    assert plain(block["targets"]) == {
        "labels": [[8, 9, -1]],
        "previous": [[7, 8, 0]],
        "top_ids": [[[80, 81], [90, 91], [-1, -1]]],
        "top_logp": [[[-8, -8.5], [-9, -9.5], [-math.inf, -math.inf]]],
        "tail_mass": [[8 / 256, 9 / 256, 1]],
        "present": [[True, True, False]],
        "position_mask": [[True, True, False]],
    }
    by_type = {}
    for name, (dtype, _) in types_and_shapes(block).items():
        by_type.setdefault(dtype, set()).add(name)
    assert by_type == {
        torch.int64: {"positions", "anchor", "P", "labels", "previous", "top_ids"},
        torch.bfloat16: {"taps"},
        torch.float32: {"engine_mx", "top_logp", "tail_mass"},
        torch.bool: {"has_taps", "mask", "present", "position_mask"},
    }


def test_blocks_follow_the_manifest(blocks):
    sequences = [("a", 10, 6, 0), ("b", 5, 1, 200), ("c", 6, 2, 0)]
    wanted = [(name, length, p, base) for name, length, gen, base in sequences for p in range(gen - 1, length - 2)]
    assert len(blocks) == len(wanted)
    for number, (block, (name, length, p, base)) in enumerate(zip(blocks, wanted, strict=True)):
        supervised = min(3, length - p - 2)
        assert (block["request"], block["inputs"]["P"].item()) == (name, p)
        assert (-block["inputs"]["taps"][0, :, 0]).tolist() == list(range(max(0, p - 3), p + 1))
        assert block["targets"]["labels"][0, 0] == base + p + 2
        assert block["targets"]["top_ids"][0, 0, 0] == (p + 2) * 10
        assert blocks.supervised_tokens(number) == block["targets"]["present"].sum() == supervised
    assert blocks[-1]["request"] == "c"


def test_what_describes_the_dataset(blocks, tmp_path):
    assert blocks.fingerprint == sha256((sha256((tmp_path / "manifest.json").read_bytes()) + "train").encode())
    assert blocks.sequence_b == [0, 2, 3]
    assert blocks.request_tasks == dict.fromkeys(["a", "none", "b", "c"], "task-train") | {"v": "task-val"}
    joined = sha256(b'["train",[["document","d1"],["document","d4"]]]')
    assert blocks.request_families == {
        "a": joined,
        "c": joined,
        "none": sha256(b'["train",[["document","d2"]]]'),
        "b": sha256(b'["train",[["document","d3"]]]'),
        "v": sha256(b'["val",[["document","d5"]]]'),
    }


def request(seq_id, documents, prompt=None):
    fields = {"family": "f", "L": 3, "gen_start": 1, "tokens_sha256": ""}
    return SequenceEntry(seq_id=seq_id, source_docs=documents, prompt_sha256=prompt, **fields)


def test_families_join_through_others_and_by_prompt():
    requests = [request("a", ["é"]), request("b", ["z"], "p"), request("c", ["z", "é", "z"])]
    families = source_families("dev", [*requests, request("d", [], "p"), request("e", [], "p")])
    documents = sha256(rb'["dev",[["document","z"],["document","\u00e9"]]]')
    assert families == dict.fromkeys("abc", documents) | dict.fromkeys("de", sha256(b'["dev",[["prompt","p"]]]'))


def test_a_long_chain_of_requests_is_one_family():
    chain = [request(n, [n + 1, n]) for n in range(20_000)]
    assert len(set(source_families("train", chain).values())) == 1


def test_the_stock_constants_open(tmp_path):
    shard = Shard.of("train", [("a", 140, 135, ["d"])], STOCK)
    blocks = D2Blocks(write(tmp_path, [shard]), "train")
    assert blocks.config == D2Config()
    assert blocks[0]["inputs"]["taps"].shape == (1, 128, 3 * 5120)
    assert blocks[0]["targets"]["top_ids"].shape == (1, 5, 20)


def test_collate_pads_on_the_left(blocks):
    batch = collate([blocks[0], blocks[4]])  # windows 2..5 and 0..1
    inputs = plain(batch["inputs"])
    assert inputs["positions"] == [[2, 3, 4, 5], [-2, -1, 0, 1]]
    assert inputs["mask"] == inputs["has_taps"] == [[True] * 4, [False, False, True, True]]
    assert [row[0] for row in inputs["taps"][1]] == [0, 0, 0, -1]
    assert (inputs["P"], inputs["anchor"], batch["request"]) == ([5, 1], [6, 202], "batch")
    assert batch["targets"]["labels"].tolist() == [[7, 8, 9], [203, 204, -1]]
    assert batch["inputs"]["taps"].dtype == torch.bfloat16
    with pytest.raises(InputError, match="at least one"):
        collate([])


def test_one_shard_is_mapped_at_a_time(blocks, tmp_path):
    kept = list(blocks)
    mapped = [area.path for area in psutil.Process().memory_maps() if area.path.startswith(str(tmp_path))]
    assert len(kept) == 9 and mapped == [str(tmp_path / "1.safetensors")]


def test_blocks_load_in_workers(blocks):
    batches = DataLoader(blocks, batch_size=5, collate_fn=collate, num_workers=1)
    assert [batch["inputs"]["P"].tolist() for batch in batches] == [[5, 6, 7, 0, 1], [2, 1, 2, 3]]


def test_synthetic_blocks_are_seeded_and_shaped_like_real_ones(blocks):
    synthetic = SyntheticBlocks(blocks.config)
    assert [block["inputs"]["P"].item() for block in synthetic] == list(range(12, 20))
    assert types_and_shapes(synthetic[3]) == types_and_shapes(blocks[0])
    targets = synthetic[3]["targets"]
    assert torch.allclose(targets["top_logp"].exp().sum(-1) + targets["tail_mass"], torch.ones(1, 3))
    assert targets["present"].sum() == synthetic.supervised_tokens(3)
    same, other = SyntheticBlocks(SMALL), SyntheticBlocks(SMALL, seed=1)
    assert plain(same[3]["inputs"]) == plain(synthetic[3]["inputs"]) != plain(other[3]["inputs"])
    assert same.fingerprint == synthetic.fingerprint != other.fingerprint
