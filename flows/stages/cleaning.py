"""Deciding which documents are left out, once, for both the sample and the shards."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from tokenmill.arrays.documents import as_keys
from tokenmill.arrays.hash_sets import NO_KEYS
from tokenmill.arrays.ragged import Array
from tokenmill.cleaning.exclusions import Exclusions, read_exclusions
from tokenmill.cleaning.options import HASH_LIST_LIMIT, CleanOptions
from tokenmill.cleaning.python_filter import LoadedFilter, read_filter
from tokenmill.cleaning.sieve import Sieve
from tokenmill.corpus.discover import single_file
from tokenmill.corpus.inputs import Corpus, Unit
from tokenmill.corpus.options import Edits, PythonFilter, Reading
from tokenmill.corpus.scan import scan_file
from tokenmill.flows.context import RunContext
from tokenmill.flows.server.trust import check_filter
from tokenmill.flows.stages.near_duplicates import find_near_duplicates
from tokenmill.flows.stages.quality import judge_units
from tokenmill.flows.stages.reading import scan_corpus
from tokenmill.io.hashing import fingerprint
from tokenmill.io.spread import Spread
from tokenmill.splits import SplitOptions
from tokenmill.storage.records import StoredFile
from tokenmill.storage.store.base import Store
from tokenmill.tasks.cleaning import IndexBenchmarks, KeepFilter, ListMatches, ScreenRange
from tokenmill.tasks.left_out import LeftOut, UnitLists

BENCHMARK_DOMAIN = "(benchmark)"
EXCLUSIONS_DOMAIN = "(exclude)"


Among = Sequence[Sequence[StoredFile]]
"""The shards of each unit."""


@dataclass(frozen=True)
class ScreenedCorpus:
    """A corpus, how it is read, and what must be left out. `tables` has each unit's benchmark matches."""

    corpus: Corpus
    reading: Reading
    excluded: Array
    tables: Mapping[str, StoredFile]
    store: Store
    spread: Spread
    sources: tuple[str, ...] = ()  # the digest of the Python filter, which is in the lineage of all that is made
    rejections: Mapping[int, tuple[StoredFile, ...]] = field(default_factory=dict)  # by id(unit): units may be equal
    languages: Sequence[StoredFile | None] | None = None  # each unit's table, with --language
    drops_copies: bool = False  # whether the rejections include exact copies, as near-duplicates
    among: Callable[[Among], "ScreenedCorpus"] | None = None  # judges near-duplicates again, among these documents

    @property
    def left_out(self) -> LeftOut:
        return LeftOut(self.store, self.excluded)

    def lists(self, unit: Unit) -> UnitLists:
        rejected = self.rejected(unit)
        return UnitLists(self._matches(unit), rejected, [file.sha256 for file in unit.files] if rejected else ())

    def _matches(self, unit: Unit) -> StoredFile | None:
        return self.tables.get(fingerprint(unit.identity())) if self.tables else None

    def exclusions(self, units: Iterable[Unit]) -> Exclusions:
        return self.left_out.exclusions(map(self._matches, units))

    def rejecting(self, files: Iterable[StoredFile | None]) -> "ScreenedCorpus":
        """Add a table of rejections, or None, for each unit. Earlier tables give the reason first."""
        pairs = zip(self.corpus.units, files, strict=True)
        added = {id(unit): (*self.rejected(unit), file) for unit, file in pairs if file}
        return replace(self, rejections={**self.rejections, **added})

    def rejected(self, unit: Unit) -> tuple[StoredFile, ...]:
        return self.rejections.get(id(unit), ())

    def sieve(self, unit: Unit) -> Sieve:
        return self.left_out.sieve(self.lists(unit))


def screen_corpus(
    run: RunContext, corpus: Corpus, reading: Reading, options: CleanOptions, splits: SplitOptions
) -> ScreenedCorpus:
    """Decide how the text is edited, and then what is left out: by `--exclude`, and by the benchmarks."""
    python = _load_filter(run, options.python_filter) if options.python_filter else None
    if options.mask or python:
        reading = replace(reading, edits=Edits(tuple(options.mask), python))
    excluded = NO_KEYS
    if options.exclude:
        file = scan_file(single_file(options.exclude, EXCLUSIONS_DOMAIN, HASH_LIST_LIMIT))
        run.recorder.record_inputs([file])
        excluded = run.executor.standing.excluded = as_keys(read_exclusions(file))
    tables = _find_matches(run, corpus, reading, options) if options.decontaminate else {}
    sources = (run.step(KeepFilter(python.source)).artifact.digest,) if python else ()
    screened = ScreenedCorpus(corpus, reading, excluded, tables, run.store, run.spread, sources)
    if options.policy().rules():
        rejected, languages = judge_units(run, corpus.units, reading, options)
        screened = replace(screened.rejecting(rejected), languages=languages if options.language else None)
    return _without_near_duplicates(run, screened, options, splits) if options.near_dedup else screened


def _without_near_duplicates(
    run: RunContext, screened: ScreenedCorpus, options: CleanOptions, splits: SplitOptions, among: Among | None = None
) -> ScreenedCorpus:
    """This comes last, so that no document goes for one that something else then drops."""
    units = screened.corpus.units

    def present(signed: Mapping[int, StoredFile]) -> list[bytes]:
        jobs = [(screened.lists(units[n]), file, among[n] if among else None) for n, file in signed.items()]
        return list(run.spread.each(screened.left_out.present, jobs))

    files = find_near_duplicates(run, units, screened.reading, options, splits, present)
    again = partial(_without_near_duplicates, run, screened, options, splits)
    return replace(screened.rejecting(files), drops_copies=True, among=again)


def _load_filter(run: RunContext, setting: str) -> PythonFilter:
    """Also run its file once, so that a mistake in it stops the run before any work."""
    if run.recorded_filter is None:
        check_filter(setting)
    python = read_filter(setting, run.recorded_filter)
    LoadedFilter(python)
    return python


def _find_matches(run: RunContext, corpus: Corpus, reading: Reading, options: CleanOptions) -> dict[str, StoredFile]:
    units = scan_corpus(run, options.decontaminate, domain=BENCHMARK_DOMAIN).units
    words = options.decontaminate_words, options.decontaminate_min_words
    (benchmark,) = run.step(IndexBenchmarks(units, options.decontaminate_fields, *words)).artifact.files
    screened = run.steps(ScreenRange(unit, reading, benchmark) for unit in corpus.units)
    found = [(unit, done.made.files[0]) for unit, done in zip(corpus.units, screened, strict=True) if done.made]
    if found:
        listing = run.step(ListMatches([file for _, file in found])).artifact
        run.warn(
            f"Documents left out for holding benchmark text: {sum(done.output.documents for done in screened):,}. "
            f"Each is listed with its match in {run.store.publish(listing)}/{listing.files[0].name}"
        )
    return {fingerprint(unit.identity()): file for unit, file in found}
