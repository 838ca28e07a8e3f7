"""The settings of growth."""

from typing import Annotated

from pydantic import AfterValidator, Field, field_validator

from tokenmill.io.files import SizeLimit
from tokenmill.options import Count, Flag, Options, Weights
from tokenmill.tokenizer.options import DEFAULT_CEILING

CONTRIBUTION_LIMIT = SizeLimit("contribution", 200_000_000)
BLANK = "blank"
MAX_ADDED = 5_000_000
MAX_SOURCE_CHARACTERS = 200


def check_source(name: str) -> str:
    if not (0 < len(name) <= MAX_SOURCE_CHARACTERS and name.isprintable() and name == name.strip()):
        raise ValueError(
            f"a source's name has 1 to {MAX_SOURCE_CHARACTERS} printable characters, and no space at an end"
        )
    return name


SourceName = Annotated[str, AfterValidator(check_source)]


class GrowthOptions(Options):
    add: Count = Field(default=1000, ge=0, le=MAX_ADDED)
    """The most tokens to learn."""

    min_frequency: Count = Field(default=2, ge=1, le=2**50)
    """Learn nothing that occurs less often than this."""

    max_vocab_size: Count | None = Field(default=None, ge=1, le=DEFAULT_CEILING)
    """The ceiling on the number of ids, which the result keeps. By default the parent's, or else 10,000,000."""

    special_tokens: Annotated[list[str], Flag(many=True, text=True, tokens=True)] = Field(
        default=[], max_length=100_000
    )
    """Control tokens to append after the learned ones. Text never encodes to them."""

    join_marks: bool | None = None
    """Let tokens span combining marks, if the parent cuts words at them (gpt2). By default, when the text has many."""

    weights: Weights = Field(default={})
    """Each source's weight, as in big=1,small=1; one that is left out has 1. By default each counts by its size."""

    @field_validator("weights")
    @classmethod
    def _check_weights(cls, weights: dict[str, float]) -> dict[str, float]:
        for name, weight in weights.items():
            if not 1e-9 <= weight <= 1e9:
                raise ValueError(f'the weight of "{name}" must lie between 1e-9 and 1e9; for none, leave its file out')
        return weights
