"""Input files, and the units of work that they are cut or grouped into.

Units follow from the files' content alone, so they are the same at any worker count and under any file names, and
a new file disturbs at most the one group that it joins.
"""

import os
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter
from typing import Any

from tokenmill.io.hashing import fingerprint
from tokenmill.io.locations import redact

BLOCK_BYTES = 4 << 20
RANGE_BYTES = 8 * BLOCK_BYTES
SMALL_FILE_BYTES = 2 << 20
TINY_FILE_BYTES = 64 << 10  # below this, the interpreter's work on a file outweighs the work on its bytes
GROUP_FILES = 20_000
READER_VERSION = 1
"""Part of every unit's identity. Where a file would give other documents, see `corrections.py` instead."""


def shown(address: str) -> str:
    """Hide a URL's password, and escape the bytes of a file name that are not UTF-8."""
    if not address.startswith("/"):
        return redact(address)
    return address if address.isascii() else os.fsencode(address).decode(errors="backslashreplace")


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

    @property
    def location(self) -> str:
        """The address, fit to be shown and recorded."""
        return shown(self.address)

    def identity(self) -> list[str]:
        return [self.sha256, self.format, self.domain]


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
            "files": fingerprint([f"{file.sha256}.{file.format}" for file in self.files]),
            "range": None if self.part is None else [self.part * RANGE_BYTES, self.size],
        }


@dataclass(frozen=True)
class Corpus:
    """Files and units, both ordered by domain and content hash."""

    files: tuple[InputFile, ...]
    units: tuple[Unit, ...]

    @classmethod
    def of(cls, files: Iterable[InputFile]) -> "Corpus":
        ordered = list(files)
        for key in ("address", "format", "sha256", "domain"):  # stable sorts by one string beat one by a tuple
            ordered.sort(key=attrgetter(key))
        units: list[Unit] = []
        for _, members in groupby(ordered, attrgetter("domain")):
            units += sorted(_domain_units(list(members)), key=lambda unit: unit.files[0].sha256)
        return cls(tuple(ordered), tuple(units))


def _domain_units(files: Sequence[InputFile]) -> Iterator[Unit]:
    for group in _groups([file for file in files if file.size < SMALL_FILE_BYTES], 0):
        name = _name(group[0]) + (f" and {len(group) - 1:,} more" if len(group) > 1 else "")
        yield Unit(name, tuple(group), sum(file.size for file in group))
    for file in files:
        for part in range(len(file.ranges)):
            size = min(RANGE_BYTES, file.size - part * RANGE_BYTES)
            yield Unit(f"{_name(file)} ({part + 1}/{len(file.ranges)})", (file,), size, part)
        if file.size >= SMALL_FILE_BYTES and not file.ranges:
            yield Unit(_name(file), (file,), file.size)


def _groups(files: Sequence[InputFile], bit: int) -> Iterator[Sequence[InputFile]]:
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


def _name(file: InputFile) -> str:
    name = file.location.rpartition("/")[2]
    return f"{file.domain}/{name.rpartition('.')[0] or name}"
