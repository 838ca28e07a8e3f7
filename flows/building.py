"""The `build` flow: the whole pipeline, from files to verified shards."""

from tokenmill.corpus.options import SourceOptions
from tokenmill.flows.base import recorded_flow
from tokenmill.flows.context import RunContext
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
from tokenmill.flows.training import check_output_dir, obtain_tokenizers, train

__all__ = ["build", "shard", "train"]  # deployments made by 0.1.0 look for all three here


@recorded_flow("build")
def build(run: RunContext, settings: BuildSettings) -> BuildResult:
    """Sample a corpus, train a tokenizer, encode the corpus into shards, and verify them."""
    (reading, cleaning), training, sharding = cut_corpus(settings), cut_training(settings), cut_sharding(settings)
    check_output_dir(training)

    corpus = scan_corpus(run, settings.corpus, cut(settings, SourceOptions), suggest_domains=not settings.domain_field)
    screened = screen_corpus(run, corpus, reading, cleaning, training.splits)
    trained, tokenizer = obtain_tokenizers(run, lambda: screened, training)
    dataset = shard_corpus(run, screened, tokenizer, sharding)
    return promote(run, BuildResult.of(trained, dataset), lambda: screened, training.gate)
