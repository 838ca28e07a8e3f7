"""With `--expect-appends`, a new last file costs little, and no order of names changes what is read."""

import shutil

import pytest

from tests.fixtures.corpora import prose, write_jsonl
from tests.fixtures.datasets import all_texts
from tokenmill.corpus.discover import discover
from tokenmill.corpus.inputs import RANGE_BYTES, Corpus, InputFile
from tokenmill.corpus.options import SourceOptions


def files_of(count, size):
    return [InputFile(f"/c/{number}.txt", "text", "web", f"{number:064x}", size) for number in range(count)]


@pytest.mark.parametrize(("count", "size"), [(0, 84_000), (300, 84_000), (430, 5_000), (1010, 100), (9, 1_500_000)])
def test_thirty_appends_read_less_than_three_times_their_size(count, size):
    files = files_of(count + 30, size)
    before = {unit.files for unit in Corpus.in_order(files[:count]).units}
    nights = {unit.files for night in range(1, 31) for unit in Corpus.in_order(files[: count + night]).units}
    assert 30 <= sum(map(len, nights - before)) <= 70


@pytest.mark.parametrize("size", [0, 100, 5_000, 84_000])
def test_many_files_make_few_units_that_hold_each_once(size):
    files = files_of(99_999, size)
    units = Corpus.in_order(files).units
    assert [file for unit in units for file in unit.files] == files
    assert max(unit.size for unit in units) <= RANGE_BYTES
    assert len(units) < 100 + len(files) * size / RANGE_BYTES


def test_files_come_argument_by_argument_and_then_by_name_with_numbers_by_value(tmp_path):
    names = ["z/9/b.jsonl", "z/10/a.jsonl", "z/10-more/a.jsonl", "a/part-2.jsonl", "a/part-11.jsonl"]
    paths = [str(write_jsonl(tmp_path / name, [name])) for name in names]
    listing = discover([str(tmp_path / "z"), str(tmp_path / "a")], sources=SourceOptions(expect_appends=True))
    assert [found.address for found in listing.files] == paths


def test_an_append_is_encoded_alone_and_neither_history_nor_a_move_changes_the_digest(built_cli, tmp_path):
    texts, corpus, moved = prose(24), tmp_path / "nights", tmp_path / "moved"

    def shard():
        return built_cli("shard", corpus, "--tokenizer", "web", "--name", "nights", "--expect-appends", "--dedup")

    for night, text in enumerate(texts[:21]):
        write_jsonl(corpus / f"{night}.jsonl", [text])
    shard()
    write_jsonl(corpus / "21.jsonl", [texts[0], texts[21]])
    assert shard()["ranges"] == {"total": 3, "encoded": 1}
    write_jsonl(corpus / "0-late.jsonl", texts[22:])
    result = shard()
    assert all_texts(result["dataset"]["path"]) == sorted(texts)
    moved.mkdir()
    for number, path in enumerate(sorted(corpus.iterdir(), reverse=True)):
        shutil.move(path, moved / f"{number}.jsonl")
    assert built_cli("reproduce", "dataset/nights", "--corpus", moved)["reproduced"] == result["dataset"]["digest"]
