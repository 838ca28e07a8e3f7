"""Trained models, as the stock libraries see them."""

import os
import random
import subprocess
import sys
from functools import cache

import psutil
import pytest
import tokenizers
from pydantic import ValidationError

from tests.fixtures.corpora import code, prose
from tests.growth.texts import language
from tests.training.test_bpe import keeps_characters
from tokenmill import InputError, load_tokenizer, progress
from tokenmill.arrays.ragged import Ragged
from tokenmill.io.hashing import fingerprint
from tokenmill.tokenizer.agreement import check_agreement
from tokenmill.tokenizer.formats.save import read_folder, save_tokenizer
from tokenmill.tokenizer.model import Kind
from tokenmill.training.library import train_with_library
from tokenmill.training.native import train_native
from tokenmill.training.options import TrainOptions
from tokenmill.training.rules import WordRules

NATIVE = [("native", "unigram"), ("native", "bpe"), ("native", "byte-bpe")]
LIBRARY = [("sentencepiece", "unigram"), ("sentencepiece", "bpe")]
PIECES = [*NATIVE[:2], *LIBRARY]


@cache
def texts():
    return [*prose(150), *code(20), *(f"in {year} <think>ACME paid {year * 7}</think>" for year in range(1900, 2000))]


def train(kind, passages=None, size=900, **settings):
    options = TrainOptions(trainer=kind[0], model_type=kind[1], **settings)
    passages = Ragged.of_strings(texts() if passages is None else passages)
    if options.trainer == "sentencepiece":
        return train_with_library([passages], options, size)[0]
    return train_native(WordRules.of(options).count(passages), options, size)[0]


def checked(model, folder):
    save_tokenizer(model, folder, model_max_length=99)
    check_agreement(folder, prose()[150:190])
    return load_tokenizer(folder)


def ordinary_tokens(model):
    """Return each ordinary token that is text, by id."""
    if model.model_type == "byte-bpe":
        tokens = [token.decode(errors="replace") for token in model.tokens]
    else:
        tokens = [piece.replace("▁", " ") for piece in model.pieces]
    return {n: token for n, token in enumerate(tokens) if model.kinds[n] == Kind.NORMAL and "\ufffd" not in token}


@pytest.mark.parametrize("kind", NATIVE + LIBRARY)
def test_a_model_is_full_lossless_and_has_no_unreachable_token(kind, tmp_path):
    model = train(kind)
    tokenizer = checked(model, tmp_path)
    assert (tokenizer.vocab_size, model.lossless) == (900, True)
    held_out = "\n".join(prose()[150:])
    assert len(held_out) / len(tokenizer.encode(held_out)) > 2
    library = tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    for number in ordinary_tokens(model):
        assert [token.id for token in library.model.tokenize(library.id_to_token(number))] == [number]


@pytest.mark.parametrize("kind", NATIVE + LIBRARY)
def test_extra_tokens_and_single_digits(kind, tmp_path):
    extras = {"special_tokens": ["ACME", "<|tool|>"], "user_symbols": ["paid", "q", "the end"], "reserved_tokens": 3}
    model = train(kind, split_digits=True, **extras)
    tokenizer = checked(model, tmp_path)
    assert tokenizer.vocab_size == 900
    assert tokenizer.token_id("<|reserved_2|>") == 899
    assert tokenizer.token_id("ACME") not in tokenizer.encode("ACME")
    assert tokenizer.token_id("paid") in tokenizer.encode("unpaids")
    assert [tokenizer.decode([n]) for n in tokenizer.encode("in 1984")][-4:] == list("1984")
    assert not [token for token in ordinary_tokens(model).values() if "think" in token and "<" not in token]


@pytest.mark.parametrize(
    ("pattern", "digits", "stored"),
    [("code-safe", False, "code-safe"), ("llama3", True, "qwen2"), ("gpt2", False, "gpt2")],
)
def test_a_named_pattern_is_learned_within_and_stored(pattern, digits, stored, tmp_path):
    model = train(NATIVE[2], split_pattern=pattern, split_digits=digits)
    checked(model, tmp_path)
    assert read_folder(tmp_path).split == stored
    assert (b":\n" in model.tokens or b"):\n" in model.tokens) == (pattern == "llama3")


def test_byte_merges_keep_to_character_boundaries_when_asked(tmp_path):
    free, kept = (train(NATIVE[2], language(), size=400, whole_characters=flag) for flag in (False, True))
    assert checked(kept, tmp_path).vocab_size == 400
    assert all(map(keeps_characters, kept.tokens[266:])) and not all(map(keeps_characters, free.tokens[266:]))


def test_naming_the_default_pattern_changes_no_setting():
    named, default = (TrainOptions(model_type="byte-bpe", split_pattern=name).resolved() for name in ("o200k", None))
    assert named == default


@pytest.mark.parametrize("kind", PIECES)
def test_without_fidelity_or_byte_fallback(kind, tmp_path):
    model = train(kind, code_fidelity_mode=False, byte_fallback=False)
    tokenizer = checked(model, tmp_path)
    assert (tokenizer.vocab_size, model.lossless) == (900, False)
    assert tokenizer.decode(tokenizer.encode(" the\n\nﬁrst   one ")) == "the first one"
    assert tokenizer.encode("🪼") == [tokenizer.unk_id]


@pytest.mark.parametrize("kind", PIECES)
def test_coverage_decides_which_characters_are_pieces(kind):
    passages = [*prose(30), "жук"]
    assert "ж" in train(kind, passages, character_coverage=1).pieces
    assert "ж" not in train(kind, passages, character_coverage=0.99).pieces


def test_pieces_span_words_only_when_asked():
    def spanning(model):
        return [piece for piece in model.pieces if "▁" in piece.strip("▁")]

    assert not spanning(train(NATIVE[0])) and not spanning(train(LIBRARY[1]))
    assert spanning(train(LIBRARY[1], split_by_whitespace=False))


@pytest.mark.parametrize("kind", NATIVE + LIBRARY)
@pytest.mark.parametrize("passage", ["hello", "<think>", "\0"])
def test_a_tiny_sample_gives_a_smaller_vocabulary(kind, passage, tmp_path):
    assert checked(train(kind, [passage], size=64_000), tmp_path).vocab_size < 300


@pytest.mark.parametrize("kind", [*NATIVE, LIBRARY[1]])
def test_long_lines_are_learned_from(kind, tmp_path):
    letters = "".join(random.Random(0).choices(["xyzzy", "plugh", "qwfp"], k=90_000))
    tokenizer = checked(train(kind, [*prose(20), "καλημέρα κόσμε ▅ " * 700, letters], size=1500), tmp_path)
    assert len(tokenizer.encode(" κόσμε")) == 1
    assert len(tokenizer.encode(letters)) < len(letters) / 8


@pytest.mark.parametrize("kind", NATIVE)
def test_the_order_of_passages_does_not_matter(kind):
    assert train(kind) == train(kind, texts()[::-1])


@pytest.mark.parametrize("kind", LIBRARY)
def test_the_library_repeats_itself(kind):
    assert train(kind) == train(kind)


@pytest.mark.slow
def test_another_processor_gives_the_same_scores(tmp_path):
    """Kernels compiled for a processor with no vector or fused instructions, and NumPy with its own switched off."""
    script = "from tests.training.test_models import *; m = train(NATIVE[0]); print(fingerprint([m.pieces, m.scores]))"
    plain = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "", "NPY_DISABLE_CPU_FEATURES": "AVX2 FMA3 X86_V3"}
    output = subprocess.run([sys.executable, "-c", script], env=os.environ | plain, capture_output=True, text=True)
    model = train(NATIVE[0])
    assert output.stdout.strip() == fingerprint([model.pieces, model.scores]), output.stderr


def test_too_many_characters_for_the_vocabulary():
    passages, options = ["".join(map(chr, range(0x4E00, 0x4F00)))], TrainOptions()
    model, warnings = train_native(WordRules.of(options).count(Ragged.of_strings(passages)), options, 300)
    assert model.vocab_size == 300
    assert "room for only 36 of the 257 characters" in warnings[0]
    with pytest.raises(InputError, match="Raise --vocab-size"):
        train(LIBRARY[1], passages, size=300)


@pytest.mark.parametrize("kind", [NATIVE[0], LIBRARY[0]])
def test_training_stops_when_its_run_does(kind):
    with progress.cancellable() as stop, pytest.raises(progress.CancelledError):
        stop.set()
        train(kind)
    assert not [child for child in psutil.Process().children() if "library_child" in "".join(child.cmdline())]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"vocab_size": "1000,0"}, "between 1 and"),
        ({"vocab_size": 264}, "need 265 ids"),
        ({"vocab_size": 300, "reserved_tokens": 40, "model_type": "byte-bpe"}, "need 306 ids"),
        ({"model_type": "byte-bpe", "trainer": "sentencepiece"}, "--trainer native"),
        ({"model_type": "byte-bpe", "code_fidelity_mode": False}, "--no-code-fidelity-mode"),
        ({"join_only_words": True}, "needs --no-split-by-whitespace"),
        ({"join_only_words": True, "split_by_whitespace": False, "trainer": "sentencepiece"}, "--trainer native"),
        ({"model_type": "byte-bpe", "split_pattern": "gpt2", "split_by_whitespace": False}, "o200k or code-safe"),
        ({"split_pattern": "o200k"}, "add --model-type byte-bpe"),
        ({"model_type": "byte-bpe", "split_pattern": "cl100k", "split_digits": True}, "qwen2"),
        ({"user_symbols": ["<|eos|>"]}, "two ids"),
    ],
)
def test_impossible_settings_are_refused_before_any_work(settings, message):
    with pytest.raises((InputError, ValidationError), match=message):
        TrainOptions(**settings).resolved()


def test_the_environment_sets_the_context_length_once(monkeypatch):
    monkeypatch.setenv("TOKENIZER_MODEL_MAX_LENGTH", "4096")
    options = TrainOptions().resolved()
    monkeypatch.setenv("TOKENIZER_MODEL_MAX_LENGTH", "long")
    assert options.resolved().model_max_length == 4096
    with pytest.raises(InputError, match="TOKENIZER_MODEL_MAX_LENGTH"):
        TrainOptions().resolved()
