"""The `train` flow."""

import shutil
from pathlib import Path

from tokenmill.corpus.options import SourceOptions
from tokenmill.flows.base import recorded_flow
from tokenmill.flows.context import RunContext
from tokenmill.flows.results import SampleSummary, TokenizerResult
from tokenmill.flows.settings.base import cut
from tokenmill.flows.settings.corpus import cut_corpus
from tokenmill.flows.settings.training import Training, TrainSettings, cut_training
from tokenmill.flows.stages.cleaning import ScreenedCorpus, screen_corpus
from tokenmill.flows.stages.gate import promote
from tokenmill.flows.stages.reading import scan_corpus
from tokenmill.flows.stages.sampling import sample_corpus
from tokenmill.io.files import atomic_file
from tokenmill.sampling.sample import PASSAGES_PREFIX
from tokenmill.storage.records import Artifact
from tokenmill.tasks.training import WORD_COUNTS_FILE, AddCounts, CountWords, TrainTokenizer
from tokenmill.tokenizer.ancestry import ANCESTORS_FILE
from tokenmill.training.rules import WordRules


@recorded_flow("train")
def train(run: RunContext, settings: TrainSettings) -> TokenizerResult:
    """Sample a corpus, and train a tokenizer on the sample."""
    (reading, cleaning), training = cut_corpus(settings), cut_training(settings)
    corpus = scan_corpus(run, settings.corpus, cut(settings, SourceOptions), suggest_domains=not settings.domain_field)
    screened = screen_corpus(run, corpus, reading, cleaning)
    trained, _ = train_tokenizers(run, screened, training)
    return promote(run, trained, screened, training.gate)


def train_tokenizers(run: RunContext, screened: ScreenedCorpus, training: Training) -> tuple[TokenizerResult, Artifact]:
    """Sample, count the words, and from that one table train and register each size. Also return the last."""
    sample, tally = sample_corpus(run, screened, training.splits, training.sampling, by_size=training.by_size)
    options, sizes = training.options, training.options.vocab_size
    counts = _count_words(run, sample.artifact, WordRules.of(options)) if options.trainer == "native" else None
    each_size = (options.model_copy(update={"vocab_size": [size], "deterministic": True}) for size in sizes)
    threads = max(1, run.workers // len(sizes))
    trained = run.steps(TrainTokenizer(sample.artifact, counts, each, threads) for each in each_size)
    versions = []
    for size, done in zip(sizes, trained, strict=True):
        name = training.name if len(sizes) == 1 else f"{training.name}-{size}"
        run.record_agreement(done.artifact, done.output)
        versions.append(run.publish("tokenizer", name, done.artifact, done.output, reused=done.reused))
        if training.output_dir:
            copy_out(run, done.artifact, training.output_dir / (name if len(sizes) > 1 else ""))
    return TokenizerResult(
        sample=SampleSummary(digest=sample.artifact.digest, domains=sample.output.domains, reused=sample.reused),
        tokenizer=versions[-1],
        sizes=versions if len(versions) > 1 else None,
        dropped=tally.dropped,
        repaired=tally.repaired,
    ), trained[-1].artifact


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


def copy_out(run: RunContext, tokenizer: Artifact, folder: Path) -> None:
    for file in tokenizer.files:
        with atomic_file(folder / file.name) as temporary:
            shutil.copyfile(run.store.file(file), temporary)
    for name in ("spm.model", ANCESTORS_FILE):
        if (folder / name).exists() and all(file.name != name for file in tokenizer.files):
            run.warn(f"{folder / name} belongs to another tokenizer. Remove it before you use that folder.")
