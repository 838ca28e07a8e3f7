"""A vocabulary token by token, with marks on the doubtful ones."""

from dataclasses import dataclass
from typing import Literal

from tokenmill.compare.measure import fallback_tokens
from tokenmill.compare.usage import Usage
from tokenmill.errors import InputError
from tokenmill.json_records import JsonRecord
from tokenmill.tokenizer.engine import Engine

Mark = Literal["rare", "few_documents", "partial"]


class ListedToken(JsonRecord):
    """`text` has \\xNN for a byte that is no whole character, and `hex` has the exact bytes."""

    id: int
    text: str
    hex: str
    kind: Literal["ordinary", "byte", "special"]
    marks: list[Mark]
    count: int | None = None
    documents: int | None = None


@dataclass(frozen=True)
class Thresholds:
    min_count: int
    min_documents: int


def list_tokens(engine: Engine, usage: Usage | None, thresholds: Thresholds) -> list[ListedToken]:
    pieces = engine.tokens
    is_byte = fallback_tokens(engine).tolist()
    used = zip(usage.counts.tolist(), usage.documents.tolist(), strict=True) if usage else [(None, None)] * len(pieces)
    return [
        ListedToken(
            id=token,
            text=piece.decode(errors="backslashreplace"),
            hex=piece.hex(),
            kind="special" if token in engine.special_ids else "byte" if is_byte[token] else "ordinary",
            marks=_marks(piece, count, documents, thresholds),
            count=count,
            documents=documents,
        )
        for token, (piece, (count, documents)) in enumerate(zip(pieces, used, strict=True))
    ]


def _marks(piece: bytes, count: int | None, documents: int | None, thresholds: Thresholds) -> list[Mark]:
    found: dict[Mark, bool] = {
        "rare": count is not None and count < thresholds.min_count,
        "few_documents": 0 < (documents or 0) < thresholds.min_documents,
        "partial": piece.decode(errors="ignore").encode() != piece,
    }
    return [mark for mark, applies in found.items() if applies]


def check_same_ids(engine: Engine, dataset_engine: Engine, ref: str, dataset: str) -> None:
    """Refuse to count ids that stand for other tokens. A grown tokenizer has all of its parent's."""
    if engine.tokens[: dataset_engine.vocab_size] != dataset_engine.tokens:
        raise InputError(
            f"{dataset} was made with another tokenizer, so its ids are not those of {ref}. Make a dataset with "
            f"`tokenmill shard CORPUS --tokenizer {ref} --name NAME`, and give that to --on."
        )
