"""Plain text by line, paragraph or separator, and the warnings for a file that was not split."""

import gzip
import random
import re
import tracemalloc
from itertools import groupby

import pytest
from pydantic import ValidationError

from tests.fixtures.corpora import write_jsonl
from tests.fixtures.reading import read_units
from tokenmill.corpus import items
from tokenmill.corpus.discover import discover
from tokenmill.corpus.inputs import Corpus
from tokenmill.corpus.options import ReadOptions, SourceOptions
from tokenmill.corpus.read import read_records
from tokenmill.corpus.readers import split_text
from tokenmill.corpus.scan import scan_files
from tokenmill.corpus.tally import Tally
from tokenmill.corpus.text_forms import empty_split_advice, splitting_warnings
from tokenmill.errors import InputError

LINE, PARAGRAPH = {"text_mode": "line"}, {"text_mode": "paragraph"}
STORIES = {"text_separator": "<|endoftext|>"}


def scan(path, **sources):
    return Corpus.of(scan_files(discover([str(path)], sources=SourceOptions(**sources)).files, workers=1))


def read(tmp_path, content, sources, name="a.txt", **options):
    """Return each document as (line, text), and the tally."""
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    rows, tally = read_units(scan(tmp_path / name, **sources).units, **options)
    return [(row["record"], row["text"]) for row in rows], tally


def reference(text, text_mode=None, text_separator="\n"):
    """Return the documents as (line, text), and how many are empty."""
    text = re.sub("\r\n?", "\n", text)
    if text_mode == "paragraph":
        runs = [list(run) for _, run in groupby(text.split("\n"), lambda line: not line.strip(" \t"))]
        pieces = ["\n".join(run) for run in runs]
    else:
        pieces = text.split(text_separator)
    documents, line = [], 1
    for piece in pieces:
        lines = piece.split("\n")
        if filled := [at for at, each in enumerate(lines) if each.strip(" \t")]:
            documents.append((line + filled[0], "\n".join(lines[filled[0] : filled[-1] + 1])))
        line += (piece + text_separator).count("\n")
    return documents, 0 if text_mode == "paragraph" else sum(not piece.strip(" \t\n") for piece in pieces[:-1])


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("sources", "documents", "empty"),
    [
        (LINE, [(1, "Één"), (2, "  two "), (5, "%"), (6, "%"), (7, "three"), (8, "%")], 2),
        (PARAGRAPH, [(1, "Één\n  two "), (5, "%\n%\nthree\n%")], 0),
        ({"text_separator": "%"}, [(1, "Één\n  two "), (7, "three")], 1),
        ({"text_separator": r"\n%\n"}, [(1, "Één\n  two "), (6, "%\nthree")], 0),
        ({"text_separator": r"\x25\r\nt"}, [(1, "Één\n  two \n \t\n\n%"), (7, "hree\n%")], 0),
    ],
)
def test_a_text_is_split_alike_however_it_was_saved(tmp_path, end, encoding, sources, documents, empty):
    content = "Één\n  two \n \t\n\n%\n%\nthree\n%\n".replace("\n", end).encode(encoding)
    found, tally = read(tmp_path, content, sources)
    assert (found, tally.dropped.get("empty", 0)) == (documents, empty)


@pytest.mark.parametrize(
    "sources",
    [LINE, PARAGRAPH, *({"text_separator": each} for each in ["--", "-a-", "\n\n", "\n-\n", "<|é|>", "-" * 70])],
    ids=repr,
)
def test_ranges_and_streams_give_the_documents_of_the_reference(tmp_path, tiny_ranges, monkeypatch, sources):
    monkeypatch.setattr(split_text, "_STEP_BYTES", 37)
    rng, ranges_with_documents = random.Random(repr(sources)), 0
    words = ["\n", "\r\n", "\r", " ", "\t", "-", "a", "é", sources.get("text_separator", "\n\n")]
    for _ in range(12):
        text = "".join(rng.choice(words) * rng.choice([1] * 30 + [2, 3, 150]) for _ in range(200))
        documents, empty = reference(text, **sources)
        for name, content in (("a.txt", text), ("a.txt.gz", gzip.compress(text.encode()))):
            found, tally = read(tmp_path, content, sources, name)
            assert (found, tally.dropped.get("empty", 0)) == (documents, empty)
        units = scan(tmp_path / "a.txt", **sources).units
        ranges_with_documents += sum(bool(read_units([unit])[0]) for unit in units[1:])
    assert ranges_with_documents > 24 or len(sources.get("text_separator", "")) > 64  # longer than a block


def test_files_joined_with_cat_lose_each_bom_and_a_control_character_may_separate(tmp_path):
    assert read(tmp_path, "\ufeffa\n\ufeffb\n", LINE)[0] == [(1, "a"), (2, "b")]
    assert read(tmp_path, "abc\x1e" * 50, {"text_separator": r"\x1e"})[0] == [(1, "abc")] * 50
    assert read(tmp_path, r"a\newpage b\par c", {"text_separator": r"\\newpage "})[0] == [(1, "a"), (1, r"b\par c")]


@pytest.mark.parametrize(
    ("sources", "kept"), [(LINE, ["one", "two", "four"]), (PARAGRAPH, ["one", "four"])], ids=["line", "paragraph"]
)
def test_a_bad_byte_spoils_only_its_own_document(tmp_path, sources, kept):
    content = b"one\n\ntwo\ncaf\xe9\n\nfour"
    with pytest.raises(InputError, match=r"a\.txt, line 4: not UTF-8.*--encoding"):
        read(tmp_path, content, sources)
    found, tally = read(tmp_path, content, sources, on_bad_record="skip")
    assert ([text for _, text in found], tally.dropped["bad_record"]) == (kept, 1)


@pytest.mark.parametrize(("sources", "between"), [(LINE, "\n"), (PARAGRAPH, "\n\n"), (STORIES, "<|endoftext|>")])
def test_the_limit_is_on_one_document(tmp_path, tiny_ranges, monkeypatch, sources, between):
    monkeypatch.setattr(items, "MAX_RECORD_BYTES", 300)
    text = between.join(["a" * 299, "b" * 301, "c", "d" * 2000, "e", "f" * 900])
    found, tally = read(tmp_path, text, sources, on_bad_record="skip")
    documents, _ = reference(text, **sources)
    assert found == documents[::2]
    assert [number for _, number, _ in tally.bad_records] == [number for number, _ in documents[1::2]]
    with pytest.raises(InputError, match=r"limit.*--text-mode line.*--text-separator"):
        read(tmp_path, text, {})


def test_a_document_past_the_limit_is_never_held(tmp_path, monkeypatch):
    monkeypatch.setattr(items, "MAX_RECORD_BYTES", 1 << 20)
    read(tmp_path, "compiles the kernels", LINE)
    content = gzip.compress(b"a" * (1 << 20)) * 60 + gzip.compress(b"\nlast")
    tracemalloc.start()
    try:
        assert read(tmp_path, content, LINE, "a.txt.gz", on_bad_record="skip")[0] == [(2, "last")]
        assert tracemalloc.get_traced_memory()[1] < 30 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("content", [bytes(range(32)) * 100, b"version https://git-lfs.github.com/spec/v1\n"])
def test_a_file_that_is_not_text_is_one_bad_record(tmp_path, tiny_ranges, content):
    found, tally = read(tmp_path, content, LINE, on_bad_record="skip")
    assert (found, tally.dropped) == ([], {"bad_record": 1})


@pytest.mark.parametrize(
    "options",
    [{"id_field": "url", "group_field": "site", "domain_field": "kind"}, {"group_field": "TEXT"}, {"text_field": "id"}],
)
def test_fields_mean_what_they_do_in_json_lines_that_hold_only_a_text(tmp_path, options):
    texts = ["one", "", "two"]
    (tmp_path / "a.txt").write_text("\n".join(texts))
    write_jsonl(tmp_path / "a.jsonl", [{options.get("text_field", "text"): text} for text in texts])
    outcomes = []
    for name in ("a.txt", "a.jsonl"):
        rows, tally = read_units(scan(tmp_path / name, **LINE).units, **options)
        outcomes.append(([{**row, "source": ""} for row in rows], tally.dropped, tally.repaired))
    assert outcomes[0] == outcomes[1]
    assert len(outcomes[0][0]) == 2


def test_where_and_whole_records_see_each_document(tmp_path):
    found, tally = read(tmp_path, "one\ntwo\n", LINE, where=["text=two"])
    assert (found, tally.dropped) == ([(2, "two")], {"where": 1})
    [unit] = scan(tmp_path, **LINE).units
    assert [record.fields for record in read_records(unit, ReadOptions(), Tally())] == [
        {"text": "one"},
        {"text": "two"},
    ]


def test_only_plain_text_is_split_and_only_its_units_change(tmp_path):
    for name in ("web/a.TXT", "web/b.text", "code/a.py", "code/b.md", "code/Makefile"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(f"{name}\nmore\n")
    write_jsonl(tmp_path / "code/c.jsonl", ["c"])
    rows, _ = read_units(scan(tmp_path, **LINE).units)
    assert sorted(row["domain"] for row in rows) == ["code"] * 4 + ["web"] * 4
    assert [row["text"] for row in rows].count("more") == 2
    settings = [{}, {"text_mode": "file"}, LINE, PARAGRAPH, STORIES, {"text_separator": "%"}]
    units = [unit for sources in settings for unit in scan(tmp_path, **sources).units]
    identities = {(unit.files[0].domain, unit.identity()["files"]) for unit in units}
    assert sorted(domain for domain, _ in identities) == ["code"] + ["web"] * 5


def test_a_mode_and_a_separator_are_not_both_taken():
    with pytest.raises(ValidationError, match="only one"):
        SourceOptions(**LINE, **STORIES)


@pytest.mark.parametrize(
    ("name", "content", "sources", "warning"),
    [
        ("a.txt", b"A document.\n" * 996, {}, r"one document: \S+a\.txt\. .*--text-mode line.*--text-separator"),
        ("a.txt.gz", gzip.compress(b"A document.\r" * 996), {}, "one document"),
        ("a.txt", b"word " * 300_000, {}, "one document"),
        ("a.txt", b"A document.\n" * 996, {"text_mode": "file"}, None),
        ("a.txt", b"A document.\n" * 996, LINE, None),
        ("a.txt", b"A line of a letter.\n" * 200, {}, None),
        ("a.py", b"pass\n" * 996, {}, None),
        ("a.md", b"A document.\n" * 996, LINE, "No file was split"),
    ],
    ids=range(8),
)
def test_a_text_that_looks_like_many_documents_is_warned_of(tmp_path, name, content, sources, warning):
    (tmp_path / name).write_bytes(content)
    warnings = splitting_warnings(scan(tmp_path, **sources).files, SourceOptions(**sources))
    assert [bool(re.search(warning or "", each)) for each in warnings] == ([True] if warning else [])


def test_an_empty_split_is_put_down_to_plain_text_only_where_that_is_most_of_the_corpus(tmp_path):
    (tmp_path / "a.txt").write_text("A gull sat.\nA seal swam.\n")
    assert "--text-mode" in empty_split_advice(scan(tmp_path).files)
    assert not empty_split_advice(scan(tmp_path, **LINE).files)
    write_jsonl(tmp_path / "b.jsonl", ["A crab hid."] * 5)
    assert not empty_split_advice(scan(tmp_path).files)


def test_the_command_says_how_to_split_a_text_and_then_splits_it(built_cli, tmp_path):
    path = tmp_path / "stories.txt"
    path.write_text("<|endoftext|>\n".join(f"Gull {n} sat.\n" for n in range(400)))

    def shard(*flags):
        result = built_cli("shard", path, "--tokenizer", "web", "--name", "stories", *flags)
        return result["dataset"]["documents"], result["warnings"]

    documents, warnings = shard()
    assert (documents, ["--text-separator" in each for each in warnings]) == (1, [True, True])
    assert "is empty" in warnings[1]
    assert "divided no file" in shard("--text-separator", "<|eot|>")[1][-1]
    assert shard("--text-separator", r"\n<|endoftext|>\n") == (400, [])
    assert built_cli.run("reproduce", "dataset/stories").status == 0
