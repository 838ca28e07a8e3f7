"""What `Tokenizer.encode_chat` and `Tokenizer.apply_chat_template` do: the same as `shard --chat`, one at a time."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from tokenmill.chat.formatter import open_formatter
from tokenmill.chat.marks import ESCAPE
from tokenmill.corpus.conversations import Conversation, read_conversation
from tokenmill.corpus.messages import BadConversation
from tokenmill.errors import InputError
from tokenmill.tokenizer.engine import Engine

UNTRAINED = -1

Objects = Sequence[Mapping[str, Any]]


def encode_chat(
    engine: Engine,
    messages: Objects,
    *,
    system_prompt: str | None = None,
    tools: Objects | None = None,
    train_on: str = "all",
) -> tuple[list[int], list[int]]:
    """Return the ids, and the same ids with UNTRAINED wherever the model is not to be trained."""
    if train_on not in ("all", "last"):
        raise InputError(f'train_on is {train_on!r}; use "all" or "last".')
    formatter = open_formatter(engine)
    with _explained():
        prepared = formatter.prepare(_conversation(messages, tools, system_prompt))
        marked = formatter.marked(prepared, formatter.trained_turns(prepared.conversation, train_on))
    encoded = formatter.tokenizer.encode([marked])
    ids = encoded.tokens.data.astype(np.int64)
    return ids.tolist(), np.where(encoded.mask.data, ids, UNTRAINED).tolist()


def apply_chat_template(
    engine: Engine,
    messages: Objects,
    *,
    tokenize: bool = False,
    add_generation_prompt: bool = False,
    system_prompt: str | None = None,
    tools: Objects | None = None,
) -> str | list[int]:
    formatter = open_formatter(engine)
    with _explained():
        prepared = formatter.prepare(_conversation(messages, tools, system_prompt), masking=False)
        text = formatter.prompt(prepared, add_generation_prompt)
    if not tokenize:
        return text.replace(ESCAPE, "")
    ids: list[int] = formatter.tokenizer.encode([text]).tokens.data.tolist()
    return ids


def _conversation(messages: Objects, tools: Objects | None, system_prompt: str | None) -> Conversation:
    if not isinstance(messages, list | tuple):
        raise BadConversation('give a list of messages, such as [{"role": "user", "content": "Hi"}]')
    conversation = read_conversation({"messages": list(messages), "tools": tools})
    assert conversation is not None
    return conversation.with_system_prompt(system_prompt)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except BadConversation as error:
        raise InputError(f"Cannot use this conversation: {error}") from None
