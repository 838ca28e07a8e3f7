"""Growing a tokenizer: the parent, the step that makes the child, its report, and its place under a name."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tokenmill.arrays.ragged import Ragged
from tokenmill.corpus.options import ReadOptions
from tokenmill.errors import CheckError, InputError
from tokenmill.growth.counted import COUNTS_FILE, HELD_OUT_BYTES
from tokenmill.growth.grow import Parent, grow_child
from tokenmill.growth.options import BLANK, GrowthOptions
from tokenmill.growth.report import checked_texts, measure_change
from tokenmill.sampling.sample import Sample
from tokenmill.storage.records import Artifact, StepRecord, Version
from tokenmill.storage.store.base import Store
from tokenmill.tasks.comparing import choose_text, samples_behind
from tokenmill.tasks.reading import scan_corpus
from tokenmill.tasks.run import Run
from tokenmill.tasks.steps import Job, Output, artifact_of, local_task, run_job, step_task
from tokenmill.tokenizer.agreement import check_agreement
from tokenmill.tokenizer.ancestry import read_ancestors
from tokenmill.tokenizer.engine import open_engine
from tokenmill.tokenizer.formats.neuro import blank_model
from tokenmill.tokenizer.formats.save import save_tokenizer
from tokenmill.tokenizer.history import growth_details
from tokenmill.training.counts import WordCounts

_PACKAGES = ("sentencepiece", "tokenizers")


@dataclass(frozen=True)
class Start:
    """What a run grows from. The blank tokenizer has no version."""

    parent: Parent
    artifact: Artifact
    version: Version | None

    @classmethod
    def of(cls, run: Run, version: Version) -> "Start":
        return cls(Parent.read(run.store.folder(version.artifact), version.digest), version.artifact, version)

    @property
    def ref(self) -> str:
        return self.version.ref if self.version else BLANK


@step_task
def make_blank(store: Store) -> Output:
    with store.scratch() as folder:
        save_tokenizer(blank_model(), folder)
        return Output(store.put(folder))


@step_task
def grow_tokenizer(store: Store, start: Artifact, sources: Mapping[str, Artifact], options: GrowthOptions) -> Output:
    """With no token to add, there is no artifact."""
    parent = Parent.read(store.folder(start), start.digest)
    tables = {name: WordCounts.load(store.file(counts.file(COUNTS_FILE))) for name, counts in sources.items()}
    child = grow_child(parent, tables, options)
    if child.model.vocab_size == parent.model.vocab_size:
        return Output(None, {"added": dict(child.added)})
    with store.scratch() as folder:
        child.save(parent, folder)
        agreement = check_agreement(folder, checked_texts(child.tokens, tables.values()))
        engine = open_engine(folder)
        tokenizer = {key: getattr(engine, key) for key in ("vocab_size", "model_type", "lossless", "encoder")}
        tokenizer |= {"agreement": agreement, **growth_details(folder, engine.model)}
        joined = getattr(child.model, "split", None) != getattr(parent.model, "split", None)
        return Output(store.put(folder), {"added": dict(child.added), "joined_marks": joined, "tokenizer": tokenizer})


measure_growth = local_task(measure_change)


def open_start(run: Run, ref: str) -> Start:
    if ref != BLANK:
        return Start.of(run, run.use(ref, "tokenizer"))
    blank = artifact_of(
        run_job(run, make_blank, Job(BLANK, []), kind="tokenizer", label="Starting", packages=_PACKAGES)
    )
    return Start(Parent.read(run.store.folder(blank), blank.digest), blank, None)


def grow_step(run: Run, start: Start, sources: Mapping[str, Artifact], options: GrowthOptions) -> StepRecord:
    """Make the child, and warn if it has fewer new tokens than were asked for."""
    digests = {name: sources[name].digest for name in sorted(sources)}
    parents = list(dict.fromkeys([start.artifact.digest, *digests.values()]))
    identity = [start.artifact.digest, digests, options.model_dump()]
    job = Job("grow", identity, (start.artifact, sources, options), parents=parents)
    step = run_job(run, grow_tokenizer, job, kind="tokenizer", label="Growing", packages=_PACKAGES)
    added = sum(step.details["added"].values())
    if sources and added < options.add:
        reason = f"nothing else occurs {options.min_frequency:,} times or more"
        if added == start.parent.room(options):
            reason = f"the tokenizer has reached its ceiling of {start.parent.ceiling(options):,} ids"
        run.warn(f"Added {added:,} of the {options.add:,} tokens asked for: {reason}.")
    if step.artifact:
        agreement = step.details["tokenizer"]["agreement"]
        run.recorder.record_check(step.artifact.digest, "agreement", True, agreement)
        if step.details["joined_marks"] and options.join_marks is None:
            run.warn(
                f"{start.ref} cuts words at combining marks, and the new text has many. The child's split pattern "
                "keeps marks with their letters; text without marks is split as before. --no-join-marks turns this off."
            )
        if "hf_differs" in agreement:
            run.warn("tokenizer.json cannot hold this SentencePiece model exactly. Load spm.model for the same ids.")
    return step


def read_texts(run: Run, locations: Sequence[str], domain: str, reading: ReadOptions) -> Ragged:
    """Return a bounded choice of the documents in some files, to measure on."""
    corpus = scan_corpus(run, locations, domain=domain)
    documents, tally = choose_text(corpus, [], reading, 4 * HELD_OUT_BYTES, run.workers)
    for warning in tally.warnings(corpus.files):
        run.warn(warning)
    return documents.ragged("text")


def held_out_texts(samples: Sequence[Sample]) -> Ragged:
    """Return each held-out text once: generations that grew from one corpus held out the same documents."""
    texts = (text.tobytes() for sample in samples for text in sample.held_out().ragged("text"))
    return Ragged.of_bytes(list(dict.fromkeys(texts)))


def report_growth(run: Run, start: Start, step: StepRecord, new: Ragged, old: Ragged | None) -> dict[str, Any]:
    """Return the command's "growth". Without `old`, it is the text that the parent and its ancestors held out."""
    if old is None:
        old = held_out_texts(samples_behind(run, start.version) if start.version else [])
    parent, child = (open_engine(run.store.folder(artifact)) for artifact in (start.artifact, artifact_of(step)))
    new_text, old_text = (measure_growth(parent, child, texts) for texts in (new, old))
    if new_text is None and any(step.details["added"].values()):
        run.warn("No new text is held out here, so the gain on it is not measured. Give some with --new-text.")
    if old_text is None and start.version:
        run.warn(
            f"{start.ref} has no held-out text of its own here, so the effect on old text is not measured. Give some "
            "with --old-text."
        )
    origin = {"parent": start.ref, "parent_digest": start.artifact.digest}
    return {
        **origin,
        **{key: step.details[key] for key in ("added", "joined_marks")},
        "new_text": new_text,
        "old_text": old_text,
    }


def publish_child(run: Run, start: Start, step: StepRecord, name: str, growth: Mapping[str, Any]) -> dict[str, Any]:
    """Register the child only on top of an ancestor, or under a new name. The registry settles a race."""
    child = artifact_of(step)
    latest = run.registry.versions(kind="tokenizer", name=name, limit=1)
    if latest and latest[0].digest not in (child.digest, *read_ancestors(run.store.folder(child))):
        if start.version and start.version.name == name:
            raise CheckError(
                f"This run grew {start.ref}, but the latest version is now {latest[0].ref}: another run got there "
                "first. Nothing was registered, since ids would get two meanings. Grow the latest, or give "
                "another --name."
            )
        raise InputError(
            f"The name is taken by {latest[0].ref}, whose ids mean something else: another run got there first. "
            "Nothing was registered. Grow that one, or give another --name."
        )
    details = {**step.details["tokenizer"], "growth": dict(growth)}
    expected = latest[0].number if latest else 0
    return run.publish("tokenizer", name, child, details=details, reused=step.reused, expect_latest=expected)
