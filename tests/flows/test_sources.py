"""Whole runs on a folder of several sources, with cards beside the data."""

import shutil

import pytest

from tests.fixtures.corpora import BUILD_FLAGS, code, prose, write_jsonl
from tokenmill.corpus import discover

CARD = "---\nlicense: odc-by\n---\n# A card\n\nIt describes the records, and is not one of them.\n"


@pytest.fixture
def raw(tmp_path):
    write_jsonl(tmp_path / "raw/fineweb/data/a.jsonl", prose()[:80])
    texts = {"fineweb/README.md": CARD, "starcoder/README.md": prose()[80], "starcoder/a.py": "".join(code(9))}
    for name, text in (texts | {"books/a.txt": prose()[81], "books/a.log": "Fetched."}).items():
        (tmp_path / "raw" / name).parent.mkdir(exist_ok=True)
        (tmp_path / "raw" / name).write_text(text)
    return tmp_path / "raw"


def test_folders_become_domains_and_the_build_reproduces(cli, raw):
    result = cli("build", raw, "--name", "raw", "--domains-from-folders", "--ignore", "*.log", *BUILD_FLAGS)
    documents = {name: amount["documents"] for name, amount in result["dataset"]["domains"].items()}
    assert documents == {"books": 1, "fineweb": 80, "starcoder": 2}
    assert result["passed_over"] == {
        "companion": {"count": 1, "names": [f"{raw}/fineweb/README.md"]},
        "ignored": {"count": 1, "names": [f"{raw}/books/a.log"]},
    }
    again = cli("reproduce", "dataset/raw")
    assert (again["passed"], again["inputs"]) == (True, [])


def test_the_summary_names_the_card_and_the_flag_is_suggested(built_cli, raw):
    outcome = built_cli.run("shard", raw, "--tokenizer", "web", "--name", "raw")
    assert "Passed over 1 companion" in outcome.stdout
    assert "books, fineweb, starcoder" in outcome.stderr and "--domains-from-folders" in outcome.stderr


def test_a_run_that_read_cards_as_0_1_0_did_still_reproduces(built_cli, raw, tmp_path, monkeypatch):
    write_jsonl(tmp_path / "benchmark/a.jsonl", [prose()[1]])
    (tmp_path / "benchmark/README.md").write_text(prose()[2])
    shard = ("shard", raw, "--tokenizer", "web", "--name", "raw", "--decontaminate", tmp_path / "benchmark")
    with monkeypatch.context() as earlier:
        earlier.setattr(discover, "find_companions", lambda listed: set())
        then = built_cli(*shard)["dataset"]
    assert built_cli(*shard)["dataset"]["digest"] != then["digest"]
    again = built_cli("reproduce", "dataset/raw@1", "--corpus", shutil.move(raw, tmp_path / "moved"))
    assert (again["reproduced"], again["inputs"]) == (then["digest"], [])
