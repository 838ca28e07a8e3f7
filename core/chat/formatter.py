"""A tokenizer together with a chat template: conversations in, marked text out."""

import re
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from tokenmill.chat.chatml import NO_ARGUMENTS
from tokenmill.chat.crosscheck import cross_check
from tokenmill.chat.escaping import Escaper, any_of, replace_surrogates
from tokenmill.chat.layout import find_layout
from tokenmill.chat.marks import END, ESCAPE, keep_spans, without_spans
from tokenmill.chat.parts import NO_TURN, locate
from tokenmill.chat.probes import Prober
from tokenmill.chat.serving import Serving
from tokenmill.chat.spans import TurnLayout, mark_turns
from tokenmill.chat.template import ChatTemplate
from tokenmill.chat.tokenizing import ChatTokenizer
from tokenmill.corpus.conversations import Conversation
from tokenmill.corpus.messages import BadConversation
from tokenmill.errors import InputError
from tokenmill.tokenizer.engine import Engine
from tokenmill.tokenizer.layout import CHATML, TURN_TOKENS

_STAND_IN = "8070605040{:06d}"
_STOOD_IN = re.compile("8070605040([0-9]{6})")
_NO_DOCUMENTS = frozenset([(NO_TURN, "documents")])
_CHECKED_ONE_IN = 16  # of the conversations that keep ChatML's own marks, which are put in the same way in all


class Masked(NamedTuple):
    text: str  # with START and END around each trained span
    turns: Sequence[int]  # those that are trained
    left_out: frozenset[tuple[int, str]] = frozenset()  # the turn and the kind of each such part


class Prepared(NamedTuple):
    """`escaped` is `conversation` itself where there was nothing to escape."""

    conversation: Conversation
    escaped: Conversation

    def first(self, turns: int) -> "Prepared":
        conversation, escaped = (side._replace(messages=side.messages[:turns]) for side in self)
        return Prepared(conversation, conversation if self.escaped is self.conversation else escaped)


class Formatter:
    def __init__(self, engine: Engine, source: str, tool_source: str | None = None) -> None:
        self.source, self._tool_source = source, tool_source
        self.tokenizer = ChatTokenizer(engine)
        self.template = ChatTemplate(source, engine.config)
        missing = [name for name in TURN_TOKENS if name not in self.tokenizer.controls]
        if missing and self.template.is_chatml:
            raise InputError(
                f"The tokenizer has no chat template of its own, and ChatML needs {' and '.join(missing)}, which it "
                "lacks. Use a chat model's tokenizer, or write a template with its tokens and pass --chat-template."
            )
        self._escaper = Escaper(list(self.tokenizer.controls))
        self._prober = Prober(self.template)
        self._serving = Serving(self._prober)
        self._stencil = lru_cache(maxsize=1024)(self._cut_stencil)

    @cached_property
    def for_tools(self) -> "Formatter":
        """The one for conversations that have tools."""
        return Formatter(self.tokenizer.engine, self._tool_source) if self._tool_source else self

    @cached_property
    def layout(self) -> TurnLayout:
        """Found on first use, since a template can serve for prompts even where it cannot for masks."""
        return find_layout(self._prober, self._serving, re.compile(any_of(self.tokenizer.controls)))

    def framing(self) -> dict[str, Any]:
        """Say what a manifest holds of this template."""
        layout = self.layout
        stops = [self.tokenizer.controls[name] for name in layout.stops]
        return {"template": self.source, "header": layout.first_header, "stop_ids": stops, "after_stop": layout.after}

    def of(self, conversation: Conversation) -> "Formatter":
        return self.for_tools if conversation.tools else self

    @cached_property
    def _masking_escaper(self) -> Escaper:
        controls = self.tokenizer.controls
        plain = [header.strip() for header in self.layout.headers if not any(name in header for name in controls)]
        return Escaper([*controls, *plain]) if plain else self._escaper

    def prepare(self, conversation: Conversation, *, masking: bool = True) -> Prepared:
        if not conversation.messages:
            raise BadConversation("it has no turns; give at least one")
        if not self.template.is_chatml:
            conversation = self._serving.adapt(conversation)
        escaper = self._masking_escaper if masking else self._escaper
        if escaper.is_plain(conversation):
            return Prepared(conversation, conversation)
        repaired = replace_surrogates(conversation)
        return Prepared(repaired, escaper.escape(repaired))

    def prompt(self, prepared: Prepared, add_generation_prompt: bool) -> str:
        return without_spans(self._render(prepared, add_generation_prompt))

    def trained_turns(self, conversation: Conversation, train_on: str) -> list[int]:
        """Return the indices of the messages to train on."""
        turns: list[int] = []
        for index, message in enumerate(conversation.messages):
            if message["role"] == "assistant":
                if train_on == "last":
                    turns.clear()
                if len(message) == 2 or message.get("weight") != 0:
                    turns.append(index)
        return turns

    def mask(self, prepared: Prepared, turns: Sequence[int]) -> Masked:
        """Put spans around these turns, but for any of which the template leaves nothing: that would teach silence."""
        text, conversation = self._render(prepared, False), prepared.escaped
        if self.template.is_chatml:  # its marks are right, and it leaves out only documents
            answers = [index for index, turn in enumerate(conversation.messages) if turn["role"] == "assistant"]
            text = text if turns == answers else keep_spans(text, map(set(turns).__contains__, answers))
            masked = Masked(text, turns, _NO_DOCUMENTS if conversation.variables.get("documents") else frozenset())
            if turns == answers and len(text) % _CHECKED_ONE_IN and NO_ARGUMENTS not in text:
                return masked
        else:
            masked = self._by_stencil(conversation, text, turns) or self._by_parts(conversation, text, turns)
        cross_check(prepared.conversation, masked.text, set(masked.turns), masked.left_out)
        return masked

    def closed(self, prepared: Prepared, masked: Masked) -> Masked:
        """Where only the next turn brings the stop token, add it: the model writes it when it is served."""
        text, layout = masked.text, self.layout
        if layout.last_stops is None or not text.endswith(END) or text[:-1].endswith(layout.stops):
            return masked
        stop = layout.last_stops["tool_calls" in prepared.conversation.messages[-1]]
        return masked._replace(text=text[:-1] + stop + END)

    def _by_parts(self, conversation: Conversation, text: str, turns: Sequence[int]) -> Masked:
        located = locate(conversation, text, self.template.render)
        turns = [turn for turn in turns if turn not in located.lost_turns]
        roles = [message["role"] for message in conversation.messages]
        return Masked(mark_turns(located, roles, self.layout, set(turns)), turns, located.left_out)

    def _by_stencil(self, conversation: Conversation, text: str, turns: Sequence[int]) -> Masked | None:
        """Most conversations come out as any other with the same roles does, which saves the second rendering."""
        messages = conversation.messages
        if conversation.tools or conversation.variables:
            return None
        contents = [message["content"] for message in messages if len(message) == 2 and message["content"].strip()]
        if len(contents) < len(messages):
            return None
        stencil = self._stencil(tuple([message["role"] for message in messages]), tuple(turns))
        if stencil is None:
            return None
        marked = stencil.format(*contents)
        return Masked(marked, turns) if without_spans(marked) == without_spans(text) else None

    def _cut_stencil(self, roles: tuple[str, ...], turns: tuple[int, ...]) -> str | None:
        """Return a format string with a field for each turn's text, unless the template leaves one out."""
        messages = [{"role": role, "content": _STAND_IN.format(turn)} for turn, role in enumerate(roles)]
        conversation = Conversation(messages, None, {})
        try:
            masked = self._by_parts(conversation, self.template.render(conversation), turns)
        except BadConversation:
            return None
        return None if masked.left_out else _STOOD_IN.sub(r"{\1}", masked.text.replace("{", "{{").replace("}", "}}"))

    def _render(self, prepared: Prepared, add_generation_prompt: bool) -> str:
        text = self.template.render(prepared.conversation, add_generation_prompt)
        if prepared.escaped is prepared.conversation:
            return text
        escaped = self.template.render(prepared.escaped, add_generation_prompt)
        if escaped.replace(ESCAPE, "") != text:
            raise BadConversation(
                "it spells a control token where the chat template rewrites text, so it cannot be kept as text; "
                "remove the token"
            )
        return escaped


@lru_cache(maxsize=8)
def open_formatter(engine: Engine, source: str | None = None) -> Formatter:
    """Use `source`, or else the tokenizer's own templates, or else ChatML."""
    if source:
        return Formatter(engine, source)
    return Formatter(engine, engine.chat_template or CHATML, engine.model.settings.tool_template)
