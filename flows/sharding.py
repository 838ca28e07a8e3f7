"""The `shard` flow."""

from collections.abc import Iterator, Sequence

from tokenmill.corpus.inputs import Unit
from tokenmill.corpus.options import SourceOptions
from tokenmill.corpus.tally import Tally
from tokenmill.dataset.text import TextEncoder
from tokenmill.flows.base import recorded_flow
from tokenmill.flows.context import RunContext, used_tokenizer
from tokenmill.flows.results import BuildResult, DatasetResult
from tokenmill.flows.settings.base import cut
from tokenmill.flows.settings.corpus import cut_corpus
from tokenmill.flows.settings.sharding import Sharding, ShardSettings, cut_sharding
from tokenmill.flows.stages.cleaning import ScreenedCorpus, screen_corpus
from tokenmill.flows.stages.datasets import make_dataset, shard_spec
from tokenmill.flows.stages.reading import scan_corpus
from tokenmill.storage.records import Artifact
from tokenmill.tasks.datasets import shards_of
from tokenmill.tasks.encoding import EncodeChat, EncodeText
from tokenmill.tokenizer.engine import open_engine

_SWELLING = 4  # such a file is most often compressed, and has about this many times its size in text


@recorded_flow("shard")
def shard(run: RunContext, settings: ShardSettings) -> BuildResult:
    """Encode a corpus into shards with a registered tokenizer, and verify them."""
    (reading, cleaning), sharding = cut_corpus(settings), cut_sharding(settings)
    tokenizer = run.use(settings.tokenizer, "tokenizer")
    corpus = scan_corpus(run, settings.corpus, cut(settings, SourceOptions), suggest_domains=not settings.domain_field)
    screened = screen_corpus(run, corpus, reading, cleaning, sharding.dataset.splits)
    return BuildResult.of(used_tokenizer(tokenizer), shard_corpus(run, screened, tokenizer.artifact, sharding))


def shard_corpus(run: RunContext, screened: ScreenedCorpus, tokenizer: Artifact, sharding: Sharding) -> DatasetResult:
    """Encode each unit, and make a dataset of the shards. The encoder first refuses a tokenizer that cannot serve."""
    units, reading, folder = screened.corpus.units, screened.reading, run.store.folder(tokenizer)
    if slow := open_engine(folder).slow_warning:
        run.warn(slow)
    if sharding.chat.chat:
        from tokenmill.chat.encoder import ChatEncoder  # here, so that a run on text does not pay for the import

        chat = ChatEncoder(folder, sharding.chat, reading.options)
        spec = shard_spec("chat", chat, tokenizer, sharding.dataset)
        parts = run.steps(EncodeChat(unit, reading, spec, sharding.chat) for unit in units)
        if screened.among and any(part.output.drops for part in parts):
            # The near copy of a conversation that was dropped here, as an overlong one is, must stay.
            screened = screened.among([[shard.file for shard in shards_of(part)] for part in parts])
        run.warn(*chat.warnings(Tally.total(part.output.tally for part in parts).repaired))
    else:
        text = TextEncoder(folder, sharding.framing)
        spec = shard_spec("text", text, tokenizer, sharding.dataset)
        parts = run.steps(
            EncodeText(unit, reading, spec, sharding.framing, text.library, threads)
            for unit, threads in zip(units, _threads(units, run.workers), strict=True)
        )
    return make_dataset(run, screened.corpus, parts, spec, sharding.dataset, screened)


def _threads(units: Sequence[Unit], workers: int) -> Iterator[int]:
    """Give a file that cannot be shared its part of the workers, so that they do not wait for it."""
    total = sum(unit.size for unit in units) or 1
    for unit in units:
        alone = unit.part is None and len(unit.files) == 1
        yield min(workers, _SWELLING * workers * unit.size // total) if alone else 1
