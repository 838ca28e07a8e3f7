import json
import shutil
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from torch.utils.data import DataLoader

from tests.loader.made import EOS, make_dataset, numbered_shards, shard_paths
from tokenmill import CheckError, InputError, load_tokenizer
from tokenmill.arrays.tensor_layout import map_file, plan_layout
from tokenmill.dataset.manifest import Manifest
from tokenmill.dataset.shard import SHARD_SCHEMA
from tokenmill.loader import PackingStats, TokenDataset
from tokenmill.loader.packing import best_fit
from tokenmill.loader.shards import MAX_MAPPED
from tokenmill.tokenizer.ancestry import write_ancestors

X = -100
DOCUMENTS = [[10, 11, EOS], [20, 21, 22, 23, 24, EOS], [30, EOS]]


def column(dataset, name):
    return [item[name].tolist() for item in dataset]


def edit_manifest(folder, edit):
    manifest = json.loads((folder / "manifest.json").read_text())
    edit(manifest["splits"]["train"]["files"])
    (folder / "manifest.json").write_text(json.dumps(manifest))


def test_concat_worked_by_hand(tmp_path):
    dataset = TokenDataset(make_dataset(tmp_path, [DOCUMENTS]), seq_len=4)
    assert column(dataset, "input_ids") == [[10, 11, EOS, 20], [21, 22, 23, 24], [EOS, 30, EOS, EOS]]
    assert column(dataset, "position_ids") == [[0, 1, 2, 0], [0, 1, 2, 3], [0, 0, 1, 0]]
    assert column(dataset, "labels") == [[X, 11, EOS, X], [X, 22, 23, 24], [X, X, EOS, X]]
    assert dataset.stats == PackingStats(items=3, documents=3, tokens=11, padding_tokens=1, cut_documents=1)
    assert {tensor.dtype for tensor in dataset[-1].values()} == {torch.int64}


def test_best_fit_and_pad_worked_by_hand(tmp_path):
    make_dataset(tmp_path, [DOCUMENTS])
    fitted, padded = (TokenDataset(tmp_path, seq_len=6, packing=packing) for packing in ("best-fit", "pad"))
    assert column(fitted, "labels") == [[X, 21, 22, 23, 24, EOS], [X, 11, EOS, X, EOS, X]]
    assert column(padded, "labels") == [[X, 11, EOS, X, X, X], [X, 21, 22, 23, 24, EOS], [X, EOS, X, X, X, X]]
    assert (fitted.stats.padding_tokens, padded.stats.padding_tokens, fitted.stats.cut_documents) == (1, 7, 0)


@pytest.mark.parametrize("packing", [None, "concat", "pad"])
def test_a_conversation_trains_only_on_its_masked_tokens(tmp_path, packing):
    make_dataset(tmp_path, [DOCUMENTS], masks=[[[0, 1, 1], [0, 0, 0, 1, 1, 0], [1, 1]]])
    dataset = TokenDataset(tmp_path, seq_len=11, packing=packing)
    assert dataset.packing == (packing or "best-fit")
    assert [label for row in column(dataset, "labels") for label in row if label != X] == [11, EOS, 23, 24, EOS]
    with pytest.warns(UserWarning, match="1 conversations are longer than seq_len"):
        TokenDataset(tmp_path, seq_len=4)


@pytest.mark.parametrize("packing", ["concat", "best-fit", "pad"])
@pytest.mark.parametrize("seq_len", [1, 7, 32, 300])
def test_every_token_comes_once_and_the_report_is_true(tmp_path, packing, seq_len):
    shards = numbered_shards([30, 1, 12], longest=45)
    documents = [document[:-1] for shard in shards for document in shard]
    make_dataset(tmp_path, [[document[:-1] for document in shard] for shard in shards], eos=None)
    dataset = TokenDataset(tmp_path, seq_len=seq_len, packing=packing)
    owner = {token: number for number, document in enumerate(documents) for token in document}
    pieces = {number: [] for number in range(len(documents))}
    for item in dataset:
        ids, positions = item["input_ids"].tolist(), item["position_ids"].tolist()
        assert item["labels"].tolist() == [token if at else X for token, at in zip(ids, positions, strict=True)]
        for start, end in pairwise([*(at for at in range(seq_len) if not positions[at]), seq_len]):
            assert positions[start:end] == list(range(end - start))
            if ids[start:end] != [0]:
                pieces[owner[ids[start]]].append(ids[start:end])
    assert [[token for piece in sorted(parts) for token in piece] for parts in pieces.values()] == documents
    cuts = sum(len(parts) > 1 for parts in pieces.values())
    padding = sum(row.count(0) for row in column(dataset, "input_ids"))
    assert dataset.stats == PackingStats(len(dataset), 43, len(owner), padding, cuts)
    assert packing == "concat" or cuts == sum(len(document) > seq_len for document in documents)


def plain_best_fit(lengths, capacity):
    loads = []
    for length in sorted(lengths, reverse=True):
        fitting = [load for load in loads if load + length <= capacity]
        if fitting:
            loads.remove(max(fitting))
        loads.append(max(fitting, default=0) + length)
    return sorted(loads)


def test_best_fit_fills_bins_as_the_plain_algorithm_does():
    assert best_fit(np.array([5, 2, 4, 3]), 7).tolist() == [0, 0, 1, 1]
    random = np.random.default_rng(0)
    for _ in range(300):
        capacity = int(random.integers(1, 50))
        lengths = random.integers(1, random.integers(1, capacity + 1) + 1, random.integers(1, 120))
        assert sorted(np.bincount(best_fit(lengths, capacity), lengths)) == plain_best_fit(lengths, capacity)


def test_ids_around_65536_and_shards_of_both_widths(tmp_path):
    make_dataset(tmp_path, [[[65_535, EOS]]], vocab_size=65_536)
    [narrow] = Manifest.read(tmp_path).splits["train"].files
    make_dataset(tmp_path, [[[65_535, 65_536, EOS]]], vocab_size=65_537)
    edit_manifest(tmp_path, lambda files: files.append(narrow.model_dump()))
    assert column(TokenDataset(tmp_path, seq_len=3), "input_ids") == [[65_535, 65_536, EOS], [65_535, EOS, EOS]]


def test_offsets_past_2_to_the_32(tmp_path):
    [path] = shard_paths(make_dataset(tmp_path, [DOCUMENTS]))
    total = 2**32 + 5
    header, layout = plan_layout({"schema": SHARD_SCHEMA}, {"tokens": ("U16", (total,)), "offsets": ("I64", (3,))})
    with path.open("wb") as sparse:
        sparse.write(header + np.array([0, total - 3, total]).tobytes())
        sparse.seek(layout.tensors["tokens"].start + 2 * (total - 5))
        sparse.write(np.array([10, EOS, 20, 21, EOS], np.uint16).tobytes())
    edit_manifest(tmp_path, lambda files: files[0].update(tokens=total, documents=2))
    assert TokenDataset(tmp_path, seq_len=8)[2**29]["labels"].tolist() == [X, EOS, X, 21, EOS, X, X, X]
    assert TokenDataset(tmp_path, seq_len=2**16, packing="pad")[-1]["labels"][:4].tolist() == [X, 21, EOS, X]
    path.unlink()


def overwrite(path, at, data):
    content = path.read_bytes()
    path.write_bytes(content[:at] + data + content[at + len(data) :])


@pytest.mark.parametrize(
    ("words", "damage"),
    [
        ("is missing", lambda path: path.unlink()),
        ("no whole header", lambda path: path.write_bytes(b"")),
        ("no whole header", lambda path: path.write_bytes(b"version https://git-lfs.github.com/spec/v1\n")),
        ("its header needs", lambda path: path.write_bytes(path.read_bytes()[:-1])),
        ("its header needs", lambda path: path.write_bytes(path.read_bytes() + b"\0")),
        ("header is damaged", lambda path: overwrite(path, 8, b"[")),
        ("its schema is", lambda path: path.write_bytes(path.read_bytes().replace(b"shard.v1", b"shard.v9"))),
        ("tensor tokens of 12", lambda path: edit_manifest(path.parents[1], lambda f: f[0].update(tokens=12))),
        ("tensor offsets of 3", lambda path: edit_manifest(path.parents[1], lambda f: f[0].update(documents=2))),
        ("outside its folder", lambda path: edit_manifest(path.parents[1], lambda f: f[0].update(file="../x"))),
    ],
)
def test_opening_checks_sizes_and_headers(tmp_path, words, damage):
    damage(shard_paths(make_dataset(tmp_path, [DOCUMENTS]))[0])
    with pytest.raises(CheckError, match=words):
        TokenDataset(tmp_path)


def test_verify_finds_a_changed_token(tmp_path):
    [path] = shard_paths(make_dataset(tmp_path, [DOCUMENTS]))
    TokenDataset(tmp_path, verify=True)
    overwrite(path, map_file(path)[1].tensors["tokens"].start, b"\x07")
    assert TokenDataset(tmp_path)[0]["input_ids"][0] == 7
    with pytest.raises(CheckError, match=f"{path.name}: its SHA-256"):
        TokenDataset(tmp_path, verify=True)


@pytest.mark.parametrize("packing", ["concat", "pad"])
def test_offsets_that_run_backward_are_refused(tmp_path, packing):
    [path] = shard_paths(make_dataset(tmp_path, [DOCUMENTS]))
    overwrite(path, map_file(path)[1].tensors["offsets"].start, np.array([0, 9, 3]).tobytes())
    with pytest.raises(CheckError, match="offsets do not fit"):
        TokenDataset(tmp_path, packing=packing)[0]


@pytest.mark.parametrize(
    ("words", "options"),
    [
        ('Did you mean "train"', {"split": "trian"}),
        ('"val" is empty', {"split": "val"}),
        ("seq_len must be", {"seq_len": 0}),
        ("seq_len must be", {"seq_len": 8.5}),
        ("packing must be", {"packing": "best_fit"}),
        ("no such tokenizer", {"tokenizer": "tokenizer/web@1"}),
        ("calls path", {"path": "dataset/web@1"}),
    ],
)
def test_mistakes_are_named(tmp_path, words, options):
    with pytest.raises(InputError, match=words):
        TokenDataset(**{"path": make_dataset(tmp_path, [DOCUMENTS]), **options})


def test_only_the_datasets_tokenizer_or_a_grown_one_is_accepted(built, tmp_path):
    digest, other = built.result["tokenizer"]["digest"], tmp_path / "other"
    checkpoint = shutil.copytree(built.tokenizer, tmp_path / "checkpoint")
    (checkpoint / "config.json").write_text("{}")
    for same in (built.tokenizer, load_tokenizer(built.tokenizer), digest, built.tokenizer / "spm.model", checkpoint):
        assert TokenDataset(built.dataset, tokenizer=same).pad_id == 0
    other.mkdir()
    (other / "tokenizer.json").write_text((built.tokenizer / "tokenizer.json").read_text().replace("the", "eht"))
    for different in (other, other / "tokenizer.json", "sha256:" + "0" * 64):
        with pytest.raises(CheckError, match="neither that one nor grown from it"):
            TokenDataset(built.dataset, tokenizer=different)
    write_ancestors(other, [digest])
    assert len(TokenDataset(built.dataset, tokenizer=other))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_open_files_stay_bounded_at_10000_shards(tmp_path):
    make_dataset(tmp_path, [DOCUMENTS])
    edit_manifest(tmp_path, lambda files: files.extend(files * 9_999))
    before = psutil.Process().num_fds()
    dataset = TokenDataset(tmp_path, seq_len=16)
    assert sum(int(item["input_ids"][0]) for item in dataset) == 100_000
    assert psutil.Process().num_fds() <= before + 10  # other threads of the test run may open some
    assert Path("/proc/self/maps").read_text().count(str(tmp_path)) == MAX_MAPPED
    item = dataset[0]
    del dataset
    assert str(tmp_path) not in Path("/proc/self/maps").read_text()
    assert item["input_ids"][0] == 10


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_workers_give_the_same_items(tmp_path, start_method):
    dataset = TokenDataset(make_dataset(tmp_path, numbered_shards([20, 20])), seq_len=16, packing="best-fit")
    wanted = column(dataset, "labels")  # also leaves shards mapped when the worker starts
    loader = DataLoader(dataset, batch_size=None, num_workers=1, multiprocessing_context=start_method)
    assert column(loader, "labels") == wanted


def test_the_loader_imports_no_orchestration(tmp_path):
    script = (
        "import sys; from tokenmill.loader import TokenDataset, TokenSampler; TokenDataset(sys.argv[1])[0];"
        "print({'prefect', 'sqlalchemy', 'numba', 'transformers'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, make_dataset(tmp_path, [DOCUMENTS])]
    assert subprocess.check_output(command, text=True) == "set()\n"


def test_transformers_keeps_attention_within_documents(tmp_path):
    from transformers import LlamaConfig, LlamaForCausalLM

    item = TokenDataset(make_dataset(tmp_path, [DOCUMENTS]), seq_len=12)[0]
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=40, use_cache=False, **sizes))
    packed = model(**{name: tensor[None] for name, tensor in item.items()}).logits[0, 3:9]
    alone = model(torch.tensor([DOCUMENTS[1]])).logits[0]
    assert torch.allclose(packed, alone, atol=1e-6)
    assert not torch.allclose(model(item["input_ids"][None]).logits[0, 3:9], alone, atol=1e-4)
