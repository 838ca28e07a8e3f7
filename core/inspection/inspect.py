"""Inspecting a corpus: list it, read a sample, describe that, and try the flags that it seems to need."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from tokenmill.arrays.documents import as_keys
from tokenmill.cleaning.exclusions import read_hashes
from tokenmill.cleaning.options import CleanOptions
from tokenmill.cleaning.screening import read_benchmark
from tokenmill.corpus.discover import Listing, discover
from tokenmill.corpus.inputs import Corpus
from tokenmill.corpus.options import ReadOptions, SourceOptions
from tokenmill.corpus.passed_over import PassedOver, count_passed_over, name_some
from tokenmill.corpus.scan import scan_file
from tokenmill.corpus.tally import BAD_RECORD
from tokenmill.inspection.advice import advise_records, advise_skipping, advise_splits, advise_splitting, advise_weights
from tokenmill.inspection.sample import CorpusSample, read_sample
from tokenmill.inspection.survey import DomainSurvey, Drops, Rules, shares_of_fields, survey_sample
from tokenmill.json_records import JsonRecord

if TYPE_CHECKING:
    from tokenmill.tokenizer.engine import Engine

_BAD_RECORDS_LISTED = 10
_RUNS_ONLY = ("mask", "python_filter", "near_dedup")


class SampleSize(JsonRecord):
    """With `whole`, every file was read to its end, and no figure is an estimate."""

    seed: int
    whole: bool
    files: int
    file_bytes: int
    documents: int


class Survey(JsonRecord):
    """`documents` and `bytes` are those that reading gives, before any cleaning. `suggested` has settings to add."""

    files: int
    file_bytes: int
    documents: int
    bytes: int
    tokens: int | None = None
    disk_bytes: int | None = None
    sample: SampleSize
    domains: dict[str, DomainSurvey]
    fields: dict[str, float]
    passed_over: dict[str, PassedOver]
    bad_records: list[str]
    dropped: dict[str, Drops]
    suggested: dict[str, str | bool]
    warnings: list[str]


@dataclass(frozen=True)
class Look:
    """What to look at, and how closely. `own_folders` are no part of any corpus."""

    corpus: Sequence[str]
    own_folders: Sequence[Path]
    sources: SourceOptions
    reading: ReadOptions
    budget: int
    seed: int

    def read(self) -> tuple[Listing, CorpusSample]:
        listing = discover(self.corpus, self.own_folders, sources=self.sources)
        return listing, read_sample(listing.files, self.reading, self.budget, self.seed)


def inspect_corpus(look: Look, cleaning: CleanOptions, engine: "Engine | None") -> Survey:
    rules, (listing, sample) = _rules(look, cleaning), look.read()
    domains, dropped = survey_sample(sample, listing.files, rules, engine)
    suggested, caveats = _suggest(look, listing, sample)
    if not cleaning.dedup and any(domain.duplicates_in_sample for domain in domains.values()):
        suggested["dedup"] = True

    def total(name: str) -> int:
        return sum(getattr(domain, name) for domain in domains.values())

    if capped := [
        each.origin.address for batch in sample.batches if batch.is_capped for each in batch.excerpts.values()
    ]:
        caveats.append(f"The totals are too low, since {name_some(capped)} expanded too far to be read here.")
    if unapplied := [f"--{name.replace('_', '-')}" for name in _RUNS_ONLY if getattr(cleaning, name)]:
        caveats.append(f"These figures leave out {', '.join(unapplied)}, which only a run applies.")
    documents = total("documents_in_sample")
    return Survey(
        files=total("files"),
        file_bytes=total("file_bytes"),
        documents=total("documents"),
        bytes=total("bytes"),
        tokens=total("tokens") if engine else None,
        disk_bytes=total("disk_bytes") if engine else None,
        sample=SampleSize(
            seed=look.seed, whole=sample.is_whole, files=sample.files, file_bytes=sample.file_bytes, documents=documents
        ),
        domains=domains,
        fields=shares_of_fields(sample.shapes),
        passed_over=count_passed_over(listing.passed_over),
        bad_records=[problem for batch in sample.batches for problem in batch.bad_records][:_BAD_RECORDS_LISTED],
        dropped=dropped,
        suggested=suggested,
        warnings=[*listing.warnings, *caveats, *cleaning.policy().warnings(domains)],
    )


def _rules(look: Look, options: CleanOptions) -> Rules:
    excluded = as_keys(read_hashes(options.exclude)) if options.exclude else None
    benchmark = None
    if options.decontaminate:
        units = Corpus.of(map(scan_file, discover(options.decontaminate, look.own_folders).files)).units
        words = options.decontaminate_words, options.decontaminate_min_words
        benchmark = read_benchmark(units, options.decontaminate_fields, *words)
    return Rules(options.dedup, excluded, benchmark, options if options.policy().rules() else None)


def _suggest(look: Look, listing: Listing, sample: CorpusSample) -> tuple[dict[str, str | bool], list[str]]:
    """Each flag that changes the reading is tried on the sample, so that the later advice allows for it."""
    suggested: dict[str, str | bool] = {}
    if not look.reading.domain_field and not look.sources.domains_from_folders:
        suggested |= {"domains_from_folders": True} if listing.folders_in_other else advise_weights(listing.files)
    splitting, caveats = advise_splitting(sample, listing.files, look.sources)
    if splitting:
        suggested |= splitting
        look = replace(look, sources=look.sources.model_copy(update=splitting))
        _, sample = look.read()
    records = advise_records(sample.shapes)
    if "text_field" in records:
        _, other = replace(look, reading=look.reading.model_copy(update=records)).read()
        records, sample = (records, other) if other.dropped(BAD_RECORD) < sample.dropped(BAD_RECORD) else ({}, sample)
    skipping, more = advise_skipping(sample, look.reading)
    return suggested | records | skipping | advise_splits(round(sample.documents)), caveats + more + _gaps(sample)


def _gaps(sample: CorpusSample) -> list[str]:
    lacking = Counter[tuple[str, str]]()
    for batch in sample.batches:
        lacking.update({(batch.domain, name): count for name, count in batch.lacking.items()})
    return ([] if sample.documents else ["The sample has no document, so a build would probably be refused."]) + [
        f'{count:,} records in the sample of the domain "{domain}" have no value for "{name}", which --where tests.'
        for (domain, name), count in sorted(lacking.items())
    ]
