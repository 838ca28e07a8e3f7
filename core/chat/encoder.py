"""Chat datasets: each document is exactly its template's ids, with a loss mask."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tokenmill.arrays.documents import ORIGINAL_HASH, TURN, Documents
from tokenmill.arrays.ragged import Array, Ragged
from tokenmill.chat.formatter import Formatter, Masked, Prepared, open_formatter
from tokenmill.chat.options import OVERLONG, ChatOptions
from tokenmill.chat.tokenizing import Encoded
from tokenmill.chat.truncation import truncate
from tokenmill.cleaning.reading import edited_conversations
from tokenmill.corpus.conversations import read_conversation
from tokenmill.corpus.inputs import Unit
from tokenmill.corpus.messages import BadConversation, shown
from tokenmill.corpus.options import Edits, Reading, ReadOptions
from tokenmill.corpus.read import read_records
from tokenmill.corpus.records import Record, describe, reject
from tokenmill.corpus.tally import Tally
from tokenmill.errors import InputError
from tokenmill.tokenizer.engine import open_engine

_BATCH_CHARACTERS = 1_000_000
_LEFT_OUT = "_not_in_template"
_JOINED = "first_word_untrained"


class _Rendered(NamedTuple):
    """What waits in a batch. Keeping the parsed turns too would keep the garbage collector busy."""

    record: Record
    marked: str
    content: bytes  # the canonical text, which is hashed with the rest of its batch
    original_hash: bytes  # empty where nothing is edited
    last_turn: int  # the last that is trained
    repairs: Sequence[str]  # counted if it is kept; what a template leaves out is on one example of a conversation
    for_truncation: tuple[Formatter, Prepared, Sequence[int]] | None


class ChatEncoder:
    def __init__(self, tokenizer: Path, options: ChatOptions, reading: ReadOptions) -> None:
        self._options, self._reading, self._each = options, reading, options.train_on == "each"
        self._formatter = formatter = open_formatter(open_engine(tokenizer), options.chat_template_text)
        self.vocab_size = formatter.tokenizer.engine.vocab_size
        self.framing: dict[str, Any] = {
            **formatter.framing(),
            "cut_at": options.max_length if options.on_overlong == "truncate" else None,
        }
        if self._each:
            self.framing["each_turn"] = True  # no mix may join shards that have the column TURN with others
        with suppress(InputError):  # such a template is refused once a conversation needs it
            if formatter.for_tools is not formatter:
                self.framing["tool_use"] = formatter.for_tools.framing()

    def warnings(self, repaired: Mapping[str, int]) -> list[str]:
        lost = {name.removesuffix(_LEFT_OUT): count for name, count in repaired.items() if name.endswith(_LEFT_OUT)}
        warnings = []
        if lost:
            counts = ", ".join(f"{kind.replace('_', ' ')} in {count:,}" for kind, count in lost.items())
            each = " If it drops the reasoning of earlier turns, --train-on each keeps that."
            warnings.append(
                f"The chat template leaves parts out of conversations: {counts}. To keep them, pass a template that "
                f"writes them with --chat-template.{each if 'reasoning' in lost and not self._each else ''}"
            )
        if joined := repaired.get(_JOINED):
            warnings.append(
                f"In {joined:,} conversations one token holds both the end of a header and an answer's first words, "
                "which are therefore not trained. Pass a --chat-template whose header ends in a control token or a "
                "line feed, or use a tokenizer whose tokens do not span words."
            )
        if self._formatter.layout.open_ended and not self._each:
            warnings.append(
                "The chat template ends an answer only with the next turn's first token, so a conversation's last "
                "answer has no stop token to learn. --train-on each adds it."
            )
        return warnings

    def encode(self, unit: Unit, tally: Tally, edits: Edits | None = None) -> Iterator[Documents]:
        batch: list[_Rendered] = []
        size = 0
        for record, original_hash in self._records(unit, tally, edits):
            try:
                examples = self._render(record, original_hash, tally)
            except BadConversation as error:
                reject(record, str(error), self._reading, tally)
                continue
            count = 0
            for example in examples:
                batch.append(example)
                count += 1
                size += len(example.marked) + (len(example.content) if self._each else 0)  # each hashes all the turns
                if size >= _BATCH_CHARACTERS:
                    yield from self._encode_batch(batch, tally)
                    batch, size = [], 0
            if count > 1:
                tally.read(record.source, count - 1)
            elif not count:
                tally.drop(record.source, "nothing_to_train", domain=record.domain)
        if batch:
            yield from self._encode_batch(batch, tally)

    def _records(self, unit: Unit, tally: Tally, edits: Edits | None) -> Iterator[tuple[Record, bytes]]:
        reading = Reading(self._reading, (self._options.prompt_field, self._options.completion_field), edits)
        if edits is None:
            return ((record, b"") for record in read_records(unit, self._reading, tally, reading.chat_fields))
        return ((record, original) for record, _, original in edited_conversations(unit, reading, tally))

    def _render(self, record: Record, original_hash: bytes, tally: Tally) -> Iterable[_Rendered]:
        """Any BadConversation is raised by this call, and none while the examples are taken."""
        options = self._options
        original = read_conversation(record.fields, options.prompt_field, options.completion_field)
        if original is None:
            found = ", ".join(shown(name) for name, value in list(record.fields.items())[:12] if value is not None)
            raise BadConversation(
                f'not a conversation (found {found or "no fields"}); give "messages", "conversations", "instruction" '
                f'and "output", or name two fields with --prompt-field and --completion-field'
            )
        formatter = self._formatter.of(original)
        prepared = formatter.prepare(original.with_system_prompt(options.system_prompt))
        turns = formatter.trained_turns(prepared.conversation, options.train_on)
        if not turns:
            return []
        content = original.text().encode()
        examples = (
            _each_turn(formatter, prepared, turns) if self._each else [(prepared, formatter.mask(prepared, turns))]
        )
        if self._each and turns[-1] + 1 < len(prepared.conversation.messages):
            tally.repair(record.source, "turns_removed")
        record.fields.clear()
        truncates = options.on_overlong == "truncate"
        return (
            _Rendered(
                record,
                text,
                content,
                original_hash,
                trained[-1],
                sorted({kind + _LEFT_OUT for _, kind in left_out}) if left_out else (),
                (formatter, example, trained) if truncates else None,
            )
            for example, (text, trained, left_out) in examples
            if trained
        )

    def _encode_batch(self, batch: list[_Rendered], tally: Tally) -> Iterator[Documents]:
        tokenizer, marked = self._formatter.tokenizer, [item.marked for item in batch]
        encoded = tokenizer.encode(marked)
        for row in np.flatnonzero(tokenizer.lose_words(marked, encoded)).tolist():
            batch[row] = batch[row]._replace(repairs=[*batch[row].repairs, _JOINED])
        if self._options.max_length is not None:
            batch, encoded = self._limit(batch, encoded, self._options.max_length, tally)
        for item in batch:
            for repair in item.repairs:
                tally.repair(item.record.source, repair)
        if batch:
            hashes = Ragged.of_bytes([item.content for item in batch]).sha256()
            documents = describe([item.record for item in batch], hashes)
            if len(originals := Ragged.of_bytes([item.original_hash for item in batch]).data):
                documents = documents.adding(**{ORIGINAL_HASH: originals.reshape(-1, 32)})
            if self._each:
                documents = documents.adding(**{TURN: np.array([item.last_turn for item in batch], np.int64)})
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
            result = truncate(*item.for_truncation, mask, limit, closed=self._each)
        except BadConversation as error:
            reject(item.record, f"once truncated, {error}", self._reading, tally)
            return None
        if result is None:
            tally.drop(item.record.source, "nothing_to_train", domain=item.record.domain)
            return None
        tally.repair(item.record.source, result[1])
        return result[0]


def _each_turn(formatter: Formatter, prepared: Prepared, turns: list[int]) -> Iterable[tuple[Prepared, Masked]]:
    """Give an example that ends with each turn. The first is told of all that the conversation loses.

    What a template drops from an earlier answer is not lost, since that answer has its own example. All are checked
    before any is given. Together they grow with the square of the turns, so those past one batch are rendered again.
    """

    def render(turn: int) -> tuple[Prepared, Masked]:
        example = prepared.first(turn + 1)
        return example, formatter.closed(example, formatter.mask(example, [turn]))

    held: dict[int, tuple[Prepared, Masked] | None] = {}
    lost, chosen, size = set[tuple[int, str]](), set(turns), 0
    for turn in turns:
        example, masked = render(turn)
        lost.update(part for part in masked.left_out if part[0] == turn or part[0] not in chosen)
        if masked.turns:
            size += len(masked.text)
            held[turn] = (example, masked) if size <= _BATCH_CHARACTERS else None
    return (
        (example, masked._replace(left_out=frozenset(() if number else lost)))
        for number, (example, masked) in enumerate(found or render(turn) for turn, found in held.items())
    )
