"""Foreign pipelines on our kernels, against the tokenizers library. `make newest` runs these under its release 1.0."""

import hashlib
import json
import random
import re
import unicodedata
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from tests.tokenizer.families import FAMILIES, NFC, PARTS, PREPEND, family_texts, metaspace, split, write_family
from tokenmill import InputError
from tokenmill.arrays.documents import Documents
from tokenmill.arrays.gather import replace_spans
from tokenmill.arrays.ragged import Ragged
from tokenmill.chat.library import LibraryTokenizer
from tokenmill.corpus.tally import Tally
from tokenmill.dataset.options import FramingOptions
from tokenmill.dataset.text import TextChecker, TextEncoder
from tokenmill.tokenizer.agreement import encode_texts
from tokenmill.tokenizer.encode.cutting import Symbols
from tokenmill.tokenizer.encode.hf import HfTokenizer, normalized, spelled_words
from tokenmill.tokenizer.engine import open_engine
from tokenmill.tokenizer.formats.hf_parts import byte_level
from tokenmill.tokenizer.formats.importing import as_it_runs, import_tokenizer
from tokenmill.tokenizer.formats.save import save_tokenizer
from tokenmill.tokenizer.formats.sources import read_source
from tokenmill.tokenizer.options import ImportOptions
from tokenmill.tokenizer.text import deepseek
from tokenmill.tokenizer.text.nfc import nfc
from tokenmill.tokenizer.text.split import split_words

# From release 0.1.0, where the library encoded: a hash of the imported files, the ids and the normalised texts' hashes.
RELEASED = {
    "qwen2": "8e6feea44f78d4b3",
    "pythia": "5ff348dd34ff3507",
    "deepseek3": "a40ad504d4920b75",
    "whole-words": "83c4ccb215493dce",
    "llama2": "2bd20df8a15005aa",
    "mistral": "c5face9143d62802",
    "always": "1d7939c80198ddef",
    "never": "712cf74265ddf8bd",
    "gemma": "f1b193e01eafbd87",
}


def imported(name, tmp_path, **changes):
    details = import_tokenizer(write_family(name, tmp_path / "theirs", **changes), tmp_path / "ours", ImportOptions())
    return open_engine(tmp_path / "ours"), details


@pytest.mark.parametrize("name", FAMILIES)
def test_a_family_is_encoded_and_decoded_by_us_as_by_its_library(name, tmp_path):
    engine, details = imported(name, tmp_path)
    assert (details.encoder, details.lossless) == ("numba", name in ("deepseek3", "whole-words"))
    library, texts = HfTokenizer((tmp_path / "theirs/tokenizer.json").read_bytes()), family_texts()
    ids = encode_texts(engine, texts)
    assert ids == engine.reference_encode(texts)
    plain = [row for row, text in enumerate(texts) if "s>" not in text]  # 0.x lets these names hide an added token
    assert [ids[row] for row in plain] == library.encode([texts[row] for row in plain])
    assert engine.normalize(Ragged.of_strings(texts)).strings() == library.decode(ids)
    framed = [[engine.bos_id, *row, engine.eos_id] for row in ids]
    assert engine.decode(Ragged.of_rows(ids + framed, np.uint32)).strings() == library.decode(ids + framed)
    assert encode_texts(engine, []) == []


def encoded(folder, sample=None):
    texts = Ragged.of_strings(filter(None, family_texts()))
    encoder = TextEncoder(folder, FramingOptions())
    [documents] = encoder.encode([Documents({"content_hash": texts.sha256(), "text": texts})], Tally())
    checker = TextChecker(folder, encoder.framing)
    assert not list(checker.check(documents, np.array(sample or range(len(documents)))))
    return documents, encoder


@pytest.mark.parametrize("name", FAMILIES)
def test_files_shards_and_keys_are_those_of_the_first_release(name, tmp_path):
    save_tokenizer(read_source(write_family(name, tmp_path / "theirs")).model, tmp_path)
    documents, encoder = encoded(tmp_path)
    parts = [(tmp_path / file).read_bytes() for file in ("tokenizer.json", "tokenmill.json")]
    parts += [documents.ragged("tokens").data, documents.columns.get("normalized_hash", b"")]
    assert hashlib.sha256(b"".join(map(bytes, parts))).hexdigest()[:16] == RELEASED[name]
    assert encoder.library == "tokenizers"


def test_a_library_encodes_each_text_once_and_then_only_the_sample(tmp_path, monkeypatch):
    imported("qwen2", tmp_path, normalizer={"type": "Lowercase"})
    seen, encode = [], HfTokenizer.encode
    monkeypatch.setattr(HfTokenizer, "encode", lambda self, texts: seen.extend(texts) or encode(self, texts))
    encoded(tmp_path / "ours", sample=[0])
    texts = list(filter(None, family_texts()))
    assert seen == [*texts, texts[0].lower(), texts[0].lower()]


@pytest.mark.parametrize("normalizer", [NFC, {"type": "Lowercase"}], ids=["by us", "by the library"])
def test_wrong_ids_of_a_lossy_tokenizer_fail_a_check(normalizer, tmp_path, monkeypatch):
    engine, _ = imported("qwen2", tmp_path, normalizer=normalizer)
    texts, wanted = Ragged.of_strings(["aab aab e"]), FramingOptions(eos=False)

    def failed_when_stored_as(text):
        wrong = Ragged.of_rows([[engine.token_id(character) for character in text]], np.uint16)
        monkeypatch.setattr("tokenmill.dataset.text.frame", lambda *_, **__: wrong)
        encoder = TextEncoder(tmp_path / "ours", wanted)
        [documents] = encoder.encode([Documents({"content_hash": texts.sha256(), "text": texts})], Tally())
        return [problem.check for problem in TextChecker(tmp_path / "ours", {}).check(documents, np.arange(1))]

    assert failed_when_stored_as("aab aab e") == ["reference"]  # the right text, in other tokens
    assert failed_when_stored_as("aab aab a") == ["content"]


@pytest.mark.parametrize(
    ("normalizer", "text", "listed"),
    [(NFC, "e\u0301", True), ({"type": "Lowercase"}, "aab", True), ({"type": "Lowercase"}, "AAB", False)],
)
def test_the_reference_check_is_listed_only_where_it_could_fail(normalizer, text, listed, tmp_path):
    imported("qwen2", tmp_path, normalizer=normalizer)
    texts, checker = Ragged.of_strings([text]), TextChecker(tmp_path / "ours", {})
    encoder = TextEncoder(tmp_path / "ours", FramingOptions(eos=False))
    [documents] = encoder.encode([Documents({"content_hash": texts.sha256(), "text": texts})], Tally())
    assert not list(checker.check(documents, np.arange(1)))
    assert ("reference" in checker.checks) == listed


def test_a_control_token_that_the_library_would_miss_is_refused(tmp_path):
    path = write_family("llama2", tmp_path)
    file = json.loads(path.read_text())
    file["added_tokens"][2]["normalized"] = True  # so it is looked for with a space before it
    path.write_text(json.dumps(file))
    tokenizer = LibraryTokenizer(open_engine(path), {"</s>": 2})
    assert tokenizer.encode(["a </s>"])[0][0][-1] == 2
    with pytest.raises(InputError, match='"normalized"'):
        tokenizer.encode(["a</s>"])


@pytest.mark.parametrize(
    ("name", "changes", "reason"),
    [
        ("qwen2", {"normalizer": {"type": "NFKC"}}, "steps that only"),
        ("qwen2", {"pre_tokenizer": byte_level(use_regex=True) | {"add_prefix_space": True}}, "steps that only"),
        ("pythia", {"raw": ["ÿ"]}, "does not decode"),
        ("llama2", {"normal": ["b e"]}, "steps that only"),
        ("mistral", {"normalizer": NFC}, "steps that only"),
        ("never", {"normalizer": PREPEND, "pre_tokenizer": metaspace("never")}, "steps that only"),
        ("gemma", {"settings": {"ignore_merges": True}}, "steps that only"),
    ],
)
def test_any_other_pipeline_goes_to_the_library_with_a_warning(name, changes, reason, tmp_path):
    _, details = imported(name, tmp_path, **changes)
    assert details.encoder == "tokenizers"
    assert reason in details.encoder_reason
    assert any("far slower" in warning and reason in warning for warning in details.warnings)


def test_an_earlier_import_of_deepseek_is_not_called_lossy_or_slow_again(tmp_path):
    _, details = imported("deepseek3", tmp_path)
    earlier = replace(details, lossless=False, encoder="tokenizers", encoder_reason="its steps", warnings=["lossy"])
    assert as_it_runs(earlier, tmp_path / "ours") == details
    assert not details.warnings


def test_a_file_in_the_format_of_tokenizers_1_is_refused_by_name(tmp_path):
    path = write_family("qwen2", tmp_path)
    path.write_text(json.dumps(json.loads(path.read_text()) | {"version": "2.0"}))
    with pytest.raises(InputError, match=r"format 2\.0"):
        open_engine(path)


def test_deepseeks_three_splits_are_one_machine():
    """Both ends of every run of one class go between random neighbours."""
    rng, edges = random.Random(0), np.flatnonzero(np.diff(deepseek.deepseek_classes()))
    points = [chr(point) for point in (*edges, *edges + 1) if not 0xD800 <= point < 0xE000]
    texts = [*family_texts(1, 3000), *(f"{rng.choice(PARTS)}{point}{rng.choice(PARTS)}" for point in points)]
    texts += [f"{point}a.{point}." for point in points]
    chain = {"type": "Sequence", "pretokenizers": list(map(split, deepseek.SPLITS))}
    expected = spelled_words({"normalizer": None, "pre_tokenizer": chain}, texts)
    assert split_words(Ragged.of_strings(texts), deepseek.DEEPSEEK).strings() == expected.strings()


def test_nfc_follows_the_library_where_pythons_unicode_is_another():
    characters = [chr(point) for point in (*range(0xD800), *range(0xE000, 0x1F000), *range(0x2F800, 0x30010))]
    marks = [character for character in characters if unicodedata.category(character) in ("Mn", "Mc")]
    rng = random.Random(0)
    texts = ["".join(characters), "a\u0345".join(marks), " ".join(unicodedata.normalize("NFD", c) for c in characters)]
    texts += ["a\u0345\u07fd", "a\u0345\u1acf", "\U000105d2\u0307", "\U00016d67\U00016d67", *family_texts(2)]
    texts += [rng.choice("a가中 \n") + "".join(rng.choices(marks, k=2)) for _ in range(3000)]
    expected = normalized(NFC, texts)
    assert nfc(Ragged.of_strings(texts)).strings() == expected
    assert expected != [unicodedata.normalize("NFC", text) for text in texts]


def test_symbols_are_found_leftmost_and_longest_however_many_there_are():
    ids, texts = {b"a": 0, b"aab": 1, b"b e": 2, "中".encode(): 3}, Ragged.of_strings(family_texts(3))
    pattern, data = re.compile("aab|a|b e|中".encode()), texts.data.tobytes()
    spans = enumerate(pairwise(texts.offsets.tolist()))
    expected = [[row, *match.span(), ids[match[0]]] for row, span in spans for match in pattern.finditer(data, *span)]
    assert len(expected) > 1000
    assert Symbols(ids).find(texts).tolist() == expected


def test_spans_are_replaced_within_their_rows():
    old, new = Ragged.of_strings(["abc", "", "de", "f"]), Ragged.of_strings(["", "XY", "-", "+"])
    rows, starts, ends = np.array([(0, 0, 1), (0, 2, 3), (1, 3, 3), (3, 5, 5)]).T
    assert replace_spans(old, rows, starts, ends, new).strings() == ["bXY", "-", "de", "+f"]
