"""Exported folders beside a model."""

import json
import shutil

import numpy as np
import transformers
from safetensors.numpy import save_file

from tokenmill import load_tokenizer
from tokenmill.io.hashing import sha256_file
from tokenmill.tokenizer.formats.export import replaced_pipeline

TEXT = "Sequence types  are\ttuples."
SIZES = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}


def test_an_export_generates_and_a_config_that_replaces_its_pipeline_is_told(built, built_cli, tmp_path):
    out, ours = tmp_path / "model", load_tokenizer(built.tokenizer)
    transformers.Qwen2Config().save_pretrained(out)
    (warning,) = built_cli("export", "web", "--format", "hf", "--out", out)["warnings"]
    assert "config.json" in warning and "PreTrainedTokenizerFast" in warning
    assert transformers.PreTrainedTokenizerFast.from_pretrained(out).encode(TEXT) == ours.encode(TEXT)

    config = transformers.LlamaConfig(vocab_size=ours.vocab_size, **SIZES)
    config.save_pretrained(out)
    assert replaced_pipeline(out, built.tokenizer) == []
    prompt = transformers.AutoTokenizer.from_pretrained(out)(TEXT, return_tensors="pt")
    generated = transformers.LlamaForCausalLM(config).generate(**prompt, max_new_tokens=1)
    assert generated[0, :-1].tolist() == ours.encode(TEXT)

    # Without this key, transformers 4 adds token_type_ids to the prompt, and `generate` refuses them.
    exported, stored = (json.loads((each / "tokenizer_config.json").read_text()) for each in (out, built.tokenizer))
    assert exported == stored | {"model_input_names": ["input_ids", "attention_mask"]}


def test_a_folder_that_holds_the_stored_files_keeps_them(built, built_cli, tmp_path):
    """Release 0.1.0 wrote those, and a script that exports there again must go on working."""
    out = shutil.copytree(built.tokenizer, tmp_path / "model", copy_function=shutil.copyfile)
    out.chmod(0o755)
    result, config = built_cli("export", "web", "--format", "hf", "--out", out), out / "tokenizer_config.json"
    assert "remove that file" in result["warnings"][0] and "model_input_names" not in config.read_text()
    assert result["export"]["files"][config.name] == sha256_file(config)
    assert built_cli("runs", result["run"])["settings"]["as_stored"]  # so that it is reproduced


def test_a_resized_folder_with_such_a_config_is_told(built_cli, tmp_path):
    built_cli("grow", "web", "--special-tokens", "<|new|>")
    transformers.Qwen2Config(vocab_size=1000).save_pretrained(model := tmp_path / "model")
    save_file({name: np.ones((1000, 2), np.float32) for name in "abc"}, model / "model.safetensors")
    flags = ("--from", "web@1", "--to", "web@2", "--out", tmp_path / "out", "--tensor", "a,b")
    result = built_cli("resize-embeddings", model, *flags)
    assert result["tensors"] == {name: {"before": [1000, 2], "after": [1001, 2]} for name in "ab"}
    assert "PreTrainedTokenizerFast" in result["warnings"][0]
