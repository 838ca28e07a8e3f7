"""What growth promises for every kind of parent."""

import itertools
import random
from collections import Counter
from dataclasses import replace

import pytest
import tokenizers

from tests.growth.texts import GREEK, grown, language, saved
from tests.tokenizer.models import MODELS, merge_model, piece_model, random_texts
from tests.training.test_bpe import keeps_characters
from tokenmill.arrays.ragged import Ragged
from tokenmill.errors import InputError
from tokenmill.growth.grow import Parent, grow_child
from tokenmill.growth.options import GrowthOptions
from tokenmill.growth.report import measure_change
from tokenmill.growth.sources import credit
from tokenmill.growth.words import ParentWords
from tokenmill.tokenizer.agreement import check_agreement
from tokenmill.tokenizer.ancestry import read_ancestors
from tokenmill.tokenizer.encode.libraries import sentencepiece_ids
from tokenmill.tokenizer.engine import Engine
from tokenmill.tokenizer.formats.hf_parts import BYTE_NAMES, bytes_of_name
from tokenmill.tokenizer.layout import FIRST_BYTE_ID, Extras, new_merge_model, new_piece_model
from tokenmill.tokenizer.model import Kind, Normalization
from tokenmill.tokenizer.text.patterns import PATTERNS, WITH_MARKS
from tokenmill.tokenizer.vocabulary import vocabulary_of
from tokenmill.training.counts import WordCounts


def bare(split=None, pairs=()):
    return new_merge_model(pairs, split=split, extras=Extras())


def pieces_model(model_type, pieces, scores):
    return new_piece_model(
        model_type, pieces, scores, byte_fallback=True, normalization=Normalization(), extras=Extras()
    )


def ids_in_the_library(tokenizer, tokens):
    """Encode each token's own bytes with the model in tokenizer.json, before any splitting or normalising."""
    library = tokenizers.Tokenizer.from_file(str(tokenizer.folder / "tokenizer.json")).model
    if tokenizer.model.model_type == "byte-bpe":
        letters = {bytes_of_name(letter)[0]: letter for letter in BYTE_NAMES}
        names = ["".join(map(letters.get, token)) for token in tokens]
    else:
        names = [token.decode().replace(" ", "▁") for token in tokens]
    return [[found.id for found in library.tokenize(name)] for name in names]


def plain_growth(model, texts, count, min_frequency):
    """NeuroTokenizer's trainer: the most frequent pair inside runs of non-whitespace, the smallest on ties."""

    def merged(word, pair, new):
        out = []
        for symbol in word:
            out[-1:] = [new] if (*out[-1:], symbol) == pair else [*out[-1:], symbol]
        return out

    words = [[FIRST_BYTE_ID + byte for byte in word.encode()] for text in texts for word in text.split()]
    for left, right, new in model.merges:
        words = [merged(word, (left, right), new) for word in words]
    merges = []
    for new in range(model.vocab_size, model.vocab_size + count):
        pairs = Counter(pair for word in words for pair in itertools.pairwise(word))
        best = min(pairs, key=lambda pair: (-pairs[pair], pair), default=None)
        if best is None or pairs[best] < min_frequency:
            break
        merges.append((*best, new))
        words = [merged(word, best, new) for word in words]
    return merges


@pytest.mark.parametrize("seed", range(5))
def test_merges_are_those_of_a_plain_trainer_over_two_generations(tmp_path, seed):
    rng, model = random.Random(seed), bare()
    for generation in range(2):
        texts = ["".join(rng.choices("aabbcé中  \n\u00a0\u3000\x1f", k=60)) for _ in range(20)]
        child = grown(saved(model, tmp_path / str(generation)), texts, add=40, min_frequency=3).model
        assert list(child.merges[len(model.merges) :]) == plain_growth(model, texts, 40, 3)
        assert child.vocab_size > model.vocab_size
        model = child


@pytest.mark.parametrize("name", MODELS)
def test_old_ids_stay_new_ones_are_reached_and_the_libraries_agree(tmp_path, name):
    parent = saved(MODELS[name](), tmp_path / "0")
    for generation, texts in enumerate(([*language(), *random_texts(1)], language(GREEK)), 1):
        child = grown(parent, {f"source {generation}": texts}, add=150, special_tokens=[f"<|new{generation}|>"])
        folder, first = tmp_path / str(generation), parent.model.vocab_size
        child.save(parent, folder)
        again = Parent.read(folder, f"sha256:{generation}")
        assert vocabulary_of(again.model).tokens[:first] == vocabulary_of(parent.model).tokens
        assert again.model.kinds == (*parent.model.kinds, *[Kind.NORMAL] * 150, Kind.CONTROL)
        assert again.model.settings.config == parent.model.settings.config
        assert again.model.settings.chat_template == parent.model.settings.chat_template is not None
        check_agreement(folder, [*texts[:20], *random_texts(2, 100), f"a<|new{generation}|>"])
        assert ids_in_the_library(again, child.tokens) == [[token_id] for token_id in range(first, first + 150)]
        parent = again
    assert parent.history.sources == {"source 1": 150, "source 2": 150}
    assert read_ancestors(parent.folder) == ["sha256:" + "0" * 64, "sha256:1"]


@pytest.mark.parametrize("name", ["unigram", "bpe", "byte-bpe", "byte-bpe-unsplit"])
def test_another_script_leaves_old_text_as_it_was(tmp_path, name):
    parent = saved(MODELS[name](), tmp_path)
    child = Engine(grown(parent, language(), add=200).model)
    old, new = (Ragged.of_strings(texts) for texts in (["aab c.1", "bca\n中"], language(seed=1)))
    assert measure_change(Engine(parent.model), child, old).changed_share == 0
    change = measure_change(Engine(parent.model), child, new)
    assert change.changed_share == 1
    assert change.after == round(len(new.data) / len(child.encode(new).data), 4) > 3 * change.before


@pytest.mark.parametrize("name", ["unigram", "bpe", "byte-bpe"])
def test_nothing_rarer_than_the_minimum_is_learned(tmp_path, name):
    parent, texts = saved(MODELS[name](), tmp_path), ["xy"] * 5 + ["zw"] * 4
    assert b"xy" in (tokens := grown(parent, texts, min_frequency=5).tokens)
    assert not set(b"".join(tokens)) & set(b"zw")
    assert b"zw" in grown(parent, texts, min_frequency=4).tokens


@pytest.mark.parametrize("name", ["unigram", "bpe", "byte-bpe-unsplit"])
def test_text_that_spells_a_named_token_gives_it_no_second_id(tmp_path, name):
    parent = saved(MODELS[name](), tmp_path / "parent")
    texts = ["<|eos|> <0x41> <think> TOOL <s> <> \0▁\0"] * 50
    child = grown(parent, texts, special_tokens=["TOOL", "<>"])
    assert not {b"<|eos|>", b"<think>", b"TOOL", b"<>"} & set(child.tokens)
    child.save(parent, tmp_path / "child")
    assert check_agreement(tmp_path / "child", texts[:1]).tokens


def test_an_old_token_that_is_out_of_reach_is_not_learned_again(tmp_path):
    a, b, c = (FIRST_BYTE_ID + byte for byte in b"abc")
    parent = saved(bare(pairs=[(a, b), (b, c), (a, 267)]), tmp_path)  # "abc" encodes as "ab", "c"
    assert grown(parent, ["abcd"] * 9).tokens == (b"cd", b"abcd")


def test_a_new_piece_that_wakes_an_old_one_leaves_none_out_of_reach(tmp_path):
    parent = saved(pieces_model("bpe", [*"abcd ", "abc"], range(0, -6, -1)), tmp_path / "parent")
    child = grown(parent, ["ab"] * 9 + ["cd"] * 5 + ["abcd"] * 3 + ["abcdd"] * 2)
    child.save(parent, tmp_path / "child")
    ids = sentencepiece_ids(tmp_path / "child" / "spm.model", [token.decode() for token in child.tokens])
    assert ids == [[token_id] for token_id in range(parent.model.vocab_size, child.model.vocab_size)]
    assert {b"ab", b"cd"} <= set(child.tokens)


def test_new_merges_keep_their_order_below_a_huge_negative_score(tmp_path):
    parent = saved(pieces_model("bpe", ["a", " ", "  "], [-1, -2, -1e9]), tmp_path / "parent")
    grown(parent, language(), add=100).save(parent, tmp_path / "child")
    scores = Parent.read(tmp_path / "child", "").model.scores[parent.model.vocab_size - 1 :]
    assert len(scores) == 101
    assert all(earlier > later for earlier, later in itertools.pairwise(scores))


@pytest.mark.parametrize("model_type", ["unigram", "bpe"])
def test_few_ids_go_to_the_characters_and_pieces_that_save_most(tmp_path, model_type):
    parent = saved(piece_model(model_type), tmp_path)
    texts = ["日本"] * 100 + [chr(0x5000 + n) for n in range(500)] * 2
    assert {token.decode() for token in grown(parent, texts, add=3).tokens} == {"日", "本", "日本"}


def test_digits_that_stood_alone_still_do(tmp_path):
    alone = saved(pieces_model("bpe", [*"12 "], [-1, -2, -3]), tmp_path / "alone")
    joined = saved(pieces_model("bpe", ["21", *"12 "], [0, -1, -2, -3]), tmp_path / "joined")
    assert grown(alone, ["11"] * 9).tokens == ()
    assert grown(joined, ["11"] * 9).tokens == (b"11",)


def test_a_huge_word_and_huge_counts_are_learned_from(tmp_path):
    parent = saved(bare("o200k"), tmp_path)
    assert max(map(len, grown(parent, ["ab" * 200_000]).tokens)) == 128
    child = grow_child(parent, {"s": WordCounts.of_dict({b"ab": 2**31 - 1, b"cd": 2**32})}, GrowthOptions())
    assert child.tokens == (b"cd", b"ab")


@pytest.mark.parametrize("split", WITH_MARKS)
def test_marks_join_their_letters_only_for_text_that_needs_it(tmp_path, split):
    parent, texts = saved(merge_model(split), tmp_path / "parent"), language()
    joined, cut = (grown(parent, texts, add=500, join_marks=choice) for choice in (None, False))
    assert (joined.model.split, cut.model.split) == (WITH_MARKS[split], split)
    assert grown(parent, [*language(GREEK), texts[0]]).model.split == split
    for name, child in (("joined", joined), ("cut", cut)):
        child.save(parent, tmp_path / name)
        check_agreement(tmp_path / name, texts[:20])
        assert Parent.read(tmp_path / name, "").words() == parent.words()
    change = measure_change(Engine(cut.model), Engine(joined.model), Ragged.of_strings(texts))
    assert change.after > 1.5 * change.before
    unmarked = Ragged.of_strings(text.replace("\u0301", "") for text in random_texts())
    assert measure_change(Engine(parent.model), Engine(joined.model), unmarked).changed_share == 0


def test_the_ceiling_holds_and_is_passed_on(tmp_path):
    parent = saved(bare(), tmp_path / "parent")
    child = grown(parent, language(), max_vocab_size=300, special_tokens=["<|a|>", "<|b|>"])
    assert (child.model.vocab_size, child.added) == (300, {"new": 32})
    child.save(parent, tmp_path / "child")
    full = Parent.read(tmp_path / "child", "")
    assert full.model.settings.neuro == {"vocab_size": 300, "sources_contributed": {"new": 32}}
    with pytest.raises(InputError, match=r"no room.*300.*--max-vocab-size"):
        full.check(GrowthOptions())
    full.check(GrowthOptions(max_vocab_size=301))


def test_a_neuro_files_record_is_carried_on(tmp_path):
    record = {"vocab_size": 400, "sources_contributed": {"wiki": 0}, "total_tokens_processed": 7}
    parent = saved(replace(bare(), settings=replace(bare().settings, neuro=record)), tmp_path / "parent")
    with pytest.raises(InputError, match=r"wiki.*--again"):
        parent.refuse_returning(["other", "wiki"])
    grown(parent, language()).save(parent, tmp_path / "child")
    carried = Parent.read(tmp_path / "child", "").model.settings.neuro
    assert carried == {**record, "sources_contributed": {"new": 134, "wiki": 0}}


@pytest.mark.parametrize("names", [["<|eos|>"], ["<|x|>", "<|x|>"], ["aa"], ["x"], ["two words"]])
def test_unusable_special_tokens_are_refused(tmp_path, names):
    parent = saved(bare(pairs=[(FIRST_BYTE_ID + ord("a"),) * 2]), tmp_path)
    with pytest.raises(InputError, match=r"two ids|cannot be"):
        parent.check(GrowthOptions(special_tokens=names))


@pytest.mark.parametrize("name", ["unigram", "bpe", "byte-bpe"])
def test_weights_keep_a_large_source_from_taking_everything(tmp_path, name):
    parent = saved(MODELS[name](), tmp_path)
    sources = {"large": language(documents=2000), "small": language(GREEK, documents=15)}
    assert grown(parent, sources, add=200).added["small"] < 20
    even = grown(parent, sources, add=200, weights={"large": 1})
    assert 70 < even.added["small"] < 130
    assert sum(even.added.values()) == 200
    assert grown(parent, sources, add=200, weights={"large": 5}).added["small"] < even.added["small"]
    assert grown(parent, dict(reversed(sources.items())), add=200, weights={"large": 1}) == even


def test_a_weight_lifts_nothing_past_the_minimum(tmp_path):
    sources = {"large": ["ab"] * 1000, "small": ["cd", "ef", "ef"]}
    assert set(grown(saved(bare(), tmp_path), sources, weights={"small": 9}).tokens) == {b"ab", b"ef"}


@pytest.mark.parametrize("seed", range(5))
def test_credit_goes_where_a_token_occurs_most(seed):
    rng = random.Random(seed)
    tokens = list(dict.fromkeys(bytes(rng.choices(b"abc", k=rng.randint(1, 4))) for _ in range(30)))
    sources = {name: {bytes(rng.choices(b"abc", k=6)): rng.randint(1, 9) for _ in range(20)} for name in "xyz"}

    def occurrences(token, name):
        return sum(count * word.startswith(token, at) for word, count in sources[name].items() for at in range(6))

    expected = Counter(max("xyz", key=lambda name: occurrences(token, name)) for token in tokens)
    assert Counter(credit(tokens, {name: WordCounts.of_dict(words) for name, words in sources.items()})) == expected


@pytest.mark.parametrize("model", [*(merge_model(split) for split in (None, *PATTERNS)), piece_model("bpe")])
def test_a_word_that_is_cut_again_stays_whole(model):
    """Or an honest contribution would be refused."""
    rng = random.Random(0)
    parts = [*"aAsStT'' \t\r\n/1٣²!.\u0301\u200d\u00a0\u3000中ǅʰ", "'ll", "<think>", "c.c", "  "]
    texts = Ragged.of_strings("".join(rng.choices(parts, k=12)) for _ in range(5000))
    for split_digits in (False, True):
        rules = ParentWords.of(model, split_digits)
        words = rules.count(texts).words
        assert rules.cut(words).strings() == words.strings()


def test_a_parent_that_merges_on_character_boundaries_passes_the_rule_on(tmp_path):
    parent = saved(bare("o200k"), tmp_path)
    assert not all(map(keeps_characters, grown(parent, language(), add=60).tokens))
    (tmp_path / "training_manifest.json").write_text('{"whole_characters": true}')
    assert [*map(keeps_characters, grown(parent, language(), add=60).tokens)] == [True] * 60
