"""Settings of `build`."""

from typing import Literal, Self

from pydantic import Field, model_validator

from tokenmill.flows.settings.sharding import EncodeSettings
from tokenmill.flows.settings.training import TrainSettings
from tokenmill.options import Count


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
