"""A tokenizer.json as the tokenizers library 0.x edits and saves it, for when 1.0 is installed.

That release saves a format of its own, which transformers cannot read. Filling in the file as 0.x would gives an
imported tokenizer the same bytes under both, but for a unigram model's scores, whose last digit 0.x may change.
"""

import json
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

from tokenmill.tokenizer.encode.hf import hf_tokenizer
from tokenmill.tokenizer.formats.hf_parts import BPE_DEFAULTS, Json, added_token, description

_STEPS = ("normalizer", "pre_tokenizer", "post_processor", "decoder")
_DEFAULTS: dict[str, Json] = {
    "BPE": BPE_DEFAULTS,
    "Unigram": {"unk_id": None, "vocab": [], "byte_fallback": False},
    "WordPiece": {"unk_token": "[UNK]", "continuing_subword_prefix": "##", "max_input_chars_per_word": 100},
    "ByteLevel": {"add_prefix_space": True, "trim_offsets": True, "use_regex": True},
    "Metaspace": {"replacement": None, "prepend_scheme": "always", "split": True},
}


class EditedFile:
    """It has those methods of a `Tokenizer` of 0.x that an import needs."""

    def __init__(self, content: Json) -> None:
        library = hf_tokenizer(json.dumps(content).encode())
        compiled = library.compile()
        self._ids: dict[str, int] = compiled.get_vocab()
        model = _filled(content["model"] | {"type": type(library.model).__name__})
        if isinstance(model["vocab"], dict):
            model["vocab"] = dict(sorted(model["vocab"].items(), key=lambda entry: entry[1]))
        if "merges" in model:
            model["merges"] = [pair.split(" ") if isinstance(pair, str) else pair for pair in model.pop("merges")]
        self._file = description(**{step: _filled(content.get(step)) for step in _STEPS}, model=model)
        self._added = {
            token_id: {key: getattr(token, key, token_id) for key in added_token(token_id, "", special=False)}
            for token_id, token in compiled.added_tokens.items()
        }

    def token_to_id(self, name: str) -> int | None:
        return self._ids.get(name)

    def get_vocab(self) -> dict[str, int]:
        return self._ids

    def get_added_tokens_decoder(self) -> dict[int, Any]:
        return {token_id: SimpleNamespace(**token) for token_id, token in self._added.items()}

    def add_special_tokens(self, names: Sequence[str]) -> None:
        for name in names:
            token_id = self._ids.setdefault(name, len(self._ids))
            self._added[token_id] = added_token(token_id, name, special=True)

    def to_str(self) -> str:
        return json.dumps(self._file | {"added_tokens": [self._added[token_id] for token_id in sorted(self._added)]})


def _filled(part: Any) -> Any:
    """Give each step the settings that it leaves out, in the library's order."""
    if isinstance(part, list):
        return list(map(_filled, part))
    if not isinstance(part, dict) or "type" not in part:
        return part
    given = {key: value if key in ("vocab", "merges") else _filled(value) for key, value in part.items()}
    if given["type"] == "Metaspace":
        given.pop("str_rep", None)
        if not given.pop("add_prefix_space", True):
            given["prepend_scheme"] = "never"
    return {"type": given["type"], **_DEFAULTS.get(given["type"], {}), **given}
