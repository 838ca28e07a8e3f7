"""NeuroTokenizer JSON: a byte-level BPE with our ids and no split pattern, in which a merge's id is its priority."""

import json
import re
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

from tokenmill.errors import InputError
from tokenmill.tokenizer.layout import FIRST_BYTE_ID, FIRST_MERGE_ID, THINK_TOKENS, Extras, new_merge_model
from tokenmill.tokenizer.model import ForeignModel, Kind, MergeModel, Model

MAX_TOKEN_BYTES = 1 << 16
MAX_TOTAL_BYTES = 1 << 28  # a few dozen merges that each double a token would otherwise fill the memory

_DEFAULTS = {"vocab_size": 10_000_000, "sources_contributed": {}, "total_tokens_processed": 0}
_DERIVED = ("merges", "next_merge_id")
_PAIR = re.compile(r"([0-9]{1,9})_([0-9]{1,9})")


def blank_model() -> MergeModel:
    """Return the bare 266 ids. The format encodes `<think>` as plain bytes, so those two ids are spare here."""
    model = new_merge_model([], split=None, extras=Extras())
    spare = {name.encode(): f"<|spare_{number}|>".encode() for number, name in enumerate(THINK_TOKENS, 2)}
    kinds = tuple(Kind.CONTROL if kind == Kind.USER else kind for kind in model.kinds)
    return replace(model, tokens=tuple(spare.get(token, token) for token in model.tokens), kinds=kinds)


def is_neuro(value: object) -> bool:
    """Any key may be absent, so a file is known by having the telling ones, or no others."""
    if not isinstance(value, dict) or "model" in value:
        return False
    return any(key in value for key in _DERIVED) or value.keys() <= _DEFAULTS.keys()


def read_neuro(path: Path) -> MergeModel:
    try:
        file = json.loads(path.read_bytes(), object_pairs_hook=_without_repeats, parse_constant=_not_json)
        _check_counts(file)
        pairs = _pairs_by_id(file)
        tokens = _spell(pairs)
    except ValueError as error:
        raise InputError(f"{path}: {error}. Correct the file, or restore it from a copy.") from error
    blank = blank_model()
    return replace(
        blank,
        tokens=(*blank.tokens, *tokens),
        kinds=blank.kinds + (Kind.NORMAL,) * len(tokens),
        merges=tuple((*pairs[token_id], token_id) for token_id in sorted(pairs)),
        settings=replace(blank.settings, neuro={key: value for key, value in file.items() if key not in _DERIVED}),
    )


def neuro_content(model: Model | ForeignModel) -> dict[str, Any]:
    """Return the file for a model. Raises InputError unless the format's encoder would give the same ids."""
    if not isinstance(model, MergeModel):
        reason = "it is not a plain byte-level BPE"
    elif model.split is not None or model.whole_words:
        reason = "it splits text into words first, and the format has no split pattern"
    elif model.user_symbols:
        reason = f"it keeps {model.user_symbols[0]!r} whole, and the format has no such tokens"
    elif model.byte_ids != list(range(FIRST_BYTE_ID, FIRST_MERGE_ID)):
        reason = f"its bytes do not have the ids {FIRST_BYTE_ID} to {FIRST_MERGE_ID - 1}"
    elif [result for _, _, result in model.merges] != list(range(FIRST_MERGE_ID, model.vocab_size)):
        reason = "it has special tokens after its bytes, or merges out of the order of their ids"
    else:
        merges = {f"{left}_{right}": result for left, right, result in model.merges}
        return {"merges": merges, "next_merge_id": model.vocab_size, **_DEFAULTS, **model.settings.neuro}
    raise InputError(f"NeuroTokenizer JSON cannot hold this tokenizer: {reason}. Export it with --format hf.")


def _without_repeats(items: list[tuple[str, Any]]) -> dict[str, Any]:
    value: dict[str, Any] = {}
    for key, item in items:
        if key in value:
            raise ValueError(f"the key {key[:40]!r} is given twice")
        value[key] = item
    return value


def _not_json(constant: str) -> None:
    raise ValueError(f"{constant} is not JSON")


def _is_count(value: object) -> bool:
    return type(value) is int and 0 <= value < 1 << 63


def _check_counts(file: dict[str, Any]) -> None:
    for key in ("next_merge_id", "vocab_size", "total_tokens_processed"):
        if not _is_count(file.get(key, 0)):
            raise ValueError(f'"{key}" is not a whole number')
    for key in ("merges", "sources_contributed"):
        table = file.get(key, {})
        if not isinstance(table, dict) or not all(map(_is_count, table.values())):
            raise ValueError(f'"{key}" is not a table of whole numbers')


def _pairs_by_id(file: dict[str, Any]) -> dict[int, tuple[int, int]]:
    pairs: dict[int, tuple[int, int]] = {}
    for key, token_id in file.get("merges", {}).items():
        if not (match := _PAIR.fullmatch(key)):
            raise ValueError(f"the merge {key[:40]!r} is not written as LEFT_RIGHT")
        if token_id in pairs or token_id < FIRST_MERGE_ID:
            raise ValueError(f"the merge {key!r} reuses the id {token_id}")
        pairs[token_id] = int(match[1]), int(match[2])
    if len(set(pairs.values())) < len(pairs):
        raise ValueError("one pair has two merges")
    for token_id, pair in pairs.items():
        for part in pair:
            if part not in pairs and not FIRST_BYTE_ID <= part < FIRST_MERGE_ID:
                raise ValueError(f"the merge with id {token_id} uses the undefined id {part}")
    size = FIRST_MERGE_ID + len(pairs)
    if missing := next((token_id for token_id in range(FIRST_MERGE_ID, size) if token_id not in pairs), 0):
        raise ValueError(f"the id {missing} is undefined, though later ones have merges")
    if file.get("next_merge_id", size) != size:
        raise ValueError(f'"next_merge_id" is {file["next_merge_id"]}, but the merges define the ids below {size}')
    return pairs


def _spell(pairs: dict[int, tuple[int, int]]) -> list[bytes]:
    """Return each merge's bytes, by id. A merge may use a later one."""
    tokens = {FIRST_BYTE_ID + byte: bytes([byte]) for byte in range(256)}
    try:
        order = [token_id for token_id in TopologicalSorter(pairs).static_order() if token_id in pairs]
    except CycleError as error:
        raise ValueError(f"the merges with the ids {error.args[1][:8]} form a cycle") from None
    total = 0
    for token_id in order:
        left, right = pairs[token_id]
        tokens[token_id] = tokens[left] + tokens[right]
        total += len(tokens[token_id])
        if len(tokens[token_id]) > MAX_TOKEN_BYTES or total > MAX_TOTAL_BYTES:
            raise ValueError(
                f"the merge with id {token_id} passes the limit of {MAX_TOKEN_BYTES:,} bytes for a token, "
                f"or {MAX_TOTAL_BYTES:,} for all"
            )
    return [tokens[token_id] for token_id in sorted(pairs)]
