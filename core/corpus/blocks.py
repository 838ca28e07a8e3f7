"""A file's raw bytes, local or remote, in blocks that are checked against what was hashed."""

import hashlib
import io
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from zlib_ng import zlib_ng

from tokenmill.corpus.inputs import BLOCK_BYTES, InputFile, shown
from tokenmill.errors import InputError
from tokenmill.io.filesystems import read_bytes
from tokenmill.io.locations import redact
from tokenmill.io.remote_failures import is_passing

if TYPE_CHECKING:
    from tokenmill.io.downloads import WebFile


class ChangedError(InputError):
    """A file is no longer what was hashed. This is never a bad record to be skipped."""

    def __init__(self, address: str) -> None:
        super().__init__(address)

    def __str__(self) -> str:
        return f"{shown(self.args[0])}: the file changed during the run. Run again once nothing writes to it."


def checksum(block: bytes) -> bytes:
    return zlib_ng.crc32(block).to_bytes(4, "little")  # zlib's value, several times as fast


def fetch(address: str, start: int, length: int, origin: "WebFile | None" = None) -> bytes:
    """Return up to `length` bytes from `start`, trying again after a passing error."""
    if origin:
        return origin.read(start, length)
    try:
        return read_bytes(address, start, length)
    except FileNotFoundError:
        raise InputError(f"{shown(address)}: the file is gone. Restore it, or run again without it.") from None
    except OSError as error:
        if is_passing(error):
            raise
        reason = redact(error.strerror or str(error))
        raise InputError(f"{shown(address)}: cannot be read ({reason}). Check its permissions.") from None


def read_block(file: InputFile, number: int) -> bytes:
    start = number * BLOCK_BYTES
    block = fetch(file.address, start, min(BLOCK_BYTES, file.size - start), file.origin)
    if file.size <= BLOCK_BYTES:
        unchanged = hashlib.sha256(block).hexdigest() == file.sha256
    else:
        unchanged = checksum(block) == file.checksums[4 * number : 4 * number + 4]
    if not unchanged:
        raise file.origin.mismatch() if file.origin else ChangedError(file.address)
    return block


def read_blocks(file: InputFile, start: int = 0) -> Iterator[bytes]:
    """Yield the bytes that were hashed, from `start` on. Whatever was appended since is no part of them."""
    first, skip = divmod(start, BLOCK_BYTES)
    for number in range(first, -(-file.size // BLOCK_BYTES)):
        yield read_block(file, number)[skip if number == first else 0 :]


class CheckedFile(io.RawIOBase):
    """The same bytes for a library that seeks."""

    def __init__(self, file: InputFile) -> None:
        self._file = file
        self._position = 0
        self._recent: dict[int, bytes] = {}

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._file.size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        view, filled = memoryview(buffer).cast("B"), 0
        while filled < len(view) and self._position < self._file.size:
            number, skip = divmod(self._position, BLOCK_BYTES)
            piece = memoryview(self._block(number))[skip : skip + len(view) - filled]
            view[filled : filled + len(piece)] = piece
            filled += len(piece)
            self._position += len(piece)
        return filled

    def _block(self, number: int) -> bytes:
        """Keep a few blocks, since a Parquet reader takes turns among its columns."""
        self._recent[number] = self._recent.pop(number, b"") or read_block(self._file, number)
        if len(self._recent) > 8:
            del self._recent[next(iter(self._recent))]
        return self._recent[number]
