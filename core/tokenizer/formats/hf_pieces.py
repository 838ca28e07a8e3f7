"""A PieceModel as the content of tokenizer.json."""

import base64
from itertools import pairwise
from typing import Any

from tokenmill.tokenizer.encode.plain import implied_merges
from tokenmill.tokenizer.formats.hf_parts import (
    MARKING,
    PREPEND,
    STRIP,
    UNMARKING,
    added_token,
    bpe_part,
    description,
    split_step,
)
from tokenmill.tokenizer.model import Kind, PieceModel
from tokenmill.tokenizer.text import nfkc

_NEVER = -1e6
"""Hugging Face looks up every unigram piece in text. With this score, any other spelling of `<0x41>` wins."""

_SPELLED = (Kind.NORMAL, Kind.USER)


def describe_pieces(model: PieceModel) -> dict[str, Any]:
    unigram = model.model_type == "unigram"
    prefix = model.normalization.add_dummy_prefix
    added = [
        added_token(token_id, piece, special=kind != Kind.USER, normalized=kind == Kind.USER and not prefix)
        for token_id, (piece, kind) in enumerate(zip(model.pieces, model.kinds, strict=True))
        if kind in (Kind.CONTROL, Kind.UNKNOWN) or (kind == Kind.USER and not unigram)
    ]
    decoders = [step for step in UNMARKING if model.byte_fallback or step["type"] != "ByteFallback"] + [STRIP] * prefix
    return description(
        added_tokens=added,
        normalizer={"type": "Sequence", "normalizers": _normalizers(model)},
        pre_tokenizer=_lookalike_cutter(model) if unigram and model.byte_fallback else None,
        decoder={"type": "Sequence", "decoders": decoders},
        model=_unigram(model) if unigram else _bpe(model),
    )


def _normalizers(model: PieceModel) -> list[dict[str, Any]]:
    normalization, steps = model.normalization, []
    if normalization.name == nfkc.NAME:
        steps += nfkc.hf_normalizers(model.user_symbols)
    elif normalization.charsmap:
        steps.append({"type": "Precompiled", "precompiled_charsmap": base64.b64encode(normalization.charsmap).decode()})
    if normalization.remove_extra_whitespaces:
        steps += [nfkc.replacing(" {2,}", " "), nfkc.replacing(r"\A | \z", "")]
    if normalization.add_dummy_prefix:
        steps.append(PREPEND)
    steps.append(MARKING)
    return steps + (_lookalike_spoiler(model) if model.model_type == "unigram" and not model.byte_fallback else [])


def _unigram(model: PieceModel) -> dict[str, Any]:
    vocab = [
        [piece, score if kind == Kind.NORMAL else 0.1 * (len(piece.encode()) - 1) if kind == Kind.USER else _NEVER]
        for piece, score, kind in zip(model.pieces, model.scores, model.kinds, strict=True)
    ]
    unk_id = model.kinds.index(Kind.UNKNOWN)
    return {"type": "Unigram", "unk_id": unk_id, "vocab": vocab, "byte_fallback": model.byte_fallback}


def _bpe(model: PieceModel) -> dict[str, Any]:
    entries = zip(model.pieces, model.scores, model.kinds, strict=True)
    merges = implied_merges({piece: -score for piece, score, kind in entries if kind == Kind.NORMAL})
    unknown = model.pieces[model.kinds.index(Kind.UNKNOWN)]
    return bpe_part(model.pieces, merges, unk_token=unknown, fuse_unk=True, byte_fallback=model.byte_fallback)


def _lookalikes(model: PieceModel) -> tuple[set[str], list[str]]:
    """Return the pieces that text may spell, and those others that Hugging Face would match even so.

    An unknown character scores below every piece, however low, so `<|eos|>` would match in a model without `|`.
    """
    spelled = {piece for piece, kind in zip(model.pieces, model.kinds, strict=True) if kind in _SPELLED}
    return spelled, [piece for piece in model.pieces if piece not in spelled and not spelled.issuperset(piece)]


def _lookalike_cutter(model: PieceModel) -> dict[str, Any] | None:
    """Cut each lookalike between two characters that no piece joins, which changes nothing else."""
    spelled, names = _lookalikes(model)
    joined = {pair for piece in spelled for pair in pairwise(piece)} if names else set()
    cuts = []
    for name in names:
        if at := next((at for at, pair in enumerate(pairwise(name), 1) if pair not in joined), 0):
            cuts.append(f"{_escape(name[:at])}(?={_escape(name[at:])})")
    return split_step("|".join(cuts), "MergedWithPrevious") if cuts else None


def _lookalike_spoiler(model: PieceModel) -> list[dict[str, Any]]:
    """Swap an unknown character of each lookalike for another. A cut would make two unknown tokens out of one."""
    spelled, names = _lookalikes(model)
    used = set("".join(spelled))
    swaps = []
    for name in names:
        at = min(range(len(name)), key=lambda at: (name[at] in spelled, name[at] in used))
        swaps.append(rf"{_escape(name[:at])}\K{_escape(name[at])}(?={_escape(name[at + 1 :])})")
    unknown = next(chr(point) for point in range(0x10FFFF, 0, -1) if chr(point) not in used)
    return [nfkc.replacing("|".join(swaps), unknown)] if swaps else []


def _escape(text: str) -> str:
    """Quote text for the regex engine of tokenizers."""
    return "".join(character if character.isalnum() else f"\\x{{{ord(character):X}}}" for character in text)
