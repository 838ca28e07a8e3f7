"""The reading flags, and the kernel against the parser."""

import datetime
import json
import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pydantic
import pytest

from tests.fixtures.corpora import write_jsonl
from tests.fixtures.reading import read, texts_of
from tokenmill.corpus import read as reading
from tokenmill.corpus.extract import INTEGER, STRING, extract
from tokenmill.corpus.options import ReadOptions

RECORDS = [
    {"text": "a", "lang": "en", "score": 10, "ok": True, "day": "2024-01-31", "meta": {"set": "Code", "repo": 7}},
    {"text": "b", "lang": "fr", "score": 2.5, "ok": False, "day": "2023-12-01", "meta": {"set": "wiki", "repo": 8}},
    {"text": "c", "lang": "de", "score": None, "ok": None, "day": None, "meta": {"set": None, "repo": None}},
]


@pytest.fixture(params=["jsonl", "parquet"])
def path(request, tmp_path):
    if request.param == "jsonl":
        return write_jsonl(tmp_path / "a.jsonl", RECORDS)
    dated = [{**record, "day": record["day"] and datetime.date.fromisoformat(record["day"])} for record in RECORDS]
    pq.write_table(pa.Table.from_pylist(dated), tmp_path / "a.parquet")
    return tmp_path / "a.parquet"


@pytest.mark.parametrize(
    "where, kept",
    [
        (["lang=en"], "a"),
        (["lang=en", "lang = de"], "ac"),
        (["score>=3"], "a"),
        (["score>=2", "score<=2.50"], "b"),
        (["score=10.0"], "a"),
        (["ok=True"], "a"),
        (["day>=2024-01-01"], "a"),
        (["meta.set=wiki"], "b"),
        (["absent<=1"], ""),
    ],
)
def test_where(path, where, kept):
    rows, tally = read(path, where=where)
    assert "".join(row["text"] for row in rows) == kept
    assert tally.dropped == {"where": 3 - len(kept)}


@pytest.mark.parametrize("condition", ["lang", "=en", "score<>3", "lang!==en", "lang==en", "score=>3"])
def test_a_condition_that_would_be_misread_is_refused(condition):
    with pytest.raises(pydantic.ValidationError, match="FIELD>=VALUE"):
        ReadOptions(where=[condition])


def test_labels_come_from_fields_and_their_absence_is_counted(path):
    rows, tally = read(path, text_field="lang", id_field="score", domain_field="meta.set", group_field="meta.repo")
    assert [(row["text"], row["id"], row["domain"], row["group"]) for row in rows] == [
        ("en", "10", "code", "7"),
        ("fr", "2.5", "wiki", "8"),
        ("de", "", "other", ""),
    ]
    assert tally.repaired == {"missing_id": 1, "missing_domain": 1, "missing_group": 1}
    assert len(tally.warnings([])) == 3


def test_long_integer_ids_stay_distinct(tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", [{"id": -(10**25) - n, "text": "a"} for n in range(2)])
    assert [row["id"] for row in read(path)[0]] == [str(-(10**25)), str(-(10**25) - 1)]


def test_a_conversation_is_read_as_text(tmp_path):
    turns = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    assert texts_of(write_jsonl(tmp_path / "a.jsonl", [{"messages": turns}])) == ["user\nHi\n\nassistant\nHello"]


def random_value(rng, depth=0):
    strings = ["", "a", 'é"\\/\b\f\n\r\t', "\0\x7f\x80߿ࠀ\ud7ff\ue000\uffff😀\U0010ffff", "\ud800", "\udc00\ud800x"]
    kind = rng.randrange(9 if depth < 3 else 7)
    if kind < 5:
        return rng.choice(strings[: 6 if rng.random() < 0.1 else 4]) + rng.choice(strings[:4])
    if kind < 7:
        return rng.choice([0, 12, -3, 1.5, -2e-30, 1e300, 10**30, True, False, None, float("nan")])
    if kind == 7:
        return [random_value(rng, depth + 1) for _ in range(rng.randrange(3))]
    return random_record(rng, depth + 1)


def random_record(rng, depth=0):
    names = ["text", "text", "text", "Text", "content", "id", "repo", "repo", "x", ""]
    return {rng.choice(names): random_value(rng, depth) for _ in range(rng.randrange(5))}


def random_lines(count):
    """Valid lines, and lines that are one or two bytes away from valid."""
    rng = random.Random(1)
    for _ in range(count):
        style = {"ensure_ascii": rng.random() < 0.5, "separators": rng.choice([(",", ":"), (" ,\t", " : ")])}
        line = bytearray(json.dumps(random_record(rng), **style).encode(errors="surrogatepass"))
        for _ in range(rng.choice([0, 0, 1, 1, 2])):
            at = rng.randrange(len(line) + 1)
            byte = rng.choice(b'{}[]",:\\u0-.eE+ 1tD\r\x00\x80\xbf\xc0\xe0\xed\xf0\xf4\xf5')
            line[at : at + rng.randrange(2)] = bytes([byte] * rng.randrange(2))
        yield bytes(line)


def test_the_kernel_vouches_only_for_what_python_parses_alike():
    lines, names = list(random_lines(20_000)), ["text", "id"]
    found = extract(b"\n".join(lines) + b"\n", len(lines), names)
    assert 5_000 < found.vouched.sum() < 15_000
    for row in found.vouched.nonzero()[0]:
        record = {key.lower(): value for key, value in json.loads(lines[row].decode()).items()}
        for field, name in enumerate(names):
            start, end = found.spans[row, field]
            assert bool(found.kinds[row, field]) == (name in record)
            if found.kinds[row, field] in (STRING, INTEGER):
                assert found.values[start:end].tobytes() == str(record[name]).encode()


@pytest.mark.parametrize("options", [{}, {"id_field": "id", "group_field": "repo"}, {"text_field": "content"}])
def test_documents_are_the_same_with_and_without_the_kernel(tmp_path, monkeypatch, options):
    lines = list(random_lines(6_000))
    for part in range(3):
        (tmp_path / f"{part}.jsonl").write_bytes(b"\n".join([b"{}", *lines[part::3]]))
    fast, fast_tally = read(tmp_path, on_bad_record="skip", **options)
    monkeypatch.setattr(reading, "_extractable_fields", lambda options: None)
    plain, plain_tally = read(tmp_path, on_bad_record="skip", **options)
    assert len(plain) > 100
    assert (fast, fast_tally.to_json()) == (plain, plain_tally.to_json())


@pytest.mark.parametrize("odd", ['\\"', "\\\\", "\\n", "\\u00e9", "é", "😀", "\x7f", "\x1f", "\udcff", '"', "\\x"])
def test_the_kernel_meets_each_odd_byte_at_every_place_in_a_long_string(odd):
    ends = [(1, 0), (1, 28), (1, 29), (1, 70), (3, 70), (41, 0)]
    texts = [f"{'a' * before}{odd * times}{'b' * after}" for before in range(70) for times, after in ends]
    for lines in (texts, *([text] for text in texts)):  # alone, a line ends where the data does
        data = "".join(f'{{"text":"{text}"}}\n' for text in lines).encode(errors="surrogateescape")
        found = extract(data, len(lines), ["text"])
        if odd in ("\x1f", "\udcff", '"', "\\x"):
            assert not found.vouched.any()
        else:
            assert found.vouched.all()
            assert found.column(np.arange(len(lines)), 0).strings() == [json.loads(f'"{text}"') for text in lines]
