"""Checkpoints are written and read back with torch, which the code under test never imports."""

import json

import pytest
import torch
import transformers
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from tests.growth.texts import grown, language, saved
from tests.tokenizer.models import MODELS
from tokenmill.arrays.ragged import Ragged
from tokenmill.errors import InputError
from tokenmill.growth import checkpoint
from tokenmill.growth.model_folder import resize_checkpoint
from tokenmill.growth.old_pieces import old_pieces
from tokenmill.tokenizer.engine import Engine

OLD = 100
ROWS = [[3, 99], [7], [0, 1, 2, 2]]


@pytest.fixture
def resize(tmp_path):
    def run(tensors, named=(), rows=ROWS):
        save_file(tensors, tmp_path / "in.safetensors", {"format": "pt"})
        pieces = Ragged.of_rows(rows, "int64")
        resize_checkpoint(tmp_path / "in.safetensors", tmp_path / "out", OLD, pieces, named=named, tokenizer=tmp_path)
        return load_file(tmp_path / "out")

    torch.manual_seed(0)
    return run


def extended(tensor, rows=ROWS):
    means = [tensor[row].double().mean(0, keepdim=True).to(tensor.dtype) for row in rows]
    return torch.cat([tensor[:OLD], *means, tensor[OLD + len(rows) :]])


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("size", [OLD, 104, 128])
def test_new_rows_are_means_and_all_else_is_untouched(resize, tmp_path, monkeypatch, dtype, size):
    monkeypatch.setattr(checkpoint, "_CHUNK_BYTES", 100)
    vocabulary = {"model.embed_tokens.weight": (size, 6), "lm_head.weight": (size, 6), "lm_head.bias": (size,)}
    others = {"model.layers.0.mlp.up.weight": (size, 6), "wpe.weight": (size, 6), "norm.weight": (7,), "scale": ()}
    tensors = {name: torch.randn(shape).to(dtype) for name, shape in (vocabulary | others).items()}
    tensors |= {"model.layers.0.q": torch.randn(3, 5).to(torch.float8_e4m3fn), "steps": torch.arange(3)}
    rows = [*ROWS, [5, 6], [8, 9]]
    result = resize(tensors, rows=rows)
    assert result.keys() == tensors.keys()
    for name, tensor in tensors.items():
        assert result[name].dtype == tensor.dtype
        expected = extended(tensor, rows) if name in vocabulary else tensor
        torch.testing.assert_close(result[name].double(), expected.double(), rtol=1e-15, atol=1e-15)
    assert safe_open(tmp_path / "out", "pt").metadata() == {"format": "pt"}


def test_ids_may_run_along_the_second_axis(resize):
    tensors = {
        "shared.weight": torch.randn(OLD, 6),
        "final_logits_bias": torch.randn(1, OLD),
        "head.kernel": torch.randn(6, OLD),
    }
    result = resize(tensors)
    for name in ("final_logits_bias", "head.kernel"):
        assert torch.equal(result[name], extended(tensors[name].T).T)


@pytest.mark.parametrize("names", [("w", "b"), ("0.weight", "2.weight"), ("wte", "layers.6.shared_head.head.weight")])
def test_tensors_with_other_names_are_found_by_size(resize, names):
    assert all(len(tensor) == OLD + 3 for tensor in resize({name: torch.randn(OLD, 6) for name in names}).values())


def test_a_width_equal_to_the_vocabulary_needs_the_tensors_named(resize):
    tensors = {"wte": torch.randn(OLD, OLD), "pooler": torch.randn(OLD, OLD)}
    with pytest.raises(InputError, match="--tensor"):
        resize(tensors)
    result = resize(tensors, named=["wte"])
    assert torch.equal(result["wte"], extended(tensors["wte"]))
    assert torch.equal(result["pooler"], tensors["pooler"])


@pytest.mark.parametrize(
    ("tensor", "named", "message"),
    [
        (torch.zeros(90, 6), [], "No tensor has a row for each of the 100 ids"),
        (torch.zeros(5000, 6), [], "No tensor has a row"),
        (torch.zeros(OLD + 3, 6), [], "103 rows already"),
        (torch.zeros(OLD, 6, dtype=torch.int8), [], "quantised"),
        (torch.zeros(90, 6), ["wte"], "too small"),
        (torch.zeros(OLD, 6), ["wet"], 'Did you mean "wte"'),
    ],
)
def test_a_checkpoint_that_does_not_fit_is_refused(resize, tmp_path, tensor, named, message):
    with pytest.raises(InputError, match=message):
        resize({"wte": tensor}, named)
    assert not (tmp_path / "out").exists()


def test_damaged_weights_and_a_dangerous_out_are_refused(resize, tmp_path):
    resize({"wte": torch.randn(OLD, 6)})
    weights, pieces = tmp_path / "in.safetensors", Ragged.of_rows(ROWS, "int64")
    whole = weights.read_bytes()
    with pytest.raises(InputError, match="the checkpoint itself"):
        resize_checkpoint(weights, weights, OLD, pieces, named=(), tokenizer=tmp_path)
    with pytest.raises(InputError, match="new or empty folder"):
        resize_checkpoint(tmp_path, tmp_path, OLD, pieces, named=(), tokenizer=tmp_path)
    for data in (whole[:-1], b"", b"version https://git-lfs.github.com/spec/v1\n"):
        weights.write_bytes(data)
        with pytest.raises(InputError, match=r"in\.safetensors: not a whole safetensors file"):
            resize_checkpoint(weights, tmp_path / "other", OLD, pieces, named=(), tokenizer=tmp_path)


@pytest.mark.parametrize("name", ["unigram", "bpe", "byte-bpe"])
def test_a_tokens_old_pieces_spell_it(tmp_path, name):
    parent = saved(MODELS[name](), tmp_path)
    child = grown(parent, language(), add=100, special_tokens=["<|new|>"])
    pieces = old_pieces(parent.model, child.model)
    assert [text.tobytes() for text in Engine(parent.model).decode(pieces)] == [*child.tokens, b"<|new|>"]
    for other, message in ((parent.model, "nothing to add"), (MODELS[name](1), "do not all mean the same")):
        with pytest.raises(InputError, match=message):
            old_pieces(parent.model, other)


@pytest.mark.parametrize("tied", [True, False])
def test_a_sharded_model_folder_loads_as_it_is(tmp_path, tied):
    parent = saved(MODELS["byte-bpe"](), tmp_path / "parent")
    child, old = grown(parent, language(), add=100), parent.model.vocab_size
    child.save(parent, tmp_path / "child")
    sizes = {"hidden_size": 16, "intermediate_size": old, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=512, tie_word_embeddings=tied, **sizes)
    before = transformers.LlamaForCausalLM(config).eval()
    before.save_pretrained(tmp_path / "model", max_shard_size="40KB")
    pieces, out = old_pieces(parent.model, child.model), tmp_path / "out"
    resize_checkpoint(tmp_path / "model", out, old, pieces, named=(), tokenizer=tmp_path / "child")
    after, ids = transformers.AutoModelForCausalLM.from_pretrained(out), torch.arange(old)[None, ::9]
    assert len(transformers.AutoTokenizer.from_pretrained(out)) == after.config.vocab_size == old + 100
    assert "model_input_names" in json.loads((out / "tokenizer_config.json").read_text())
    torch.testing.assert_close(after(ids).logits[..., :old], before(ids).logits[..., :old])
    index = json.loads((out / "model.safetensors.index.json").read_text())
    stored = [tensor for shard in set(index["weight_map"].values()) for tensor in load_file(out / shard).values()]
    assert index["metadata"]["total_size"] == sum(tensor.nbytes for tensor in stored)
