"""How Python values are written into the registry's text columns, and read back."""

import getpass
import json
import os
from datetime import UTC, datetime
from typing import Any

from tokenmill.io.locations import redact


def is_plain(text: str) -> bool:
    return "://" not in text and text.isprintable()


def as_text(text: str) -> str:
    """Hide URLs' passwords, and spell out what a database refuses: NUL, and the stray bytes of a file name."""
    return (redact(text) if "://" in text else text).encode(errors="backslashreplace").decode().replace("\0", "\\x00")


def without_passwords(value: Any) -> Any:
    if isinstance(value, dict):
        return {without_passwords(key): without_passwords(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [without_passwords(item) for item in value]
    return redact(value) if isinstance(value, str) and "://" in value else value


def as_json(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))


def as_time(moment: datetime) -> str:
    """A time with no zone is local."""
    return moment.astimezone(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")


def now() -> str:
    return as_time(datetime.now(UTC))


def current_user() -> str:
    try:
        return as_text(getpass.getuser())
    except (KeyError, OSError):  # a container may run under an id that has no name
        return f"uid {os.getuid()}"
