import copy
import json
import subprocess
import sys

import numpy as np
import pytest
import sentencepiece
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.fixtures.commands import Cli
from tests.tokenizer.models import MODELS
from tokenmill import InputError, load_tokenizer
from tokenmill.tokenizer.agreement import AWKWARD
from tokenmill.tokenizer.formats.save import save_tokenizer


@pytest.fixture(scope="module", params=["unigram", "bpe", "byte-bpe"])
def tok(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tokenizer")
    save_tokenizer(MODELS[request.param](), folder)
    return load_tokenizer(folder)


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(st.lists(st.text() | st.sampled_from(AWKWARD), max_size=4).map("".join))
def test_every_string_comes_back_and_gives_no_control_id(tok, text):
    ids = tok.encode(text)
    assert tok.decode(ids) == text
    assert min(ids, default=6) >= 6


def test_stock_sentencepiece_decodes_our_ids_for_u2581(tmp_path):
    save_tokenizer(MODELS["unigram"](), tmp_path)
    ids = load_tokenizer(tmp_path / "spm.model").encode("a▁ b")
    assert sentencepiece.SentencePieceProcessor(str(tmp_path / "spm.model")).decode(ids) == "a▁ b"


def test_framing_truncation_and_padding(tok):
    ids = tok.encode("ZZZZZ")
    assert tok.encode("ZZZZZ", bos=True, eos=True) == [tok.bos_id, *ids, tok.eos_id]
    assert tok.encode("ZZZZZ", bos=True, eos=True, max_length=4) == [tok.bos_id, *ids[:2], tok.eos_id]
    assert tok.encode("Z", max_length=3, padding=True) == [ids[0], tok.pad_id, tok.pad_id]
    assert tok.encode_batch(["Z", "ZZ"]) == {"input_ids": [[ids[0], 0], ids[:2]], "attention_mask": [[1, 0], [1, 1]]}
    assert tok.encode_batch(["", "ZZZZZ"], max_length=3, eos=True)["attention_mask"] == [[1, 0, 0], [1, 1, 1]]
    assert tok.encode_batch([]) == {"input_ids": [], "attention_mask": []}


def test_special_tokens_decode_to_their_names_or_to_nothing(tok):
    ids = np.array([4, *tok.encode("<think>a</think>"), tok.token_id("<|tool|>"), tok.eos_id], np.uint16)
    assert tok.decode(ids) == "<|im_start|><think>a</think><|tool|><|eos|>"
    assert tok.decode(ids, skip_special_tokens=True) == "<think>a</think>"
    assert tok.token_id("no such token") is None


def test_broken_text_is_mended_with_u_fffd(tok):
    assert tok.decode(tok.encode("a\ud800b")) == "a\ufffdb"
    assert tok.decode(tok.encode("🙂")[:2]) == "\ufffd"


@pytest.mark.parametrize(
    "misuse",
    [
        lambda tok: tok.decode([-1]),
        lambda tok: tok.decode([tok.vocab_size]),
        lambda tok: tok.decode([2**32 + 20]),
        lambda tok: tok.decode([2**70]),
        lambda tok: tok.decode([1.5]),
        lambda tok: tok.decode([[1]]),
        lambda tok: tok.encode(b"a"),
        lambda tok: tok.encode("a", bos=True, eos=True, max_length=1),
        lambda tok: tok.encode_batch("a"),
    ],
)
def test_misuse_is_an_input_error(tok, misuse):
    with pytest.raises(InputError):
        misuse(tok)


def test_a_copy_reopens_the_folder_as_a_worker_process_would(tok):
    assert copy.deepcopy(tok).encode("ab c") == tok.encode("ab c")


def test_the_commands_pass_text_through_unchanged(tok, tmp_path):
    cli, text = Cli(tmp_path), "\ufeff a\r\n\x1b[0m▁\0[bold]\n"
    ids = cli("encode", tok.path, "--eos", stdin=text)
    assert ids == tok.encode(text, eos=True)
    assert cli.run("decode", tok.path, "--skip-special-tokens", stdin=json.dumps(ids)).stdout == text
    assert cli("decode", tok.path, stdin=json.dumps(ids)) == text + "<|eos|>"
    for command, stdin in [("encode", b"\xff"), *(("decode", bad) for bad in ("", "1 2", "[true]", "[999999]", "{}"))]:
        outcome = cli.run(command, tok.path, stdin=stdin)
        assert (outcome.status, outcome.stdout) == (2, "")
        assert outcome.stderr.startswith("Error: ")


def test_encode_imports_neither_prefect_nor_torch(tmp_path):
    save_tokenizer(MODELS["byte-bpe"](), tmp_path)
    script = "import sys; from tokenmill.cli.app import run; run(sys.argv[1:]); print(*sys.modules)"
    command = [sys.executable, "-c", script, "encode", str(tmp_path)]
    ids, modules = subprocess.run(command, input="Z", capture_output=True, text=True, check=True).stdout.splitlines()
    assert json.loads(ids) == [10 + ord("Z")]
    assert {"prefect", "torch", "transformers"}.isdisjoint(modules.split())
