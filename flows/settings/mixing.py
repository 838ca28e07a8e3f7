"""Settings of `mix`."""

import math
import re
from typing import Annotated

from pydantic import Field, field_validator

from tokenmill.dataset.options import ShardSizeOptions
from tokenmill.flows.settings.base import FlowSettings, Name
from tokenmill.options import Count, Flag, Strings, parse_pairs


class MixSettings(FlowSettings, ShardSizeOptions):
    sources: Annotated[list[str], Flag(positional=True)] = Field(min_length=1)
    """Each dataset with its share of the tokens, as in web=0.6 code@2=0.4. The shares are normalised."""

    name: Name
    """The name to register the result under."""

    tokens: Count = Field(gt=0)
    """The size of the train split, such as 100M."""

    dataset: Annotated[str | None, Flag(name="from")] = None
    """Mix the domains of this one dataset: the sources are then domain names."""

    after: Strings = Field(default=[])
    """An earlier mix, or any dataset: none of its documents is drawn again. May be repeated."""

    dedup: bool = False
    """Draw each text only once, even if several sources hold it."""

    max_epochs: float = Field(default=1, gt=0, le=1000)
    """How many times a source may be gone through, if it is too small for its share."""

    seed: int = 0
    """Decides which documents are drawn."""

    @field_validator("sources", mode="before")
    @classmethod
    def _read_table(cls, sources: object) -> object:
        """A file may give the shares as a table, as it does splits and weights."""
        if isinstance(sources, dict):
            return [name.replace(",", "\\,") + f"={share}" for name, share in sources.items()]
        return sources

    @field_validator("sources")
    @classmethod
    def _check_sources(cls, sources: list[str]) -> list[str]:
        _parse_shares(sources)
        return sources

    @property
    def shares(self) -> dict[str, float]:
        """Each source's share of 1, by name, so that the order of the arguments does not matter."""
        weights = _parse_shares(self.sources)
        return {name: weights[name] / math.fsum(weights.values()) for name in sorted(weights)}


def _parse_shares(sources: list[str]) -> dict[str, float]:
    """One item, as in a form, may hold several."""
    weights = {}
    for name, text in parse_pairs(re.sub(r"(=[\d.]+) +", r"\1,", ",".join(sources))).items():
        try:
            weights[name] = float(text)
        except ValueError:
            weights[name] = math.nan
        if not 0 < weights[name] < 1e18:
            raise ValueError(f'the share of "{name}" is "{text}"; give a number above 0, or leave that source out')
    if not weights:
        raise ValueError("give at least one NAME=SHARE")
    return weights
