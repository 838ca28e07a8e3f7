"""Telling paths from URLs, and hiding the passwords in URLs."""

import re

HUB_DATASETS = "hf://datasets/"

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")
# A password may hold a slash. What follows the colon is none in a web server's port, an IPv6 address or a chained URL.
_PASSWORD = re.compile(r"((?!(?:(?<=http)|(?<=https))://[^\s:/]*:\d{1,5}/)://(?!\[)[^\s:/]*:)(?!:\w+://)\S*@")
_TOKEN_AS_USER = re.compile(r"(?i)(https?://)[^\s:/?#@]+@")
_SECRET_PARAMETER = re.compile(
    r"(?i)([?&][\w-]*(?:password|passwd|pwd|secret|token|signature|sig|key|credential|auth|jwt|hmac)=)[^\s&]*"
)


def is_url(location: str) -> bool:
    return _URL.match(location) is not None


def is_web(location: str) -> bool:
    return location[:8].lower().startswith(("http://", "https://"))


def redact(text: str) -> str:
    """Hide the password of every URL in a text."""
    return _SECRET_PARAMETER.sub(r"\1***", _TOKEN_AS_USER.sub(r"\1***@", _PASSWORD.sub(r"\1***@", text)))
