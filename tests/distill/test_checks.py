"""Each case breaks one rule of the D2 format, and must be reported as that and nothing else."""

import json
import subprocess
import sys

import pytest
import torch

from tests.distill.d2_files import Shard, example, hash_tokens, sha256, write
from tokenmill import CheckError, InputError
from tokenmill.distill import D2Blocks
from tokenmill.distill.checks import inspect_d2, is_d2


def assert_only_problem(manifest, words):
    [problem] = inspect_d2(manifest).problems
    assert words in problem
    with pytest.raises(CheckError) as refusal:
        D2Blocks(manifest, "val")
    assert words in str(refusal.value)


def edit_manifest(manifest, edit):
    content = json.loads(manifest.read_text())
    edit(content, content["splits"]["train"]["files"][1])
    manifest.write_text(json.dumps(content))


def sidecar(**changes):
    return lambda shard: shard.sidecar.update(changes)


def sequence(**changes):
    return lambda shard: shard.sidecar["sequences"][0].update(changes)


def tensor(name, change):
    return lambda shard: shard.tensors.update({name: change(shard.tensors[name]).contiguous()})


def cell(name, at, value):
    return lambda shard: shard.tensors[name].__setitem__(at, value)


def token(value):
    def edit(shard):
        shard.tensors["tokens"][0] = value
        shard.sidecar["sequences"][0]["tokens_sha256"] = hash_tokens(shard.tensors["tokens"].tolist())

    return edit


TENSORS = ["seq_index", "tokens", "row_pos", "taps", "top_ids", "top_lp", "resid"]
COLUMNS = ["tok_off", "L", "gen", "r0", "row_off", "nr", "span_off", "ns"]
CONSTANTS = ["W", "K", "topk", "tap_layers", "hidden", "noise_token"]
SEQUENCE_KEYS = ["seq_id", "family", "source_docs", "L", "gen_start", "tokens_sha256"]

SHARD_RULES = [
    ("schema must be 'd2.shard.v1'", sidecar(schema="d2.shard.v2")),
    ("split must be 'train'", sidecar(split="val")),
    ("1.json: sha256 must be", sidecar(sha256="0" * 64)),
    ("sequences must be a list", sidecar(sequences=None)),
    ("K: Input should be greater", sidecar(K=0)),
    ("W: Input should be a valid integer", sidecar(W="4")),
    ("constant K is 4, but 3", sidecar(K=4)),
    ("constant W is 5, but 4", sidecar(W=5)),
    ("constant noise_token is 8", sidecar(noise_token=8)),
    ("constant tap_layers is (0, 2)", sidecar(tap_layers=[0, 2])),
    ("constant vocab_size is 600", sidecar(vocab_size=600)),
    *((f"constant {name} is missing", lambda s, name=name: s.sidecar.pop(name)) for name in CONSTANTS),
    *((f"{key}: Field required", lambda s, key=key: s.sidecar["sequences"][0].pop(key)) for key in SEQUENCE_KEYS),
    ("source_docs: Input should be a valid list", sequence(source_docs="d9")),
    ("prompt_sha256 is needed", sequence(source_docs=[])),
    ("gen_start must be at least 1", sequence(gen_start=0)),
    ("below L = 6, not 6", sequence(gen_start=6)),
    ("do not match tokens_sha256", sequence(tokens_sha256="0" * 64)),
    ("seq_id is used twice", sequence(seq_id="a")),
    ("seq_id is used twice", sequence(seq_id="v")),
    ("'d5': it is in more than one split", sequence(source_docs=["d5"])),
    ("held-out family 'chronology'", sequence(family="chronology")),
    ("held-out family 'motion_outline'", sequence(family="motion_outline")),
    ("metadata must be exactly", lambda s: s.metadata.update(extra="x")),
    ("metadata must be exactly", lambda s: s.metadata.update(split="val")),
    ("metadata must be exactly", lambda s: s.metadata.pop("schema")),
    *((f"tensor {name} is missing", lambda s, name=name: s.tensors.pop(name)) for name in TENSORS),
    *((f"tensor {name} has the type F16", tensor(name, torch.Tensor.half)) for name in TENSORS),
    *((f"tensor {name} has the shape", tensor(name, lambda t: t[1:])) for name in TENSORS),
    *((f"tensor {name} has the shape", tensor(name, lambda t: t[:, 1:])) for name in ("taps", "top_ids", "top_lp")),
    *((f"seq_index has {name} = 77", cell("seq_index", (0, at), 77)) for at, name in enumerate(COLUMNS)),
    ("tokens has an id outside", token(500)),
    ("tokens has an id outside", token(-1)),
    ("row_pos does not count from 0 to 5", cell("row_pos", 2, 3)),
    ("top_ids has an id outside", cell("top_ids", (1, 1), 500)),
    ("top_lp holds NaN", cell("top_lp", (1, 1), torch.nan)),
    ("resid is not a probability", cell("resid", 1, 1.5)),
    ("resid is not a probability", cell("resid", 1, torch.nan)),
]

MANIFEST_RULES = [
    ("schema must be 'd2.manifest.v1'", lambda m, _: m.update(schema="d2.manifest.v2")),
    ("plumbing_errors must be 0", lambda m, _: m["checks"].update(plumbing_errors=1)),
    ("splits must map", lambda m, _: m.pop("splits")),
    ("'test' has no list of files", lambda m, _: m["splits"].update(test={})),
    ("no split has a block", lambda m, _: m.update(splits={"val": {"files": []}})),
    ("sidecar: Field required", lambda _, entry: entry.pop("sidecar")),
    ("1.json: its SHA-256", lambda _, entry: entry.update(sidecar_sha256="0" * 64)),
    ("gone: no such file", lambda _, entry: entry.update(file="gone")),
    ("gone: no such file", lambda _, entry: entry.update(sidecar="gone")),
    ("inside the manifest's folder", lambda _, entry: entry.update(file="../1.safetensors")),
    ("inside the manifest's folder", lambda _, entry: entry.update(sidecar="../1.json")),
]


@pytest.mark.parametrize(("words", "edit"), SHARD_RULES, ids=[words for words, _ in SHARD_RULES])
def test_a_shard_that_breaks_one_rule(tmp_path, words, edit):
    shards = example()
    edit(shards[1])
    assert_only_problem(write(tmp_path, shards), words)


@pytest.mark.parametrize(("words", "edit"), MANIFEST_RULES, ids=[words for words, _ in MANIFEST_RULES])
def test_a_manifest_that_breaks_one_rule(tmp_path, words, edit):
    manifest = write(tmp_path / "d2", example())
    edit_manifest(manifest, edit)
    assert_only_problem(manifest, words)


def test_a_changed_byte_in_the_taps(tmp_path):
    manifest = write(tmp_path, example())
    shard = tmp_path / "1.safetensors"
    shard.write_bytes(shard.read_bytes()[:-1] + b"\x01")
    assert_only_problem(manifest, "1.safetensors: its SHA-256")


def test_absolute_paths_and_links_that_leave_the_folder(tmp_path):
    manifest = write(tmp_path / "d2", example())
    shard = manifest.with_name("1.safetensors")
    shard.symlink_to(shard.rename(tmp_path / "outside"))
    assert_only_problem(manifest, "inside the manifest's folder")
    edit_manifest(manifest, lambda _, entry: entry.update(file=str(tmp_path / "outside")))
    assert_only_problem(manifest, "inside the manifest's folder")


@pytest.mark.parametrize("content", [b"", b"[]", b"{", b"\xff" * 20, b"\x02" + bytes(7) + b"[]"])
@pytest.mark.parametrize(("name", "words"), [("1.safetensors", "not a whole safetensors"), ("1.json", "JSON object")])
def test_files_of_another_format(tmp_path, name, words, content):
    manifest = write(tmp_path, example())
    (tmp_path / name).write_bytes(content)
    hash_problem, format_problem = inspect_d2(manifest).problems
    assert "SHA-256" in hash_problem
    assert words in format_problem


def test_every_violation_is_reported_and_without_torch(tmp_path):
    shards = example()
    for shard, edit in zip(shards, [cell("row_pos", 0, 9), sequence(seq_id="a"), sidecar(K=9)], strict=True):
        edit(shard)
    shards[0].metadata["extra"] = "x"
    manifest = write(tmp_path, shards)
    edit_manifest(manifest, lambda m, _: m["checks"].update(plumbing_errors=2))
    script = (
        "import pathlib, sys; from tokenmill.distill.checks import inspect_d2;"
        "print(len(inspect_d2(pathlib.Path(sys.argv[1])).problems), 'torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script, manifest], text=True) == "5 False\n"


@pytest.mark.parametrize(("split", "allowed"), [("train", False), ("dev", False), ("val", False), ("test", True)])
def test_held_out_families_belong_only_in_other_splits(tmp_path, split, allowed):
    shard = Shard.of(split, [("a", 6, 2, ["d"])])
    sequence(family="chronology")(shard)
    manifest = write(tmp_path, [shard])
    assert (not inspect_d2(manifest).problems) == allowed
    assert len(D2Blocks(manifest, split, held_out_families=["other"])) == 3


def test_the_chosen_split_must_exist_and_have_a_block(tmp_path):
    manifest = write(tmp_path, [*example(), Shard.of("dev", [("short", 4, 3, ["d9"])])])
    with pytest.raises(CheckError, match='"dev" has no block'):
        D2Blocks(manifest, "dev")
    with pytest.raises(InputError, match='Did you mean "train"'):
        D2Blocks(manifest, "trian")


def test_what_the_format_leaves_open_is_accepted(tmp_path):
    shards = example()
    sequence(source_docs=[], prompt_sha256=sha256(b"prompt"), note="extra")(shards[1])
    tensor("top_ids", torch.Tensor.long)(shards[1])
    manifest = write(tmp_path, shards)
    edit_manifest(manifest, lambda m, _: m.pop("checks"))
    assert inspect_d2(tmp_path).problems == []
    assert is_d2(tmp_path) and is_d2(manifest)
    assert not is_d2(tmp_path / "0.json") and not is_d2(tmp_path / "0.safetensors")
