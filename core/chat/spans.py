"""From the places of a conversation's parts to the spans that the assistant writes.

A span starts where a server's prompt ends: after a header, or in a template that has none there, after a tool's result.
It runs through the first stop token and the whitespace that closes the turn. Content can imitate neither once it is
escaped. Every assistant part must lie in a span and no other part may, or the conversation is refused.
"""

import re
from bisect import bisect_left
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, NoReturn

from tokenmill.chat.escaping import any_of
from tokenmill.chat.marks import END, ESCAPE, START
from tokenmill.chat.parts import NO_TURN, Anchor, Located
from tokenmill.corpus.messages import BadConversation


@dataclass(frozen=True)
class TurnLayout:
    """For ChatML: headers ("<|im_start|>assistant\\n",), stops ("<|im_end|>",), after "\\n"."""

    headers: tuple[str, ...]  # a plain answer's, and then shorter ones that other turns may have
    stops: tuple[str, ...]
    after: str
    result_end: str | None = None  # what closes a tool's result, if the answer then has no header
    result_end_is_token: bool = False
    last_stops: tuple[str, str] | None = None  # of an answer and of a call, if each is the next turn's first token
    marked: bool = False  # generation marks are followed, where they hold just what a span must
    marks_follow_header: bool = False

    @cached_property
    def header_pattern(self) -> re.Pattern[str]:
        return re.compile(any_of(self.headers))

    @cached_property
    def stop_pattern(self) -> re.Pattern[str]:
        return re.compile(f"(?:{any_of(self.stops)})(?!{ESCAPE})(?:{re.escape(self.after)})?")

    @property
    def open_ended(self) -> bool:
        """Whether a conversation's last turn has no stop token."""
        return self.last_stops is not None

    @property
    def first_header(self) -> str:
        """What a plain answer's span follows, or nothing if only generation marks tell."""
        return "" if self.marked and not self.marks_follow_header else self.headers[0]


class Span(NamedTuple):
    start: int
    end: int
    turns: frozenset[int]  # none, if it holds no part


def mark_turns(located: Located, roles: Sequence[str], layout: TurnLayout, trained: Collection[int]) -> str:
    """Return the text with START and END around each span of the trained turns."""
    finder = _Finder(located, roles, layout)
    spans = finder.follow_marks() if layout.marked else None
    pieces, at = [], 0
    for span in finder.name_empty_turns(list(finder.scan()) if spans is None else spans, trained):
        chosen = [turn in trained for turn in span.turns]
        if any(chosen):
            if not all(chosen):
                _refuse(f"turns {min(span.turns) + 1} and {max(span.turns) + 1} as one, of which only one is trained")
            pieces += [located.text[at : span.start], START, located.text[span.start : span.end], END]
            at = span.end
    return "".join([*pieces, located.text[at:]])


def _refuse(fault: str) -> NoReturn:
    raise BadConversation(
        f"the chat template writes {fault}, so the mask is unknown; change the conversation, or pass --chat-template"
    )


class _Finder:
    def __init__(self, located: Located, roles: Sequence[str], layout: TurnLayout) -> None:
        self._text, self._anchors, self._located, self._layout = located.text, located.anchors, located, layout
        self._starts = [anchor.start for anchor in located.anchors]
        self._answers = {turn for turn, role in enumerate(roles) if role == "assistant"}
        self._anchored = {NO_TURN, *(anchor.turn for anchor in located.anchors)}
        self._roles = roles

    def follow_marks(self) -> list[Span] | None:
        """Return the template's own spans, if they are as ours must be."""
        text, layout, spans, held = self._text, self._layout, [], 0
        for start, end in self._located.marks:
            inside = self._anchors[bisect_left(self._starts, start) : bisect_left(self._starts, end)]
            stop = layout.stop_pattern.search(text, start, end)
            if not stop or stop.end() != end or text.startswith(layout.headers, start):
                return None
            if layout.marks_follow_header and not text.endswith(layout.headers, 0, start):
                return None
            spans.append(Span(start, end, frozenset(anchor.turn for anchor in inside)))
            held += len(inside)
        is_whole = held == sum(anchor.turn in self._answers for anchor in self._anchors)
        return spans if is_whole and all(span.turns <= self._answers for span in spans) else None

    def scan(self) -> Iterator[Span]:
        text, anchors, headers = self._text, self._anchors, self._layout.header_pattern
        at = index = 0
        while True:
            following = anchors[index] if index < len(anchors) else None
            limit = following.start if following else len(text)
            if header := headers.search(text, at, limit):
                at = header.end()
            elif following is None:
                return
            elif following.turn in self._answers:
                at = self._start_without_header(at, following, anchors[index - 1] if index else None)
            else:
                at, index = following.end, index + 1
                continue
            stop = self._layout.stop_pattern.search(text, at)
            end = stop.end() if stop else len(text)
            inside = anchors[index : bisect_left(self._starts, stop.start() + 1 if stop else end + 1)]
            if self._is_answered(at, end, inside, has_stop=stop is not None):
                yield self._span(at, end, inside, has_stop=stop is not None)
                at, index = end, index + len(inside)

    def _is_answered(self, start: int, end: int, inside: list[Anchor], *, has_stop: bool) -> bool:
        """A header may have no answer, as in "[INST] question [/INST]" before another question."""
        if not inside:
            is_turn = has_stop or (self._layout.open_ended and bool(self._text[start:].strip()))
            return is_turn and not self._layout.header_pattern.search(self._text, start, end)
        first = inside[0]
        if first.turn - 1 not in self._anchored and self._layout.header_pattern.search(self._text, start, first.start):
            return False
        return first.turn in self._answers

    def _span(self, start: int, end: int, inside: list[Anchor], *, has_stop: bool) -> Span:
        turns = frozenset(anchor.turn for anchor in inside)
        runs_on = len(turns) > 1 and self._layout.header_pattern.search(self._text, start, end)
        if runs_on or not turns <= self._answers or not (has_stop or self._layout.open_ended):
            _refuse(f"no stop token after turn {inside[0].turn + 1}")
        return Span(start, end, turns)

    def _start_without_header(self, at: int, first: Anchor, previous: Anchor | None) -> int:
        text, layout = self._text, self._layout
        if previous and layout.result_end is not None:
            # Plain text could be imitated, so it is sought only right after a result.
            if layout.result_end_is_token:
                found = text.rfind(layout.result_end, at, first.start)
            elif previous.turn == first.turn - 1 and self._roles[previous.turn] == "tool":
                found = text.find(layout.result_end, at, first.start)
            else:
                found = -1
            if found >= 0:
                return found + len(layout.result_end)
            if previous.turn in self._answers:  # the assistant goes on after its own stop token
                is_next = previous.turn < first.turn and self._anchored.issuperset(range(previous.turn, first.turn))
                if is_next or not text[at : first.start].strip():
                    return at
        _refuse(f"a part of turn {first.turn + 1} under no assistant header")

    def name_empty_turns(self, spans: list[Span], trained: Collection[int]) -> Iterator[Span]:
        """Match the spans that hold no part with the turns that have none there, between the same neighbours."""
        empty, last = list[Span](), NO_TURN
        for span in [*spans, Span(0, 0, frozenset([len(self._roles)]))]:
            if not span.turns:
                empty.append(span)
                continue
            turns = [turn for turn in range(last + 1, min(span.turns)) if turn in self._answers]
            if len(empty) == len(turns):
                yield from (each._replace(turns=frozenset([turn])) for each, turn in zip(empty, turns, strict=True))
            elif len(empty) > len(turns):
                _refuse("an assistant turn too many, with nothing before its one stop token")
            elif any(turn in trained for turn in turns):
                found = len(self._answers) - len(turns) + len(empty)
                _refuse(f"{found} assistant turns where there are {len(self._answers)}")
            yield span
            empty, last = [], max(last, *span.turns)
