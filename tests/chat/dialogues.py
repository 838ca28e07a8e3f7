"""Conversations and templates that the chat tests share."""

import json
import random

import numpy as np

from tokenmill.chat.formatter import open_formatter
from tokenmill.corpus.conversations import read_conversation
from tokenmill.tokenizer.engine import open_engine

AWKWARD = ["Yes", " Yes", "Yes ", "\nYes", "\n\n", "  ", "", "a\r\n\tb", "é😀\0", "<think>", "assistant\n", '"<&>"']
TOOLS = [{"type": "function", "function": {"name": "add", "description": "Sums <ä>"}}]


def dialogue(*contents):
    return [{"role": ("user", "assistant")[n % 2], "content": content} for n, content in enumerate(contents)]


def random_records(count, seed=0):
    """OpenAI records with every kind of turn."""
    rng = random.Random(seed)

    def text():
        return "".join(rng.choices(AWKWARD, k=rng.randint(1, 2)))

    def call():
        arguments = rng.choice([{"a": text()}, json.dumps({"a": text()}), {}])
        return {"id": "c1", "type": "function", "function": {"name": "add", "arguments": arguments}}

    def answer():
        extras = [{}, {}, {"reasoning_content": text()}, {"tool_calls": [call() for _ in range(rng.randint(1, 2))]}]
        extras += [{"function_call": call()["function"]}, {"content": [{"type": "text", "text": text()}] * 2}]
        return {"role": "assistant", "content": text(), **rng.choice(extras), **rng.choice(extras[:3])}

    for _ in range(count):
        messages = [{"role": role, "content": text()} for role in rng.choice([[], ["system"], ["developer"]])]
        for _ in range(rng.randint(1, 3)):
            messages += [{"role": rng.choice(["user", "tool", "function"]), "content": text()}, answer()]
        yield {"messages": messages, "tools": rng.choice([None, TOOLS, TOOLS * 2])}


def encode(tokenizer, record, template=None, train_on="all"):
    """Return the ids and the mask of a record, or of a list of messages."""
    formatter = open_formatter(open_engine(tokenizer), template)
    prepared = formatter.prepare(read_conversation(record if isinstance(record, dict) else {"messages": record}))
    marked = formatter.mask(prepared, formatter.trained_turns(prepared.conversation, train_on)).text
    encoded = formatter.tokenizer.encode([marked])
    return encoded.tokens.data.tolist(), encoded.mask.data.tolist()


def trained_text(tokenizer, ids, mask):
    """Return the text of each trained span."""
    engine, edges = open_engine(tokenizer), np.flatnonzero(np.diff([0, *mask, 0]))
    return [b"".join(map(engine.token_bytes, ids[start:end])).decode() for start, end in edges.reshape(-1, 2)]


def with_transformers(hf, record, template=None):
    out = hf.apply_chat_template(
        record["messages"], record.get("tools"), chat_template=template, return_assistant_tokens_mask=True
    )
    return out["input_ids"], out["assistant_masks"]
