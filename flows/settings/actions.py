"""Settings of `actions train` and `actions shard`."""

from tokenmill.actions.options import ActionTrainOptions, EpisodeOptions
from tokenmill.dataset.options import ShardSizeOptions
from tokenmill.flows.settings.base import CorpusPaths, FlowSettings, Name
from tokenmill.splits import SplitOptions


class EpisodeSettings(FlowSettings, EpisodeOptions):
    episodes: CorpusPaths
    """.npy, .npz or Parquet files, or folders, globs or URLs of them. NAME=PATH sets a domain."""

    name: Name
    """The name to register the result under."""


class ActionTrainSettings(EpisodeSettings, ActionTrainOptions):
    pass


class ActionShardSettings(EpisodeSettings, SplitOptions, ShardSizeOptions):
    tokenizer: str
    """The action tokenizer's reference, such as arm@2."""

    dedup: bool = False
    """Keep only the first of equal episodes."""
