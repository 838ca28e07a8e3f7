"""The settings of `compare`, and of the gate in front of an alias."""

from typing import Self

from pydantic import Field, model_validator

from tokenmill.options import Count, Options


class HeldOutOptions(Options):
    domain_bytes: Count = Field(default=4_000_000, gt=0)
    """The most text to measure on in each domain, in bytes."""


class GateOptions(Options):
    promote: str | None = None
    """Move this alias, such as prod, to the new version if it is verified and no domain compresses worse."""

    max_regression: float = Field(default=1.0, ge=0, le=100)
    """By what percentage a domain's bytes per token may fall below the alias's present tokenizer's."""

    @model_validator(mode="after")
    def _check_gate(self) -> Self:
        if self.promote is None and self.max_regression != GateOptions.model_fields["max_regression"].default:
            raise ValueError("--max-regression applies to a promotion; add --promote ALIAS")
        return self
