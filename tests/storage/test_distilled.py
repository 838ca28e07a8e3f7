"""D2 datasets have a format of their own, which the registry's commands must not trip over."""

import pytest

from tests.distill.d2_files import example, write
from tests.distill.test_commands import tiny_teacher  # noqa: F401
from tests.fixtures.corpora import prose, write_jsonl


@pytest.fixture
def teacher(request):
    return request.getfixturevalue("tiny_teacher")


def test_a_distilled_dataset_is_reproduced_searched_and_purged(built_cli, teacher, tmp_path):
    texts = sorted((text for text in prose()[1:] if len(text.split()) > 30), key=len)[:4]
    source = write_jsonl(tmp_path / "short.jsonl", texts)
    built_cli("shard", source, "--tokenizer", "web", "--name", "short", "--splits", "train=1")
    built_cli("distill", "short", "--teacher", teacher, "--name", "d2")
    assert built_cli("show", "d2")["dataset_kind"] == "d2"
    assert built_cli("reproduce", "d2")["passed"]
    assert "documents" not in built_cli("diff", "dataset/short", "d2")
    for asked in (("--text", texts[0]), ("--source", source)):
        assert {"dataset/short@1", "dataset/d2@1"} <= {each["ref"] for each in built_cli("find", *asked)["datasets"]}
    assert built_cli("purge", "--text", prose()[0], "--yes")["versions"] == ["dataset/web@1"]
    assert built_cli("purge", "--text", texts[0], "--yes")["versions"] == ["dataset/short@1", "dataset/d2@1"]
    assert built_cli("audit")["passed"]


def test_an_imported_one_is_reproduced_and_travels(cli, tmp_path):
    cli("import", write(tmp_path / "d2", example()), "--name", "d2")
    moved = (tmp_path / "d2").rename(tmp_path / "moved")
    assert cli("reproduce", "d2", "--corpus", moved)["passed"]
    assert cli("find", "--text", "anything")["unreadable"] == []
    assert cli("push", "d2", "--to", tmp_path / "other")["versions"][0]["new"]
