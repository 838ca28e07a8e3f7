"""Where a template puts each part of a conversation: its text, reasoning, calls, results, tools and documents.

The conversation is rendered once more with a numbered tag at either end of each part. If that rendering, less the tags,
is the true one, the tags tell where the parts are. A part whose tags are gone has been left out.
"""

import re
from collections.abc import Callable, Collection
from itertools import count
from typing import Any, NamedTuple

from tokenmill.chat.marks import END, START, without_spans
from tokenmill.corpus.conversations import Conversation
from tokenmill.corpus.messages import REASONING_KEYS, BadConversation, Message

NO_TURN = -1  # of tools and documents
THOUGHT_END = "</think>"
TEXT_KINDS = {
    "system": "system", "developer": "system", "user": "user", "assistant": "answer", "tool": "tool_results",
}  # fmt: skip

# Templates test for such markup at the ends of a text, so the tags go inside it.
_OPENING = re.compile(r"<[^<>\s]{1,40}>\s*")
_CLOSING = re.compile(r"(?:</?\w+>|/\w+)\Z")
_MAX_TRIALS = 64


class Part(NamedTuple):
    turn: int
    kind: str
    text: str
    closing: str = ""  # markup that follows `text`


class Anchor(NamedTuple):
    """A stretch of the rendering that is known to come from a part."""

    start: int
    end: int
    turn: int


class Located(NamedTuple):
    text: str
    anchors: list[Anchor]  # in the text's order
    marks: list[tuple[int, int]]  # the template's generation marks
    left_out: frozenset[tuple[int, str]]  # turn and kind, of what is missing in whole or in part
    lost_turns: frozenset[int]  # those that had parts, of which nothing is left


def locate(conversation: Conversation, rendered: str, render: Callable[[Conversation], str]) -> Located:
    """`rendered` is what `render` gives for the conversation."""
    # Digits survive a template's filters, and with a single 9 no two of these can overlap.
    prefix = next(digits for number in count(0o70415263041) if (digits := f"9{number:o}") not in rendered)
    split = re.compile(f"({prefix}[0-9]{{7}}|{START}|{END})").split
    text, parts = without_spans(rendered), list[Part]()

    def attempt(chosen: Collection[int] | None) -> list[str] | None:
        tagger = _Tagger(prefix, chosen)
        tagged = tagger.conversation(conversation)
        parts[:] = tagger.parts
        try:
            pieces = split(render(tagged))
        except BadConversation:
            return None
        return pieces if "".join(pieces[::2]) == text else None

    if pieces := attempt(None):
        return _read(text, pieces, parts, range(len(parts)))
    # The template tests some text, as when it looks a tool up by name. Find the parts that it lets us tag.
    pieces, chosen, waiting = split(rendered), set[int](), [range(len(parts))]
    for _ in range(_MAX_TRIALS):
        if not waiting:
            return _read(text, pieces, parts, chosen)
        some = waiting.pop()
        if len(some) < len(parts) and (found := attempt(chosen | set(some))):
            pieces, chosen = found, chosen | set(some)
        elif len(some) > 1:
            waiting += [some[len(some) // 2 :], some[: len(some) // 2]]
    raise BadConversation(
        "the chat template rewrites too many of its parts to tell where they are; pass another with --chat-template"
    )


def _read(text: str, pieces: list[str], parts: list[Part], tagged: Collection[int]) -> Located:
    """`pieces` are text and tags by turns."""
    anchors: list[Anchor] = []
    edges: dict[str, list[int]] = {START: [], END: []}
    opened: dict[int, int] = {}
    seen, whole, at = set[int](), set[int](), 0
    for before, tag in zip(pieces[::2], pieces[1::2], strict=False):
        at += len(before)
        if tag in edges:
            edges[tag].append(at)
            continue
        number, closes = divmod(int(tag[-7:]), 2)
        part = parts[number]
        if part.kind == "tool_calls" and number in whole:  # the result's header may name the function again
            continue
        seen.add(number)
        if not closes:
            opened[number] = at
            anchors.append(Anchor(at, at, part.turn))
            continue
        if (start := opened.pop(number, None)) is not None and not _is_shortened(part.text, text[start:at]):
            whole.add(number)
        end = at + len(part.closing) * text.startswith(part.closing, at)
        if anchors and anchors[-1] == (start, start, part.turn):
            anchors[-1] = anchors[-1]._replace(end=end)
        else:
            anchors.append(Anchor(at, end, part.turn))
    whole.update(number for number, part in enumerate(parts) if number not in tagged and part.text in text)
    left_out = frozenset((part.turn, part.kind) for number, part in enumerate(parts) if number not in whole)
    # A part that could not be tagged does shape the text.
    kept = {part.turn for number, part in enumerate(parts) if number in seen or number not in tagged}
    lost = {part.turn for part in parts} - kept
    return Located(text, anchors, list(zip(edges[START], edges[END], strict=False)), left_out, frozenset(lost))


def _is_shortened(given: str, written: str) -> bool:
    return len(written) < len(given) and len("".join(written.split())) < len("".join(given.split()))


class _Tagger:
    """Lists a conversation's parts, and copies it with tags around the chosen ones, or else all."""

    def __init__(self, prefix: str, chosen: Collection[int] | None) -> None:
        self._prefix, self._chosen = prefix, chosen
        self.parts: list[Part] = []

    def conversation(self, conversation: Conversation) -> Conversation:
        messages = [self._message(turn, message) for turn, message in enumerate(conversation.messages)]
        tools = conversation.tools and [self._tool(tool) for tool in conversation.tools]
        variables = conversation.variables
        if isinstance(documents := variables.get("documents"), list):
            variables = {**variables, "documents": [self._longest(each, "documents") for each in documents]}
        return conversation._replace(messages=messages, tools=tools, variables=variables)

    def _message(self, turn: int, message: Message) -> Message:
        tagged, content, kind = dict(message), message["content"], TEXT_KINDS[message["role"]]
        if reasoning := message.get("reasoning_content"):
            keys = [key for key in REASONING_KEYS if message.get(key) == reasoning]
            tagged.update(dict.fromkeys(keys, self._text(reasoning, turn, "reasoning")))
        if content and kind == "answer" and THOUGHT_END in content:
            thought, end, answer = content.partition(THOUGHT_END)
            if thought.strip() != "<think>":
                thought = self._text(thought, turn, "reasoning")
            tagged["content"] = thought + end + self._text(answer, turn, kind)
        elif content:
            tagged["content"] = self._text(content, turn, kind)
        if calls := message.get("tool_calls"):
            tagged["tool_calls"] = [
                {**call, "function": self._entry(call["function"], "name", turn, "tool_calls")} for call in calls
            ]
        return tagged

    def _tool(self, tool: dict[str, Any]) -> Any:
        if isinstance(tool.get("function"), dict):
            return {**tool, "function": self._tool(tool["function"])}
        key = next((key for key in ("description", "name", "type") if tool.get(key) and type(tool[key]) is str), None)
        return self._entry(tool, key, NO_TURN, "tools") if key else tool

    def _longest(self, value: Any, kind: str) -> Any:
        if isinstance(value, dict) and (keys := [key for key, item in value.items() if isinstance(item, str)]):
            return self._entry(value, max(keys, key=lambda key: len(value[key])), NO_TURN, kind)
        return self._text(value, NO_TURN, kind) if isinstance(value, str) else value

    def _entry(self, table: dict[str, Any], key: str, turn: int, kind: str) -> dict[str, Any]:
        return {**table, key: self._text(table[key], turn, kind)}

    def _text(self, text: str, turn: int, kind: str) -> str:
        start, end = len(text) - len(text.lstrip()), len(text.rstrip())
        if start >= end:
            return text
        whole_end = end
        if (opening := _OPENING.match(text, start)) and opening.end() < end:
            start = opening.end()
        if closing := _CLOSING.search(text, max(start + 1, end - 24), end):
            end = len(text[: closing.start()].rstrip())
        number = len(self.parts)
        self.parts.append(Part(turn, kind, text[start:end], "" if kind == "answer" else text[end:whole_end]))
        if self._chosen is not None and number not in self._chosen:
            return text
        opens, closes = (f"{self._prefix}{2 * number + side:07d}" for side in (0, 1))
        return f"{text[:start]}{opens}{text[start:end]}{closes}{text[end:]}"
