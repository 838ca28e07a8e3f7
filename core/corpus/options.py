"""Which files make a corpus, and how their records are read."""

import codecs
import re
from dataclasses import dataclass, field
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from tokenmill.commas import SETTING
from tokenmill.corpus.inputs import TextForm
from tokenmill.corpus.where import Filter
from tokenmill.options import Flag, Options, Strings

InputFormat = Literal["jsonl", "json", "parquet", "arrow", "wet", "csv", "tsv", "text"]
"""The keys of `readers.FORMATS`, as a test checks. Importing the readers here would slow down every command."""

ChatFields = tuple[str, str] | None
"""The prompt and completion fields, when records are to be taken as conversations even if they have a text."""

_ESCAPE = re.compile(r"\\([\\nrtf0]|x[0-7][0-9a-fA-F])")


class SourceOptions(Options):
    """Decides only which files and units there are. Their identities show that, so it is in no step's key."""

    input_format: InputFormat | None = None
    """The format of the files whose names have no known suffix."""

    ignore: Annotated[Strings, Flag(text=True)] = Field(default=[])
    """Leave out the files and folders that match this pattern, written as in .gitignore. May be repeated."""

    domains_from_folders: bool = False
    """Make a domain of each folder directly under the corpus."""

    expect_appends: bool = False
    """For a corpus that grows: group small files by name, so that adding one whose name sorts last stores little."""

    text_mode: Literal["file", "line", "paragraph"] | None = None
    """What one document is in a plain text file. By default the whole file."""

    text_separator: Annotated[str | None, Flag(text=True)] = Field(default=None, min_length=1, max_length=200)
    r"""The text between the documents of a plain text file. It may hold `\n`, `\t` and `\x1e`."""

    encoding: str | None = None
    """The encoding of text, CSV and JSON files that are not Unicode, such as cp1252 or shift_jis."""

    @field_validator("encoding")
    @classmethod
    def _check_encoding(cls, encoding: str | None) -> str | None:
        try:
            if encoding is not None:
                "a".encode(encoding).decode(encoding, "surrogateescape")
        except (LookupError, ValueError):
            raise ValueError(f'"{encoding}" is not a text encoding; name one such as cp1252 or shift_jis') from None
        return encoding

    @model_validator(mode="after")
    def _check_splitting(self) -> Self:
        if self.text_mode and self.text_separator:
            raise ValueError("--text-mode and --text-separator both say what a document is. Give only one")
        return self

    @property
    def text_form(self) -> TextForm:
        """The form of plain text files. It has one spelling, since it is part of their units' identity."""
        codec = codecs.lookup(self.encoding or "utf-8").name
        typed = _ESCAPE.sub(lambda match: match[0].encode().decode("unicode_escape"), self.text_separator or "")
        mode = "separator" if typed else self.text_mode or "file"
        return TextForm("" if codec.startswith("utf-8") else codec, mode, re.sub(r"\r\n?", "\n", typed))


class ReadOptions(Options):
    text_field: str | None = Field(default=None, min_length=1)
    """The field that holds the text. By default "text", or else "content". Write a nested field as meta.body."""

    id_field: str | None = Field(default=None, min_length=1)
    """The field that names a document. By default "id", where there is one."""

    domain_field: str | None = Field(default=None, min_length=1)
    """The field that gives a document's domain, in place of its file's folder."""

    group_field: str | None = Field(default=None, min_length=1)
    """Documents with the same value in this field share a split."""

    where: Annotated[Strings, Flag(text=True, item_start=SETTING)] = Field(default=[])
    """Keep only records with FIELD=VALUE, or the same with !=, <, <=, > or >=. May be repeated."""

    on_bad_record: Literal["fail", "skip"] = "fail"
    """What to do with a record that cannot be read: stop the run, or skip it and count it."""

    @field_validator("where")
    @classmethod
    def _check_where(cls, where: list[str]) -> list[str]:
        Filter(where)
        return where

    @property
    def text_fields(self) -> tuple[str, ...]:
        """The fields in which to look for the text, best first."""
        return (self.text_field,) if self.text_field else ("text", "content")


@dataclass(frozen=True)
class PythonFilter:
    """The function `name` in this source. `path` is only for messages."""

    source: str = field(repr=False)
    name: str
    path: str

    def identity(self) -> list[str]:
        return [self.source, self.name]


@dataclass(frozen=True)
class Edits:
    """What alters the text as it is read."""

    masks: tuple[str, ...] = ()
    python: PythonFilter | None = None


@dataclass(frozen=True)
class Reading:
    """Under `--chat`, every step must see the same text for a conversation, since its hash decides its split."""

    options: ReadOptions
    chat_fields: ChatFields = None
    edits: Edits | None = None
