"""The settings of `compare`, and of the gate in front of an alias."""

from typing import Literal, Self

from pydantic import Field, model_validator

from tokenmill.options import Count, Options

Metric = Literal["bytes_per_token", "bits_per_byte"]


class HeldOutOptions(Options):
    domain_bytes: Count = Field(default=4_000_000, gt=0)
    """The most text to measure on in each domain, in bytes."""


class GateOptions(Options):
    promote: str | None = None
    """Move this alias, such as prod, to the new version if it is verified and no domain compresses worse."""

    max_regression: float = Field(default=1.0, ge=0, le=100)
    """By what percentage a domain may be worse than with the alias's present tokenizer."""

    gate_metric: Metric = "bytes_per_token"
    """What the gate measures. bits_per_byte is the cost of held-out text under a bigram model of the ids."""

    @model_validator(mode="after")
    def _check_gate(self) -> Self:
        for name in ("max_regression", "gate_metric"):
            if self.promote is None and getattr(self, name) != GateOptions.model_fields[name].default:
                raise ValueError(f"--{name.replace('_', '-')} applies to a promotion; add --promote ALIAS")
        return self
