"""One turn in the form that chat templates read: a role, text, and perhaps reasoning and tool calls."""

import json
from typing import Any

import orjson

from tokenmill.errors import InputError, suggest
from tokenmill.io.files import may_hold_long_integer

Message = dict[str, Any]

ROLES = {
    "system": "system", "developer": "developer", "user": "user", "assistant": "assistant", "tool": "tool",
    "human": "user", "gpt": "assistant", "observation": "tool", "function": "tool", "function_call": "assistant",
    "model": "assistant", "ipython": "tool",
}  # fmt: skip
_PLAIN_ROLES = ("user", "assistant", "system", "tool")
_TEXT_PARTS = ("text", "input_text", "output_text", "refusal")
_REASONING_PARTS = ("reasoning", "thinking")
REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")


class BadConversation(InputError):
    """One conversation is at fault. The message lacks the file and line, which the caller knows."""

    def __str__(self) -> str:
        text = super().__str__()
        return text if text.endswith((".", "?")) else f"{text}."


def read_message(turn: Any) -> Message:
    """Bring an OpenAI or ShareGPT turn into that form. Keys that we do not know stay, for templates that do."""
    if not isinstance(turn, dict):
        raise BadConversation('not an object; write it as {"role": ..., "content": ...}')
    if len(turn) == 2 and turn.get("role") in _PLAIN_ROLES and type(turn.get("content")) is str:
        return turn  # most turns
    role_key, content_key = ("from", "value") if turn.get("role") is None else ("role", "content")
    named, content = turn.get(role_key), turn.get(content_key)
    role = _role(named)
    if len(turn) == 2 and type(content) is str and named != "function_call":
        return {"role": role, "content": content}
    message = {key: value for key, value in turn.items() if value is not None and key not in (role_key, content_key)}
    reasoning = next((message[key] for key in REASONING_KEYS if key in message), "")
    if not isinstance(reasoning, str):
        raise BadConversation("its reasoning is not text; make it a string")
    legacy_call = message.pop("function_call", None)
    calls = _calls(message.pop("tool_calls", None) or legacy_call or [])
    if named == "function_call":
        content, calls = "", _calls(content)
    elif isinstance(content, list):
        content, thought, called = _join_parts(content)
        reasoning, calls = reasoning + thought, calls + called
    elif content is None and (calls or reasoning):
        content = ""
    if not isinstance(content, str):
        raise BadConversation("its content is missing or not text; give a string, or a list of text parts")
    if (calls or reasoning) and role != "assistant":
        raise BadConversation(f"a {role} turn has reasoning or tool calls; move them to an assistant turn")
    if message.get("weight", 1) not in (0, 1):
        raise BadConversation(f"the weight is {shown(message['weight'])}; use 0 (do not train) or 1")
    message = {**message, "role": role, "content": content}
    if reasoning:
        message["reasoning_content"] = message["thinking"] = reasoning  # templates differ in which they read
    if calls:
        message["tool_calls"] = calls
    return message


def parse_json(text: str, what: str) -> Any:
    """Parse JSON that a record holds as a string."""
    try:
        # orjson is quicker and refuses lone surrogates, but would round a very long integer.
        value = orjson.loads(text)
        return json.loads(text) if may_hold_long_integer(text.encode()) else value
    except (ValueError, RecursionError) as error:
        raise BadConversation(f"{what} is not valid JSON ({error}); correct it") from error


def compact_json(value: Any) -> str:
    try:
        return orjson.dumps(value, option=orjson.OPT_SORT_KEYS).decode()
    except TypeError as error:
        if "Recursion" in str(error):
            raise BadConversation("its tools or tool calls are nested too deeply; flatten them") from None
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str)  # a very long integer


def shown(value: Any) -> str:
    """Quote a user's value for a message: short, and with control characters escaped."""
    text = json.dumps(value, default=str) if isinstance(value, str | int | float) else type(value).__name__
    return text if len(text) <= 40 else text[:40] + "..."


def _role(named: Any) -> str:
    if named is None:
        raise BadConversation('no "role" (or "from"); add one')
    if isinstance(named, str) and (role := ROLES.get(named) or ROLES.get(named.strip().lower())):
        return role
    hint = suggest(str(named)[:40], ROLES)
    raise BadConversation(f"unknown role {shown(named)}; use system, developer, user, assistant or tool.{hint}")


def _join_parts(parts: list[Any]) -> tuple[str, str, list[Message]]:
    """Return the text, the reasoning and the tool calls among typed parts."""
    texts: list[str] = []
    thoughts: list[str] = []
    calls: list[Message] = []
    for part in parts:
        kind = part.get("type") if isinstance(part, dict) else None
        if kind == "tool_call":
            calls += _calls(part.get("value"))
            continue
        if kind not in _TEXT_PARTS and kind not in _REASONING_PARTS:
            name = "a part with no type" if kind is None else f"a part of type {shown(kind)}"
            raise BadConversation(f"{name} cannot be tokenized; keep only text, reasoning and tool_call parts")
        text = next((part[key] for key in (kind, "text", "value") if part.get(key) is not None), None)
        if not isinstance(text, str):
            raise BadConversation(f'a {kind} part has no text; put a string under "text"')
        (texts if kind in _TEXT_PARTS else thoughts).append(text)
    return "".join(texts), "".join(thoughts), calls


def _calls(value: Any) -> list[Message]:
    """Return OpenAI tool calls. Arguments stay as given, a JSON string or an object, as a server would get them."""
    if isinstance(value, str):
        value = parse_json(value, "a tool call")
    calls = []
    for call in value if isinstance(value, list) else [value]:
        function = (call.get("function") or call) if isinstance(call, dict) else None
        if not isinstance(function, dict) or not isinstance(function.get("name"), str):
            raise BadConversation('a tool call has no name; write it as {"name": ..., "arguments": ...}')
        outer = {"type": "function"} if function is call else call
        calls.append({**outer, "function": {**function, "arguments": function.get("arguments") or {}}})
    return calls
