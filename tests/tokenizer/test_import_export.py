import base64
import io
import json
import shutil

import pytest
import sentencepiece
import tiktoken
import tiktoken.load
import tokenizers

from tests.tokenizer.families import family_texts, vocabulary
from tests.tokenizer.models import MODELS, merge_model, random_texts
from tokenmill import InputError, load_tokenizer
from tokenmill.io.hashing import hash_folder, sha256_file
from tokenmill.tokenizer.agreement import AWKWARD
from tokenmill.tokenizer.formats.export import export_tokenizer
from tokenmill.tokenizer.formats.hub import download, is_hub_id
from tokenmill.tokenizer.formats.importing import import_tokenizer
from tokenmill.tokenizer.formats.save import read_folder, save_tokenizer
from tokenmill.tokenizer.options import ImportOptions
from tokenmill.tokenizer.text.patterns import PATTERNS

TEXTS = [text for text in (*AWKWARD, *random_texts(5, 100)) if "▁" not in text]
PLAIN = [text for text in TEXTS if "<" not in text]


def bring(path, tmp_path, **options):
    details = import_tokenizer(path, tmp_path / "imported", ImportOptions(**options))
    return load_tokenizer(tmp_path / "imported"), details


def from_hub(hub_id):
    try:
        return download(hub_id, None)
    except InputError:
        pytest.skip(f"{hub_id} cannot be downloaded")


@pytest.mark.parametrize(
    ("hub_id", "encoder", "lossless", "eos"),
    [
        ("openai-community/gpt2", "numba", True, 50256),
        ("HuggingFaceTB/SmolLM2-135M", "numba", False, 0),
        ("EleutherAI/pythia-70m", "numba", False, 0),
        ("google-t5/t5-small", "tokenizers", False, 1),
    ],
)
def test_published_tokenizers_keep_the_ids_of_auto_tokenizer(hub_id, encoder, lossless, eos, tmp_path):
    from transformers import AutoTokenizer

    tok, details = bring(from_hub(hub_id), tmp_path)
    auto = AutoTokenizer.from_pretrained(from_hub(hub_id))
    assert (details.encoder, details.lossless, tok.eos_id, tok.vocab_size) == (encoder, lossless, eos, len(auto))
    expected = auto(PLAIN, add_special_tokens=False)["input_ids"]
    assert tok.encode_batch(PLAIN, padding=False)["input_ids"] == expected
    assert eos not in tok.encode(f"a {auto.eos_token} b")
    assert tok.decode(tok.encode("Hello, world", eos=True)) == f"Hello, world{auto.eos_token}"
    if lossless:
        assert tok.pad_id == eos
        export_tokenizer(tmp_path / "imported", "tiktoken", tmp_path / "ranks")
        r50k_base = "306cd27f03c1a714eca7108e03d66b7dc042abe8c258b44c199a7ed9838dd930"
        assert sha256_file(tmp_path / "ranks" / "tokenizer.tiktoken") == r50k_base


@pytest.mark.parametrize(
    ("family", "settings"),
    [("Qwen2", {}), ("Qwen3_5", {}), ("Gemma", {}), ("Llama", {"legacy": True}), ("Llama", {"legacy": False})],
)
def test_what_a_class_of_transformers_builds_runs_on_our_encoder(family, settings, tmp_path):
    import transformers

    vocab, merges = vocabulary(by_character=not family.startswith("Qwen"))
    roles = {"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>", "pad_token": "</s>"}
    theirs = getattr(transformers, f"{family}Tokenizer")(vocab=vocab, merges=merges, **roles, **settings)
    theirs.add_tokens(["<a>", transformers.AddedToken("\n\n", normalized=False)])
    theirs.save_pretrained(tmp_path / "theirs")
    texts = [text for text in family_texts() if "s>" not in text]
    auto = transformers.AutoTokenizer.from_pretrained(tmp_path / "theirs")  # which has forgotten `legacy`
    for source, stock in (("theirs/tokenizer.json", theirs), ("theirs", auto)):
        tok, details = bring(tmp_path / source, tmp_path)
        assert details.encoder == "numba"
        assert tok.encode_batch(texts, padding=False)["input_ids"] == stock(texts, add_special_tokens=False).input_ids


@pytest.mark.parametrize(
    ("settings", "encoder", "lossless"),
    [
        ({"model_type": "unigram", "user_defined_symbols": ["ab"]}, "sentencepiece", False),
        ({"model_type": "bpe"}, "numba", False),
        (
            {
                "model_type": "bpe",
                "byte_fallback": True,
                "normalization_rule_name": "identity",
                "remove_extra_whitespaces": False,
            },
            "numba",
            True,
        ),
    ],
)
def test_a_stock_sentencepiece_model_keeps_its_ids(settings, encoder, lossless, tmp_path):
    file, common = io.BytesIO(), {"vocab_size": 450, "hard_vocab_limit": False, "minloglevel": 2, "num_threads": 1}
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(TEXTS), model_writer=file, **common, **settings)
    (tmp_path / "stock.bin").write_bytes(file.getvalue())
    stock = sentencepiece.SentencePieceProcessor(model_proto=file.getvalue())
    tok, details = bring(tmp_path / "stock.bin", tmp_path)
    assert (details.format, details.encoder, details.lossless) == ("sentencepiece", encoder, lossless)
    assert tok.encode_batch(TEXTS, padding=False)["input_ids"] == stock.encode(TEXTS)
    assert (tok.unk_id, tok.bos_id, tok.eos_id, tok.pad_id) == (0, 1, 2, 2)
    assert tok.decode([1, *tok.encode("ab c")]) == "<s>ab c"
    export_tokenizer(tmp_path / "imported", "sentencepiece", tmp_path / "out")
    assert sentencepiece.SentencePieceProcessor(str(tmp_path / "out" / "spm.model")).encode(TEXTS) == stock.encode(
        TEXTS
    )


@pytest.mark.parametrize("name", ["byte-bpe", "byte-bpe-digits", "byte-bpe-unsplit"])
def test_tiktoken_reads_the_export_and_we_read_it_back(name, tmp_path, monkeypatch):
    from tokenmill.tokenizer.layout import Extras, new_merge_model

    pairs = [(107, 107), (107, 108), (266, 266), (42, 267), (42, 42), (59, 59)]
    save_tokenizer(new_merge_model(pairs, split=MODELS[name]().split, extras=Extras(["c.c"])), tmp_path / "ours")
    export_tokenizer(tmp_path / "ours", "tiktoken", tmp_path)
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", "")
    beside = json.loads((tmp_path / "tokenizer.tiktoken.json").read_text())
    ranks = tiktoken.load.load_tiktoken_bpe(str(tmp_path / "tokenizer.tiktoken"))
    stock = tiktoken.Encoding(
        "", pat_str=beside["pat_str"], mergeable_ranks=ranks, special_tokens=beside["special_tokens"]
    )
    expected = [
        stock.encode(text, allowed_special={*beside["allowed_special"]}, disallowed_special=()) for text in TEXTS
    ]
    for tok in (load_tokenizer(tmp_path / "ours"), bring(tmp_path / "tokenizer.tiktoken", tmp_path)[0]):
        assert (tok.encode_batch(TEXTS, padding=False)["input_ids"], tok.eos_id) == (expected, 2)


@pytest.fixture
def rank_file(tmp_path):
    tokens = [*(bytes([byte]) for byte in range(256)), b"aa", b"ab", b"aab", b" b", b"cbc", b"aaaa"]
    path = tmp_path / "ranks.txt"
    path.write_bytes(b"".join(b"%s %d\r\n\n" % (base64.b64encode(token), rank) for rank, token in enumerate(tokens)))
    return path, {token: rank for rank, token in enumerate(tokens)}


@pytest.mark.parametrize(("pattern", "encoder"), [("cl100k", "numba"), (r"\S+|\s", "tokenizers")])
def test_a_bare_rank_file_needs_its_pattern(rank_file, pattern, encoder, tmp_path):
    path, ranks = rank_file
    with pytest.raises(InputError, match="--split-pattern"):
        bring(path, tmp_path)
    tok, details = bring(path, tmp_path, split_pattern=pattern, special_tokens="<|endoftext|>=270")
    stock = tiktoken.Encoding("", pat_str=PATTERNS.get(pattern, pattern), mergeable_ranks=ranks, special_tokens={})
    assert tok.encode_batch(TEXTS, padding=False)["input_ids"] == stock.encode_ordinary_batch(TEXTS)
    assert (tok.encode("cbc"), tok.eos_id, tok.vocab_size) == ([260], 270, 271)
    assert (details.encoder, details.lossless) == (encoder, True)


@pytest.mark.parametrize(
    ("line", "options", "message"),
    [
        (b"YWJj", {}, "line 525: not a token"),
        (b"YWJj 7", {}, "line 525: .* twice"),
        (b"", {"special_tokens": "<x>=7"}, "cannot have the id 7"),
        (b"", {"special_tokens": "<x>=900000000"}, "unused"),
        (b"", {"split_pattern": "cl200k"}, "no split pattern"),
        (b"", {"split_pattern": "(a"}, "regular expression"),
    ],
)
def test_an_unsound_rank_file_is_refused(rank_file, line, options, message, tmp_path):
    rank_file[0].write_bytes(rank_file[0].read_bytes() + line)
    with pytest.raises(InputError, match=message):
        bring(rank_file[0], tmp_path, **{"split_pattern": "gpt2", **options})


@pytest.mark.parametrize(
    ("name", "format", "reason"),
    [
        ("unigram", "tiktoken", "not a plain byte-level BPE"),
        ("bpe", "neuro", "not a plain byte-level BPE"),
        ("byte-bpe", "sentencepiece", "merges bytes"),
        ("byte-bpe", "tiktoken", "never make the token"),
    ],
)
def test_an_export_that_would_give_other_ids_is_refused(name, format, reason, tmp_path):
    save_tokenizer(MODELS[name](), tmp_path / "ours")
    with pytest.raises(InputError, match=reason):
        export_tokenizer(tmp_path / "ours", format, tmp_path / "out")


@pytest.mark.parametrize("name", ["unigram", "bpe-lossy", "byte-bpe"])
def test_an_hf_export_is_imported_as_the_same_bytes(name, tmp_path):
    save_tokenizer(MODELS[name](), tmp_path / "ours")
    assert export_tokenizer(tmp_path / "ours", "hf", tmp_path / "out").read_back_with == [
        "tokenizers",
        "transformers",
    ]
    bring(tmp_path / "out", tmp_path)
    assert hash_folder(tmp_path / "imported") == hash_folder(tmp_path / "ours")


@pytest.fixture
def hf(tmp_path):
    """A Hugging Face folder that is not ours, whose tokenizer adds a BOS itself and pads."""
    save_tokenizer(merge_model("gpt2"), folder := tmp_path / "hf")
    (folder / "tokenmill.json").unlink()
    library = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    library.post_processor = tokenizers.processors.TemplateProcessing("<|bos|> $A", special_tokens=[("<|bos|>", 1)])
    library.enable_padding(length=9)
    library.enable_truncation(9)
    library.save(str(folder / "tokenizer.json"))
    return folder


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize("normalizer", [None, {"type": "Lowercase"}])
def test_a_tokenizers_own_bos_padding_and_truncation_are_not_applied(hf, normalizer, tmp_path):
    edit(hf / "tokenizer.json", normalizer=normalizer)
    tok, details = bring(hf, tmp_path)
    letter = 10 + ord("z" if normalizer else "Z")
    assert (tok.encode("Z" * 12, bos=True, eos=True), tok.encode("Z")) == ([1, *[letter] * 12, 2], [letter])
    assert (details.lossless, details.encoder) == ((False, "tokenizers") if normalizer else (True, "numba"))
    assert tokenizers.Tokenizer.from_file(str(tmp_path / "imported" / "tokenizer.json")).encode("Z").ids == [1, letter]


def test_growth_keeps_an_imported_tokenizers_settings(hf, tmp_path):
    bring(hf, tmp_path)
    model = read_folder(tmp_path / "imported")
    save_tokenizer(model.with_merges([(100, 100)]), tmp_path / "grown")
    assert read_folder(tmp_path / "grown").settings == model.settings
    assert load_tokenizer(tmp_path / "grown").encode("ZZ") == [model.vocab_size]


def test_a_missing_eos_is_named_and_can_be_given(hf, tmp_path):
    edit(hf / "tokenizer_config.json", eos_token=None, pad_token=None)
    tok, details = bring(hf, tmp_path)
    assert "--eos-token" in details.warnings[0]
    with pytest.raises(InputError, match="no EOS token"):
        tok.encode("a", eos=True)
    assert bring(hf, tmp_path, eos_token="<|im_end|>")[0].pad_id == 5
    with pytest.raises(InputError, match="--eos-token '</s>' is not one of"):
        bring(hf, tmp_path, eos_token="</s>")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda hf: (hf / "tokenizer.json").unlink(), "no tokenizer here"),
        (lambda hf: shutil.rmtree(hf), "no such file or folder"),
        (lambda hf: (hf / "tokenizer.json").write_text('{"model": {"vo'), "not valid JSON"),
        (lambda hf: edit(hf / "tokenizer.json", model={"type": "BPE"}), "not a tokenizer"),
        (lambda hf: edit(hf / "tokenizer_config.json", eos_token="</s>"), "is not in tokenizer.json"),
        (
            lambda hf: edit(hf / "tokenizer_config.json", added_tokens_decoder={"3": {"content": "<|eos|>"}}),
            "gives it 2",
        ),
        (lambda hf: (hf / "vocab.json").write_text('{"a": 0}'), "gives it 107"),
        (lambda hf: edit(hf / "tokenizer_config.json", auto_map={"AutoTokenizer": ["own.Code", None]}), "own code"),
    ],
)
def test_missing_or_inconsistent_files_are_an_error(hf, damage, message, tmp_path):
    damage(hf)
    with pytest.raises(InputError, match=message):
        bring(hf, tmp_path)


def test_a_class_that_finds_none_of_its_files_is_not_taken_for_a_tokenizer(tmp_path):
    (tmp_path / "vocab.txt").write_text("\n".join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "##b"]))
    (tmp_path / "tokenizer_config.json").write_text('{"tokenizer_class": "BertTokenizer"}')
    assert load_tokenizer(tmp_path).encode("Ab a") == [5, 6, 5]
    (tmp_path / "tokenizer_config.json").write_text('{"tokenizer_class": "GPT2Tokenizer"}')
    with pytest.raises(InputError, match=r"of the 7 tokens|cannot make"):
        load_tokenizer(tmp_path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not a tokenizer"),
        (b"plain text", "not a tokenizer"),
        (b"\n\x05cut", "not a whole SentencePiece model"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b'{"vocab_size": 9, "model_type": "gpt2"}', "not a tokenizer"),
    ],
)
def test_a_file_that_is_no_tokenizer_is_named(content, message, tmp_path):
    (tmp_path / "x.model").write_bytes(content)
    with pytest.raises(InputError, match=rf"x\.model: .*{message}"):
        load_tokenizer(tmp_path / "x.model")


def test_a_mistyped_path_is_not_taken_for_a_hub_id(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "models").mkdir()
    assert all(map(is_hub_id, ["gpt2", "HuggingFaceTB/SmolLM2-135M", "Qwen/Qwen2.5-0.5B"]))
    assert not any(map(is_hub_id, ["models", "models/typo", "spm.model", "./gpt2", "/gpt2", "a/b/c"]))


def test_the_command_registers_and_reuses_and_other_commands_take_it(cli, hf, tmp_path):
    made = cli("import", hf, "--name", "mine")["tokenizer"]
    assert (made["ref"], made["encoder"], made["lossless"], made["reused"]) == (
        "tokenizer/mine@1",
        "numba",
        True,
        False,
    )
    again = cli.run("import", shutil.copytree(hf, tmp_path / "moved"), "--name", "mine")
    assert "Unchanged tokenizer/mine@1" in again.stdout
    assert "Encoder: numba" in again.stdout
    assert cli("encode", "mine", stdin="Z") == [100]
    (hf / "tokenizer.json").unlink()
    assert cli.run("import", hf, "--name", "broken").status == 2
    assert cli.run("encode", "broken").status == 2


def test_a_hub_import_records_its_commit(cli):
    commit = from_hub("HuggingFaceTB/SmolLM2-135M-Instruct").name
    made = cli("import", "HuggingFaceTB/SmolLM2-135M-Instruct", "--revision", "main", "--name", "smol")["tokenizer"]
    assert (made["revision"], made["vocab_size"]) == (commit, 49152)
    assert "<|im_start|>" in load_tokenizer(made["path"]).apply_chat_template([{"role": "user", "content": "hi"}])


def test_a_lossy_import_is_sharded_and_verified_by_its_library(cli, hf, tmp_path):
    edit(hf / "tokenizer.json", normalizer={"type": "Lowercase"})
    (tmp_path / "corpus.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in AWKWARD))
    cli("import", hf, "--name", "lower")
    sharded = cli("shard", tmp_path / "corpus.jsonl", "--tokenizer", "lower", "--name", "lower")
    assert sharded["dataset"]["documents"] > 25
    assert any("far slower" in warning for warning in sharded["warnings"])
    assert cli("verify", "lower", "--deep")["passed"]
