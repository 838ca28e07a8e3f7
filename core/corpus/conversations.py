"""The shapes in which conversations are published: `messages`, ShareGPT, Alpaca and prompt/completion."""

from typing import Any, NamedTuple

from tokenmill.corpus.fields import Fields
from tokenmill.corpus.messages import BadConversation, Message, compact_json, parse_json, read_message

SYSTEM_ROLES = ("system", "developer")


class Conversation(NamedTuple):
    messages: list[Message]
    tools: list[Any] | None
    variables: dict[str, Any]  # the record's chat_template_kwargs and documents

    def text(self) -> str:
        """Return the canonical form, whose hash is the conversation's identity and which tokenizers are trained on.

        It depends on no record shape, template or tokenizer: "user\\nHi\\n\\nassistant\\nHello".
        """
        turns = [f"tools\n{compact_json(self.tools)}"] if self.tools else []
        for message in self.messages:
            turns.append(f"{message['role']}\n{message['content']}" if len(message) == 2 else _full_turn(message))
        return "\n\n".join(turns)

    def with_system_prompt(self, prompt: str | None) -> "Conversation":
        if prompt is None or any(message["role"] in SYSTEM_ROLES for message in self.messages):
            return self
        return self._replace(messages=[{"role": "system", "content": prompt}, *self.messages])


def read_conversation(
    fields: Fields, prompt_field: str = "prompt", completion_field: str = "completion"
) -> Conversation | None:
    """Return a record's conversation, or None when it has none of the shapes. Raises BadConversation."""
    fields = in_any_case(fields)
    turns = turns_of(fields, prompt_field, completion_field)
    if turns is None:
        return None
    messages: list[Message] = []
    try:
        for turn in turns:
            messages.append(read_message(turn))
    except BadConversation as error:
        raise BadConversation(f"turn {len(messages) + 1}: {error}") from None
    conversation = Conversation(messages, _tools(fields), _variables(fields))
    return conversation.with_system_prompt(_string(fields, "system")) if fields.get("system") else conversation


def conversation_text(fields: Fields, prompt_field: str = "prompt", completion_field: str = "completion") -> str | None:
    """Return a record's conversation as plain text, or None when it is not one. Raises BadConversation."""
    conversation = read_conversation(fields, prompt_field, completion_field)
    return None if conversation is None else conversation.text()


def in_any_case(fields: Fields) -> Fields:
    """Add the names in lower case, as for a spreadsheet's header. A name spelled exactly still wins."""
    if "".join(fields).islower():
        return fields
    return {name.lower(): value for name, value in fields.items()} | fields


def turns_of(fields: Fields, prompt_field: str = "prompt", completion_field: str = "completion") -> list[Any] | None:
    """Return the turns as written. A null counts as absent, since Parquet and CSV give every record every field."""
    if prompt_field == "prompt" and completion_field == "completion":
        for name in ("messages", "conversations", "conversation"):
            if fields.get(name) not in (None, ""):
                return _list(fields, name)
        if fields.get("instruction") is not None and fields.get("output") is not None:
            return _alpaca(fields)
    if fields.get(prompt_field) is None or fields.get(completion_field) is None:
        return None
    return _side(fields, prompt_field, "user") + _side(fields, completion_field, "assistant")


def _alpaca(fields: Fields) -> list[Any]:
    history = _list(fields, "history") if fields.get("history") else []
    if not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in history):
        raise BadConversation('"history" is not a list of [user, assistant] pairs; make it one')
    prompt = "\n".join(_string(fields, name) for name in ("instruction", "input") if fields.get(name) not in (None, ""))
    turns: list[Message] = []
    for question, answer in [*history, (prompt, _string(fields, "output"))]:
        turns += ({"role": "user", "content": question}, {"role": "assistant", "content": answer})
    return turns


def _side(fields: Fields, name: str, role: str) -> list[Any]:
    value = fields[name]
    return value if isinstance(value, list) else [{"role": role, "content": _string(fields, name)}]


def _tools(fields: Fields) -> list[Any] | None:
    name = "tools" if fields.get("tools") else "functions"
    if not fields.get(name):
        return None
    tools = _list(fields, name)
    if not all(isinstance(tool, dict) for tool in tools):
        raise BadConversation(f'"{name}" holds something other than objects; give each tool as a JSON schema')
    if name == "functions" or fields.get("conversations") is not None:  # these shapes list bare functions
        tools = [tool if "function" in tool else {"type": "function", "function": tool} for tool in tools]
    return tools or None


def _variables(fields: Fields) -> dict[str, Any]:
    variables = fields.get("chat_template_kwargs") or {}
    if not isinstance(variables, dict):
        raise BadConversation('"chat_template_kwargs" is not an object; make it one')
    return {**variables, "documents": _list(fields, "documents")} if fields.get("documents") else variables


def _list(fields: Fields, name: str) -> list[Any]:
    value = fields[name]
    if isinstance(value, str):
        value = parse_json(value, f'"{name}"')
    if not isinstance(value, list):
        raise BadConversation(f'"{name}" is not a list; make it one')
    return value


def _string(fields: Fields, name: str) -> str:
    value = fields[name]
    if not isinstance(value, str):
        raise BadConversation(f'"{name}" is not text; make it a string')
    return value


def _full_turn(message: Message) -> str:
    labels = [message["role"], str(message.get("name", "")), "(untrained)" if message.get("weight") == 0 else ""]
    calls = [compact_json(call["function"]) for call in message.get("tool_calls", ())]
    body = [message.get("reasoning_content", ""), message["content"], *calls]
    return " ".join(filter(None, labels)) + "\n" + "\n".join(filter(None, body))
