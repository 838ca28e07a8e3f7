"""Deciding which documents are left out, once, for both the sample and the shards."""

import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from tokenmill.arrays.documents import Documents
from tokenmill.arrays.ragged import Array
from tokenmill.arrays.tables import read_table, write_table
from tokenmill.cleaning.exclusions import read_exclusions
from tokenmill.cleaning.matching import Benchmark
from tokenmill.cleaning.options import CleanOptions
from tokenmill.cleaning.screening import MATCHES_SCHEMA, benchmark_texts, find_matches, write_listing
from tokenmill.corpus.discover import single_file
from tokenmill.corpus.inputs import Corpus, Unit
from tokenmill.corpus.options import ChatFields, ReadOptions, chat_fields_of
from tokenmill.corpus.read import read_documents
from tokenmill.corpus.scan import scan_file
from tokenmill.corpus.tally import Tally
from tokenmill.errors import InputError
from tokenmill.io.hashing import fingerprint
from tokenmill.options import Options
from tokenmill.storage.records import PART, StoredFile
from tokenmill.storage.store.base import Store
from tokenmill.tasks.reading import scan_corpus
from tokenmill.tasks.run import Run
from tokenmill.tasks.steps import Job, Output, artifact_of, run_job, run_jobs, step_task

BENCHMARK_DOMAIN = "(benchmark)"
EXCLUSIONS_DOMAIN = "(exclude)"


@dataclass(frozen=True)
class Dropping:
    """`excluded` is uint8 [n, 32]. `matches` has the table of each unit that holds benchmark text."""

    store: Store
    excluded: Array
    matches: Mapping[str, StoredFile] = field(default_factory=dict)

    def contaminated(self, unit: Unit) -> Documents | None:
        """Return the standard columns and `match`."""
        file = self.matches.get(fingerprint(unit.identity())) if self.matches else None
        return read_table(self.store.file(file), schema=MATCHES_SCHEMA) if file else None


@step_task
def index_benchmarks(store: Store, units: Sequence[Unit], options: CleanOptions) -> Output:
    texts = benchmark_texts(units, options.decontaminate_fields)
    benchmark = Benchmark.of(texts, options.decontaminate_words, options.decontaminate_min_words)
    if not len(benchmark.runs):
        raise InputError(
            f"{units[0].files[0].location}: the benchmarks have no text of {options.decontaminate_min_words} words or "
            "more, so nothing could match. Check the files, or lower --decontaminate-min-words."
        )
    with store.scratch() as folder:
        benchmark.write(folder / "benchmark.safetensors")
        return Output(store.put(folder), {"texts": len(texts), "runs": len(benchmark.runs)})


@step_task
def screen_range(store: Store, unit: Unit, benchmark: StoredFile, reading: ReadOptions, chat: ChatFields) -> Output:
    found = find_matches(read_documents(unit, reading, Tally(), chat), Benchmark.read(store.file(benchmark)))
    if found is None:
        return Output(None, {"documents": 0})
    with store.scratch() as folder:
        write_table(folder / "contaminated.safetensors", found.columns, schema=MATCHES_SCHEMA)
        return Output(store.put(folder), {"documents": len(found)})


@step_task
def list_matches(store: Store, files: Sequence[StoredFile]) -> Output:
    with store.scratch() as folder:
        write_listing(folder / "contaminated.jsonl", (read_table(store.file(f), schema=MATCHES_SCHEMA) for f in files))
        return Output(store.put(folder))


def screen_corpus(run: Run, corpus: Corpus, settings: Options) -> Dropping:
    """Read `--exclude`, and search the corpus for the benchmarks. Both kinds of file are recorded as inputs."""
    options = CleanOptions.of(settings)
    excluded = np.empty((0, 32), np.uint8)
    if options.exclude:
        file = scan_file(single_file(options.exclude, EXCLUSIONS_DOMAIN))
        run.recorder.record_inputs([file])
        excluded = read_exclusions(file)
    return Dropping(run.store, excluded, _find_matches(run, corpus, settings) if options.decontaminate else {})


def _find_matches(run: Run, corpus: Corpus, settings: Options) -> dict[str, StoredFile]:
    benchmark, reading, chat = (
        _index(run, CleanOptions.of(settings)),
        ReadOptions.of(settings),
        chat_fields_of(settings),
    )
    shared = [benchmark.sha256, reading.model_dump(mode="json"), chat]
    jobs = [
        Job(f"screen {unit.name}", [unit.identity(), shared], (unit, benchmark, reading, chat), unit.size)
        for unit in corpus.units
    ]
    steps = run_jobs(run, screen_range, jobs, kind=PART, label="Screening")
    found = [(unit, step.artifact.files[0]) for unit, step in zip(corpus.units, steps, strict=True) if step.artifact]
    if files := [file for _, file in found]:
        job = Job("list the matches", [file.sha256 for file in files], (files,))
        listing = artifact_of(run_job(run, list_matches, job, kind=PART, label="Listing the matches"))
        run.warn(
            f"Documents left out for holding benchmark text: {sum(step.details['documents'] for step in steps):,}. "
            f"Each is listed with its match in {run.store.publish(listing)}/{listing.files[0].name}"
        )
    return {fingerprint(unit.identity()): file for unit, file in found}


def _index(run: Run, options: CleanOptions) -> StoredFile:
    units = scan_corpus(run, options.decontaminate, domain=BENCHMARK_DOMAIN).units
    matching = options.model_dump(exclude={"dedup", "exclude", "decontaminate"})
    identity = [[unit.identity() for unit in units], matching, unicodedata.unidata_version]
    job = Job("index the benchmarks", identity, (units, options))
    step = run_job(run, index_benchmarks, job, kind=PART, label="Reading benchmarks")
    return artifact_of(step).files[0]
