import json

import pytest

from tokenmill.chat.options import ChatOptions
from tokenmill.corpus.conversations import conversation_text, read_conversation
from tokenmill.corpus.messages import BadConversation
from tokenmill.errors import InputError

PAIR = [{"role": "user", "content": "Add\n1 2"}, {"role": "assistant", "content": "3"}]
SHAREGPT = [{"from": "human", "value": "Add\n1 2"}, {"from": "gpt", "value": "3"}]
CALL = {"name": "add", "arguments": {"a": 1}}


def parts(*pairs):
    return [{"type": kind, "value": value} for kind, value in pairs]


@pytest.mark.parametrize(
    "record",
    [
        {"messages": PAIR},
        {"messages": json.dumps(PAIR), "tools": "[]"},
        {"messages": [{**turn, "tool_calls": None, "name": None} for turn in PAIR], "tools": None},
        {"messages": [{**turn, "role": turn["role"].title()} for turn in PAIR]},
        {"messages": [{"role": "user", "content": [{"type": "text", "text": t} for t in ("Add\n", "1 2")]}, PAIR[1]]},
        {"conversations": SHAREGPT, "system": "", "messages": None},
        {"instruction": "Add", "input": "1 2", "output": "3"},
        {"instruction": "Add\n1 2", "input": "", "output": "3", "history": []},
        {"prompt": "Add\n1 2", "completion": "3"},
        {"Prompt": "Add\n1 2", "COMPLETION": "3", "messages": ""},
        {"instruction": "Add", "Input": "1 2", "output": "3"},
        {"prompt": PAIR[:1], "completion": PAIR[1:]},
    ],
)
def test_every_shape_gives_the_same_conversation(record):
    assert read_conversation(record) == (PAIR, None, {})
    assert conversation_text(record) == "user\nAdd\n1 2\n\nassistant\n3"


def test_named_fields_win_over_other_shapes():
    record = {"q": "Add\n1 2", "a": "3", "messages": [{"role": "user", "content": "other"}]}
    assert read_conversation(record, "q", "a").messages == PAIR


def test_other_records_are_not_conversations():
    assert conversation_text({"prompt": "only", "body": "text"}) is None


def test_history_comes_first_and_a_system_turn_beats_the_field():
    alpaca = {"instruction": "c", "output": "d", "history": [["a", "b"]], "system": "s"}
    assert [turn["content"] for turn in read_conversation(alpaca).messages] == list("sabcd")
    sharegpt = {"conversations": [{"from": "system", "value": "own"}, *SHAREGPT], "system": "field"}
    assert read_conversation(sharegpt).messages == [{"role": "system", "content": "own"}, *PAIR]


@pytest.mark.parametrize(
    "turn",
    [
        {"role": "assistant", "content": None, "tool_calls": [{"type": "function", "function": CALL}]},
        {"role": "assistant", "function_call": CALL},
        {"role": "assistant", "content": parts(("tool_call", json.dumps(CALL)))},
        {"from": "function_call", "value": json.dumps(CALL)},
        {"from": "function_call", "value": json.dumps([CALL])},
    ],
)
def test_every_form_of_tool_call(turn):
    expected = {"role": "assistant", "content": "", "tool_calls": [{"type": "function", "function": CALL}]}
    assert read_conversation({"messages": [turn]}).messages == [expected]


def test_long_integers_in_a_call_are_exact():
    turn = {"from": "function_call", "value": json.dumps({"name": "f", "arguments": {"n": 10**30 + 1}})}
    assert str(10**30 + 1) in conversation_text({"conversations": [turn]})


def test_conversations_that_train_differently_are_not_duplicates():
    answers = [{}, {"weight": 0}, {"reasoning_content": "hm"}, {"function_call": CALL}]
    records = [{"messages": [PAIR[0], PAIR[1] | extra]} for extra in answers] + [{"messages": PAIR, "tools": [CALL]}]
    assert len(set(map(conversation_text, records))) == len(records)


@pytest.mark.parametrize(
    ("turn", "message"),
    [
        ({"role": "asistant", "content": "x"}, 'unknown role "asistant".*Did you mean "assistant"'),
        ({"role": ["user"], "content": "x"}, "unknown role"),
        ({"content": "x"}, 'no "role"'),
        ("hello", "not an object"),
        ({"role": "user", "content": [{"type": "image_url", "image_url": {}}]}, 'type "image_url"'),
        ({"role": "user", "content": ["bare"]}, "no type"),
        ({"role": "user", "content": 5}, "not text"),
        ({"role": "assistant", "content": None}, "missing"),
        ({"role": "assistant", "content": "x", "weight": 0.5}, "weight is 0.5"),
        ({"role": "user", "content": "x", "tool_calls": [CALL]}, "move them"),
        ({"role": "assistant", "tool_calls": [{"function": {}}]}, "no name"),
        ({"from": "function_call", "value": "{oops"}, "not valid JSON"),
        ({"from": "function_call", "value": '{"name": "\\ud800"}'}, "not valid JSON"),
    ],
)
def test_a_bad_turn_is_named(turn, message):
    with pytest.raises(BadConversation, match=f"^turn 2: .*{message}"):
        read_conversation({"messages": [PAIR[0], turn]})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_template_file_becomes_its_text(tmp_path, encoding):
    (tmp_path / "t.jinja").write_bytes("{{ 'é' }}\r\nx".encode(encoding))
    options = ChatOptions(chat=True, chat_template=str(tmp_path / "t.jinja")).resolved()
    assert (options.chat_template, options.chat_template_text) == (None, "{{ 'é' }}\nx")
    assert options.resolved() == options


def test_settings_that_would_do_nothing_are_refused(tmp_path):
    with pytest.raises(ValueError, match="add --chat"):
        ChatOptions(train_on="last")
    with pytest.raises(ValueError, match="add --max-length"):
        ChatOptions(chat=True, on_overlong="truncate")
    with pytest.raises(InputError, match="cannot read"):
        ChatOptions(chat=True, chat_template=str(tmp_path / "absent")).resolved()
