"""Where a template puts the assistant's turns, learned by rendering small conversations of known content.

A trained span starts after the header, which is the prompt that a server ends with, and runs through the stop token and
the whitespace that closes the turn. Generation marks are followed where they say just that. Otherwise spans are found
by their header and stop token, which content cannot imitate once it is escaped. Either way every conversation must
give one whole span for each assistant turn, or it is refused.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile

from tokenmill.chat.escaping import any_of
from tokenmill.chat.marks import END, START, without_spans
from tokenmill.chat.template import ChatTemplate
from tokenmill.corpus.conversations import Conversation
from tokenmill.corpus.messages import BadConversation, Message
from tokenmill.errors import InputError

# Digits, which survive a template's filters.
_QUESTIONS, _ANSWERS = ("70411", "70433"), ("70422", "70444")
_TOOL, _CALL, _THOUGHT = "70455", "70466", "70477"
_DIALOGUE: list[Message] = [
    {"role": role, "content": content}
    for pair in zip(_QUESTIONS, _ANSWERS, strict=True)
    for role, content in zip(("user", "assistant"), pair, strict=True)
]
_SCHEMA = {"type": "object", "properties": {}}
_TOOLS = [{"type": "function", "function": {"name": "f", "description": _TOOL, "parameters": _SCHEMA}}]
_CALLS = [{"id": "call12345", "type": "function", "function": {"name": _CALL, "arguments": {"a": 1}}}]
_CALLING = [_DIALOGUE[0], {"role": "assistant", "content": "", "tool_calls": _CALLS}]
_THINKING = [_DIALOGUE[0], {**_DIALOGUE[1], "reasoning_content": _THOUGHT, "thinking": _THOUGHT}]
_SPAN = re.compile(f"{START}(.*?){END}", re.DOTALL)


@dataclass(frozen=True)
class TurnLayout:
    """For ChatML: header "<|im_start|>assistant\\n", stops ("<|im_end|>",), after "\\n"."""

    header: str  # empty where only generation marks tell where a span starts
    stops: tuple[str, ...]
    after: str
    marked: bool

    @cached_property
    def _stop(self) -> re.Pattern[str]:
        return re.compile(f"(?:{any_of(self.stops)})(?:{re.escape(self.after)})?")

    def _is_whole(self, span: str) -> bool:
        stop = self._stop.search(span)
        return stop is not None and stop.end() == len(span)

    def mark(self, text: str, turns: int) -> str:
        """Return a rendered conversation with START and END around each of its `turns` assistant turns."""
        if self.marked:
            found = text.count(START)
            spans = _SPAN.findall(text)
            whole = found == len(spans) == text.count(self.header + START) and all(map(self._is_whole, spans))
        else:
            before, *rests = without_spans(text).split(self.header)
            unanswered = [rests.pop()] if rests and not rests[-1].strip() else []  # as after "[INST] question [/INST]"
            stops = [self._stop.search(rest) for rest in rests]
            found, whole = len(rests), all(stops)
            spans = [f"{START}{stop.string[: stop.end()]}{END}{stop.string[stop.end() :]}" for stop in stops if stop]
            text = self.header.join([before, *spans, *unanswered])
        if found != turns or not whole:
            fault = (
                f"{found} assistant turns where there are {turns}"
                if whole
                else "a turn that is not one header, an answer and one stop token"
            )
            raise BadConversation(
                f"the chat template writes {fault}, so the mask is unknown; change the conversation, "
                "or pass --chat-template"
            )
        return text


def find_layout(template: ChatTemplate, controls: re.Pattern[str]) -> TurnLayout:
    """`controls` matches the tokenizer's control tokens. Raises InputError where spans cannot be found."""
    try:
        text = template.render(Conversation(_DIALOGUE, None, {}))
        for layout in _candidates(template, text, controls):
            if _fits(layout, text):
                return layout
        reason = "each needs a header of its own, or {% generation %} marks, and must end in a control token"
    except BadConversation as error:
        reason = f"given a plain dialogue, {str(error).partition('; change')[0]}"
    raise InputError(
        f"Cannot find the assistant's turns in the chat template: {reason}. Give another with --chat-template FILE."
    )


def unrendered_parts(template: ChatTemplate) -> frozenset[str]:
    """Return those of "tools", "tool_calls" and "reasoning" that a template leaves out without a word."""
    probes = {"tools": (_CALLING, _TOOL), "tool_calls": (_CALLING, _CALL), "reasoning": (_THINKING, _THOUGHT)}
    texts = {part: _attempt(template, messages) for part, (messages, _) in probes.items()}
    return frozenset(part for part, text in texts.items() if text and probes[part][1] not in text)


def _attempt(template: ChatTemplate, messages: list[Message]) -> str:
    """Render what a template is free to refuse."""
    try:
        return template.render(Conversation(messages, _TOOLS, {}))
    except BadConversation:
        return ""


def _candidates(template: ChatTemplate, marked: str, controls: re.Pattern[str]) -> Iterator[TurnLayout]:
    text = without_spans(marked)
    if not all(text.count(content) == 1 for content in (*_QUESTIONS, *_ANSWERS)):
        return
    stops = [controls.search(text, text.index(answer)) for answer in _ANSWERS]
    if stops[0] is None or stops[1] is None:
        return
    calling = _attempt(template, _CALLING)
    names = {stops[0][0], stops[1][0]}
    if _CALL in calling and not any(name in calling.rpartition(_CALL)[2] for name in names):
        names.update(controls.findall(calling.rpartition(_CALL)[2])[-1:])  # such as <|eom_id|>, after a tool call
    # Some templates write their line feed only between turns.
    after = "".join(takewhile(str.isspace, text[stops[1].end() :])) or "\n" * text.startswith("\n", stops[0].end())
    # A template that always ends in a generation prompt makes the question's stop token look like part of the header.
    header = re.sub(rf"^(?:{any_of(names)})\s*", "", _header(template, text, controls))
    layout = TurnLayout(header, tuple(sorted(names)), after, marked=False)
    if spans := _SPAN.findall(marked):
        texts = marked + calling + _attempt(template, _THINKING)
        header = layout.header if texts.count(layout.header + START) == texts.count(START) else ""
        if not (layout.header and any(layout.header in span for span in spans)):
            yield replace(layout, header=header, after=spans[-1][len(spans[-1].rstrip()) :], marked=True)
    if layout.header.strip():
        yield layout


def _header(template: ChatTemplate, dialogue: str, controls: re.Pattern[str]) -> str:
    """Return what follows a question both in a generation prompt and in a dialogue, less the question's closing."""

    def atoms_after_question(text: str) -> list[str]:
        rest = without_spans(text).partition(_QUESTIONS[0])[2].partition(_ANSWERS[0])[0]
        return re.findall(f"{controls.pattern}|<[^<>]*>|.", rest, re.DOTALL)

    question = Conversation(_DIALOGUE[:1], None, {})
    closed, prompted = (atoms_after_question(template.render(question, prompt)) for prompt in (False, True))
    shared = _common_start(prompted, atoms_after_question(dialogue))
    # With no generation prompt, as in "[INST] question [/INST]", the closing itself is the header.
    return "".join(shared[len(_common_start(closed, shared)) :] or shared)


def _common_start(first: list[str], second: list[str]) -> list[str]:
    return [atom for atom, _ in takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False))]


def _fits(layout: TurnLayout, text: str) -> bool:
    """Tell whether each span holds its answer, and nothing of another turn."""
    try:
        spans = _SPAN.findall(layout.mark(text, len(_ANSWERS)))
    except BadConversation:
        return False
    contents = [[content for content in (*_QUESTIONS, *_ANSWERS) if content in span] for span in spans]
    return contents == [[answer] for answer in _ANSWERS]
