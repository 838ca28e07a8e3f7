"""Arrow as `datasets` and pyarrow write it, and the column types of both Arrow and Parquet."""

import io
import json
import subprocess
import sys
from dataclasses import replace

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.fixtures.reading import read, scan, texts_of
from tokenmill.corpus.corrections import corrected_in, corrections_for
from tokenmill.corpus.discover import discover
from tokenmill.corpus.options import ReadOptions
from tokenmill.errors import InputError

TEXTS = [f"é {n}\n" for n in range(12)]


def arrow(table, start=pa.ipc.new_stream, **options):
    out = io.BytesIO()
    with start(out, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, max_chunksize=4)
    return out.getvalue()


def saved(folder, **flags):
    datasets.Dataset.from_dict({"text": TEXTS}).save_to_disk(folder, **flags)
    return datasets.load_from_disk(folder)


@pytest.mark.parametrize("start", [pa.ipc.new_stream, pa.ipc.new_file])
@pytest.mark.parametrize("options", [{}, {"compression": "zstd"}, {"use_legacy_format": True}])
def test_both_formats_give_their_rows(tmp_path, tiny_ranges, start, options):
    table = pa.table({"Text": pa.array(TEXTS).dictionary_encode(), "meta": [{"n": n} for n in range(12)]})
    (tmp_path / "a.arrow").write_bytes(arrow(table, start, **options))
    rows, _ = read(tmp_path, id_field="meta.n", where=["meta.n>2"])
    assert [(row["record"], row["id"], row["text"]) for row in rows] == [
        (n + 1, str(n), TEXTS[n]) for n in range(3, 12)
    ]


def test_a_saved_dataset_with_splits_is_read_once(tmp_path):
    splits = {"train": TEXTS[:9], "test": TEXTS[9:]}
    whole = datasets.DatasetDict({name: datasets.Dataset.from_dict({"text": part}) for name, part in splits.items()})
    whole.save_to_disk(tmp_path, num_shards={"train": 2})
    assert sorted(texts_of(tmp_path)) == sorted(TEXTS)
    assert texts_of(tmp_path / "test") == TEXTS[9:]
    [warning] = discover([str(tmp_path)]).warnings
    assert f"{tmp_path}/test/data-00000-of-00001.arrow. To keep it out" in warning
    assert discover([str(tmp_path / "test")]).warnings == []


def test_the_cache_of_a_loaded_dataset_is_read(tmp_path):
    def rows():
        yield from ({"text": text} for text in TEXTS)

    datasets.Dataset.from_generator(rows, cache_dir=str(tmp_path)).map(lambda row: {"text": "other"})
    assert texts_of(tmp_path) == TEXTS


@pytest.mark.parametrize("pattern", ["", "*.arrow"])
def test_cached_results_neither_repeat_nor_replace_the_data(tmp_path, pattern):
    saved(tmp_path).map(lambda row: {"text": "mapped"}, new_fingerprint="mine").shuffle(seed=0)
    assert len(list(tmp_path.glob("cache-*.arrow"))) == 2
    assert texts_of(tmp_path / pattern) == TEXTS
    assert texts_of(tmp_path / "cache-mine.arrow") == ["mapped"] * 12
    assert "may repeat its data" in discover(list(map(str, tmp_path.glob("*.arrow")))).warnings[0]  # as a shell expands
    next(tmp_path.glob("data-*")).unlink()
    with pytest.raises(InputError, match=r"cache-mine\.arrow"):
        read(tmp_path / pattern)


def test_an_index_is_not_taken_for_data(tmp_path):
    saved(tmp_path).shuffle(seed=0, indices_cache_file_name=str(tmp_path / "indices.arrow"))
    with pytest.raises(InputError, match=r"indices\.arrow, row 1: this is an index"):
        read(tmp_path)


def test_shards_left_by_an_earlier_save_are_refused(tmp_path):
    saved(tmp_path, num_shards=2)
    saved(tmp_path, num_shards=1)
    with pytest.raises(InputError, match="saved more than once"):
        read(tmp_path)


@pytest.mark.parametrize("start", [pa.ipc.new_stream, pa.ipc.new_file])
def test_no_cut_or_altered_byte_ends_the_process_and_no_cut_is_silent(tmp_path, start):
    data, path = arrow(pa.table({"text": TEXTS[:5]}), start), tmp_path / "a.arrow"
    for position in range(0, len(data) - 3, 8):
        path.write_bytes(data[:position])
        assert len(read(path, on_bad_record="skip")[1].unread) == 1
        path.write_bytes(data[: position + 3] + bytes([data[position + 3] ^ 0x7F]) + data[position + 4 :])
        assert len(read(path, on_bad_record="skip")[0]) <= 5


def test_what_follows_a_stream_is_measured(tmp_path):
    data = arrow(pa.table({"text": TEXTS}))
    (tmp_path / "a.arrow").write_bytes(data * 2)
    rows, tally = read(tmp_path, on_bad_record="skip")
    assert (len(rows), tally.unread[0].number, tally.unread[0].size) == (12, 13, len(data))


NANOS = 1_700_000_000_000_000_001
ODD = {  # a value, its type, and the id that it gives
    "nanos": (NANOS, pa.timestamp("ns"), "2023-11-14T22:13:20.000000001"),
    "zoned": (NANOS, pa.timestamp("ns", "+09:00"), "2023-11-15T07:13:20.000000001+09:00"),
    "no_such_zone": (5000, pa.timestamp("ms", "Mars/Olympus"), "1970-01-01T00:00:05.000+00:00"),
    "never": (2**63 - 1, pa.timestamp("us"), "294247-01-10T04:00:54.775807"),
    "day": (4_000_000, pa.date32(), "12921-08-18"),
    "span": (2**62, pa.duration("s"), f"{2**62} s"),
    "nested": ({"at": [4_000_000]}, pa.struct({"at": pa.list_(pa.date32())}), '{"at": ["12921-08-18"]}'),
    "map": ([("at", 4_000_000)], pa.map_(pa.string(), pa.date32()), '[["at", "12921-08-18"]]'),
    "time": (1001, pa.time64("ns"), "00:00:00.000001"),
}
TURNS = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
READ_IDS = """
import json, sys
class NoPandas:
    def find_spec(self, name, *_):
        if name == "pandas":
            raise ImportError
sys.meta_path.insert(0, NoPandas())
from tests.fixtures.reading import read
print(json.dumps([[row["id"] for row in read(sys.argv[1], id_field=name)[0]] for name in sys.argv[2:]]))
"""


@pytest.fixture
def odd(tmp_path):
    columns = {name: pa.array([value], kind) for name, (value, kind, _) in ODD.items()}
    for name, content in {"text": "a", "messages": TURNS}.items():
        table = pa.table({name: [content], **columns})
        pq.write_table(table, tmp_path / f"{name}.parquet")
        (tmp_path / f"{name}.arrow").write_bytes(arrow(table))
    return tmp_path


def test_no_column_type_spoils_a_record_with_or_without_pandas(odd, request):
    expected = [[label] * 4 for _, _, label in ODD.values()]
    assert [[row["id"] for row in read(odd, id_field=name)[0]] for name in ODD] == expected
    command = [sys.executable, "-c", READ_IDS, odd, *ODD]
    assert json.loads(subprocess.check_output(command, cwd=request.config.rootpath)) == expected
    assert len(texts_of(odd, where=["never>2024-01-01", "day>2024-01-01", "zoned=2023-11-14"])) == 4


@pytest.mark.parametrize(("name", "expected"), [("a.parquet", ["times"]), ("a.jsonl.xz", ["xz"]), ("a.jsonl", [])])
def test_only_steps_that_may_have_skipped_a_good_record_are_corrected_and_no_file_is_opened(tmp_path, name, expected):
    (tmp_path / name).write_bytes(b"any content")
    (unit,) = scan(tmp_path / name).units
    (tmp_path / name).unlink()
    assert [list(corrections_for(unit, ReadOptions(on_bad_record=on))) for on in ("skip", "fail")] == [expected, []]
    served = replace(unit, files=(replace(unit.files[0], address=f"https://example.org/{name}?download=true"),))
    assert list(corrections_for(served, ReadOptions(on_bad_record="skip"))) == expected
    assert not corrected_in("0.1.0") and corrected_in("0.2.0") & corrected_in("0.10.0") >= {*expected}
