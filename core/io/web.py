"""Requests to web servers: logins, retries within a time limit, and errors that give the cause and the remedy."""

import logging
import netrc
import os
import re
import ssl
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from functools import cache
from http.client import responses
from pathlib import Path
from typing import Any, TypeVar

import httpx

from tokenmill import progress
from tokenmill.errors import InputError
from tokenmill.io.locations import redact
from tokenmill.io.remote_failures import kinds_of

T = TypeVar("T")

PAUSE_SECONDS = (0.5, 2.0, 4.0, 8.0, 16.0)
SILENCE_SECONDS = 30
PATIENCE_SECONDS = 330
"""No try starts later than this after the last progress. The hub counts requests in windows of five minutes."""

_PASSING_STATUSES = {408, 425, 429, 500, 502, 503, 504}
_PASSING_NAMES = {"TimeoutException", "NetworkError", "RemoteProtocolError"}  # the hub's client has its own httpx
_LOGIN = "Put a login for this host in ~/.netrc, or download the file and give its path."
_REMEDIES = {401: _LOGIN, 403: f"The link may have expired, or need a login. {_LOGIN}", 404: "Check the URL."}

_TOKEN = "set HF_TOKEN to a token that may read it, on any Dask workers too."
_NO_DATASET = f"the hub has no such dataset, or it is private. Check the name; for a private one, {_TOKEN}"
_HUB_CAUSES = {
    "GatedRepo": f"the dataset is gated. Ask for access on its page, and {_TOKEN}",
    "RepoNotFound": _NO_DATASET,
    "RevisionNotFound": "the dataset has no such branch, tag or commit. Check what follows the @; write a / as %2F.",
}


class ShortBodyError(Exception):
    """A response ended before its last byte."""


class MissingError(InputError):
    """The server says that nothing is at this URL."""


def _without_secrets(record: logging.LogRecord) -> bool:
    record.msg, record.args = redact(record.getMessage()), ()
    return True


for _name in ("httpx", "httpcore.http11"):  # they log each URL, also a signed one that a redirect leads to
    logging.getLogger(_name).addFilter(_without_secrets)


@cache
def _client(process: int) -> httpx.Client:
    """A connection does not survive a fork. httpx drops a login or a token when a redirect leaves the origin."""
    return httpx.Client(follow_redirects=True, headers={"Accept-Encoding": "identity"})


def _login() -> httpx.Auth | None:
    path = Path(os.environ.get("NETRC", "~/.netrc")).expanduser()
    try:
        return httpx.NetRCAuth(str(path)) if path.is_file() else None
    except netrc.NetrcParseError as error:  # its message may quote a password
        raise InputError(f'{path}, line {error.lineno}: write "machine HOST login NAME password WORD".') from None


@contextmanager
def request(method: str, url: str, headers: Mapping[str, str]) -> Iterator[httpx.Response]:
    """Yield a successful response whose body is not yet read."""
    login = None if "authorization" in headers else _login()
    with _client(os.getpid()).stream(method, url, headers=headers, auth=login, timeout=SILENCE_SECONDS) as response:
        yield response.raise_for_status()


def persist(address: str, action: Callable[[], T], done: Callable[[], int] = lambda: 0) -> T:
    """Call `action` until it succeeds. Patience starts anew whenever `done`, a count of bytes, reaches a new height.

    What cannot be mended becomes an InputError about `address`, so that no caller retries on top of this.
    """
    tries, most, since = 0, 0, time.monotonic()
    while True:
        try:
            return action()
        except Exception as error:
            response = getattr(error, "response", None)
            kinds = kinds_of(error)
            if response is not None and response.status_code not in _PASSING_STATUSES:
                raise _refusal(address, response) from None
            if response is not None:
                cause, asked = _answer(response), _asked_pause(response.headers)
            elif isinstance(error, ShortBodyError) or (kinds & _PASSING_NAMES and not _is_untrusted(error)):
                cause, asked = redact(str(error)).rstrip(".") or type(error).__name__, 0
            elif kinds & {"RequestError", "InvalidURL"}:
                raise _failure(address, error) from None
            else:
                raise
        if done() > most:
            tries, most, since = 0, done(), time.monotonic()
        tries, spent = tries + 1, time.monotonic() - since
        if tries > len(PAUSE_SECONDS) or spent + (pause := max(PAUSE_SECONDS[tries - 1], asked)) > PATIENCE_SECONDS:
            remedy = f"It asks for a wait of {asked:,.0f} s" if asked else "Check the URL and the network"
            raise InputError(f"{redact(address)}: gave up at try {tries} ({cause}). {remedy}, then run again.")
        if pause > max(PAUSE_SECONDS):
            progress.notice(f"{redact(address)}: {cause}, and asks for a wait of {pause:.0f} s.")
        progress.sleep(pause)


def _asked_pause(headers: Mapping[str, str]) -> float:
    """Read Retry-After, which is seconds or a date, or else the hub's RateLimit, such as "api";r=0;t=55."""
    after = headers.get("Retry-After", "")
    if after.isdecimal():
        return float(after)
    with suppress(ValueError):
        return max(0, parsedate_to_datetime(after).timestamp() - time.time())
    spent = re.search(r"\br=0;\s*t=(\d+)", headers.get("RateLimit", ""))
    return float(spent[1]) if spent else 0


def _answer(response: Any) -> str:
    """Name only the host, since the URL that a redirect leads to is often signed."""
    return f"{response.url.host} answered {response.status_code} {responses.get(response.status_code, '')}".strip()


def _refusal(address: str, response: Any) -> InputError:
    status, code = response.status_code, response.headers.get("X-Error-Code")
    problem = f"{_answer(response)}. {_REMEDIES.get(status, 'Check the URL.')}"
    if address.startswith("hf://"):
        if code in _HUB_CAUSES:
            return InputError(f"{address}: {_HUB_CAUSES[code]}")
        if status in (401, 403):  # without a token, the hub answers alike for a private and a missing dataset
            refused = f"access was refused ({_answer(response)}). Check the name, and {_TOKEN}"
            problem = refused if "authorization" in response.request.headers or status == 403 else _NO_DATASET
    return (MissingError if status == 404 else InputError)(f"{redact(address)}: {problem}")


def _is_untrusted(error: BaseException | None) -> bool:
    while error and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return error is not None


def _failure(address: str, error: Exception) -> InputError:
    if type(error).__name__ == "LocalProtocolError":  # its message quotes the header
        return InputError(f"{redact(address)}: the token or login holds a character that cannot be sent. Correct it.")
    remedy = "If you trust its issuer, name that in SSL_CERT_FILE." if _is_untrusted(error) else "Check the URL."
    return InputError(f"{redact(address)}: cannot be fetched ({redact(str(error)).rstrip('.')}). {remedy}")
