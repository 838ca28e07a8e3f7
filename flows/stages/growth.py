"""Growing a tokenizer: counting a corpus, making the child, measuring the change, and giving the child its name."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from tokenmill.arrays.ragged import Ragged
from tokenmill.cleaning.funnel import Funnels
from tokenmill.corpus.tally import Tally
from tokenmill.errors import CheckError, InputError, list_counts
from tokenmill.flows.context import RunContext
from tokenmill.flows.results import TokenizerResult
from tokenmill.flows.stages.cleaning import ScreenedCorpus
from tokenmill.flows.stages.heldout import samples_behind
from tokenmill.flows.stages.languages import kept_languages
from tokenmill.flows.stages.reruns import kept_tokenizer, warn_of_moved_ids
from tokenmill.growth.grow import Parent
from tokenmill.growth.options import BLANK, GrowthOptions
from tokenmill.growth.report import measure_change
from tokenmill.io.hashing import fingerprint
from tokenmill.sampling.sample import Sample
from tokenmill.splits import TRAIN, SplitOptions
from tokenmill.storage.records import Artifact, Input, Version, is_corpus
from tokenmill.tasks.batches import local_task
from tokenmill.tasks.counting import CountedRange, CountRange, JoinCounts
from tokenmill.tasks.growing import Grown, GrowTokenizer, MakeBlank
from tokenmill.tasks.steps import Done
from tokenmill.tokenizer.ancestry import read_ancestors
from tokenmill.tokenizer.details import Growth
from tokenmill.tokenizer.engine import open_engine

CONTRIBUTION_DOMAIN = "(contribution)"


@dataclass(frozen=True)
class Base:
    """The tokenizer that a run grows. The blank one has no version."""

    parent: Parent
    artifact: Artifact
    version: Version | None

    @classmethod
    def of(cls, run: RunContext, version: Version | None) -> "Base":
        artifact = version.artifact if version else run.step(MakeBlank()).artifact
        return cls(Parent.read(run.store.folder(artifact), artifact.digest), artifact, version)

    @classmethod
    def named(cls, run: RunContext, ref: str) -> "Base":
        return cls.of(run, None if ref == BLANK else run.use(ref, "tokenizer"))

    @property
    def ref(self) -> str:
        return self.version.ref if self.version else BLANK


def count_corpus(run: RunContext, screened: ScreenedCorpus, base: Base, splits: SplitOptions) -> tuple[Artifact, Tally]:
    """Count the words of the `train` split. Return them as a sample, with what became of the corpus's records."""
    if TRAIN not in splits.split_names:
        raise InputError(f'Tokens are learned from the split named "{TRAIN}", and --splits has none. Add one.')
    units, reading, words = screened.corpus.units, screened.reading, base.parent.words()

    def count(splits: SplitOptions) -> list[Done[CountedRange]]:
        return run.steps(
            CountRange(unit, reading, words, splits, screened.exclusions([unit]), screened.rejected(unit))
            for unit in units
        )

    parts = count(splits)
    if not any(part.output.documents for part in parts):  # a corpus of one document may be held out whole
        parts = count(SplitOptions(splits={TRAIN: 1}))
        run.warn("Every document fell in a held-out split, so all of them were learned from instead.")
    tally = Tally.total(part.output.tally for part in parts)
    run.recorder.record_input_counts(tally.per_file)
    run.report_reading(tally, screened.corpus.files)
    funnels = Funnels()
    for unit, part in zip(units, parts, strict=True):
        own, domain = part.output.tally, unit.files[0].domain
        funnels.keep(part.output.kept or {domain: own.kept})
        funnels.drop(own, domain)
    run.funnel, run.languages = funnels.result(), kept_languages(screened)
    if not any(part.output.documents for part in parts):
        reasons = list_counts(tally.dropped) or "none was found"
        problem = f"No document is left to learn from ({reasons}). Check the inputs and the flags that drop them."
        raise tally.nothing_left(problem, screened.corpus.files)
    joined = run.step(JoinCounts([file for part in parts for file in part.artifact.files], screened.sources))
    if joined.output.pruned_words:
        run.warn(f"The corpus has too many distinct words to hold; the {joined.output.words:,} most frequent count.")
    return joined.artifact, tally


def make_child(run: RunContext, base: Base, sources: Mapping[str, Artifact], options: GrowthOptions) -> Done[Grown]:
    """Make the child, and warn if it has fewer new tokens than were asked for."""
    child = run.step(GrowTokenizer(base.artifact, sources, options))
    added = sum(child.output.added.values())
    if sources and added < options.add:
        reason = f"nothing else occurs {options.min_frequency:,} times or more"
        if added == base.parent.room(options):
            reason = f"the tokenizer has reached its ceiling of {base.parent.ceiling(options):,} ids"
        run.warn(f"Added {added:,} of the {options.add:,} tokens asked for: {reason}.")
    if details := child.output.tokenizer:
        run.record_agreement(child.artifact, details)
        if child.output.joined_marks and options.join_marks is None:
            run.warn(
                f"{base.ref} cuts words at combining marks, and the new text has many. The child's split pattern "
                "keeps marks with their letters; text without marks is split as before. --no-join-marks turns this off."
            )
        if details.agreement and details.agreement.hf_differs:
            run.warn("tokenizer.json cannot hold this SentencePiece model exactly. Load spm.model for the same ids.")
    return child


def held_out_texts(samples: Sequence[Sample]) -> Ragged:
    """Return each held-out text once: generations that grew from one corpus held out the same documents."""
    texts = (text.tobytes() for sample in samples for text in sample.held_out().ragged("text"))
    return Ragged.of_bytes(list(dict.fromkeys(texts)))


def publish_child(
    run: RunContext,
    base: Base,
    child: Done[Grown],
    name: str,
    new: Ragged,
    old: Ragged | None,
    *,
    replacing: bool = False,
) -> TokenizerResult:
    """Unless `replacing`, register the child only under a new name or on top of an ancestor. One of two racers wins."""
    growth = _measure(run, base, child, new, old)
    latest = run.registry.versions(kind="tokenizer", name=name, limit=1)
    line = {child.artifact.digest, *read_ancestors(run.store.folder(child.artifact))}
    kept = kept_tokenizer(run.registry, name)  # older than the latest if the gate refused that, which is then no bar
    moves_ids = bool(latest) and line.isdisjoint(each.digest for each in (*latest, kept) if each)
    if moves_ids and not replacing:
        if base.version and base.version.name == name:
            raise CheckError(
                f"This run grew {base.ref}, but the latest version is now {latest[0].ref}: another run got there "
                "first. Nothing was registered, since ids would get two meanings. Grow the latest, or give "
                "another --name."
            )
        raise InputError(
            f"The name is taken by {latest[0].ref}, whose ids mean something else: another run got there first. "
            "Nothing was registered. Grow that one, or give another --name."
        )
    assert child.output.tokenizer
    details, expected = replace(child.output.tokenizer, growth=growth), latest[0].number if latest else 0
    version = run.publish("tokenizer", name, child.artifact, details, reused=child.reused, expect_latest=expected)
    if moves_ids and kept:
        warn_of_moved_ids(run, kept, version.ref, child.artifact)
    return TokenizerResult(tokenizer=version, growth=growth)


def _measure(run: RunContext, base: Base, child: Done[Grown], new: Ragged, old: Ragged | None) -> Growth:
    """Without `old`, it is the text that the parent and its ancestors held out."""
    if old is None:
        old = held_out_texts(samples_behind(run, base.version) if base.version else [])
    before, after = (open_engine(run.store.folder(artifact)) for artifact in (base.artifact, child.artifact))
    new_text, old_text = (local_task(measure_change)(before, after, texts) for texts in (new, old))
    if new_text is None and any(child.output.added.values()):
        run.warn("No new text is held out here, so the gain on it is not measured. Give some with --new-text.")
    if old_text is None and base.version:
        run.warn(
            f"{base.ref} has no held-out text of its own here, so the effect on old text is not measured. Give some "
            "with --old-text."
        )
    return Growth(
        parent=base.ref,
        parent_digest=base.artifact.digest,
        added=child.output.added,
        joined_marks=child.output.joined_marks,
        new_text=new_text,
        old_text=old_text,
    )


def files_behind(run: RunContext, tokenizer: Version) -> set[str]:
    """Return the hashes of the files that a tokenizer and its ancestors learned from."""
    lineage = run.registry.lineage(tokenizer.ref)
    return learned_from(file for node in (lineage.node, *lineage.ancestors) for file in node.inputs)


def learned_from(files: Iterable[Input]) -> set[str]:
    """Return the hashes of those of a run's inputs that it did not just measure on."""
    return {file.sha256 for file in files if is_corpus(file) or file.domain == CONTRIBUTION_DOMAIN}


def grow_on_rerun(
    run: RunContext, latest: Version, screened: ScreenedCorpus, splits: SplitOptions, add: int
) -> TokenizerResult | None:
    """Grow a build's tokenizer if the corpus has a file that neither it nor an ancestor has read; else return None."""
    hashes = sorted({file.sha256 for file in screened.corpus.files})
    if files_behind(run, latest).issuperset(hashes):
        return None
    base, options, source = Base.of(run, latest), GrowthOptions(add=add), f"corpus-{fingerprint(hashes)[:12]}"
    if source in base.parent.history.sources:
        return None
    if base.parent.room(options) < 1:
        run.warn(f"{latest.ref} has reached its ceiling, and is kept. Raise it with `tokenmill grow --max-vocab-size`.")
        return None
    counts, _ = count_corpus(run, screened, base, splits)
    child = make_child(run, base, {source: counts}, options)
    if child.made is None:
        return None
    new = held_out_texts([Sample(run.store.folder(counts))])
    return publish_child(run, base, child, latest.name, new, None)
