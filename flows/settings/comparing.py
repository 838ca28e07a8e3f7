"""Settings of `compare`."""

from typing import Annotated, Self

from pydantic import Field

from tokenmill.compare.options import HeldOutOptions
from tokenmill.corpus.options import ReadOptions, SourceOptions
from tokenmill.flows.settings.base import FlowSettings
from tokenmill.options import Flag
from tokenmill.tokenizer.formats.hub import download, is_hub_id

_KINDS = ("tokenizer", "dataset", "export", "model")


class CompareSettings(FlowSettings, HeldOutOptions, ReadOptions, SourceOptions):
    tokenizers: Annotated[list[str], Flag(positional=True), Field(min_length=1)]
    """The tokenizers' references, such as web@prod and web@4, or hub ids, written ORG/NAME or ORG/NAME@REVISION."""

    on: Annotated[list[str], Flag(path=True, many=True), Field(min_length=1)]
    """The text to measure on: folders, files, globs or URLs. NAME=PATH sets a domain."""

    html: Annotated[str | None, Flag(path=True)] = None
    """Also write a page with charts and coloured passages to this file."""

    def resolved(self) -> Self:
        """Pin each hub id to its commit, so that the record says what was measured."""
        sources = {text: source for text in self.tokenizers if (source := hub_source(text))}
        pinned = {text: f"{hub_id}@{download(hub_id, revision).name}" for text, (hub_id, revision) in sources.items()}
        return (
            super().resolved().model_copy(update={"tokenizers": [pinned.get(text, text) for text in self.tokenizers]})
        )


def hub_source(text: str) -> tuple[str, str | None] | None:
    """Return the hub id and revision of ORG/NAME[@REVISION]. A bare name, or KIND/NAME, is only ever sought here."""
    hub_id, _, revision = text.partition("@")
    owner, slash, _ = hub_id.partition("/")
    return (hub_id, revision or None) if slash and owner not in _KINDS and is_hub_id(hub_id) else None
