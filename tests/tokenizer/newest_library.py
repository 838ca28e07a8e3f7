"""The agreement tests under tokenizers 1.0. `make newest` puts it ahead of the usual release, and runs this file."""

import json
import os
import subprocess
import sys

import pytest

from tests.growth.texts import grown, language
from tests.tokenizer.families import FAMILIES, write_family
from tests.tokenizer.masks import ids_and_masks, write_placed
from tests.tokenizer.test_agreement import (  # noqa: F401
    test_a_file_that_drifted_is_caught,
    test_the_stock_libraries_give_our_ids,
    test_user_symbols_are_whole_wherever_they_stand,
)
from tests.tokenizer.test_import_export import from_hub
from tests.tokenizer.test_pipelines import (  # noqa: F401
    imported,
    test_a_family_is_encoded_and_decoded_by_us_as_by_its_library,
    test_deepseeks_three_splits_are_one_machine,
    test_nfc_follows_the_library_where_pythons_unicode_is_another,
)
from tokenmill import load_tokenizer
from tokenmill.chat.marks import END, START
from tokenmill.chat.tokenizing import ChatTokenizer
from tokenmill.growth.grow import Parent
from tokenmill.tokenizer.agreement import check_agreement
from tokenmill.tokenizer.encode.hf import COMPILES
from tokenmill.tokenizer.formats.hf_editing import EditedFile

SAVING = """
import sys, tokenizers
for path in sys.argv[1:]:
    library = tokenizers.Tokenizer.from_file(path)
    library.add_special_tokens(["a", "<new>"])
    print(library.to_str())
"""


@pytest.fixture(autouse=True)
def newest(monkeypatch):
    assert COMPILES
    monkeypatch.setitem(sys.modules, "transformers", None)  # which cannot be installed beside it


def under_older(*arguments):
    """Run Python without the first folder of PYTHONPATH, which holds 1.0."""
    usual = os.environ | {"PYTHONPATH": os.environ["PYTHONPATH"].partition(os.pathsep)[2]}
    return subprocess.run([sys.executable, *arguments], env=usual, capture_output=True, check=True).stdout


def test_a_file_is_filled_in_as_the_older_release_saves_it(tmp_path):
    paths = [from_hub("openai-community/gpt2") / "tokenizer.json", *(write_family(n, tmp_path / n) for n in FAMILIES)]
    for path, line in zip(paths, under_older("-c", SAVING, *paths).splitlines(), strict=True):
        edited = EditedFile(json.loads(path.read_bytes()))
        edited.add_special_tokens(["a", "<new>"])
        same = edited.to_str() == json.dumps(json.loads(line))  # too long to show the difference
        assert same, path


@pytest.mark.parametrize("name", ["mistral"])
def test_a_foreign_tokenizer_grows(name, tmp_path):
    imported(name, tmp_path)
    parent, texts = Parent.read(tmp_path / "ours", "sha256:0"), language()
    grown(parent, texts, add=200).save(parent, tmp_path / "child")
    check_agreement(tmp_path / "child", texts[:9])
    assert len(load_tokenizer(tmp_path / "child").encode(texts[0])) < 3 * len(texts[0].split())


def test_chat_masks_are_those_of_the_older_release(tmp_path):
    """Where a control token swallows a line break that is an added token too, the releases give other ids."""
    paths = [path for path in write_placed(tmp_path) if path.parent.name != "gemma-stripping"]
    for path, expected in zip(paths, json.loads(under_older("-m", "tests.tokenizer.masks", *paths)), strict=True):
        assert ids_and_masks(path) == expected, path


def test_a_conversation_is_encoded_with_a_space_before_each_stretch(tmp_path):
    engine = imported("llama2", tmp_path)[0]
    encoded = ChatTokenizer(engine).encode([f"<s>Z:{START}Z</s>{END}Z"])
    found = [(engine.token_bytes(token), bit) for token, bit in zip(encoded.tokens[0], encoded.mask[0], strict=True)]
    assert found == [(b"<s>", 0), (b" ", 0), (b"Z", 0), (b":", 0), (b"Z", 1), (b"</s>", 1), (b" ", 0), (b"Z", 0)]
