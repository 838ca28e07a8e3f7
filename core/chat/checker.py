"""Verification of chat shards. It reads the tokens as text again, and renders nothing."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from tokenmill.arrays.documents import Documents
from tokenmill.arrays.ragged import Array, Ragged, offsets_of
from tokenmill.chat.marks import END, START
from tokenmill.chat.tokenizing import ChatTokenizer, Encoded
from tokenmill.dataset.checking import Problem
from tokenmill.errors import CheckError
from tokenmill.tokenizer.engine import open_engine


class _Framing(BaseModel):
    header: str
    stop_ids: Annotated[list[int], Field(min_length=1)]
    after_stop: str
    cut_at: int | None


class ChatChecker:
    checks = ("mask", "content", "reference")

    def __init__(self, tokenizer: Path, framing: dict[str, Any]) -> None:
        self._engine = open_engine(tokenizer)
        self._tokenizer = ChatTokenizer(self._engine)
        self.vocab_size = self._engine.vocab_size
        try:
            self._framing = _Framing.model_validate(framing)
        except ValidationError as error:
            raise CheckError("The manifest's framing is not that of a chat dataset. Restore the manifest.") from error
        if not set(self._framing.stop_ids) <= set(self._tokenizer.controls.values()):
            raise CheckError("The manifest's stop_ids are not the tokenizer's control tokens. Restore the manifest.")
        self._is_stop = np.isin(np.arange(self.vocab_size), self._framing.stop_ids)
        # As the tokens spell them, which a normaliser may change.
        stop = self._engine.token_bytes(self._framing.stop_ids[0])
        name = stop.decode()
        turn = f"{name}{self._framing.header}{START}{name}{self._framing.after_stop}{END}"
        _, header, self._after = self._tokenizer.encode([turn]).text[0].tobytes().rsplit(stop, 2)
        self._header = header.lstrip()

    def check(self, documents: Documents, reference_rows: Array) -> Iterator[Problem]:
        tokens, mask = documents.ragged("tokens"), documents.columns.get("loss_mask")
        recorded = documents.columns.get("rendered_hash")
        if not isinstance(mask, Ragged) or mask.data.dtype != np.uint8 or len(mask.data) != len(tokens.data):
            yield Problem("mask", None, "loss_mask is missing, or is not one uint8 for each token")
        elif not isinstance(recorded, np.ndarray) or recorded.shape != (len(documents), 32):
            yield Problem("schema", None, "rendered_hash is missing, or is not 32 bytes for each document")
        else:
            text, starts = self._tokenizer.spell(tokens)
            yield from self._check_masks(tokens, mask.data, text.data.tobytes(), starts)
            found = Encoded(tokens, mask, text).sha256(documents.array("content_hash"))
            for row in np.flatnonzero((found != recorded).any(axis=1)).tolist():
                yield Problem("content", row, "its text, mask and content hash do not give the recorded hash")
            yield from self._check_reference(tokens, reference_rows)

    def _check_masks(self, tokens: Ragged, mask: Array, text: bytes, starts: Array) -> Iterator[Problem]:
        for row in np.unique(_rows(tokens, np.flatnonzero(mask > 1))).tolist():
            yield Problem("mask", row, "its mask holds a value other than 0 and 1")
        firsts, ends = _runs(mask != 0, tokens.offsets)
        rows = _rows(tokens, firsts)
        for row in np.setdiff1d(np.arange(len(tokens)), rows).tolist():
            yield Problem("mask", row, "no token is trained")
        stops = np.append(np.flatnonzero(self._is_stop[tokens.data]), len(tokens.data))
        first_stops = stops[np.searchsorted(stops, firsts)]
        row_ends = tokens.offsets[rows + 1]
        cut = (ends == row_ends) & (tokens.lengths[rows] == self._framing.cut_at)
        openings = starts[np.column_stack([firsts, firsts + 1])].tolist()
        closings = starts[np.column_stack([np.minimum(first_stops + 1, ends), ends - 1, ends, row_ends])].tolist()
        spans = zip(rows.tolist(), openings, closings, (first_stops < ends).tolist(), cut.tolist(), strict=True)
        for row, opening, closing, has_stop, is_cut in spans:
            if not self._follows_header(text, *opening):
                yield Problem("mask", row, "a header or another turn is trained, or an answer's beginning is not")
            elif not has_stop and not is_cut:
                yield Problem("mask", row, "a trained turn has no trained stop token")
            elif has_stop and not self._ends_with_turn(text, *closing):
                yield Problem("mask", row, "a trained span does not end with its turn")

    def _follows_header(self, text: bytes, start: int, end: int) -> bool:
        """The header must end where a span's first token starts, or inside it, as when both hold a line feed."""
        return not self._header or text.find(self._header, max(start - len(self._header), 0), end - 1) >= 0

    def _ends_with_turn(self, text: bytes, stop_end: int, last_start: int, end: int, row_end: int) -> bool:
        """After the stop token, just those tokens are trained that hold some of the closing whitespace."""
        following = text[stop_end : min(stop_end + len(self._after), row_end)]
        if following != self._after:  # the turn has none, or it is cut short
            return not text[stop_end:end].strip()
        return last_start < stop_end + len(self._after) <= end

    def _check_reference(self, tokens: Ragged, rows: Array) -> Iterator[Problem]:
        """Encode the text between control tokens again. A cut conversation may end inside a word or a character."""
        rows = rows[tokens.lengths[rows] != self._framing.cut_at]
        sample = tokens.take(rows)
        ordinary = ~np.isin(sample.data, list(self._tokenizer.controls.values()))
        firsts, ends = _runs(ordinary, sample.offsets)
        ids = Ragged(sample.data[ordinary].astype(np.uint32), offsets_of(ends - firsts))
        text = self._engine.decode(ids)
        # Where tokens do not spell their text, what is left to compare is the decoded text's ids.
        exact = self._engine.lossless and np.array_equal(text.offsets, self._tokenizer.spell(ids)[0].offsets)
        ours, theirs = ids if exact else self._engine.encode(text), self._engine.reference_encode(text.strings())
        differing = [own.tolist() != reference for own, reference in zip(ours, theirs, strict=True)]
        for row in np.unique(rows[_rows(sample, firsts[np.array(differing, bool)])]).tolist():
            yield Problem("reference", row, "the reference library gives other ids for its text")


def _rows(tokens: Ragged, positions: Array) -> Array:
    rows: Array = np.searchsorted(tokens.offsets, positions, "right") - 1
    return rows


def _runs(flags: Array, offsets: Array) -> tuple[Array, Array]:
    """Return the starts and ends of the runs of true flags. No run crosses an offset."""
    joined = np.concatenate([[False], flags[1:] & flags[:-1], [False]])[: len(flags) + 1]
    joined[offsets] = False
    return np.flatnonzero(flags & ~joined[:-1]), np.flatnonzero(flags & ~joined[1:]) + 1
