"""Settings of `shard`."""

from dataclasses import dataclass
from typing import Self

from pydantic import model_validator

from tokenmill.chat.options import ChatOptions
from tokenmill.dataset.options import FramingOptions, ShardSizeOptions
from tokenmill.flows.settings.base import cut
from tokenmill.flows.settings.corpus import CorpusSettings, DatasetPlan
from tokenmill.splits import SplitOptions


class EncodeSettings(CorpusSettings, ChatOptions, ShardSizeOptions, FramingOptions):
    @model_validator(mode="after")
    def _check_framing(self) -> Self:
        if self.chat and (self.bos or not self.eos):
            raise ValueError("A conversation is exactly its template's ids. Leave out --bos and --no-eos with --chat")
        if self.chat and self.policy().rules():
            raise ValueError(
                "--filter, --rule, --min-chars, --max-chars and --language judge plain text, and would count a "
                "conversation's roles and tools as text. With --chat, choose records by --where or --python-filter"
            )
        return self


class ShardSettings(EncodeSettings):
    tokenizer: str
    """The tokenizer's reference, such as web@3 or web@prod."""


@dataclass(frozen=True)
class Sharding:
    dataset: DatasetPlan
    framing: FramingOptions
    chat: ChatOptions


def cut_sharding(settings: EncodeSettings) -> Sharding:
    dataset = DatasetPlan(settings.name, cut(settings, SplitOptions), settings.shard_tokens, settings.dedup)
    return Sharding(dataset, cut(settings, FramingOptions), cut(settings, ChatOptions))
