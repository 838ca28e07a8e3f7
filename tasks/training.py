"""Training tokenizers on a sample: count each part, add the counts up, then train each size from that one table."""

from collections.abc import Sequence
from dataclasses import asdict

from tokenmill.options import Options
from tokenmill.sampling.sample import PASSAGES_PREFIX, Sample, read_passages
from tokenmill.storage.records import PART, Artifact, StepRecord, StoredFile
from tokenmill.storage.store.base import Store
from tokenmill.tasks.run import Run
from tokenmill.tasks.steps import Job, Output, artifact_of, run_job, run_jobs, step_task
from tokenmill.training.counts import WordCounts, add_counts
from tokenmill.training.finish import shaping_settings, write_tokenizer
from tokenmill.training.library import train_with_library
from tokenmill.training.native import train_native
from tokenmill.training.options import TrainOptions
from tokenmill.training.rules import WordRules

COUNTS_FILE = "counts.safetensors"


@step_task
def count_words(store: Store, part: StoredFile, rules: WordRules) -> Output:
    return put_counts(store, rules.count(read_passages(store.file(part))))


@step_task
def add_word_counts(store: Store, tables: Sequence[StoredFile]) -> Output:
    return put_counts(store, add_counts([WordCounts.load(store.file(table)) for table in tables]))


def put_counts(store: Store, counts: WordCounts) -> Output:
    with store.scratch() as folder:
        counts.save(folder / COUNTS_FILE)
        return Output(store.put(folder), counts.summary())


@step_task
def train_tokenizer(
    store: Store, sample: Artifact, table: StoredFile | None, options: TrainOptions, vocab_size: int, threads: int
) -> Output:
    """`table` holds the word counts for our own trainers; the sentencepiece library reads the passages itself."""
    passages = Sample(store.folder(sample))
    if table is None:
        model, warnings = train_with_library(map(read_passages, passages.parts), options, vocab_size)
        counting = {}
    else:
        counts = WordCounts.load(store.file(table))
        model, warnings = train_native(counts, options, vocab_size, threads)
        counting = counts.summary()
    if model.vocab_size < vocab_size:
        warnings.append(
            f"The sample is too small for --vocab-size {vocab_size}: it gave a vocabulary of {model.vocab_size:,}. "
            "Add text, or ask for that size."
        )
    with store.scratch() as folder:
        details = write_tokenizer(folder, model, passages, options, vocab_size, counting)
        return Output(store.put(folder), {**details, "warnings": warnings})


def train_tokenizers(run: Run, sample: StepRecord, settings: Options) -> list[StepRecord]:
    """Return a step for each vocabulary size, whose tokenizer the stock libraries have agreed with."""
    options, passages = TrainOptions.of(settings).resolved(), artifact_of(sample)
    counts = _count(run, passages, WordRules.of(options)) if options.trainer == "native" else None
    table = counts.file(COUNTS_FILE) if counts else None
    parents = [passages.digest, *([counts.digest] if counts else [])]
    shared = [parents, shaping_settings(options), options.model_max_length]
    threads = max(1, run.workers // len(options.vocab_size))
    jobs = [
        Job(f"train {size}", [shared, size], (passages, table, options, size, threads), parents=parents)
        for size in options.vocab_size
    ]
    packages = ("sentencepiece", "tokenizers")
    steps = run_jobs(run, train_tokenizer, jobs, kind="tokenizer", label="Training", packages=packages)
    for step in steps:
        run.recorder.record_check(artifact_of(step).digest, "agreement", True, step.details["agreement"])
        for warning in step.details["warnings"]:
            run.warn(warning)
    return steps


def _count(run: Run, sample: Artifact, rules: WordRules) -> Artifact:
    packages = ("safetensors", *(["sentencepiece"] if rules.normalized else []))
    jobs = [
        Job(
            f"count {part.name.partition('.')[0]}",
            [part.sha256, asdict(rules)],
            (part, rules),
            part.size,
            [sample.digest],
        )
        for part in sample.files
        if part.name.startswith(PASSAGES_PREFIX)
    ]
    parts = run_jobs(run, count_words, jobs, kind=PART, label="Counting words", packages=packages)
    tables = [artifact_of(part).file(COUNTS_FILE) for part in parts]
    job = Job("counts", [sample.digest, [table.sha256 for table in tables]], (tables,), parents=[sample.digest])
    step = run_job(run, add_word_counts, job, kind="counts", label="Adding the counts", packages=packages)
    if step.details["pruned_words"]:
        run.warn(
            f"The sample has too many distinct words to hold. Training uses the {step.details['words']:,} most "
            f"frequent, and leaves out {step.details['pruned_words']:,}."
        )
    return artifact_of(step)
