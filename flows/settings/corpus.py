"""What the settings of `train`, `shard` and `build` have in common."""

from dataclasses import dataclass

from tokenmill.chat.options import ChatOptions
from tokenmill.cleaning.options import CleanOptions
from tokenmill.corpus.options import Reading, ReadOptions, SourceOptions
from tokenmill.flows.settings.base import CorpusPaths, FlowSettings, Name, cut
from tokenmill.proof.sources import ProvenanceOptions
from tokenmill.splits import SplitOptions


class CorpusSettings(FlowSettings, ProvenanceOptions, CleanOptions, SplitOptions, ReadOptions, SourceOptions):
    corpus: CorpusPaths
    """Folders, files, globs or URLs. NAME=PATH sets a domain."""

    name: Name
    """The name to register the result under."""


def cut_corpus(settings: CorpusSettings) -> tuple[Reading, CleanOptions]:
    fields = None
    if isinstance(settings, ChatOptions) and settings.chat:
        fields = settings.prompt_field, settings.completion_field
    return Reading(cut(settings, ReadOptions), fields), cut(settings, CleanOptions)


@dataclass(frozen=True)
class DatasetPlan:
    """The settings of a dataset of any kind."""

    name: str
    splits: SplitOptions
    shard_tokens: int
    dedup: bool
