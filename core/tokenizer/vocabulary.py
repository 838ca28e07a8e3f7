"""One view of the ids of any kind of model: their bytes, their names and their roles."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tokenmill.tokenizer.formats.hf_parts import BYTE_NAMES, bytes_of_names, steps_of
from tokenmill.tokenizer.model import SPACE_MARK, ForeignModel, Kind, MergeModel, Model, PieceModel

_BYTE_PIECE = re.compile(r"<0x[0-9A-F]{2}>")


@dataclass(frozen=True)
class Vocabulary:
    model_type: str
    lossless: bool
    tokens: tuple[bytes, ...]
    """What each id stands for in text; for a control token, its name."""
    names: Mapping[str, int]
    """Ids by their spelling in the model's file, where that is not simply their text, and of all named tokens."""
    special_ids: frozenset[int]
    control_ids: frozenset[int]
    """The special ids that no text gives: all but an unknown token that is in use."""


def vocabulary_of(model: Model | ForeignModel) -> Vocabulary:
    if isinstance(model, ForeignModel):
        return _of_foreign(model.description)
    special = frozenset(i for i, kind in enumerate(model.kinds) if kind in (Kind.CONTROL, Kind.UNKNOWN))
    if isinstance(model, MergeModel):
        names = {model.tokens[i].decode(): i for i, kind in enumerate(model.kinds) if kind != Kind.NORMAL}
        return Vocabulary(model.model_type, model.lossless, model.tokens, names, special, special)
    controls = special if model.byte_fallback else special - {model.kinds.index(Kind.UNKNOWN)}
    names = dict(zip(model.pieces, range(model.vocab_size), strict=True))
    return Vocabulary(model.model_type, model.lossless, _piece_bytes(model), names, special, controls)


def _piece_bytes(model: PieceModel) -> tuple[bytes, ...]:
    byte = Kind.BYTE
    return tuple(
        bytes.fromhex(piece[3:5]) if kind is byte else piece.replace(SPACE_MARK, " ").encode()
        for piece, kind in zip(model.pieces, model.kinds, strict=True)
    )


def _of_foreign(file: Mapping[str, Any]) -> Vocabulary:
    model, added = file["model"], {token["content"]: token for token in file["added_tokens"]}
    vocab = model["vocab"]
    names = dict(vocab) if isinstance(vocab, dict) else {entry[0]: i for i, entry in enumerate(vocab)}
    names |= {name: token["id"] for name, token in added.items()}
    byte_level = (file["decoder"] or {}).get("type") == "ByteLevel"
    tokens = [b""] * (max(names.values()) + 1)
    for (name, token_id), spelled in zip(names.items(), bytes_of_names(list(names)), strict=True):
        if name in added:
            tokens[token_id] = name.encode()
        elif byte_level and spelled is not None:
            tokens[token_id] = spelled
        elif model.get("byte_fallback") and _BYTE_PIECE.fullmatch(name):
            tokens[token_id] = bytes.fromhex(name[3:5])
        else:
            tokens[token_id] = name.replace(SPACE_MARK, " ").encode()
    special = frozenset(token["id"] for token in added.values() if token["special"])
    controls = special - {model.get("unk_id"), names.get(model.get("unk_token"))}
    model_type = "byte-bpe" if byte_level and model["type"] == "BPE" else model["type"].lower()
    lossless = model_type == "byte-bpe" and names.keys() >= BYTE_NAMES and _only_splits(file)
    return Vocabulary(model_type, lossless, tuple(tokens), names, special, controls)


def _only_splits(file: Mapping[str, Any]) -> bool:
    """Tell whether a byte-level pipeline hands every byte of a text to its model, and adds none."""
    pre_tokenizer = file["pre_tokenizer"] or {"type": None}
    steps = pre_tokenizer.get("pretokenizers", [pre_tokenizer])
    keeping = all(
        step["type"] in ("ByteLevel", "Digits", "Punctuation", "Split")
        and step.get("behavior") != "Removed"
        and not step.get("add_prefix_space")
        for step in steps
    )
    strips = any(not token["special"] and (token["lstrip"] or token["rstrip"]) for token in file["added_tokens"])
    affixes = file["model"].get("continuing_subword_prefix") or file["model"].get("end_of_word_suffix")
    spelled = [step["type"] for step in steps].count("ByteLevel") == 1
    normalizes = file["normalizer"] and (
        steps_of(file["normalizer"])
        or not all(token["special"] or decodes_to_itself(token["content"]) for token in file["added_tokens"])
    )
    return keeping and spelled and not (strips or affixes or normalizes)


def decodes_to_itself(name: str) -> bool:
    """A byte-level decoder reads an added token such as "é" as the spelling of a byte."""
    return name.isascii() or not BYTE_NAMES.issuperset(name)
