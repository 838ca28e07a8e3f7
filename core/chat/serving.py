"""Giving a template what a server would: arguments in the form that it reads, and the roles that it knows."""

import json
from functools import cached_property
from typing import Any, Literal

from tokenmill.chat import probes
from tokenmill.corpus.conversations import Conversation
from tokenmill.corpus.messages import BadConversation, Message, parse_json, shown


class Serving:
    """Whatever a template can write as it is given stays as it is."""

    def __init__(self, prober: probes.Prober) -> None:
        self._attempt = prober.attempt

    def adapt(self, conversation: Conversation) -> Conversation:
        if not any("tool_calls" in turn or turn["role"] == "developer" for turn in conversation.messages):
            return conversation
        return conversation._replace(messages=self.messages(conversation.messages))

    def messages(self, messages: list[Message]) -> list[Message]:
        return [self._message(number, message) for number, message in enumerate(messages, 1)]

    def _message(self, number: int, message: Message) -> Message:
        if message["role"] == "developer" and self._needs_system_role:
            return {**message, "role": "system"}
        if "tool_calls" not in message:
            return message
        try:
            calls = [{**call, "function": self._function(call["function"])} for call in message["tool_calls"]]
        except BadConversation as error:
            raise BadConversation(f"turn {number}: {error}") from None
        return {**message, "tool_calls": calls}

    def _function(self, function: dict[str, Any]) -> dict[str, Any]:
        arguments = function["arguments"]
        if isinstance(arguments, str) and self._argument_form == "object":
            what = f"the arguments string of {shown(function['name'])}"
            if not isinstance(arguments := parse_json(arguments.strip() or "{}", what), dict):
                raise BadConversation(f"{what} holds no JSON object, which the chat template needs; correct it")
        elif not isinstance(arguments, str) and self._argument_form == "string":
            try:
                arguments = json.dumps(arguments, ensure_ascii=False)
            except (TypeError, RecursionError) as error:
                raise BadConversation(f"a call's arguments are not JSON ({error}); correct them") from None
        return {**function, "arguments": arguments}

    @cached_property
    def _argument_form(self) -> Literal["object", "string", "either"]:
        string = json.dumps(probes.ARGUMENTS)
        as_object, as_string = (self._attempt(probes.calling(form)) for form in (probes.ARGUMENTS, string))
        if as_object == as_string:
            return "either"
        reads_object = probes.ARGUMENTS["a"] in as_object and repr(probes.ARGUMENTS) not in as_object
        return "string" if string in as_string and not reads_object else "object"

    @cached_property
    def _needs_system_role(self) -> bool:
        developer, system = (
            probes.INSTRUCTION in self._attempt([{"role": role, "content": probes.INSTRUCTION}, *probes.DIALOGUE])
            for role in ("developer", "system")
        )
        return system and not developer
