"""Reading a path or an fsspec URL, and trying again for a limited time."""

import hashlib
import io
import os
import re
import socket
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from tokenmill import progress
from tokenmill.errors import InputError, RemoteError
from tokenmill.imports import require
from tokenmill.io.files import is_inside
from tokenmill.io.locations import redact
from tokenmill.io.remote_failures import cause_and_remedy, is_passing

T = TypeVar("T")

RETRY_SECONDS = (0.5, 2.0, 8.0)
REMOTE_RETRY_SECONDS = (0.5, 2.0, 8.0, 16.0)
PATIENCE_SECONDS = 30
"""Once this much has passed since the first failure, the next one is final."""
SILENCE_SECONDS = 15

_BLOCK_BYTES = 32 << 20
_S3 = re.compile(r"(?:^|::)(s3a?)://")


def open_filesystem(url: str) -> tuple[Any, str]:
    """Return the fsspec file system for a URL, and the path within it. Listings are never cached."""
    import fsspec

    options = {}
    for protocol in _S3.findall(url):
        require("s3fs", extra="s3")
        require("aiobotocore", extra="s3")
        options[protocol] = {"config_kwargs": _s3_limits() | fsspec.config.conf.get("s3", {}).get("config_kwargs", {})}
    try:
        filesystem, path = fsspec.core.url_to_fs(url, use_listings_cache=False, **options)
    except (ImportError, ValueError) as error:
        raise InputError(f"{redact(url)}: cannot open this kind of URL. {redact(str(error))}") from None
    if _S3.match(url):
        filesystem.retries = 1  # its five tries would multiply botocore's and ours
    return filesystem, path


def _s3_limits() -> dict[str, Any]:
    """botocore repeats a request once, so that one bad page or part does not start a listing or an upload afresh."""
    return {
        "read_timeout": SILENCE_SECONDS,
        "retries": {"mode": "standard", "total_max_attempts": 2},
        "connector_args": {"socket_factory": _impatient_socket},
    }


def _impatient_socket(address: tuple[Any, ...]) -> socket.socket:
    """The time-out for reading starts only once all is sent, so a server that stops taking an upload would hold it."""
    connection = socket.socket(*address[:3])
    if hasattr(socket, "TCP_USER_TIMEOUT"):  # Linux
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, int(SILENCE_SECONDS * 1000))
    return connection


def _retrying(action: Callable[[], T], pauses: Sequence[float]) -> T:
    deadline = None
    for seconds in pauses:
        try:
            return action()
        except Exception as error:
            deadline = deadline or time.monotonic() + PATIENCE_SECONDS
            if not is_passing(error) or time.monotonic() >= deadline:
                raise
        progress.sleep(seconds)
    return action()


def remotely(url: str, action: Callable[[Any, str], T]) -> T:
    """Call `action(filesystem, path)`, retrying. Every use of a file system goes through here, and none is kept.

    A missing file stays a FileNotFoundError. Any other failure there becomes a RemoteError, which nobody retries.
    """
    try:  # a connection does not survive a fork, and fsspec caches one for each process
        return _retrying(lambda: action(*open_filesystem(url)), REMOTE_RETRY_SECONDS)
    except progress.CancelledError:
        raise
    except Exception as error:
        if problem := cause_and_remedy(error):
            raise RemoteError(redact(f"{redact(url)}: {problem}, then try again.")) from None
        raise


def read_bytes(location: str, start: int = 0, count: int | None = None, *, below: str = "") -> bytes:
    """Return up to `count` bytes from `start`, or the whole file, retrying. `location` is an absolute path or a URL.

    `below`, such as "/a.json", leads from it to the file. Not every URL ends with its path.
    """
    if location.startswith("/"):
        return _retrying(partial(_read_local, location + below, start, count), RETRY_SECONDS)
    limits = {} if count is None else {"start": start, "end": start + count}
    return b"" if count == 0 else bytes(remotely(location, lambda fs, path: fs.cat_file(path + below, **limits)))


def _read_local(path: str, start: int, count: int | None) -> bytes:
    descriptor = os.open(path, os.O_RDONLY)  # a third of the system calls of open(), which tells on small files
    try:
        return os.pread(descriptor, os.fstat(descriptor).st_size if count is None else count, start)
    finally:
        os.close(descriptor)


class RemoteFile(io.RawIOBase):
    """A file that exists, of which each read is one call of `remotely`. fsspec's own would read past that."""

    def __init__(self, url: str, *, below: str = "") -> None:
        info = remotely(url, lambda fs, path: fs.info(path + below))
        if info["type"] == "directory":
            raise IsADirectoryError(redact(url + below))
        self._read, self._size, self._position = partial(read_bytes, url, below=below), int(info["size"]), 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1, /) -> bytes:
        left = max(0, self._size - self._position)
        data = self._read(self._position, left if size < 0 else min(size, left))
        self._position += len(data)
        return data

    def sha256(self) -> str:
        digest = hashlib.sha256()
        while block := self.read(_BLOCK_BYTES):
            digest.update(block)
        return digest.hexdigest()


def download(url: str, target: Path, *, below: str = "") -> None:
    remotely(url, lambda fs, path: fs.get_file(path + below, str(target)))


def download_folder(url: str, folder: Path) -> None:
    """Copy every file below a URL into a local folder."""
    names = remotely(url, lambda fs, root: [key.removeprefix(root) for key in fs.find(root)])
    if not names:
        raise InputError(f"{redact(url)}: nothing is there. Check the URL and the credentials.")
    for name in names:
        if is_inside(folder, name.lstrip("/")) and not name.endswith("/"):
            target = folder / name.lstrip("/")
            target.parent.mkdir(parents=True, exist_ok=True)
            download(url, target, below=name)
