"""The kinds of dataset. A kind says how inputs become tokens and how to check them; shards are the same for all."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from tokenmill.arrays.documents import Documents
from tokenmill.arrays.ragged import Array
from tokenmill.imports import load
from tokenmill.options import Options

if TYPE_CHECKING:
    from tokenmill.corpus.tally import Tally


class Encoder(Protocol):
    """Built as Encoder(tokenizer_folder, settings), which refuses a tokenizer that cannot serve."""

    vocab_size: int
    framing: dict[str, Any]  # goes into the manifest, and is all that the checker is told
    identity: dict[str, Any]  # every setting that shapes the tokens, for step keys

    def encode(self, unit: Any, tally: "Tally") -> Iterator[Documents]:
        """Yield one unit of input as batches with `tokens`, counting in `tally` whatever is left out."""


class Problem(NamedTuple):
    check: str
    row: int | None
    message: str


class Checker(Protocol):
    """Built as Checker(tokenizer_folder, framing). `checks` names the checks that it makes."""

    vocab_size: int
    checks: tuple[str, ...]

    def check(self, documents: Documents, reference_rows: Array) -> Iterator[Problem]:
        """Check a batch whose standard columns and id range are sound; encode `reference_rows` again."""


_KINDS = {
    "text": ("tokenmill.dataset.text:TextEncoder", "tokenmill.dataset.text:TextChecker"),
    "chat": ("tokenmill.chat.encoder:ChatEncoder", "tokenmill.chat.checker:ChatChecker"),
    "actions": ("tokenmill.actions.dataset:ActionEncoder", "tokenmill.actions.dataset:ActionChecker"),
}


def open_encoder(kind: str, tokenizer: Path, settings: Options) -> Encoder:
    encoder: Encoder = load(_KINDS[kind][0])(tokenizer, settings)
    return encoder


def open_checker(kind: str, tokenizer: Path, framing: dict[str, Any]) -> Checker:
    checker: Checker = load(_KINDS[kind][1])(tokenizer, framing)
    return checker
