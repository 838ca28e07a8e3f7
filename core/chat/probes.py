"""Small conversations of known content, from which a template's habits are learned."""

from functools import cached_property
from typing import Any

from tokenmill.chat.template import ChatTemplate
from tokenmill.corpus.conversations import Conversation
from tokenmill.corpus.messages import BadConversation, Message

# Digits, which survive a template's filters.
QUESTIONS, ANSWERS = ("70411", "70433"), ("70422", "70444")
FUNCTION, THOUGHT, RESULT, INSTRUCTION = "70466", "70477", "70488", "70499"
ARGUMENTS = {"a": "70500"}

DIALOGUE: list[Message] = [
    {"role": role, "content": content}
    for pair in zip(QUESTIONS, ANSWERS, strict=True)
    for role, content in zip(("user", "assistant"), pair, strict=True)
]
THINKING = [DIALOGUE[0], {**DIALOGUE[1], "reasoning_content": THOUGHT, "thinking": THOUGHT}]
RESULT_TURN = {"role": "tool", "tool_call_id": "call12345", "name": FUNCTION, "content": RESULT}

_SCHEMA = {"type": "object", "properties": {}}
_TOOLS = [{"type": "function", "function": {"name": "f", "description": "70455", "parameters": _SCHEMA}}]


def calling(arguments: Any = ARGUMENTS) -> list[Message]:
    call = {"id": "call12345", "type": "function", "function": {"name": FUNCTION, "arguments": arguments}}
    return [DIALOGUE[0], {"role": "assistant", "content": "", "tool_calls": [call]}]


class Prober:
    def __init__(self, template: ChatTemplate) -> None:
        self.template = template

    @cached_property
    def _needs_tools(self) -> bool:
        try:
            self.template.render(Conversation(DIALOGUE, None, {}))
        except BadConversation:
            return True
        return False

    def plain(self, messages: list[Message]) -> Conversation:
        """With no tools, unless the template cannot do without."""
        return Conversation(messages, _TOOLS if self._needs_tools else None, {})

    def attempt(self, messages: list[Message], add_generation_prompt: bool = False) -> str:
        """Render, with tools, what a template is free to refuse."""
        try:
            return self.template.render(Conversation(messages, _TOOLS, {}), add_generation_prompt)
        except BadConversation:
            return ""
