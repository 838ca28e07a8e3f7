"""Each kind of fault that the fuzzers have found, stated so that it does not depend on a seed."""

import json
import re
import tarfile
from dataclasses import replace

import pytest

from tests.fixtures.datasets import edit_json
from tests.tokenizer.families import write_family
from tests.tokenizer.models import merge_model, piece_model
from tokenmill import load_tokenizer
from tokenmill.arrays.tensors import map_tensors
from tokenmill.errors import CheckError, TokenmillError
from tokenmill.storage.upkeep.bundle import is_bundle, read_bundle
from tokenmill.tokenizer.encode.libraries import sentencepiece_ids
from tokenmill.tokenizer.formats.importing import import_tokenizer
from tokenmill.tokenizer.formats.save import save_tokenizer
from tokenmill.tokenizer.formats.sources import read_source
from tokenmill.tokenizer.formats.spm_file import spm_bytes
from tokenmill.tokenizer.model import Settings
from tokenmill.tokenizer.options import ImportOptions

EDITS = {
    "a part is missing": lambda file: file.pop("truncation"),
    "a step is no object": lambda file: file.update(decoder="ByteLevel"),
    "a step has no type": lambda file: file.update(normalizer={}),
    "a step lacks a setting": lambda file: file.update(truncation={"stride": 0}),
    "the model has no type": lambda file: file["model"].update(type=True),
    "an id is no number": lambda file: file["model"]["vocab"].update(a=[1]),
    "an id is negative": lambda file: file["model"]["vocab"].update(a=-1),
    "an id is huge": lambda file: file["model"]["vocab"].update(a=2**32 - 1),
    "two tokens have one id": lambda file: file["model"]["vocab"].update(a=file["model"]["vocab"]["b"]),
    "a merge names no token": lambda file: file["model"]["merges"].append(["no", "such"]),
    "an added token has no id": lambda file: file["added_tokens"][0].pop("id"),
    "an added token has another's id": lambda file: file["added_tokens"][0].update(id=100),
    "an added token has no name": lambda file: file["added_tokens"][0].update(content=5),
}


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("imported", [False, True])
def test_an_edited_tokenizer_folder_is_refused_by_name(imported, edit, tmp_path):
    if imported:
        write_family("gemma", tmp_path / "source")
    save_tokenizer(read_source(tmp_path / "source").model if imported else merge_model(), tmp_path / "ours")
    edit_json(tmp_path / "ours/tokenizer.json", EDITS[edit])
    with pytest.raises(TokenmillError, match=re.escape(str(tmp_path / "ours"))):
        load_tokenizer(tmp_path / "ours").encode("a b")


def test_added_tokens_that_the_library_would_number_otherwise_are_refused(tmp_path):
    write_family("gemma", tmp_path / "source")
    save_tokenizer(read_source(tmp_path / "source").model, tmp_path / "ours")
    edit_json(tmp_path / "ours/tokenizer.json", lambda file: file["added_tokens"].reverse())
    with pytest.raises(CheckError, match="not in the order of their ids"):
        load_tokenizer(tmp_path / "ours")


def test_a_text_that_the_library_cannot_encode_names_the_tokenizer(tmp_path):
    model = {"type": "Unigram", "unk_id": None, "vocab": [["a", -1.0]]}
    (tmp_path / "tokenizer.json").write_text(json.dumps({"version": "1.0", "added_tokens": [], "model": model}))
    tokenizer = load_tokenizer(tmp_path)
    assert tokenizer.encode("aa") == [0, 0]
    with pytest.raises(TokenmillError, match=re.escape(f"{tmp_path}: tokenizers cannot encode")):
        tokenizer.encode("b")


@pytest.mark.parametrize("model_type", ["unigram", "bpe"])
def test_a_nul_piece_gives_the_ids_of_sentencepiece(model_type, tmp_path):
    (path := tmp_path / "spiece.model").write_bytes(spm_bytes(piece_model(model_type).with_pieces(["\0"], [-1.0])))
    assert [load_tokenizer(path).encode("a\0b")] == sentencepiece_ids(path, ["a\0b"])


@pytest.mark.parametrize("model_type", ["unigram", "bpe"])
def test_a_model_with_no_piece_for_a_space_gives_sentencepieces_ids_and_is_lossy(model_type, tmp_path):
    model = piece_model(model_type)
    renamed = replace(model, pieces=tuple("\u2582" if piece == "\u2581" else piece for piece in model.pieces))
    (path := tmp_path / "spiece.model").write_bytes(spm_bytes(renamed))
    assert [load_tokenizer(path).encode("? ?")] == sentencepiece_ids(path, ["? ?"])
    assert model.lossless and not read_source(path).model.lossless


@pytest.mark.parametrize("ours", [False, True])
def test_half_a_character_in_the_configuration_is_refused(ours, tmp_path):
    if ours:
        save_tokenizer(merge_model(), tmp_path)
    else:
        write_family("gemma", tmp_path)
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"eos_token": "<\ud800>"}))
    with pytest.raises(TokenmillError, match=r"tokenizer_config\.json: '.ud800' is only half"):
        load_tokenizer(tmp_path)


def test_a_role_that_is_no_name_is_saved_as_no_role(tmp_path):
    save_tokenizer(replace(merge_model(), settings=Settings({"eos_token": ["a"]})), tmp_path)
    assert load_tokenizer(tmp_path).eos_id is None
    assert json.loads((tmp_path / "generation_config.json").read_text()) == {}


@pytest.mark.parametrize(
    ("name", "content"),
    [("tokenizer_config.json", {"model_max_length": float("nan")}), ("tokenmill.json", {"neuro": {"a": "\ud800"}})],
)
def test_a_setting_that_cannot_be_saved_is_refused_on_import(name, content, tmp_path):
    save_tokenizer(merge_model(), tmp_path / "ours")
    edit_json(tmp_path / "ours" / name, lambda file: file.update(content))
    with pytest.raises(TokenmillError, match="ours: one of its settings cannot be saved"):
        import_tokenizer(tmp_path / "ours", tmp_path / "imported", ImportOptions())


def test_an_import_that_fails_its_check_names_the_file(tmp_path):
    model = piece_model("unigram")
    pieces = tuple("<0x41>" if piece == ".a1" else piece for piece in model.pieces)
    (path := tmp_path / "spiece.model").write_bytes(spm_bytes(replace(model, pieces=pieces)))
    with pytest.raises(TokenmillError, match=r"spiece\.model: "):
        import_tokenizer(path, tmp_path / "imported", ImportOptions())


def header(name="a", shape=(0,), **metadata):
    tensor = {"dtype": "U8", "shape": shape, "data_offsets": [0, 0]}
    return json.dumps({"__metadata__": {"schema": "test", **metadata}, name: tensor})


@pytest.mark.parametrize(
    "text",
    [
        header().encode("utf-16"),
        header().encode("utf-8-sig"),
        header(name="\ud800").encode(),
        header(more=1).encode(),
        header().replace('"dtype"', '"data_offsets": [0], "dtype"').encode(),
        header(shape=[0, 2**63]).encode(),
        header(shape=[0] * 65).encode(),
    ],
)
def test_a_header_that_the_library_or_numpy_would_refuse_is_refused(text, tmp_path):
    for name, data in (("sound", header().encode()), ("odd", text)):
        (tmp_path / name).write_bytes(len(data).to_bytes(8, "little") + data)
    assert map_tensors(tmp_path / "sound", schema="test")["a"].shape == (0,)
    with pytest.raises(CheckError, match="odd: not a whole safetensors file"):
        map_tensors(tmp_path / "odd", schema="test")


@pytest.mark.parametrize("size", [-512, -1024, 2**40, 2**70])
@pytest.mark.parametrize("kind", [tarfile.REGTYPE, tarfile.GNUTYPE_LONGNAME, tarfile.XHDTYPE])
def test_the_sizes_in_a_bundles_headers_are_not_believed(kind, size, tmp_path):
    first, second = tarfile.TarInfo("record.json"), tarfile.TarInfo("record.sha256")
    second.size, second.type = size, kind
    path = tmp_path / "all.tar"
    path.write_bytes(first.tobuf() + second.tobuf(tarfile.GNU_FORMAT) + bytes(2048))
    assert is_bundle(path)
    refusal = r"all\.tar is (cut short or damaged|not a bundle)"  # a newer tarfile itself stops at a negative size
    with pytest.raises(TokenmillError, match=refusal), read_bundle(path, str(path)):
        pass
