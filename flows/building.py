"""The main flows: `train`, `shard`, and `build`, which is one after the other."""

import shutil
from pathlib import Path

from tokenmill.corpus.inputs import Corpus
from tokenmill.flows.base import Result, recorded_flow
from tokenmill.flows.settings.building import BuildSettings, EncodeSettings, ShardSettings, TrainSettings
from tokenmill.io.files import atomic_file
from tokenmill.storage.records import Artifact
from tokenmill.tasks.cleaning import Dropping, screen_corpus
from tokenmill.tasks.gate import promote
from tokenmill.tasks.reading import scan_corpus
from tokenmill.tasks.run import Run, used_tokenizer
from tokenmill.tasks.sampling import sample_corpus
from tokenmill.tasks.sharding import shard_units
from tokenmill.tasks.steps import artifact_of
from tokenmill.tasks.training import train_tokenizers
from tokenmill.tokenizer.ancestry import ANCESTORS_FILE


@recorded_flow("train")
def train(run: Run, settings: TrainSettings) -> Result:
    """Sample a corpus, and train a tokenizer on the sample."""
    corpus = scan_corpus(run, settings.corpus)
    trained, _ = _train(run, corpus, settings, screen_corpus(run, corpus, settings))
    return promote(run, trained, corpus, settings)


@recorded_flow("shard")
def shard(run: Run, settings: ShardSettings) -> Result:
    """Encode a corpus into shards with a registered tokenizer, and verify them."""
    tokenizer = run.use(settings.tokenizer, "tokenizer")
    corpus = scan_corpus(run, settings.corpus)
    dropping = screen_corpus(run, corpus, settings)
    return used_tokenizer(tokenizer) | _shard(run, corpus, tokenizer.artifact, settings, dropping)


@recorded_flow("build")
def build(run: Run, settings: BuildSettings) -> Result:
    """Sample a corpus, train a tokenizer, encode the corpus into shards, and verify them."""
    corpus = scan_corpus(run, settings.corpus)
    dropping = screen_corpus(run, corpus, settings)
    previous = None if settings.on_rerun == "retrain" else run.use_latest("tokenizer", settings.name)
    if previous is None:
        trained, tokenizer = _train(run, corpus, settings, dropping)
    elif settings.on_rerun == "grow":
        from tokenmill.flows.growing import grow_on_rerun  # only here, since every other run would pay for the import

        grown = grow_on_rerun(run, previous, corpus, settings, dropping)
        trained, tokenizer = grown or (used_tokenizer(previous), previous.artifact)
    else:
        trained, tokenizer = used_tokenizer(previous), previous.artifact
    if previous and settings.output_dir:
        _copy_out(run, tokenizer, Path(settings.output_dir))
    return promote(run, trained | _shard(run, corpus, tokenizer, settings, dropping), corpus, settings)


def _train(run: Run, corpus: Corpus, settings: TrainSettings, dropping: Dropping) -> tuple[Result, Artifact]:
    """Register a tokenizer of each size. The last is the result's "tokenizer"."""
    sample = sample_corpus(run, corpus, settings, dropping)
    steps = train_tokenizers(run, sample, settings)
    versions = []
    for size, step in zip(settings.vocab_size, steps, strict=True):
        name = settings.name if len(steps) == 1 else f"{settings.name}-{size}"
        details = {key: value for key, value in step.details.items() if key != "warnings"}
        versions.append(run.publish("tokenizer", name, artifact_of(step), details=details, reused=step.reused))
        if settings.output_dir:
            _copy_out(run, artifact_of(step), Path(settings.output_dir, name if len(steps) > 1 else ""))
    result = {
        "sample": {"digest": artifact_of(sample).digest, "domains": sample.details["domains"], "reused": sample.reused},
        "tokenizer": versions[-1],
        "dropped": sample.details["dropped"],
        "repaired": sample.details["repaired"],
    }
    return result | ({"sizes": versions} if len(versions) > 1 else {}), artifact_of(steps[-1])


def _copy_out(run: Run, tokenizer: Artifact, folder: Path) -> None:
    for file in tokenizer.files:
        with atomic_file(folder / file.name) as temporary:
            shutil.copyfile(run.store.file(file), temporary)
    for name in ("spm.model", ANCESTORS_FILE):
        if (folder / name).exists() and all(file.name != name for file in tokenizer.files):
            run.warn(f"{folder / name} belongs to another tokenizer. Remove it before you use that folder.")


def _shard(run: Run, corpus: Corpus, tokenizer: Artifact, settings: EncodeSettings, dropping: Dropping) -> Result:
    result, tally = shard_units(
        run,
        corpus.units,
        tokenizer,
        settings,
        kind="chat" if settings.chat else "text",
        name=settings.name,
        dropping=dropping,
        dedup=settings.dedup,
        grouped=settings.group_field is not None,
    )
    for warning in tally.warnings(corpus.files):
        run.warn(warning)
    return result
