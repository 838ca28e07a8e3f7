"""A template's headers and stop tokens, learned by comparing its generation prompts with whole dialogues."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import takewhile

from tokenmill.chat import probes
from tokenmill.chat.escaping import any_of
from tokenmill.chat.marks import END, START, without_spans
from tokenmill.chat.parts import locate
from tokenmill.chat.probes import ANSWERS, DIALOGUE, FUNCTION, QUESTIONS, RESULT
from tokenmill.chat.serving import Serving
from tokenmill.chat.spans import TurnLayout, mark_turns
from tokenmill.corpus.messages import BadConversation, Message
from tokenmill.errors import InputError

_SPAN = re.compile(f"{START}(.*?){END}", re.DOTALL)


def find_layout(prober: probes.Prober, serving: Serving, controls: re.Pattern[str]) -> TurnLayout:
    """`controls` matches the tokenizer's control tokens. Raises InputError where spans cannot be found."""
    try:
        study = _Study(prober, serving, controls)
        if layout := next(filter(study.fits, study.candidates()), None):
            return layout
        reason = (
            "each needs a header of its own, or {% generation %} marks, and must end in a control token. "
            "The generation prompt must spell that header alike, also in its whitespace"
        )
    except BadConversation as error:
        reason = f"given a plain dialogue, {str(error).partition('; change')[0]}"
    raise InputError(
        f"Cannot find the assistant's turns in the chat template: {reason}. Give another with --chat-template FILE."
    )


class _Study:
    def __init__(self, prober: probes.Prober, serving: Serving, controls: re.Pattern[str]) -> None:
        self._prober, self._controls = prober, controls
        self._marked = prober.template.render(prober.plain(DIALOGUE))
        self._dialogue = without_spans(self._marked)
        self._calling = serving.messages(probes.calling())

    def candidates(self) -> Iterator[TurnLayout]:
        text = self._dialogue
        if not all(text.count(content) == 1 for content in (*QUESTIONS, *ANSWERS)):
            return
        header = self._header()
        if not (layout := self._ending(header)):
            return
        # A template that always ends in a generation prompt makes the question's stop token look like part of it.
        header = re.sub(rf"^(?:{any_of(layout.stops)})\s*", "", header)
        if header.strip():
            layout = self._with_result_end(replace(layout, headers=self._with_shorter(header)))
        if (spans := _SPAN.findall(self._marked)) and not (header and any(header in span for span in spans)):
            texts = self._marked + self._prober.attempt(self._calling) + self._prober.attempt(probes.THINKING)
            follow = bool(layout.headers) and texts.count(header + START) == texts.count(START)
            yield replace(layout, after=spans[-1][len(spans[-1].rstrip()) :], marked=True, marks_follow_header=follow)
        if layout.headers:
            yield layout

    def fits(self, layout: TurnLayout) -> bool:
        """Tell whether each span holds its answer and nothing of another turn, and is just as marks have it."""
        located = locate(self._prober.plain(DIALOGUE), self._marked, self._prober.template.render)
        try:
            marked = mark_turns(located, [turn["role"] for turn in DIALOGUE], layout, (1, 3))
        except BadConversation:
            return False
        if (marked != self._marked) if layout.marked else (layout.headers[0] in marked.partition(QUESTIONS[0])[0]):
            return False
        contents = [[each for each in (*QUESTIONS, *ANSWERS) if each in span] for span in _SPAN.findall(marked)]
        return contents == [[answer] for answer in ANSWERS]

    def _header(self) -> str:
        """Return what follows a question both in a generation prompt and in a dialogue, less the question's closing."""
        closed, prompted, answered = (
            self._atoms(_between(text, QUESTIONS[0], ANSWERS[0]))
            for text in (self._plain(DIALOGUE[:1]), self._plain(DIALOGUE[:1], prompt=True), self._dialogue)
        )
        shared = _common_start(prompted, answered)
        # With no generation prompt, as in "[INST] question [/INST]", the closing itself is the header.
        return "".join(shared[len(_common_start(closed, shared)) :] or shared)

    def _with_shorter(self, header: str) -> tuple[str, ...]:
        """The header of a plain answer may go on to open or close a thought, where that of other turns does not."""
        headers = [header, re.split("</?think>", header)[0]]
        atoms, others = self._atoms(header), [self._attempt(each) for each in (probes.THINKING, self._calling)]
        for length in range(len(atoms), 0, -1):
            short = "".join(atoms[:length])
            if not short.strip() or self._dialogue.count(short) != self._dialogue.count(header):
                break
            if all(short in text.partition(QUESTIONS[0])[2] for text in others if text):
                headers.append(short)
                break
        return tuple(each for each in dict.fromkeys(headers) if each.strip())

    def _ending(self, header: str) -> TurnLayout | None:
        """Find the stop tokens: that of an answer before a question, of a last answer, and of a call."""
        between, last = _between(self._dialogue, ANSWERS[0], QUESTIONS[1]), self._dialogue.partition(ANSWERS[1])[2]
        first, final = self._stop(between, last, header), self._stop(last, between, header)
        if first is None:
            return None
        stops, called = {first[0]}, self._attempt(self._calling).partition(FUNCTION)[2]
        if final is None:
            call = self._opening([*self._calling, probes.RESULT_TURN]) or first[0]
            system = self._opening([*DIALOGUE[:2], {"role": "system", "content": probes.INSTRUCTION}]) or first[0]
            return TurnLayout((), tuple(sorted({*stops, call, system})), "", last_stops=(first[0], call))
        stops.add(final[0])
        if not any(name in called.rpartition(FUNCTION)[2] for name in stops):
            stops.update(self._controls.findall(called.rpartition(FUNCTION)[2])[-1:])  # such as <|eom_id|>
        # Some templates write their line feed only between turns.
        after = "".join(takewhile(str.isspace, last[final.end() :])) or "\n" * between.startswith("\n", first.end())
        return TurnLayout((), tuple(sorted(stops)), after)

    def _opening(self, messages: list[Message]) -> str | None:
        """Return the control token with which the last of these turns starts."""
        before, whole = self._attempt(messages[:-1]), self._attempt(messages)
        opening = self._controls.match(whole.removeprefix(before).lstrip())
        return opening[0] if opening and before and whole.startswith(before) else None

    def _stop(self, closing: str, other: str, header: str) -> re.Match[str] | None:
        """Return the first control token, or the last of several with which every answer ends."""
        stop = self._controls.search(closing)
        while stop and stop[0] != self._prober.template.eos_token and stop[0] not in header:
            further = self._controls.match(closing, stop.end())
            if not further or further[0] in header or not other.startswith(closing[: further.end()]):
                break
            stop = further
        return stop

    def _with_result_end(self, layout: TurnLayout) -> TurnLayout:
        exchange = [*self._calling, probes.RESULT_TURN]
        prompted, answered = self._attempt(exchange, prompt=True), self._attempt([*exchange, DIALOGUE[3]])
        gap = _between(answered, RESULT, ANSWERS[1])
        if RESULT not in prompted or RESULT not in answered or layout.header_pattern.search(gap):
            return layout
        closing = "".join(_common_start(self._atoms(prompted.partition(RESULT)[2]), self._atoms(gap)))
        if tokens := list(self._controls.finditer(closing)):  # before the last, it may name the call
            return replace(layout, result_end=closing[tokens[-1].start() :], result_end_is_token=True)
        return replace(layout, result_end=closing)

    def _plain(self, messages: list[Message], *, prompt: bool = False) -> str:
        return without_spans(self._prober.template.render(self._prober.plain(messages), prompt))

    def _attempt(self, messages: list[Message], *, prompt: bool = False) -> str:
        return without_spans(self._prober.attempt(messages, prompt))

    def _atoms(self, text: str) -> list[str]:
        return re.findall(f"{self._controls.pattern}|<[^<>]*>|.", text, re.DOTALL)


def _between(text: str, first: str, second: str) -> str:
    return text.partition(first)[2].partition(second)[0]


def _common_start(first: list[str], second: list[str]) -> list[str]:
    return [atom for atom, _ in takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False))]
