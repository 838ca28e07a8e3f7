"""What the loader needs to know of a tokenizer, read from its files so that no encoder is imported."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import orjson

from tokenmill.dataset.manifest import TOKENIZER_FOLDER, Manifest
from tokenmill.errors import CheckError, InputError
from tokenmill.io.hashing import artifact_digest, hash_folder
from tokenmill.loader.folders import Folder
from tokenmill.tokenizer.ancestry import read_ancestors
from tokenmill.tokenizer.formats.names import CONFIG_FILE, HF_FILE, SPM_FILE

if TYPE_CHECKING:
    from tokenmill.api import Tokenizer

_MODEL_FILES = (HF_FILE, SPM_FILE)
_MAX_TOKENIZER_FILES = 100  # a larger folder is not a tokenizer's artifact, and is not worth hashing
_MAX_TOKENIZER_BYTES = 1 << 28


def check_tokenizer(folder: Folder, manifest: Manifest, tokenizer: "Tokenizer | str | os.PathLike[str]") -> None:
    """Refuse a tokenizer, given as an object, a path or a digest, in which the dataset's ids could mean other text."""
    given = os.fspath(tokenizer if isinstance(tokenizer, str | os.PathLike) else tokenizer.path)
    if given == manifest.tokenizer:
        return
    if not given.startswith("sha256:"):
        path = Path(given).expanduser()
        if not path.exists():
            raise InputError(f"{path}: no such tokenizer. Give its folder, its digest, or what load_tokenizer returns.")
        if manifest.tokenizer in _digests(path) or _has_same_model(folder, path):
            return
    raise CheckError(
        f"{folder.label('')}: these shards were made by the tokenizer {manifest.tokenizer[:19]}. {given} is neither "
        f'that one nor grown from it. Use the one in the dataset\'s "{TOKENIZER_FOLDER}" folder, or shard again.'
    )


def _digests(path: Path) -> Iterator[str]:
    """Yield the digests of a tokenizer's ancestors, and its own."""
    if path.is_dir() or path.name in _MODEL_FILES:
        home = path if path.is_dir() else path.parent
        yield from read_ancestors(home)
    if path.is_dir() and _is_small(path):
        yield artifact_digest(hash_folder(path))


def _is_small(folder: Path) -> bool:
    size = 0
    for count, path in enumerate(folder.rglob("*")):
        size += path.lstat().st_size
        if count >= _MAX_TOKENIZER_FILES or size > _MAX_TOKENIZER_BYTES:
            return False
    return True


def _has_same_model(folder: Folder, path: Path) -> bool:
    """A tokenizer's file, or a checkpoint's folder with a copy of it, has another digest but gives the same ids."""
    files = [path] if path.is_file() else [path / name for name in _MODEL_FILES if (path / name).is_file()]
    own = [_read(folder, name) for name in _MODEL_FILES]
    return bool(files) and all(file.read_bytes() in own for file in files)


def read_pad_id(folder: Folder, manifest: Manifest) -> int:
    """Return the pad token's id, else the EOS id, else 0. Padding is never trained on, so any id would do."""
    config = _read_json(folder, CONFIG_FILE)
    ids = {token["content"]: int(key) for key, token in config.get("added_tokens_decoder", {}).items()}
    ids = ids or {token["content"]: token["id"] for token in _read_json(folder, HF_FILE).get("added_tokens", [])}
    named = (ids[config[role]] for role in ("pad_token", "eos_token") if config.get(role) in ids)
    return int(next(named, manifest.framing.get("eos") or 0))


def _read(folder: Folder, name: str) -> bytes | None:
    try:
        return folder.read(f"{TOKENIZER_FOLDER}/{name}")
    except FileNotFoundError:
        return None


def _read_json(folder: Folder, name: str) -> Any:
    try:
        return orjson.loads(_read(folder, name) or "{}")
    except ValueError as error:
        label = folder.label(f"{TOKENIZER_FOLDER}/{name}")
        raise CheckError(f"{label}: not valid JSON. Restore the file from a copy.") from error
