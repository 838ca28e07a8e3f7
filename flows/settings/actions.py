"""Settings of `actions train` and `actions shard`."""

from typing import Literal

from tokenmill.actions.options import ActionTrainOptions, EpisodeOptions
from tokenmill.dataset.options import ShardSizeOptions
from tokenmill.flows.settings.base import CorpusPaths, FlowSettings, Name
from tokenmill.proof.sources import ProvenanceOptions
from tokenmill.splits import SplitOptions


class EpisodeSettings(FlowSettings, ProvenanceOptions, EpisodeOptions):
    episodes: CorpusPaths
    """.npy, .npz or Parquet files, or folders, globs or URLs of them. NAME=PATH sets a domain."""

    name: Name
    """The name to register the result under."""


class ActionTrainSettings(EpisodeSettings, ActionTrainOptions):
    on_rerun: Literal["keep", "retrain"] = "retrain"
    """What to do when a tokenizer of this name exists. Retraining changes nearly every id."""


class ActionShardSettings(EpisodeSettings, SplitOptions, ShardSizeOptions):
    tokenizer: str
    """The action tokenizer's reference, such as arm@2."""

    dedup: bool = False
    """Keep only the first of equal episodes."""
