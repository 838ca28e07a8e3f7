"""The `grow` flow."""

from collections.abc import Sequence
from dataclasses import replace

from tokenmill.arrays.ragged import Ragged
from tokenmill.corpus.discover import single_file
from tokenmill.corpus.inputs import InputFile
from tokenmill.corpus.options import Reading, ReadOptions, SourceOptions
from tokenmill.corpus.scan import scan_file
from tokenmill.errors import CheckError, InputError
from tokenmill.flows.base import recorded_flow
from tokenmill.flows.context import RunContext, used_tokenizer
from tokenmill.flows.contributing import contribute
from tokenmill.flows.results import Published, TokenizerResult, VersionSummary
from tokenmill.flows.settings.base import FlowSettings, cut
from tokenmill.flows.settings.contributing import cut_counting
from tokenmill.flows.settings.growing import GrowSettings
from tokenmill.flows.stages.cleaning import screen_corpus
from tokenmill.flows.stages.growth import (
    CONTRIBUTION_DOMAIN,
    Base,
    count_corpus,
    files_behind,
    held_out_texts,
    learned_from,
    make_child,
    publish_child,
)
from tokenmill.flows.stages.reading import Scans, hash_corpus, scan_corpus
from tokenmill.flows.stages.reruns import use_kept
from tokenmill.growth.options import BLANK, CONTRIBUTION_LIMIT, GrowthOptions
from tokenmill.growth.sources import check_weights
from tokenmill.json_records import from_json
from tokenmill.sampling.sample import HELD_OUT_BYTES, Sample
from tokenmill.storage.lookups import last_publisher, used_versions
from tokenmill.storage.records import Artifact, Version
from tokenmill.tasks.comparing import choose_text
from tokenmill.tasks.counting import ReceiveContribution
from tokenmill.tokenizer.ancestry import read_ancestors
from tokenmill.tokenizer.details import TokenizerDetails
from tokenmill.tokenizer.engine import open_engine

__all__ = ["contribute", "grow"]  # deployments made by 0.1.0 look for both here

_DOMINANT_SHARE = 0.9


@recorded_flow("grow")
def grow(run: RunContext, settings: GrowSettings) -> TokenizerResult:
    """Add tokens to a tokenizer, from new text or from contributions. Every existing id keeps its meaning."""
    (reading, cleaning, splits), options = cut_counting(settings), cut(settings, GrowthOptions)
    is_resumed = _resume(run, settings)
    base = Base.named(run, settings.ref)
    if kept := _earlier_child(run, settings, base):
        if settings.on_rerun == "keep":
            return used_tokenizer(kept)
        base = Base.of(run, kept)
        known = open_engine(base.parent.folder).token_id
        lacking = [name for name in options.special_tokens if known(name) is None]
        if not (lacking or _has_new_text(run, settings, kept)):
            return used_tokenizer(kept)
        options = options.model_copy(update={"special_tokens": lacking})
    base.parent.check(options)

    sources = _receive(run, settings.contributions, base)
    if settings.source in sources:
        raise InputError(f'A contribution repeats the source "{settings.source}". Give the corpus another --source.')
    names = [*sources, *filter(None, [settings.source])]
    check_weights(options.weights, names)
    if not (settings.again or kept):
        base.parent.refuse_returning(names)

    old = _read_texts(run, settings.old_text, "(old text)", reading.options)
    new = _read_texts(run, settings.new_text, "(new text)", reading.options)
    samples, tally = [], None
    if settings.source:
        corpus = scan_corpus(run, settings.corpus, cut(settings, SourceOptions))
        screened = screen_corpus(run, corpus, reading, cleaning, splits)
        sources[settings.source], tally = count_corpus(run, screened, base, splits)
        samples = [Sample(run.store.folder(sources[settings.source]))]

    child = make_child(run, base, sources, options)
    _check_expected(child.made or base.artifact, settings.expect)
    if not options.weights:
        _warn_if_lopsided(run, child.output.added)

    if child.made:
        name = settings.name or (base.version.name if base.version else "")
        new = new or held_out_texts(samples)
        replacing = settings.on_rerun == "retrain" and not is_resumed
        result = publish_child(run, base, child, name, new, old, replacing=replacing)
    elif base.version:
        summary, details = VersionSummary.of(base.version), from_json(TokenizerDetails, base.version.details)
        result = TokenizerResult(tokenizer=Published(**vars(summary), details=details, reused=True, new_version=False))
    else:
        raise InputError("Nothing was learned, so there is no tokenizer. Add text, or lower --min-frequency.")
    return replace(result, dropped=tally.dropped, repaired=tally.repaired) if tally else result


def _earlier_child(run: RunContext, settings: GrowSettings, base: Base) -> Version | None:
    """Return the tokenizer that --on-rerun keeps or grows further, if there is one."""
    if not settings.name or settings.on_rerun not in ("keep", "grow"):
        return None
    if settings.on_rerun == "keep" and base.version and base.version.name == settings.name:
        raise InputError(
            f"--on-rerun keep, the default in a pipeline, would keep the parent {base.ref} itself. "
            "Give another --name, or use --on-rerun grow."
        )
    unfollowed = settings.model_fields_set if settings.on_rerun == "keep" else ()
    kept = use_kept(run, settings.name, cut(settings, GrowthOptions), unfollowed)
    if kept and base.artifact.digest not in (kept.digest, *read_ancestors(run.store.folder(kept.artifact))):
        run.warn(f"{kept.ref} is kept, though it was not grown from {base.ref}. --on-rerun retrain replaces it.")
    return kept


def _has_new_text(run: RunContext, settings: GrowSettings, kept: Version) -> bool:
    return not files_behind(run, kept).issuperset(_hash_inputs(run, settings))


def _hash_inputs(run: RunContext, settings: GrowSettings) -> set[str]:
    run.scans = run.scans or Scans()  # so that the corpus is hashed once
    files = _scan_contributions(settings.contributions)
    files += hash_corpus(run, settings.corpus, cut(settings, SourceOptions)).files if settings.corpus else []
    return {file.sha256 for file in files}


def _scan_contributions(locations: Sequence[str]) -> list[InputFile]:
    listed = [single_file(location, CONTRIBUTION_DOMAIN, CONTRIBUTION_LIMIT) for location in locations]
    return list(map(scan_file, listed))


def _resume(run: RunContext, settings: GrowSettings) -> bool:
    """If this command registered its child from these same files and was then stopped, let the name mean the parent.

    Other files would give the child's ids a second meaning, and it may be in use by now. Those grow the child.
    """
    if settings.ref == BLANK or settings.ref in run.pins:
        return False
    latest = run.registry.get(settings.ref, "tokenizer")
    maker = run.registry.run(last_publisher(run.registry, latest))
    asked = settings.model_dump(mode="json", exclude=set(FlowSettings.model_fields))
    if maker.status in ("succeeded", "running") or any(maker.settings.get(key) != asked[key] for key in asked):
        return False
    if learned_from(run.registry.inputs(maker.id)) != _hash_inputs(run, settings):
        return False
    run.pins = {**run.pins, **{each.given: each.ref for each in used_versions(run.registry, maker.id)}}
    return True


def _receive(run: RunContext, locations: Sequence[str], base: Base) -> dict[str, Artifact]:
    """Check the contributions, and return each one's counts under its source's name."""
    files, words = _scan_contributions(locations), base.parent.words()
    run.recorder.record_inputs(files)
    received = run.steps(ReceiveContribution(file, base.artifact.digest, words) for file in files)
    by_source, by_counts = dict[str, str](), dict[str, str]()
    for file, done in zip(files, received, strict=True):
        if earlier := by_source.get(source := done.output.source):
            raise InputError(f'{file.location} repeats the source "{source}" of {earlier}. Give one of them.')
        if earlier := by_counts.get(done.artifact.digest):
            raise InputError(f"{file.location} repeats the counts of {earlier} under another name. Give one of them.")
        by_source[source] = by_counts[done.artifact.digest] = file.location
    return {done.output.source: done.artifact for done in received}


def _read_texts(run: RunContext, locations: Sequence[str], domain: str, options: ReadOptions) -> Ragged | None:
    """Return a bounded choice of the documents in some files, to measure on."""
    if not locations:
        return None
    corpus = scan_corpus(run, locations, domain=domain)
    reading = Reading(ReadOptions(text_field=options.text_field, on_bad_record=options.on_bad_record))
    documents, tally = choose_text(corpus, [], reading, 4 * HELD_OUT_BYTES, run.workers, run.takedowns)
    run.report_reading(tally, corpus.files)
    return documents.ragged("text")


def _check_expected(result: Artifact, expected: str | None) -> None:
    if expected and not result.digest.startswith(expected):
        raise CheckError(
            f"The result has the digest {result.digest}, not the expected {expected}. Nothing was registered. Check "
            "that every site uses the same parent, contributions, settings and version of tokenmill."
        )


def _warn_if_lopsided(run: RunContext, added: dict[str, int]) -> None:
    if len(added) > 1 and max(added.values()) > _DOMINANT_SHARE * (total := sum(added.values())):
        name = max(added, key=added.__getitem__)
        run.warn(f'"{name}" took {added[name]:,} of the {total:,} new tokens. --weights evens sources out.')
