"""--exclude and --decontaminate, from their files to the sample and the shards."""

import hashlib
import json
from pathlib import Path

import pytest

from tests.fixtures.corpora import prose, write_jsonl
from tokenmill.cleaning.exclusions import read_hashes
from tokenmill.errors import InputError

QUESTION = "A train leaves the old station at nine and covers sixty miles in each hour until noon."
ANSWER = "It runs for three hours, so it covers three times sixty, or one hundred and eighty miles."
CLEAN = prose(20)
LEAKS = [f"Homework: {QUESTION.upper()}", f"{ANSWER} Easy!"]


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


@pytest.fixture
def benchmark(tmp_path):
    return write_jsonl(tmp_path / "test.jsonl", [{"question": QUESTION, "answers": [{"text": ANSWER}], "level": 3}])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_list_of_hashes_as_people_write_it(tmp_path, encoding):
    hashes = [sha256(text) for text in "abc"] + ["ab" + "00" * 31]
    lines = ["# ticket 7", hashes[0].upper(), "", f" sha256:{hashes[1]} # note", f"{hashes[2]}  a.txt", *hashes[2:]]
    (tmp_path / "list").write_bytes("\r\n".join(lines).encode(encoding))
    assert [row.tobytes().hex() for row in read_hashes(tmp_path / "list")] == sorted(hashes)


@pytest.mark.parametrize("line", ["abc123", "a" * 65, "g" * 64, "a" * 64 + "," + "b" * 64])
def test_a_line_that_is_not_one_hash_is_refused(tmp_path, line):
    (tmp_path / "list.txt").write_text(f"{sha256('a')}\n{line}\n")
    with pytest.raises(InputError, match=r"list\.txt, line 2"):
        read_hashes(tmp_path / "list.txt")


def test_the_sample_is_that_of_a_corpus_without_the_dropped_documents(take_sample, tmp_path, benchmark):
    (tmp_path / "list.txt").write_text(f"{sha256('A private letter.')}\n{sha256(LEAKS[1])}")
    dirty = write_jsonl(tmp_path / "dirty.jsonl", [*LEAKS, *CLEAN, "A private letter.", LEAKS[0]])
    taken = take_sample(dirty, decontaminate=[str(benchmark)], exclude=str(tmp_path / "list.txt"))
    assert taken.digest == take_sample(write_jsonl(tmp_path / "clean.jsonl", CLEAN)).digest
    assert taken.details["dropped"] == {"contaminated": 2, "excluded": 2}
    listing = Path(taken.warnings[0].rpartition(" in ")[2])
    entries = [json.loads(line) for line in listing.read_text().splitlines()]
    assert [(entry["record"], entry["content_hash"]) for entry in entries[:2]] == list(enumerate(map(sha256, LEAKS), 1))
    assert QUESTION.startswith(entries[0]["match"])
    assert len(entries[0]["match"].split()) == 13


def test_fields_can_be_chosen_and_a_text_file_has_an_item_on_each_line(take_sample, tmp_path, benchmark):
    corpus = write_jsonl(tmp_path / "a.jsonl", [*LEAKS, "So who painted the ceiling of that chapel"])
    taken = take_sample(corpus, decontaminate=[str(benchmark)], decontaminate_fields=["question"])
    assert (LEAKS[0] in taken.passages, LEAKS[1] in taken.passages) == (False, True)
    (tmp_path / "items.txt").write_text(
        f"Who painted the ceiling of that chapel?\n{QUESTION.replace(' and', chr(10) + 'and')}"
    )
    assert take_sample(corpus, decontaminate=[str(tmp_path / "items.txt")]).passages == [LEAKS[1]]


@pytest.mark.parametrize(
    "content, settings, message",
    [
        ('{"answer": "42"}', {}, "nothing could match"),
        (json.dumps({"q": QUESTION}), {"decontaminate_fields": ["question"]}, 'the field "question"'),
        (json.dumps({"q": QUESTION}) + '\n{"q": "cut', {"on_bad_record": "skip"}, r"b\.jsonl, line 2(?!.*skip)"),
    ],
)
def test_a_benchmark_that_would_let_text_through_is_refused(take_sample, tmp_path, content, settings, message):
    (tmp_path / "b.jsonl").write_text(content)
    with pytest.raises(InputError, match=message):
        take_sample(write_jsonl(tmp_path / "a.jsonl", CLEAN), decontaminate=[str(tmp_path / "b.jsonl")], **settings)


def test_a_build_drops_the_same_documents_from_the_shards(cli, corpus, benchmark):
    write_jsonl(corpus / "web/leaks.jsonl", LEAKS)
    result = cli("build", corpus, "--name", "clean", "--vocab-size", 500, "--decontaminate", benchmark)
    assert result["dropped"] == {"contaminated": 2}
    assert result["dataset"]["documents"] == sum(
        len(path.read_text().splitlines()) for path in corpus.glob("*/?.jsonl")
    )
