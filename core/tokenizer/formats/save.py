"""A tokenizer folder: writing one from a model, and reading the model back."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import orjson

from tokenmill.errors import CheckError, InputError, TokenmillError
from tokenmill.io.files import read_json, read_unicode_json, write_json
from tokenmill.tokenizer.formats.hf_merges import describe_merges, merge_model_of
from tokenmill.tokenizer.formats.hf_pieces import describe_pieces
from tokenmill.tokenizer.formats.hf_saved import check_saved
from tokenmill.tokenizer.formats.names import (
    CONFIG_FILE,
    GENERATION_FILE,
    HF_FILE,
    INFO_FILE,
    SPM_FILE,
    TEMPLATE_FILE,
    TOOL_TEMPLATE_FILE,
)
from tokenmill.tokenizer.formats.spm_file import read_spm, spm_bytes
from tokenmill.tokenizer.model import ForeignModel, MergeModel, Model, PieceModel, Settings

SCHEMA = "tokenmill.tokenizer.v1"


# The generic class reads tokenizer.json as it stands. A model's own class would rebuild parts of it.
_CONFIG = {"tokenizer_class": "PreTrainedTokenizerFast", "clean_up_tokenization_spaces": False}


def save_tokenizer(model: Model | ForeignModel, folder: Path, *, model_max_length: int | None = None) -> None:
    """Write the files that we, sentencepiece and Hugging Face read. Without a length, the model's own is kept."""
    folder.mkdir(parents=True, exist_ok=True)
    settings = model.settings
    description, shadowed = describe(model)
    (folder / HF_FILE).write_bytes(orjson.dumps(description, option=orjson.OPT_APPEND_NEWLINE))
    if isinstance(model, PieceModel):
        (folder / SPM_FILE).write_bytes(spm_bytes(model))
    length = {} if model_max_length is None else {"model_max_length": model_max_length}
    write_json(folder / CONFIG_FILE, {**settings.config, **_CONFIG, **length})
    write_json(folder / GENERATION_FILE, _generation_config(description, settings))
    if settings.chat_template is not None:
        (folder / TEMPLATE_FILE).write_bytes(settings.chat_template.encode())
    if settings.tool_template is not None:
        (folder / TOOL_TEMPLATE_FILE).parent.mkdir(exist_ok=True)
        (folder / TOOL_TEMPLATE_FILE).write_bytes(settings.tool_template.encode())
    info = {"schema": SCHEMA, "model_type": "foreign" if isinstance(model, ForeignModel) else model.model_type}
    extras = {"shadowed_merges": shadowed, "neuro": dict(settings.neuro)}
    write_json(folder / INFO_FILE, info | {key: value for key, value in extras.items() if value})


def describe(model: Model | ForeignModel) -> tuple[dict[str, Any], list[list[int]]]:
    """Return the content of tokenizer.json, and the merges that it cannot hold."""
    if isinstance(model, MergeModel):
        return describe_merges(model)
    return describe_pieces(model) if isinstance(model, PieceModel) else dict(model.description), []


def refuse_actions(folder: Path) -> None:
    if (folder / "bpe.json").is_file() and not (folder / INFO_FILE).exists():
        raise InputError(
            f"{folder}: a tokenizer for actions, not text. Use `tokenmill actions shard` or tokenmill.actions."
        )


@contextmanager
def blaming(folder: Path) -> Iterator[None]:
    """Refuse a folder in which the block meets a part of the wrong shape."""
    try:
        yield
    except TokenmillError:
        raise
    except (FileNotFoundError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise CheckError(f"{folder}: a tokenizer file is missing or damaged ({error!r}). Copy it again.") from error


def read_folder(folder: Path) -> Model | ForeignModel:
    """Return whatever `save_tokenizer` was given."""
    refuse_actions(folder)
    info = read_json(folder / INFO_FILE)
    if not isinstance(info, dict) or info.get("schema") != SCHEMA:
        raise InputError(f"{folder / INFO_FILE}: its schema is not {SCHEMA}. A newer tokenmill may have written it.")
    with blaming(folder):
        template, for_tools = folder / TEMPLATE_FILE, folder / TOOL_TEMPLATE_FILE
        settings = Settings(
            config=dict(read_unicode_json(folder / CONFIG_FILE)),
            chat_template=template.read_bytes().decode() if template.exists() else None,
            tool_template=for_tools.read_bytes().decode() if for_tools.exists() else None,
            neuro=info.get("neuro", {}),
        )
        if info["model_type"] in ("unigram", "bpe"):
            return replace(read_spm(folder / SPM_FILE), settings=settings)
        description = orjson.loads((folder / HF_FILE).read_bytes())
        check_saved(description, folder / HF_FILE)
        if info["model_type"] == "foreign":
            return ForeignModel(description, settings)
        model = merge_model_of(description, settings, info.get("shadowed_merges", ()))
    if model is None:
        raise CheckError(f"{folder / HF_FILE}: no longer the byte-level BPE that was saved. Copy it again.")
    return model


def _generation_config(description: dict[str, Any], settings: Settings) -> dict[str, Any]:
    """Name the ids that start, pad and stop generation. A chat turn ends in <|im_end|>, not in the EOS token."""
    ids = {token["content"]: token["id"] for token in description["added_tokens"]}
    names = {role: settings.config.get(f"{role}_token") for role in ("bos", "eos", "pad")}
    names = {role: name if isinstance(name, str) else None for role, name in names.items()}
    config = {f"{role}_token_id": ids[name] for role, name in names.items() if name in ids}
    if "<|im_end|>" in ids and "<|im_end|>" in (settings.chat_template or ""):
        stops = [ids[name] for name in (names["eos"], "<|im_end|>") if name in ids]
        config["eos_token_id"] = list(dict.fromkeys(stops))
    return config
