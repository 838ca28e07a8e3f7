"""Settings for reading a tokenizer from elsewhere."""

from pydantic import Field

from tokenmill.options import Counts, Options

DEFAULT_CEILING = 10_000_000
"""The most ids that a tokenizer may grow to, unless it sets its own limit."""


class ImportOptions(Options):
    bos_token: str | None = None
    """The token that starts a document, where the files name none or another."""

    eos_token: str | None = None
    """The token that ends a document, where the files name none or another."""

    pad_token: str | None = None
    """The padding token, where the files name none or another."""

    split_pattern: str | None = None
    """For a tiktoken rank file: gpt2, cl100k, llama3, o200k, or a regular expression."""

    special_tokens: Counts = Field(default_factory=dict)
    """For a tiktoken rank file: its special tokens and their ids, as in "<|endoftext|>=50256"."""

    @property
    def roles(self) -> dict[str, str]:
        given = {"bos_token": self.bos_token, "eos_token": self.eos_token, "pad_token": self.pad_token}
        return {role: name for role, name in given.items() if name is not None}
