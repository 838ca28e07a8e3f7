"""tiktoken's rank files. One holds neither the split pattern nor the special tokens, so we write those beside it."""

import base64
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import tokenizers

from tokenmill.errors import InputError
from tokenmill.imports import require
from tokenmill.io.files import encoding_of, read_unicode_json, write_json
from tokenmill.io.hashing import sha256_file
from tokenmill.tokenizer.encode.plain import implied_merges
from tokenmill.tokenizer.formats.hf_merges import describe_merges
from tokenmill.tokenizer.formats.hf_parts import regex_splitter
from tokenmill.tokenizer.model import ForeignModel, Kind, MergeModel, Settings
from tokenmill.tokenizer.options import ImportOptions
from tokenmill.tokenizer.text.patterns import IMPORTED_AS_OURS, PATTERNS, pattern_named

SCHEMA = "tokenmill.tiktoken.v1"
WHOLE_TEXT = r"[\s\S]+"
MAX_UNUSED_IDS = 1 << 16
MAX_TOKEN_BYTES = 512  # finding a token's merge takes quadratic time; published files stay within 128

_LINE = re.compile(rb"([A-Za-z0-9+/]+=*)[ \t]+([0-9]{1,9})")
_END = "<|endoftext|>"
_FILL = {"<|fim_prefix|>": 100258, "<|fim_middle|>": 100259, "<|fim_suffix|>": 100260}
# OpenAI's published files, by the start of their SHA-256.
_PUBLISHED = {
    "306cd27f03c1a714": ("gpt2", {_END: 50256}),
    "94b5ca7dff4d0076": ("gpt2", {_END: 50256}),
    "223921b76ee99bde": ("cl100k", {_END: 100257, **_FILL, "<|endofprompt|>": 100276}),
    "446a9538cb6c348e": ("o200k", {_END: 199999, "<|endofprompt|>": 200018}),
}


@dataclass(frozen=True)
class Ranks:
    """The arguments of a `tiktoken.Encoding`, and which of its special tokens match in plain text."""

    ranks: Mapping[bytes, int]
    pattern: str
    special_tokens: Mapping[str, int]
    allowed_special: Sequence[str]
    roles: Mapping[str, str]

    def write(self, path: Path) -> None:
        lines = sorted((rank, base64.b64encode(token)) for token, rank in self.ranks.items())
        path.write_bytes(b"".join(b"%s %d\n" % (token, rank) for rank, token in lines))
        special = {"special_tokens": dict(self.special_tokens), "allowed_special": list(self.allowed_special)}
        write_json(sidecar_of(path), {"schema": SCHEMA, "pat_str": self.pattern, **special, **self.roles})

    def library_encode(self, texts: Sequence[str]) -> list[list[int]]:
        try:
            encoding = require("tiktoken", extra="hf").Encoding(
                "ranks",
                pat_str=self.pattern,
                mergeable_ranks=dict(self.ranks),
                special_tokens=dict(self.special_tokens),
            )
        except ValueError as error:
            raise InputError(f"tiktoken cannot run this: {error}") from error
        return [
            encoding.encode(text, allowed_special=set(self.allowed_special), disallowed_special=()) for text in texts
        ]

    def model(self) -> MergeModel | ForeignModel:
        """Return the model that gives tiktoken's ids. An id that nothing has becomes a spare control token."""
        by_id = {rank: (token, Kind.NORMAL) for token, rank in self.ranks.items()}
        for name, token_id in self.special_tokens.items():
            by_id[token_id] = name.encode(), Kind.USER if name in self.allowed_special else Kind.CONTROL
        entries = [by_id.get(i) or (b"<|unused_%d|>" % i, Kind.CONTROL) for i in range(max(by_id) + 1)]
        tokens, kinds = zip(*entries, strict=True)
        ranks = self.ranks
        merges = tuple((ranks[left], ranks[right], ranks[left + right]) for left, right in implied_merges(ranks))
        roles = {"eos_token": _END} if _END in self.special_tokens else {}
        split = known if (known := pattern_named(self.pattern)) in IMPORTED_AS_OURS else None
        model = MergeModel(tokens, kinds, merges, split, True, Settings({**roles, **self.roles}))
        if model.split is not None:
            return model
        if self.pattern == WHOLE_TEXT:  # as we write a model that has no pattern, and no token that merges miss
            return replace(model, whole_words=False)
        return ForeignModel(describe_merges(model)[0] | {"pre_tokenizer": regex_splitter(self.pattern)}, model.settings)


def sidecar_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.json")


def is_ranks(head: bytes) -> bool:
    """Tell a rank file by its first line."""
    return _LINE.fullmatch(next(iter(_text_of(head).strip().splitlines()), b"").strip()) is not None


def read_ranks(path: Path, options: ImportOptions) -> Ranks:
    ranks = _parse(path)
    pattern, special = _PUBLISHED.get(sha256_file(path)[:16], (None, {}))
    sidecar = _read_sidecar(sidecar_of(path))
    pattern = options.split_pattern or sidecar.get("pat_str") or pattern
    if pattern is None:
        raise InputError(
            f"{path}: a rank file does not say how text is split. Import it with --split-pattern "
            f"({', '.join(PATTERNS)}, or a regular expression), and --special-tokens NAME=ID,... if it has any."
        )
    try:
        tokenizers.Regex(pattern)
    except Exception as error:  # the library has no narrower type
        raise InputError(f"{path}: {pattern!r} is not a regular expression ({error}). Correct it.") from error
    if pattern not in PATTERNS and re.fullmatch(r"[\w-]+", pattern):
        raise InputError(f'{path}: there is no split pattern "{pattern}". Give {", ".join(PATTERNS)}, or a regex.')
    special = options.special_tokens or sidecar.get("special_tokens") or special
    _check_special(path, ranks, special)
    roles = {key: name for key, name in sidecar.items() if key.endswith("_token") and name in special}
    return Ranks(ranks, PATTERNS.get(pattern, pattern), special, sidecar.get("allowed_special", []), roles)


def _text_of(content: bytes) -> bytes:
    """Undo what an editor may have done: a BOM, or UTF-16."""
    return content.decode(encoding_of(content), "replace").encode()


def _parse(path: Path) -> dict[bytes, int]:
    ranks: dict[bytes, int] = {}
    used = set()
    for number, line in enumerate(_text_of(path.read_bytes()).splitlines(), 1):
        if not line.strip():
            continue
        try:
            if not (match := _LINE.fullmatch(line.strip())):
                raise ValueError("not a token in base64, a space and a rank")
            token, rank = base64.b64decode(match[1]), int(match[2])
            if token in ranks or rank in used:
                raise ValueError("its token or its rank is given twice")
            if len(token) > MAX_TOKEN_BYTES:
                raise ValueError(f"its token is over the limit of {MAX_TOKEN_BYTES:,} bytes")
        except ValueError as error:
            raise InputError(f"{path}, line {number}: {error}. Copy or download the file again.") from error
        ranks[token] = rank
        used.add(rank)
    if missing := [byte for byte in range(256) if bytes([byte]) not in ranks]:
        raise InputError(f"{path}: the byte 0x{missing[0]:02X} has no rank. Copy or download the file again.")
    return ranks


def _read_sidecar(path: Path) -> dict[str, Any]:
    if not path.is_file():
        return {}
    match content := read_unicode_json(path):
        case {"pat_str": str(), "special_tokens": dict(special)} if all(type(i) is int for i in special.values()):
            allowed = content.get("allowed_special", [])
            names = [value for key, value in content.items() if key.endswith("_token")]
            if isinstance(allowed, list) and all(isinstance(name, str) for name in (*allowed, *names)):
                return dict(content)
    raise InputError(f'{path}: it needs "pat_str", and "special_tokens" with ids. Correct it, or remove it.')


def _check_special(path: Path, ranks: Mapping[bytes, int], special: Mapping[str, int]) -> None:
    owners = {rank: token for token, rank in ranks.items()}
    for name, token_id in special.items():
        if not name or token_id < 0 or owners.setdefault(token_id, name.encode()) != name.encode():
            raise InputError(f"{path}: the special token {name!r} cannot have the id {token_id}. Give it a free one.")
    if max(owners) - len(owners) > MAX_UNUSED_IDS:
        raise InputError(f"{path}: over {MAX_UNUSED_IDS:,} ids below {max(owners)} are unused. Check that id.")
