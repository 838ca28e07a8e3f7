"""How one vocabulary differs from another."""

from pathlib import Path
from typing import Any, NamedTuple

from tokenmill.actions.tokenizer import ActionTokenizer
from tokenmill.actions.vocabulary import BPE_FILE, ActionVocabulary
from tokenmill.pairing import pair_off
from tokenmill.tokenizer.formats.save import read_folder
from tokenmill.tokenizer.model import PieceModel
from tokenmill.tokenizer.vocabulary import vocabulary_of


class Token(NamedTuple):
    """Two tokens mean the same when they stand for the same bytes, and both or neither is a special one."""

    id: int
    text: str
    special: bool


def compare_vocabularies(a: Path, b: Path) -> dict[str, Any]:
    """Return the tokens added, removed and moved from A to B, and whether B decodes A's ids as A does."""
    (old, old_decoding), (new, new_decoding) = _read(a), _read(b)
    kept, removed, added = pair_off(old, new, lambda token: token)
    moved, removed, added = pair_off(removed, added, lambda token: token[1:])
    return {
        "kept": len(kept),
        "added": [{"id": token.id, "token": token.text} for token in added],
        "removed": [{"id": token.id, "token": token.text} for token in removed],
        "moved": [{"token": before.text, "a": before.id, "b": after.id} for before, after in moved],
        "b_reads_a": len(kept) == len(old) and old_decoding == new_decoding,
    }


def _read(folder: Path) -> tuple[list[Token], object]:
    """Also return what decides decoding besides the tokens: whether a leading space goes, or the edges of bins."""
    if (folder / BPE_FILE).is_file():
        tokenizer = ActionTokenizer.load(folder)
        return _action_tokens(tokenizer.vocabulary), [edges.tolist() for edges in tokenizer.edges or ()]
    model = read_folder(folder)
    vocabulary = vocabulary_of(model)
    tokens = [Token(n, _spell(data), n in vocabulary.special_ids) for n, data in enumerate(vocabulary.tokens)]
    return tokens, isinstance(model, PieceModel) and model.normalization.add_dummy_prefix


def _action_tokens(vocabulary: ActionVocabulary) -> list[Token]:
    """Spell each token as its cells, DIMENSION:BIN."""
    texts = [f"{dimension}:{cell}" for dimension, bins in enumerate(vocabulary.bins) for cell in range(bins)]
    for left, right in vocabulary.merges:
        texts.append(f"{texts[left]} {texts[right]}")
    return [Token(number, text, special=False) for number, text in enumerate(texts)]


def _spell(data: bytes) -> str:
    """Stray bytes become \\xNN, and backslashes are doubled, so that no two tokens share a spelling."""
    return data.replace(b"\\", b"\\\\").decode(errors="backslashreplace")
