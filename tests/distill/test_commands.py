"""`distill`, and D2 datasets in `verify` and `import`."""

import json
import shutil
from collections import namedtuple
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig

from tests.distill.d2_files import example, write
from tests.fixtures.corpora import prose, write_jsonl
from tokenmill import InputError, load_tokenizer
from tokenmill.distill import D2Blocks
from tokenmill.distill.teacher import Teacher

REAL_TEACHER = "distilbert/distilgpt2"


@pytest.fixture(scope="module")
def tiny_teacher(built, tmp_path_factory):
    """A random Llama with the tokenizer of `built`."""
    folder = tmp_path_factory.mktemp("teacher")
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = LlamaConfig(vocab_size=1024, max_position_embeddings=80, initializer_range=0.5, **sizes)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    AutoTokenizer.from_pretrained(built.tokenizer).save_pretrained(folder)
    return folder


def assert_equals_a_direct_pass(block, model, tokens, layers):
    last, count = block["inputs"]["P"].item(), int(block["targets"]["present"].sum())
    with torch.no_grad():
        direct = model(torch.tensor([tokens[: last + 1 + count]]), output_hidden_states=True)
    logp = direct.logits[0, last + 1 :].log_softmax(-1)
    targets = {name: tensor[0, :count] for name, tensor in block["targets"].items()}
    assert targets["labels"].tolist() == tokens[last + 2 :][:count]
    assert torch.allclose(targets["top_logp"], logp.topk(targets["top_logp"].shape[1]).values, atol=1e-3)
    assert torch.allclose(targets["top_logp"], logp.gather(1, targets["top_ids"]), atol=1e-3)
    assert torch.allclose(targets["tail_mass"], 1 - targets["top_logp"].exp().sum(-1), atol=1e-4)
    taps = torch.cat([direct.hidden_states[layer + 1][0, block["inputs"]["positions"][0]] for layer in layers], dim=1)
    assert torch.allclose(block["inputs"]["taps"][0].float(), taps, rtol=0.01, atol=0.01)


def test_a_real_teacher_gives_what_a_direct_forward_pass_gives(cli, tmp_path):
    try:
        model, tokenizer = (auto.from_pretrained(REAL_TEACHER) for auto in (AutoModelForCausalLM, AutoTokenizer))
    except OSError:
        pytest.skip("the model hub cannot be reached")
    texts = [text[:length] for text, length in zip(prose(), (150, 90, 60), strict=False)]
    corpus = write_jsonl(tmp_path / "web" / "texts.jsonl", [*texts, "Too short."])
    cli("import", REAL_TEACHER, "--name", "gpt2")
    cli("shard", corpus.parent, "--tokenizer", "gpt2", "--name", "texts", "--splits", "train=1")
    flags = ("--prompt-tokens", 6, "--window", 4, "--k", 3, "--top-k", 8, "--tap-layers", "0,5")
    made = cli("distill", "texts", "--teacher", REAL_TEACHER, "--name", "d2", *flags)
    assert made["dropped"] == {"too_short": 1}
    assert [(row["reason"], row["documents"]) for row in cli("dropped", "d2", "--counts")] == [("too_short", 1)]

    blocks = D2Blocks(made["dataset"]["path"], "train")
    assert (blocks.config.hidden, blocks.config.vocab_size, blocks.config.noise_token) == (768, 50257, 50256)
    assert set(blocks.request_tasks.values()) == {"web"}
    first = 0
    for tokens in ([*tokenizer.encode(text), tokenizer.eos_token_id] for text in texts):
        count = len(tokens) - 6 - 1
        for index in (first, first + count - 1):
            assert_equals_a_direct_pass(blocks[index], model, tokens, layers=(0, 5))
        first += count
    assert first == len(blocks) == made["dataset"]["blocks"]


def test_the_generated_part_of_a_conversation_is_its_last_turn(built, built_cli, tiny_teacher, tmp_path):
    turns = zip(["user", "assistant"] * 2, ["Hi", "Hello.", "A list?", "It is a mutable sequence."], strict=True)
    messages = [{"role": role, "content": content} for role, content in turns]
    too_long = [{"role": "user", "content": "long " * 100}, messages[1]]
    chats = write_jsonl(tmp_path / "chats.jsonl", [{"messages": messages}, {"messages": too_long}])
    built_cli("shard", chats, "--chat", "--tokenizer", "web", "--name", "chats", "--splits", "train=1")
    made = built_cli("distill", "chats", "--teacher", tiny_teacher, "--name", "d2")
    assert made["dropped"] == {"too_long": 1}
    blocks, tokenizer = D2Blocks(made["dataset"]["path"], "train"), load_tokenizer(built.tokenizer)
    generated = [blocks[0]["inputs"]["anchor"].item(), *(block["targets"]["labels"][0, 0].item() for block in blocks)]
    assert tokenizer.decode(generated) == "It is a mutable sequence.<|im_end|>\n"
    model = AutoModelForCausalLM.from_pretrained(tiny_teacher)
    assert_equals_a_direct_pass(blocks[0], model, tokenizer.encode_chat(messages)[0], layers=(0, 1))


def test_the_space_is_stated_first_and_a_stopped_run_resumes(built_cli, tiny_teacher, monkeypatch):
    command = ("distill", "web", "--teacher", tiny_teacher, "--name", "d2", "--shard-bytes", "1.5M", "--workers", 1)
    teach, calls = Teacher.teach, []

    def stop_in_the_third_shard(self, *arguments):
        calls.append(1)
        if len(calls) > 2:
            raise InputError("stopped")
        return teach(self, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Teacher, "teach", stop_in_the_third_shard)
        stopped = built_cli.run(*command, "--batch-tokens", "1M")
    assert stopped.status == 2
    assert stopped.stderr.index("MB of disk space") < stopped.stderr.index("Running the teacher")
    assert built_cli.run("show", "dataset/d2").status == 2

    made = built_cli(*command)
    assert made["shards"]["reused"] == 2 < made["shards"]["total"]
    assert made["truncated"] and "cut to their first 80 tokens" in made["warnings"][0]
    sizes = [path.stat().st_size for path in Path(made["dataset"]["path"]).rglob("*.*")]
    assert max(sizes) <= 1_500_000 and sum(sizes) == pytest.approx(made["disk_bytes"], rel=0.02)
    assert built_cli("verify", "d2")["passed"]
    assert built_cli(*command)["dataset"]["ref"] == "dataset/d2@1"


def swap_two_ids(teacher):
    description = json.loads((teacher / "tokenizer.json").read_text())
    vocabulary = description["model"]["vocab"]
    vocabulary[300], vocabulary[301] = vocabulary[301], vocabulary[300]
    (teacher / "tokenizer.json").write_text(json.dumps(description))


def edit_config(**changes):
    def edit(teacher):
        config = teacher / "config.json"
        config.write_text(json.dumps(json.loads(config.read_text()) | changes))

    return edit


@pytest.mark.parametrize(
    ("words", "change", "flags"),
    [
        ("tokenizer is not the teacher's", swap_two_ids, ()),
        ("pickled ones are never loaded", lambda t: (t / "model.safetensors").rename(t / "pytorch_model.bin"), ()),
        ("without custom code", edit_config(model_type="custom", auto_map={"AutoConfig": "custom.Config"}), ()),
        ("must be a causal", edit_config(architectures=["BertForMaskedLM"]), ()),
        ("the weights lack", edit_config(num_hidden_layers=3), ()),
        ("no such folder", shutil.rmtree, ()),
        ("layers are 0 to 1", None, ("--tap-layers", 2)),
        ("lower --prompt-tokens", None, ("--prompt-tokens", 79)),
        ("--device", None, ("--device", "abacus")),
    ],
)
def test_a_teacher_or_setting_that_cannot_work_is_refused(built_cli, tiny_teacher, tmp_path, words, change, flags):
    teacher = shutil.copytree(tiny_teacher, tmp_path / "teacher")
    if change:
        change(teacher)
    outcome = built_cli.run("distill", "web", "--teacher", teacher, "--name", "d2", *flags)
    assert outcome.status == 2 and words in outcome.stderr


def test_too_little_space_is_refused_before_the_teacher_runs(built_cli, tiny_teacher, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(1000))
    outcome = built_cli.run("distill", "web", "--teacher", tiny_teacher, "--name", "d2")
    assert outcome.status == 2 and "1.0 kB is free" in outcome.stderr
    assert "Running the teacher" not in outcome.stderr


def test_verify_lists_every_violation_and_import_refuses_them(cli, tmp_path):
    shards = example()
    shards[0].tensors["row_pos"][0] = 9
    shards[1].sidecar["sequences"][0].update(family="chronology", seq_id="a")
    manifest = write(tmp_path / "d2", shards)
    outcome = cli.run("verify", manifest, "--json")
    assert outcome.status == 1 and len(outcome.json()["failures"]) == 3
    refused = cli.run("import", manifest, "--name", "d2")
    assert refused.status == 1 and "row_pos" in refused.stderr and "chronology" in refused.stderr


def test_an_imported_dataset_keeps_its_fingerprint(cli, tmp_path):
    manifest = write(tmp_path / "d2", example()).rename(tmp_path / "d2" / "release-3.json")
    (tmp_path / "d2" / "unlisted.log").write_text("not part of it")
    made = cli("import", manifest, "--name", "d2")["dataset"]
    assert (made["ref"], made["blocks"]) == ("dataset/d2@1", 12)
    assert D2Blocks(made["path"], "val").fingerprint == D2Blocks(manifest, "val").fingerprint
    assert not (Path(made["path"]) / "unlisted.log").exists()
    assert cli("verify", "d2")["passed"] and cli("audit")["passed"]
    assert cli("reproduce", "d2")["passed"]
    assert "D2Blocks" in cli.run("export", "d2", "--format", "npy").stderr
    for words in (["dropped", "d2"], ["peek", "d2"], ["mix", "d2=1", "--tokens", 9, "--name", "mixed"]):
        outcome = cli.run(*words)
        assert (outcome.status, "distillation data" in outcome.stderr) == (2, True)
    assert "Next: tokenmill show dataset/d2@1" in cli.run("verify", "d2").stdout
