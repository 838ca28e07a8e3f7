"""A contribution: one site's word counts, bound to a parent's digest and a source name.

It is a safetensors file that comes from elsewhere, so nothing in it is believed: its size, types, offsets, counts and
text are all checked before a kernel sees them. The checksum shows damage. It does not show who wrote the file.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import orjson

from tokenmill.arrays.ragged import Array, Ragged
from tokenmill.arrays.tensor_layout import read_layout
from tokenmill.arrays.tensors import write_tensors
from tokenmill.errors import CheckError, InputError
from tokenmill.growth.options import check_source
from tokenmill.growth.words import ParentWords
from tokenmill.io.hashing import canonical_json, fingerprint
from tokenmill.training.counts import MAX_TABLE_BYTES, MAX_WORDS, WordCounts

SCHEMA = "tokenmill.contribution.v1"
MAX_WORD_BYTES = 1024
MAX_TEXT_BYTES = 2**50
"""The most text that a contribution may claim to have counted."""

_TYPES = {"header": "U8", "words": "U8", "offsets": "I64", "counts": "I64", "checksum": "U8"}
_MAX_HEADER_BYTES = 4096


@dataclass(frozen=True)
class Contribution:
    parent: str
    source: str
    min_count: int
    table: WordCounts

    @classmethod
    def withholding(cls, parent: str, source: str, min_count: int, table: WordCounts) -> "Contribution":
        """Leave out the rare and the very long words, which are the ones that could identify a document."""
        shared = (table.counts >= min_count) & (table.words.lengths <= MAX_WORD_BYTES)
        return cls(parent, source, min_count, table.where(shared))

    @classmethod
    def parse(cls, data: bytes, label: str) -> "Contribution":
        """`label` names the file in messages."""
        try:
            return _parse(data)
        except ValueError as error:
            raise InputError(
                f"{label} is damaged, or is not a contribution: {error}. Ask its site to run `tokenmill contribute` "
                "again, and copy the file as binary."
            ) from error

    def write(self, path: Path) -> None:
        header = canonical_json({"parent": self.parent, "source": self.source, "min_count": self.min_count})
        tensors = {"words": self.table.words.data, "offsets": self.table.words.offsets, "counts": self.table.counts}
        tensors["header"] = np.frombuffer(header, np.uint8)
        write_tensors(path, {**tensors, "checksum": np.frombuffer(_checksum(tensors), np.uint8)}, schema=SCHEMA)

    def check_words(self, words: ParentWords, label: str) -> None:
        """Refuse strings that the parent would never see whole, since tokens made of them could not be reached."""
        given = self.table.words
        for span in given.spans(1 << 22):
            part = given.slice(*span)
            if not np.array_equal(words.cut(part).offsets, part.offsets):
                raise InputError(
                    f"{label} holds strings that are not words of this tokenizer. Ask its site to run "
                    "`tokenmill contribute` again, with the same version of tokenmill as here."
                )


def _checksum(tensors: Mapping[str, Array]) -> bytes:
    hashes = {name: hashlib.sha256(np.ascontiguousarray(tensor).data).hexdigest() for name, tensor in tensors.items()}
    return bytes.fromhex(fingerprint(hashes))


def _parse(data: bytes) -> Contribution:
    tensors = _tensors(data)
    if tensors.pop("checksum").tobytes() != _checksum(tensors):
        raise ValueError("its checksum does not match")
    header = tensors["header"].tobytes()
    match orjson.loads(header) if len(header) <= _MAX_HEADER_BYTES else None:
        case {"parent": str(parent), "source": str(source), "min_count": int(min_count)} if min_count >= 1:
            table = _table(Ragged(tensors["words"], tensors["offsets"]), tensors["counts"], min_count)
            return Contribution(parent, check_source(source), min_count, table)
    raise ValueError("its header does not give a parent, a source and a minimum count")


def _tensors(data: bytes) -> dict[str, Array]:
    try:
        layout = read_layout(lambda start, count: data[start : start + count], len(data), "")
    except CheckError as error:
        raise ValueError("it is not a whole safetensors file") from error
    if (schema := layout.metadata.get("schema")) != SCHEMA:
        raise ValueError(f"its schema is {str(schema)[:60]!r}, not {SCHEMA!r}")
    found = {name: tensor.dtype for name, tensor in layout.tensors.items() if len(tensor.shape) == 1}
    if found != _TYPES or len(layout.tensors) != len(_TYPES):
        raise ValueError("it does not have a contribution's tensors")
    return {name: tensor.view(data).copy() for name, tensor in layout.tensors.items()}


def _table(words: Ragged, counts: Array, min_count: int) -> WordCounts:
    if not 0 < len(counts) <= MAX_WORDS or len(words.data) > MAX_TABLE_BYTES:
        raise ValueError(f"it must have 1 to {MAX_WORDS:,} words, of {MAX_TABLE_BYTES:,} bytes at most")
    offsets = words.offsets
    fits = len(offsets) == len(counts) + 1 and offsets[0] == 0 and offsets[-1] == len(words.data)
    if not fits or (offsets[1:] <= offsets[:-1]).any():
        raise ValueError("its offsets do not fit its words")
    if words.lengths.max() > MAX_WORD_BYTES:
        raise ValueError(f"it has a word of more than {MAX_WORD_BYTES:,} bytes")
    if int(counts.min()) < min_count or np.dot(counts * 1.0, words.lengths) > MAX_TEXT_BYTES:
        raise ValueError("its counts are out of range")
    if not _is_text(words):
        raise ValueError("its words are not UTF-8")
    table = WordCounts.of(words, counts)
    if len(table) != len(counts):
        raise ValueError("it lists a word twice")
    return table


def _is_text(words: Ragged) -> bool:
    try:
        words.data.tobytes().decode()
    except UnicodeDecodeError:
        return False
    return not (words.data[words.offsets[:-1]] & 0xC0 == 0x80).any()  # a word that starts inside a character
