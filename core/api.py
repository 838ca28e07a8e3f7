"""The public tokenizer: strings and lists, over the engine's arrays."""

import operator
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, SupportsIndex

import numpy as np

from tokenmill.arrays.ragged import Ragged
from tokenmill.chat.marks import ESCAPE
from tokenmill.corpus.conversations import Conversation, read_conversation
from tokenmill.corpus.messages import BadConversation
from tokenmill.corpus.supervision import supervise
from tokenmill.errors import InputError
from tokenmill.tokenizer.engine import Engine, open_engine

UNTRAINED = -1

Objects = Sequence[Mapping[str, Any]]


class Tokenizer:
    """Text to ids and back. Get one from `load_tokenizer`. Threads may share it, and worker processes reopen it."""

    path: Path
    """The folder or file that it was opened from."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()
        self._engine: Engine = open_engine(self.path)

    def __reduce__(self) -> tuple[type["Tokenizer"], tuple[Path]]:
        return Tokenizer, (self.path,)

    def __repr__(self) -> str:
        return f"<Tokenizer: {self._engine.model_type}, {self.vocab_size:,} ids, from {self.path}>"

    @property
    def vocab_size(self) -> int:
        """The number of ids, special tokens included."""
        return self._engine.vocab_size

    @property
    def bos_id(self) -> int | None:
        return self._engine.bos_id

    @property
    def eos_id(self) -> int | None:
        return self._engine.eos_id

    @property
    def unk_id(self) -> int | None:
        return self._engine.unk_id

    @property
    def pad_id(self) -> int | None:
        """The pad token's id, or the EOS id where there is no pad token."""
        return self.eos_id if self._engine.pad_id is None else self._engine.pad_id

    def token_id(self, token: str) -> int | None:
        """Return the id of one token, given by its name or its text; None if there is no such token."""
        return self._engine.token_id(token)

    def encode(
        self, text: str, *, bos: bool = False, eos: bool = False, max_length: int | None = None, padding: bool = False
    ) -> list[int]:
        """Return a text's ids. Text that spells a control token stays text, and a lone surrogate becomes U+FFFD.

        `max_length` cuts the text short but keeps the BOS and EOS; `padding` fills up to it on the right.
        """
        return self.encode_batch([text], bos=bos, eos=eos, max_length=max_length, padding=padding)["input_ids"][0]

    def encode_batch(
        self,
        texts: Iterable[str],
        *,
        bos: bool = False,
        eos: bool = False,
        max_length: int | None = None,
        padding: bool = True,
    ) -> dict[str, list[list[int]]]:
        """Return `input_ids` and `attention_mask`, padded on the right to `max_length`, or else to the longest."""
        if isinstance(texts, str):
            raise InputError("encode_batch takes a list of texts. For one text, call encode.")
        head = [_needed(self.bos_id, "BOS")] if bos else []
        tail = [_needed(self.eos_id, "EOS")] if eos else []
        room = None if max_length is None else max_length - len(head) - len(tail)
        if room is not None and room < 0:
            raise InputError(f"max_length is {max_length}; it must be at least {len(head) + len(tail)}.")
        encoded = self._engine.encode(Ragged.of_bytes([_utf8(text) for text in texts]))
        rows = [head + ids[:room].tolist() + tail for ids in encoded]
        masks = [[1] * len(row) for row in rows]
        width = max(map(len, rows), default=0) if max_length is None else max_length
        for row, mask in zip(rows, masks, strict=True):
            if padding and len(row) < width:
                mask += [0] * (width - len(row))
                row += [_needed(self.pad_id, "pad or EOS")] * (width - len(row))
        return {"input_ids": rows, "attention_mask": masks}

    def decode(self, ids: Iterable[SupportsIndex], *, skip_special_tokens: bool = False) -> str:
        """Return the text of a list, array or tensor of ids. Bytes that are not whole characters become U+FFFD."""
        try:
            array = np.fromiter(map(operator.index, ids.tolist() if hasattr(ids, "tolist") else ids), np.int64)
        except (TypeError, OverflowError) as error:
            raise InputError(f"Ids must be a flat list of whole numbers below {self.vocab_size}: {error}.") from error
        if skip_special_tokens:
            array = array[~np.isin(array, list(self._engine.special_ids))]
        return self._engine.decode(Ragged.of_rows([array], np.int64)).string(0)

    def encode_chat(
        self,
        messages: Objects,
        system_prompt: str | None = None,
        *,
        tools: Objects | None = None,
        train_on: str = "all",
    ) -> tuple[list[int], list[int]]:
        """Return (input_ids, target_ids) for a conversation. Targets are unshifted, and -1 where untrained."""
        from tokenmill.chat.formatter import open_formatter  # only now is Jinja worth importing

        if train_on not in ("all", "last"):
            raise InputError(f'train_on is {train_on!r}; use "all" or "last".')
        with _conversation(messages, tools, system_prompt) as conversation:
            formatter = open_formatter(self._engine).of(conversation)
            prepared = formatter.prepare(conversation)
            marked = formatter.mask(prepared, formatter.trained_turns(prepared.conversation, train_on)).text
        encoded = formatter.tokenizer.encode([marked])
        ids = encoded.tokens.data.astype(np.int64)
        return ids.tolist(), np.where(encoded.mask.data, ids, UNTRAINED).tolist()

    def apply_chat_template(
        self,
        messages: Objects,
        *,
        tokenize: bool = False,
        add_generation_prompt: bool = False,
        system_prompt: str | None = None,
        tools: Objects | None = None,
    ) -> str | list[int]:
        """Return a conversation as the chat template writes it, or with `tokenize` its ids."""
        from tokenmill.chat.formatter import open_formatter

        with _conversation(messages, tools, system_prompt) as conversation:
            formatter = open_formatter(self._engine).of(conversation)
            text = formatter.prompt(formatter.prepare(conversation, masking=False), add_generation_prompt)
        return formatter.tokenizer.encode([text]).tokens.data.tolist() if tokenize else text.replace(ESCAPE, "")


def load_tokenizer(path: str | os.PathLike[str]) -> Tokenizer:
    """Open a tokenizer's folder, or a SentencePiece, Hugging Face, tiktoken or NeuroTokenizer file."""
    return Tokenizer(path)


@contextmanager
def _conversation(messages: Objects, tools: Objects | None, system_prompt: str | None) -> Iterator[Conversation]:
    """Whatever is found wrong with it, here or within the block, is an InputError."""
    try:
        if not isinstance(messages, list | tuple):
            raise BadConversation('give a list of messages, such as [{"role": "user", "content": "Hi"}]')
        conversation = read_conversation(supervise({"messages": list(messages), "tools": tools}).fields or {})
        assert conversation is not None
        yield conversation.with_system_prompt(system_prompt)
    except BadConversation as error:
        raise InputError(f"Cannot use this conversation: {error}") from None


def _needed(token_id: int | None, role: str) -> int:
    if token_id is None:
        raise InputError(f"This tokenizer has no {role} token. Encode without it, or name one when you import it.")
    return token_id


def _utf8(text: str) -> bytes:
    if not isinstance(text, str):
        raise InputError(f"A text must be a str, not {type(text).__name__}.")
    try:
        return text.encode()
    except UnicodeEncodeError:
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").encode()
