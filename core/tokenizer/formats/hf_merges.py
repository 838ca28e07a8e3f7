"""A MergeModel to and from the content of tokenizer.json."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

from tokenmill.arrays.ragged import Ragged
from tokenmill.tokenizer.formats.hf_parts import (
    BYTE_NAMES,
    Json,
    added_token,
    bpe_part,
    byte_level,
    bytes_of_names,
    description,
    name_of_bytes,
    regex_splitter,
)
from tokenmill.tokenizer.model import Kind, MergeModel, Settings, refuse_repeats
from tokenmill.tokenizer.text.patterns import PATTERNS, pattern_named

_DIGITS = {"type": "Digits", "individual_digits": True}
_TWIN = "№"
"""Outside the byte alphabet. With its id, it tells a token from another that has the same bytes."""


def token_names(model: MergeModel) -> list[str]:
    """Spell each token as tokenizer.json does."""
    return [
        name_of_bytes(token) if kind == Kind.NORMAL else token.decode()
        for token, kind in zip(model.tokens, model.kinds, strict=True)
    ]


def describe_merges(model: MergeModel) -> tuple[Json, list[list[int]]]:
    """Return tokenizer.json, and the merges that it cannot hold as [position, left, right, result].

    Those involve a token that has the same bytes as another. They never apply, but a round trip must keep them.
    """
    twins = _unreachable_twins(model)
    names = token_names(model)
    for token_id in twins:
        names[token_id] += f"{_TWIN}{token_id}"
    refuse_repeats(names)
    kept = dict(model.settings.pipeline)
    flags = kept.pop("added_tokens", {})
    added = [
        added_token(token_id, names[token_id], special=kind == Kind.CONTROL) | flags.get(names[token_id], {})
        for token_id, kind in enumerate(model.kinds)
        if kind != Kind.NORMAL
    ]
    merges = [(names[merge[0]], names[merge[1]]) for merge in model.merges if twins.isdisjoint(merge)]
    bpe = bpe_part(names, merges, ignore_merges=model.whole_words)
    pipeline = _pipeline(model.split) | kept
    if twins:
        unmark = {"type": "Replace", "pattern": {"Regex": rf"{_TWIN}\d+\z"}, "content": ""}
        pipeline["decoder"] = {"type": "Sequence", "decoders": [unmark, byte_level(use_regex=False)]}
    shadowed = [[position, *merge] for position, merge in enumerate(model.merges) if not twins.isdisjoint(merge)]
    return description(added_tokens=added, **pipeline, model=bpe), shadowed


def merge_model_of(file: Mapping[str, Any], settings: Settings, shadowed: Sequence[Sequence[int]]) -> MergeModel | None:
    """Return the model that acts exactly as this tokenizer.json does, or None if there is none.

    The file is in the form in which the tokenizers library writes it.
    """
    bpe, added = file["model"], {token["id"]: token for token in file["added_tokens"]}
    splits = splits_like(file["pre_tokenizer"])
    unusual = ("dropout", "continuing_subword_prefix", "end_of_word_suffix", "byte_fallback")
    if bpe["type"] != "BPE" or file["normalizer"] or not splits or any(bpe.get(key) for key in unusual):
        return None
    vocab = bpe["vocab"]
    if not _plain_symbols(list(added.values())) or (bpe.get("unk_token") and not vocab.keys() >= BYTE_NAMES):
        return None
    if not shadowed and (file["decoder"] or {}).get("type") != "ByteLevel":
        return None
    names = {token_id: name for name, token_id in vocab.items()} | {i: token["content"] for i, token in added.items()}
    if max(names, default=0) >= len(names):
        return None
    ordered = [names[i].partition(_TWIN)[0] if shadowed else names[i] for i in range(len(names))]
    tokens = bytes_of_names(ordered)
    for token_id, token in added.items():
        tokens[token_id] = token["content"].encode()
    if None in tokens:
        return None
    spelled = cast(tuple[bytes, ...], tuple(tokens))
    merges = [(vocab[left], vocab[right], vocab[left + right]) for left, right in bpe["merges"]]
    for position, left, right, result in shadowed:
        merges.insert(position, (left, right, result))
    kinds = [Kind.NORMAL] * len(tokens)
    for token_id, token in added.items():
        kinds[token_id] = Kind.CONTROL if token["special"] else Kind.USER
    if not {i for i, token in added.items() if token["special"]}.isdisjoint(merge[2] for merge in merges):
        return None
    settings = replace(settings, pipeline=_own_parts(file, splits[0], with_decoder=not shadowed))
    return MergeModel(spelled, tuple(kinds), tuple(merges), splits[0], bool(bpe.get("ignore_merges")), settings)


def _pipeline(split: str | None) -> Json:
    pre_tokenizer = regex_splitter(PATTERNS[split]) if split else byte_level(use_regex=False)
    if split == "gpt2-digits":  # as SmolLM2 has it; the regex knows an older Unicode than this step does
        pre_tokenizer = {"type": "Sequence", "pretokenizers": [_DIGITS, byte_level(use_regex=True)]}
    return {"pre_tokenizer": pre_tokenizer, "post_processor": None, "decoder": byte_level(use_regex=False)}


def _own_parts(file: Mapping[str, Any], split: str | None, *, with_decoder: bool) -> Json:
    """Return the parts of a file that differ from what we would write."""
    usual = _pipeline(split)
    parts = {key: file[key] for key in usual if file[key] != usual[key] and (with_decoder or key != "decoder")}
    flags = {
        token["content"]: {key: token[key] for key in ("single_word", "lstrip", "rstrip", "normalized")}
        for token in file["added_tokens"]
        if token != added_token(token["id"], token["content"], special=token["special"])
    }
    return parts | ({"added_tokens": flags} if flags else {})


def splits_like(pre_tokenizer: Json | None) -> list[str | None]:
    """Return [our name for this way of splitting], or [] if we have none."""
    *steps, last = (pre_tokenizer or {}).get("pretokenizers") or [pre_tokenizer or {}]
    if last.get("type") != "ByteLevel" or last["add_prefix_space"] or len(steps) > 1:
        return []
    if not steps:
        return ["gpt2" if last["use_regex"] else None]
    step = steps[0]
    if last["use_regex"]:
        return ["gpt2-digits"] if step == _DIGITS else []
    # Each of our patterns matches all of any text, so keeping only the matches is the same as isolating them.
    isolates = step["type"] == "Split" and (step["behavior"], step["invert"]) in (
        ("Isolated", False),
        ("Removed", True),
    )
    name = pattern_named(step["pattern"].get("Regex", "")) if isolates else None
    return [name] if name else []


def _plain_symbols(added: list[Json]) -> bool:
    """Tell whether the ordinary added tokens match as they are spelled, all in one pass."""
    symbols = [token for token in added if not token["special"]]
    strips = any(token["lstrip"] or token["rstrip"] or token["single_word"] for token in symbols)
    return not strips and len({token["normalized"] for token in symbols}) <= 1


def _unreachable_twins(model: MergeModel) -> set[int]:
    """Of each set of tokens with equal bytes, return all but the one that those bytes encode to."""
    normal = [token_id for token_id, kind in enumerate(model.kinds) if kind == Kind.NORMAL]
    counts = Counter(model.tokens[token_id] for token_id in normal)
    twins = [token_id for token_id in normal if counts[model.tokens[token_id]] > 1]
    if not twins:
        return set()
    from tokenmill.tokenizer.encode.fast import FastEncoder  # here, so that reading and writing files needs no Numba

    keepers = {model.tokens[token_id]: token_id for token_id in twins}
    encoded = FastEncoder(replace(model, split=None), model.tokens).encode(Ragged.of_bytes(list(keepers)))
    keepers |= {token: int(ids[0]) for token, ids in zip(keepers, encoded, strict=True) if len(ids) == 1}
    return set(twins) - set(keepers.values())
