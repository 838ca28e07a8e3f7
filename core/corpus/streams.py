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
from tokenmill.io.files import LFS_POINTER, encoding_of

IS_LFS_POINTER = "this is a Git LFS pointer, not the data. Fetch the data with: git lfs pull"

_CHUNK_BYTES = 1 << 20
_GZIP = b"\x1f\x8b"
_ZSTD = (b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18")  # the second starts the files of pzstd
_UNUSUAL = (_GZIP, *_ZSTD, LFS_POINTER, codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_UTF8 = ("utf-8", "utf-8-sig")  # left undecoded, so that a bad byte spoils only its own record


def open_text(file: InputFile) -> tuple[bytes, Iterator[bytes]]:
    """Return the first chunk, to look at, and all the chunks. Either step may raise DamageError."""
    if file.size <= BLOCK_BYTES:
        head = read_block(file, 0)
        chunks: Iterator[bytes] = iter([head])
    else:
        head, chunks = _peek(read_blocks(file))
    if _is_usual(head):
        return head, chunks
    # Neither library bounds its output, so each is fed pieces small enough that none can swell past 64 MiB.
    if head.startswith(_GZIP):
        head, chunks = _peek(_gather(_inflate(chunks, lambda: zlib.decompressobj(wbits=31), 32 << 10)))
    elif head.startswith(_ZSTD):
        decompressor = zstandard.ZstdDecompressor(max_window_size=1 << 31)
        head, chunks = _peek(_gather(_inflate(chunks, decompressor.decompressobj, 2 << 10)))
    if (encoding := encoding_of(head)) not in _UTF8:
        head, chunks = _peek(_transcode(chunks, encoding))
    if head.startswith(codecs.BOM_UTF8):
        head = next(chunks)[3:]
        chunks = chain([head], chunks)
    if head.startswith(LFS_POINTER):
        raise DamageError(IS_LFS_POINTER)
    return head, chunks


def is_plain_utf8(head: bytes) -> bool:
    """Tell whether a file that starts so can be read from any line on."""
    return _is_usual(head) or (not head.startswith((_GZIP, *_ZSTD)) and encoding_of(head) in _UTF8)


def _is_usual(head: bytes) -> bool:
    """A shortcut past every test above, which tells on many small files."""
    return not head.startswith(_UNUSUAL) and 0 not in head[:2]


def count_line_breaks(data: bytes) -> int:
    if len(data) < 1 << 14:
        return data.count(b"\n")
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == 10))  # faster, and frees the interpreter lock


def _peek(chunks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    head = next(chunks, b"")
    return head, chain([head], chunks)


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
