"""Our own template, and the same thing in Python, which is several times quicker than Jinja's sandbox."""

import json

from tokenmill.chat.marks import END, START
from tokenmill.corpus.conversations import SYSTEM_ROLES, Conversation
from tokenmill.corpus.messages import Message

NO_ARGUMENTS = '"arguments": {}}'  # how a call ends that has none, or has them under another name

_to_json = json.JSONEncoder(ensure_ascii=False, check_circular=False).encode


def render_chatml(conversation: Conversation, add_generation_prompt: bool) -> str:
    """Return what chatml.jinja gives for a conversation."""
    messages = conversation.messages
    if conversation.tools:
        tools = "# Tools\n<tools>\n" + "\n".join(map(_to_json, conversation.tools)) + "\n</tools>"
        if messages[0]["role"] in SYSTEM_ROLES:
            messages = [{**messages[0], "content": f"{messages[0]['content']}\n\n{tools}"}, *messages[1:]]
        else:
            messages = [{"role": "system", "content": tools}, *messages]
    turns = [
        f"<|im_start|>assistant\n{START}{_answer(message)}<|im_end|>\n{END}"
        if message["role"] == "assistant"
        else f"<|im_start|>{message['role']}\n{message['content']}<|im_end|>\n"
        for message in messages
    ]
    if add_generation_prompt:
        turns.append("<|im_start|>assistant\n")
    return "".join(turns)


def _answer(message: Message) -> str:
    if len(message) == 2:
        return str(message["content"])
    parts = [message["content"]] if message["content"] else []
    for call in message.get("tool_calls", ()):
        name, arguments = call["function"]["name"], call["function"]["arguments"]
        arguments = arguments if isinstance(arguments, str) else _to_json(arguments)
        parts.append(f'<tool_call>\n{{"name": {_to_json(name)}, "arguments": {arguments}}}\n</tool_call>')
    reasoning = message.get("reasoning_content")
    return (f"<think>\n{reasoning}\n</think>\n\n" if reasoning else "") + "\n".join(parts)
