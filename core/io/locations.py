"""Paths and fsspec URLs: telling them apart, keeping passwords out of sight, and retrying passing errors."""

import errno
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

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")
_PASSWORD = re.compile(r"(://[^\s:/]*:)\S*@")
_SECRET_PARAMETER = re.compile(r"(?i)([?&][\w-]*(?:password|passwd|pwd|secret|token|signature|sig|key)=)[^\s&]*")
_PASSING = {errno.EIO, errno.EAGAIN, errno.EBUSY, errno.ESTALE, errno.ENETDOWN, errno.ENETUNREACH, errno.EHOSTUNREACH}
_PASSING_NAMES = {"EndpointConnectionError", "ConnectionClosedError", "ReadTimeoutError", "ConnectTimeoutError",
                  "ClientConnectionError", "ClientPayloadError", "FSTimeoutError"}  # fmt: skip


def is_url(location: str) -> bool:
    return _URL.match(location) is not None


def redact(text: str) -> str:
    """Hide the password of every URL in a text."""
    return _SECRET_PARAMETER.sub(r"\1***", _PASSWORD.sub(r"\1***@", text))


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


def download_folder(url: str, folder: Path) -> None:
    """Copy every file below a URL into a local folder."""
    filesystem, root = open_filesystem(url)
    keys = retrying(lambda: filesystem.find(root))
    if not keys:
        raise InputError(f"{redact(url)}: nothing is there. Check the URL and the credentials.")
    for key in keys:
        name = key.removeprefix(root).lstrip("/")
        if is_inside(folder, name) and not key.endswith("/"):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            retrying(partial(filesystem.get_file, key, str(folder / name)))
