"""The `train` flow."""

from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path

from tokenmill.corpus.options import SourceOptions
from tokenmill.flows.base import recorded_flow
from tokenmill.flows.context import RunContext, used_tokenizer
from tokenmill.flows.results import SampleSummary, TokenizerResult
from tokenmill.flows.settings.base import cut
from tokenmill.flows.settings.corpus import cut_corpus
from tokenmill.flows.settings.training import Training, TrainSettings, cut_training
from tokenmill.flows.stages.cleaning import ScreenedCorpus, screen_corpus
from tokenmill.flows.stages.gate import promote
from tokenmill.flows.stages.reading import scan_corpus
from tokenmill.flows.stages.reruns import kept_tokenizer, use_kept, warn_of_moved_ids
from tokenmill.flows.stages.sampling import sample_corpus
from tokenmill.sampling.sample import PASSAGES_PREFIX
from tokenmill.storage.records import Artifact, Version
from tokenmill.storage.store.delivery import check_destination, deliver
from tokenmill.tasks.training import WORD_COUNTS_FILE, AddCounts, CountWords, TrainTokenizer
from tokenmill.tokenizer.formats.names import ANCESTORS_FILE, SPM_FILE
from tokenmill.training.options import TrainOptions
from tokenmill.training.rules import WordRules

_OUTPUT_FLAG = "--output-dir"


@recorded_flow("train")
def train(run: RunContext, settings: TrainSettings) -> TokenizerResult:
    """Sample a corpus, and train a tokenizer on the sample."""
    (reading, cleaning), training = cut_corpus(settings), cut_training(settings)
    check_output_dir(training)
    corpus = scan_corpus(run, settings.corpus, cut(settings, SourceOptions), suggest_domains=not settings.domain_field)
    screened = cache(lambda: screen_corpus(run, corpus, reading, cleaning, training.splits))  # not if it only keeps
    trained, _ = obtain_tokenizers(run, screened, training)
    return promote(run, trained, screened, training.gate)


def obtain_tokenizers(
    run: RunContext, screened: Callable[[], ScreenedCorpus], training: Training
) -> tuple[TokenizerResult, Artifact]:
    """Keep, grow or train a tokenizer of each size, as `on_rerun` says. Also return the last."""
    kept = {}
    for size, name in training.names.items() if training.on_rerun != "retrain" else ():
        if version := use_kept(run, name, _of_size(training, size), training.asked):
            kept[size] = version
    if len(kept) < len(training.names):
        result = _train(run, screened(), training, kept)
    else:
        versions = [used_tokenizer(version).tokenizer for version in kept.values()]
        result = TokenizerResult(tokenizer=versions[-1], sizes=versions if len(versions) > 1 else None)
    if kept and training.on_rerun == "grow":
        from tokenmill.flows.stages.growth import grow_on_rerun  # here, or every run would pay for the import

        (parent,) = kept.values()
        result = grow_on_rerun(run, parent, screened(), training.splits, training.grow_by) or result
    obtained = [run.registry.get(each.ref) for each in result.sizes or [result.tokenizer]]
    if training.output_dir:
        for version in obtained:
            _copy_out(run, version.artifact, training.output_dir / (version.name if result.sizes else ""))
    return result, obtained[-1].artifact


def _of_size(training: Training, size: int) -> TrainOptions:
    return training.options.model_copy(update={"vocab_size": [size], "deterministic": True})


def _train(
    run: RunContext, screened: ScreenedCorpus, training: Training, kept: Mapping[int, Version]
) -> TokenizerResult:
    """Sample, count the words, and from that one table train and register each size that is not kept."""
    sample, tally = sample_corpus(run, screened, training.splits, training.sampling, by_size=training.by_size)
    options, sizes = training.options, [size for size in training.names if size not in kept]
    counts = _count_words(run, sample.artifact, WordRules.of(options)) if options.trainer == "native" else None
    threads = max(1, run.workers // len(sizes))
    trained = run.steps(TrainTokenizer(sample.artifact, counts, _of_size(training, size), threads) for size in sizes)
    by_size = {size: used_tokenizer(version).tokenizer for size, version in kept.items()}
    for size, done in zip(sizes, trained, strict=True):
        name, previous = training.names[size], kept_tokenizer(run.registry, training.names[size])
        run.record_agreement(done.artifact, done.output)
        by_size[size] = run.publish("tokenizer", name, done.artifact, done.output, reused=done.reused)
        if previous and by_size[size].new_version:
            warn_of_moved_ids(run, previous, by_size[size].ref, done.artifact)
    versions = [by_size[size] for size in training.names]
    return TokenizerResult(
        sample=SampleSummary(digest=sample.artifact.digest, domains=sample.output.domains, reused=sample.reused),
        tokenizer=versions[-1],
        sizes=versions if len(versions) > 1 else None,
        dropped=tally.dropped,
        repaired=tally.repaired,
    )


def _count_words(run: RunContext, sample: Artifact, rules: WordRules) -> Artifact:
    passages = (file for file in sample.files if file.name.startswith(PASSAGES_PREFIX))
    parts = run.steps(CountWords(file, rules, sample.digest) for file in passages)
    counts = run.step(AddCounts(sample.digest, [part.artifact.file(WORD_COUNTS_FILE) for part in parts]))
    if counts.output.pruned_words:
        run.warn(
            f"The sample has too many distinct words to hold. Training uses the {counts.output.words:,} most "
            f"frequent, and leaves out {counts.output.pruned_words:,}."
        )
    return counts.artifact


def check_output_dir(training: Training) -> None:
    if training.output_dir:
        check_destination(training.output_dir, _OUTPUT_FLAG)


def _copy_out(run: RunContext, tokenizer: Artifact, folder: Path) -> None:
    deliver(run.store, tokenizer, folder, _OUTPUT_FLAG)
    for name in (SPM_FILE, ANCESTORS_FILE):
        if (folder / name).exists() and all(file.name != name for file in tokenizer.files):
            run.warn(f"{folder / name} belongs to another tokenizer. Remove it before you use that folder.")
