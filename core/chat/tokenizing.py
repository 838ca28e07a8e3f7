"""Rendered conversations to ids and masks. Control tokens become their ids, and the text between is encoded alone."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tokenmill.arrays.ragged import Array, Ragged, offsets_of
from tokenmill.chat import kernels
from tokenmill.chat.library import LibraryTokenizer, strips_whitespace
from tokenmill.chat.marks import END, ESCAPE, START
from tokenmill.tokenizer.engine import Engine

_TWO_WORDS = re.compile(rb"[A-Za-z\x80-\xff] [A-Za-z\xc3-\xff]")
_IS_VISIBLE = np.array([not bytes([byte]).isspace() for byte in range(256)])


class Encoded(NamedTuple):
    """`text` is what the tokens must spell."""

    tokens: Ragged
    mask: Ragged
    text: Ragged

    def take(self, rows: Array) -> "Encoded":
        return Encoded(*(column.take(rows) for column in self))

    def replacing(self, rows: Sequence[int], others: Sequence["Encoded"]) -> "Encoded":
        """Return a copy with the rows of `others` in place of `rows`."""
        order = np.arange(len(self.tokens))
        order[list(rows)] = len(order) + np.arange(len(rows))
        return Encoded(*map(Ragged.concat, zip(self, *others, strict=True))).take(order)

    def sha256(self, content_hashes: Array) -> Array:
        """Return the hash of each row's content hash, text and mask, which ties them together, as uint8 [rows, 32]."""
        count = len(content_hashes)
        hashes = Ragged(content_hashes.reshape(-1), 32 * np.arange(count + 1))
        return Ragged.joined([hashes, self.text.slice(0, count), self.mask.slice(0, count)]).sha256()


class ChatTokenizer:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        tokens = engine.tokens
        self._table = Ragged.of_bytes(tokens)
        ordinary = (text for token, text in enumerate(tokens) if token not in engine.special_ids)
        self.spans_words = len(_TWO_WORDS.findall(b"\0".join(ordinary))) * 1000 > len(tokens)
        self._sizes = self._table.lengths
        self.controls = {self._table.string(token): token for token in sorted(engine.control_ids) if self._sizes[token]}
        self._trie, self._ends = _build_trie(self.controls)
        self._strips = strips_whitespace(engine)

    @cached_property
    def _library(self) -> LibraryTokenizer:
        return LibraryTokenizer(self.engine, self.controls)

    def encode(self, marked: Sequence[str]) -> Encoded:
        rows = Ragged.of_bytes([text.encode(errors="surrogateescape") for text in marked])
        data, cuts, controls, text, trained = kernels.cut_at_controls(rows.data, rows.offsets, self._trie, self._ends)
        ids = self.engine.encode(Ragged(data, cuts))
        if self.spans_words:  # one token may then hold words of both a header and an answer
            trained[(trained == 0) & _IS_VISIBLE[text]] = kernels.BARRED
        tokens, mask, offsets, text_offsets, aligned = kernels.join_segments(
            ids.data, ids.offsets, cuts, controls, trained, self._sizes
        )
        encoded = Encoded(Ragged(tokens, offsets), Ragged(mask, offsets), Ragged(text, text_offsets))
        if not self.engine.lossless:
            encoded = self.spelled(encoded.tokens, encoded.mask)
        if others := np.flatnonzero(~aligned | self._strips).tolist():
            return encoded.replacing(others, [self.spelled(*self._library.encode([marked[row] for row in others]))])
        return encoded

    def lose_words(self, marked: Sequence[str], encoded: Encoded) -> Array:
        """Tell in which rows the start of a span is untrained, since its token also holds some of the header."""
        if not (self.spans_words and self.engine.lossless):
            return np.zeros(len(marked), bool)
        spans = ("".join(text.replace(END, START).split(START)[1::2]).replace(ESCAPE, "") for text in marked)
        expected = [len(b"".join(span.encode().split())) for span in spans]
        visible = np.diff(offsets_of(_IS_VISIBLE[self._table.data])[self._table.offsets])
        found = offsets_of(visible[encoded.tokens.data] * encoded.mask.data)[encoded.tokens.offsets]
        return np.diff(found) < expected

    def spell(self, tokens: Ragged) -> tuple[Ragged, Array]:
        """Return each row's bytes, and where in them all each token starts."""
        text, starts = kernels.spell(tokens.data.astype(np.uint32), self._table.data, self._table.offsets)
        return Ragged(text, starts[tokens.offsets]), starts

    def spelled(self, tokens: Ragged, mask: Ragged) -> Encoded:
        return Encoded(tokens, mask, self.spell(tokens)[0])


def _build_trie(controls: dict[str, int]) -> tuple[Array, Array]:
    edges: dict[tuple[int, int], int] = {}
    tokens = {}
    for text, token in controls.items():
        node = 0
        for byte in text.encode():
            node = edges.setdefault((node, byte), len(edges) + 1)
        tokens[node] = token
    trie, ends = np.zeros((len(edges) + 1, 256), np.int32), np.full(len(edges) + 1, kernels.NO_TOKEN)
    for edge, node in edges.items():
        trie[edge] = node
    ends[list(tokens)] = list(tokens.values())
    return trie, ends
