"""Input files, and the units of work that they are cut or grouped into.

Units follow from the files' content alone, so they are the same at any worker count and under any file names, and
a new file disturbs at most the one group that it joins. With `--expect-appends` they follow from the files' order too,
and a new last file disturbs nothing until it fills a group.
"""

import os
import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple

from tokenmill.io.hashing import fingerprint
from tokenmill.io.locations import redact

if TYPE_CHECKING:
    from tokenmill.io.downloads import WebFile

BLOCK_BYTES = 4 << 20
RANGE_BYTES = 8 * BLOCK_BYTES
SMALL_FILE_BYTES = 2 << 20
TINY_FILE_BYTES = 64 << 10  # below this, the interpreter's work on a file outweighs the work on its bytes
GROUP_FILES = 20_000
# The most bytes and files in a group, for ever newer files. Each further tier would store every file once more, and
# each one fewer would lengthen the manifest that every version stores.
TIERS = ((RANGE_BYTES, GROUP_FILES), (1 << 20, 500), (TINY_FILE_BYTES, 20))
READER_VERSION = 1
"""Part of every unit's identity. Where a file would give other documents, see `corrections.py` instead."""


def shown(address: str) -> str:
    """Hide a URL's password, and escape the bytes of a file name that are not UTF-8."""
    if not address.startswith("/"):
        return redact(address)
    return address if address.isascii() else os.fsencode(address).decode(errors="backslashreplace")


def name_order(address: str) -> tuple[str, str]:
    """A key that sorts paths folder by folder, with 9 before 10, whatever the locale."""
    return re.sub(r"[0-9]+", lambda number: number[0].zfill(20), address).replace("/", "\0"), address


class TextForm(NamedTuple):
    """How a file's bytes become text, and a plain text becomes documents."""

    encoding: str = ""
    """A codec's name, or "" for Unicode."""
    mode: str = "file"
    """What a document is: a "file", a "line", a "paragraph", or what lies before each "separator"."""
    separator: str = ""


_WHOLE_UNICODE = TextForm()


@dataclass(frozen=True, slots=True)
class InputFile:
    address: str = field(repr=False)
    """An absolute path, or a URL with any password that it needs."""
    format: str
    domain: str
    sha256: str
    size: int
    checksums: bytes = field(default=b"", repr=False)
    """For a file of several blocks, four bytes for each, so that a reader of any part of it notices a change."""
    ranges: tuple[int, ...] = field(default=(), repr=False)
    """For a file that workers can share, the number of line breaks before each range."""
    form: TextForm = _WHOLE_UNICODE
    origin: "WebFile | None" = field(default=None, repr=False, compare=False, kw_only=True)
    """For a file on a web server or the hub, what gives its bytes."""

    @property
    def read_as(self) -> str:
        """The format, with any form but the default. This and the content decide the file's records."""
        return self.format if self.form == _WHOLE_UNICODE else ":".join([self.format, *self.form])

    @property
    def location(self) -> str:
        """The address, fit to be shown and recorded."""
        return shown(self.address)

    def identity(self) -> list[str]:
        return [self.sha256, self.read_as, self.domain]


@dataclass(frozen=True, slots=True)
class Unit:
    """One task's reading: a whole file, range number `part` of a large one, or a group of small ones."""

    name: str
    files: tuple[InputFile, ...] = field(repr=False)
    size: int
    part: int | None = None

    def identity(self) -> dict[str, Any]:
        """Return all that shapes the unit's documents, given the options. Files of equal content give equal units."""
        return {
            "reader": READER_VERSION,
            "domain": self.files[0].domain,
            "files": fingerprint([f"{file.sha256}.{file.read_as}" for file in self.files]),
            "range": None if self.part is None else [self.part * RANGE_BYTES, self.size],
        }


@dataclass(frozen=True)
class Corpus:
    """Files and units, both ordered by domain first."""

    files: tuple[InputFile, ...]
    units: tuple[Unit, ...]

    @classmethod
    def of(cls, files: Iterable[InputFile]) -> "Corpus":
        """Order and group each domain's files by their hashes."""
        ordered = list(files)
        for key in ("address", "form", "format", "sha256", "domain"):  # stable sorts by one string beat one by a tuple
            ordered.sort(key=attrgetter(key))
        units: list[Unit] = []
        for _, members in groupby(ordered, attrgetter("domain")):
            units += sorted(_domain_units(list(members), _groups), key=lambda unit: unit.files[0].sha256)
        return cls(tuple(ordered), tuple(units))

    @classmethod
    def in_order(cls, files: Iterable[InputFile]) -> "Corpus":
        """Keep each domain's files in the order given, oldest first. So of two copies, `--dedup` keeps the older."""
        ordered = sorted(files, key=attrgetter("domain"))
        places = {file.address: place for place, file in enumerate(ordered)}
        domains = (list(members) for _, members in groupby(ordered, attrgetter("domain")))
        units = (unit for members in domains for unit in _domain_units(members, _tiered_groups))
        return cls(tuple(ordered), tuple(sorted(units, key=lambda unit: places[unit.files[0].address])))


def _domain_units(
    files: Sequence[InputFile], grouped: Callable[[Sequence[InputFile]], Iterable[Sequence[InputFile]]]
) -> Iterator[Unit]:
    for group in grouped([file for file in files if file.size < SMALL_FILE_BYTES]):
        name = _name(group[0]) + (f" and {len(group) - 1:,} more" if len(group) > 1 else "")
        yield Unit(name, tuple(group), sum(file.size for file in group))
    for file in files:
        for part in range(len(file.ranges)):
            size = min(RANGE_BYTES, file.size - part * RANGE_BYTES)
            yield Unit(f"{_name(file)} ({part + 1}/{len(file.ranges)})", (file,), size, part)
        if file.size >= SMALL_FILE_BYTES and not file.ranges:
            yield Unit(_name(file), (file,), file.size)


def _groups(files: Sequence[InputFile], bit: int = 0) -> Iterator[Sequence[InputFile]]:
    """Halve a sorted list by the next bit of each file's hash, until every group is small enough."""
    if not files:
        return
    if len(files) <= GROUP_FILES and sum(file.size for file in files) <= RANGE_BYTES:
        yield files
    elif files[0].sha256 == files[-1].sha256:  # copies of one file
        count = min(GROUP_FILES, RANGE_BYTES // max(1, files[0].size))
        yield from (files[start : start + count] for start in range(0, len(files), count))
    else:
        middle = bisect_right(files, 0, key=lambda file: int(file.sha256[bit // 4], 16) & (8 >> bit % 4))
        yield from _groups(files[:middle], bit + 1)
        yield from _groups(files[middle:], bit + 1)


def _tiered_groups(files: Sequence[InputFile]) -> Iterator[Sequence[InputFile]]:
    """Fill groups from the front, and leave what fills none to the next tier. The last files stand alone."""
    start = 0
    for most_bytes, most_files in TIERS:
        size = 0
        for end, file in enumerate(files[start:], start):
            if end > start and (size + file.size > most_bytes or end - start == most_files):
                yield files[start:end]
                start, size = end, 0
            size += file.size
    yield from ([file] for file in files[start:])


def _name(file: InputFile) -> str:
    name = file.location.rpartition("/")[2]
    return f"{file.domain}/{name.rpartition('.')[0] or name}"
