"""The steps that keep a Python filter's source, and that find the documents which hold a benchmark's text."""

from collections.abc import Sequence
from pathlib import Path

from tokenmill.arrays.tables import read_table, write_table
from tokenmill.cleaning.matching import Benchmark
from tokenmill.cleaning.rejections import MATCHES_FILE
from tokenmill.cleaning.screening import MATCHES_SCHEMA, find_matches, read_benchmark, write_listing
from tokenmill.corpus.inputs import Unit
from tokenmill.corpus.tally import Tally
from tokenmill.json_records import JsonRecord
from tokenmill.storage.records import StoredFile
from tokenmill.storage.store.base import Store
from tokenmill.tasks.steps import Declaration, Read, ReadingStep, Step

FILTER_FILE = "filter.py"


class KeepFilter(Step[JsonRecord]):
    """Steps' results never travel in a bundle. So where this one is on record, the user has run that source here."""

    declaration = Declaration("keep-filter", 1, "keep the filter", "Keeping the filter", kind="filter", local=True)
    source: str

    def run(self, store: Store, folder: Path) -> JsonRecord:
        (folder / FILTER_FILE).write_bytes(self.source.encode())
        return JsonRecord()


class IndexBenchmarks(Step[JsonRecord]):
    declaration = Declaration("index-benchmarks", 1, "index the benchmarks", "Reading benchmarks", ("unicodedata",))
    units: Sequence[Unit]
    fields: Sequence[str]
    words: int
    min_words: int

    def run(self, store: Store, folder: Path) -> JsonRecord:
        read_benchmark(self.units, self.fields, self.words, self.min_words).write(folder / "benchmark.safetensors")
        return JsonRecord()


class Screened(Read):
    documents: int


class ScreenRange(ReadingStep[Screened]):
    """Leaves a table of the documents that match, if there are any."""

    declaration = Declaration("screen", 1, "screen {unit.name}", "Screening", ("unicodedata",))
    benchmark: StoredFile

    def read(self, store: Store, folder: Path, tally: Tally) -> Screened:
        found = find_matches(self.documents(store, tally), Benchmark.read(store.file(self.benchmark)))
        if found:
            write_table(folder / "contaminated.safetensors", found.columns, schema=MATCHES_SCHEMA)
        return Screened(documents=len(found) if found else 0)


class ListMatches(Step[JsonRecord]):
    declaration = Declaration("list-matches", 1, "list the matches", "Listing the matches")
    files: Sequence[StoredFile]

    def run(self, store: Store, folder: Path) -> JsonRecord:
        tables = (read_table(store.file(file), schema=MATCHES_SCHEMA) for file in self.files)
        write_listing(folder / MATCHES_FILE, tables)
        return JsonRecord()
