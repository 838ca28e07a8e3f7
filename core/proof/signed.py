"""What is signed, and holding it against what is there: a folder, one file, or the head of an audit."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from tokenmill.errors import CheckError
from tokenmill.proof.checkpoint import entries, hash_files
from tokenmill.proof.signature import ITSELF, Statement

_HEAD = "tokenmill audit head "


@dataclass(frozen=True)
class Differences:
    """File names. `not_checked` are there, and the signature says that it does not cover them."""

    changed: list[str]
    added: list[str]
    missing: list[str]
    not_checked: list[str]


def compare_files(statement: Statement, place: Path, signature: Path) -> Differences:
    """Only files that are found below `place` are opened, whatever names the statement has."""
    # A signature that is a link does not excuse its target, which could be a card or a config with the envelope in it.
    own = os.path.relpath(signature.parent.resolve() / signature.name, place.resolve())
    signed = dict(statement.files)
    if place.is_dir():
        found = dict(entries(place, {*statement.ignored, own} - signed.keys()))
    else:  # such as an export's one file, or a model that was signed as a file
        found = {place.name: place}
        signed = {place.name if name == ITSELF else name: sha256 for name, sha256 in signed.items()}
    hashes = hash_files({name: path for name, path in found.items() if name in signed and path.is_file()})
    return Differences(
        changed=[name for name in found if name in signed and hashes.get(name) != signed[name]],
        added=[name for name in found if name not in signed],
        missing=[name for name in signed if name not in found],
        not_checked=[name for name in statement.ignored if name != own and os.path.lexists(place / name)],
    )


def head_statement(head: str) -> Statement:
    """A head is signed as a file of that one line, so that model-signing's own tool can check it too."""
    return Statement(_HEAD + head, {ITSELF: hashlib.sha256(f"{head}\n".encode()).hexdigest()})


def signed_head(statement: Statement) -> str:
    head = statement.subject.removeprefix(_HEAD)
    if statement != head_statement(head):
        raise CheckError(f"That signature is of {statement.subject!r}, not of a head. Give one from `audit --key`.")
    return head
