"""Settings of `reproduce`."""

from typing import Annotated

from pydantic import Field

from tokenmill.flows.settings.base import FlowSettings
from tokenmill.options import Flag


class ReproduceSettings(FlowSettings):
    ref: Annotated[str, Flag(positional=True)]
    """The version to make again."""

    corpus: Annotated[list[str], Flag(path=True, many=True)] = Field(default=[])
    """Where the inputs are now, if they have moved. Files are recognised by their content."""

    trust_filter: bool = False
    """Run the version's Python filter, although it came from another registry and has never run here."""
