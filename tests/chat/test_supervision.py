"""What records say about training, from files to ids and masks."""

import json

import pyarrow
import pyarrow.feather
import pyarrow.parquet
import pytest

from tokenmill import load_tokenizer
from tokenmill.arrays.documents import Documents
from tokenmill.chat.encoder import ChatEncoder
from tokenmill.chat.options import ChatOptions
from tokenmill.corpus import items
from tokenmill.corpus.corrections import corrections_for
from tokenmill.corpus.discover import discover
from tokenmill.corpus.inputs import Corpus
from tokenmill.corpus.options import Edits, ReadOptions
from tokenmill.corpus.read import read_documents
from tokenmill.corpus.scan import scan_files
from tokenmill.corpus.tally import Tally
from tokenmill.errors import InputError


def turn(role, content, **more):
    return {"role": role, "content": content, **more}


ASK, YES, NO = turn("user", "Hi"), turn("assistant", "Yes"), turn("assistant", "No")
AGAIN = turn("user", "Sure?")
PLAIN = {"messages": [ASK, YES]}


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def unit_of(path):
    (unit,) = Corpus.of(scan_files(discover([str(path)]).files, 1)).units
    return unit


@pytest.fixture
def encode(tokenizers, tmp_path):
    """Return each document's ids, mask and hash. The steps that clean and sample must see the same hashes."""

    def encode(content, name="a.jsonl", edits=None, **fields):
        if content is not None:
            (tmp_path / name).write_text(content)
        options, unit, encode.tally = ChatOptions(chat=True, **fields), unit_of(tmp_path / name), Tally()
        encoder = ChatEncoder(tokenizers["byte-bpe"], options, ReadOptions())
        documents = Documents.concat(list(encoder.encode(unit, encode.tally, edits)))
        read = read_documents(unit, ReadOptions(), Tally(), (options.prompt_field, options.completion_field))
        hashes = documents.array("content_hash").tolist()
        assert Documents.concat(list(read)).array("content_hash").tolist() == hashes
        encode.warnings = encode.tally.warnings(unit.files)
        return [[row.tolist() for row in documents.ragged(name)] for name in ("tokens", "loss_mask")], hashes

    return encode


def calling(name, **arguments):
    schema = {"type": "object", "properties": {key: {"type": "string"} for key in arguments}}
    call = {"type": "function", "function": {"name": name, "arguments": arguments}}
    return {
        "messages": [ASK, turn("assistant", None, tool_calls=[call])],
        "tools": [{"type": "function", "function": {"name": name, "parameters": schema}}],
    }


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow", "exported.jsonl"])
def test_the_keys_of_other_rows_are_no_part_of_a_record(encode, tmp_path, name):
    records = [calling("tide", port="Leith"), calling("alarm", hour="six", tune={"key": "C"}), PLAIN]
    table = pyarrow.Table.from_struct_array(pyarrow.array(records))
    if name.endswith("jsonl"):
        (tmp_path / name).write_text(lines(*table.to_pylist()))
    else:
        (pyarrow.parquet.write_table if "parquet" in name else pyarrow.feather.write_feather)(table, tmp_path / name)
    assert encode(None, name) == encode(lines(*records))


def test_arguments_may_be_a_map_and_json_keeps_its_nulls(encode, tmp_path):
    record = {"messages": [ASK, turn("assistant", "", function_call={"name": "f", "arguments": {"a": "b", "c": None}})]}
    text = pyarrow.string()
    call = pyarrow.struct({"name": text, "arguments": pyarrow.map_(text, text)})
    turns = pyarrow.list_(pyarrow.struct({"role": text, "content": text, "function_call": call}))
    pyarrow.parquet.write_table(
        pyarrow.Table.from_pylist([record], pyarrow.schema({"messages": turns})), tmp_path / "a.parquet"
    )
    assert encode(None, "a.parquet") == (with_null := encode(lines(record)))
    assert with_null != encode(lines(record).replace(', "c": null', ""))


@pytest.mark.parametrize(
    ("key", "off", "on"),
    [("loss_weight", 0.0, 1.0), ("training", False, True), ("train", "false", None), ("masked", True, False)],
)
def test_every_mark_of_an_untrained_turn(encode, tokenizers, key, off, on):
    marked = [ASK | {key: off}, NO | {key: off}, AGAIN, YES | {key: on}]
    expected = encode(lines({"messages": [ASK, NO | {"weight": 0}, AGAIN, YES]}))
    assert expected != encode(lines({"messages": [ASK, NO, AGAIN, YES]}))
    assert encode(lines({"messages": marked})) == encode(lines({"Messages": json.dumps(marked)})) == expected
    assert encode(lines({"q": marked[:3], "a": marked[3:]}), prompt_field="q", completion_field="a") == expected
    _, targets = load_tokenizer(tokenizers["byte-bpe"]).encode_chat(marked)
    assert sum(target != -1 for target in targets) == sum(expected[0][1][0])


@pytest.mark.parametrize("edits", [None, Edits(masks=("email",))])
def test_answers_labelled_false_are_dropped_and_counted(encode, edits):
    false = [{"messages": [ASK, NO], "label": False}, {"prompt": "Hi", "completion": "No", "kto_tag": 0}]
    expected = encode(lines(PLAIN, PLAIN))
    assert encode(lines(*false, PLAIN | {"label": True}, PLAIN | {"label": 0}), edits=edits) == expected
    assert encode.tally.dropped == {"labelled_false": 2} and "2 conversations were dropped" in encode.warnings[0]
    assert encode("prompt,completion,Label\nHi,No,FALSE\nHi,Yes,TRUE\nHi,Yes,\n", "a.csv") == expected


@pytest.mark.parametrize(
    "record",
    [
        {"conversations": [{"from": "human", "value": "Hi"}], "chosen": {"from": "gpt", "value": "Yes"}},
        {"messages": [ASK], "chosen": "Yes"},
        {"prompt": "Hi", "chosen": "Yes"},
        {"prompt": [ASK], "chosen": [YES]},
        {"prompt": "Hi", "chosen": [ASK, YES]},
        {"chosen": [ASK, YES]},
        {"instruction": "Hi", "input": "", "chosen": "Yes"},
        {"question": "Hi", "chosen": "Yes"},
    ],
)
def test_the_chosen_answer_is_the_last_turn(encode, record):
    assert encode(lines(PLAIN)) == encode(lines(record | {"rejected": "No"}))
    assert encode.tally.repaired == {"rejected_unused": 1} and '"rejected" is unused' in encode.warnings[0]


@pytest.mark.parametrize(
    "record",
    [
        PLAIN | {"prompt": "Hi", "chosen": [ASK, YES], "rejected": [ASK, NO]},
        PLAIN | {"chosen": True, "images": [], "audio": None},
        {"prompt": "Hi", "completion": "Yes", "chosen": "model-a", "rejected": "model-b"},
        {"messages": [ASK, turn("model", "Yes")]},
    ],
)
def test_a_whole_conversation_stays_as_it_is(encode, record):
    assert encode(lines(PLAIN)) == encode(lines(record)) and not encode.tally.repaired


def test_ipython_is_a_tool(encode):
    asked = calling("f", a="b")["messages"]
    first, second = (lines({"messages": [*asked, turn(role, "1"), YES]}) for role in ("ipython", "tool"))
    assert encode(first) == encode(second)


@pytest.mark.parametrize(
    ("record", "problem"),
    [
        (PLAIN | {"images": ["cat.png"]}, '"images" cannot be tokenized'),
        ({"prompt": "Hi", "completion": "Yes", "Video": "a.mp4"}, '"video" cannot be tokenized'),
        ({"messages": [ASK | {"images": ["cat.png"]}, YES]}, 'turn 1: "images"'),
        ({"messages": [ASK, YES | {"loss_weight": 0.5}]}, 'turn 2: "loss_weight" is 0.5'),
        ({"messages": [ASK, YES | {"train_detail": [{"begin_offset": 0}]}]}, "whole or not at all"),
        ({"messages": [ASK, NO], "chosen": YES, "rejected": NO}, 'other than "chosen"'),
    ],
)
def test_what_cannot_be_trained_as_meant_is_a_bad_record(encode, record, problem):
    with pytest.raises(InputError, match=f"a.jsonl, line 2: .*{problem}"):
        encode(lines(PLAIN, record))


def test_a_bare_list_of_turns(encode, monkeypatch):
    first, second = [ASK, YES], [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "No"}]
    expected = encode(lines({"messages": first}, {"messages": second}))
    assert encode(lines(first, second)) == encode(lines({"messages": first}, second)) == expected
    assert encode(json.dumps([first, second]), "a.json") == encode(json.dumps([first, second], indent=1)) == expected
    assert encode(json.dumps(first, indent=1), "a.json") == encode(lines(PLAIN))
    with pytest.raises(InputError, match="not a conversation"):  # a table of many conversations' turns
        encode(json.dumps([each | {"conversation_id": 1} for each in first]), "a.json")
    monkeypatch.setattr(items, "MAX_RECORD_BYTES", 500)
    with pytest.raises(InputError, match=items.TOO_LARGE[:20]):
        encode(json.dumps(first * 20), "a.json")


def test_only_steps_that_read_with_chat_are_corrected(tmp_path):
    """The others keep their keys, so their text must stay what it was."""
    record = {"messages": [ASK, NO | {"loss_weight": 0.5}, AGAIN], "chosen": YES, "label": False, "images": ["a.png"]}
    (tmp_path / "a.jsonl").write_text(lines(record))
    unit = unit_of(tmp_path)
    (documents,) = read_documents(unit, ReadOptions(), Tally())
    assert documents.ragged("text").strings() == ["user\nHi\n\nassistant\nNo\n\nuser\nSure?"]
    assert [list(corrections_for(unit, ReadOptions(), chat=chat)) for chat in (False, True)] == [[], ["chat"]]


@pytest.mark.parametrize("key", ["parameters", "args", "input"])
def test_a_call_is_never_trained_without_arguments_that_it_names_otherwise(encode, key):
    writes_them = (
        "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}"
        "{% for c in m.tool_calls %}{{ c.function | tojson }}{% endfor %}<|im_end|>\n{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    )
    for padding in range(3):  # most conversations get no second opinion under ChatML, going by their length
        call = {"name": "tide", key: {"port": "Leith"}}
        record = lines({"messages": [turn("user", "?" * padding), turn("assistant", None, tool_calls=[call])]})
        with pytest.raises(InputError, match=f'line 1: turn 2: .*name them "arguments", not "{key}"'):
            encode(record)
    assert encode(record, chat_template_text=writes_them)
    assert encode(lines({"messages": [ASK, turn("assistant", None, tool_calls=[{"name": "now", key: {}}])]}))
