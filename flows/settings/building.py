"""Settings of `train`, `shard` and `build`."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from tokenmill.chat.options import ChatOptions
from tokenmill.cleaning.options import CleanOptions
from tokenmill.compare.options import GateOptions
from tokenmill.corpus.options import ReadOptions
from tokenmill.dataset.options import FramingOptions, ShardSizeOptions
from tokenmill.flows.settings.base import CorpusPaths, FlowSettings, Name
from tokenmill.options import Count, Flag
from tokenmill.sampling.options import SampleOptions
from tokenmill.splits import SplitOptions
from tokenmill.storage.refs import check_alias
from tokenmill.training.options import TrainOptions


class CorpusSettings(FlowSettings, CleanOptions, SplitOptions, ReadOptions):
    corpus: CorpusPaths
    """Folders, files, globs or URLs. NAME=PATH sets a domain."""

    name: Name
    """The name to register the result under."""


class TrainSettings(CorpusSettings, SampleOptions, TrainOptions, GateOptions):
    output_dir: Annotated[str | None, Flag(path=True)] = None
    """Also copy the tokenizer's files to this folder."""

    @model_validator(mode="after")
    def _check_promotion(self) -> Self:
        if self.promote is not None:
            check_alias(self.promote)
            if len(self.vocab_size) > 1:
                raise ValueError("--promote takes one --vocab-size. Choose among the sizes first")
        return self


class EncodeSettings(CorpusSettings, ChatOptions, ShardSizeOptions, FramingOptions):
    @model_validator(mode="after")
    def _check_framing(self) -> Self:
        if self.chat and (self.bos or not self.eos):
            raise ValueError("A conversation is exactly its template's ids. Leave out --bos and --no-eos with --chat")
        return self


class ShardSettings(EncodeSettings):
    tokenizer: str
    """The tokenizer's reference, such as web@3 or web@prod."""


class BuildSettings(TrainSettings, EncodeSettings):
    on_rerun: Literal["keep", "grow", "retrain"] = "retrain"
    """What to do when a tokenizer of this name exists. Retraining changes nearly every id, so schedules use keep."""

    grow_by: Count = Field(default=1000, gt=0)
    """The most tokens that --on-rerun grow adds."""

    @model_validator(mode="after")
    def _check_one_size(self) -> Self:
        if len(self.vocab_size) > 1:
            raise ValueError("build takes one --vocab-size. Use train for several, then shard with the best")
        return self
