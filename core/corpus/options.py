"""Which files make a corpus, and how their records are read."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field, field_validator

from tokenmill.corpus.fields import parse_filter
from tokenmill.options import Flag, Options, Strings

ChatFields = tuple[str, str] | None
"""The prompt and completion fields, when records are to be taken as conversations even if they have a text."""


class SourceOptions(Options):
    """Decides only which files and units there are. Their identities show that, so it is in no step's key."""

    input_format: str | None = None
    """Read files whose names have no known suffix in this format, such as jsonl or text."""

    ignore: Annotated[Strings, Flag(text=True)] = Field(default=[])
    """Leave out the files and folders that match this pattern, written as in .gitignore. May be repeated."""

    domains_from_folders: bool = False
    """Make a domain of each folder directly under the corpus."""

    expect_appends: bool = False
    """Group small files in the order of their names, so that a new one which comes last stores little but itself."""


class ReadOptions(Options):
    text_field: str | None = Field(default=None, min_length=1)
    """The field that holds the text. By default "text", or else "content". Write a nested field as meta.body."""

    id_field: str | None = Field(default=None, min_length=1)
    """The field that names a document. By default "id", where there is one."""

    domain_field: str | None = Field(default=None, min_length=1)
    """The field that gives a document's domain, in place of its file's folder."""

    group_field: str | None = Field(default=None, min_length=1)
    """Documents with the same value in this field share a split."""

    where: Annotated[Strings, Flag(text=True)] = Field(default=[])
    """Keep only records with FIELD=VALUE, FIELD>=VALUE or FIELD<=VALUE. May be repeated."""

    on_bad_record: Literal["fail", "skip"] = "fail"
    """Stop at a record that cannot be read, or count it, list it and go on."""

    @field_validator("where")
    @classmethod
    def _check_where(cls, where: list[str]) -> list[str]:
        parse_filter(where)
        return where

    @property
    def text_fields(self) -> tuple[str, ...]:
        """The fields in which to look for the text, best first."""
        return (self.text_field,) if self.text_field else ("text", "content")


@dataclass(frozen=True)
class Reading:
    """Under `--chat`, every step must see the same text for a conversation, since its hash decides its split."""

    options: ReadOptions
    chat_fields: ChatFields = None
