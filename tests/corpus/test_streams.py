"""xz, bzip2 and --encoding, under every format that is read as a stream."""

import bz2
import lzma
import tracemalloc

import pytest
from pydantic import ValidationError

from tests.corpus.test_plain_text import LINE, read, scan
from tokenmill.corpus import blocks, items
from tokenmill.corpus.options import SourceOptions
from tokenmill.corpus.streams import open_text
from tokenmill.errors import InputError

COMPRESSORS = {"xz": lambda data: lzma.compress(data, preset=0), "bz2": bz2.compress}
STREAMED = {  # a file of two documents
    "a.jsonl": '{"text": "%s"}\n{"text": "%s"}\n',
    "a.json": '[{"text": "%s"},\n{"text": "%s"}]',
    "a.csv": "text\n%s\n%s\n",
    "a.tsv": "id\ttext\n1\t%s\n2\t%s\n",
    "a.txt": "%s\n%s\n",
}


def texts(*arguments, **options):
    return [text for _, text in read(*arguments, **options)[0]]


@pytest.mark.parametrize("suffix", COMPRESSORS)
@pytest.mark.parametrize("name", STREAMED)
def test_joined_and_padded_streams_are_read_whatever_the_name_says(tmp_path, tiny_ranges, suffix, name):
    data, compress = (STREAMED[name] % ("één", "two")).encode(), COMPRESSORS[suffix]
    content = compress(b"") + compress(data[:11]) + bytes(300) + compress(data[11:]) + bytes(8)
    for saved_as in (f"{name}.{suffix.upper()}", name):
        assert texts(tmp_path, content, LINE, saved_as) == ["één", "two"]


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_a_stream_that_is_cut_or_altered_anywhere_is_a_bad_record(tmp_path, suffix):
    data = COMPRESSORS[suffix](b"one\ntwo\n")
    cuts = [data[:at] for at in range(10, len(data))]
    flips = [data[:at] + bytes([data[at] ^ 0xFF]) + data[at + 1 :] for at in (11, len(data) // 2, len(data) - 2)]
    for broken in [*cuts, *flips, data + b"some more that is not a stream"]:
        with pytest.raises(InputError, match=r"compressed data is (cut short|damaged)"):
            read(tmp_path, broken, LINE, f"a.txt.{suffix}")
        _, tally = read(tmp_path, broken, LINE, f"a.txt.{suffix}", on_bad_record="skip")
        assert [part.last for part in tally.unread] == [None]  # the rest of the file


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_one_stream_that_swells_is_never_held(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(items, "MAX_RECORD_BYTES", 1 << 20)
    content = COMPRESSORS[suffix](b"a" * (40 << 20))
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="larger than the limit"):
            read(tmp_path, content, {}, f"a.txt.{suffix}")
        assert sum(map(len, open_text(scan(tmp_path).files[0])[1])) == 40 << 20
        assert tracemalloc.get_traced_memory()[1] < 15 << 20
    finally:
        tracemalloc.stop()


def test_a_failing_disk_is_not_taken_for_damaged_data(tmp_path, tiny_ranges, monkeypatch):
    def fail_later(address, start, length, read_bytes=blocks.read_bytes):
        if start:
            raise ConnectionResetError
        return read_bytes(address, start, length)

    (tmp_path / "a.txt.bz2").write_bytes(bz2.compress(bytes(range(32, 127))))
    [file] = scan(tmp_path).files
    monkeypatch.setattr(blocks, "read_bytes", fail_later)
    with pytest.raises(ConnectionResetError):
        open_text(file)


@pytest.mark.parametrize("text", ["BZh", "BZh is Breizh.", "BZh91AY&SY starts every bzip2 file."])
def test_a_text_may_start_as_bzip2_does(tmp_path, text):
    assert texts(tmp_path, text, {}) == [text]


@pytest.mark.parametrize("name", STREAMED)
@pytest.mark.parametrize(
    ("encoding", "word"), [("Windows-1252", "“café”"), ("shift_jis", "表ソ"), ("utf-16-le", "日本"), ("cp037", "é")]
)
def test_a_named_encoding_is_read_in_every_format(tmp_path, tiny_ranges, name, encoding, word):
    documents = [word * 99, "a" + word * 99]
    data, sources = (STREAMED[name] % tuple(documents)).encode(encoding), {**LINE, "encoding": encoding}
    assert texts(tmp_path, data, sources, name) == documents
    assert texts(tmp_path, bz2.compress(data), sources, f"{name}.bz2") == documents


@pytest.mark.parametrize("name", STREAMED)
def test_a_byte_outside_the_encoding_spoils_one_record_and_names_the_flag(tmp_path, name):
    data = (STREAMED[name] % ("\x81", "café")).encode("latin-1")
    assert texts(tmp_path, data, {**LINE, "encoding": "cp1252"}, name, on_bad_record="skip") == ["café"]
    with pytest.raises(InputError, match="--encoding cp1252"):
        read(tmp_path, data, LINE, name)


def test_an_encoding_is_part_of_a_units_identity_under_one_name(tmp_path):
    (tmp_path / "a.py").write_text("pass")
    names = [None, "UTF8", "cp1252", "Windows-1252", "latin-1"]
    identities = [scan(tmp_path, encoding=name).units[0].identity() for name in names]
    assert [identities.index(each) for each in identities] == [0, 0, 2, 2, 4]


@pytest.mark.parametrize("name", ["klingon", "", "base64", "rot13", "idna", "a\0"])
def test_an_unknown_encoding_is_refused_with_the_settings(name):
    with pytest.raises(ValidationError, match="not a text encoding"):
        SourceOptions(encoding=name)
