"""Every text template that trl ships, against transformers and against trl's own marked twins."""

import copy
import json
import re
from functools import cache
from importlib.metadata import distribution
from types import SimpleNamespace

import pytest
from transformers import AutoTokenizer
from transformers.utils.chat_template_utils import render_jinja_template

from tests.chat.dialogues import dialogue, trained_text
from tests.chat.sharded import Sharded
from tokenmill.chat.template import TEMPLATE_DATE
from tokenmill.tokenizer.engine import open_engine
from tokenmill.tokenizer.formats.save import save_tokenizer
from tokenmill.tokenizer.formats.sources import read_source

SOURCES = {
    path.stem: path.read_text("utf-8")
    for path in sorted(distribution("trl").locate_file("trl/chat_templates").glob("*.jinja"))
}
FOR_IMAGES = ("idefics2", "idefics3", "llava_next", "smolvlm")  # they read content only as a list of parts
ORIGINALS = [name for name in SOURCES if not name.endswith("_training") and name not in FOR_IMAGES]
TWINS = [f"{name}_training" for name in ORIGINALS if f"{name}_training" in SOURCES]
CONTROL = r"<\|[\w\"]+\|?>|<\w+\|>|<｜[\w▁]+｜>|\[/?[A-Z_]{4,}\]|<(?:start|end)_of_\w+>|</?assistant>"

GIVEN = {"bos_token": "<|bos|>", "eos_token": "<|eos|>"}
SCHEMA = {"type": "object", "properties": {"port": {"type": "string", "description": "Where"}}, "required": ["port"]}
TOOLS = [{"type": "function", "function": {"name": "tide", "description": "Tool1", "parameters": SCHEMA}}]


def calling(*ports, content="", form=dict, **more):
    calls = [
        {"id": f"call{port}", "type": "function", "function": {"name": "tide", "arguments": form({"port": port})}}
        for port in ports
    ]
    results = [
        {"role": "tool", "tool_call_id": f"call{port}", "name": "tide", "content": f"Result{port[-1]}"}
        for port in ports
    ]
    return [{"role": "assistant", "content": content, "tool_calls": calls, **more}, *results]


def thought(number):
    return dict.fromkeys(("reasoning_content", "thinking"), f"Thought{number}")


ASK, ANSWER, AGAIN, LAST = dialogue("Ask1", "Answer1", "Ask2", "Answer2")
CONVERSATIONS = {
    "plain": [ASK, ANSWER, AGAIN, LAST],
    "system": [{"role": "system", "content": "System1"}, ASK, ANSWER],
    "developer": [{"role": "developer", "content": "System1"}, ASK, ANSWER],
    "reasoning": [ASK, ANSWER | thought(1), AGAIN, LAST | thought(2)],
    "reasoning in the text": dialogue("Ask1", "<think>\nThought1\n</think>\n\nAnswer1", " Ask2\n", "Answer2 "),
    "tool": [ASK, *calling("Port1", **thought(1)), ANSWER, AGAIN, LAST],
    "parallel calls": [ASK, *calling("Port1", "Port2", content="Answer1"), LAST],
    "string arguments": [ASK, *calling("Port1", content=None, form=json.dumps), ANSWER],
    "a call at the end": [ASK, calling("Port1")[0]],
}
RECORDS = [
    {"id": name, "messages": messages, "tools": TOOLS if "tool_calls" in messages[1] else None}
    for name, messages in CONVERSATIONS.items()
]
KINDS = {
    "Ask": "user", "System": "system", "Result": "tool_results", "Tool": "tools",
    "Answer": "answer", "Thought": "reasoning", "Port": "tool_calls",
}  # fmt: skip
WORD = re.compile(rf"(?:{'|'.join(KINDS)})\d")
ASSISTANTS = ("Answer", "Thought", "Port")

# Where a twin and we may differ: whitespace, a thought's tags that a prompt may hold, and gpt-oss's second header.
DISPUTED = r"\s|</?think>|<\|start\|>assistant"
# What only a twin trains: an EOS that follows the last stop token, as in Phi's.
ONLY_THEIRS = r"<\|eos\|>"
# What only we train: Laguna's twins leave out reasoning, and some of Gemma's the stop token of a last call.
ONLY_OURS = r"Thought\d|<\|tool_response>"


@pytest.fixture(autouse=True)
def same_day(monkeypatch):
    monkeypatch.setattr("transformers.utils.chat_template_utils.datetime", SimpleNamespace(now=lambda: TEMPLATE_DATE))


@pytest.fixture(scope="module")
def hf(tokenizers):
    """One tokenizer with the control tokens of all."""
    tokens = {token for source in SOURCES.values() for token in re.findall(CONTROL, source)}
    tokenizer = AutoTokenizer.from_pretrained(tokenizers["byte-bpe"])
    tokenizer.add_tokens(sorted(tokens), special_tokens=True)
    return tokenizer


@pytest.fixture(scope="module")
def folder(hf, tmp_path_factory):
    hf.save_pretrained(source := tmp_path_factory.mktemp("source"))
    save_tokenizer(read_source(source).model, imported := tmp_path_factory.mktemp("imported"))
    return imported


def served_forms(messages):
    """The messages as they are, and as a server might pass them on."""
    for arguments in (None, json.loads, json.dumps):
        for developer in ("developer", "system"):
            form = copy.deepcopy(messages)
            for turn in form:
                turn["role"] = turn["role"].replace("developer", developer)
                for function in (call["function"] for call in turn.get("tool_calls", ())):
                    if arguments and isinstance(function["arguments"], str) == (arguments is json.loads):
                        function["arguments"] = arguments(function["arguments"])
            yield form
            yield [turn | {"content": turn["content"] or ""} for turn in form]


def renderings(name, record):
    """Yield each text that transformers gives, with the places of its marks."""
    for form in {json.dumps(form): form for form in served_forms(record["messages"])}.values():
        try:
            texts, marks = render_jinja_template([form], record["tools"], None, SOURCES[name], name in TWINS, **GIVEN)
        except Exception:
            continue
        yield texts[0], marks[0] if marks else []


@pytest.fixture(scope="module")
def outcome(folder, hf, tmp_path_factory):
    @cache
    def check(name):
        """Check all that is accepted, and return how many are, and what is refused though transformers renders it."""
        flags = {"chat_template_text": SOURCES[name], "on_bad_record": "skip"}
        sharded = Sharded(tmp_path_factory.mktemp(name), folder, RECORDS, **flags)
        assert sharded.problems() == []
        rows = {number - 1: row for row, number in enumerate(sharded.documents.array("record").tolist())}
        refusals = {number - 1: problem for _, number, problem in sharded.tally.bad_records}
        lost = {}
        for number, row in rows.items():
            for kind in check_conversation(name, RECORDS[number], *sharded.row(row), folder, hf):
                lost[f"{kind}_not_in_template"] = lost.get(f"{kind}_not_in_template", 0) + 1
        assert sharded.tally.repaired == lost
        refused = {RECORDS[n]["id"]: problem for n, problem in refusals.items() if any(renderings(name, RECORDS[n]))}
        return len(rows), refused

    return check


def check_conversation(name, record, ids, mask, folder, hf):
    """Return the kinds of part that the text lacks."""
    (text,), spans = trained_text(folder, ids, [1] * len(ids)), trained_text(folder, ids, mask)
    assert any(text == theirs for theirs, _ in renderings(name, record)), f"{name}, {record['id']}: {text!r}"
    assert ids == hf.backend_tokenizer.encode_batch_fast([text], add_special_tokens=False)[0].ids
    assert '\\"port' not in text and "{'port'" not in text and '{{"port' not in text
    untrained = "".join(trained_text(folder, ids, [1 - flag for flag in mask]))
    assert all(word.startswith(ASSISTANTS) for span in spans for word in WORD.findall(span)), spans
    assert not any(word.startswith(ASSISTANTS) for word in WORD.findall(untrained.replace("callPort", ""))), spans
    for span in spans:
        assert WORD.search(span) or "tide" in span, spans
        assert re.search(rf"(?:{CONTROL})\s*$", span) or (name.startswith("glm") and text.endswith(span)), spans
    if f"{name}_training" in TWINS:
        pieces = zip(map(open_engine(folder).token_bytes, ids), mask, strict=True)
        by_character = [flag for piece, flag in pieces for byte in piece if byte >> 6 != 0b10]
        compare_with_twin(f"{name}_training", record, text, by_character)
    given = WORD.findall(json.dumps(record))
    return {KINDS[word[:-1]] for word in set(given) - set(WORD.findall(text.replace("callPort", "")))}


def compare_with_twin(twin, record, text, ours):
    """A twin may write another text, as to keep earlier reasoning, and GLM's adds the last stop token.

    It also trains a turn whose call the template has dropped, which teaches silence.
    """
    marks = next((marks for theirs, marks in renderings(twin, record) if theirs.startswith(text)), None)
    if marks is not None:
        theirs = set()
        for start, end in marks:
            if WORD.search(text, start, end) or start - 1 in theirs:
                theirs.update(range(start, end))
        for flag, allowed in ((0, f"{DISPUTED}|{ONLY_THEIRS}"), (1, f"{DISPUTED}|{ONLY_OURS}")):
            differing = "".join(each for at, each in enumerate(text) if ours[at] == flag != (at in theirs))
            assert re.fullmatch(f"(?:{allowed})*", differing), f"{record['id']}: {differing!r}"


@pytest.mark.parametrize("name", [*ORIGINALS, *(pytest.param(name, marks=pytest.mark.slow) for name in TWINS)])
def test_no_id_mask_or_count_is_wrong(outcome, name):
    assert {"plain", "system", "reasoning"}.isdisjoint(outcome(name)[1])


def test_nearly_all_that_transformers_renders_is_accepted(outcome):
    refused = {(name, *each) for name in ORIGINALS for each in outcome(name)[1].items()}
    rendered = len(refused) + sum(outcome(name)[0] for name in ORIGINALS)
    assert len(refused) <= rendered // 100, refused
