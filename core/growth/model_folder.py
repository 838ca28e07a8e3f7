"""Resizing a checkpoint as people keep it: one file, or a Hugging Face folder with its shards and its config."""

import json
import math
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tokenmill.arrays.ragged import Ragged
from tokenmill.arrays.tensor_layout import NUMPY_TYPES, Placement
from tokenmill.errors import InputError
from tokenmill.growth.checkpoint import Checkpoint, resized_shape, vocabulary_axes, write_resized
from tokenmill.io.files import fsync, read_json
from tokenmill.io.leases import staging
from tokenmill.tokenizer.formats.model_inputs import name_model_inputs
from tokenmill.tokenizer.formats.names import GENERATION_FILE

_CONFIG_FILE = "config.json"
_INDEX_FILES = "*.safetensors.index.json"


@dataclass(frozen=True)
class Shapes:
    before: list[int]
    after: list[int]


@dataclass(frozen=True)
class Resized:
    path: str
    added: int
    vocab_size: int
    tensors: dict[str, Shapes]


def resize_checkpoint(
    weights: Path, out: Path, old: int, pieces: Ragged, *, named: Sequence[str], tokenizer: Path
) -> Resized:
    """Write a copy with a row for each of `pieces` after the `old` ones, and return what changed.

    A folder gives a folder that loads as it is, with the files of `tokenizer` in it.
    """
    paths = sorted(weights.glob("*.safetensors")) if weights.is_dir() else [weights]
    if not paths:
        raise InputError(f"{weights} has no .safetensors file. A PyTorch .bin file must first be saved as safetensors.")
    checkpoints = [Checkpoint.read(path) for path in paths]
    tensors = {name: tensor for checkpoint in checkpoints for name, tensor in checkpoint.tensors.items()}
    try:
        axes = vocabulary_axes(tensors, old, old + len(pieces), named)
    except InputError as error:
        raise InputError(f"{weights}: {error}") from None
    shapes = {name: resized_shape(tensors[name].shape, axis, old + len(pieces)) for name, axis in axes.items()}
    rows = max(shapes[name][axis] for name, axis in axes.items())
    _check_out(weights, out)
    if weights.is_dir():
        with staging(out.parent) as staged:
            folder = Path(shutil.copytree(tokenizer, staged / "model", copy_function=shutil.copyfile))
            folder.chmod(0o755)  # a stored folder may be read-only
            name_model_inputs(folder)
            for checkpoint in checkpoints:
                write_resized(checkpoint, folder / checkpoint.path.name, axes, old, pieces)
            _write_descriptions(weights, folder, {tensors[name].shape[axis] for name, axis in axes.items()}, rows)
            _write_indexes(weights, folder, tensors, shapes)
            folder.rename(out)
            fsync(out.parent)
    else:
        write_resized(checkpoints[0], out, axes, old, pieces)
    changed = {name: Shapes(list(tensors[name].shape), list(shapes[name])) for name in sorted(axes)}
    return Resized(str(out), len(pieces), rows, changed)


def _check_out(weights: Path, out: Path) -> None:
    if weights.is_dir():
        if out.exists() and (not out.is_dir() or any(out.iterdir())):
            raise InputError(f"{out} exists. For a model folder, give --out a new or empty folder.")
    elif out.is_dir() or (out.exists() and out.samefile(weights)):
        raise InputError(f"{out} is a folder, or the checkpoint itself. Give --out a new file.")


def _write_descriptions(source: Path, folder: Path, old_rows: set[int], rows: int) -> None:
    def resized(config: Any) -> Any:
        if not isinstance(config, dict):
            return config
        return {
            key: rows if key.endswith("vocab_size") and value in (*old_rows,) else resized(value)
            for key, value in config.items()
        }

    if (source / _CONFIG_FILE).is_file():
        _write(folder / _CONFIG_FILE, resized(read_json(source / _CONFIG_FILE)))
    if (source / GENERATION_FILE).is_file():
        shutil.copyfile(source / GENERATION_FILE, folder / GENERATION_FILE)


def _write_indexes(
    source: Path, folder: Path, tensors: Mapping[str, Placement], shapes: Mapping[str, Sequence[int]]
) -> None:
    """Tensors stay in their shards, so only the totals change."""
    sizes = [(tensors[name], math.prod(shape) - math.prod(tensors[name].shape)) for name, shape in shapes.items()]
    gained = {
        "total_parameters": sum(count for _, count in sizes),
        "total_size": sum(count * NUMPY_TYPES[tensor.dtype].itemsize for tensor, count in sizes),
    }
    for path in source.glob(_INDEX_FILES):
        match index := read_json(path):
            case {"metadata": dict(totals)}:
                totals.update({key: totals[key] + gained[key] for key in gained if isinstance(totals.get(key), int)})
        _write(folder / path.name, index)


def _write(path: Path, value: object) -> None:
    path.write_text(json.dumps(value, indent=2) + "\n")  # unlike our own files, a model's config may hold Infinity
