"""How one vocabulary differs from another."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tokenmill.pairing import pair_off
from tokenmill.tokenizer.model import PieceModel
from tokenmill.tokenizer.save import read_folder
from tokenmill.tokenizer.vocabulary import vocabulary_of


class Token(NamedTuple):
    """Two tokens mean the same when they stand for the same bytes, and both or neither is a special one."""

    id: int
    text: str
    special: bool


def compare_vocabularies(a: Path, b: Path) -> dict[str, Any]:
    """Return the tokens added, removed and moved from A to B, and whether B decodes A's ids as A does."""
    (old, old_prefix), (new, new_prefix) = _read(a), _read(b)
    changes = compare_tokens(old, new)
    return changes | {"b_reads_a": changes["b_reads_a"] and old_prefix == new_prefix}


def compare_tokens(old: Sequence[Token], new: Sequence[Token]) -> dict[str, Any]:
    kept, removed, added = pair_off(old, new, lambda token: token)
    moved, removed, added = pair_off(removed, added, lambda token: token[1:])
    return {
        "kept": len(kept),
        "added": [{"id": token.id, "token": token.text} for token in added],
        "removed": [{"id": token.id, "token": token.text} for token in removed],
        "moved": [{"token": before.text, "a": before.id, "b": after.id} for before, after in moved],
        "b_reads_a": len(kept) == len(old),
    }


def _read(folder: Path) -> tuple[list[Token], bool]:
    """Also return whether decoding drops a leading space, the one thing besides tokens that decides it."""
    model = read_folder(folder)
    vocabulary = vocabulary_of(model)
    tokens = [Token(n, _spell(data), n in vocabulary.special_ids) for n, data in enumerate(vocabulary.tokens)]
    return tokens, isinstance(model, PieceModel) and model.normalization.add_dummy_prefix


def _spell(data: bytes) -> str:
    """Stray bytes become \\xNN, and backslashes are doubled, so that no two tokens share a spelling."""
    return data.replace(b"\\", b"\\\\").decode(errors="backslashreplace")
