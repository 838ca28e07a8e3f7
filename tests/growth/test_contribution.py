"""A contribution comes from another site: whatever its bytes, it is read correctly or refused with a message."""

import numpy as np
import pytest
import safetensors.numpy

from tests.tokenizer.models import MODELS
from tokenmill.errors import InputError
from tokenmill.growth import contribution
from tokenmill.growth.contribution import SCHEMA, Contribution
from tokenmill.growth.words import ParentWords
from tokenmill.training.counts import WordCounts

PARENT = "sha256:" + "a" * 64


def as_array(data):
    return np.frombuffer(data, np.uint8)


def forged(
    header=b'{"parent":"p","source":"s","min_count":2}', words=b"abcd", offsets=(0, 2, 4), counts=(2, 3), **more
):
    """A file with a right checksum over whatever it is given."""
    tensors = {"header": as_array(header), "words": as_array(words), **more}
    tensors |= {"offsets": np.array(offsets), "counts": np.array(counts)}
    return safetensors.numpy.save(
        {**tensors, "checksum": as_array(contribution._checksum(tensors))}, {"schema": SCHEMA}
    )


@pytest.fixture
def written(tmp_path):
    table = WordCounts.of_dict({b" common": 9, " शब्द".encode(): 5, b" hunter": 4, b"x" * 2000: 50})
    Contribution.withholding(PARENT, "site {é}", 5, table).write(tmp_path / "file")
    return (tmp_path / "file").read_bytes()


def test_rare_and_long_words_are_withheld(written):
    read = Contribution.parse(written, "file")
    assert (read.parent, read.source, read.min_count) == (PARENT, "site {é}", 5)
    assert read.table.to_dict() == {b" common": 9, " शब्द".encode(): 5}
    assert b"hunter" not in written


def test_every_changed_byte_and_every_cut_is_refused(written):
    flipped = (written[:at] + bytes([written[at] ^ 1]) + written[at + 1 :] for at in range(len(written)))
    for data in (*flipped, *(written[:at] for at in range(len(written))), written + b"\n"):
        with pytest.raises(InputError, match=r"^site\.counts is damaged.*tokenmill contribute"):
            Contribution.parse(data, "site.counts")


def test_a_forged_file_within_the_rules_is_read():
    assert Contribution.parse(forged(), "file").table.to_dict() == {b"ab": 2, b"cd": 3}


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"offsets": (0, 9, 4)}, "offsets"),
        ({"offsets": (0, -(2**63), 4)}, "offsets"),
        ({"offsets": (1, 2, 4)}, "offsets"),
        ({"offsets": (0, 4, 4)}, "offsets"),
        ({"offsets": (0, 4)}, "offsets"),
        ({"offsets": np.zeros(0, np.int64)}, "offsets"),
        ({"offsets": (0.0, 2.0, 4.0)}, "tensors"),
        ({"counts": ((2, 3),)}, "tensors"),
        ({"extra": np.zeros(1)}, "tensors"),
        ({"counts": np.zeros(0, np.int64), "offsets": (0,), "words": b""}, "1 to"),
        ({"counts": (2, -3)}, "range"),
        ({"counts": (2, 1)}, "range"),
        ({"counts": (2**62, 2**62)}, "range"),
        ({"words": b"abab"}, "twice"),
        ({"words": b"ab\xff\xfe"}, "UTF-8"),
        ({"words": "aéb".encode()}, "UTF-8"),
        ({"words": b"a" * 2000, "offsets": (0, 1, 2000)}, "more than 1,024"),
        ({"header": b"[" * 4000}, "damaged"),
        ({"header": b" " * 5000 + b"{}"}, "header"),
        ({"header": b'{"parent":1,"source":"s","min_count":2}'}, "header"),
        ({"header": b'{"parent":"p","source":"s","min_count":0}'}, "header"),
        ({"header": b'{"parent":"p","source":"\\u001b[2J","min_count":2}'}, "printable"),
    ],
)
def test_a_forged_file_that_breaks_a_rule_is_refused(changes, problem):
    with pytest.raises(InputError, match=problem):
        Contribution.parse(forged(**changes), "file")


@pytest.mark.parametrize("name", ["unigram", "byte-bpe", "byte-bpe-unsplit"])
@pytest.mark.parametrize("string", [b"two words", b"<think>"])
def test_strings_that_are_not_the_parents_words_are_refused(name, string):
    words = ParentWords.of(MODELS[name]())
    Contribution(PARENT, "s", 1, WordCounts.of_dict({b"word": 1})).check_words(words, "file")
    with pytest.raises(InputError, match="not words of this tokenizer"):
        Contribution(PARENT, "s", 1, WordCounts.of_dict({b"word": 1, string: 1})).check_words(words, "file")
