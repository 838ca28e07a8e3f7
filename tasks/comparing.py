"""Choosing held-out text, and measuring tokenizers on it.

These tasks run in the flow's own process, one after another and never from reuse: speeds are comparable only on one
machine at one time, and the chosen text stays out of the store, where a takedown would have to find it.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from tokenmill import progress
from tokenmill.arrays.documents import Documents
from tokenmill.compare.heldout import choose, mark_seen, seen_domains
from tokenmill.compare.measure import measure
from tokenmill.compare.options import HeldOutOptions
from tokenmill.compare.page import render_page
from tokenmill.compare.passages import choose_passages, tokenize_passage
from tokenmill.compare.probe import Probe
from tokenmill.corpus.inputs import Corpus, Unit
from tokenmill.corpus.options import ReadOptions, chat_fields_of
from tokenmill.corpus.read import read_documents
from tokenmill.corpus.tally import Tally
from tokenmill.errors import InputError
from tokenmill.io.files import atomic_file
from tokenmill.io.hashing import fingerprint
from tokenmill.options import Options
from tokenmill.sampling.sample import Sample
from tokenmill.storage.lookups import load_artifacts
from tokenmill.storage.records import Version
from tokenmill.tasks.run import Run, summarize
from tokenmill.tasks.steps import local_task
from tokenmill.tokenizer.engine import open_engine


def samples_behind(run: Run, tokenizer: Version) -> list[Sample]:
    """Return the samples that a tokenizer, or one that it was grown from, was trained on."""
    samples = [node for node in run.registry.lineage(tokenizer.ref).ancestors if node.kind == "sample"]
    digests = [node.digest for node in samples if node.state == "stored"]
    stored = load_artifacts(run.registry, digests).values()
    if len(stored) < len(samples):
        run.warn(f"The sample behind {tokenizer.ref} is no longer stored, so it may have been trained on this text.")
    return [Sample(run.store.folder(artifact)) for artifact in stored]


@local_task
def choose_text(
    corpus: Corpus, samples: Sequence[Sample], settings: Options, domain_bytes: int, workers: int
) -> tuple[Documents, Tally]:
    total, reading = Tally(), ReadOptions.of(settings)

    def read(unit: Unit) -> tuple[Documents | None, Tally]:
        tally = Tally()
        batches = read_documents(unit, reading, tally, chat_fields_of(settings))
        chosen = choose((mark_seen(batch, samples) for batch in batches), domain_bytes)
        advance(unit.size)
        return chosen, tally

    def parts() -> Iterator[Documents]:
        for chosen, tally in pool.map(read, corpus.units):
            total.add(tally)
            yield from [chosen] if chosen else []

    size = sum(unit.size for unit in corpus.units)
    with progress.stage("Choosing held-out text", size) as advance, ThreadPoolExecutor(workers) as pool:
        documents = choose(parts(), domain_bytes)
    if documents is None:
        raise InputError("There is no document to measure on. Check the corpus, and --where.")
    return documents, total


def warn_if_seen(run: Run, documents: Documents) -> list[str]:
    """Return the domains that had no held-out document."""
    if domains := seen_domains(documents):
        run.warn(
            f"No document of {', '.join(domains[:10])}{' and more' if domains[10:] else ''} is held out, so those "
            "figures come from text that a tokenizer was trained on, and flatter it. Add text, or enlarge val."
        )
    return domains


def compare_tokenizers(
    run: Run, versions: Sequence[Version], corpus: Corpus, settings: Options, page: Path | None
) -> dict[str, Any]:
    """Return this part of the command's JSON, and write the page if one is wanted."""
    engines = [open_engine(run.store.folder(version.artifact)) for version in versions]
    samples = [sample for version in versions for sample in samples_behind(run, version)]
    domain_bytes = HeldOutOptions.of(settings).domain_bytes
    documents, tally = choose_text(corpus, samples, settings, domain_bytes, run.workers)
    for warning in tally.warnings(corpus.files):
        run.warn(warning)
    seen = warn_if_seen(run, documents)
    probe, measured = Probe.of(documents), []
    with progress.stage("Measuring", len(versions), "tokenizers") as advance:
        for version, engine in zip(versions, engines, strict=True):
            name = f"measure {version.ref}"
            figures = local_task(measure)(engine, probe)
            run.recorder.record_step(name, fingerprint([name, run.recorder.id]), "measurement", None)
            measured.append(summarize(version) | figures)
            if figures["unknown_share"]:
                run.warn(f"{version.ref} gives one unknown token for text of any length, which flatters its figures.")
            advance(1)
    if page:
        passages = choose_passages(probe).items()
        pieces = {title: [tokenize_passage(engine, text) for engine in engines] for title, text in passages}
        with atomic_file(page) as temporary:
            temporary.write_text(render_page(measured, pieces, run.warnings), "utf-8", errors="replace")
    return {"tokenizers": measured, "not_held_out": seen, "dropped": tally.dropped, "repaired": tally.repaired}
