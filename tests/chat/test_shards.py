"""The encoder and the checker of chat datasets, on tables in memory."""

import numpy as np
import pytest

from tests.chat.dialogues import dialogue, encode, random_records, trained_text
from tests.chat.sharded import Sharded
from tests.chat.templates import FAMILIES
from tokenmill.arrays.ragged import Ragged
from tokenmill.corpus.read import read_documents
from tokenmill.corpus.tally import Tally
from tokenmill.errors import InputError
from tokenmill.tokenizer.engine import open_engine


@pytest.mark.parametrize("limit", [None, 30, 45, 70, 150])
def test_whatever_is_written_verifies_and_balances(tmp_path, tokenizer, limit):
    flags = {"max_length": limit, "on_overlong": "truncate"} if limit else {}
    sharded = Sharded(tmp_path, tokenizer, random_records(120), **flags)
    assert sharded.problems() == []
    assert len(sharded.documents) + sum(sharded.tally.dropped.values()) == 120
    assert sharded.documents.ragged("tokens").lengths.max() <= (limit or np.inf)


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_of_template_verifies(tmp_path, tokenizer, family):
    records = [dialogue("Hi", "\nYes", " Bot:\n", "Yes <|eos|> ", "Hi")]
    assert Sharded(tmp_path, tokenizer, records, chat_template_text=FAMILIES[family][0]).problems() == []


def test_the_hash_is_that_of_the_text_which_tokenizers_are_trained_on(tmp_path, tokenizers):
    sharded = Sharded(tmp_path, tokenizers["unigram"], random_records(20), system_prompt="Be brief.")
    (texts,) = read_documents(sharded.unit, sharded.settings, Tally())
    assert np.array_equal(texts.array("content_hash"), sharded.documents.array("content_hash"))


def test_truncation_removes_whole_turns_before_it_cuts_one(tmp_path, tokenizers):
    folder, long = tokenizers["byte-bpe"], "x" * 100
    records = [
        dialogue("a", "b"),
        dialogue("a", "b", "c", "d", "e", long),
        dialogue("a", long, "c", "d"),
        dialogue(long, "b"),
    ]
    sharded = Sharded(tmp_path, folder, records, max_length=70, on_overlong="truncate")
    assert sharded.row(0) == encode(folder, records[0])
    assert sharded.row(1) == encode(folder, records[1][:4])
    assert sharded.row(2) == tuple(column[:70] for column in encode(folder, records[2]))
    assert sharded.documents.array("record").tolist() == [1, 2, 3]
    assert (sharded.tally.repaired, sharded.tally.dropped) == (
        {"answer_cut": 1, "turns_removed": 1},
        {"nothing_to_train": 1},
    )


def test_truncation_never_trains_a_turn_that_was_not_chosen(tmp_path, tokenizers):
    records = [dialogue("a", "b", "x" * 100, "d")]
    sharded = Sharded(tmp_path, tokenizers["byte-bpe"], records, max_length=70, on_overlong="truncate", train_on="last")
    assert (sharded.documents, sharded.tally.dropped) == (None, {"nothing_to_train": 1})


def test_the_limit_is_exact_and_an_overlong_conversation_is_dropped_or_named(tmp_path, tokenizers):
    folder, records = tokenizers["byte-bpe"], [dialogue("a", "b"), dialogue("a", "bb"), dialogue("only a question")]
    limit = len(encode(folder, records[0])[0])
    sharded = Sharded(tmp_path, folder, records, max_length=limit)
    assert (len(sharded.documents), sharded.tally.dropped) == (1, {"nothing_to_train": 1, "overlong": 1})
    with pytest.raises(InputError, match=rf"chat.jsonl, line 2: .* {limit + 1} tokens"):
        Sharded(tmp_path, folder, records, max_length=limit, on_overlong="fail")


def test_a_bad_record_is_named_or_skipped(tmp_path, tokenizers):
    image = [*dialogue("a", "b"), {"role": "user", "content": [{"type": "image"}]}]
    records = [dialogue("a", "b"), image, {"question": "a", "answer": "b"}, {"messages": []}]
    with pytest.raises(InputError, match=r'chat.jsonl, line 2: turn 3: a part of type "image"'):
        Sharded(tmp_path, tokenizers["unigram"], records)
    sharded = Sharded(tmp_path, tokenizers["unigram"], records, on_bad_record="skip")
    assert (len(sharded.documents), sharded.tally.dropped) == (1, {"bad_record": 3})
    assert '"question", "answer"' in sharded.tally.bad_records[1][2]


def test_what_a_template_leaves_out_is_counted(tmp_path, tokenizers):
    answer = {"role": "assistant", "content": "b", "reasoning_content": "hm", "function_call": {"name": "f"}}
    records = [{"messages": [*dialogue("a"), answer], "tools": [{"name": "f"}]}, dialogue("a", "b")]
    sharded = Sharded(tmp_path, tokenizers["byte-bpe"], records, chat_template_text=FAMILIES["chatml"][0])
    assert sharded.tally.repaired == {f"{part}_not_in_template": 1 for part in ("reasoning", "tool_calls", "tools")}
    assert trained_text(tokenizers["byte-bpe"], *sharded.row(0)) == ["b<|im_end|>\n"]


@pytest.fixture
def sharded(tmp_path, tokenizers):
    return Sharded(tmp_path, tokenizers["byte-bpe"], [dialogue("a", "b"), dialogue("who", "you", "why", "so")])


def test_any_one_changed_bit_of_a_mask_is_caught_even_with_its_hash_put_right(sharded):
    mask = sharded.documents.ragged("loss_mask")[1]
    for position in range(len(mask)):
        mask[position] ^= 1
        assert ("content", 1) in [problem[:2] for problem in sharded.problems()]
        sharded.rehash()
        assert {problem[:2] for problem in sharded.problems()} == {("mask", 1)}, position
        mask[position] ^= 1
        sharded.rehash()
    assert sharded.problems() == []


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda mask, ids: mask.fill(0), "no token is trained"),
        (lambda mask, ids: mask.fill(1), "a header or another turn is trained"),
        (lambda mask, ids: mask[mask.argmax() :].fill(1), "does not end with its turn"),
        (lambda mask, ids: mask[-2:].fill(0), "no trained stop token"),
        (lambda mask, ids: mask[-1:].fill(2), "other than 0 and 1"),
        (lambda mask, ids: ids[-2:-1].fill(2), "no trained stop token"),
    ],
)
def test_each_property_of_a_mask_is_checked(sharded, damage, message):
    damage(sharded.documents.ragged("loss_mask")[1], sharded.documents.ragged("tokens")[1])
    sharded.rehash()
    assert any(problem[:2] == ("mask", 1) and message in problem.message for problem in sharded.problems())


def test_a_changed_token_a_changed_hash_and_a_short_mask_are_caught(sharded):
    sharded.documents.ragged("tokens")[0][1] += 1
    sharded.documents.array("content_hash")[1, 0] ^= 1
    assert [problem[:2] for problem in sharded.problems()] == [("content", 0), ("content", 1)]
    mask = sharded.documents.ragged("loss_mask")
    sharded.documents = sharded.documents.adding(loss_mask=Ragged(mask.data[:-1], mask.offsets))
    assert [problem[:2] for problem in sharded.problems()] == [("mask", None)]


@pytest.mark.parametrize(("answer", "listed"), [("b", True), ("b " * 99, False)], ids=["whole", "cut"])
def test_the_reference_check_is_listed_only_if_something_was_compared(tmp_path, tokenizers, answer, listed):
    sharded = Sharded(tmp_path, tokenizers["byte-bpe"], [dialogue("a", answer)], max_length=70, on_overlong="truncate")
    assert not sharded.problems()
    assert ("reference" in sharded.checker.checks) == listed


def test_ids_that_spell_the_text_but_are_not_the_tokenizers_are_caught(tmp_path, tokenizers):
    sharded = Sharded(tmp_path, tokenizers["unigram"], [dialogue("a", "b")])
    tokens, engine = sharded.documents.ragged("tokens").data, open_engine(tokenizers["unigram"])
    tokens[tokens == engine.token_id("b")] = engine.token_id("<0x62>")
    assert [problem[:2] for problem in sharded.problems()] == [("reference", 0)]
