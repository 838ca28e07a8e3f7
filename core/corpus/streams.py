"""From a file's bytes to chunks of UTF-8. Compression and encoding are told by content, since names often lie."""

import codecs
import zlib
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any

import numpy as np
import zstandard

from tokenmill.corpus.blocks import read_block, read_blocks
from tokenmill.corpus.inputs import BLOCK_BYTES, InputFile
from tokenmill.corpus.items import DamageError

LFS_POINTER = b"version https://git-lfs.github.com/spec/"
IS_LFS_POINTER = "this is a Git LFS pointer, not the data. Fetch the data with: git lfs pull"

_CHUNK_BYTES = 1 << 20
_GZIP = b"\x1f\x8b"
_ZSTD = (b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18")  # the second starts the files of pzstd
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_ANY_MARK = tuple(_MARKS)
_NOT_PLAIN = (_GZIP, *_ZSTD, *_MARKS, codecs.BOM_UTF8, LFS_POINTER)


def open_text(file: InputFile) -> tuple[bytes, Iterator[bytes]]:
    """Return the first chunk, to look at, and all the chunks. Either step may raise DamageError."""
    if file.size <= BLOCK_BYTES:
        head = read_block(file, 0)
        chunks: Iterator[bytes] = iter([head])
    else:
        head, chunks = _peek(read_blocks(file))
    if not head.startswith(_NOT_PLAIN) and 0 not in head[:2]:  # the usual case, which tells on many small files
        return head, chunks
    # Neither library bounds its output, so each is fed pieces small enough that none can swell past 64 MiB.
    if head.startswith(_GZIP):
        head, chunks = _peek(_gather(_inflate(chunks, lambda: zlib.decompressobj(wbits=31), 32 << 10)))
    elif head.startswith(_ZSTD):
        decompressor = zstandard.ZstdDecompressor(max_window_size=1 << 31)
        head, chunks = _peek(_gather(_inflate(chunks, decompressor.decompressobj, 2 << 10)))
    if encoding := _wide_encoding(head):
        head, chunks = _peek(_transcode(chunks, encoding))
    if head.startswith(codecs.BOM_UTF8):
        head = next(chunks)[3:]
        chunks = chain([head], chunks)
    if head.startswith(LFS_POINTER):
        raise DamageError(IS_LFS_POINTER)
    return head, chunks


def is_plain_utf8(head: bytes) -> bool:
    """Tell whether a file that starts so can be read from any line on."""
    return not head.startswith((_GZIP, *_ZSTD)) and not _wide_encoding(head)


def count_line_breaks(data: bytes) -> int:
    if len(data) < 1 << 14:
        return data.count(b"\n")
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == 10))  # faster, and frees the interpreter lock


def _peek(chunks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    head = next(chunks, b"")
    return head, chain([head], chunks)


def _wide_encoding(head: bytes) -> str | None:
    if head.startswith(_ANY_MARK):
        return next(encoding for mark, encoding in _MARKS.items() if head.startswith(mark))
    if len(head) >= 8 and 0 in head[:2]:  # UTF-16 with no mark: every other byte of Latin text is zero
        even, odd = head[:8:2], head[1:8:2]
        if all(even) and not any(odd):
            return "utf-16-le"
        if all(odd) and not any(even):
            return "utf-16-be"
    return None


def _inflate(blocks: Iterator[bytes], start_frame: Callable[[], Any], piece_bytes: int) -> Iterator[bytes]:
    """Decompress frame after frame, since compressed files are often joined with cat."""
    frame = None
    try:
        for block in blocks:
            for start in range(0, len(block), piece_bytes):
                piece = block[start : start + piece_bytes]
                while piece := piece if frame else piece.lstrip(b"\0"):  # zeros may pad the end
                    frame = frame or start_frame()
                    yield frame.decompress(piece)
                    piece, frame = (frame.unused_data, None) if frame.eof else (b"", frame)
    except (zlib.error, zstandard.ZstdError) as error:
        raise DamageError(f"the compressed data is damaged ({error}). Download or copy the file again.") from error
    if frame:
        raise DamageError("the compressed data is cut short. Download or copy the file again.")


def _gather(pieces: Iterator[bytes]) -> Iterator[bytes]:
    """Make chunks of one size. What came before any damage is delivered first."""
    chunk = bytearray()
    try:
        for piece in pieces:
            chunk += piece
            while len(chunk) >= _CHUNK_BYTES:
                yield bytes(chunk[:_CHUNK_BYTES])
                del chunk[:_CHUNK_BYTES]
    except DamageError:
        if chunk:
            yield bytes(chunk)
        raise
    yield bytes(chunk)


def _transcode(chunks: Iterator[bytes], encoding: str) -> Iterator[bytes]:
    """A lone surrogate passes as invalid UTF-8, so that it spoils only its own record."""
    try:
        for text in codecs.iterdecode(chunks, encoding, "surrogatepass"):
            yield text.encode(errors="surrogatepass")
    except UnicodeError as error:
        raise DamageError(f"starts as {encoding.upper()} text, but is cut short or binary. Restore it.") from error
