"""`actions train` and `actions shard`, end to end, and the checks of an action dataset."""

from pathlib import Path

import numpy as np
import pytest

from tokenmill.actions import ActionTokenizer, ActionVocabulary
from tokenmill.actions.dataset import ActionChecker, episode_hash
from tokenmill.arrays.documents import Documents
from tokenmill.arrays.ragged import Ragged
from tokenmill.dataset.manifest import Manifest
from tokenmill.dataset.shard import read_shard


def stored_episodes(result):
    folder = Path(result["dataset"]["path"])
    tokenizer = ActionTokenizer.load(folder / "tokenizer")
    shards = [read_shard(folder / entry.file) for _, entry in Manifest.read(folder).shards()]
    return [tokenizer.decode(ids) for shard in shards for ids in shard.ragged("tokens")]


def test_a_real_arm(cli, shared, tmp_path):
    folder = shared / "data/actions"
    trained = cli("actions", "train", folder, "--name", "arm", "--bins", 64, "--vocab-size", 1500)
    report, actions = trained["report"], np.concatenate([np.load(path) for path in folder.iterdir()])
    assert (report["episodes"], report["actions"], report["vocab_size"]) == (36, 36_000, 1500)
    tokenizer = ActionTokenizer.load(trained["tokenizer"]["path"])
    encoded = list(map(tokenizer.encode, actions))
    assert report["compression"] == actions.size / sum(map(len, encoded)) > 1.5
    errors = np.array(list(map(tokenizer.decode, encoded))) - actions
    assert report["reconstruction_error"]["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-5)
    assert (np.abs(errors) <= np.ptp(actions, axis=(0, 1)) / 128 + 1e-9).all()

    np.save(tmp_path / "far.npy", actions[0] + 1000)
    sharded = cli("actions", "shard", folder, tmp_path / "far.npy", "--tokenizer", "arm", "--name", "arm")
    assert (sharded["dataset"]["documents"], sharded["repaired"]) == (37, {"clipped_to_bins": 1})
    assert [episode.shape for episode in stored_episodes(sharded)] == [(1000, 7)] * 37
    assert cli("verify", sharded["dataset"]["path"])["passed"]


def test_integer_cells_are_stored_exactly_and_reused(cli, tmp_path):
    episodes = list(np.random.default_rng(0).integers(0, [3, 4], (20, 15, 2)))
    episodes[3][:, 0] = -1
    np.savez(path := tmp_path / "cells.npz", *episodes, episodes[0])
    train = ("actions", "train", path, "--name", "cells", "--bins", "3,4", "--vocab-size", 40)
    assert "reconstruction_error" not in cli(*train)["report"]
    shard = ("actions", "shard", path, "--tokenizer", "cells", "--name", "cells", "--splits", "train=0.7,val=0.3")
    result = cli(*shard, "--dedup", "--shard-tokens", 50)
    assert sorted(e.tolist() for e in stored_episodes(result)) == sorted(e.tolist() for e in episodes)
    assert sum(result["dropped"].values()) == 1
    assert cli("reproduce", "dataset/cells")["passed"]
    again = cli.run(*train)
    assert "Unchanged tokenizer/cells@1" in again.stdout and "tokenmill actions shard" in again.stdout

    for text in (cli.run("encode", "cells", stdin="hello"), cli.run("grow", "cells", __file__, "--source", "s")):
        assert (text.status, "for actions, not text" in text.stderr) == (2, True)
    cli("export", "dataset/cells", "--format", "megatron", "--out", tmp_path / "exported")
    assert sum(file.stat().st_size for file in tmp_path.glob("exported/**/*.bin")) == 2 * result["dataset"]["tokens"]
    np.savez(path, fine=[[0, 0]], wrong=[[0, 0], [3, 0]])
    refused = cli.run(*shard)
    assert refused.status == 2 and "cells.npz, episode wrong, step 1, dimension 0" in refused.stderr


@pytest.mark.parametrize(
    ("ids", "framing", "check"),
    [
        ([5, 1, 4], {"eos": None}, None),
        ([5, 1, 4], {"eos": 3}, "framing"),
        ([5, 1], {}, "framing"),
        ([], {}, "framing"),
        ([5, 1, 3], {}, "content"),
        ([0, 3, 1, 4], {}, "reference"),
    ],
)
def test_each_check_finds_its_own_fault(ids, framing, check, tmp_path):
    ActionVocabulary([2, 3], [(0, 3)]).save(tmp_path)
    digest = np.frombuffer(episode_hash(np.array([[0, 1], [1, 2]])), np.uint8)
    documents = Documents({"content_hash": digest[None], "tokens": Ragged.of_rows([ids], np.uint16)})
    problems = ActionChecker(tmp_path, framing).check(documents, np.array([0]))
    assert [problem.check for problem in problems] == ([check] if check else [])
