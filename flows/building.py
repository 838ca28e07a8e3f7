"""The `build` flow: the whole pipeline, from files to verified shards."""

from tokenmill.corpus.options import SourceOptions
from tokenmill.flows.base import recorded_flow
from tokenmill.flows.context import RunContext, used_tokenizer
from tokenmill.flows.results import BuildResult
from tokenmill.flows.settings.base import cut
from tokenmill.flows.settings.building import BuildSettings
from tokenmill.flows.settings.corpus import cut_corpus
from tokenmill.flows.settings.sharding import cut_sharding
from tokenmill.flows.settings.training import cut_training
from tokenmill.flows.sharding import shard, shard_corpus
from tokenmill.flows.stages.cleaning import screen_corpus
from tokenmill.flows.stages.gate import promote
from tokenmill.flows.stages.reading import scan_corpus
from tokenmill.flows.training import copy_out, train, train_tokenizers

__all__ = ["build", "shard", "train"]  # deployments made by 0.1.0 look for all three here


@recorded_flow("build")
def build(run: RunContext, settings: BuildSettings) -> BuildResult:
    """Sample a corpus, train a tokenizer, encode the corpus into shards, and verify them."""
    (reading, cleaning), training, sharding = cut_corpus(settings), cut_training(settings), cut_sharding(settings)

    corpus = scan_corpus(run, settings.corpus, cut(settings, SourceOptions), suggest_domains=not settings.domain_field)
    screened = screen_corpus(run, corpus, reading, cleaning)

    previous = None if settings.on_rerun == "retrain" else run.use_latest("tokenizer", settings.name)
    if previous is None:
        trained, tokenizer = train_tokenizers(run, screened, training)
    else:
        trained, tokenizer = used_tokenizer(previous), previous.artifact
        if settings.on_rerun == "grow":
            from tokenmill.flows.stages.growth import grow_on_rerun  # here, or every run would pay for the import

            grown = grow_on_rerun(run, previous, screened, training.splits, settings.grow_by)
            trained, tokenizer = grown or (trained, tokenizer)
        if training.output_dir:
            copy_out(run, tokenizer, training.output_dir)

    dataset = shard_corpus(run, screened, tokenizer, sharding)
    return promote(run, BuildResult.of(trained, dataset), screened, training.gate)
