"""Reading a benchmark's texts, and listing the documents of a unit that hold them."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import orjson

from tokenmill.arrays.documents import Documents
from tokenmill.arrays.ragged import Ragged
from tokenmill.cleaning.matching import Benchmark
from tokenmill.corpus.fields import MISSING, find
from tokenmill.corpus.inputs import Unit
from tokenmill.corpus.options import ReadOptions
from tokenmill.corpus.read import read_records
from tokenmill.corpus.readers import place_of
from tokenmill.corpus.records import Record
from tokenmill.corpus.tally import Tally
from tokenmill.errors import InputError

MATCHES_SCHEMA = "tokenmill.contaminated.v1"
MAX_BENCHMARK_BYTES = 512 << 20


def read_benchmark(units: Sequence[Unit], fields: Sequence[str], words: int, min_words: int) -> Benchmark:
    benchmark = Benchmark.of(benchmark_texts(units, fields), words, min_words)
    if not len(benchmark.runs):
        raise InputError(
            f"{units[0].files[0].location}: the benchmarks have no text of {min_words} words or more, "
            "so nothing could match. Check the files, or lower --decontaminate-min-words."
        )
    return benchmark


def benchmark_texts(units: Iterable[Unit], fields: Sequence[str]) -> Ragged:
    """Return the distinct texts in these fields, or in all. A bad record always stops the run: it could leak."""
    texts: dict[bytes, None] = {}
    unseen, size = set(fields), 0
    for record in _records(units):
        values = {name: find(record.fields, name) for name in fields}
        unseen -= {name for name, value in values.items() if value is not MISSING}
        for text in _texts_of(record, values):
            size += 0 if text in texts else len(text)
            texts[text] = None
        if size > MAX_BENCHMARK_BYTES:
            raise InputError(
                f"{record.place}: the benchmarks hold more than {MAX_BENCHMARK_BYTES >> 20} MiB of text. "
                "Give only their test sets, or choose fields with --decontaminate-fields."
            )
    if unseen:
        raise InputError(f'No benchmark record has the field "{min(unseen)}". Correct --decontaminate-fields.')
    return Ragged.of_bytes(list(texts))


def _records(units: Iterable[Unit]) -> Iterator[Record]:
    """Stop at a bad record, without the reader's advice to skip it."""
    tally = Tally()
    for unit in units:
        yield from read_records(unit, ReadOptions(on_bad_record="skip"), tally)
        for source, number, problem in tally.bad_records:
            file = next(file for file in unit.files if file.sha256 == source)
            raise InputError(f"{place_of(file, number)}: {problem}")


def _texts_of(record: Record, values: dict[str, Any]) -> Iterator[bytes]:
    if record.file.format != "text":
        yield from (text.encode() for text in _strings(values or record.fields))
        return
    for text in _strings(record.fields):  # one long text, or an item on each line: both readings are matched
        yield text.encode()
        yield from text.encode().splitlines()


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for child in value.values() if isinstance(value, dict) else value:
            yield from _strings(child)


def find_matches(batches: Iterable[Documents], benchmark: Benchmark) -> Documents | None:
    """Return the documents that hold a run of the benchmark, with `match` in place of their text."""
    found = []
    for documents in batches:
        rows, matches = benchmark.match(documents.ragged("text"))
        if len(rows):
            found.append(documents.without("text").take(rows).adding(match=matches))
    return Documents.concat(found) if found else None


def write_listing(path: Path, tables: Iterable[Documents]) -> None:
    """Write the matches as JSON Lines, for people to read."""
    with path.open("wb") as file:
        for table in tables:
            for row in range(len(table)):
                entry: dict[str, Any] = {name: table.ragged(name).string(row) for name in ("id", "domain", "match")}
                entry |= {name: table.array(name)[row].tobytes().hex() for name in ("content_hash", "source")}
                entry |= {"record": int(table.array("record")[row]), "reason": "contaminated"}
                file.write(orjson.dumps(entry) + b"\n")
