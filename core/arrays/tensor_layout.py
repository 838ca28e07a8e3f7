"""Where each tensor lies in a safetensors file.

The library needs a whole local file, has no bfloat16 for NumPy, and writes only from memory. Knowing the layout lets
us check a remote shard from its first bytes, and fill a large file piece by piece.
"""

import json
import math
import mmap
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import orjson

from tokenmill.arrays.ragged import Array
from tokenmill.errors import CheckError

MAX_HEADER_BYTES = 1 << 20

# NumPy has no bfloat16, so its bits travel as uint16.
NUMPY_TYPES = {
    name: np.dtype(code)
    for name, code in {
        "BOOL": "?", "U8": "u1", "I8": "i1", "U16": "<u2", "I16": "<i2", "U32": "<u4", "I32": "<i4",
        "U64": "<u8", "I64": "<i8", "F16": "<f2", "BF16": "<u2", "F32": "<f4", "F64": "<f8",
    }.items()
}  # fmt: skip

_MAX_AXES, _MAX_ITEMS = 64, 1 << 59  # NumPy's limits, which also hold for an empty array
_FIRST_READ_BYTES = 4096  # holds any header of ours, so that a remote file costs one request


@dataclass(frozen=True, slots=True)
class Placement:
    """One tensor: its safetensors type, its shape, its first byte in the file, and its number of bytes."""

    dtype: str
    shape: tuple[int, ...]
    start: int
    size: int

    @classmethod
    def of(cls, dtype: str, shape: tuple[int, ...]) -> "Placement":
        """Describe a tensor that has no place yet."""
        return cls(dtype, shape, 0, math.prod(shape) * NUMPY_TYPES[dtype].itemsize)

    def view(self, memory: mmap.mmap | bytes) -> Array:
        """Return the tensor, given the whole file's bytes."""
        return np.frombuffer(memory, NUMPY_TYPES[self.dtype], math.prod(self.shape), self.start).reshape(self.shape)

    def read(self, read: Callable[[int, int], bytes]) -> Array:
        """Return the tensor, given a function that reads `count` bytes of the file from `start`."""
        return np.frombuffer(read(self.start, self.size), NUMPY_TYPES[self.dtype]).reshape(self.shape)


@dataclass(frozen=True)
class TensorLayout:
    metadata: Mapping[str, str]
    tensors: Mapping[str, Placement]


def parse_header(text: bytes) -> tuple[dict[str, str] | None, dict[str, Placement]]:
    """Return the metadata and the tensors, unchecked. `text` is the header, without the 8 bytes of its length."""
    header = orjson.loads(text)  # which, like the library, takes only strict JSON in UTF-8
    metadata, tensors = header.pop("__metadata__", None), {}
    for name, entry in header.items():
        start, end = entry["data_offsets"]
        if not isinstance(entry["shape"], list):
            raise ValueError(f"tensor {name!r} has no shape")
        tensors[name] = Placement(entry["dtype"], tuple(entry["shape"]), 8 + len(text) + start, end - start)
    return metadata, tensors


def pack_header(metadata: Mapping[str, str] | None, tensors: Mapping[str, Placement], *, sort_keys: bool) -> bytes:
    """Return the first bytes of a file in which these tensors follow one another, wherever they lay before."""
    header: dict[str, object] = {} if metadata is None else {"__metadata__": dict(metadata)}
    end = 0
    for name, tensor in tensors.items():
        header[name] = {"dtype": tensor.dtype, "shape": tensor.shape, "data_offsets": [end, end := end + tensor.size]}
    text = json.dumps(header, sort_keys=sort_keys, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text


def read_layout(read: Callable[[int, int], bytes], size: int, label: str) -> TensorLayout:
    """Parse a header and check it against the file's size. `read(start, count)` returns bytes of the file."""
    try:
        head = read(0, min(size, _FIRST_READ_BYTES))
        body = 8 + int.from_bytes(head[:8], "little")
        if body > min(size, MAX_HEADER_BYTES):
            raise ValueError("it has no whole header")
        text = head[8:body] if body <= len(head) else read(8, body - 8)
        metadata, tensors = parse_header(text)
        json.loads(text, object_pairs_hook=_refuse_repeats)
        for name, tensor in tensors.items():
            whole = all(type(number) is int and number >= 0 for number in (tensor.start, tensor.size, *tensor.shape))
            if not whole or len(tensor.shape) > _MAX_AXES or math.prod(filter(None, tensor.shape)) > _MAX_ITEMS:
                raise ValueError(f"tensor {name!r} has an impossible shape")
            if tensor.size != Placement.of(tensor.dtype, tensor.shape).size:
                raise ValueError(f"the shape of tensor {name!r} does not match its bytes")
        if metadata is not None and not all(isinstance(value, str) for value in metadata.values()):
            raise ValueError("its metadata is not all text")
        layout = TensorLayout(metadata or {}, tensors)
        end = body
        for start, length in sorted((tensor.start, tensor.size) for tensor in tensors.values()):
            if start != end:
                raise ValueError("its tensors overlap or leave a gap")
            end += length
        if end != size:
            raise ValueError(f"it has {size:,} bytes where its header needs {end:,}")
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        problem = error if type(error) is ValueError else "its header is damaged"
        raise CheckError(f"{label}: not a whole safetensors file ({problem}). Restore it, or make it again.") from error
    return layout


def _refuse_repeats(entries: list[tuple[str, object]]) -> None:
    if len(dict(entries)) < len(entries):
        raise ValueError("its header gives a key twice")


def map_file(path: Path) -> tuple[mmap.mmap | bytes, TensorLayout]:
    """Map a local file, which stays open until the map and its last view are dropped."""
    with path.open("rb") as file:
        memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if path.stat().st_size else b""
    return memory, read_layout(lambda start, count: memory[start : start + count], len(memory), str(path))


def plan_layout(
    metadata: Mapping[str, str], shapes: Mapping[str, tuple[str, tuple[int, ...]]]
) -> tuple[bytes, TensorLayout]:
    """Return the first bytes of a file with these (type, shape) tensors, and where their data goes, in order."""
    names = sorted(shapes, key=lambda name: (-NUMPY_TYPES[shapes[name][0]].itemsize, name))  # keeps all aligned
    header = pack_header(metadata, {name: Placement.of(*shapes[name]) for name in names}, sort_keys=True)
    placed = parse_header(header[8:])[1]
    return header, TensorLayout(metadata, {name: placed[name] for name in names})
