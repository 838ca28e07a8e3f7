"""Deciding which documents are left out, once, for both the sample and the shards."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from tokenmill.arrays.documents import Documents, as_keys
from tokenmill.arrays.ragged import Array
from tokenmill.arrays.tables import read_table
from tokenmill.cleaning.exclusions import Exclusions, read_exclusions
from tokenmill.cleaning.options import CleanOptions
from tokenmill.cleaning.screening import MATCHES_SCHEMA
from tokenmill.corpus.discover import single_file
from tokenmill.corpus.inputs import Corpus, Unit
from tokenmill.corpus.options import Reading
from tokenmill.corpus.scan import scan_file
from tokenmill.flows.context import RunContext
from tokenmill.flows.stages.reading import scan_corpus
from tokenmill.io.hashing import fingerprint
from tokenmill.storage.records import StoredFile
from tokenmill.storage.store.base import Store
from tokenmill.tasks.cleaning import IndexBenchmarks, ListMatches, ScreenRange

BENCHMARK_DOMAIN = "(benchmark)"
EXCLUSIONS_DOMAIN = "(exclude)"

NO_HASHES = np.empty(0, "S32")


@dataclass(frozen=True)
class ScreenedCorpus:
    """A corpus, how it is read, and what must be left out. `tables` has each unit's benchmark matches."""

    corpus: Corpus
    reading: Reading
    excluded: Array
    tables: Mapping[str, StoredFile]
    store: Store

    def matches(self, units: Iterable[Unit]) -> Iterator[Documents]:
        files = (self.tables.get(fingerprint(unit.identity())) for unit in units if self.tables)
        return (read_table(self.store.file(file), schema=MATCHES_SCHEMA) for file in files if file)

    def exclusions(self, units: Iterable[Unit]) -> Exclusions:
        return Exclusions.of(self.excluded, self.matches(units))


def screen_corpus(run: RunContext, corpus: Corpus, reading: Reading, options: CleanOptions) -> ScreenedCorpus:
    """Read `--exclude`, and search the corpus for the benchmarks. Both kinds of file are recorded as inputs."""
    excluded = NO_HASHES
    if options.exclude:
        file = scan_file(single_file(options.exclude, EXCLUSIONS_DOMAIN))
        run.recorder.record_inputs([file])
        excluded = as_keys(read_exclusions(file))
    tables = _find_matches(run, corpus, reading, options) if options.decontaminate else {}
    return ScreenedCorpus(corpus, reading, excluded, tables, run.store)


def _find_matches(run: RunContext, corpus: Corpus, reading: Reading, options: CleanOptions) -> dict[str, StoredFile]:
    units = scan_corpus(run, options.decontaminate, domain=BENCHMARK_DOMAIN).units
    fields, words, min_words = (
        options.decontaminate_fields,
        options.decontaminate_words,
        options.decontaminate_min_words,
    )
    (benchmark,) = run.step(IndexBenchmarks(units, fields, words, min_words)).artifact.files
    screened = run.steps(ScreenRange(unit, reading, benchmark) for unit in corpus.units)
    found = [(unit, done.made.files[0]) for unit, done in zip(corpus.units, screened, strict=True) if done.made]
    if found:
        listing = run.step(ListMatches([file for _, file in found])).artifact
        run.warn(
            f"Documents left out for holding benchmark text: {sum(done.output.documents for done in screened):,}. "
            f"Each is listed with its match in {run.store.publish(listing)}/{listing.files[0].name}"
        )
    return {fingerprint(unit.identity()): file for unit, file in found}
