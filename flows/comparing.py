"""The `compare` flow."""

from pathlib import Path

from tokenmill.compare.page import render_page
from tokenmill.compare.passages import choose_passages, tokenize_passage
from tokenmill.compare.probe import Probe
from tokenmill.compare.ranking import doubts, rank
from tokenmill.corpus.options import Reading, ReadOptions, SourceOptions
from tokenmill.errors import InputError
from tokenmill.flows.base import recorded_flow
from tokenmill.flows.context import RunContext
from tokenmill.flows.results import Compared, CompareResult
from tokenmill.flows.settings.base import cut
from tokenmill.flows.settings.comparing import CompareSettings
from tokenmill.flows.stages.contenders import open_contenders
from tokenmill.flows.stages.heldout import warn_if_seen
from tokenmill.flows.stages.reading import scan_corpus
from tokenmill.io.files import atomic_file
from tokenmill.tasks.comparing import Measure, choose_text
from tokenmill.tokenizer.engine import open_engine


@recorded_flow("compare")
def compare(run: RunContext, settings: CompareSettings) -> CompareResult:
    """Measure tokenizers on the same held-out text, by domain and by script."""
    reading, page = Reading(cut(settings, ReadOptions)), Path(settings.html) if settings.html else None
    if page and page.exists() and (page.is_dir() or page.suffix.lower() not in (".html", ".htm")):
        raise InputError(f"{page} exists, and is not a page. Give --html a file name such as compare.html.")
    contenders = open_contenders(run, settings.tokenizers)
    corpus = scan_corpus(run, settings.on, cut(settings, SourceOptions), suggest_domains=not settings.domain_field)
    engines = {ref: open_engine(run.store.folder(each.artifact)) for ref, each in contenders.items()}

    samples = [sample for each in contenders.values() for sample in each.samples]
    documents, tally = choose_text(corpus, samples, reading, settings.domain_bytes, run.workers, run.takedowns)
    run.report_reading(tally, corpus.files)
    seen, probe = warn_if_seen(run, documents), Probe.of(documents)

    measured = run.steps(Measure(ref, each.artifact, engines[ref], probe) for ref, each in contenders.items())
    figures = {ref: done.output for ref, done in zip(contenders, measured, strict=True)}
    run.warn(*doubts(figures))
    leads = rank(engines, figures, probe)
    if page:
        passages = choose_passages(probe).items()
        pieces = {title: [tokenize_passage(engine, text) for engine in engines.values()] for title, text in passages}
        html = render_page(figures, pieces, run.warnings, [lead.sentence for lead in leads])
        with atomic_file(page) as temporary:
            temporary.write_text(html, "utf-8", errors="replace")
    compared = [Compared(**vars(each.summary), figures=figures[ref]) for ref, each in contenders.items()]
    return CompareResult(
        tokenizers=compared,
        verdicts=leads,
        not_held_out=seen,
        html=settings.html,
        dropped=tally.dropped,
        repaired=tally.repaired,
    )
