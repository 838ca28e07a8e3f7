"""Give a safetensors checkpoint a row for each new token, as a stream: no tensor is ever held whole."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
import safetensors

from tokenmill.arrays.ragged import Array, Ragged
from tokenmill.arrays.tensor_layout import NUMPY_TYPES, Placement, pack_header, parse_header
from tokenmill.errors import InputError, suggest
from tokenmill.io.files import atomic_file

MAX_PADDING_ROWS = 2048

_FLOATS = ("F64", "F32", "F16", "BF16")
_CHUNK_BYTES = 8 << 20
_VOCABULARY_NAME = re.compile(r"emb|wte|shared|head|output|logits|predictions|vocab", re.IGNORECASE)
_SURE_NAME = re.compile(r"embed_tokens\.weight|lm_head\.|shared_head\.head")  # even inside a numbered layer
_OTHER_NAME = re.compile(r"(^|[./])\d+[./]|pos|wpe|token_type|norm|(^|[./])ln_", re.IGNORECASE)


@dataclass(frozen=True)
class Checkpoint:
    """A file's header. Tensors are in the order of their bytes, and may be of any type."""

    path: Path
    metadata: Mapping[str, str] | None
    tensors: Mapping[str, Placement]

    @classmethod
    def read(cls, path: Path) -> "Checkpoint":
        if not path.is_file():
            raise InputError(f"{path}: no such file. Check the path.")
        try:
            with safetensors.safe_open(path, "numpy"):  # the library checks the header against the file
                pass
        except safetensors.SafetensorError as error:
            raise InputError(
                f"{path}: not a whole safetensors file ({error}). If it is cut short or a Git LFS pointer, download it "
                "again. A PyTorch .bin file must first be saved as safetensors."
            ) from error
        with path.open("rb") as file:
            metadata, tensors = parse_header(file.read(int.from_bytes(file.read(8), "little")))
        return cls(path, metadata, dict(sorted(tensors.items(), key=lambda item: (item[1].start, item[1].size))))


def vocabulary_axes(tensors: Mapping[str, Placement], old: int, new: int, named: Sequence[str]) -> dict[str, int]:
    """Return the tensors that have an entry for each id, with the axis that the ids run along.

    Those that are not `named` are found by their size, which may be padded past the `old` vocabulary's.
    """
    axes = {name: _named_axis(tensors, name, old) for name in named} or _find_axes(tensors, old, new)
    for name in axes:
        if tensors[name].dtype not in _FLOATS:
            raise InputError(
                f"The tensor {name} is quantised ({tensors[name].dtype}), so its rows cannot be averaged. Resize the "
                "checkpoint that it was made from, and quantise again."
            )
    return axes


def _named_axis(tensors: Mapping[str, Placement], name: str, old: int) -> int:
    if name not in tensors:
        raise InputError(f'The checkpoint has no tensor "{name}".{suggest(name, tensors)}')
    fitting = [(size != old, axis) for axis, size in enumerate(tensors[name].shape) if size >= old]
    if not fitting:
        raise InputError(f"The tensor {name} is {list(tensors[name].shape)}: too small for {old:,} ids. Check --from.")
    return min(fitting)[1]


def _find_axes(tensors: Mapping[str, Placement], old: int, new: int) -> dict[str, int]:
    shapes = {name: tensor.shape for name, tensor in tensors.items() if len(tensor.shape) <= 2}
    likely = {name: shape for name, shape in shapes.items() if _SURE_NAME.search(name) or not _OTHER_NAME.search(name)}
    sizes = {
        size for name, shape in likely.items() if len(shape) == 2 and _VOCABULARY_NAME.search(name) for size in shape
    }
    padded = [size for size in sizes if old < size <= old + MAX_PADDING_ROWS and size % 8 == 0]
    rows = old if old in sizes else min(padded, default=old)
    if old not in sizes and new in sizes:
        raise InputError(
            f"The checkpoint has {new:,} rows already, as many as --to has ids. If those past {old:,} are only "
            "padding, name the tensors to overwrite with --tensor."
        )
    found = {name: shape for name, shape in likely.items() if rows in shape}
    found = found or {name: shape for name, shape in shapes.items() if shape[:1] == (rows,)}
    if not found:
        raise InputError(
            f"No tensor has a row for each of the {old:,} ids of --from (embedding sizes found: {sorted(sizes)}). "
            "Check that this is the checkpoint's own tokenizer, or name the tensors with --tensor."
        )
    if any(shape == (rows, rows) for shape in found.values()):
        raise InputError(
            f"The model's width equals its {rows:,} rows, so shapes do not show which tensors follow the vocabulary. "
            f"Name those with --tensor, from among: {', '.join(list(found)[:20])}."
        )
    return {name: shape.index(rows) for name, shape in found.items()}


def resized_shape(shape: Sequence[int], axis: int, ids: int) -> tuple[int, ...]:
    """Padding that is left over stays, so a tensor never shrinks."""
    return (*shape[:axis], max(shape[axis], ids), *shape[axis + 1 :])


def write_resized(checkpoint: Checkpoint, out: Path, axes: Mapping[str, int], old: int, pieces: Ragged) -> None:
    """Write a copy in which entry `old + i` of each tensor in `axes` is the mean of its entries `pieces[i]`."""
    tensors = dict(checkpoint.tensors)
    for name in tensors.keys() & axes:
        shape = resized_shape(tensors[name].shape, axes[name], old + len(pieces))
        tensors[name] = Placement.of(tensors[name].dtype, shape)
    with atomic_file(out) as temporary, temporary.open("wb") as target, checkpoint.path.open("rb") as source:
        target.write(pack_header(checkpoint.metadata, tensors, sort_keys=False))
        for name, tensor in checkpoint.tensors.items():
            if name in axes:
                _extend(source, target, tensor, axes[name], old, pieces)
            else:
                _copy(source, target, tensor.start, tensor.start + tensor.size)


def _copy(source: BinaryIO, target: BinaryIO, start: int, stop: int) -> None:
    source.seek(start)
    for at in range(start, stop, _CHUNK_BYTES):
        target.write(source.read(min(_CHUNK_BYTES, stop - at)))


def _extend(source: BinaryIO, target: BinaryIO, tensor: Placement, axis: int, old: int, pieces: Ragged) -> None:
    """Seen as [outer, ids, inner], each outer slab gets its old rows, the new ones, and any padding that is left."""
    shape = (math.prod(tensor.shape[:axis]), tensor.shape[axis], math.prod(tensor.shape[axis + 1 :]))
    if not math.prod(shape):
        return
    slabs = np.memmap(source, NUMPY_TYPES[tensor.dtype], "r", tensor.start, shape)
    row_bytes = shape[2] * slabs.itemsize
    for number, rows in enumerate(slabs):
        start = tensor.start + number * rows.nbytes
        _copy(source, target, start, start + old * row_bytes)
        for means in _means(rows, tensor.dtype, pieces):
            target.write(means.tobytes())
        _copy(source, target, start + (old + len(pieces)) * row_bytes, start + rows.nbytes)


def _means(rows: Array, dtype: str, pieces: Ragged) -> Iterator[Array]:
    for span in pieces.spans(max(_CHUNK_BYTES // (8 * rows.shape[1]), 1)):
        part = pieces.slice(*span)
        values = rows[part.data]
        if dtype == "BF16":
            values = (values.astype(np.uint32) << 16).view(np.float32)
        means = np.add.reduceat(values.astype(np.float64), part.offsets[:-1]) / part.lengths[:, None]
        yield _to_bfloat16(means) if dtype == "BF16" else means.astype(rows.dtype)


def _to_bfloat16(values: Array) -> Array:
    """Return the bits of the nearest bfloat16, the even one on ties."""
    bits = values.astype(np.float32).view(np.uint32)
    rounded: Array = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
    return rounded.astype("<u2")
