"""What the checks of every kind of dataset have in common."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from tokenmill.arrays.documents import Documents
from tokenmill.arrays.ragged import Array


class Problem(NamedTuple):
    check: str
    row: int | None
    message: str


class Checker(Protocol):
    """Built as Checker(tokenizer_folder, framing). `checks` names those that it has made, and that could fail."""

    vocab_size: int
    checks: tuple[str, ...]

    def check(self, documents: Documents, reference_rows: Array) -> Iterator[Problem]:
        """Check a batch whose standard columns and id range are sound; encode `reference_rows` again."""


@dataclass(frozen=True)
class Failure:
    """`document` is a row of the shard, from 0."""

    check: str
    file: str | None
    document: int | None
    message: str

    @classmethod
    def at(cls, check: str, file: str, document: int | None, problem: str) -> "Failure":
        place = file if document is None else f"{file}, document {document}"
        return cls(check, file, document, f"{check}: {place}: {problem}")
