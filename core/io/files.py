"""Local files: atomic writes, JSON, and paths that must stay inside a folder."""

import json
import os
import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from tokenmill.errors import InputError
from tokenmill.io.leases import staging

JsonObject = dict[str, Any]
"""JSON whose keys are not known beforehand, such as a version's details or a run's settings."""

LFS_POINTER = b"version https://git-lfs.github.com/spec/"

# The library takes any NUL in the first two bytes for UTF-16, but there every other byte of Latin text is zero.
_STRAY_NUL = re.compile(rb"(?s)(?!\0\0\xfe\xff|(?:[^\0]\0){4}|(?:\0[^\0]){4}).?\0")
_DIGITS_AS_ZERO = bytes.maketrans(b"123456789", b"0" * 9)


class SizeLimit(NamedTuple):
    """The most that one kind of file may hold. Check it against the size on record, before the file is read."""

    what: str
    max_bytes: int

    def check(self, location: object, size: int) -> None:
        if size > self.max_bytes:
            raise InputError(f"{location}: a {self.what} may have {self.max_bytes:,} bytes at most. Check the path.")


def expand_home(path: str | os.PathLike[str]) -> Path:
    """Expand "~" and "~user". Any other name that starts with "~" stays, where `Path.expanduser` would raise."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def fsync(path: Path) -> None:
    """Flush a file, or a folder's list of names, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write. It becomes `path` when the block succeeds, and is removed otherwise."""
    with staging(path.parent) as folder:
        yield (temporary := folder / path.name)
        fsync(temporary)
        temporary.replace(path)
        fsync(path.parent)


def write_json(path: Path, value: object) -> None:
    """Write JSON whose bytes depend on the value alone."""
    text = json.dumps(value, indent=2, sort_keys=True, ensure_ascii=False, allow_nan=False)
    path.write_bytes(text.encode() + b"\n")


def read_json(path: Path) -> Any:
    """Read a JSON file that a person may have saved, with a BOM or as UTF-16."""
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError) as error:
        raise InputError(f"{path}: no such file. Check the path.") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid JSON ({error}). Correct the file, or restore it from a copy.") from error


def read_unicode_json(path: Path) -> Any:
    """Read a JSON file whose strings must have a form in UTF-8, which half of a surrogate pair lacks."""
    value = read_json(path)
    try:
        json.dumps(value, ensure_ascii=False).encode()
    except UnicodeEncodeError as error:
        raise InputError(f"{path}: {error.object[error.start]!a} is only half of a character. Correct it.") from None
    return value


def may_hold_long_integer(data: bytes) -> bool:
    """Tell, quickly, whether orjson might round an integer in this JSON: it does so past 64 bits."""
    return b"0" * 19 in data.translate(_DIGITS_AS_ZERO)


def encoding_of(head: bytes) -> str:
    """Name the codec of a text that starts so: UTF-8, or UTF-16 or UTF-32 with a BOM, or plainly UTF-16 without."""
    return "utf-8" if _STRAY_NUL.match(head) else json.detect_encoding(head)


def read_small_text(path: Path, what: str, max_bytes: int) -> str:
    """Read a file that a person has saved. `what` names it in errors."""
    limit = SizeLimit(what, max_bytes)
    try:
        with path.open("rb") as file:
            limit.check(path, os.fstat(file.fileno()).st_size)
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot read this {what} ({error.strerror}). Check the path.") from error
    limit.check(path, len(data))  # a pipe has no size
    try:
        return data.decode(encoding_of(data))
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text (byte {error.start}). Save the {what} as UTF-8.") from error


def read_toml(path: Path, what: str, max_bytes: int) -> JsonObject:
    text = read_small_text(path, what, max_bytes)
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid TOML: {error}. Correct that line.") from None


def is_inside(folder: Path, name: str) -> bool:
    """Tell whether the relative path `name` stays inside `folder`, links followed."""
    if not name or "\0" in name or Path(name).is_absolute():
        return False
    return (folder / name).resolve().is_relative_to(folder.resolve())
