"""The stock libraries under our conventions: no BOS or EOS, no control id from text, and U+2581 kept.

They are the reference for our kernels, and they encode with the imported models that the kernels do not cover.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import sentencepiece

from tokenmill.io.cores import available_cores
from tokenmill.tokenizer.encode.hf import HfTokenizer
from tokenmill.tokenizer.formats.spm_file import spm_bytes
from tokenmill.tokenizer.model import SPACE_MARK, Normalization, PieceModel

Encode = Callable[[Sequence[str]], list[list[int]]]

_UNSPELLABLE = "\ufdd0\U0010ffff\ufdef"  # noncharacters, which Unicode keeps out of interchanged text


class SentencePieceLibrary:
    name = "sentencepiece"

    def __init__(self, model: PieceModel) -> None:
        self._model = model
        self._lossless = model.lossless
        self._processor = sentencepiece.SentencePieceProcessor(model_proto=spm_bytes(model))

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        marked = {row for row, text in enumerate(texts) if self._lossless and SPACE_MARK in text}
        plain = ["" if row in marked else text for row, text in enumerate(texts)]
        rows: list[list[int]] = self._processor.Encode(plain, num_threads=1) if plain else []
        for row in marked:
            rows[row] = self._keeping_marks(texts[row])
        return rows

    def _keeping_marks(self, text: str) -> list[int]:
        """Spell U+2581 as its three bytes. The library would read it as a space."""
        mark = [self._processor.PieceToId(f"<0x{byte:02X}>") for byte in SPACE_MARK.encode()]
        prefix = " " * self._model.normalization.add_dummy_prefix
        parts = self._without_prefix.Encode((prefix + text).split(SPACE_MARK), num_threads=1)
        return [token_id for part in parts for token_id in (*mark, *part)][len(mark) :]

    @cached_property
    def _without_prefix(self) -> Any:
        model = replace(self._model, normalization=Normalization())
        return sentencepiece.SentencePieceProcessor(model_proto=spm_bytes(model))


class TokenizersLibrary:
    name = "tokenizers"

    def __init__(self, description: Mapping[str, Any]) -> None:
        self._description = description
        self._encoder = HfTokenizer(_hiding_controls(description))

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return self._encoder.encode(texts)

    def decode(self, rows: Sequence[Sequence[int]]) -> list[str]:
        return self._decoder.decode(rows)

    @cached_property
    def _decoder(self) -> HfTokenizer:
        return HfTokenizer(self._description)


def _hiding_controls(description: Mapping[str, Any]) -> dict[str, Any]:
    """Rename the special tokens, so that no text spells one.

    The library's own switch for this leaves them in the model, where T5's `</s>` still matches as a piece.
    """
    special = [token for token in description["added_tokens"] if token["special"]]
    hidden = {token["content"]: f"{_UNSPELLABLE}{token['id']}{_UNSPELLABLE}" for token in special}
    added = [
        token | {"content": hidden[token["content"]], "normalized": False} if token["special"] else token
        for token in description["added_tokens"]
    ]
    model = dict(description["model"])
    if isinstance(model["vocab"], dict):
        model["vocab"] = {hidden.get(name, name): token_id for name, token_id in model["vocab"].items()}
    else:
        model["vocab"] = [(hidden.get(name, name), score) for name, score in model["vocab"]]
    if model.get("unk_token") in hidden:
        model["unk_token"] = hidden[model["unk_token"]]
    if "merges" in model:
        model["merges"] = [pair for pair in model["merges"] if hidden.keys().isdisjoint((*pair, "".join(pair)))]
    return {**description, "added_tokens": added, "model": model, "post_processor": None}


def sentencepiece_ids(path: Path, texts: Sequence[str]) -> list[list[int]]:
    """Encode with a file as it stands, under none of our conventions. So does `tokenizers_ids`."""
    processor = sentencepiece.SentencePieceProcessor(model_proto=path.read_bytes())
    return list(processor.Encode(list(texts), num_threads=available_cores()))


def tokenizers_ids(path: Path, texts: Sequence[str]) -> list[list[int]]:
    return HfTokenizer(path.read_bytes()).encode(texts)
