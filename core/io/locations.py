"""Paths and fsspec URLs: telling them apart, reading either, hiding passwords, and retrying passing errors."""

import errno
import os
import re
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from tokenmill.errors import InputError
from tokenmill.imports import require
from tokenmill.io.files import is_inside

T = TypeVar("T")

RETRY_SECONDS = (0.5, 2.0, 8.0)
HUB_DATASETS = "hf://datasets/"

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")
# A password may hold a slash. What follows the colon is none in a web server's port, an IPv6 address or a chained URL.
_PASSWORD = re.compile(r"((?!(?:(?<=http)|(?<=https))://[^\s:/]*:\d{1,5}/)://(?!\[)[^\s:/]*:)(?!:\w+://)\S*@")
_TOKEN_AS_USER = re.compile(r"(?i)(https?://)[^\s:/?#@]+@")
_SECRET_PARAMETER = re.compile(
    r"(?i)([?&][\w-]*(?:password|passwd|pwd|secret|token|signature|sig|key|credential|auth|jwt|hmac)=)[^\s&]*"
)
_PASSING = {errno.EIO, errno.EAGAIN, errno.EBUSY, errno.ESTALE, errno.ENETDOWN, errno.ENETUNREACH, errno.EHOSTUNREACH}
_PASSING_NAMES = {"EndpointConnectionError", "ConnectionClosedError", "ReadTimeoutError", "ConnectTimeoutError",
                  "ClientConnectionError", "ClientPayloadError", "FSTimeoutError"}  # fmt: skip


def is_url(location: str) -> bool:
    return _URL.match(location) is not None


def is_web(location: str) -> bool:
    return location[:8].lower().startswith(("http://", "https://"))


def redact(text: str) -> str:
    """Hide the password of every URL in a text."""
    return _SECRET_PARAMETER.sub(r"\1***", _TOKEN_AS_USER.sub(r"\1***@", _PASSWORD.sub(r"\1***@", text)))


def open_filesystem(url: str) -> tuple[Any, str]:
    """Return the fsspec file system for a URL, and the path within it. Listings are never cached."""
    import fsspec

    if url.startswith(("s3://", "s3a://")):
        require("s3fs", extra="s3")
    try:
        filesystem, path = fsspec.core.url_to_fs(url, use_listings_cache=False)
    except (ImportError, ValueError) as error:
        raise InputError(f"{redact(url)}: cannot open this kind of URL. {redact(str(error))}") from None
    return filesystem, path


def is_passing(error: BaseException) -> bool:
    """Tell whether an error is an I/O fault that may be gone on the next try. Bad input and a full disk are not."""
    if isinstance(error, ConnectionError | TimeoutError):
        return True
    if any(kind.__name__ in _PASSING_NAMES for kind in type(error).__mro__):  # optional libraries' own types
        return True
    return isinstance(error, OSError) and error.errno in _PASSING


def retrying(action: Callable[[], T]) -> T:
    """Call `action`, and again after a pause while it fails with a passing error."""
    for seconds in RETRY_SECONDS:
        try:
            return action()
        except Exception as error:
            if not is_passing(error):
                raise
        time.sleep(seconds)
    return action()


def remotely(url: str, action: Callable[[Any, str], T]) -> T:
    """Call `action(filesystem, path)`, retrying. A connection does not survive a fork, so callers keep none."""
    return retrying(lambda: action(*open_filesystem(url)))  # fsspec caches one for each process


def read_bytes(location: str, start: int = 0, count: int | None = None, *, below: str = "") -> bytes:
    """Return up to `count` bytes from `start`, or the whole file, retrying. `location` is an absolute path or a URL.

    `below`, such as "/a.json", leads from it to the file. Not every URL ends with its path.
    """
    if location.startswith("/"):
        return retrying(partial(_read_local, location + below, start, count))
    limits = {} if count is None else {"start": start, "end": start + count}
    return b"" if count == 0 else bytes(remotely(location, lambda fs, path: fs.cat_file(path + below, **limits)))


def _read_local(path: str, start: int, count: int | None) -> bytes:
    descriptor = os.open(path, os.O_RDONLY)  # a third of the system calls of open(), which tells on small files
    try:
        return os.pread(descriptor, os.fstat(descriptor).st_size if count is None else count, start)
    finally:
        os.close(descriptor)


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
