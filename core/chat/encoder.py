"""Chat datasets: each document is exactly its template's ids, with a loss mask."""

import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tokenmill.arrays.documents import ORIGINAL_HASH, Documents
from tokenmill.arrays.ragged import Array, Ragged
from tokenmill.chat.formatter import Prepared, open_formatter
from tokenmill.chat.options import OVERLONG, ChatOptions
from tokenmill.chat.tokenizing import Encoded
from tokenmill.chat.truncation import truncate
from tokenmill.cleaning.reading import edited_conversations
from tokenmill.corpus.conversations import Conversation, read_conversation
from tokenmill.corpus.inputs import Unit
from tokenmill.corpus.messages import BadConversation, shown
from tokenmill.corpus.options import Edits, Reading, ReadOptions
from tokenmill.corpus.read import Record, describe, read_records, reject
from tokenmill.corpus.tally import Tally
from tokenmill.errors import InputError
from tokenmill.tokenizer.engine import open_engine

_BATCH_CHARACTERS = 1_000_000


class _Rendered(NamedTuple):
    """What waits in a batch. Keeping the parsed turns too would keep the garbage collector busy."""

    record: Record
    marked: str
    content_hash: bytes
    original_hash: bytes  # empty where nothing is edited
    unrendered: Iterable[str]
    for_truncation: tuple[Prepared, list[int]] | None


class ChatEncoder:
    def __init__(self, tokenizer: Path, options: ChatOptions, reading: ReadOptions) -> None:
        self._options, self._reading = options, reading
        self._formatter = open_formatter(open_engine(tokenizer), options.chat_template_text)
        layout = self._formatter.layout
        self.vocab_size = self._formatter.tokenizer.engine.vocab_size
        self.framing: dict[str, Any] = {
            "template": self._formatter.source,
            "header": layout.header,
            "stop_ids": [self._formatter.tokenizer.controls[name] for name in layout.stops],
            "after_stop": layout.after,
            "cut_at": options.max_length if options.on_overlong == "truncate" else None,
        }

    def encode(self, unit: Unit, tally: Tally, edits: Edits | None = None) -> Iterator[Documents]:
        batch: list[_Rendered] = []
        size = 0
        for record, original_hash in self._records(unit, tally, edits):
            try:
                rendered = self._render(record, original_hash)
            except BadConversation as error:
                reject(record, str(error), self._reading, tally)
                continue
            if rendered is None:
                tally.drop(record.source, "nothing_to_train", domain=record.domain)
                continue
            batch.append(rendered)
            size += len(rendered.marked)
            if size >= _BATCH_CHARACTERS:
                yield from self._encode_batch(batch, tally)
                batch, size = [], 0
        if batch:
            yield from self._encode_batch(batch, tally)

    def _records(self, unit: Unit, tally: Tally, edits: Edits | None) -> Iterator[tuple[Record, bytes]]:
        reading = Reading(self._reading, (self._options.prompt_field, self._options.completion_field), edits)
        if edits is None:
            return ((record, b"") for record in read_records(unit, self._reading, tally, reading.chat_fields))
        return ((record, original) for record, _, original in edited_conversations(unit, reading, tally))

    def _render(self, record: Record, original_hash: bytes) -> _Rendered | None:
        options, formatter = self._options, self._formatter
        original = read_conversation(record.fields, options.prompt_field, options.completion_field)
        if original is None:
            found = ", ".join(shown(name) for name, value in list(record.fields.items())[:12] if value is not None)
            raise BadConversation(
                f'not a conversation (found {found or "no fields"}); give "messages", "conversations", "instruction" '
                f'and "output", or name two fields with --prompt-field and --completion-field'
            )
        prepared = formatter.prepare(original.with_system_prompt(options.system_prompt))
        turns = formatter.trained_turns(prepared.conversation, options.train_on)
        if not turns:
            return None
        content_hash = hashlib.sha256(original.text().encode()).digest()
        unrendered = formatter.unrendered and formatter.unrendered & _parts(original)
        for_truncation = (prepared, turns) if options.on_overlong == "truncate" else None
        record.fields.clear()
        return _Rendered(
            record, formatter.marked(prepared, turns), content_hash, original_hash, unrendered, for_truncation
        )

    def _encode_batch(self, batch: list[_Rendered], tally: Tally) -> Iterator[Documents]:
        encoded = self._formatter.tokenizer.encode([item.marked for item in batch])
        if self._options.max_length is not None:
            batch, encoded = self._limit(batch, encoded, self._options.max_length, tally)
        for item in batch:
            for part in sorted(item.unrendered):
                tally.repair(item.record.source, f"{part}_not_in_template")
        if batch:
            hashes = Ragged.of_bytes([item.content_hash for item in batch]).data.reshape(-1, 32)
            documents = describe([item.record for item in batch], hashes)
            if len(originals := Ragged.of_bytes([item.original_hash for item in batch]).data):
                documents = documents.adding(**{ORIGINAL_HASH: originals.reshape(-1, 32)})
            yield documents.adding(
                tokens=encoded.tokens,
                loss_mask=encoded.mask,
                text_bytes=encoded.text.lengths,
                rendered_hash=encoded.sha256(hashes),
            )

    def _limit(
        self, batch: list[_Rendered], encoded: Encoded, limit: int, tally: Tally
    ) -> tuple[list[_Rendered], Encoded]:
        kept = encoded.tokens.lengths <= limit
        shortened: dict[int, Encoded] = {}
        for row in np.flatnonzero(~kept).tolist():
            if (short := self._shorten(batch[row], encoded.mask[row], limit, tally)) is not None:
                shortened[row], kept[row] = short, True
        rows = np.flatnonzero(kept)
        return [batch[row] for row in rows], encoded.replacing(list(shortened), list(shortened.values())).take(rows)

    def _shorten(self, item: _Rendered, mask: Array, limit: int, tally: Tally) -> Encoded | None:
        if self._options.on_overlong == "fail":
            raise InputError(
                f"{item.record.place}: the conversation has {len(mask):,} tokens, over --max-length {limit:,}. "
                "Raise the limit, or pass --on-overlong drop or truncate."
            )
        if item.for_truncation is None:
            tally.drop(item.record.source, OVERLONG, domain=item.record.domain)
            return None
        try:
            result = truncate(self._formatter, *item.for_truncation, mask, limit)
        except BadConversation as error:
            reject(item.record, f"once truncated, {error}", self._reading, tally)
            return None
        if result is None:
            tally.drop(item.record.source, "nothing_to_train", domain=item.record.domain)
            return None
        tally.repair(item.record.source, result[1])
        return result[0]


def _parts(conversation: Conversation) -> set[str]:
    """Return which of the parts that a template may leave out a conversation has."""
    keys = {key for message in conversation.messages for key in message}
    present = {
        "tools": conversation.tools,
        "tool_calls": "tool_calls" in keys,
        "reasoning": "reasoning_content" in keys,
    }
    return {part for part, there in present.items() if there}
