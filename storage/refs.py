"""Names and references: `[kind/]name[@number|@alias]`, or the start of a digest."""

import re
import unicodedata
from dataclasses import dataclass

from tokenmill.errors import InputError
from tokenmill.io.locations import redact

MAX_NAME_LENGTH = 100
MAX_NUMBER = 2**31 - 1
LATEST = "latest"

_DIGEST = re.compile(r"(?:sha256:)?([0-9a-f]{4,64})")


class UnknownRefError(InputError):
    """No version has this reference."""


@dataclass(frozen=True)
class Ref:
    kind: str | None
    name: str
    number: int | None
    alias: str | None


def is_name(text: str) -> bool:
    """Letters, marks and digits of any script, and . _ + - after the first: nothing special in a path or ref."""
    return (
        0 < len(text) <= MAX_NAME_LENGTH
        and text[0].isalnum()
        and ".." not in text
        and all(character in "._+-" or unicodedata.category(character)[0] in "LMN" for character in text)
    )


def check_name(name: str, what: str = "name") -> str:
    if not is_name(name):
        raise InputError(
            f"{redact(name)[:120]!r} cannot be the {what}. Use up to {MAX_NAME_LENGTH} letters, digits and . _ + -, "
            'begin with a letter or digit, and leave out "..".'
        )
    return name


def check_alias(alias: str) -> str:
    if alias.isdigit() or alias == LATEST:
        raise InputError(f'"{alias}" cannot be an alias, since @{alias} already names a version. Try a word like prod.')
    return check_name(alias, "alias")


def format_ref(kind: str, name: str, version: int | str) -> str:
    return f"{kind}/{name}@{version}"


def digest_prefix(text: str) -> str | None:
    """Return "sha256:HEX" when the text could be the start of a digest."""
    match = _DIGEST.fullmatch(text.lower())
    return f"sha256:{match[1]}" if match else None


def parse_ref(text: str) -> Ref:
    """
    >>> parse_ref("tokenizer/web@prod")
    Ref(kind='tokenizer', name='web', number=None, alias='prod')
    """
    left, at, version = text.partition("@")
    kind, slash, name = left.rpartition("/")
    numbered = version.isascii() and version.isdigit()
    parts = [name, *([kind] if slash else []), *([version] if at else [])]
    if not all(map(is_name, parts)) or (numbered and int(version) > MAX_NUMBER):
        raise InputError(
            f"{redact(text)[:200]!r} is not a reference. Write [kind/]name[@number|@alias], like tokenizer/web@3, or "
            "the start of a digest. `tokenmill ls` lists what there is."
        )
    alias = version if at and not numbered and version != LATEST else None
    return Ref(kind or None, name, int(version) if numbered else None, alias)
