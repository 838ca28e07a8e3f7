"""Hugging Face tokenizer files from elsewhere. They are checked against each other, and no code in them runs."""

import importlib.util
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tokenmill.errors import InputError
from tokenmill.imports import require
from tokenmill.io.files import encoding_of, read_json, read_unicode_json
from tokenmill.tokenizer.encode.hf import COMPILES, hf_tokenizer, refusing
from tokenmill.tokenizer.formats.hf_editing import EditedFile
from tokenmill.tokenizer.formats.names import CONFIG_FILE, HF_FILE, TEMPLATE_FILE, TOOL_TEMPLATE_FILE
from tokenmill.tokenizer.formats.spm_file import read_spm
from tokenmill.tokenizer.model import ForeignModel, Settings, fits_ids

_GENERIC_CLASSES = ("PreTrainedTokenizerFast", "TokenizersBackend")
_ROLES = ("bos_token", "eos_token", "pad_token", "unk_token", "sep_token", "cls_token", "mask_token")
_KEPT = ("model_max_length", "padding_side", "truncation_side", "model_input_names")
_USUAL_NAMES = {
    "bos_token": ("<|bos|>", "<s>", "<|begin_of_text|>", "<bos>"),
    "eos_token": ("<|eos|>", "</s>", "<|end_of_text|>", "<|endoftext|>", "<eos>"),
    "pad_token": ("<|pad|>", "<pad>", "[PAD]"),
    "unk_token": ("<|unk|>", "<unk>", "[UNK]"),
}


def read_hf(path: Path, roles: Mapping[str, str]) -> ForeignModel:
    """Read a folder as AutoTokenizer does, or a tokenizer.json as it stands. `roles` overrides the named tokens."""
    folder = path if path.is_dir() else path.parent
    beside = path.is_dir() or path.name == HF_FILE
    config = _table(folder / "special_tokens_map.json") | _table(folder / CONFIG_FILE) if beside else {}
    model_config = _table(folder / "config.json") if beside else {}
    file = folder / HF_FILE if path.is_dir() else path
    library = _open_file(file) if file.exists() else None
    named = {role: name for role in _ROLES if (name := _content(config.get(role)))}
    by_class = path.is_dir() and _needs_class(folder, config, model_config, has_file=library is not None)
    if library is not None and beside:
        _check_against(library, folder, config, named, may_add=by_class)
    if by_class or library is None:
        library, named = _open_by_class(folder)
    else:
        named = _implied_roles(library, config, model_config) | named
    named |= roles
    for role, name in roles.items():
        if library.token_to_id(name) is None:
            raise InputError(
                f"{path}: --{role.replace('_', '-')} {name!r} is not one of its tokens. Check the spelling."
            )
    special = {token.content for token in library.get_added_tokens_decoder().values() if token.special}
    library.add_special_tokens(sorted(set(named.values()) - special))
    description = json.loads(library.to_str()) | {"truncation": None, "padding": None}
    _check_model(path, library, description)
    kept = {key: config[key] for key in _KEPT if config.get(key) is not None}
    templates = _templates(folder, config) if beside else {}
    settings = Settings({**kept, **named}, templates.get("default"), tool_template=templates.get("tool_use"))
    return ForeignModel(description, settings)


def _table(path: Path) -> dict[str, Any]:
    read = read_json if path.name == HF_FILE else read_unicode_json  # the library checks that one
    value = read(path) if path.exists() else {}
    if not isinstance(value, dict):
        raise InputError(f"{path}: not a JSON object. Copy or download it again.")
    return value


def _content(token: object) -> str | None:
    name = token.get("content") if isinstance(token, dict) else token
    return name if isinstance(name, str) else None


def _open_file(path: Path) -> Any:
    content = _table(path)
    if content.get("version") == "2.0":
        raise InputError(
            f"{path}: it is in the format 2.0 of tokenizers 1.0, which transformers and tokenmill do not keep. "
            "Import the file as it was before that library saved it."
        )
    with refusing(path):
        library = EditedFile(content) if COMPILES else hf_tokenizer(json.dumps(content).encode())
    _check_ids(library, path, ((token["content"], token["id"]) for token in content.get("added_tokens") or ()))
    return library


def _check_ids(library: Any, path: Path, claims: Iterable[tuple[str | None, object]]) -> None:
    """The library gives added tokens new ids when a file's do not fit, and only warns."""
    for name, token_id in claims:
        found = None if name is None else library.token_to_id(name)
        if str(found) != str(token_id):
            has = "lacks it" if found is None else f"gives it {found}"
            raise InputError(
                f"{path}: the token {name!r} has the id {token_id} here, but the vocabulary {has}. "
                "Take all of the tokenizer's files from one revision."
            )


def _check_against(
    library: Any, folder: Path, config: dict[str, Any], named: Mapping[str, str], *, may_add: bool
) -> None:
    """Refuse files that contradict tokenizer.json. With `may_add`, the config may list further added tokens."""
    listed = config.get("added_tokens_decoder")
    claims = [(_content(token), token_id) for token_id, token in listed.items()] if isinstance(listed, dict) else []
    further = {name for name, _ in claims if may_add and name and library.token_to_id(name) is None}
    _check_ids(library, folder / CONFIG_FILE, (claim for claim in claims if claim[0] not in further))
    _check_ids(library, folder / "vocab.json", _table(folder / "vocab.json").items())
    for role, name in named.items():
        if library.token_to_id(name) is None and name not in further:
            raise InputError(
                f"{folder / CONFIG_FILE}: its {role} {name!r} is not in {HF_FILE}. "
                "Take all of the tokenizer's files from one revision."
            )


def _needs_class(folder: Path, config: dict[str, Any], model_config: dict[str, Any], *, has_file: bool) -> bool:
    """Tell whether a class of transformers has a say. It may rebuild the pipeline, and name tokens by default."""
    code = config.get("auto_map")
    if code and (not isinstance(code, dict) or "AutoTokenizer" in code):
        remedy = (
            f"Import {folder / HF_FILE} to take that file as it stands" if has_file else "Import its vocabulary file"
        )
        raise InputError(f"{folder / CONFIG_FILE}: this tokenizer brings its own code, which we never run. {remedy}.")
    name = config.get("tokenizer_class") or model_config.get("model_type")
    return bool(name) and name not in _GENERIC_CLASSES and importlib.util.find_spec("transformers") is not None


def _open_by_class(folder: Path) -> tuple[Any, dict[str, str]]:
    expected = _vocabulary_size(folder)
    transformers = require("transformers", extra="hf")
    try:
        auto = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False, local_files_only=True)
        library = auto.backend_tokenizer
    except Exception as error:
        raise InputError(
            f"{folder}: transformers cannot make a fast tokenizer of it ({str(error).strip()[:300]}). "
            f"Check that {CONFIG_FILE} and the vocabulary files are all there."
        ) from error
    if library.get_vocab_size() < expected:  # a class that finds none of its own files comes up blank
        raise InputError(
            f"{folder}: {type(auto).__name__} finds {library.get_vocab_size():,} of the {expected:,} tokens. "
            f"Check that {CONFIG_FILE} belongs to these vocabulary files."
        )
    return library, {role: str(name) for role, name in auto.special_tokens_map.items() if role in _ROLES}


def _vocabulary_size(folder: Path) -> int:
    if (folder / HF_FILE).exists():
        return len(_table(folder / HF_FILE)["model"]["vocab"])
    if (folder / "vocab.json").exists() and (folder / "merges.txt").exists():
        return len(_table(folder / "vocab.json"))
    if (folder / "vocab.txt").exists():
        return len(set((folder / "vocab.txt").read_bytes().split()))
    for path in sorted(folder.glob("*.model")):
        return read_spm(path).vocab_size
    raise InputError(
        f"{folder}: no tokenizer here. It needs {HF_FILE}, vocab.json with merges.txt, vocab.txt, or a .model file."
    )


def _implied_roles(library: Any, config: dict[str, Any], model_config: dict[str, Any]) -> dict[str, str]:
    """Take roles from the ids in the model's config.json; with no configuration at all, from the usual names."""
    special = {i: token.content for i, token in library.get_added_tokens_decoder().items() if token.special}
    if not config and not model_config:
        usual = {role: [name for name in names if name in special.values()] for role, names in _USUAL_NAMES.items()}
        return {role: names[0] for role, names in usual.items() if names}
    ids = {role: model_config.get(f"{role}_id") for role in _ROLES if role not in config}
    return {role: special[i] for role, i in ids.items() if isinstance(i, int) and i in special}


def _check_model(path: Path, library: Any, description: dict[str, Any]) -> None:
    model, ids = description["model"], library.get_vocab()
    if len(ids) <= len(description["added_tokens"]):
        problem = "its vocabulary is empty"
    elif len(set(ids.values())) < len(ids):
        problem = "two of its tokens have one id"
    elif not fits_ids(max(ids.values()), len(ids)):
        problem = f"it has the id {max(ids.values())}, for only {len(ids):,} tokens"
    elif model["type"] in ("WordPiece", "WordLevel") and model["unk_token"] not in model["vocab"]:
        problem = f"its unknown token {model['unk_token']!r} is not in its vocabulary"
    else:
        model.pop("dropout", None)  # it would make the ids random
        return
    raise InputError(f"{path}: {problem}. Copy or download the tokenizer again.")


def has_tool_template(path: Path) -> bool:
    folder = path if path.is_dir() else path.parent
    return (path.is_dir() or path.name == HF_FILE) and "tool_use" in _templates(folder, _table(folder / CONFIG_FILE))


def _templates(folder: Path, config: dict[str, Any]) -> dict[str, str]:
    """Return the chat templates by name. Files come before the configuration, as in transformers."""
    files = {"default": folder / TEMPLATE_FILE, "tool_use": folder / TOOL_TEMPLATE_FILE}
    saved = {name: _template_text(file) for name, file in files.items() if file.exists()}
    if "default" in saved:
        return saved
    inline = config.get("chat_template") or _table(folder / "chat_template.json").get("chat_template")
    entries = inline if isinstance(inline, list) else [{"name": "default", "template": inline}]
    named = {str(entry.get("name")): entry.get("template") for entry in reversed(entries) if isinstance(entry, dict)}
    return {name: text for name, text in named.items() if isinstance(text, str)} | saved


def _template_text(file: Path) -> str:
    try:
        return file.read_text(encoding_of(file.read_bytes()))
    except UnicodeDecodeError as error:
        raise InputError(f"{file}: not UTF-8 ({error}). Save it as UTF-8.") from error
