"""The tokenizers library, in both its generations.

From 1.0 on it encodes through `Tokenizer.compile()`, runs no step of a pipeline alone, gives no offsets, and saves a
format of its own. It still reads the format of 0.x, which is the one that we keep.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import orjson
import tokenizers

from tokenmill.arrays.ragged import Ragged
from tokenmill.errors import InputError, TokenmillError
from tokenmill.tokenizer.formats.hf_parts import byte_level, description, name_of_bytes, steps_of

COMPILES = hasattr(tokenizers.Tokenizer, "compile")


class HfTokenizer:
    """An open tokenizer.json. It adds no BOS or EOS."""

    def __init__(self, file: Mapping[str, Any] | bytes) -> None:
        library = hf_tokenizer(file)
        self._library: Any = library.compile() if COMPILES else library
        if not COMPILES:
            self._library.encode_special_tokens = True

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """The name of a special token is plain text."""
        if COMPILES:
            encodings = self._library.encode_batch(list(texts), add_special_tokens=False, encode_special_tokens=True)
        else:
            encodings = self._library.encode_batch_fast(list(texts), add_special_tokens=False)
        return [encoding.ids for encoding in encodings]

    def encode_with_offsets(self, texts: Sequence[str]) -> list[tuple[list[int], list[tuple[int, int]]]]:
        """Also give each token's start and end, in characters. Only 0.x can."""
        return [(each.ids, each.offsets) for each in self._library.encode_batch(texts, add_special_tokens=False)]

    def token_id(self, name: str) -> int:
        return int(self._library.token_to_id(name))

    def decode(self, rows: Sequence[Sequence[int]]) -> list[str]:
        if COMPILES:
            return [self._library.decode(row, skip_special_tokens=False) for row in rows]
        return list(self._library.decode_batch(rows, skip_special_tokens=False))


@contextmanager
def refusing(place: object, problem: str = "not a tokenizer") -> Iterator[None]:
    """Blame a tokenizer's files for what goes wrong in the block."""
    try:
        yield
    except (TokenmillError, MemoryError, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # the library raises a bare Exception, or a panic that is not even one
        raise InputError(f"{place}: {problem} ({error}). Copy or download it again.") from error


def hf_tokenizer(file: Mapping[str, Any] | bytes) -> Any:
    return tokenizers.Tokenizer.from_str((file if isinstance(file, bytes) else orjson.dumps(file)).decode())


def normalized(normalizer: Mapping[str, Any], texts: Sequence[str]) -> list[str]:
    if COMPILES:
        ids = _spelled({"normalizer": normalizer, "pre_tokenizer": None}, texts)
        return Ragged(ids.data.astype(np.uint8), ids.offsets).strings()
    empty = {"type": "BPE", "vocab": {}, "merges": []}
    step = hf_tokenizer(description(added_tokens=[], normalizer=normalizer, model=empty)).normalizer
    return [step.normalize_str(text) for text in texts]


def spelled_words(steps: Mapping[str, Any], texts: Sequence[str]) -> Ragged:
    """Return the bytes of the words that a normaliser and a pre-tokenizer give."""
    ids = _spelled(steps, texts).data
    return Ragged(ids.astype(np.uint8), np.append(np.flatnonzero(ids < 256), len(ids)))


def _spelled(steps: Mapping[str, Any], texts: Sequence[str]) -> Ragged:
    """Encode with a model whose ids are the bytes, plus 256 for each that does not start a word."""
    splitters = steps_of(steps["pre_tokenizer"])
    if not any(step["type"] == "ByteLevel" for step in splitters):
        splitters.append(byte_level(use_regex=False))
    names = [prefix + name_of_bytes(bytes([byte])) for prefix in ("", "##") for byte in range(256)]
    vocab = {name: token_id for token_id, name in enumerate(names)}
    speller = description(
        added_tokens=[],
        normalizer=steps["normalizer"],
        pre_tokenizer={"type": "Sequence", "pretokenizers": splitters},
        model={"type": "BPE", "vocab": vocab, "merges": [], "continuing_subword_prefix": "##"},
    )
    return Ragged.of_rows(HfTokenizer(speller).encode(texts), np.uint16)
