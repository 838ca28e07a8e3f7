"""Settings for writing a D2 dataset."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from tokenmill.options import Count, Options, split_numbers


class DistillOptions(Options):
    prompt_tokens: int = Field(default=32, ge=1, lt=2**31)
    """For text: each document's first tokens are the prompt, and the rest is the generated part."""

    max_length: Count = Field(default=4096, ge=3, lt=2**31)
    """The most tokens in a sequence, or the teacher's context if less. Longer text is cut; longer chat is dropped."""

    window: int = Field(default=128, ge=1, lt=2**31)
    """W: the positions whose hidden states the draft model sees."""

    k: int = Field(default=5, ge=1, le=4096)
    """K: the tokens that the draft model predicts."""

    top_k: int = Field(default=20, ge=1, lt=2**31)
    """The candidates kept of each of the teacher's predictions."""

    tap_layers: Annotated[list[int] | None, BeforeValidator(split_numbers)] = Field(default=None, min_length=1)
    """The layers whose outputs are stored, counted from 0, as in 1,3,5. By default the last three."""

    noise_token: int | None = Field(default=None, ge=0)
    """The id that a draft model puts at positions it has yet to predict. By default the pad id, or else EOS."""

    shard_bytes: Count = Field(default=500_000_000, gt=0)
    """The most bytes in one shard. A longer sequence gets a shard of its own."""

    device: str = "cpu"
    """The torch device that runs the teacher, such as cuda or cuda:1."""

    batch_tokens: Count = Field(default=2048, ge=1)
    """The most tokens in one forward pass, padding included. A longer sequence runs alone."""
