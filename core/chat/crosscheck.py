"""A second opinion on a mask, from the conversation's own words. It knows no tag, header or stop token.

It runs while encoding, since a shard does not keep the conversation.
"""

import json
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any

from tokenmill.chat.marks import END, ESCAPE, START
from tokenmill.corpus.conversations import Conversation
from tokenmill.corpus.messages import BadConversation, Message

_EXCUSES = {
    "system": ("system",), "developer": ("system",), "user": ("user",), "tool": ("tool_results",),
    "assistant": ("answer", "reasoning"),
}  # fmt: skip
_WORD = re.compile("[a-z0-9]+")
_MARKUP = re.compile(r"<[^<>\s]*>|/\w+\s*\Z")


def cross_check(
    conversation: Conversation, marked: str, trained: Collection[int], left_out: Collection[tuple[int, str]]
) -> None:
    """Refuse unless each turn is in the text on its side of the mask, or is counted as left out."""
    pieces = marked.replace(ESCAPE, "").replace(END, START).split(START)
    sides = "\n".join(pieces[::2]), "\n".join(pieces[1::2])
    reached = [0, 0]  # most parts come in order, so that a long conversation is searched only once
    for turn, message in enumerate(conversation.messages):
        side = sides[is_trained := turn in trained]
        for name, kinds, text in _texts(message):
            if (at := side.find(text, reached[is_trained])) >= 0:
                reached[is_trained] = at
            elif not any((turn, kind) in left_out for kind in kinds) and not _holds(side, text):
                _refuse(turn, f"its {name} is not in the {'trained' if is_trained else 'untrained'} text")
        for call in message.get("tool_calls", ()):
            arguments = call["function"]["arguments"]
            if isinstance(arguments, str) and '"' in arguments and json.dumps(arguments, ensure_ascii=False) in side:
                _refuse(turn, "its arguments are written as a quoted string")


def _texts(message: Message) -> Iterator[tuple[str, tuple[str, ...], str]]:
    if "reasoning_content" in message:
        yield "reasoning", ("reasoning",), message["reasoning_content"]
    yield "text", _EXCUSES[message["role"]], message["content"]
    for call in message.get("tool_calls", ()):
        arguments = call["function"]["arguments"]
        with suppress(ValueError, RecursionError):
            arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
        for text in _strings([call["function"]["name"], arguments]):
            yield "tool call", ("tool_calls",), text


def _strings(value: Any) -> Iterator[str]:
    waiting = [value]
    while waiting:
        if isinstance(item := waiting.pop(), dict | list):
            waiting += item.values() if isinstance(item, dict) else item
        elif type(item) in (str, int):
            yield str(item)


def _holds(side: str, text: str) -> bool:
    """A template may trim, quote or indent a text, and may drop its markup."""
    if text.strip() in side:
        return True
    lowered, at = side.lower(), 0
    return all((at := lowered.find(word, at)) >= 0 for word in _WORD.findall(_MARKUP.sub(" ", text).lower()))


def _refuse(turn: int, fault: str) -> None:
    raise BadConversation(
        f"turn {turn + 1}: as the chat template writes it, {fault}; change the conversation, or pass --chat-template"
    )
