"""Settings of `build`."""

from typing import Self

from pydantic import model_validator

from tokenmill.flows.settings.sharding import EncodeSettings
from tokenmill.flows.settings.training import TrainSettings


class BuildSettings(TrainSettings, EncodeSettings):
    @model_validator(mode="after")
    def _check_one_size(self) -> Self:
        if len(self.vocab_size) > 1:
            raise ValueError("build takes one --vocab-size. Use train for several, then shard with the best")
        return self
