"""A tokenizer together with a chat template: conversations in, marked text out."""

import re
from functools import cached_property, lru_cache
from typing import NamedTuple

from tokenmill.chat.chatml import CHATML, CHATML_TOKENS
from tokenmill.chat.escaping import Escaper, any_of, replace_surrogates
from tokenmill.chat.layout import TurnLayout, find_layout, unrendered_parts
from tokenmill.chat.marks import ESCAPE, keep_spans, without_spans
from tokenmill.chat.template import ChatTemplate
from tokenmill.chat.tokenizing import ChatTokenizer
from tokenmill.corpus.conversations import Conversation
from tokenmill.corpus.messages import BadConversation, Message
from tokenmill.errors import InputError
from tokenmill.tokenizer.engine import Engine


class Prepared(NamedTuple):
    """`escaped` is `conversation` itself where there was nothing to escape."""

    conversation: Conversation
    escaped: Conversation

    def first(self, turns: int) -> "Prepared":
        conversation, escaped = (side._replace(messages=side.messages[:turns]) for side in self)
        return Prepared(conversation, conversation if self.escaped is self.conversation else escaped)


class Formatter:
    def __init__(self, engine: Engine, source: str) -> None:
        self.source = source
        self.tokenizer = ChatTokenizer(engine)
        self.template = ChatTemplate(source, engine.config)
        missing = [name for name in CHATML_TOKENS if name not in self.tokenizer.controls]
        if missing and self.template.is_chatml:
            raise InputError(
                f"The tokenizer has no chat template of its own, and ChatML needs {' and '.join(missing)}, which it "
                "lacks. Use a chat model's tokenizer, or write a template with its tokens and pass --chat-template."
            )
        self._escaper = Escaper(list(self.tokenizer.controls))

    @cached_property
    def layout(self) -> TurnLayout:
        """Found on first use, since a template can serve for prompts even where it cannot for masks."""
        return find_layout(self.template, re.compile(any_of(self.tokenizer.controls)))

    @cached_property
    def unrendered(self) -> frozenset[str]:
        return unrendered_parts(self.template)

    @cached_property
    def _masking_escaper(self) -> Escaper:
        header = self.layout.header.strip()
        if self.layout.marked or any(name in header for name in self.tokenizer.controls):
            return self._escaper
        return Escaper([*self.tokenizer.controls, header])

    def prepare(self, conversation: Conversation, *, masking: bool = True) -> Prepared:
        if not conversation.messages:
            raise BadConversation("it has no turns; give at least one")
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
                if len(message) == 2 or self._is_trainable(message):
                    turns.append(index)
        return turns

    def marked(self, prepared: Prepared, turns: list[int]) -> str:
        """Return the text with a span around each of these turns."""
        answers = [index for index, turn in enumerate(prepared.conversation.messages) if turn["role"] == "assistant"]
        text = self._render(prepared, False)
        if not self.template.is_chatml:
            text = self.layout.mark(text, len(answers))
        return text if turns == answers else keep_spans(text, map(set(turns).__contains__, answers))

    def _is_trainable(self, message: Message) -> bool:
        """A turn of nothing but tool calls that the template leaves out would teach the model to fall silent."""
        silenced = not message["content"] and "tool_calls" in message and "tool_calls" in self.unrendered
        return message.get("weight") != 0 and not silenced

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
    """Use `source`, or else the tokenizer's own template, or else ChatML."""
    return Formatter(engine, source or engine.chat_template or CHATML)
