"""A second opinion on a mask, from the conversation's own words. It knows no tag, header or stop token.

It runs while encoding, since a shard does not keep the conversation.
"""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from typing import Any, NoReturn

from tokenmill.chat.marks import END, ESCAPE, START
from tokenmill.chat.parts import NO_TURN, TEXT_KINDS, THOUGHT_END
from tokenmill.corpus.conversations import Conversation
from tokenmill.corpus.messages import BadConversation, Message

_WORD = re.compile(r"[^\W_]+")
_MARKUP = re.compile(r"<[^<>\s]*>|/\w+\s*\Z")
_TELLING = 16  # characters of a text that a template is unlikely to write by itself
_SIDES = ("untrained", "trained")
_ARGUMENT_KEYS = ("arguments", "parameters", "args", "input")  # few templates read any but the first


def cross_check(
    conversation: Conversation, marked: str, trained: Collection[int], left_out: Collection[tuple[int, str]]
) -> None:
    """Refuse unless each part is in the text on its side of the mask, or is truly left out and counted."""
    pieces = marked.replace(ESCAPE, "").replace(END, START).split(START)
    sides = "\n".join(pieces[::2]), "\n".join(pieces[1::2])
    # Questions and answers come in order, so one cannot stand in for another with the same words.
    reached, called, has_called = [0, 0], [0, 1], False  # for each side: a place in its text, and one in `pieces`
    for turn, message in enumerate(conversation.messages):
        is_trained, role = turn in trained, message["role"]
        side, start = sides[is_trained], 0 if TEXT_KINDS[role] == "system" else reached[is_trained]
        for kind, text in _texts(message):
            if left_out and (turn, kind) in left_out:
                if is_trained and _has_strayed(text, conversation, trained, *sides):
                    _refuse(turn, f"its {_name(kind)} is in the untrained text")
            elif (end := _end_of(text, side, start)) < 0:
                _refuse(turn, f"its {_name(kind)} is not in the {_SIDES[is_trained]} text")
            elif (is_trained or role == "user") and end > reached[is_trained]:
                reached[is_trained] = end
        if "tool_calls" in message and (turn, "tool_calls") not in left_out:
            beside = [text for _, text in _texts(message)]
            for call in message["tool_calls"]:
                called[is_trained] = _place_of_call(call["function"], turn, beside, pieces, called[is_trained])
            has_called = has_called or is_trained
        elif has_called and role != "assistant" and (turn, TEXT_KINDS[role]) not in left_out:
            called[True], has_called = called[True] + 2, False  # the next call is in a later span
    for kind, text in _context(conversation):
        if (NO_TURN, kind) not in left_out and _end_of(text, sides[False], 0) < 0:
            _refuse(NO_TURN, f"one of its {kind} is not in the untrained text")


def _texts(message: Message) -> list[tuple[str, str]]:
    """Return each part's kind and text."""
    kind, content = TEXT_KINDS[message["role"]], message["content"]
    if kind == "answer" and THOUGHT_END in content:
        thought, _, answer = content.partition(THOUGHT_END)
        texts = [("reasoning", thought.lstrip().removeprefix("<think>")), (kind, answer)]
    else:
        texts = [(kind, content)]
    return [("reasoning", message["reasoning_content"]), *texts] if "reasoning_content" in message else texts


def _context(conversation: Conversation) -> Iterator[tuple[str, str]]:
    """Yield each tool's description, and each document's longest text."""
    for tool in conversation.tools or ():
        function = tool["function"] if isinstance(tool.get("function"), dict) else tool
        if isinstance(function.get("description"), str):
            yield "tools", function["description"]
    documents = conversation.variables.get("documents")
    for document in documents if isinstance(documents, list) else ():
        values = document.values() if isinstance(document, dict) else [document]
        yield "documents", max((value for value in values if isinstance(value, str)), key=len, default="")


def _end_of(text: str, side: str, start: int) -> int:
    """Return where a text ends, or -1. A template may trim, quote or indent it, and may drop its markup."""
    for form in _spellings(text.strip()):
        if (at := side.find(form, start)) >= 0:
            return at + len(form)
    rest, at = _folded(side[start:]), 0
    for word in _words(_MARKUP.sub(" ", text)):
        if (at := rest.find(word, at)) < 0:
            return -1
        at += len(word)
    return start + at


def _spellings(text: str) -> Iterator[str]:
    yield text
    for ascii_only in (False, True):
        yield json.dumps(text, ensure_ascii=ascii_only)[1:-1]


def _words(text: str) -> list[str]:
    return _WORD.findall(_folded(text)) or text.split()


def _folded(text: str) -> str:
    """In lower case, with every character in its place."""
    return text.replace("İ", "I").lower().replace("ς", "σ")


def _has_strayed(text: str, conversation: Conversation, trained: Collection[int], outside: str, inside: str) -> bool:
    """Tell whether a part that counts as left out stands outside the spans, with no other part to account for it."""
    text = text.strip()
    if len(text) < _TELLING or text not in outside or text in inside:
        return False
    others = [message for turn, message in enumerate(conversation.messages) if turn not in trained]
    return not any(text in other for other in _strings([others, conversation.tools, conversation.variables]))


def _place_of_call(function: Message, turn: int, beside: list[str], pieces: list[str], first: int) -> int:
    """Return the first piece on this side that holds the whole call. The turn's texts may mention it, and do not count.

    Nor does another span, since an answer often repeats a call's arguments.
    """
    key = next(filter(function.get, _ARGUMENT_KEYS), "arguments")
    name, arguments = function["name"], function[key]
    as_json = json.dumps(arguments, ensure_ascii=False, default=str)
    for place in range(first, len(pieces), 2):
        piece = pieces[place]
        if name not in piece:
            continue
        if isinstance(arguments, str) and '"' in arguments and as_json in piece:
            _refuse(turn, "its arguments are written as a quoted string")
        texts = "\n".join([text for text in beside if text.strip() in piece])
        if _has_more(piece, texts, [name, arguments.strip() if isinstance(arguments, str) else as_json]):
            return place
        if all(_has_value(piece, texts, *each) for each in Counter(_strings([name, _parsed(arguments)])).items()):
            return place
    hint = "" if key == "arguments" else f' (name them "arguments", not "{key}")'
    return _refuse(turn, f"its tool call is not in the {_SIDES[first % 2]} text, or lacks some of its arguments{hint}")


def _has_value(piece: str, texts: str, value: str, times: int) -> bool:
    if any(_has_more(piece, texts, [form], times) for form in _spellings(value.strip())):
        return True
    return _has_more(_folded(piece), _folded(texts), set(_words(value)), times)


def _has_more(piece: str, texts: str, sought: Iterable[str], times: int = 1) -> bool:
    return all(piece.count(each) >= texts.count(each) + times for each in sought)


def _parsed(arguments: Any) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(arguments) if isinstance(arguments, str) else arguments
    return arguments


def _strings(value: Any) -> Iterator[str]:
    """Yield keys and values as text. A lone argument, such as code, may go without its name, and a null as anything."""
    waiting = [value]
    while waiting:
        if isinstance(item := waiting.pop(), dict):
            waiting += [*item.values(), *(item if len(item) > 1 else ())]
        elif isinstance(item, list):
            waiting += item
        elif item is not None:
            yield str(item)


def _name(kind: str) -> str:
    return kind if kind == "reasoning" else "text"


def _refuse(turn: int, fault: str) -> NoReturn:
    place = "" if turn == NO_TURN else f"turn {turn + 1}: "
    raise BadConversation(
        f"{place}as the chat template writes it, {fault}; change the conversation, or pass --chat-template"
    )
