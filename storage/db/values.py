"""How Python values are written into the registry's text columns, and read back."""

import getpass
import json
import os
from datetime import UTC, datetime
from typing import Any

from tokenmill.io.locations import redact
from tokenmill.json_records import as_time

_LOCATIONS_AND_MESSAGES = {"path", "location", "source", "from", "out", "html", "message", "problems", "warnings"}


def is_plain(text: str) -> bool:
    return "://" not in text and text.isprintable()


def as_text(text: str) -> str:
    """Spell out what a database refuses: NUL, and the stray bytes of a file name."""
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\x00")


def as_redacted(text: str) -> str:
    """The same for a location or a message, whose URLs lose their passwords."""
    return as_text(without_passwords(text))


def without_passwords(value: Any, *, hide: bool = True) -> Any:
    """Redact a message, or the locations and messages in an object. Its other text, such as a token, is the user's."""
    if isinstance(value, dict):
        return {key: without_passwords(item, hide=key in _LOCATIONS_AND_MESSAGES) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [without_passwords(item, hide=hide) for item in value]
    return redact(value) if hide and isinstance(value, str) and "://" in value else value


def as_json(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))


def now() -> str:
    return as_time(datetime.now(UTC))


def current_user() -> str:
    try:
        return as_text(getpass.getuser())
    except (KeyError, OSError):  # a container may run under an id that has no name
        return f"uid {os.getuid()}"
