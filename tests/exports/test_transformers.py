"""Exported folders beside a model."""

import json

import transformers

from tokenmill import load_tokenizer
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
