"""The lossy normalisation that we train with, written so that sentencepiece and tokenizers agree on every text.

Their own do not: sentencepiece replaces the longest match from a table, and tokenizers runs the full algorithm, which
also reorders marks. So our table is made from the NFKC of tokenizers, for single characters and for decomposed
letters; and in tokenizer.json a separator, removed afterwards, keeps NFKC from joining what the table does not.
"""

import unicodedata
from collections.abc import Sequence
from functools import cache
from typing import Any

import sentencepiece
from sentencepiece import sentencepiece_model_pb2

from tokenmill.errors import InputError
from tokenmill.tokenizer.encode.hf import normalized
from tokenmill.tokenizer.model import SPACE_MARK, Normalization

NAME = "tokenmill_nfkc"

_BLANKS = "\t\n\v\f\r\x85\u2028\u2029" + SPACE_MARK
_REMOVED = "".join(map(chr, (*range(1, 9), *range(14, 32), 127)))
_SEPARATOR = _REMOVED[0]
_JOINER = r"[\p{M}\x{1160}-\x{11FF}\x{3131}-\x{318E}\x{FF9E}-\x{FFDC}]"  # can act on the character before it
_HANGUL = r"[\x{1100}-\x{1112}][\x{1161}-\x{1175}][\x{11A8}-\x{11C2}]?"


@cache
def lossy_normalization(symbols: tuple[str, ...] = ()) -> Normalization:
    """NFKC; line breaks and tabs become spaces; other control characters go; spaces are collapsed and trimmed.

    The last character of a user symbol never composes with a mark after it, which would undo the symbol.
    """
    for symbol, normal in zip(symbols, _nfkc(symbols), strict=False):
        if symbol != normal or "  " in symbol or not set(symbol).isdisjoint(_BLANKS + _REMOVED):
            raise InputError(
                f"Normalisation would change the user symbol {symbol!r}. Drop it, or keep fidelity mode on."
            )
    syllables = [unicodedata.normalize("NFD", chr(point)) for point in range(0xAC00, 0xD7A4)]
    keys = [*_decomposable(), *_sequences_beside(symbols), *syllables]
    rules = {key: value for key, value in zip(keys, _nfkc(keys), strict=True) if key != value}
    rules |= dict.fromkeys(_BLANKS, " ") | dict.fromkeys(_REMOVED, "")
    sentencepiece.set_min_log_level(1)  # or it reports on stderr
    normalizer = sentencepiece.SentencePieceNormalizer(norm_map=sorted(rules.items()))
    spec = sentencepiece_model_pb2.NormalizerSpec()  # type: ignore[attr-defined]
    spec.ParseFromString(normalizer.serialized_normalizer_spec())
    return Normalization(NAME, spec.precompiled_charsmap, remove_extra_whitespaces=True)


def hf_normalizers(symbols: Sequence[str]) -> list[dict[str, Any]]:
    """Return the steps in tokenizer.json that do what the table does."""
    sequences = "|".join(sorted(_sequences_beside(symbols), key=lambda key: (-len(key), key)))
    return [
        replacing(rf"(?=[\s\S]{_JOINER})(?:{_HANGUL}|{sequences}|[\s\S])\K", _SEPARATOR),
        {"type": "NFKC"},
        replacing(f"[{_REMOVED}]", ""),
        replacing(f"[{_BLANKS}]", " "),
    ]


def replacing(regex: str, content: str) -> dict[str, Any]:
    return {"type": "Replace", "pattern": {"Regex": regex}, "content": content}


def _sequences_beside(symbols: Sequence[str]) -> list[str]:
    last = {symbol[-1] for symbol in symbols}
    return [key for key in _sequences() if key[0] not in last]


@cache
def _decomposable() -> list[str]:
    return [chr(point) for point in range(0x30000) if unicodedata.decomposition(chr(point))]


@cache
def _sequences() -> list[str]:
    """Return the letters with marks that compose to one character: fully decomposed, or with one mark left over."""
    keys = {kana + mark for kana in map(chr, range(0xFF66, 0xFF9E)) for mark in "\uff9e\uff9f"}
    for character in _decomposable():
        parts = unicodedata.normalize("NFD", character)
        if len(parts) > 1:
            keys |= {parts, unicodedata.normalize("NFC", parts[:-1]) + parts[-1]}
    ordered = sorted(keys)
    return [key for key, value in zip(ordered, _nfkc(ordered), strict=True) if len(value) == 1]


def _nfkc(texts: Sequence[str]) -> list[str]:
    return normalized({"type": "NFKC"}, ["\n".join(texts)])[0].split("\n")
