"""The settings that leave documents out."""

from typing import Annotated

from pydantic import Field

from tokenmill.options import Flag, Options, Strings


class CleanOptions(Options):
    dedup: bool = False
    """Keep one copy of each exact duplicate."""

    exclude: Annotated[str | None, Flag(path=True)] = None
    """A file with the SHA-256 of one document's text on each line. Those documents are left out."""

    decontaminate: Annotated[Strings, Flag(path=True, many=True)] = Field(default=[])
    """Benchmark files. Documents that share a run of words with their texts are left out."""

    decontaminate_words: int = Field(default=13, ge=1, le=100)
    """The length of that run."""

    decontaminate_min_words: int = Field(default=5, ge=1, le=100)
    """A benchmark text that is shorter than the run matches whole, if it has at least this many words."""

    decontaminate_fields: Strings = Field(default=[])
    """The benchmark's fields to match. By default every text in a record."""
