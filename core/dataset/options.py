"""Settings for writing shards."""

from pydantic import Field

from tokenmill.options import Count, Options


class FramingOptions(Options):
    bos: bool = False
    """Start each text document with the BOS token."""

    eos: bool = True
    """End each text document with the EOS token."""


class ShardSizeOptions(Options):
    shard_tokens: Count = Field(default=32_000_000, gt=0, le=2**60)
    """The most tokens in one shard. A longer document gets a shard of its own."""
