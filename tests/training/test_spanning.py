"""Tokens that span words, from our own trainers."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import regex
import tokenizers

from tests.chat.dialogues import dialogue, trained_text
from tests.chat.sharded import Sharded
from tests.fixtures.corpora import code, prose
from tests.growth.texts import GREEK, grown, language, saved
from tests.training.test_bpe import keeps_characters
from tests.training.test_models import checked, ordinary_tokens, texts, train
from tokenmill.arrays.ragged import Ragged
from tokenmill.tokenizer.agreement import check_agreement, encode_texts
from tokenmill.tokenizer.engine import Engine
from tokenmill.tokenizer.vocabulary import vocabulary_of
from tokenmill.training import spanning
from tokenmill.training.options import TrainOptions
from tokenmill.training.rules import WordRules

TYPES = ["unigram", "bpe", "byte-bpe"]
ACROSS_WORDS, ACROSS_LINES = regex.compile(r"\S +\S"), regex.compile(r"[\r\n]\s*\S")
TEMPTING = [f"x{number};\n// y\n(z)\r\n\t}}\n1. so" for number in range(200)]  # each line's start follows a line's end
TEMPTING += ["<s>", "<|eos|>", "<0x41>", "<|im_end|>", "A: the\n"] * 50  # text that spells the names of other tokens


def learn(model_type, parts, size=900, **settings):
    """`parts` are lists of passages, each with its repeats."""
    options = TrainOptions(model_type=model_type, split_by_whitespace=False, **settings).resolved()
    counts = WordRules.of(options).count(Ragged.of_strings(texts() + TEMPTING))
    parts = ((Ragged.of_strings(passages), repeats) for passages, repeats in parts)
    return spanning.train_spanning(counts, parts, options, size)[0]


@cache
def trained(model_type, **settings):
    return learn(model_type, [(texts() + TEMPTING, None)], **settings)


def matching(pattern, model):
    return [token for token in ordinary_tokens(model).values() if regex.search(pattern, token)]


@pytest.mark.parametrize("model_type", TYPES)
def test_a_model_is_standard_and_needs_fewer_tokens(model_type, tmp_path):
    model, held_out = trained(model_type), [*prose()[150:], *code()[20:]]
    assert (checked(model, tmp_path).vocab_size, model.lossless, Engine(model).encoder) == (900, True, "numba")
    assert matching(ACROSS_WORDS, model) and not matching(ACROSS_LINES, model)
    plain = train(("native", model_type), texts() + TEMPTING)
    fewer, more = (sum(map(len, encode_texts(Engine(each), held_out))) for each in (model, plain))
    assert fewer < more
    library = tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    for number in ordinary_tokens(model):
        assert [token.id for token in library.model.tokenize(library.id_to_token(number))] == [number]


@pytest.mark.parametrize(
    ("model_type", "settings"),
    [*((name, {"join_only_words": True}) for name in TYPES), ("byte-bpe", {"split_pattern": "code-safe"})],
)
def test_the_strict_form_joins_whole_words_and_nothing_else(model_type, settings, tmp_path):
    model = trained(model_type, **settings)
    assert checked(model, tmp_path).vocab_size == 900
    phrases = matching(ACROSS_WORDS, model)
    assert " of the" in phrases and not matching(ACROSS_LINES, model)
    for phrase in phrases:
        assert regex.fullmatch(r"( [\p{L}']+)+", phrase)
        assert any(regex.search(phrase + r"(?!\p{Ll})", text) for text in texts())


@pytest.mark.parametrize("model_type", TYPES)
def test_the_other_settings_hold(model_type, tmp_path):
    lossy = {} if model_type == "byte-bpe" else {"code_fidelity_mode": False, "byte_fallback": False}
    settings = {"special_tokens": ["x1;"], "user_symbols": ["of the"], "split_digits": True, "whole_characters": True}
    model = learn(model_type, [(["x1;", "a;b", "中文 字"] * 99 + texts(), None)], eos_token="a;b", **settings, **lossy)
    tokenizer = checked(model, tmp_path)
    assert tokenizer.vocab_size == 900 and tokenizer.eos_id not in tokenizer.encode("a;b")
    assert not matching(r"\d.|.\d|.of the|of the.", model)
    assert model_type != "byte-bpe" or all(map(keeps_characters, model.tokens[266:]))


@pytest.mark.parametrize("model_type", TYPES)
@pytest.mark.parametrize("passage", ["a b\0", "<think>"])
def test_a_tiny_sample_gives_a_smaller_vocabulary(model_type, passage, tmp_path):
    for strict in (False, True):
        options = TrainOptions(model_type=model_type, split_by_whitespace=False, join_only_words=strict)
        passages = Ragged.of_strings([passage])
        model, _ = spanning.train_spanning(WordRules.of(options).count(passages), [(passages, None)], options, 64_000)
        assert checked(model, tmp_path).vocab_size < 300


def test_no_passage_past_the_bound_is_read(monkeypatch):
    def parts():
        yield texts()[:50], None
        yield texts()[50:], None
        raise AssertionError("a further part was asked for")

    expected = learn("bpe", [(texts()[:80], None)])
    monkeypatch.setattr(spanning, "MAX_TEXT_BYTES", len("".join(texts()[:80]).encode()) + 9)
    monkeypatch.setattr(spanning, "BYTES_PER_BATCH", 5000)
    assert learn("bpe", parts()) == expected


def test_a_repeated_passage_counts_that_many_times():
    repeated = learn("byte-bpe", [(texts()[:40], np.array([3] * 10 + [1] * 30))])
    assert repeated == learn("byte-bpe", [(texts()[:40] + texts()[:10] * 2, None)])
    assert repeated != learn("byte-bpe", [(texts()[:40], None)])


@pytest.mark.parametrize("model_type", TYPES)
def test_chat_masks_cover_the_answers(model_type, tmp_path):
    checked(trained(model_type), tmp_path)
    answers = ["It is one of the objects.\n\n    See the list of the", "of the"]
    sharded = Sharded(tmp_path, tmp_path, [dialogue("Which of the", answers[0], "is the", answers[1])])
    assert trained_text(tmp_path, *sharded.row(0)) == [f"{answer}<|im_end|>\n" for answer in answers]
    assert not sharded.problems()


def test_a_token_that_joins_a_headers_text_to_its_answer_is_not_trained(tmp_path):
    checked(trained("byte-bpe"), tmp_path)
    template = tmp_path / "inline.jinja"
    template.write_text(
        "{% for m in messages %}{{ 'A: ' if m.role == 'assistant' else 'Q: ' }}{{ m.content }}<|im_end|>{% endfor %}"
        "{% if add_generation_prompt %}A: {% endif %}"
    )
    sharded = Sharded(tmp_path, tmp_path, [dialogue("Which", "the\nend")], chat_template=str(template))
    assert trained_text(tmp_path, *sharded.row(0)) == ["end<|im_end|>"]
    assert not sharded.problems()


@pytest.mark.parametrize("model_type", TYPES)
def test_growth_counts_words_and_keeps_lines_apart(model_type, tmp_path):
    new = [*language(GREEK), *["γη!\n//\n§1"] * 200]
    parent = saved(trained(model_type), tmp_path)
    (tmp_path / "training_manifest.json").write_text('{"split_by_whitespace": false, "trainer": "native"}')
    assert not any(map(ACROSS_WORDS.search, parent.words().count(Ragged.of_strings(new)).words.strings()))
    child = grown(parent, new, add=200)
    (folder := tmp_path / "child").mkdir()
    child.save(parent, folder)
    check_agreement(folder, [*new[:20], *prose(20)])
    assert vocabulary_of(child.model).tokens[:900] == vocabulary_of(parent.model).tokens
    assert not matching(ACROSS_LINES, child.model)
    after, before = (sum(map(len, encode_texts(Engine(each.model), new))) for each in (child, parent))
    assert after < before / 3


def test_the_command_records_its_settings_and_can_be_reproduced(built_cli, built):
    flags = ("--vocab-size", 800, "--splits", "train=0.9,val=0.1", "--no-split-by-whitespace", "--join-only-words")
    result = built_cli("train", built.corpus, "--name", "phrases", *flags)
    manifest = json.loads(Path(result["tokenizer"]["path"], "training_manifest.json").read_text())
    assert (manifest["split_by_whitespace"], manifest["join_only_words"]) == (False, True)
    assert len(built_cli("encode", "phrases", stdin=" of the")) == 1
    assert built_cli.run("reproduce", "tokenizer/phrases").status == 0
