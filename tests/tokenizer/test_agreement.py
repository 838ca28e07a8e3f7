import json
from dataclasses import replace

import pytest
import sentencepiece

from tests.tokenizer.models import MODELS, merge_model, piece_model, random_texts
from tokenmill.api import load_tokenizer
from tokenmill.errors import CheckError, InputError
from tokenmill.io.hashing import hash_folder
from tokenmill.tokenizer.agreement import AWKWARD, check_agreement
from tokenmill.tokenizer.engine import open_engine
from tokenmill.tokenizer.formats.save import read_folder, save_tokenizer
from tokenmill.tokenizer.layout import Extras

KINDS = ["unigram", "bpe", "byte-bpe"]


@pytest.mark.parametrize("name", MODELS)
def test_the_stock_libraries_give_our_ids(name, tmp_path):
    save_tokenizer(MODELS[name](), tmp_path)
    result = check_agreement(tmp_path, random_texts())
    assert open_engine(tmp_path).encoder == "numba"
    assert result.libraries == (["tokenizers"] if "byte" in name else ["sentencepiece", "tokenizers"])
    assert result.hf_differs is None


@pytest.mark.parametrize("name", KINDS)
def test_auto_tokenizer_gives_our_ids_and_knows_the_chat_tokens(name, tmp_path):
    from transformers import AutoTokenizer

    save_tokenizer(MODELS[name](1), tmp_path, model_max_length=512)
    ours, auto = load_tokenizer(tmp_path), AutoTokenizer.from_pretrained(tmp_path)
    # Long enough for sentencepiece's float32 sums to be reset, with a user symbol before them.
    long = "<think>" + "".join(random_texts(2, 7000)).replace("▁", "")
    assert len(ours.encode(long)) > 100_000
    for text in (long, *(text for text in AWKWARD if "▁" not in text)):
        ids = ours.encode(text)
        assert auto(text, split_special_tokens=True, verbose=False)["input_ids"] == ids
        assert auto.decode(ids) == text
    if name != "byte-bpe":
        assert sentencepiece.SentencePieceProcessor(str(tmp_path / "spm.model")).encode(long) == ours.encode(long)
    assert (len(auto), auto.model_max_length) == (ours.vocab_size, 512)
    assert (auto.bos_token_id, auto.eos_token_id, auto.pad_token_id) == (ours.bos_id, ours.eos_id, 0)
    assert auto("<|im_start|><think></think><|im_end|>")["input_ids"] == [4, 6, 7, 5]
    assert auto.decode([4, 6, 7, 5], skip_special_tokens=True) == "<think></think>"
    assert "<|im_start|>" in auto.chat_template
    assert json.loads((tmp_path / "generation_config.json").read_text())["eos_token_id"] == [ours.eos_id, 5]


def test_a_file_that_drifted_is_caught(tmp_path):
    save_tokenizer(piece_model("bpe"), tmp_path)
    file = json.loads((tmp_path / "tokenizer.json").read_text())
    file["model"]["merges"].reverse()
    (tmp_path / "tokenizer.json").write_text(json.dumps(file))
    with pytest.raises(CheckError, match="tokenmill and tokenizers give different ids"):
        check_agreement(tmp_path, random_texts())


@pytest.mark.parametrize("name", ["unigram", "bpe-lossy-unk", "byte-bpe", "byte-bpe-unsplit"])
def test_a_model_is_read_back_whole_and_saved_to_the_same_bytes(name, tmp_path):
    model = MODELS[name]()
    save_tokenizer(model, tmp_path / "a", model_max_length=77)
    again = read_folder(tmp_path / "a")
    save_tokenizer(again, tmp_path / "b")
    assert hash_folder(tmp_path / "a") == hash_folder(tmp_path / "b")
    assert replace(again, settings=model.settings, **({} if "byte" in name else {"specs": b""})) == model


def test_the_fixed_ids_come_first_and_the_extras_last():
    pieces, merges = piece_model("unigram"), merge_model()
    chat = ("<|im_start|>", "<|im_end|>", "<think>", "</think>")
    extras = ("<|tool|>", "<|reserved_0|>", "<|reserved_1|>")
    assert pieces.pieces[:9] == ("<|pad|>", "<|unk|>", "<s>", "<|eos|>", *chat, "<0x00>")
    assert (pieces.pieces[263], pieces.pieces[-3:]) == ("<0xFF>", extras)
    assert merges.tokens[:8] == tuple(map(str.encode, ("<|pad|>", "<|bos|>", "<|eos|>", "<|unk|>", *chat)))
    assert (merges.tokens[10], merges.tokens[265], merges.merges[0][2]) == (b"\0", b"\xff", 266)
    assert merges.tokens[-3:] == tuple(map(str.encode, extras))


@pytest.mark.parametrize("kind", KINDS)
def test_user_symbols_are_whole_wherever_they_stand(kind, tmp_path):
    extras = Extras(user_symbols=["Z", "ab.ab", "ab.ab.ab", "\t", "|", "<x y>"])
    save_tokenizer(merge_model(extras=extras) if kind == "byte-bpe" else piece_model(kind, extras=extras), tmp_path)
    check_agreement(tmp_path, ["ab.ab.ab.ab.ab|<|eos|>", *random_texts(3, 100)])
    tok = load_tokenizer(tmp_path)
    for symbol in extras.whole_symbols:
        assert tok.token_id(symbol) in tok.encode(f"aa{symbol}bb")
        assert tok.decode(tok.encode(symbol), skip_special_tokens=True) == symbol


@pytest.mark.parametrize(
    ("extras", "lossless", "message"),
    [
        ({"special_tokens": ["§"]}, True, "two or more characters"),
        ({"user_symbols": [""]}, True, "cannot be a token"),
        ({"user_symbols": ["<|eos|>"]}, True, "two ids"),
        ({"user_symbols": ["<x>"], "special_tokens": ["<x>"]}, True, "two ids"),
        ({"user_symbols": ["ﬁn"]}, False, "would change"),
    ],
)
def test_tokens_that_cannot_work_are_refused(extras, lossless, message):
    with pytest.raises(InputError, match=message):
        piece_model("unigram", extras=Extras(**extras), lossless=lossless)


@pytest.mark.parametrize("file", ["spm.model", "tokenizer_config.json", "tokenmill.json"])
def test_a_damaged_folder_is_an_error_even_after_it_was_open(file, tmp_path):
    save_tokenizer(piece_model("unigram"), tmp_path)
    assert open_engine(tmp_path) is open_engine(tmp_path)
    (tmp_path / file).write_bytes((tmp_path / file).read_bytes()[:-9])
    with pytest.raises(InputError, match=file):
        load_tokenizer(tmp_path)
