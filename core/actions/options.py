"""The settings for reading episodes and for training on them."""

from typing import Literal

from pydantic import Field, field_validator

from tokenmill.options import Count, Options, Sizes
from tokenmill.training.options import MAX_VOCAB_SIZE

DEFAULT_MERGES = 2048
MODEL_TYPE = "action-bpe"


class EpisodeOptions(Options):
    action_column: str | None = Field(default=None, min_length=1)
    """The Parquet column or .npz array that holds the actions. By default "action", or else "actions"."""

    episode_column: str | None = Field(default=None, min_length=1)
    """The column or array that says which episode a row belongs to. By default "episode_index", or else "episode"."""


class ActionTrainOptions(Options):
    bins: Sizes = Field(default=[256], min_length=1)
    """The number of bins in every dimension, or one number for each (256,256,2)."""

    binning: Literal["uniform", "quantile"] = "uniform"
    """For float actions: bins of equal width, or bins that hold equally many values."""

    vocab_size: Count | None = Field(default=None, ge=1, le=MAX_VOCAB_SIZE)
    """The number of ids: one for each bin, and the rest for merges. By default the bins and 2048 more."""

    max_token_cells: Count = Field(default=64, ge=1)
    """The most cells that one token may span."""

    backend: Literal["auto", "native", "python"] = "auto"
    """The compiled trainer (auto, native), or the plain reference. Both learn the same merges."""

    @field_validator("bins")
    @classmethod
    def _check_bins(cls, bins: list[int]) -> list[int]:
        if min(bins) < 1 or sum(bins) > MAX_VOCAB_SIZE:
            raise ValueError(f"give at least 1 for each dimension, and at most {MAX_VOCAB_SIZE:,} in all")
        return bins
