"""From a file's bytes to chunks of UTF-8. Compression, UTF-16 and UTF-32 are told by content, since names lie."""

import bz2
import codecs
import lzma
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import zstandard
from zlib_ng import zlib_ng

from tokenmill.corpus.blocks import read_block, read_blocks
from tokenmill.corpus.inputs import BLOCK_BYTES, InputFile
from tokenmill.corpus.items import DamageError
from tokenmill.io.files import LFS_POINTER, encoding_of

IS_LFS_POINTER = "this is a Git LFS pointer, not the data. Fetch the data with: git lfs pull"

_CHUNK_BYTES = 1 << 20
_GZIP = b"\x1f\x8b"
_ZSTD = (b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18")  # the second starts the files of pzstd
_XZ = b"\xfd7zXZ\0"
# A text may start with "BZh", and even with the rest of the mark. Five bytes on, bzip2 has one that text does not.
_BZIP2 = re.compile(rb"BZh[1-9](1AY&SY(.{4}[\0-\6]|.{0,4}\Z)|\x17rE8P\x90)", re.DOTALL)
_UNUSUAL = (_GZIP, *_ZSTD, _XZ, b"BZh", LFS_POINTER, codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_DAMAGE: Any = (zlib_ng.error, zstandard.ZstdError, lzma.LZMAError, OSError)  # the last is bz2's
_UTF8 = ("utf-8", "utf-8-sig")  # left undecoded, so that a bad byte spoils only its own record


def open_text(file: InputFile) -> tuple[bytes, Iterator[bytes]]:
    """Return the first chunk, to look at, and all the chunks. Either step may raise DamageError."""
    if file.size <= BLOCK_BYTES:
        head = read_block(file, 0)
        chunks: Iterator[bytes] = iter([head])
    else:
        head, chunks = _peek(read_blocks(file))
    if _is_usual(head) and not file.form.encoding:
        return head, chunks
    if compression := _compression(head):
        head, chunks = _peek(_gather(_inflate(chunks, *compression)))
    if encoding := file.form.encoding:
        problem = f"not {encoding} text, or cut short. Check --encoding."
        head, chunks = _peek(_transcode(chunks, encoding, problem))
    elif (encoding := encoding_of(head)) not in _UTF8:
        problem = f"starts as {encoding.upper()} text, but is cut short or binary. Restore it."
        head, chunks = _peek(_transcode(chunks, encoding, problem))
    if head.startswith(codecs.BOM_UTF8):
        head = next(chunks)[3:]
        chunks = chain([head], chunks)
    if head.startswith(LFS_POINTER):
        raise DamageError(IS_LFS_POINTER)
    return head, chunks


def is_plain_utf8(head: bytes) -> bool:
    """Tell whether a file that starts so can be read from any line on."""
    return _is_usual(head) or (not _compression(head) and encoding_of(head) in _UTF8)


def _compression(head: bytes) -> tuple[Callable[[], Any], int] | None:
    """Return what starts a frame, and how many bytes to feed it at a time."""
    # The first two do not bound their output, so each is fed pieces small enough that none can swell past 64 MiB.
    if head.startswith(_GZIP):
        return lambda: zlib_ng.decompressobj(wbits=31), 32 << 10
    if head.startswith(_ZSTD):
        return zstandard.ZstdDecompressor(max_window_size=1 << 31).decompressobj, 2 << 10
    if head.startswith(_XZ):
        return lambda: lzma.LZMADecompressor(memlimit=1 << 31), 32 << 10
    return (bz2.BZ2Decompressor, 32 << 10) if _BZIP2.match(head) else None


def _is_usual(head: bytes) -> bool:
    """A shortcut past every test above, which tells on many small files."""
    return not head.startswith(_UNUSUAL) and 0 not in head[:2]


def first_bad_byte(data: bytes | bytearray) -> int | None:
    """Find where data stops being UTF-8. It is decoded in chunks, since a string can take four times its size."""
    view, at, step = memoryview(data), 0, 1 << 16
    try:
        while at < len(data):
            at += codecs.utf_8_decode(view[at : at + step], "strict", at + step >= len(data))[1]
    except UnicodeDecodeError as error:
        return at + error.start
    return None


def count_line_breaks(data: bytes) -> int:
    if len(data) < 1 << 14:
        return data.count(b"\n")
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == 10))  # faster, and frees the interpreter lock


def with_line_feeds(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Yield each chunk with every CR LF and lone CR as LF."""
    after_cr = False
    for chunk in chunks:
        rest = chunk.removeprefix(b"\n") if after_cr else chunk
        after_cr = chunk.endswith(b"\r") if chunk else after_cr
        yield rest.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in rest else rest


def _peek(chunks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    head = next(chunks, b"")
    return head, chain([head], chunks)


def _inflate(blocks: Iterator[bytes], start_frame: Callable[[], Any], piece_bytes: int) -> Iterator[bytes]:
    """Decompress frame after frame, since compressed files are often joined with cat."""
    frame = None
    for block in blocks:
        for start in range(0, len(block), piece_bytes):
            piece = block[start : start + piece_bytes]
            while piece := piece if frame else piece.lstrip(b"\0"):  # zeros may pad the end
                frame = frame or start_frame()
                try:
                    yield from _feed(frame, piece)
                except DamageError as error:
                    error.unread = partial(_size_after, len(piece) + len(block[start + piece_bytes :]), blocks)
                    raise
                piece, frame = (frame.unused_data, None) if frame.eof else (b"", frame)
    if frame:
        raise DamageError("the compressed data is cut short. Download or copy the file again.")


def _size_after(size: int, blocks: Iterator[bytes]) -> int:
    return size + sum(map(len, blocks))


def _feed(frame: Any, piece: bytes) -> Iterator[bytes]:
    try:
        if isinstance(frame, lzma.LZMADecompressor | bz2.BZ2Decompressor):
            yield frame.decompress(piece, _CHUNK_BYTES)
            while not frame.eof and (more := frame.decompress(b"", _CHUNK_BYTES)):
                yield more
        else:
            yield frame.decompress(piece)
    except _DAMAGE as error:
        raise DamageError(f"the compressed data is damaged ({error}). Download or copy the file again.") from error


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


def _transcode(chunks: Iterator[bytes], encoding: str, problem: str) -> Iterator[bytes]:
    """A lone surrogate or an undefined byte passes as invalid UTF-8, so that it spoils only its own record."""
    errors = "surrogatepass" if encoding.startswith(("utf-16", "utf-32")) else "surrogateescape"
    try:
        for text in codecs.iterdecode(chunks, encoding, errors):
            yield text.encode(errors="surrogatepass")
    except UnicodeError as error:
        raise DamageError(problem) from error
