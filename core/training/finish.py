"""From a trained model to a tokenizer folder that has been checked against the stock libraries."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tokenmill.arrays.documents import Documents
from tokenmill.io.files import write_json
from tokenmill.sampling.sample import Sample, read_passages
from tokenmill.tokenizer.agreement import check_tokenizer
from tokenmill.tokenizer.details import TokenizerDetails
from tokenmill.tokenizer.engine import Engine, open_engine
from tokenmill.tokenizer.formats.names import TRAINING_FILE
from tokenmill.tokenizer.formats.save import save_tokenizer
from tokenmill.tokenizer.model import Model
from tokenmill.training.options import DEFAULT_MODEL_MAX_LENGTH, TrainOptions

SCHEMA = "tokenmill.training.v1"

_CHECKED_PASSAGES = 500
_ALWAYS_RECORDED = {
    "model_type", "trainer", "character_coverage", "byte_fallback", "code_fidelity_mode", "split_by_whitespace",
    "split_digits", "user_symbols", "special_tokens", "reserved_tokens",
}  # fmt: skip


def write_tokenizer(
    folder: Path, model: Model, sample: Sample, options: TrainOptions, vocab_size: int, counting: Mapping[str, int]
) -> TokenizerDetails:
    """Write the files, and return the tokenizer's details. Raises CheckError if a library gives other ids."""
    max_length = options.model_max_length or DEFAULT_MODEL_MAX_LENGTH
    save_tokenizer(model, folder, model_max_length=max_length)
    manifest = {
        "schema": SCHEMA,
        **sample.manifest,
        **_recorded_settings(options),
        "vocab_size": model.vocab_size,
        "requested_vocab_size": vocab_size,
        "deterministic": True,
        "tokenizer_model_max_length": max_length,
        **({"counting": dict(counting)} if counting else {}),
    }
    write_json(folder / TRAINING_FILE, manifest)
    held_out = sample.held_out()
    # A corpus too small to have held-out text is checked on what it has.
    checked = held_out.ragged("text") if len(held_out) else read_passages(sample.parts[0])
    details = check_tokenizer(folder, checked.slice(0, min(len(checked), _CHECKED_PASSAGES)).strings())
    return replace(details, trainer=options.trainer, bytes_per_token=_bytes_per_token(open_engine(folder), held_out))


def _recorded_settings(options: TrainOptions) -> dict[str, Any]:
    """Any setting but the first ones is written only where it is in use, so that a new one changes no digest."""
    changed = options.model_dump(exclude_defaults=True, exclude={"vocab_size", "deterministic", "model_max_length"})
    return options.model_dump(include=_ALWAYS_RECORDED) | changed


def _bytes_per_token(engine: Engine, held_out: Documents) -> dict[str, float]:
    if not len(held_out):
        return {}
    texts, (domains, codes) = held_out.ragged("text"), held_out.ragged("domain").categories()
    sizes, tokens = np.bincount(codes, texts.lengths), np.bincount(codes, engine.encode(texts).lengths)
    return {name: round(float(sizes[code] / tokens[code]), 4) for code, name in enumerate(domains) if tokens[code]}
