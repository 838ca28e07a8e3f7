"""`--where` compares values as what they are, and says where it cannot."""

import datetime
import decimal
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pydantic
import pytest

from tests.fixtures.corpora import write_jsonl
from tests.fixtures.reading import read, read_units, scan, texts_of
from tokenmill.corpus.corrections import corrections_for
from tokenmill.corpus.options import ReadOptions
from tokenmill.corpus.tally import Tally
from tokenmill.errors import InputError


def kept(tmp_path, values, *where, **options):
    path = write_jsonl(tmp_path / "a.jsonl", [{"text": str(n), "v": value} for n, value in enumerate(values)])
    return [values[int(text)] for text in texts_of(path, where=list(where), **options)]


@pytest.mark.parametrize(
    "condition, passing, failing",
    [
        ("v>2", [10, "2.5", " 3 ", float("inf")], [2, "2.0", -1, None, "", " ", float("nan"), "NaN"]),
        ("v<2", [1, "1e-3"], [2, 10, None]),
        ("v!=en", ["fr", "EN", None, "", ["de"]], ["en", " en", ["de", "en"]]),
        ("v!=2", [3, "two", "1.2.3"], [2, "2.0"]),
        ("v!=", ["a", 0], ["", None]),
        ("v=en", [["de", "en"], "en"], [[], ["english"], [["en"]], {"en": 1}, None]),
        ("v=2", [[1, 2.0], ["2"]], [[12], "two"]),
        ('v=["a"]', [["a"]], [["a", "b"]]),
        ("v=0,9", ["0,9"], [0.9]),
        ("v>m", ["n"], ["m", "a", None]),
        ("v<=2024-01-31", ["2024-01-31T23:59:59", "2024/01/31", "2024-02-01T01:00+02:00"], ["2024-01-31T23:00-02:00"]),
        ("v>2024-01-31", ["2024-02-01", "9999-12-31T23:00-05:00"], ["2024-01-31 12:00:00 UTC", "0001-01-01", None]),
        ("v=2024-01-31", ["2024-01-31T08:00:00.123456789Z"], ["2024-02-01", "unknown"]),
        ("v>=2024-01-31T12:00+01:00", ["2024-01-31 11:00", "2024-01-31T06:00-05:00"], ["2024-01-31T12:00+02:00"]),
        ("v>=2024-01-31 00:00", ["2024-01-31"], ["2024-01-30"]),
        ("v<=2024-10", ["2024-10-31T12:00", "2023-50"], ["2024-11-01", "2024-18"]),
    ],
)
def test_values_compare_as_what_they_are(tmp_path, condition, passing, failing):
    assert kept(tmp_path, failing + passing, condition) == passing


@pytest.mark.parametrize(
    "condition, value",
    [
        *[("v>=0.7", value) for value in ("0,9", "1,234", "90%", "n/a", True, [1], "2024-01-31")],
        *[("v<2024-01-01", value) for value in ("28.07.2019", "01/02/2024", "2024-02-30", "May 2024", 1700000000)],
        ("v>=2024-01", "28.07.2019"),
        ("v=0.9", "0,9"),
        ("v!=2019-07-28", "28.07.2019"),
    ],
)
def test_a_value_that_cannot_be_compared_is_a_bad_record(tmp_path, condition, value):
    with pytest.raises(InputError, match=r'a.jsonl, line 2: "v" is .* Write it as a (number|date), such as') as error:
        kept(tmp_path, [None, value], condition)
    assert json.dumps(value).strip('"') in str(error.value)
    assert read(tmp_path, where=[condition], on_bad_record="skip")[1].dropped["bad_record"] == 1


@pytest.mark.parametrize("order", [1, -1])
def test_a_record_that_other_conditions_decide_is_not_bad(tmp_path, order):
    assert kept(tmp_path, ["n/a", 1], *["v>0", "v!=n/a"][::order]) == [1]
    assert kept(tmp_path, ["0,9", 0.9], *["v=0.9", "v=0,9"][::order]) == ["0,9", 0.9]


@pytest.mark.parametrize(
    "condition", ["v>=0,7", "v<28.07.2019", "v>1/2/24", "v>2024-1-5", "v<2024.01.05", "v<2024-02-30", "v>2024-1"]
)
def test_a_limit_in_a_local_spelling_is_refused(condition):
    with pytest.raises(pydantic.ValidationError, match="would compare as text"):
        ReadOptions(where=[condition])


NOON = datetime.datetime(2024, 1, 31, 12)


@pytest.mark.parametrize(
    "condition, values, kind",
    [
        ("v=2024-01-31", [NOON.date(), datetime.date(2024, 2, 1)], pa.date64()),
        ("v<=2024-01-31", [NOON, NOON.replace(year=2025)], pa.timestamp("ns")),
        ("v=2024-01-31T12:00Z", [NOON, NOON.replace(hour=3)], pa.timestamp("ms", "Asia/Tokyo")),
        ("v>0.5", [decimal.Decimal("0.75"), decimal.Decimal("0.50")], pa.decimal128(5, 2)),
        ("v=en", [b"en", b"\xff"], pa.binary()),
        ("v=en", [["de", "en"], []], pa.list_(pa.string())),
    ],
)
def test_typed_columns_compare_alike(tmp_path, condition, values, kind):
    pq.write_table(pa.table({"text": list("abc"), "v": pa.array([*values, None], kind)}), tmp_path / "a.parquet")
    assert texts_of(tmp_path, where=[condition]) == ["a"]


@pytest.mark.parametrize("condition, documents", [("score>=0.5", 1), ("score=1", 1), ("score!=1", 3)])
def test_a_source_without_the_field_is_named(tmp_path, condition, documents):
    write_jsonl(tmp_path / "web" / "a.jsonl", [{"text": "a", "score": 1}, {"text": "b", "score": 0}])
    books = write_jsonl(tmp_path / "books" / "b.jsonl", [{"text": "c"}, {"text": "d", "score": None}])
    sources = [f"web={tmp_path}/web", f"books={tmp_path}/books"]
    corpus = scan(*sources)
    rows, tally = read_units(corpus.units, where=[condition])
    [warning] = Tally.total([Tally.from_json(json.loads(json.dumps(tally.to_json())))]).warnings(corpus.files)
    assert len(rows) == documents
    assert warning.startswith('2 records of the domain "books" have no value for "score"')
    assert f"2 of 2 in {books}." in warning


def test_only_steps_that_filter_are_corrected(tmp_path):
    [unit] = scan(write_jsonl(tmp_path / "a.jsonl", ["a"])).units
    assert [list(corrections_for(unit, ReadOptions(where=where))) for where in ([], ["v=1"])] == [[], ["where"]]
