import json

import pytest

from tests.tokenizer.models import merge_model
from tokenmill import InputError, load_tokenizer
from tokenmill.tokenizer.formats.export import export_tokenizer
from tokenmill.tokenizer.formats.importing import import_tokenizer
from tokenmill.tokenizer.formats.neuro import blank_model
from tokenmill.tokenizer.formats.save import read_folder, save_tokenizer
from tokenmill.tokenizer.options import ImportOptions

A, B, C, BLANK = (10 + byte for byte in b"abc ")


def imported(tmp_path, content):
    (tmp_path / "in.json").write_text(content if isinstance(content, str) else json.dumps(content))
    import_tokenizer(tmp_path / "in.json", tmp_path / "folder", ImportOptions())
    return load_tokenizer(tmp_path / "folder")


def exported(tmp_path):
    export_tokenizer(tmp_path / "folder", "neuro", tmp_path / "out")
    return json.loads((tmp_path / "out" / "neuro.json").read_text())


def test_the_lowest_id_merges_first_across_spaces_and_the_file_comes_back(tmp_path):
    file = {
        "merges": {f"{B}_{C}": 266, f"{A}_{B}": 267, f"269_{A}": 268, f"266_{BLANK}": 269},
        "next_merge_id": 270,
        "vocab_size": 5000,
        "sources_contributed": {"wiki": 4},
        "total_tokens_processed": 2**40,
    }
    tok = imported(tmp_path, file)
    assert tok.encode("ababc a") == [267, A, 268]
    assert tok.encode("<think>") == [10 + byte for byte in b"<think>"]
    assert (tok.vocab_size, tok.pad_id, tok.bos_id, tok.eos_id, tok.unk_id) == (270, 0, 1, 2, 3)
    assert exported(tmp_path) == file


def test_every_key_may_be_absent(tmp_path):
    assert imported(tmp_path, {}).vocab_size == 266
    assert exported(tmp_path)["vocab_size"] == 10_000_000


def test_two_merges_may_have_the_same_bytes(tmp_path):
    from tokenizers import Tokenizer

    merges = {f"{A}_{B}": 266, f"{B}_{C}": 267, f"{A}_267": 268, f"266_{C}": 269, "268_268": 270, "269_269": 271}
    tok = imported(tmp_path, {"merges": merges})
    assert tok.encode("abc abcabc") == [269, BLANK, 271]
    assert tok.token_id("abc") in (268, 269)
    stock = Tokenizer.from_file(str(tmp_path / "folder" / "tokenizer.json"))
    assert tok.decode([268, 270]) == stock.decode([268, 270]) == "abcabcabc"
    assert exported(tmp_path)["merges"] == merges
    assert len(read_folder(tmp_path / "folder").merges) == 6
    with pytest.raises(InputError, match="two of its tokens"):
        export_tokenizer(tmp_path / "folder", "tiktoken", tmp_path / "ranks")


def test_long_tokens_with_the_same_bytes(tmp_path):
    doublings = {f"{A}_{A}": 266} | {f"{i}_{i}": i + 1 for i in range(266, 280)}
    tok = imported(tmp_path, {"merges": doublings | {"279_280": 281, "280_279": 282}})
    assert tok.encode("a" * (3 << 14)) == [282]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"merges": {"267_20": 266, "266_20": 267}}, "cycle"),
        ({"merges": {"266_20": 266}}, "cycle"),
        ({"merges": {"20_20": 266, "21_21": 266}}, "reuses the id 266"),
        ({"merges": {"20_20": 100}}, "reuses the id 100"),
        ({"merges": {"20_300": 266}}, "undefined id 300"),
        ({"merges": {"5_20": 266}}, "undefined id 5"),
        ({"merges": {"20_20": 267}}, "266 is undefined"),
        ({"merges": {"20_20": 266}, "next_merge_id": 266}, "next_merge_id"),
        ({"merges": {"20_20": 266, "020_20": 267}}, "two merges"),
        ('{"merges": {"20_20": 267, "20_20": 266}}', "given twice"),
        ({"merges": {"20-20": 266}}, "LEFT_RIGHT"),
        ({"merges": {"20_20": "266"}}, "whole numbers"),
        ({"merges": []}, "whole numbers"),
        ({"merges": {f"{i}_{i}": i + 1 for i in range(265, 330)}}, "limit"),
    ],
)
def test_an_unsound_file_is_refused(tmp_path, content, message):
    with pytest.raises(InputError, match=rf"in\.json: .*{message}"):
        imported(tmp_path, content)


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (merge_model, "no split pattern"),
        (lambda: merge_model(None), "whole"),
        (lambda: blank_model().with_controls(["<|tool|>"]), "special tokens"),
    ],
)
def test_only_what_it_would_encode_alike_is_exported(tmp_path, model, reason):
    save_tokenizer(model(), tmp_path / "folder")
    with pytest.raises(InputError, match=reason):
        exported(tmp_path)
