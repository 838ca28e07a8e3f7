"""The slower way, through the tokenizers library, for imported tokenizers that treat text by its place.

Some put a space before the first word only, swallow whitespace beside a control token, or normalise. Their segments
cannot be encoded alone, and only the library knows which characters each token came from.
"""

import json
import re
import secrets
from collections.abc import Sequence

import numpy as np
from tokenizers import AddedToken, Tokenizer

from tokenmill.arrays.ragged import Array, Ragged
from tokenmill.chat.escaping import any_of
from tokenmill.chat.marks import END, ESCAPE, START
from tokenmill.errors import InputError
from tokenmill.tokenizer.encode.hf import COMPILES
from tokenmill.tokenizer.engine import Engine
from tokenmill.tokenizer.formats.save import describe
from tokenmill.tokenizer.model import ForeignModel


def strips_whitespace(engine: Engine) -> bool:
    """Tell whether a control token swallows the whitespace beside it. A mask token is no part of a conversation."""
    model = engine.model
    if isinstance(model, ForeignModel):
        flags = {token["content"]: token for token in model.description["added_tokens"]}
    else:
        flags = model.settings.pipeline.get("added_tokens", {})
    stripping = {name for name, token in flags.items() if token["lstrip"] or token["rstrip"]}
    return any(engine.token_id(name) in engine.control_ids for name in stripping - {engine.config.get("mask_token")})


class LibraryTokenizer:
    """Control tokens are matched under secret aliases, and never under their names, which content may hold."""

    def __init__(self, engine: Engine, controls: dict[str, int]) -> None:
        if COMPILES:
            raise InputError(
                "This tokenizer treats text by its place, so a conversation's masks need each token's offsets, which "
                'tokenizers 1.0 does not give. Run `pip install "tokenmill[hf]"`, which brings a release that does.'
            )
        self._tokenizer = tokenizer = Tokenizer.from_str(json.dumps(describe(engine.model)[0]))
        tokenizer.no_padding()
        tokenizer.no_truncation()
        tokenizer.encode_special_tokens = True
        secret, originals = secrets.token_hex(8), tokenizer.get_added_tokens_decoder()
        self._aliases = {name: f"{secret}{token:08d}" for name, token in controls.items()}
        tokenizer.add_tokens([_alias(self._aliases[name], originals.get(token)) for name, token in controls.items()])
        alias_ids = np.array([tokenizer.token_to_id(alias) for alias in self._aliases.values()], np.int64)
        self._real_ids = np.arange(alias_ids.max(initial=engine.vocab_size) + 1, dtype=np.uint32)
        self._real_ids[alias_ids] = list(controls.values())
        self._forbidden = list(controls.values())
        self._control = re.compile(f"(?:{any_of(controls)})(?!{ESCAPE})")

    def encode(self, marked: Sequence[str]) -> tuple[Ragged, Ragged]:
        texts = [self._control.sub(lambda match: self._aliases[match[0]], text).replace(ESCAPE, "") for text in marked]
        pieces = [re.split(f"[{START}{END}]", text) for text in texts]
        encodings = self._tokenizer.encode_batch(["".join(row) for row in pieces], add_special_tokens=False)
        ids = Ragged.of_rows([encoding.ids for encoding in encodings], np.uint32)
        if np.isin(ids.data, self._forbidden).any():
            raise InputError(
                "A message spells a control token, and this tokenizer's model would read it as one. "
                "Remove control tokens from the messages, or use another tokenizer."
            )
        masks = [_overlapping(encoding.offsets, row) for encoding, row in zip(encodings, pieces, strict=True)]
        return Ragged(self._real_ids[ids.data], ids.offsets), Ragged.of_rows(masks, np.uint8)


def _alias(name: str, original: AddedToken | None) -> AddedToken:
    if original is None:
        return AddedToken(name, normalized=False)
    return AddedToken(name, lstrip=original.lstrip, rstrip=original.rstrip, normalized=original.normalized)


def _overlapping(offsets: list[tuple[int, int]], pieces: list[str]) -> Array:
    """Tell which tokens overlap a trained piece; those are the second, the fourth and so on."""
    edges = np.cumsum([len(piece) for piece in pieces])
    span_starts, span_ends = np.append(edges[0:-1:2], edges[-1]), edges[1::2]
    starts, ends = np.array(offsets, np.int64).reshape(-1, 2).T
    overlapping: Array = ends > span_starts[np.searchsorted(span_ends, starts, "right")]
    return overlapping
