"""Checking a tokenizer.json that we saved, and that someone may have edited since.

The library would take longer to open a large vocabulary than we do, so it is asked only about the steps around it.
"""

from pathlib import Path

from tokenmill.tokenizer.encode.hf import hf_tokenizer, refusing
from tokenmill.tokenizer.formats.hf_parts import Json, added_token, bpe_part, description
from tokenmill.tokenizer.model import fits_ids

_ADDED_TYPES = {key: type(value) for key, value in added_token(0, "", special=False).items()}


def check_saved(file: Json, path: Path) -> None:
    """Raise ValueError, or whatever a part of the wrong shape raises, unless each token has one id of its own."""
    if missing := description().keys() - file.keys():
        raise ValueError(f"it lacks {min(missing)!r}")
    with refusing(path):
        hf_tokenizer(file | {"added_tokens": [], "model": bpe_part([], [])})
    model, added = file["model"], file["added_tokens"]
    if model["type"] not in ("BPE", "Unigram", "WordPiece", "WordLevel"):
        raise ValueError("its model is of no known type")
    if model["type"] == "Unigram":
        names = {piece: token_id for token_id, (piece, _) in enumerate(model["vocab"])}
    else:
        names = model["vocab"].copy()
    first_free = max(len(model["vocab"]), max(names.values()) + 1)
    known = len(names)
    if not isinstance(added, list) or len({token["content"] for token in added}) < len(added):
        raise ValueError("its added tokens are not a list of distinct tokens")
    for token in added:
        if any(type(token[key]) is not wanted for key, wanted in _ADDED_TYPES.items()) or not token["content"]:
            raise ValueError(f"the added token {token['content']!r} has a wrong setting")
        if names.setdefault(token["content"], token["id"]) != token["id"]:
            raise ValueError(f"the token {token['content']!r} has two ids")
    ids = set(names.values())
    if set(map(type, ids)) != {int} or set(map(type, names)) != {str} or len(ids) < len(names) or min(ids) < 0:
        raise ValueError("its tokens do not each have an id of their own")
    if (further := list(names.values())[known:]) != sorted(further):  # the library numbers them as they come
        raise ValueError("its added tokens are not in the order of their ids")
    if max(ids) >= first_free + len(names) - known or not fits_ids(max(ids), len(ids)):
        raise ValueError(f"it has the id {max(ids)}, for only {len(ids):,} tokens")
