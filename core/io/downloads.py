"""A file on a web server or the hub, read at any offset: from one download where there is room, and else by ranges."""

import fcntl
import hashlib
import os
import re
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import httpx

from tokenmill import progress
from tokenmill.errors import InputError
from tokenmill.imports import require
from tokenmill.io import web
from tokenmill.io.filesystems import read_bytes
from tokenmill.io.locations import redact

_CODECS = {"gzip": "gzip", "x-gzip": "gzip", "deflate": "gzip", "br": "brotli", "zstd": "zstd"}
_CONTENT_RANGE = re.compile(r"bytes (\d+)-\d+/(\d+)")
_PIECE_BYTES = 1 << 20


class Served(NamedTuple):
    """What a response's headers say of the whole file, and where in it the body starts."""

    start: int
    size: int | None
    stamp: str
    """The ETag, or else the time of the last change, or else nothing."""
    encoding: str

    @classmethod
    def of(cls, response: httpx.Response) -> "Served":
        headers = response.headers
        encoding = headers.get("Content-Encoding", "").lower().replace("identity", "")
        start, size = "0", headers.get("Content-Length")
        if response.status_code == httpx.codes.PARTIAL_CONTENT:
            part = _CONTENT_RANGE.fullmatch(headers.get("Content-Range", ""))
            start, size = part.groups() if part else ("-1", None)
        stamp = headers.get("ETag") or headers.get("Last-Modified", "")
        return cls(int(start), int(size) if size and not encoding else None, stamp, encoding)

    @property
    def etag(self) -> str | None:
        """The stamp, if it vouches for the bytes, as a weak ETag or a time does not."""
        return (
            None if self.encoding or self.stamp.startswith("W/") or self.stamp.endswith("GMT") else self.stamp or None
        )


@dataclass(eq=False)
class WebFile:
    """It travels to Dask workers, so it holds no token: each process sends its own."""

    address: str
    url: str
    size: int | None = None
    claim: str | None = None
    """The hub's hash: "sha256:…", or "git:…" for a blob's id."""
    listed: Served | None = None
    copy: Path | None = None
    """Where the run keeps it once it is downloaded."""

    def __post_init__(self) -> None:
        self._lock = threading.Lock()
        self._spool: IO[bytes] | None = None  # a download with no place in a run: nameless, and gone with this object

    def __repr__(self) -> str:
        return f"WebFile({redact(self.address)!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return WebFile, (self.address, self.url, self.size, self.claim, self.listed, self.copy)

    @classmethod
    def at(cls, url: str) -> "WebFile":
        """Learn a file's size, by downloading it if the server does not tell."""
        file = cls(url, url)
        file.listed = web.persist(url, file._probe)
        file.size = file.listed.size
        if file.size is None:
            file.size = os.fstat(file._spooled().fileno()).st_size
        return file

    def has_changed(self) -> bool:
        """Ask the server again. A commit on the hub cannot change."""
        with suppress(httpx.HTTPError):  # the run has what it needs, whatever has become of the server
            return self.listed is not None and self._probe() != self.listed
        return False

    def read(self, start: int, length: int) -> bytes:
        """Return up to `length` bytes from `start`."""
        assert self.size is not None
        length = min(length, self.size - start)
        if length <= 0:
            return b""
        if copy := self.download():
            return read_bytes(str(copy), start, length)
        if self._spool is None:
            data = bytearray()
            if web.persist(self.address, partial(self._receive_range, data, start, length), data.__len__):
                return bytes(data)
        return os.pread(self._spooled().fileno(), length, start)

    def download(self, advance: Callable[[int], None] | None = None) -> Path | None:
        """Make the run's copy, once for all the threads and workers that see its folder."""
        if self.copy is None or not os.access(self.copy.parent, os.W_OK):
            return None
        if not self.copy.exists():
            partial_copy = self.copy.with_suffix(".part")
            with self.copy.with_suffix(".lock").open("ab") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if not self.copy.exists():
                    with partial_copy.open("w+b") as target:
                        self._save(target, self.copy.parent, advance, allotted=self.size or 0)
                    partial_copy.rename(self.copy)
        return self.copy

    def verified(self, pieces: Iterable[bytes]) -> Iterator[bytes]:
        """Pass on all the file's bytes, and raise at their end unless they have the hash that the hub claims."""
        if self.claim is None:
            yield from pieces
            return
        kind, _, expected = self.claim.partition(":")
        digest = hashlib.sha256() if kind == "sha256" else hashlib.sha1(b"blob %d\0" % (self.size or 0))
        for piece in pieces:
            digest.update(piece)
            yield piece
        if digest.hexdigest() != expected:
            raise self.mismatch()

    def mismatch(self) -> InputError:
        if self.claim:
            problem = "the bytes are not those that the hub lists. Run again; if it recurs, check any mirror or proxy."
        else:
            problem = "the file changed during the run. Run again once nothing writes to it."
        return InputError(f"{redact(self.address)}: {problem}")

    def _request(self, method: str, span: str | None = None) -> AbstractContextManager[httpx.Response]:
        headers = require("huggingface_hub.utils", extra="hf").build_hf_headers() if self.claim else {}
        return web.request(method, self.url, headers | ({"Range": f"bytes={span}"} if span else {}))

    def _probe(self) -> Served:
        """Many servers refuse HEAD, as does a link that is signed for GET. An empty file has no first byte."""
        try:
            with self._request("HEAD") as response:
                if (served := Served.of(response)).size:
                    return served
        except (httpx.HTTPStatusError, httpx.RemoteProtocolError) as error:
            if isinstance(error, httpx.HTTPStatusError) and "Retry-After" in error.response.headers:
                raise
        try:
            with self._request("GET", "0-0") as response:
                return Served.of(response)
        except httpx.HTTPStatusError as error:
            if error.response.status_code != httpx.codes.REQUESTED_RANGE_NOT_SATISFIABLE:
                raise
            return Served(0, None, "", "")

    def _check(self, served: Served) -> None:
        etags = served.etag, self.listed and self.listed.etag
        if any(None not in pair and pair[0] != pair[1] for pair in (etags, (served.size, self.size))):
            raise self.mismatch()

    def _receive_range(self, data: bytearray, start: int, length: int) -> bool:
        """Fill `data`, or return False if the server does not serve ranges of the file as it is."""
        with self._request("GET", f"{start + len(data)}-{start + length - 1}") as response:
            self._check(served := Served.of(response))
            if served.start != start + len(data) or served.size is None:
                return False
            if response.status_code != httpx.codes.PARTIAL_CONTENT and length < served.size:
                return False
            for piece in response.iter_raw():
                data += piece
                if len(data) > length:
                    return False
        if len(data) < length:
            raise web.ShortBodyError("the response was cut short")
        return True

    def _spooled(self) -> IO[bytes]:
        with self._lock, ExitStack() as on_failure:
            if self._spool is None:
                spool = on_failure.enter_context(tempfile.TemporaryFile())
                self._save(spool, Path(tempfile.gettempdir()), None)
                weakref.finalize(self, on_failure.pop_all().close)
                self._spool = spool
            return self._spool

    def _save(self, target: IO[bytes], folder: Path, advance: Callable[[int], None] | None, allotted: int = 0) -> None:
        """Write the whole file, and check it."""
        if self._spool:
            self._spool.seek(0)
            shutil.copyfileobj(self._spool, target)
            return
        transfer = _Transfer(self, target, folder, max(room_in(folder), allotted), advance)
        web.persist(self.address, transfer.resume, target.tell)
        if self.size not in (None, target.tell()):
            raise self.mismatch()
        target.seek(0)
        for _ in self.verified(iter(partial(target.read, _PIECE_BYTES), b"")) if self.claim else ():
            pass


class _Transfer:
    """One download, over as many connections as it takes."""

    def __init__(
        self, file: WebFile, target: IO[bytes], folder: Path, room: int, advance: Callable[[int], None] | None
    ) -> None:
        self._file, self._target, self._folder, self._room, self._advance = file, target, folder, room, advance
        self._first: Served | None = None
        self._reported = 0

    def resume(self) -> None:
        """Go on from the last byte only where a stamp or a hash would show that two versions had been joined."""
        first, target = self._first, self._target
        done = target.tell() if first and first.size and (first.stamp or self._file.claim) else 0
        with self._file._request("GET", f"{done}-" if done else None) as response:
            self._file._check(served := Served.of(response))
            if served.start == 0:
                self._first = served
                target.seek(0)
                target.truncate()
            elif first is None or served != first._replace(start=done):
                self._first = None
                raise web.ShortBodyError("the rest of the response did not fit its start")
            if served.encoding:
                self._decode(response, served.encoding)
            else:
                self._write(response.iter_raw(), target)
        if not served.encoding and target.tell() < (served.size or self._file.size or 0):
            raise web.ShortBodyError("the response was cut short")
        target.flush()

    def _decode(self, response: httpx.Response, encoding: str) -> None:
        """Arrow decodes, since httpx would take a stream that is cut short, or its first member, for the whole."""
        import pyarrow

        if encoding not in _CODECS:
            raise InputError(
                f'{redact(self._file.address)}: the server sends it in the encoding "{encoding}", which cannot be '
                "read. Download the file, and give its path."
            )
        with tempfile.TemporaryFile(dir=self._folder) as encoded:
            self._write(response.iter_raw(), encoded)
            encoded.seek(0)
            stream = pyarrow.CompressedInputStream(encoded, _CODECS[encoding])

            def decoded() -> bytes:
                try:
                    return bytes(stream.read(_PIECE_BYTES))
                except OSError as error:
                    raise web.ShortBodyError(f"the {encoding} response was cut short or damaged") from error

            self._write(iter(decoded, b""), self._target)

    def _write(self, pieces: Iterable[bytes], target: IO[bytes]) -> None:
        for piece in pieces:
            target.write(piece)
            if self._file.size is not None and self._target.tell() > self._file.size:
                raise self._file.mismatch()
            if target.tell() > self._room:
                raise InputError(
                    f"{redact(self._file.address)}: the server gives it only whole, and it needs more than half of the "
                    f"free space in {self._folder}. Set TMPDIR to a larger disk, or download it and give its path."
                )
            progress.check_cancelled()
            if self._advance and (new := self._target.tell() - self._reported) >= _PIECE_BYTES:
                self._reported += new
                self._advance(new)


def room_in(folder: Path) -> int:
    """Downloads leave half of the free space for what the run makes."""
    return shutil.disk_usage(folder).free // 2


class Downloads(ExitStack):
    """The places of one run's downloads. Their folder is made when it is first needed, and removed on exit."""

    def __init__(self, scratch: Callable[[], AbstractContextManager[Path]]) -> None:
        super().__init__()
        self._scratch = scratch
        self._folder: Path | None = None
        self._room = 0
        self._files: list[WebFile] = []

    def allot(self, files: Iterable[WebFile]) -> list[WebFile]:
        """Give a place to each file that still fits, and return the others."""
        others = []
        for file in files:
            if self._folder is None:
                self._folder = self.enter_context(self._scratch())
                self._room = room_in(self._folder)
            if file.size is not None and file.size <= self._room:
                file.copy, self._room = self._folder / str(len(self._files)), self._room - file.size
                self._files.append(file)
            else:
                others.append(file)
        return others

    def changed(self) -> list[str]:
        """Return the downloaded files that their servers have changed since, which no read of a copy can notice."""
        downloaded = [file for file in self._files if file.copy and file.copy.exists()]
        return [redact(file.address) for file in downloaded if file.has_changed()]
