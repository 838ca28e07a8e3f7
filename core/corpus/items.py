"""What a reader yields, and the limits that every reader keeps."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from tokenmill.arrays.ragged import Array, Ragged
from tokenmill.corpus.fields import Fields
from tokenmill.corpus.inputs import InputFile

MAX_RECORD_BYTES = 256 << 20
MAX_NESTING = 200

UNDECODED = re.compile("[\udc80-\udcff]")
"""What "surrogateescape" leaves of bytes that are not UTF-8."""

SURROGATE = re.compile("[\ud800-\udfff]")

TOO_LARGE = f"a record is larger than the limit of {MAX_RECORD_BYTES >> 20} MiB. Split it into smaller documents."
TOO_DEEP = f"the record is nested more than {MAX_NESTING} levels deep. Flatten it."
NOT_UTF8 = "not UTF-8 text, or not in the --encoding given. Name its encoding, as in --encoding cp1252, or use iconv."


class Row(NamedTuple):
    """One parsed record. `repaired` says that a lone surrogate in it became U+FFFD."""

    number: int
    fields: Fields
    repaired: bool = False


class Lines(NamedTuple):
    """Whole JSON lines, not yet parsed, each ending in a line break. `number` is the first one's."""

    number: int
    total: int
    data: bytes

    @property
    def size(self) -> int:
        return len(self.data)


class Texts(NamedTuple):
    """Records whose only field is their text, which is valid UTF-8 and may be empty."""

    field: str
    numbers: Array
    texts: Ragged

    @property
    def size(self) -> int:
        return self.texts.data.nbytes + self.texts.offsets.nbytes


Measure = Callable[[], int | None]
"""Gives a number of bytes, or None if it cannot be known. It may read to a file's end, so only `skip` calls it."""


def unknown() -> None:
    """The `Measure` of what is missing from a file, or lies behind a second damage."""


class Bad(NamedTuple):
    """A record that cannot be read, or a part of a file that starts with it. `problem` ends with the remedy."""

    number: int
    problem: str
    unread: Measure | None = None
    """The size of that part, or None for a single record."""
    last: int | None = None
    """The part's last number, or None if it is the rest of the file."""


class DamageError(Exception):
    """The rest of a file cannot be read. The reader, which knows how far it got, turns this into a `Bad`."""

    def __init__(self, problem: str, unread: Measure = unknown) -> None:
        super().__init__(problem)
        self.unread = unread

    def at(self, number: int) -> Bad:
        return Bad(number, str(self), self.unread)


def size_of(texts: Iterable[str], more: int = 0) -> int | None:
    """Measure decoded text. With none left, a file was cut short, so nothing tells how much is lost."""
    try:
        return more + sum(len(text.encode(errors="surrogateescape")) for text in texts) or None
    except DamageError:
        return None


Item = Row | Lines | Texts | Bad


class ReadRequest(NamedTuple):
    """What is asked of a reader."""

    part: int | None
    """The number of the range to read, or None for the whole file."""
    text_fields: tuple[str, ...]
    other_fields: tuple[str, ...] | None
    """The further fields that will be looked at, or None for all."""
    chat: bool = False
    """Whether records are conversations, so that an array of turns is one record."""


Reader = Callable[[InputFile, ReadRequest], Iterator[Item]]
