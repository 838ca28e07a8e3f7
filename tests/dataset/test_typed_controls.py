"""Control tokens that a text spells out stay text, and are counted."""

import json
from collections import Counter

from tests.fixtures.corpora import write_jsonl
from tests.fixtures.datasets import all_texts
from tests.storage.workshop import execute
from tests.tokenizer.models import merge_model, piece_model
from tokenmill.arrays.ragged import Ragged
from tokenmill.storage import Registry
from tokenmill.tokenizer.engine import Engine
from tokenmill.tokenizer.layout import Extras


def test_each_of_hundreds_of_control_tokens_is_counted_within_a_text_and_never_across_two():
    names = [*(f"<|slot_{number}|>" for number in range(300)), "[INST]", "<｜end｜>"]
    extras = Extras(user_symbols=["c.c"], special_tokens=names)
    typed = names + names[::7]
    texts = Ragged.of_strings(["<|slot_", "1|> c.c", *(f"<{name}a" for name in typed), ""])
    for model in (merge_model(extras=extras), piece_model("unigram", extras=extras)):
        assert Engine(model).typed_controls(texts) == Counter(typed)


def test_the_count_is_reported_with_a_remedy_and_survives_reuse(built, built_cli, tmp_path):
    eos = json.loads((built.tokenizer / "tokenizer_config.json").read_text())["eos_token"]
    texts = ["<|im_start|>user\n2+2?<|im_end|>\n<|im_start|>assistant\n4", f"One.{eos}Two."]
    write_jsonl(tmp_path / "typed/web/a.jsonl", texts)

    def shard():
        result = built_cli("shard", tmp_path / "typed", "--tokenizer", "web", "--name", "typed", "--splits", "train=1")
        return result, "".join(result["warnings"])

    for encoded in (1, 0):
        result, warning = shard()
        assert result["typed_control_tokens"] == {"<|im_start|>": 2, "<|im_end|>": 1, eos: 1}
        assert (result["ranges"]["encoded"], result["repaired"]) == (encoded, {})
        assert all(part in warning for part in ("2 <|im_start|>", "--chat", "--text-separator"))
    assert all_texts(result["dataset"]["path"]) == sorted(texts)
    assert built.result["typed_control_tokens"] == {}

    with Registry(built_cli.home) as registry:  # as 0.1.0 stored it
        execute(registry, "UPDATE tm_results SET details = json_remove(details, '$.typed_control_tokens')")
    write_jsonl(tmp_path / "typed/code/b.jsonl", [eos])
    result, warning = shard()
    assert "typed_control_tokens" not in result
    assert "counts 1 of 2 ranges" in warning
