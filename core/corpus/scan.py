"""Hashing: the one pass over a file that gives its identity and all that is needed to read it by ranges."""

import hashlib
import os
import resource
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context

from tokenmill import progress
from tokenmill.corpus.blocks import ChangedError, checksum, fetch
from tokenmill.corpus.found import Found
from tokenmill.corpus.inputs import BLOCK_BYTES, RANGE_BYTES, TINY_FILE_BYTES, InputFile
from tokenmill.corpus.readers import FORMATS
from tokenmill.corpus.streams import count_line_breaks, with_line_feeds

_TINY_FILES_PER_REPORT = 1000
_REMOTE_THREADS = 16


def scan_files(files: Sequence[Found], workers: int) -> list[InputFile]:
    """Hash files on threads, and return them in any order."""
    # Threads that hash tiny local files only queue for the interpreter lock, so one thread takes them all.
    tiny = [found for found in files if found.size < TINY_FILE_BYTES and found.address.startswith("/")]
    others = [found for found in files if found.size >= TINY_FILE_BYTES or not found.address.startswith("/")]
    threads = workers if all(found.address.startswith("/") for found in others) else max(workers, _REMOTE_THREADS)
    _download(others)
    scanned: list[InputFile] = []
    cold = False
    with progress.stage("Hashing", sum(found.size for found in files)) as advance:
        for start in range(0, len(tiny), _TINY_FILES_PER_REPORT):
            batch = tiny[start : start + _TINY_FILES_PER_REPORT]
            if cold:
                _read_ahead(batch)
            blocks = _disk_reads()
            scanned += map(scan_file, batch)
            cold = cold or _disk_reads() - blocks > len(batch)
            advance(sum(found.size for found in batch))
        with ThreadPoolExecutor(threads) as pool:
            scanned += pool.map(lambda found: scan_file(found, advance), others)
    return scanned


def _download(files: Sequence[Found]) -> None:
    """Fetch the files that the run has room to keep."""
    if origins := [found.origin for found in files if found.origin and found.origin.copy]:
        total = sum(origin.size or 0 for origin in origins)
        with progress.stage("Downloading", total) as advance, ThreadPoolExecutor(_REMOTE_THREADS) as pool:
            context = copy_context()  # or a pause between tries would not notice that the run has stopped
            list(pool.map(lambda origin: context.copy().run(origin.download, advance), origins))


def _disk_reads() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_inblock


def _read_ahead(files: Sequence[Found]) -> None:
    """Ask the disk for many files at once. One at a time, each costs a wait several times as long as its hashing."""
    for found in files if hasattr(os, "posix_fadvise") else ():
        with suppress(OSError):  # the read that follows reports it
            descriptor = os.open(found.address, os.O_RDONLY)
            try:
                os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_WILLNEED)
            finally:
                os.close(descriptor)


def scan_file(found: Found, advance: Callable[[int], None] | None = None) -> InputFile:
    """Hash as many bytes as the file had when it was listed."""
    assert found.format
    if found.size <= BLOCK_BYTES:
        data = b"".join(_blocks(found, advance)) if found.origin else _block(found, 0, advance)
        return found.hashed(hashlib.sha256(data).hexdigest())
    digest, checksums = hashlib.sha256(), bytearray()
    ranges, line_breaks, shared = [], 0, False
    after_cr = False
    blocks = _passing_through(digest.update, _blocks(found, advance))
    for start, block in zip(range(0, found.size, BLOCK_BYTES), blocks, strict=True):
        checksums += checksum(block)
        if start == 0:
            shared = _can_share(found, block)
        if shared:
            if found.form.mode != "file":  # a CR ends a line too; one before a block's first LF has been counted twice
                line_breaks -= after_cr and block.startswith(b"\n")
                after_cr, block = block.endswith(b"\r"), next(with_line_feeds([block]))
            if start % RANGE_BYTES == 0:
                ranges.append(line_breaks)
            line_breaks += count_line_breaks(block)
    return found.hashed(digest.hexdigest(), bytes(checksums), tuple(ranges))


def _passing_through(update: Callable[[bytes], None], blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Hash each block on another thread, while the next is read. No more threads than that can share one file."""
    with ThreadPoolExecutor(1) as hasher:
        hashing = hasher.submit(update, b"")
        for block in blocks:
            hashing.result()
            hashing = hasher.submit(update, block)
            yield block
        hashing.result()


def _can_share(found: Found, head: bytes) -> bool:
    one_document = found.format == "text" and found.form.mode == "file"
    if found.size <= RANGE_BYTES or found.form.encoding or one_document:
        return False
    return found.format in FORMATS and FORMATS[found.format].can_share(head)


def _blocks(found: Found, advance: Callable[[int], None] | None) -> Iterator[bytes]:
    blocks = (_block(found, start, advance) for start in range(0, found.size, BLOCK_BYTES))
    return found.origin.verified(blocks) if found.origin else blocks


def _block(found: Found, start: int, advance: Callable[[int], None] | None) -> bytes:
    length = min(BLOCK_BYTES, found.size - start)
    block = fetch(found.address, start, length, found.origin)
    if len(block) != length:
        raise ChangedError(found.address)
    if advance:
        advance(length)
    return block
