"""The kernels against plain Python."""

import random
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import sentencepiece

from tests.tokenizer.models import KNOWN, MODELS, merge_model, piece_model, random_texts
from tokenmill.arrays.ragged import Ragged
from tokenmill.tokenizer.agreement import encode_texts
from tokenmill.tokenizer.encode import cache, cutting
from tokenmill.tokenizer.encode.hf import normalized
from tokenmill.tokenizer.encode.plain import merge_symbols, plain_encoder
from tokenmill.tokenizer.encode.two_stages import TwoStages
from tokenmill.tokenizer.engine import Engine
from tokenmill.tokenizer.formats.hf_pieces import describe_pieces
from tokenmill.tokenizer.formats.spm_file import spm_bytes
from tokenmill.tokenizer.layout import Extras, new_merge_model, new_piece_model
from tokenmill.tokenizer.model import Kind, Normalization
from tokenmill.tokenizer.text import split
from tokenmill.tokenizer.text.normalize import normalize_texts

KINDS = ["unigram", "bpe", "byte-bpe", "byte-bpe-unsplit"]


def known_texts(seed, lengths):
    rng = random.Random(seed)
    return ["".join(rng.choices(rng.choice([KNOWN, "ab", "a"]), k=length)) for length in lengths]


def plain_pieces(model):
    entries = enumerate(zip(model.pieces, model.scores, model.kinds, strict=True))
    return {piece.replace("▁", " "): (i, score) for i, (piece, score, kind) in entries if kind == Kind.NORMAL}


def plain_viterbi(pieces, text):
    best = {0: (0, [])}
    for end in range(1, len(text) + 1):
        starts = [start for start in range(max(0, end - 8), end) if text[start:end] in pieces]
        start = max(starts, key=lambda start: best[start][0] + pieces[text[start:end]][1])  # the first on ties
        piece, score = pieces[text[start:end]]
        best[end] = best[start][0] + score, [*best[start][1], piece]
    return best[len(text)][1]


@pytest.mark.parametrize("seed", range(3))
def test_unigram_takes_the_best_path(seed):
    model, texts = piece_model("unigram", seed, extras=Extras()), known_texts(seed, range(80))
    assert encode_texts(Engine(model), texts) == [plain_viterbi(plain_pieces(model), text) for text in texts]


@pytest.mark.parametrize("seed", range(3))
def test_piece_bpe_merges_the_best_score_first_and_the_leftmost_on_ties(seed):
    model, texts = piece_model("bpe", seed, extras=Extras()), known_texts(seed, [*range(40), 300, 301, 302])
    model = replace(model, scores=tuple(score // 5 for score in model.scores))
    pieces = plain_pieces(model)
    words = (merge_symbols(text, lambda a, b: a + b in pieces and (-pieces[a + b][1], a + b)) for text in texts)
    assert encode_texts(Engine(model), texts) == [[pieces[piece][0] for piece in word] for word in words]


@pytest.mark.parametrize("seed", range(3))
def test_byte_bpe_merges_in_order_even_when_that_is_not_the_order_of_making(seed):
    model, texts = merge_model(None, seed, extras=Extras()), known_texts(seed, [*range(40), *range(252, 260)])
    model = replace(model, merges=tuple(random.Random(seed).sample(model.merges, len(model.merges))))
    assert encode_texts(Engine(model), texts) == plain_encoder(model)(texts)


@pytest.mark.parametrize("name", KINDS)
def test_a_tiny_cache_tiny_blocks_and_threads_change_nothing(name, monkeypatch):
    monkeypatch.setattr(cache, "MAX_WORDS", 128)
    monkeypatch.setattr(split, "BLOCK_WORDS", 200)
    monkeypatch.setattr(cutting, "BLOCK_WORDS", 200)
    engine, batches = Engine(MODELS[name]()), [random_texts(seed % 3, 200) for seed in range(6)]
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda texts: encode_texts(engine, texts), batches)) == [
            engine.reference_encode(texts) for texts in batches
        ]


def test_words_that_differ_in_one_byte_or_only_in_length_are_told_apart():
    texts = [filler * size for filler in ("\0", "a") for size in range(1, 131)]
    texts += ["a" * at + "b" + "a" * (size - at) for size in (7, 11, 12, 16, 119, 120) for at in range(size + 1)]
    engine = Engine(merge_model())
    assert encode_texts(engine, texts * 2) == engine.reference_encode(texts * 2)


@pytest.mark.parametrize("name", KINDS)
def test_a_word_of_400_000_letters(name):
    engine, texts = Engine(MODELS[name]()), ["".join(random.Random(0).choices("abé", k=400_000)), "a" * 400_000]
    ids = engine.encode(Ragged.of_strings(texts))
    assert engine.decode(ids).strings() == texts
    assert ids[0].tolist() == engine.reference_encode(texts[:1])[0]


def test_ids_past_65_535_are_exact():
    model = new_merge_model([(a, b) for a in range(10, 266) for b in range(10, 266)], split=None, extras=Extras())
    engine, pairs = Engine(model), Ragged.of_bytes([model.tokens[i] for i in (65_535, 65_536, 65_801)])
    ids = engine.encode(pairs)
    assert (ids.data.tolist(), ids.data.dtype) == ([65_535, 65_536, 65_801], np.uint32)
    assert engine.decode(ids).data.tobytes() == pairs.data.tobytes()


@pytest.mark.parametrize("name", KINDS)
def test_any_bytes_come_back_and_no_texts_give_no_ids(name):
    rng, engine = random.Random(0), Engine(MODELS[name]())
    texts = Ragged.of_bytes([rng.randbytes(size % 40) for size in range(400)])
    decoded = engine.decode(engine.encode(texts))
    assert (decoded.data.tobytes(), list(decoded.offsets)) == (texts.data.tobytes(), list(texts.offsets))
    assert encode_texts(engine, []) == []
    assert encode_texts(engine, ["", ""]) == [[], []]


def test_decoding_joins_each_tokens_bytes():
    engine = Engine(new_merge_model([(107, 107), *((i, i) for i in range(266, 272))], split=None, extras=Extras()))
    rows = [random.Random(size).choices(range(200, engine.vocab_size), k=size) for size in range(50)]
    decoded = engine.decode(Ragged.of_rows(rows, np.uint16))
    assert [row.tobytes() for row in decoded] == [b"".join(map(engine.token_bytes, row)) for row in rows]


def test_lossy_normalisation_is_nfkc_with_collapsed_spaces_and_equal_in_all_three():
    model = piece_model("unigram", lossless=False, extras=Extras())
    plain = [" ﬁne\r\n\tx²  ｗ ", "cafe\u0301 ｶﾞ", "Vie\u0323\u0302t \u1112\u1161\u11ab", "\ufdfa" * 9, "  "]
    normal = normalize_texts(Ragged.of_strings(plain), model.normalization).strings()
    assert normal == [" ".join(unicodedata.normalize("NFKC", text).split()) for text in plain]
    rng, parts = (
        random.Random(0),
        "ae ê>\u0338α\u0301\u0323\u0302\u0345\u0651\u064e\u1100\u1161\u11a8가ㅏｶﾞ\x01\n¨▁\u0f73",
    )
    texts = ["".join(rng.choices(parts, k=6)) for _ in range(3000)]
    texts += [
        "".join(map(chr, range(start, start + 128))) for start in [*range(0, 0xD800, 128), *range(0xF900, 0x20000, 128)]
    ]
    ours = [text.replace(" ", "▁") for text in normalize_texts(Ragged.of_strings(texts), model.normalization).strings()]
    assert ours == sentencepiece.SentencePieceProcessor(model_proto=spm_bytes(model)).normalize(texts)
    assert ours == normalized(describe_pieces(model)["normalizer"], texts)


@pytest.mark.parametrize("kind", ["unigram", "bpe"])
def test_a_dummy_prefix_is_added_and_taken_away(kind):
    engine = Engine(replace(piece_model(kind), normalization=Normalization(add_dummy_prefix=True)))
    texts = random_texts(4, 200)
    assert engine.encoder == "numba"
    assert encode_texts(engine, texts) == engine.reference_encode(texts)
    assert engine.decode(engine.encode(Ragged.of_strings(texts))).strings() == texts


def with_late_phrases(model_type, seed):
    """Random merges, of which those that span words rank last, and that give each token from its own text."""
    rng, tokens, pairs = random.Random(seed), dict.fromkeys("ab \n.1"), []
    for allowed, count in ((lambda token: " " not in token.lstrip(" \n"), 40), (lambda token: True, 70)):
        while len(pairs) < count:
            text = "".join(rng.choices("aab  \n.1", k=rng.randint(2, 7)))
            parts = merge_symbols(text, lambda a, b: (a, b) in pairs and (pairs.index((a, b)), a + b))
            if len(parts) == 2 and allowed(text):
                pairs.append(tuple(parts))
                tokens[text] = None
    if model_type == "byte-bpe":
        ids = {token: 10 + ord(token) if len(token) == 1 else 260 + number for number, token in enumerate(tokens)}
        return new_merge_model([(ids[left], ids[right]) for left, right in pairs], split="lines", extras=Extras())
    scores = range(0, -len(tokens), -1)
    return new_piece_model(
        "bpe", list(tokens), scores, byte_fallback=True, normalization=Normalization(), extras=Extras()
    )


@pytest.mark.parametrize("model_type", ["bpe", "byte-bpe"])
@pytest.mark.parametrize("seed", range(3))
def test_late_merges_in_a_stage_of_their_own_change_no_id(model_type, seed):
    engine, rng = Engine(with_late_phrases(model_type, seed)), random.Random(seed)
    phrases = [engine.token_bytes(token_id).decode() for token_id in range(engine.vocab_size - 30, engine.vocab_size)]
    texts = [*random_texts(seed), *("".join(rng.choices(phrases, k=count)) for count in range(99))]
    texts += [phrase * 400 for phrase in phrases]
    assert encode_texts(engine, texts) == engine.reference_encode(texts)
    assert isinstance(engine._fast._words, TwoStages)


def test_a_late_merge_that_leads_to_an_early_one_keeps_to_one_stage():
    pieces = ["abc", "xx", "yy", "zz", "x y", "ab", *"abcxyz "]
    scores = range(0, -len(pieces), -1)
    model = new_piece_model("bpe", pieces, scores, byte_fallback=True, normalization=Normalization(), extras=Extras())
    assert encode_texts(Engine(model), ["abc"]) == [[model.pieces.index("abc")]]
