"""The flows `grow` and `contribute`, and the growth that a repeated `build` can do."""

from pathlib import Path

from tokenmill.arrays.ragged import Ragged
from tokenmill.cleaning.options import CleanOptions
from tokenmill.corpus.inputs import Corpus
from tokenmill.corpus.options import ReadOptions
from tokenmill.errors import CheckError, InputError
from tokenmill.flows.base import Result, recorded_flow
from tokenmill.flows.settings.building import BuildSettings
from tokenmill.flows.settings.growing import ContributeSettings, GrowSettings
from tokenmill.growth.options import GrowthOptions
from tokenmill.growth.sources import check_weights
from tokenmill.io.hashing import fingerprint
from tokenmill.io.locations import is_url
from tokenmill.sampling.sample import Sample
from tokenmill.storage.records import Artifact, StepRecord, Version
from tokenmill.tasks.cleaning import Dropping, screen_corpus
from tokenmill.tasks.counting import Counted, count_corpus, receive_contributions, write_contribution
from tokenmill.tasks.growing import (
    Start,
    grow_step,
    held_out_texts,
    open_start,
    publish_child,
    read_texts,
    report_growth,
)
from tokenmill.tasks.reading import scan_corpus
from tokenmill.tasks.run import Run, summarize

_DOMINANT_SHARE = 0.9


@recorded_flow("grow")
def grow(run: Run, settings: GrowSettings) -> Result:
    """Add tokens to a tokenizer, from new text or from contributions. Every existing id keeps its meaning."""
    start, options = open_start(run, settings.ref), GrowthOptions.of(settings)
    start.parent.check(options)
    sources = receive_contributions(run, settings.contributions, start.parent)
    _check_sources(start, [*sources, *filter(None, [settings.source])], settings)
    reading = ReadOptions(text_field=settings.text_field, on_bad_record=settings.on_bad_record)
    old = read_texts(run, settings.old_text, "(old text)", reading) if settings.old_text else None
    new = read_texts(run, settings.new_text, "(new text)", reading) if settings.new_text else None
    counted = None
    if settings.source:
        counted = _count(run, scan_corpus(run, settings.corpus), start, settings)
        sources[settings.source] = counted.sample
    step = grow_step(run, start, sources, options)
    _check_expected(step.artifact or start.artifact, settings.expect)
    _warn_if_lopsided(run, step, options)
    counts = {"dropped": counted.tally.dropped, "repaired": counted.tally.repaired} if counted else {}
    if step.artifact is None:
        if start.version is None:
            raise InputError("Nothing was learned, so there is no tokenizer. Add text, or lower --min-frequency.")
        return {
            "tokenizer": {**start.version.details, **summarize(start.version), "reused": True, "new_version": False},
            **counts,
        }
    name = settings.name or (start.version.name if start.version else "")
    return _register(run, start, step, name, new or _held_out(run, counted), old) | counts


@recorded_flow("contribute")
def contribute(run: Run, settings: ContributeSettings) -> Result:
    """Write a corpus's word counts for `grow --from`, without its documents or its rare words."""
    start, corpus, out = open_start(run, settings.ref), scan_corpus(run, settings.corpus), Path(settings.out)
    if is_url(settings.out) or out.is_dir() or any(file.address == str(out.resolve()) for file in corpus.files):
        raise InputError(f"--out {settings.out} is a folder, a URL or part of the corpus. Name a new local file.")
    counted = _count(run, corpus, start, settings)
    contribution = write_contribution(run, counted, start.parent, settings.source, settings.min_count, out)
    return {"contribution": contribution, "dropped": counted.tally.dropped, "repaired": counted.tally.repaired}


def grow_on_rerun(
    run: Run, latest: Version, corpus: Corpus, settings: BuildSettings, dropping: Dropping
) -> tuple[Result, Artifact] | None:
    """Grow a build's tokenizer if the corpus has a file that neither it nor an ancestor has read; else return None."""
    lineage = run.registry.lineage(latest.ref)
    known = {file.sha256 for node in (lineage.node, *lineage.ancestors) for file in node.inputs}
    hashes = sorted({file.sha256 for file in corpus.files})
    if known.issuperset(hashes):
        return None
    start, options = Start.of(run, latest), GrowthOptions(add=settings.grow_by)
    source = f"corpus-{fingerprint(hashes)[:12]}"
    if source in start.parent.history.sources:
        return None
    if start.parent.room(options) < 1:
        run.warn(f"{latest.ref} has reached its ceiling, and is kept. Raise it with `tokenmill grow --max-vocab-size`.")
        return None
    counted = count_corpus(run, corpus, start.parent.words(), settings, dropping)
    step = grow_step(run, start, {source: counted.sample}, options)
    if step.artifact is None:
        return None
    return _register(run, start, step, settings.name, _held_out(run, counted), None), step.artifact


def _count(run: Run, corpus: Corpus, start: Start, settings: GrowSettings | ContributeSettings) -> Counted:
    dropping = screen_corpus(run, corpus, CleanOptions(exclude=settings.exclude))
    return count_corpus(run, corpus, start.parent.words(), settings, dropping)


def _held_out(run: Run, counted: Counted | None) -> Ragged:
    return held_out_texts([Sample(run.store.folder(counted.sample))] if counted else [])


def _register(run: Run, start: Start, step: StepRecord, name: str, new: Ragged, old: Ragged | None) -> Result:
    growth = report_growth(run, start, step, new, old)
    return {"tokenizer": publish_child(run, start, step, name, growth), "growth": growth}


def _check_sources(start: Start, names: list[str], settings: GrowSettings) -> None:
    if len(set(names)) < len(names):
        raise InputError(f'A contribution repeats the source "{settings.source}". Give the corpus another --source.')
    check_weights(settings.weights, names)
    if not settings.again:
        start.parent.refuse_returning(names)


def _check_expected(result: Artifact, expected: str | None) -> None:
    if expected and not result.digest.startswith(expected):
        raise CheckError(
            f"The result has the digest {result.digest}, not the expected {expected}. Nothing was registered. Check "
            "that every site uses the same parent, contributions, settings and version of tokenmill."
        )


def _warn_if_lopsided(run: Run, step: StepRecord, options: GrowthOptions) -> None:
    added = step.details["added"]
    if len(added) > 1 and not options.weights and max(added.values()) > _DOMINANT_SHARE * sum(added.values()):
        name = max(added, key=added.get)
        run.warn(
            f'"{name}" took {added[name]:,} of the {sum(added.values()):,} new tokens. --weights evens sources out.'
        )
