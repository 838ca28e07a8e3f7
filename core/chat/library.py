"""The slower way, through the tokenizers library, for imported tokenizers that treat text by its place.

Some put a space before the first word only, swallow whitespace beside a control token, or normalise. Their segments
cannot be encoded alone, and a token's bytes alone do not tell which characters it came from.
"""

import re
import secrets
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from tokenmill.arrays.ragged import Array, Ragged
from tokenmill.chat.escaping import any_of
from tokenmill.chat.marks import END, ESCAPE, START
from tokenmill.errors import InputError
from tokenmill.tokenizer.encode.hf import COMPILES, HfTokenizer
from tokenmill.tokenizer.engine import Engine
from tokenmill.tokenizer.formats.hf_parts import Json, added_token
from tokenmill.tokenizer.formats.save import describe
from tokenmill.tokenizer.model import ForeignModel

Span = tuple[int, int]

_WHITESPACE = "".join(filter(str.isspace, map(chr, (*range(0x1C), *range(0x20, 0x3001)))))  # Unicode's, not Python's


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
        file = describe(engine.model)[0]
        secret = f"\ufdd0{secrets.token_hex(8)}"  # after a noncharacter, so that no added token runs on into it
        originals = {token["id"]: token for token in file["added_tokens"]}
        self._aliases = {name: f"{secret}{token:08d}" for name, token in controls.items()}
        added = [
            _alias(engine.vocab_size + number, self._aliases[name], originals.get(token, {}))
            for number, (name, token) in enumerate(controls.items())
        ]
        self._tokenizer = HfTokenizer({**file, "added_tokens": [*file["added_tokens"], *added]})
        self._alias_ids = np.array(list(map(self._tokenizer.token_id, self._aliases.values())), np.int64)
        self._real_ids = np.arange(self._alias_ids.max(initial=engine.vocab_size) + 1, dtype=np.uint32)
        self._real_ids[self._alias_ids] = list(controls.values())
        self._forbidden = list(controls.values())
        self._control = re.compile(f"(?:{any_of(controls)})(?!{ESCAPE})")
        self._engine, self._secret, self._added = engine, secret, {token["content"]: token for token in added}

    def encode(self, marked: Sequence[str]) -> tuple[Ragged, Ragged]:
        texts = [self._control.sub(lambda match: self._aliases[match[0]], text).replace(ESCAPE, "") for text in marked]
        pieces = [re.split(f"[{START}{END}]", text) for text in texts]
        texts = ["".join(row) for row in pieces]
        edges = [np.cumsum([len(piece) for piece in row]) for row in pieces]
        if COMPILES:
            ids = self._checked(self._tokenizer.encode(texts), texts)
            offsets = list(map(self._offsets, texts, ids, edges))
        else:
            encodings = self._tokenizer.encode_with_offsets(texts)
            ids, offsets = self._checked([row for row, _ in encodings], texts), [spans for _, spans in encodings]
        masks = list(map(_overlapping, offsets, edges))
        return Ragged(self._real_ids[ids.data], ids.offsets), Ragged.of_rows(masks, np.uint8)

    def _checked(self, rows: list[list[int]], texts: list[str]) -> Ragged:
        ids = Ragged.of_rows(rows, np.uint32)
        if np.isin(ids.data, self._forbidden).any():
            raise InputError(
                "A message spells a control token, and this tokenizer's model would read it as one. "
                "Remove control tokens from the messages, or use another tokenizer."
            )
        if np.isin(ids.data, self._alias_ids).sum() != sum(text.count(self._secret) for text in texts):
            raise InputError(
                "This tokenizer would read one of the template's control tokens as plain text, since it looks for it "
                'in normalised text. Set "normalized" to false for its special tokens, and import it again.'
            )
        return ids

    def _offsets(self, text: str, ids: Array, edges: Array) -> list[Span]:
        """Stand in for the offsets that tokenizers 1.0 lacks. A token's are exact only as to its side of each edge."""
        spans = [(0, 0), *self._control_spans(text), (len(text), len(text))]
        places = [-1, *np.flatnonzero(np.isin(ids, self._alias_ids)).tolist(), len(ids)]
        offsets: list[Span] = []
        for ((lead, start), control), (before, after) in zip(pairwise(spans), pairwise(places), strict=True):
            inner = edges[edges.searchsorted(start, "right") : edges.searchsorted(control[0])].tolist()
            alias = text[lead:start].lstrip(_WHITESPACE)  # what follows it may be encoded otherwise than a text's start
            heads = self._tokenizer.encode([alias + text[start:edge] for edge in inner]) if inner else []
            tokens = self._spell(ids[before + 1 : after].tolist())
            # An edge lies as far into the tokens' bytes as they agree with those of the text up to it.
            reached = np.array([_agreeing(tokens.data, self._spell(head[bool(alias) :]).data) for head in heads], int)
            reached, marks = np.maximum.accumulate(reached), np.array([start, *inner])
            starts = marks[reached.searchsorted(tokens.offsets[:-1], "right")]
            ends = marks[reached.searchsorted(tokens.offsets[1:])] + 1
            offsets += [*zip(starts.tolist(), ends.tolist(), strict=True), control]
        return offsets[:-1]

    def _spell(self, ids: list[int]) -> Ragged:
        return Ragged.of_bytes([self._engine.token_bytes(token) for token in ids])

    def _control_spans(self, text: str) -> Iterator[Span]:
        """Yield the place of each alias, with the whitespace that it swallows."""
        end = 0
        for match in re.finditer(f"({self._secret}[0-9]{{8}})([{_WHITESPACE}]*)", text):
            token = self._added[match[1]]
            start = end + len(text[end : match.start()].rstrip(_WHITESPACE)) if token["lstrip"] else match.start()
            end = match.end(2 if token["rstrip"] else 1)
            yield start, end


def _alias(token_id: int, name: str, original: Json) -> Json:
    flags = {key: original[key] for key in ("lstrip", "rstrip", "normalized") if key in original}
    return added_token(token_id, name, special=False) | flags


def _agreeing(one: Array, other: Array) -> int:
    """Return the length of their common start."""
    return int(np.append(one[: len(other)] != other[: len(one)], True).argmax())


def _overlapping(offsets: list[Span], edges: Array) -> Array:
    """Tell which tokens overlap a trained piece; those end at the second edge, the fourth and so on."""
    span_starts, span_ends = np.append(edges[0:-1:2], edges[-1]), edges[1::2]
    starts, ends = np.array(offsets, np.int64).reshape(-1, 2).T
    overlapping: Array = ends > span_starts[np.searchsorted(span_ends, starts, "right")]
    return overlapping
