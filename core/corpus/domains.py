"""The built-in domains, and how a path or a field's value falls into one."""

import os
import unicodedata
from collections.abc import Iterable
from functools import cache

OTHER = "other"
DOMAINS = ("logic", "code", "tools", "web", OTHER)
MAX_DOMAINS_LISTED = 100  # in a run's result, since --domain-field may give one for each document


def domain_of(folders: Iterable[str]) -> str:
    """Return the first built-in domain that is among these folder names: ["Web", "code"] gives "code"."""
    names = {folder.lower() for folder in folders}
    return next((domain for domain in DOMAINS if domain in names), OTHER)


@cache
def folder_domain(folder: str) -> str:
    """Return the domain that a folder stands for, the same on any file system.

    Parentheses mark the inputs that are no corpus, so "(old)" gives "[old]".
    """
    name = unicodedata.normalize("NFC", os.fsencode(folder).decode(errors="backslashreplace")).strip() or OTHER
    return name.replace("(", "[").replace(")", "]") if name[0] == "(" else canonical_domain(name)


def canonical_domain(name: str) -> str:
    """Fold the letter case of a built-in domain; leave any other name as it is."""
    return name.lower() if name.lower() in DOMAINS else name


def domain_order(name: str) -> tuple[int, str]:
    """A sort key: the built-in domains in their order, then the others by name."""
    return (DOMAINS.index(name) if name in DOMAINS else len(DOMAINS), name)
