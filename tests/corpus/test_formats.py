"""Ordinary files in every format give the same documents; odd and damaged ones are counted or refused."""

import csv
import gzip
import hashlib
import io
import json
import random
import tracemalloc

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zstandard

from tests.fixtures.reading import read, scan, texts_of
from tokenmill.corpus import items
from tokenmill.corpus.options import ReadOptions
from tokenmill.corpus.read import read_records
from tokenmill.corpus.readers import FORMATS
from tokenmill.corpus.tally import Tally
from tokenmill.errors import InputError
from tokenmill.io.files import read_small_text

TEXTS = ["plain", 'a "quote", a; b\tc', "two\nlines\r\nmore", " ▁▅\u00a0ﬁ² 😀 \u2028 ", "nul\0here", "007"]
LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"


def jsonl(texts=TEXTS, field="text", end="\n"):
    return "".join(json.dumps({"id": n, field: text}, ensure_ascii=False) + end for n, text in enumerate(texts))


def array(texts=TEXTS, **style):
    return json.dumps([{"id": n, "text": text} for n, text in enumerate(texts)], **style)


def table(delimiter=",", header=("id", "text")):
    out = io.StringIO()
    csv.writer(out, delimiter=delimiter).writerows([header, *enumerate(TEXTS)])
    return out.getvalue()


def parquet(texts=TEXTS, **columns):
    out = io.BytesIO()
    pq.write_table(pa.table({"id": range(len(texts)), "text": texts, **columns}), out, row_group_size=2)
    return out.getvalue()


def write(folder, name, content):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name


ORDINARY = {
    "clean.jsonl": jsonl(),
    "UPPER.JSONL": jsonl(),
    "lines.json": jsonl(),
    "lines-crlf.json": jsonl(end="\r\n"),
    "bom.jsonl": jsonl().encode("utf-8-sig"),
    "joined-boms.jsonl": "\ufeff" + jsonl(end="\n\ufeff"),
    "utf16.jsonl": jsonl().encode("utf-16"),
    "utf16-unmarked.jsonl": jsonl().encode("utf-16-be"),
    "utf32.jsonl": jsonl().encode("utf-32"),
    "cr.jsonl": jsonl(end="\r"),
    "crlf.jsonl": jsonl(end="\r\n"),
    "blank-lines.jsonl": "\n" + jsonl(end="\n \r\n\n"),
    "no-last-break.jsonl": jsonl()[:-1],
    "Text.jsonl": jsonl(field="Text"),
    "content.ndjson": jsonl(field="content"),
    "a.jsonl.gz": gzip.compress(jsonl().encode()),
    "two-members.jsonl.gz": gzip.compress(jsonl().encode()[:50]) + gzip.compress(jsonl().encode()[50:]) + bytes(9),
    "not-really.jsonl.gz": jsonl(),
    "two-frames.jsonl.zst": b"".join(zstandard.compress(part) for part in jsonl().encode().partition(b"two")),
    "array.json": array(),
    "array.jsonl": array(),
    "indented.json": array(indent=2).encode("utf-16"),
    "array.json.zst": zstandard.compress(array().encode()),
    "objects.json": "\n".join(json.dumps({"id": n, "text": text}, indent=1) for n, text in enumerate(TEXTS)),
    "comma.csv": table(),
    "semicolon.csv": table(";").encode("utf-8-sig"),
    "declared.csv": "sep=;\r\n" + table(";"),
    "titled.csv": "Our documents,\r\n\r\n" + table(header=("ID", " Text ")) + ",\r\n  \r\n",
    "excel.tsv": table("\t").encode("utf-16"),
    "a.csv.gz": gzip.compress(table().encode()),
    "a.parquet": parquet(image=[b"\xff"] * len(TEXTS)),
    "binary.parquet": parquet([text.encode() for text in TEXTS]),
}


@pytest.mark.parametrize("name", ORDINARY)
@pytest.mark.parametrize("small_blocks", [False, True])
def test_ordinary_files_give_the_same_documents(tmp_path, request, name, small_blocks):
    if small_blocks:
        request.getfixturevalue("tiny_ranges")
    path = write(tmp_path, name, ORDINARY[name])
    rows, tally = read(path)
    assert [(row["id"], row["text"]) for row in rows] == [(str(n), text) for n, text in enumerate(TEXTS)]
    assert [row["content_hash"] for row in rows] == [hashlib.sha256(text.encode()).hexdigest() for text in TEXTS]
    assert {row["source"] for row in rows} == {hashlib.sha256(path.read_bytes()).hexdigest()}
    assert tally.dropped == tally.repaired == {}


@pytest.mark.parametrize("name", ["a.txt", "main.RS", "Makefile", "a.md.gz"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_text_file_is_one_document(tmp_path, name, encoding):
    data = "".join(TEXTS).encode(encoding)
    assert texts_of(write(tmp_path, name, gzip.compress(data) if name.endswith("gz") else data)) == ["".join(TEXTS)]


@pytest.mark.parametrize(
    ("encoding", "mark"),
    [(name, mark) for name in ("utf-8", "utf-16-le", "utf-16-be") for mark in ("", "\ufeff")]
    + [(name, "\ufeff") for name in ("utf-32-le", "utf-32-be")],
)
def test_every_form_of_unicode_is_read_alike_in_a_corpus_and_a_small_file(tmp_path, encoding, mark):
    path = write(tmp_path, "a.txt", (mark + "".join(TEXTS)).encode(encoding))
    assert texts_of(path) == [read_small_text(path, "file", 1000)] == ["".join(TEXTS)]


@pytest.mark.parametrize(
    "text",
    ["\0starts with a NUL.", "a\0NUL comes second.", "\0\0two come first.", "a\0", "a\0b\0 two of them.", "\0a\0b\0cd"],
)
def test_a_stray_nul_does_not_make_a_text_utf16(tmp_path, text):
    assert texts_of(write(tmp_path, "a.txt", text)) == [text]


@pytest.mark.parametrize("name", ["long-window.jsonl.zst", "padded.jsonl.zst", "skippable.jsonl.zst"])
def test_zstd_is_read_as_its_tools_write_it(tmp_path, name):
    data, parameters = jsonl().encode(), zstandard.ZstdCompressionParameters(window_log=28)
    stream = zstandard.ZstdCompressor(compression_params=parameters).compressobj()
    content = {
        "long-window.jsonl.zst": stream.compress(data) + stream.flush(),
        "padded.jsonl.zst": zstandard.compress(data) + bytes(512),
        "skippable.jsonl.zst": b"\x50\x2a\x4d\x18\4\0\0\0size" + zstandard.compress(data),
    }
    assert texts_of(write(tmp_path, name, content[name])) == TEXTS


@pytest.mark.parametrize("name, make", [("a.jsonl", jsonl), ("a.json", array), ("a.parquet", parquet)])
def test_empty_text_is_dropped_and_null_is_a_bad_record(tmp_path, name, make):
    path = write(tmp_path, name, make(["a", "", None, " "]))
    with pytest.raises(InputError, match=rf'{name}, \w+ 3: "text" is null'):
        read(path)
    rows, tally = read(path, on_bad_record="skip")
    assert [(row["record"], row["text"]) for row in rows] == [(1, "a"), (4, " ")]
    assert tally.dropped == {"empty": 1, "bad_record": 1}


@pytest.mark.parametrize("content", ['{"text": "a\\ud800b"}', '[{"text": "a\\udfffb"}]', '["a\\uD800b"]'])
def test_a_lone_surrogate_is_repaired_and_counted(tmp_path, content):
    rows, tally = read(write(tmp_path, "a.json", content))
    assert [row["text"] for row in rows] == ["a\ufffdb"]
    assert tally.repaired == {"lone_surrogate": 1}


def flipped(data, position):
    return data[:position] + bytes([data[position] ^ 0xFF]) + data[position + 1 :]


DAMAGED = {  # content, place, part of the message, documents that are kept
    "cut.jsonl": (jsonl()[:-4], "line 6", "cut short", 5),
    "number.jsonl": ('{"text": "a"}\n{"text": 7}\n{"text": "b"}', "line 2", "is a number", 2),
    "list.jsonl": ('{"text": "a"}\n[1]\n', "line 2", "is a list", 1),
    "body.jsonl": ('{"url": "u", "body": "longer"}', "line 1", '--text-field "body"', 0),
    "latin.jsonl": (b'{"text": "a"}\n{"text": "caf\xe9 au lait"}\n', "line 2", "iconv", 1),
    "digits.jsonl": ('{"text": "a", "n": ' + "9" * 5000 + "}", "line 1", "too many digits", 0),
    "deep.jsonl": ('{"text": "a", "x": ' + "[" * 201 + "]" * 201 + "}", "line 1", "nested more than 200", 0),
    "deeper.jsonl": ('{"text": "a", "x": ' + "[" * 99_999 + "]" * 99_999 + "}", "line 1", "nested more than 200", 0),
    "deep.json": ('[{"text": "a"}, ' + "[" * 99_999, "record 2", "nested more than 200", 1),
    "cut.json": (array(indent=1)[:-9], "record 6", "cut short", 5),
    "unclosed.json": (array()[:-1], "record 7", "cut short", 6),
    "cut.jsonl.gz": (gzip.compress(jsonl().encode())[:-6], "line 7", "cut short", 6),
    "flipped.jsonl.gz": (flipped(gzip.compress(jsonl().encode()), -6), "line 1", "damaged", 0),
    "cut.jsonl.zst": (zstandard.compress(jsonl().encode())[:-3], "line 1", "cut short", 0),
    "cut.json.gz": (gzip.compress(array().encode())[:-6], "record 7", "cut short", 6),
    "cut.csv.gz": (gzip.compress(b"text\na\nb\n")[:-6], "line 4", "cut short", 2),
    "cut.txt.gz": (gzip.compress(b"some words")[:-6], "line 1", "cut short", 0),
    "cut.parquet": (parquet()[:-20], "row 1", "Download or copy", 0),
    "ragged.csv": ("id,text\n1,a\n2,b,c\n3,d\n", "line 3", "3 cells", 2),
    "quote.csv": ('id,text\n1,"a\nb"\n2,"c', "line 4", "cut short", 1),
    "twice.csv": ("text,text\na,b\n", "line 1", "twice", 0),
    "latin.csv": (b"text\na\ncaf\xe9\n", "line 3", "iconv", 1),
    "latin.txt": (b"one\ncaf\xe9 au lait", "line 2", "iconv", 0),
    "random.txt": (random.Random(0).randbytes(3000), "line 1", "binary", 0),
    "zeros.txt": (bytes(100), "line 1", "binary", 0),
    **{f"lfs.{entry.suffixes[0]}": (LFS, f"{entry.counts} 1", "git lfs pull", 0) for entry in FORMATS.values()},
}


@pytest.mark.parametrize("name", DAMAGED)
def test_damage_is_named_or_else_counted_and_listed(tmp_path, name):
    content, place, message, kept = DAMAGED[name]
    path = write(tmp_path, name, content)
    with pytest.raises(InputError) as refusal:
        read(path)
    rows, tally = read(path, on_bad_record="skip")
    assert (len(rows), tally.dropped) == (kept, {"bad_record": 1})
    [listed] = Tally.from_json(json.loads(json.dumps(tally.to_json()))).warnings(scan(path).files)
    for text in (str(refusal.value), listed):
        assert f"{path}, {place}: " in text
        assert message in text
    assert str(tmp_path) not in json.dumps(tally.to_json())


@pytest.mark.parametrize("name", ORDINARY)
def test_no_damage_escapes_as_another_error(tmp_path, name):
    content, rng = ORDINARY[name], random.Random(name)
    data = content.encode() if isinstance(content, str) else content
    for position in rng.sample(range(len(data)), 12):
        for broken in (data[:position], flipped(data, position)):
            rows, _ = read(write(tmp_path, name, broken), on_bad_record="skip")
            assert len(rows) <= len(TEXTS) + 2


def test_no_byte_of_a_parquet_footer_ends_the_process_or_loses_rows_silently(tmp_path):
    data = parquet(TEXTS[:2])
    outcomes = set()
    for position in range(len(data) - 8 - int.from_bytes(data[-8:-4], "little"), len(data)):
        broken = data[:position] + bytes([data[position] ^ 2]) + data[position + 1 :]
        rows, tally = read(write(tmp_path, "a.parquet", broken), on_bad_record="skip")
        outcomes.add((len(rows) == 2, bool(tally.dropped)))
    assert outcomes == {(True, False), (False, True)}


@pytest.mark.parametrize(
    "name, start, compress",
    [
        ("a.jsonl.gz", b'{"text": "', gzip.compress),
        ("a.jsonl.zst", b'{"text": "', zstandard.compress),
        ("a.json.gz", b'[{"text": "', gzip.compress),
        ("a.csv.gz", b'text\n"', gzip.compress),
        ("a.txt.gz", b"", gzip.compress),
    ],
)
def test_a_record_past_the_limit_is_refused_before_it_is_held(tmp_path, monkeypatch, name, start, compress):
    monkeypatch.setattr(items, "MAX_RECORD_BYTES", 1 << 20)
    units = scan(write(tmp_path, name, compress(start) + compress(b"a" * (1 << 20)) * 1000)).units
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="larger than the limit"):
            list(read_records(units[0], ReadOptions(), Tally()))
        assert tracemalloc.get_traced_memory()[1] < 30 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name, make", [("a.jsonl", jsonl), ("a.parquet", parquet)])
def test_reading_goes_on_after_a_record_past_the_limit(tmp_path, monkeypatch, tiny_ranges, name, make):
    monkeypatch.setattr(items, "MAX_RECORD_BYTES", 20_000)
    rows, tally = read(write(tmp_path, name, make(["a", "b" * 21_000, "c"])), on_bad_record="skip")
    assert [(row["record"], row["text"]) for row in rows] == [(1, "a"), (3, "c")]
    assert tally.dropped == {"bad_record": 1}


def test_the_limits_are_those_documented(tmp_path):
    assert items.MAX_RECORD_BYTES >= 256 * 10**6
    assert texts_of(write(tmp_path, "a.jsonl", '{"text": "a", "x": ' + "[" * 199 + "]" * 199 + "}")) == ["a"]
    assert texts_of(write(tmp_path, "a.csv", "text\n" + "a" * 200_000)) == ["a" * 200_000]


def test_the_list_of_bad_records_is_bounded(tmp_path):
    path = write(tmp_path, "a.jsonl", "oops\n" * 250)
    warnings = read(path, on_bad_record="skip")[1].warnings(scan(path).files)
    assert (len(warnings), warnings[-1]) == (101, "Skipped 150 more bad records.")
