"""A long document is encoded and checked in stretches: with the same ids, all of it, and in bounded memory."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from tests.fixtures.corpora import prose, write_jsonl
from tests.fixtures.reading import read, scan
from tests.tokenizer.models import MODELS, merge_model, piece_model, random_texts
from tokenmill.arrays.documents import Documents
from tokenmill.arrays.ragged import Ragged
from tokenmill.corpus.options import ReadOptions
from tokenmill.corpus.read import read_documents
from tokenmill.corpus.tally import Tally
from tokenmill.dataset import text
from tokenmill.dataset.options import FramingOptions
from tokenmill.errors import InputError
from tokenmill.tokenizer.engine import Engine
from tokenmill.tokenizer.model import Normalization
from tokenmill.tokenizer.text.patterns import PATTERNS

LONG = "".join(random_texts()) + "It's 12345, he'S\t\n x\r\n中。中、e\u0301 ½.a;\"b  \n" * 20 + "a "
CASES = {
    **MODELS,
    **{split: lambda split=split: merge_model(split) for split in PATTERNS},
    "prefix": lambda: replace(piece_model("bpe"), normalization=Normalization(add_dummy_prefix=True)),
}


def documents_of(*texts):
    column = Ragged.of_strings(texts)
    return Documents({"content_hash": column.sha256(), "text": column})


def coders(monkeypatch, engine, encoder_bytes, reference_bytes):
    monkeypatch.setattr(text, "open_engine", lambda _: engine)
    monkeypatch.setattr(text, "_ENCODER_BYTES", encoder_bytes)
    monkeypatch.setattr(text, "_REFERENCE_BYTES", reference_bytes)
    encoder = text.TextEncoder(None, FramingOptions())
    return encoder, text.TextChecker(None, encoder.framing)


@pytest.mark.parametrize("name", CASES)
def test_stretches_give_the_ids_of_the_whole(name, monkeypatch):
    engine, texts = Engine(CASES[name]()), ["a b", LONG, "c", "a" * 999]
    assert len(list(engine.stretches(Ragged.of_strings([LONG]).data, 50))) > 20
    encoder, checker = coders(monkeypatch, engine, 50, 170)
    [encoded] = encoder.encode([documents_of(*texts)], Tally())
    assert [ids[:-1].tolist() for ids in encoded.ragged("tokens")] == engine.reference_encode(texts)
    assert not list(checker.check(encoded, np.arange(4)))


@pytest.mark.parametrize("place", [0, 0.5, 1])
def test_other_ids_for_the_same_text_are_found_anywhere_in_it(place, monkeypatch):
    engine = Engine(merge_model())
    encoder, checker = coders(monkeypatch, engine, 50, 170)
    [encoded] = encoder.encode([documents_of(LONG + "aaaaaaaa")], Tally())
    ids = encoded.ragged("tokens").data.tolist()
    merged = [at for at, token in enumerate(ids[:-1]) if len(engine.token_bytes(token)) > 1]
    at = merged[int(place * (len(merged) - 1))]
    ids[at : at + 1] = [engine.model.byte_ids[byte] for byte in engine.token_bytes(ids[at])]
    problems = checker.check(encoded.adding(tokens=Ragged.of_rows([ids], np.uint16)), np.arange(1))
    assert [(problem.check, problem.row) for problem in problems] == [("reference", 0)]


@pytest.mark.parametrize("suffix", ["txt", "jsonl"])
def test_reading_encoding_and_checking_hold_a_few_copies_at_most(suffix, built, tmp_path, monkeypatch):
    document = ("🙂<think>" + "\n".join(prose())) * 15
    path = tmp_path / f"one.{suffix}"
    write_jsonl(path, [document]) if suffix == "jsonl" else path.write_text(document)
    encoder, checker = coders(monkeypatch, text.open_engine(built.tokenizer), 100_000, 30_000)

    def run(batches):
        [encoded] = encoder.encode(batches, Tally())
        assert not list(checker.check(encoded, np.arange(1)))

    run([documents_of(document[:200_000])])  # builds the tables
    [unit] = scan(path).units
    list(read_documents(unit, ReadOptions(), Tally()))
    tracemalloc.start()
    try:
        run(read_documents(unit, ReadOptions(), Tally()))
        assert tracemalloc.get_traced_memory()[1] < 5.5 * len(document)
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("fault", [b"\xff\nmore", b"\xe4\xb8"])
def test_a_bad_byte_in_a_long_text_file_is_named_by_its_line(fault, tmp_path):
    (tmp_path / "one.txt").write_bytes("中🙂é\n".encode() * 120_000 + fault)
    with pytest.raises(InputError, match="120001"):
        read(tmp_path)
    (tmp_path / "one.txt").write_bytes("中🙂é\n".encode() * 120_000)
    assert [(row["text"], row["record"]) for row in read(tmp_path)[0]] == [("中🙂é\n" * 120_000, 1)]
