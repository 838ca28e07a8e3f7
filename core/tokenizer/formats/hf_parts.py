"""The parts of which a tokenizer.json is made, and how it spells bytes."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from tokenmill.arrays.ragged import offsets_of
from tokenmill.tokenizer.model import SPACE_MARK

Json = dict[str, Any]

# Byte-level files spell each byte as one printable character: itself where it is one, else the next from U+0100.
_HIDDEN = [byte for byte in range(256) if byte <= 0x20 or 0x7F <= byte <= 0xA0 or byte == 0xAD]
_TO_NAME = {byte: byte for byte in range(256)} | {byte: 0x100 + number for number, byte in enumerate(_HIDDEN)}
_TO_BYTE = dict.fromkeys(_HIDDEN, 0xFFFD) | {point: byte for byte, point in _TO_NAME.items()}
_BYTE_OF_POINT = np.full(0x145, -1, np.int16)
_BYTE_OF_POINT[list(_TO_NAME.values())] = list(_TO_NAME)

BYTE_NAMES = frozenset(map(chr, _TO_NAME.values()))

BPE_DEFAULTS: Json = {
    **dict.fromkeys(("dropout", "unk_token", "continuing_subword_prefix", "end_of_word_suffix")),
    **dict.fromkeys(("fuse_unk", "byte_fallback", "ignore_merges"), False),
}

# The steps that write a space as U+2581 and add one in front, and those that undo this.
PREPEND: Json = {"type": "Prepend", "prepend": SPACE_MARK}
MARKING: Json = {"type": "Replace", "pattern": {"String": " "}, "content": SPACE_MARK}
UNMARKING: list[Json] = [
    {"type": "Replace", "pattern": {"String": SPACE_MARK}, "content": " "},
    {"type": "ByteFallback"},
    {"type": "Fuse"},
]
STRIP: Json = {"type": "Strip", "content": " ", "start": 1, "stop": 0}


def description(**parts: Any) -> Json:
    """Return a whole tokenizer.json, with the parts that are not given left empty."""
    keys = ("truncation", "padding", "added_tokens", "normalizer", "pre_tokenizer", "post_processor", "decoder")
    return {"version": "1.0", **dict.fromkeys(keys), **parts}


def added_token(token_id: int, content: str, *, special: bool, normalized: bool = False) -> Json:
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip"), False)
    return {"id": token_id, "content": content, **flags, "normalized": normalized, "special": special}


def bytes_of_name(name: str) -> bytes:
    """Read a byte-level spelling: "Ġa" is b" a". Raises UnicodeEncodeError if it is not one."""
    return name.translate(_TO_BYTE).encode("latin-1")


def bytes_of_names(names: Sequence[str]) -> list[bytes | None]:
    """Read many byte-level spellings at once. A name that is not one gives None."""
    points = np.frombuffer("".join(names).encode("utf-32-le"), np.uint32)
    values, ends = _BYTE_OF_POINT[np.minimum(points, len(_BYTE_OF_POINT) - 1)], offsets_of(list(map(len, names)))
    data = values.astype(np.uint8).tobytes()
    tokens: list[bytes | None] = [data[start:end] for start, end in pairwise(ends.tolist())]
    for row in np.searchsorted(ends, np.flatnonzero(values < 0), "right").tolist():
        tokens[row - 1] = None
    return tokens


def steps_of(part: Mapping[str, Any] | None) -> list[Json]:
    """Return the steps of a normaliser, a pre-tokenizer or a decoder, with its sequences opened."""
    if part is None or part["type"] != "Sequence":
        return [dict(part)] if part else []
    inner = part.get("normalizers") or part.get("pretokenizers") or part.get("decoders") or ()
    return [step for each in inner for step in steps_of(each)]


def name_of_bytes(token: bytes) -> str:
    return token.decode("latin-1").translate(_TO_NAME)


def split_step(pattern: str, behavior: str = "Isolated") -> Json:
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": behavior, "invert": False}


def regex_splitter(pattern: str) -> Json:
    return {"type": "Sequence", "pretokenizers": [split_step(pattern), byte_level(use_regex=False)]}


def byte_level(*, use_regex: bool) -> Json:
    return {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": use_regex}


def bpe_part(vocab: Sequence[str], merges: Sequence[tuple[str, str]], **settings: Any) -> Json:
    """Return the "model" of a BPE. A token's place in `vocab` is its id."""
    ids = {name: token_id for token_id, name in enumerate(vocab)}
    return {"type": "BPE", **BPE_DEFAULTS, **settings, "vocab": ids, "merges": merges}
