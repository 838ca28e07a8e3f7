"""The errors that users see. Each message names the place and the remedy, and is shown without a traceback."""

import difflib
from collections.abc import Iterable, Mapping
from typing import Any


class TokenmillError(Exception):
    """Base of every error that is not a fault in tokenmill itself."""

    exit_status = 2


class InputError(TokenmillError, ValueError):
    """Bad input or usage."""


class CheckError(TokenmillError, ValueError):
    """A check failed. From a flow that ran to its end, `result` is what the command prints with --json."""

    exit_status = 1
    result: dict[str, Any] | None = None


class RemoteError(TokenmillError):
    """Object storage has failed. It is no OSError or ValueError, which readers take for a missing or damaged file."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return ' Did you mean "x"?' for the nearest choice, or "" when none is near."""
    nearest = difflib.get_close_matches(word, list(choices), n=1, cutoff=0.5)
    return f' Did you mean "{nearest[0]}"?' if nearest else ""


def list_counts(counts: Mapping[str, int]) -> str:
    """Return "1,200 empty, 3 duplicate"."""
    return ", ".join(f"{count:,} {reason}" for reason, count in counts.items())
