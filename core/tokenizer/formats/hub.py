"""Tokenizer files from the Hugging Face hub. Only data files are fetched: no weights and no code."""

import re
from pathlib import Path

from tokenmill.errors import InputError
from tokenmill.imports import require
from tokenmill.io.locations import redact
from tokenmill.tokenizer.formats.names import HF_PATTERNS

_HUB_ID = re.compile(r"(?:\w[\w.-]*/)?\w[\w.-]*")


def is_hub_id(source: str) -> bool:
    """Tell a hub id from a path, even a mistyped one, which should not be sent anywhere."""
    local = Path(source.partition("/")[0]).exists() or Path(source).suffix in (".json", ".model", ".tiktoken", ".txt")
    return _HUB_ID.fullmatch(source) is not None and not local


def download(hub_id: str, revision: str | None) -> Path:
    """Return the folder in the hub's cache. Its name is the commit."""
    hub = require("huggingface_hub", extra="hf")
    require("huggingface_hub.utils", extra="hf").disable_progress_bars()
    try:
        folder = hub.snapshot_download(
            hub_id, revision=revision, allow_patterns=list(HF_PATTERNS), ignore_patterns=["*/*.model"]
        )
    except Exception as error:  # its own errors, and those of whichever HTTP library it uses
        reason = redact(str(error).strip().partition("\n")[0])
        raise InputError(
            f"{hub_id}: no such path here, and the hub did not give it ({reason}). Check the id and the revision; "
            "for a gated model, set HF_TOKEN."
        ) from error
    return Path(folder)
