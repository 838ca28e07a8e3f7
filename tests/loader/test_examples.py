import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from tests.fixtures.corpora import prose, write_jsonl
from tokenmill.loader import TokenDataset
from tokenmill.storage import Registry

EXAMPLES = Path(__file__).parents[2] / "examples"


def pretrain(dataset, *flags):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    command = [*torchrun, "--nproc-per-node", 2, EXAMPLES / "pretrain.py", dataset, "--seq-len", 32, *flags]
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=environment, timeout=600)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]


def test_two_ranks_learn_and_a_resumed_run_gives_the_same_losses(built, built_cli, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKENMILL_HOME", str(built_cli.home))
    steps_in_epoch = len(TokenDataset(built.dataset, seq_len=32)) // 64
    stop, flags = steps_in_epoch - 3, ("--batch-size", 64, "--steps", steps_in_epoch + 3)
    unbroken = pretrain(built.dataset, *flags, "--out", tmp_path, "--save-every", stop, "--record", "tiny")
    assert [each["ref"] for each in built_cli("find", tmp_path / f"step-{stop}")["versions"]] == ["model/tiny@1"]
    assert unbroken[-1]["loss"] < unbroken[0]["loss"] - 0.5
    resumed = pretrain(built.dataset, *flags, "--resume", tmp_path / f"step-{stop}", "--workers", 0)
    assert [step["epoch"] for step in resumed] == [0, 0, 0, 1, 1, 1]
    assert resumed == unbroken[stop:]


@pytest.mark.filterwarnings("ignore:.*pin_memory")
def test_the_transformers_trainer_learns_from_chat_shards(built_cli, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKENMILL_HOME", str(built_cli.home))
    records = [{"instruction": text[:60], "output": "Yes, that is how it is done."} for text in prose(100)]
    chats = write_jsonl(tmp_path / "chats.jsonl", records)
    dataset = built_cli("shard", chats, "--chat", "--tokenizer", "web", "--name", "chats")["dataset"]["path"]
    main = runpy.run_path(str(EXAMPLES / "finetune.py"))["main"]
    main([dataset, "--out", str(tmp_path / "tuned"), "--steps", "20", "--seq-len", "128", "--record", "tuned"])
    history = json.loads((tmp_path / "tuned" / "trainer_state.json").read_text())["log_history"]
    losses = [entry["loss"] for entry in history if "loss" in entry]
    assert losses[-1] < losses[0] - 1
    assert (tmp_path / "tuned" / "model.safetensors").is_file()
    with Registry.open() as registry:
        assert registry.get("dataset/chats").digest in registry.lineage("model/tuned").node.parents
