"""Verification of chat shards. It reads the tokens as text again, and knows nothing of where the parts were found."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from tokenmill.arrays.documents import Documents
from tokenmill.arrays.ragged import Array, Ragged, offsets_of
from tokenmill.chat.formatter import open_formatter
from tokenmill.chat.framing import framing_faults
from tokenmill.chat.spans import TurnLayout
from tokenmill.chat.tokenizing import ChatTokenizer, Encoded
from tokenmill.dataset.checking import Problem
from tokenmill.errors import CheckError, InputError
from tokenmill.tokenizer.engine import open_engine


class _Turns(BaseModel):
    template: str = ""
    header: str
    stop_ids: Annotated[list[int], Field(min_length=1)]
    after_stop: str


class _Framing(_Turns):
    cut_at: int | None
    tool_use: _Turns | None = None


class _Span(NamedTuple):
    """Places in the text, of a run of trained tokens and of what is around it."""

    has_stop: bool
    before: int  # where the token before it starts
    start: int
    second: int
    first_stop_end: int
    last_stop_end: int
    last: int
    end: int
    row_end: int


class _Rules:
    """What one template allows of a span. The manifest settles the usual case, and the template itself the others."""

    def __init__(self, tokenizer: ChatTokenizer, turns: _Turns) -> None:
        if not set(turns.stop_ids) <= set(tokenizer.controls.values()):
            raise CheckError("The manifest's stop_ids are not the tokenizer's control tokens. Restore the manifest.")
        self._tokenizer, self._turns = tokenizer, turns
        self._stops = [tokenizer.engine.token_bytes(token) for token in turns.stop_ids]
        self._header, self._after = self._spell(turns.header).lstrip(), self._spell(turns.after_stop)

    def _spell(self, text: str) -> bytes:
        """As tokens spell it, which a normaliser may change."""
        stop = self._stops[0]
        return self._tokenizer.encode([stop.decode() + text]).text[0].tobytes().partition(stop)[2]

    @cached_property
    def _layout(self) -> TurnLayout:
        try:
            return open_formatter(self._tokenizer.engine, self._turns.template).layout
        except InputError:
            return TurnLayout((), (), "")

    @cached_property
    def own_faults(self) -> list[str]:
        """What is wrong with these rules themselves."""
        engine, turns = self._tokenizer.engine, self._turns
        try:
            template = open_formatter(engine, turns.template).template
        except InputError:
            return ["the template cannot be used with the tokenizer"]
        stops = [stop.decode() for stop in self._stops]
        return list(framing_faults(template, self._tokenizer.controls, turns.header, self._layout.result_end, stops))

    @cached_property
    def _prompt_ends(self) -> list[bytes]:
        layout = self._layout
        ends = [*layout.headers, *([] if layout.result_end is None else [layout.result_end])]
        return [self._spell(end).lstrip() for end in ends]

    def fault(self, text: bytes, span: _Span, *, is_cut: bool) -> str | None:
        if not (self._follows(self._header, text, span) or self._starts_otherwise(text, span)):
            return "a header or another turn is trained, or an answer's beginning is not"
        if not span.has_stop:
            may_lack = is_cut or (span.end == span.row_end and self._layout.open_ended)
            return None if may_lack else "a trained turn has no trained stop token"
        if self._ends_with_turn(text, span.first_stop_end, span) or self._goes_on(text, span, is_cut=is_cut):
            return None
        return "a trained span does not end with its turn"

    def _follows(self, header: bytes, text: bytes, span: _Span) -> bool:
        """The header must end where a span's first token starts, or inside it, as when both hold a line feed.

        Where tokens span words, it may end inside the token before.
        """
        earliest = min(span.before + 1, span.start) if self._tokenizer.spans_words else span.start
        return not header or text.find(header, max(earliest - len(header), 0), span.second - 1) >= 0

    def _starts_otherwise(self, text: bytes, span: _Span) -> bool:
        closings = [] if self._layout.result_end is None else [stop + self._after for stop in self._stops]
        return any(self._follows(end, text, span) for end in (*self._prompt_ends, *closings))

    def _ends_with_turn(self, text: bytes, stop_end: int, span: _Span) -> bool:
        """After the stop token, just those tokens are trained that hold some of the closing whitespace."""
        closed = stop_end + len(self._after)
        if text[stop_end : min(closed, span.row_end)] != self._after:  # the turn has none, or it is cut short
            return not text[stop_end : span.end].strip()
        return span.last < closed and (closed <= span.end or (self._tokenizer.spans_words and closed < span.row_end))

    def _goes_on(self, text: bytes, span: _Span, *, is_cut: bool) -> bool:
        """In a template that does without headers, one answer may follow right on another."""
        if self._header and self._layout.result_end is None:
            return False
        if any(end and text.find(end, span.first_stop_end, span.end) >= 0 for end in self._prompt_ends):
            return False
        return is_cut or self._ends_with_turn(text, span.last_stop_end, span)


class ChatChecker:
    checks: tuple[str, ...] = ("mask", "content")

    def __init__(self, tokenizer: Path, framing: dict[str, Any]) -> None:
        self._engine = open_engine(tokenizer)
        self._tokenizer = ChatTokenizer(self._engine)
        self.vocab_size = self._engine.vocab_size
        try:
            self._framing = _Framing.model_validate(framing)
        except ValidationError as error:
            raise CheckError("The manifest's framing is not that of a chat dataset. Restore the manifest.") from error
        templates = [turns for turns in (self._framing, self._framing.tool_use) if turns]
        self._rules = [_Rules(self._tokenizer, turns) for turns in templates]
        self._is_stop = [np.isin(np.arange(self.vocab_size), turns.stop_ids) for turns in templates]

    def check(self, documents: Documents, reference_rows: Array) -> Iterator[Problem]:
        tokens, mask = documents.ragged("tokens"), documents.columns.get("loss_mask")
        recorded = documents.columns.get("rendered_hash")
        if not isinstance(mask, Ragged) or mask.data.dtype != np.uint8 or len(mask.data) != len(tokens.data):
            yield Problem("mask", None, "loss_mask is missing, or is not one uint8 for each token")
        elif not isinstance(recorded, np.ndarray) or recorded.shape != (len(documents), 32):
            yield Problem("schema", None, "rendered_hash is missing, or is not 32 bytes for each document")
        else:
            yield from (Problem("mask", None, fault) for rules in self._rules for fault in rules.own_faults)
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
        row_ends = tokens.offsets[rows + 1]
        cut = ((ends == row_ends) & (tokens.lengths[rows] == self._framing.cut_at)).tolist()
        found = []
        for rules, is_stop in zip(self._rules, self._is_stop, strict=True):
            stop_ends = np.concatenate([[0], np.flatnonzero(is_stop[tokens.data]) + 1, [len(tokens.data) + 1]])
            first_stops = stop_ends[np.searchsorted(stop_ends, firsts, "right")]
            last_stops = stop_ends[np.searchsorted(stop_ends, ends, "right") - 1]
            places = [np.maximum(firsts - 1, 0), firsts, firsts + 1, np.minimum(first_stops, ends), last_stops]
            columns = starts[np.stack([*places, ends - 1, ends, row_ends])].tolist()
            spans = zip(rows.tolist(), map(_Span, (first_stops <= ends).tolist(), *columns), cut, strict=True)
            faults = ((row, rules.fault(text, span, is_cut=is_cut)) for row, span, is_cut in spans)
            found.append([(row, fault) for row, fault in faults if fault])
        in_all = set.intersection(*({row for row, _ in faults} for faults in found))  # one template wrote each row
        yield from (Problem("mask", row, fault) for row, fault in found[0] if row in in_all)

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
        if len(ids) and (exact or not self._engine.library_reason):  # or the library is only compared with itself
            self.checks = ("mask", "content", "reference")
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
