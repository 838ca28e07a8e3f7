"""`shard --chat` and `peek`, from the command line."""

import json
import shutil
from collections import Counter

import numpy as np

from tests.chat.dialogues import dialogue
from tests.chat.templates import FAMILIES, HEADER, USER, turns
from tests.fixtures.corpora import write_jsonl
from tests.fixtures.datasets import edit_shard

SHARD = ("--chat", "--tokenizer", "web", "--name", "sft")


def test_the_shared_conversations_need_no_flags(cli, shared, tmp_path):
    result = cli("build", shared / "data/chat", "--chat", "--name", "sft", "--vocab-size", 4000)
    assert (result["dataset"]["documents"], result["dropped"], result["repaired"]) == (1350, {}, {})
    copy = shutil.copytree(result["dataset"]["path"], tmp_path / "copy", copy_function=shutil.copyfile)
    assert cli("verify", copy, "--deep")["passed"]
    edit_shard(copy, tensors=lambda tensors: tensors.update(loss_mask=np.roll(tensors["loss_mask"], -1)))
    outcome = cli.run("verify", copy, "--json")
    assert outcome.status == 1
    assert "mask" in {failure["check"] for failure in outcome.json()["failures"]}


def test_peek_shows_tokens_masks_and_origin_as_text(built_cli, tmp_path):
    records = [{"id": "first", "q": "Hi", "a": "Yes"}, {"id": "odd\x1b[2J", "q": "\x1b[31m[red]⟦│", "a": "é\r"}]
    path = write_jsonl(tmp_path / "chats/a.jsonl", records)
    built_cli("shard", path, *SHARD, "--prompt-field", "q", "--completion-field", "a", "--splits", "train=1")
    text = built_cli.run("peek", "sft").stdout
    assert f"{path}, record 2" in text and "\x1b" not in text and "\r" not in text
    assert "<|im_start|>│" in text
    plain = text.replace("│", "")
    assert "assistant\\n\n⟦Yes<|im_end|>\\n\n⟧" in plain and "\\x1b[31m[red]" in plain
    (document,) = built_cli("peek", "sft", "--id", "first")["documents"]
    trained = [piece for piece, flag in zip(document["pieces"], document["loss_mask"], strict=True) if flag]
    assert ("".join(trained), document["trained"]) == ("Yes<|im_end|>\n", len(trained))


def test_peek_chooses_documents_of_a_text_dataset(built, built_cli):
    everything = built_cli("peek", "dataset/web", "--count", 1000)["documents"]
    assert [document["index"] for document in everything] == list(range(len(everything)))
    assert built_cli("peek", "web", "--start", len(everything) - 1)["documents"] == everything[-1:]
    code = [document for document in everything if document["domain"] == "code"]
    assert built_cli("peek", "web", "--domain", "code", "--start", 2, "-n", 2)["documents"] == code[2:4]
    line = built.corpus.joinpath("code/c.jsonl").read_text().splitlines()[code[0]["record"] - 1]
    assert "".join(code[0]["pieces"]) == json.loads(line)["text"] + "<|eos|>"
    assert "more tokens" in built_cli.run("peek", built.dataset, "--split", "val", "--max-tokens", 2).stdout
    refused = built_cli.run("peek", "web", "--split", "valid")
    assert refused.status == 2 and 'Did you mean "val"' in refused.stderr


def test_a_changed_template_file_is_not_reused(built_cli, tmp_path):
    path, template = write_jsonl(tmp_path / "a.jsonl", [{"messages": dialogue("Hi", "Yes")}]), tmp_path / "t.jinja"
    endings = []
    for family in ("chatml", "marks and no header"):
        template.write_text(FAMILIES[family][0])
        built_cli("shard", path, *SHARD, "--chat-template", template)
        endings.append(built_cli("peek", "sft")["documents"][0]["pieces"][-1])
    assert endings == ["\n", "<|eos|>"]


def test_each_turns_examples_stay_together_through_cleaning_and_mixing(built_cli, tmp_path):
    def talk(name):
        messages = dialogue(f"Write to {name}@example.org", f"{name} one", f"{name}?", f"{name} two")
        return {"messages": [turn | {"thinking": "Hm."} if n % 2 else turn for n, turn in enumerate(messages)]}

    path = write_jsonl(tmp_path / "a.jsonl", map(talk, ["ann", "bob", "ann"]))
    template = turns(USER, HEADER + "{{ m.thinking if loop.last }}@<|im_end|>", HEADER)
    shard = ("shard", path, *SHARD, "--chat-template-text", template, "--splits", "train=1")
    whole = built_cli(*shard)
    assert whole["repaired"] == {"reasoning_not_in_template": 3}
    assert any("reasoning in 3" in warning and "--train-on each" in warning for warning in whole["warnings"])
    each = built_cli(*shard, "--train-on", "each", "--near-dedup", "--dedup", "--mask", "email")
    assert (each["dataset"]["documents"], sum(each["dropped"].values()), each["warnings"]) == (4, 2, [])
    # A token counts once for each conversation that has it, in whichever of its examples.
    held = {(i, one["content_hash"]) for one in built_cli("peek", "sft", "-n", 9)["documents"] for i in one["tokens"]}
    listed = built_cli("vocab", "web", "--on", "sft")["tokens"]
    assert {token["id"]: token["documents"] for token in listed if token["count"]} == Counter(i for i, _ in held)
    mixed = built_cli("mix", "sft=1", "--name", "blend", "--dedup", "--tokens", each["dataset"]["tokens"])
    assert (mixed["dataset"]["documents"], mixed["dropped"]) == (4, {})


def test_a_dataset_with_nothing_to_train_on_fails(built_cli, tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", [{"messages": dialogue("long " * 50, "Yes")}])
    outcome = built_cli.run("shard", path, *SHARD, "--max-length", 20, "--on-overlong", "truncate")
    assert outcome.status == 2 and "1 nothing_to_train" in outcome.stderr
    assert built_cli.run("show", "dataset/sft").status == 2


def test_peek_shows_an_action_dataset_in_a_remote_store(cli, s3, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKENMILL_STORE", s3)
    np.save(path := tmp_path / "cells.npy", np.random.default_rng(0).integers(0, 3, (4, 10, 2)))
    cli("actions", "train", path, "--name", "arm", "--bins", 3, "--vocab-size", 12)
    made = cli("actions", "shard", path, "--tokenizer", "arm", "--name", "arm", "--splits", "train=1")["dataset"]
    documents = cli("peek", "arm", "--count", 9)["documents"]
    assert made["path"].startswith("s3://") and sum(document["length"] for document in documents) == made["tokens"]
    assert "│".join(map(str, documents[0]["tokens"])) in cli.run("peek", "arm").stdout
