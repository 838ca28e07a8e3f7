"""The kernels that hash, frame and decode a batch, each against plain Python."""

import hashlib

import numpy as np
import pytest

from tokenmill import CheckError
from tokenmill.arrays import ragged, sha256
from tokenmill.arrays.ragged import Ragged
from tokenmill.dataset.framing import frame, unframe
from tokenmill.tokenizer.encode.decoding import Decoder


@pytest.mark.parametrize("supported", {False, sha256.IS_SUPPORTED})
def test_rows_of_every_length_in_any_order_hash_as_in_hashlib(monkeypatch, supported):
    monkeypatch.setattr(sha256, "IS_SUPPORTED", supported)
    monkeypatch.setattr(sha256, "_ROWS", 97)
    monkeypatch.setattr(ragged, "_KERNEL_BYTES", 0)
    rng = np.random.default_rng(0)
    cases = [[], [0, 0], [64, 64], [0, 5000], [5000, 0], [1, 70_000, 1], range(300), rng.permutation(300)]
    for lengths in [*cases, *(rng.geometric(1 / 200, count) - 1 for count in range(2, 40))]:
        rows = [rng.bytes(length) for length in lengths]
        hashes = Ragged.of_bytes(rows).sha256()
        assert (hashes.shape, hashes.dtype) == ((len(rows), 32), np.uint8)
        assert list(map(bytes, hashes)) == [hashlib.sha256(row).digest() for row in rows]


@pytest.mark.parametrize("offsets", [[-1, 0, 8], [0, 9, 8], [0, 4, 9]])
def test_rows_outside_their_data_are_not_hashed(offsets):
    with pytest.raises(IndexError):
        sha256.sha256_rows(Ragged(np.zeros(8, np.uint8), np.array(offsets)))


@pytest.mark.parametrize(("vocab_size", "dtype"), [(65_536, np.uint16), (65_537, np.uint32)])
@pytest.mark.parametrize(("bos", "eos"), [(None, None), (0, None), (None, 0), (1, 2)])
def test_framing_puts_each_row_between_its_ends_and_is_undone(vocab_size, dtype, bos, eos):
    rng = np.random.default_rng(0)
    for count in (0, 1, 2, 50):
        rows = [rng.choice([3, 255, 256, vocab_size - 1], rng.integers(100)).tolist() for _ in range(count)]
        framed = frame(Ragged.of_rows(rows, np.uint32), vocab_size, bos, eos)
        assert framed.data.dtype == dtype
        assert [row.tolist() for row in framed] == [[i for i in (bos, *row, eos) if i is not None] for row in rows]
        assert [row.tolist() for row in unframe(framed, bos, eos)] == rows


@pytest.mark.parametrize("wrong", [1000, 65_536, 2**32 - 1])
@pytest.mark.parametrize("at", [0, 40, 99])
def test_framing_refuses_an_id_outside_the_vocabulary(wrong, at):
    row = [wrong if place == at else 999 for place in range(100)]
    with pytest.raises(CheckError, match="outside the vocabulary of 1000"):
        frame(Ragged.of_rows([[5], row, [5]], np.uint32), 1000, None, 0)


@pytest.mark.parametrize("dummy_prefix", [False, True])
def test_tokens_of_every_length_decode_to_their_bytes(dummy_prefix):
    rng = np.random.default_rng(0)
    tokens = [b"<s>", *(lead + rng.bytes(length) for length in (*range(35), 255, 256) for lead in (b"", b" "))]
    rows = [[0] * rng.integers(3) + rng.integers(len(tokens), size=rng.integers(6)).tolist() for _ in range(2000)]

    def spelled(row):
        first = next((at for at, token in enumerate(row) if token), None) if dummy_prefix else None
        return b"".join(tokens[token].removeprefix(b" " * (at == first)) for at, token in enumerate(row))

    decoded = Decoder(tokens, dummy_prefix=dummy_prefix, controls=[0]).decode(Ragged.of_rows(rows, np.uint16))
    assert list(map(bytes, decoded)) == list(map(spelled, rows))


@pytest.mark.parametrize("rows", [[], ["", ""], ["web"] * 3, ["web", "wed", "web"], ["a", "", "aa"], ["ab", "ba"]])
def test_categories_name_each_row(rows):
    names, codes = Ragged.of_strings(rows).categories()
    assert (names, [names[code] for code in codes]) == (sorted(set(rows)), rows)
