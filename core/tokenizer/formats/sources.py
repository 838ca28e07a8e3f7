"""Tokenizers from elsewhere: telling their formats apart by content, and reading each into a model."""

from dataclasses import dataclass, replace
from pathlib import Path

import orjson

from tokenmill.errors import InputError
from tokenmill.io.files import LFS_POINTER, encoding_of, read_json
from tokenmill.tokenizer.encode.libraries import Encode, TokenizersLibrary, sentencepiece_ids
from tokenmill.tokenizer.encode.plain import plain_encoder
from tokenmill.tokenizer.formats.hf_folder import read_hf
from tokenmill.tokenizer.formats.hf_merges import merge_model_of
from tokenmill.tokenizer.formats.names import CONFIG_FILE, HF_FILE, HF_PATTERNS, INFO_FILE, RECORD_FILES, SPM_FILE
from tokenmill.tokenizer.formats.neuro import is_neuro, read_neuro
from tokenmill.tokenizer.formats.ranks import is_ranks, read_ranks, sidecar_of
from tokenmill.tokenizer.formats.save import describe, read_folder, refuse_actions
from tokenmill.tokenizer.formats.spm_file import read_spm
from tokenmill.tokenizer.model import ForeignModel, Model, PieceModel
from tokenmill.tokenizer.options import ImportOptions
from tokenmill.tokenizer.text.patterns import IMPORTED_AS_OURS
from tokenmill.tokenizer.vocabulary import vocabulary_of

MAX_FILE_BYTES = 512 << 20


@dataclass(frozen=True)
class ImportedModel:
    format: str
    model: Model | ForeignModel
    original: Encode | None = None
    """Encodes as the format's own library does with the original files."""


def source_files(path: Path) -> list[Path]:
    """Return the files that may shape a tokenizer read from `path`, refusing any that cannot be part of one."""
    if not path.exists():
        raise InputError(f"{path}: no such file or folder. Check the path.")
    files = {path, sidecar_of(path)} if not path.is_dir() else set()
    if path.is_dir() or path.name in (HF_FILE, SPM_FILE):
        folder = path if path.is_dir() else path.parent
        patterns = (*HF_PATTERNS, INFO_FILE, *RECORD_FILES, "*.tiktoken", "*.tiktoken.json", "neuro*.json")
        files.update(file for pattern in patterns for file in folder.glob(pattern))
    found = sorted(file for file in files if file.is_file())
    for file in found:
        if file.stat().st_size > MAX_FILE_BYTES:
            raise InputError(
                f"{file}: over the limit of {MAX_FILE_BYTES >> 20} MB. Give the tokenizer, not the weights."
            )
    return found


def read_source(path: Path, options: ImportOptions | None = None) -> ImportedModel:
    options = options or ImportOptions()
    files = source_files(path)
    folder = path if path.is_dir() else path.parent
    if not files:
        refuse_actions(folder)
    if folder / INFO_FILE in files and (model := _unedited(folder)):
        source = ImportedModel("tokenmill", model)
    else:
        source = _read_by_content(_main_file(path, files), options)
    if source.format != "tiktoken" and (options.split_pattern or options.special_tokens):
        raise InputError(f"{path}: --split-pattern and --special-tokens are for tiktoken rank files. Leave them out.")
    return replace(source, model=_with_roles(path, source.model, options))


def _unedited(folder: Path) -> Model | ForeignModel | None:
    """Read a folder of ours, unless its tokenizer.json has since been changed and spm.model has not."""
    model = read_folder(folder)
    if isinstance(model, PieceModel) and (folder / HF_FILE).exists():
        return model if read_json(folder / HF_FILE) == orjson.loads(orjson.dumps(describe(model)[0])) else None
    return model


def _main_file(path: Path, files: list[Path]) -> Path:
    """Return the one vocabulary file of a folder that is not a Hugging Face one, or else the path itself."""
    if not path.is_dir() or any(file.name in (HF_FILE, CONFIG_FILE, "config.json") for file in files):
        return path
    lone = [file for file in files if file.suffix in (".model", ".tiktoken") or file.name.startswith("neuro")]
    if len(lone) > 1:
        raise InputError(f"{path}: it holds both {lone[0].name} and {lone[1].name}. Give the path of one.")
    return lone[0] if lone else path


def _read_by_content(path: Path, options: ImportOptions) -> ImportedModel:
    head = b"{" if path.is_dir() else _head(path)
    if head.startswith(LFS_POINTER):
        raise InputError(f"{path}: a Git LFS pointer, not the file itself. Run `git lfs pull`, or download it.")
    if is_ranks(head):
        ranks = read_ranks(path, options)
        return ImportedModel("tiktoken", ranks.model(), ranks.library_encode)
    if not head.decode(encoding_of(head), "replace").lstrip(" \t\r\n").startswith("{"):
        if not head.startswith(b"\n"):  # the tag of a ModelProto's first piece
            raise InputError(
                f"{path}: not a tokenizer. Give a SentencePiece .model, a Hugging Face folder or tokenizer.json, "
                "a tiktoken rank file, or a NeuroTokenizer JSON."
            )
        return ImportedModel("sentencepiece", read_spm(path), lambda texts: sentencepiece_ids(path, texts))
    if path.is_file() and is_neuro(content := read_json(path)) and (content or path.name != HF_FILE):
        neuro = read_neuro(path)
        return ImportedModel("neuro", neuro, plain_encoder(neuro))
    foreign = read_hf(path, options.roles)
    merging = merge_model_of(foreign.description, foreign.settings, ())
    model = merging if merging and merging.split in IMPORTED_AS_OURS else foreign
    return ImportedModel("hf", model, lambda texts: TokenizersLibrary(foreign.description).encode(texts))


def _head(path: Path) -> bytes:
    if not path.is_file():
        raise InputError(f"{path}: not a regular file. Copy the tokenizer to one.")
    with path.open("rb") as file:
        return file.read(1 << 14)


def _with_roles(path: Path, model: Model | ForeignModel, options: ImportOptions) -> Model | ForeignModel:
    if not options.roles:
        return model
    vocabulary = vocabulary_of(model)
    for role, name in options.roles.items():
        if vocabulary.names.get(name) not in vocabulary.control_ids:
            flag = role.replace("_", "-")
            raise InputError(f"{path}: --{flag} {name!r} is not one of its control tokens. Check the spelling.")
    return replace(model, settings=replace(model.settings, config={**model.settings.config, **options.roles}))
