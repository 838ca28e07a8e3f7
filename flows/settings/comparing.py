"""Settings of `compare`."""

from typing import Annotated

from pydantic import Field

from tokenmill.compare.options import HeldOutOptions
from tokenmill.corpus.options import ReadOptions, SourceOptions
from tokenmill.flows.settings.base import FlowSettings
from tokenmill.options import Flag


class CompareSettings(FlowSettings, HeldOutOptions, ReadOptions, SourceOptions):
    tokenizers: Annotated[list[str], Flag(positional=True), Field(min_length=1)]
    """The tokenizers' references, such as web@prod and web@4."""

    on: Annotated[list[str], Flag(path=True, many=True), Field(min_length=1)]
    """The text to measure on: folders, files, globs or URLs. NAME=PATH sets a domain."""

    html: Annotated[str | None, Flag(path=True)] = None
    """Also write a page with charts and coloured passages to this file."""
