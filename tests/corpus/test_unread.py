"""Where damage costs more than one record, the output says how much was not read."""

import gzip
import io
import json
import lzma

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.fixtures.reading import read, scan
from tokenmill.corpus import items
from tokenmill.corpus.tally import Tally

HEAD = "[" + "".join(f'{{"text": "é {n}"}}, ' for n in range(100))
TAIL = '{"text": oops}' + ', {"text": "ü"}' * 9_899 + "]"
ROWS = "".join(f"{n},é\n" for n in range(50))


def skipping(path, content):
    """Return the documents, and the warnings as a reused step gives them."""
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    rows, tally = read(path, on_bad_record="skip")
    return rows, Tally.total([Tally.from_json(json.loads(json.dumps(tally.to_json())))]).warnings(scan(path).files)


def rest(text):
    return f"The rest of the file was not read: {len(text.encode()):,} bytes."


UNKNOWN = "The rest of the file was not read: an unknown number of bytes."
CASES = {  # content, documents kept, how the warning ends
    "broken.json": (HEAD + TAIL, 100, rest(TAIL)),
    "broken.json.gz": (gzip.compress((HEAD + TAIL).encode()), 100, rest(TAIL)),
    "broken-and-cut.json.gz": (gzip.compress((HEAD + TAIL).encode())[:-6], 100, UNKNOWN),
    "no-comma.json": ('["a" "b", "c"]', 1, rest('"b", "c"]')),
    "cut.json": ('["a"', 1, UNKNOWN),
    "cut.jsonl.gz": (gzip.compress(b'{"text": "a"}\n')[:-6], 1, UNKNOWN),
    "second-member.jsonl.gz": (gzip.compress(b'{"text": "a"}\n') + b"\1" * 50_000, 1, rest(" " * 50_000)),
    "second-stream.csv.xz": (lzma.compress(b"text\na\n") + b"\1" * 700, 1, rest(" " * 700)),
    "cut.csv.gz": (gzip.compress(b"text\na\n")[:-6], 1, UNKNOWN),
    "open-quote.csv": (f'id,text\n{ROWS}0,"a\n{ROWS}', 50, rest(f'0,"a\n{ROWS}')),
    "two-quotes.csv": ('id,text\n1,"a\n2,b\n3,"c\n4,d\n', 1, "Lines 2 to 4 were not read: 14 bytes."),
    "one-line.csv": ('id,text\n1,"a"b\n2,c\n', 1, "Correct the row."),
    "header.csv": (f"text,text\n{ROWS}", 0, rest(f"text,text\n{ROWS}")),
    "footer.parquet": (b"PAR1" + bytes(996), 0, rest(" " * 1000)),
}


@pytest.mark.parametrize("name", CASES)
def test_the_warning_says_how_much_was_not_read(tmp_path, name):
    content, kept, ending = CASES[name]
    rows, [warning] = skipping(tmp_path / name, content)
    assert (len(rows), warning[-len(ending) :]) == (kept, ending)


@pytest.mark.parametrize("name, head, tail", [("a.json", '["a", ', '"é'), ("a.csv", "text\na\n", '"é\n')])
def test_the_rest_after_a_record_past_the_limit_spans_chunks(tmp_path, monkeypatch, tiny_ranges, name, head, tail):
    monkeypatch.setattr(items, "MAX_RECORD_BYTES", 100)
    rows, [warning] = skipping(tmp_path / name, head + tail + "é" * 500)
    assert len(rows) == 1
    assert warning.endswith(rest(tail + "é" * 500))


def test_the_rest_of_compressed_data_spans_blocks(tmp_path, tiny_ranges):
    content, _, ending = CASES["second-stream.csv.xz"]
    assert skipping(tmp_path / "a.csv.xz", content)[1][0].endswith(ending)


def test_a_damaged_row_group_is_named_by_its_rows(tmp_path):
    out = io.BytesIO()
    pq.write_table(pa.table({"text": list("abcdefghi")}), out, row_group_size=3)
    start, data = pq.ParquetFile(out).metadata.row_group(1).column(0).dictionary_page_offset, out.getvalue()
    rows, [warning] = skipping(tmp_path / "a.parquet", data[:start] + bytes(8) + data[start + 8 :])
    assert [row["text"] for row in rows] == list("abcghi")
    assert "Rows 4 to 6 were not read" in warning


def test_single_records_do_not_crowd_out_an_unread_rest(tmp_path):
    _, warnings = skipping(tmp_path / "a.json", "[" + "7, " * 250 + "oops]")
    assert "record 251" in warnings[-2] and warnings[-2].endswith(rest("oops]"))
    assert (len(warnings), warnings[-1]) == (102, "Skipped 150 more bad records.")


def test_the_list_of_unread_parts_is_bounded(tmp_path):
    for n in range(120):
        (tmp_path / f"{n}.json").write_text(f"[oops{n}]")
    _, tally = read(tmp_path, on_bad_record="skip")
    warnings = tally.warnings(scan(tmp_path).files)
    assert (len(tally.unread), len(warnings)) == (120, 102)
    assert "120 parts of files were not read" in warnings[-1]


@pytest.mark.parametrize("name", ["broken.json", "cut.jsonl.gz", "open-quote.csv", "header.csv", "footer.parquet"])
def test_a_step_of_0_1_0_tells_of_the_rest_too(tmp_path, name):
    skipping(tmp_path / name, CASES[name][0])
    stored = read(tmp_path, on_bad_record="skip")[1].to_json()
    [warning] = Tally.from_json({key: stored[key] for key in ("files", "bad_records")}).warnings(scan(tmp_path).files)
    assert warning.endswith(UNKNOWN)
