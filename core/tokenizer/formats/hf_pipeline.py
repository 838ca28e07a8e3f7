"""Reading the pipeline of a foreign tokenizer.json, where our kernels can follow it exactly.

Those are BPE models of two families: byte-level ones, such as those of Qwen, DeepSeek and Pythia; and those that write
a space as U+2581 and fall back on bytes, such as those of Gemma, Llama 2 and Mistral. As everywhere in our encoder,
that mark is a plain space here.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from tokenmill.arrays.ragged import Array
from tokenmill.tokenizer.encode.hf import normalized
from tokenmill.tokenizer.encode.pairs import NO_RANK
from tokenmill.tokenizer.formats.hf_merges import splits_like
from tokenmill.tokenizer.formats.hf_parts import (
    MARKING,
    PREPEND,
    STRIP,
    UNMARKING,
    Json,
    byte_level,
    bytes_of_names,
    split_step,
    steps_of,
)
from tokenmill.tokenizer.layout import BYTE_PIECES
from tokenmill.tokenizer.model import SPACE_MARK
from tokenmill.tokenizer.text import deepseek
from tokenmill.tokenizer.text.patterns import PATTERNS
from tokenmill.tokenizer.vocabulary import decodes_to_itself

_OTHER_STEPS = "its pipeline has steps that only that library has"
_IN_UTF8 = [*range(0xC0), *range(0xC2, 0xF5)]
# In Qwen 3.5 a mark may also lead a word, which changes nothing, since it counts as a letter too.
_SAME_AS = {PATTERNS["qwen2-marks"].replace(r"\p{M}", "", 1): PATTERNS["qwen2-marks"]}
_NFC = {"type": "NFC"}


class BeyondKernelsError(Exception):
    """Its message is the reason."""


@dataclass(frozen=True)
class Pipeline:
    """The steps, in the order in which they run."""

    raw_symbols: Mapping[bytes, int]
    normalizer: Literal["none", "nfc", "marks", "prefix and marks"]
    """It acts on each stretch between the raw symbols."""
    normal_symbols: Mapping[bytes, int]
    prefix: Literal["never", "first", "always"]
    """Which stretches then get a space in front, unless they have one."""
    split: str | None
    """A key of the split patterns, "spaces" for a cut before each, or None."""
    tokens: Mapping[bytes, int]
    """Those that the model can give."""
    byte_ids: Array
    merges: Array
    """int64 rows of (left, right, result, rank)."""
    whole_words: bool
    by_character: bool
    strips_prefix: bool
    """Whether decoding takes a space from the start of a text."""


def read_pipeline(file: Mapping[str, Any]) -> Pipeline:
    """Raises BeyondKernelsError unless we give the ids of `libraries.TokenizersLibrary`, and decode them as it does."""
    model, symbols = file["model"], [token for token in file["added_tokens"] if not token["special"]]
    if model["type"] != "BPE":
        raise BeyondKernelsError(_OTHER_STEPS)
    if any(model.get(key) for key in ("dropout", "continuing_subword_prefix", "end_of_word_suffix")):
        raise BeyondKernelsError("its tokens mark the starts or ends of words")
    if max(len(model["merges"]), *model["vocab"].values()) >= NO_RANK:
        raise BeyondKernelsError(f"it has {NO_RANK:,} ids or merges, or more")
    for token in symbols:
        if token["lstrip"] or token["rstrip"] or token["single_word"] or not token["content"]:
            raise BeyondKernelsError(f"its added token {token['content']!r} depends on the text beside it")
    special = {token["content"] for token in file["added_tokens"] if token["special"]}
    vocab = {name: token_id for name, token_id in model["vocab"].items() if name not in special}
    rows = [
        (vocab[left], vocab[right], vocab[both])
        for left, right in model["merges"]
        if (both := left + right) not in special and left not in special and right not in special
    ]
    merges = np.column_stack([np.array(rows, np.int64).reshape(-1, 3), np.arange(len(rows))])
    raw, normal = ({t["content"]: t["id"] for t in symbols if t["normalized"] == late} for late in (False, True))
    read = _with_byte_fallback if model.get("byte_fallback") else _byte_level
    pipeline = read(file, vocab, merges, normal)
    if (pipeline.byte_ids[_IN_UTF8] < 0).any():
        raise BeyondKernelsError("it has no token for some bytes")
    return replace(pipeline, raw_symbols={name.encode(): token_id for name, token_id in raw.items()})


def _byte_level(file: Mapping[str, Any], vocab: dict[str, int], merges: Array, normal: dict[str, int]) -> Pipeline:
    normalizers, split = steps_of(file["normalizer"]), _split_named(steps_of(file["pre_tokenizer"]))
    if normalizers not in ([], [_NFC]) or split is None or (file["decoder"] or {}).get("type") != "ByteLevel":
        raise BeyondKernelsError(_OTHER_STEPS)
    names = [token["content"] for token in file["added_tokens"] if not token["special"]]
    if not all(map(decodes_to_itself, names)) or (normalizers and normalized(_NFC, names) != names):
        raise BeyondKernelsError("one of its added tokens does not decode to the text that it matches")
    tokens = {token: i for token, i in zip(bytes_of_names(list(vocab)), vocab.values(), strict=True) if token}
    return Pipeline(
        raw_symbols={},
        normalizer="nfc" if normalizers else "none",
        normal_symbols={name.encode(): token_id for name, token_id in normal.items()},
        prefix="never",
        split=split,
        tokens=tokens,
        byte_ids=np.array([tokens.get(bytes([byte]), -1) for byte in range(256)]),
        merges=merges,
        whole_words=bool(file["model"].get("ignore_merges")),
        by_character=False,
        strips_prefix=False,
    )


def _split_named(steps: list[Json]) -> str | None:
    for step in steps:  # a file may hold the line breaks themselves
        if regex := step.get("pattern", {}).get("Regex"):
            escaped = regex.replace("\r", r"\r").replace("\n", r"\n")
            step["pattern"] = {"Regex": _SAME_AS.get(escaped, escaped)}
    chain = list(map(split_step, deepseek.SPLITS))
    if steps[:-1] == chain and steps[-1] | {"trim_offsets": False} == byte_level(use_regex=False):
        return deepseek.DEEPSEEK
    return next(iter(splits_like({"pretokenizers": steps})), None)


def _with_byte_fallback(
    file: Mapping[str, Any], vocab: dict[str, int], merges: Array, normal: dict[str, int]
) -> Pipeline:
    normalizers, splitters, decoders = (steps_of(file[part]) for part in ("normalizer", "pre_tokenizer", "decoder"))
    prefix: Any = "never"
    match splitters:
        case [{"type": "Metaspace", "replacement": "▁", "prepend_scheme": prefix, "split": split}] if not normalizers:
            known = True
        case [] | [{"type": "Split", "pattern": {"String": " "}, "invert": False}]:  # no space is left by then
            known, split = normalizers == [MARKING] or (normalizers == [PREPEND, MARKING] and not normal), False
        case _:
            known = split = False
    if not known or decoders not in (UNMARKING, [*UNMARKING, STRIP]) or file["model"].get("ignore_merges"):
        raise BeyondKernelsError(_OTHER_STEPS)
    fallbacks = np.array([vocab.pop(name, -1) for name in BYTE_PIECES])
    added = {token["content"] for token in file["added_tokens"]}
    tokens = {name.replace(SPACE_MARK, " ").encode(): i for name, i in vocab.items() if " " not in name}
    symbols = {(name.replace(SPACE_MARK, " ") if normalizers else name).encode(): i for name, i in normal.items()}
    ambiguous = len(symbols) < len(normal) or not added.isdisjoint(BYTE_PIECES)
    if ambiguous or b" " not in tokens or np.isin(merges[:, :3], fallbacks).any():
        raise BeyondKernelsError("it merges through symbols that are not ordinary pieces")
    return Pipeline(
        raw_symbols={},
        normalizer="none" if not normalizers else "marks" if len(normalizers) == 1 else "prefix and marks",
        normal_symbols=symbols,
        prefix=prefix,
        split="spaces" if split else None,
        tokens=tokens,
        byte_ids=np.array([tokens.get(bytes([byte]), fallbacks[byte]) for byte in range(256)]),
        merges=merges,
        whole_words=False,
        by_character=True,
        strips_prefix=decoders[-1] == STRIP,
    )
