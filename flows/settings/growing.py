"""Settings of `grow`."""

import re
from typing import Annotated, Self

from pydantic import Field, field_validator, model_validator

from tokenmill.flows.settings.base import Name
from tokenmill.flows.settings.contributing import CountSettings
from tokenmill.flows.settings.training import OnRerun
from tokenmill.growth.options import BLANK, CONTRIBUTION_LIMIT, GrowthOptions, SourceName
from tokenmill.options import Flag
from tokenmill.proof.sources import ProvenanceOptions

MAX_CONTRIBUTIONS = 1000

_Files = Annotated[list[str], Flag(path=True, many=True)]


class GrowSettings(CountSettings, ProvenanceOptions, GrowthOptions):
    corpus: Annotated[list[str], Flag(positional=True, path=True)] = Field(default=[])
    """The new text: folders, files, globs or URLs."""

    source: SourceName | None = None
    """The name under which the corpus's tokens are recorded."""

    contributions: Annotated[list[str], Flag(name="from", path=True, many=True, limit=CONTRIBUTION_LIMIT)] = Field(
        default=[], max_length=MAX_CONTRIBUTIONS
    )
    """Files that `tokenmill contribute` wrote for this parent."""

    name: Name | None = None
    """The name to register the result under. By default the parent's."""

    again: bool = False
    """Accept a source that has contributed before."""

    on_rerun: OnRerun | None = None
    """What to do when a tokenizer of this --name exists: keep it, grow it if an input is new to it, or grow REF again
    (retrain), which changes the added ids. By default a result that would change its ids is refused."""

    expect: str | None = None
    """Fail, and register nothing, unless the result has this digest."""

    old_text: _Files = Field(default=[])
    """Text of the kind that the parent was made for, to measure on. By default the parent's own held-out text."""

    new_text: _Files = Field(default=[])
    """Text of the new kind, to measure on. By default the held-out documents of the corpus."""

    @field_validator("expect")
    @classmethod
    def _check_expect(cls, expect: str | None) -> str | None:
        if expect is None:
            return None
        if not (match := re.fullmatch(r"(?:sha256:)?([0-9a-f]{8,64})", expect.strip().lower())):
            raise ValueError("give a digest, or at least its first 8 hex digits")
        return f"sha256:{match[1]}"

    @model_validator(mode="after")
    def _check_sources(self) -> Self:
        if not (self.corpus or self.contributions or self.special_tokens):
            raise ValueError("There is nothing to grow from. Give a CORPUS, --from FILE... or --special-tokens")
        if self.corpus and not self.source:
            raise ValueError("--source is required with a corpus: the name under which its tokens are recorded")
        if self.source and not self.corpus:
            raise ValueError("--source names a corpus, and none is given. A contribution carries its own source's name")
        if self.ref == BLANK and not self.name:
            raise ValueError("--name is required with blank, which has no name to pass on")
        if self.on_rerun and not self.name:
            raise ValueError("--on-rerun needs the --name of the grown tokenizer")
        return self
