"""Common Crawl's WET, as warcio writes it."""

import gzip
import io

import pytest
from warcio.warcwriter import WARCWriter

from tests.fixtures.reading import read, texts_of
from tokenmill.corpus import items
from tokenmill.errors import InputError

PAGES = [("Ünï\r\n\r\nWARC/1.0\n", "eng,deu"), ("", "eng"), ("zwei", "deu"), ("none", None)]


def wet(pages=PAGES, kind="conversion", compressed=False):
    out = io.BytesIO()
    writer = WARCWriter(out, gzip=compressed)
    writer.write_record(writer.create_warcinfo_record("a.wet", {"isPartOf": "a crawl"}))
    for n, (text, languages) in enumerate(pages):
        headers = {"WARC-Record-ID": f"<urn:uuid:{n}>", "WARC-Date": f"2024-0{n + 1}-01T10:00:00Z"}
        headers |= {"WARC-Identified-Content-Language": languages} if languages else {}
        body = io.BytesIO(text.encode(errors="surrogateescape"))
        url = f"https://example.org/{n}"
        writer.write_record(writer.create_warc_record(url, kind, body, warc_headers_dict=headers))
    return out.getvalue()


def written(path, content):
    path.write_bytes(content)
    return path


@pytest.mark.parametrize(
    "name, content",
    [("a.wet", wet()), ("a.warc.wet.gz", wet(compressed=True)), ("one-member.wet.gz", gzip.compress(wet()))],
    ids=["plain", "members", "one member"],
)
def test_conversion_records_are_documents(tmp_path, tiny_ranges, name, content):
    rows, tally = read(written(tmp_path / name, content), group_field="url", domain_field="language")
    assert [(row["record"], row["text"], row["id"], row["group"], row["domain"]) for row in rows] == [
        (2, PAGES[0][0], "<urn:uuid:0>", "https://example.org/0", "eng"),
        (4, "zwei", "<urn:uuid:2>", "https://example.org/2", "deu"),
        (5, "none", "<urn:uuid:3>", "https://example.org/3", "other"),
    ]
    assert tally.dropped == {"empty": 1}


@pytest.mark.parametrize(
    "condition, pages", [("language=deu", [2]), ("languages=deu", [0, 2]), ("date>2024-03-01", [3])]
)
def test_headers_are_fields(tmp_path, condition, pages):
    assert texts_of(written(tmp_path / "a.wet", wet()), where=[condition]) == [PAGES[n][0] for n in pages]


def test_other_records_are_no_documents_and_a_file_of_them_is_refused(tmp_path):
    assert texts_of(written(tmp_path / "a.wet", wet(kind="metadata") + wet(PAGES[2:3]))) == ["zwei"]
    with pytest.raises(InputError, match="no conversion record"):
        read(written(tmp_path / "a.wet", wet(kind="resource")))


def test_a_bad_page_spoils_only_itself(tmp_path):
    rows, tally = read(written(tmp_path / "a.wet", wet([("\udce9", None), ("b", None)])), on_bad_record="skip")
    assert ([row["text"] for row in rows], tally.dropped, tally.unread) == (["b"], {"bad_record": 1}, [])


@pytest.mark.parametrize("length", [b"3", b"9", b"x", b"-1", b"9" * 20])
def test_a_wrong_length_ends_the_file_and_the_rest_is_measured(tmp_path, length):
    head, tail = wet(PAGES[:1]), wet(PAGES[2:])
    tail = tail[tail.index(b"WARC/1.0", 1) :].replace(b"Length: 4", b"Length: " + length, 1)
    rows, tally = read(written(tmp_path / "a.wet", head + tail), on_bad_record="skip")
    assert (len(rows), [(part.number, part.size) for part in tally.unread]) == (1, [(3, len(tail))])


def test_no_cut_within_a_record_is_silent(tmp_path):
    data = wet(PAGES[2:3])
    for end in range(data.index(b"WARC/1.0", 1) + 1, len(data), 3):
        rows, tally = read(written(tmp_path / "a.wet", data[:end]), on_bad_record="skip")
        assert (rows, len(tally.unread)) == ([], 1)


def test_headers_without_end_stop_at_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(items, "MAX_RECORD_BYTES", 1000)
    with pytest.raises(InputError, match="larger than the limit"):
        read(written(tmp_path / "a.wet", b"WARC/1.0\r\n" + b"a: b\r\n" * 1000))
