"""Keeping content from passing for the template's own text."""

import re
from collections.abc import Callable, Iterable
from typing import Any

import orjson

from tokenmill.chat.marks import ESCAPE
from tokenmill.corpus.conversations import Conversation
from tokenmill.corpus.items import MAX_NESTING, SURROGATE
from tokenmill.corpus.messages import BadConversation


def any_of(texts: Iterable[str]) -> str:
    """Return a pattern for the longest of the texts that matches."""
    return "|".join(map(re.escape, sorted(texts, key=lambda text: (-len(text), text)))) or "(?!)"


class Escaper:
    """Most conversations need nothing, and one search of their JSON shows it."""

    def __init__(self, lookalikes: list[str]) -> None:
        self._first_character = re.compile(f"(?={any_of(lookalikes)}).", re.DOTALL)
        self._in_json = re.compile(any_of(orjson.dumps(text).decode()[1:-1] for text in lookalikes).encode())

    def is_plain(self, conversation: Conversation) -> bool:
        try:
            return self._in_json.search(orjson.dumps(tuple(conversation))) is None
        except TypeError:  # a lone surrogate, deep nesting, or a value that JSON lacks
            return False

    def escape(self, conversation: Conversation) -> Conversation:
        return _map_strings(conversation, lambda text: self._first_character.sub(rf"\g<0>{ESCAPE}", text))


def replace_surrogates(conversation: Conversation) -> Conversation:
    return _map_strings(conversation, lambda text: SURROGATE.sub("\ufffd", text))


def _map_strings(conversation: Conversation, change: Callable[[str], str]) -> Conversation:
    """Copy a conversation with every string changed. Only JSON's own types may reach a template."""

    def copy(value: Any, depth: int) -> Any:
        if depth > MAX_NESTING:
            raise BadConversation(f"it is nested more than {MAX_NESTING} levels deep; flatten it")
        if isinstance(value, str):
            return change(value)
        if isinstance(value, dict):
            return {copy(key, depth): copy(item, depth + 1) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [copy(item, depth + 1) for item in value]
        if value is None or isinstance(value, int | float):
            return value
        raise BadConversation(f"it holds a value of type {type(value).__name__}; use only what JSON can hold")

    return Conversation(*copy(conversation, 0))
