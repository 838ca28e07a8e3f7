"""The `contribute` flow."""

from pathlib import Path

from tokenmill.corpus.options import SourceOptions
from tokenmill.errors import InputError
from tokenmill.flows.base import recorded_flow
from tokenmill.flows.context import RunContext
from tokenmill.flows.results import ContributeResult, ContributionSummary
from tokenmill.flows.settings.base import cut
from tokenmill.flows.settings.contributing import ContributeSettings, cut_counting
from tokenmill.flows.stages.cleaning import screen_corpus
from tokenmill.flows.stages.growth import Base, count_corpus
from tokenmill.flows.stages.reading import scan_corpus
from tokenmill.growth.contribution import Contribution
from tokenmill.io.files import atomic_file
from tokenmill.io.hashing import sha256_file
from tokenmill.io.locations import is_url
from tokenmill.sampling.sample import COUNTS_FILE
from tokenmill.training.counts import WordCounts


@recorded_flow("contribute")
def contribute(run: RunContext, settings: ContributeSettings) -> ContributeResult:
    """Write a corpus's word counts for `grow --from`, without its documents or its rare words."""
    reading, cleaning, splits = cut_counting(settings)
    base, out = Base.named(run, settings.ref), Path(settings.out)
    corpus = scan_corpus(run, settings.corpus, cut(settings, SourceOptions))
    if is_url(settings.out) or out.is_dir() or any(file.address == str(out.resolve()) for file in corpus.files):
        raise InputError(f"--out {settings.out} is a folder, a URL or part of the corpus. Name a new local file.")
    counts, tally = count_corpus(run, screen_corpus(run, corpus, reading, cleaning, splits), base, splits)

    table = WordCounts.load(run.store.file(counts.file(COUNTS_FILE)))
    shared = Contribution.withholding(base.artifact.digest, settings.source, settings.min_count, table)
    if not len(shared.table):
        raise InputError(
            f"No word occurs {settings.min_count:,} times, so nothing can be shared. Add text, or lower --min-count."
        )
    with atomic_file(out) as temporary:
        shared.write(temporary)
    summary = ContributionSummary(
        path=str(out),
        sha256=sha256_file(out),
        parent=base.artifact.digest,
        source=settings.source,
        min_count=settings.min_count,
        words=len(shared.table),
        withheld_words=len(table) - len(shared.table),
        withheld_share=round(1 - int(shared.table.counts.sum()) / int(table.counts.sum()), 4),
    )
    return ContributeResult(contribution=summary, dropped=tally.dropped, repaired=tally.repaired)
