"""Safetensors files: written by the library, read as memory-mapped NumPy views."""

import json
import mmap
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from tokenmill.errors import CheckError
from tokenmill.ragged import Array

_DTYPES = {
    "BOOL": "?", "U8": "u1", "I8": "i1", "U16": "<u2", "I16": "<i2", "U32": "<u4", "I32": "<i4",
    "U64": "<u8", "I64": "<i8", "F16": "<f2", "F32": "<f4", "F64": "<f8",
}  # fmt: skip


def write_tensors(path: Path, tensors: Mapping[str, Array], *, schema: str) -> None:
    """Write a file whose bytes depend on the tensors alone.

    There is one metadata key, since the library writes several in an order that changes from run to run. Python does
    the writing, so that a full disk is an OSError.
    """
    arrays = {name: np.ascontiguousarray(array) for name, array in tensors.items()}
    path.write_bytes(safetensors.numpy.save(arrays, metadata={"schema": schema}))


def map_tensors(path: Path, *, schema: str) -> dict[str, Array]:
    """Return read-only views of a file's tensors. The file stays open until the last view is dropped."""
    try:
        with safetensors.safe_open(path, "numpy") as checked:  # the library checks the header against the size
            found = (checked.metadata() or {}).get("schema")
    except (safetensors.SafetensorError, FileNotFoundError) as error:
        raise CheckError(f"{path}: not a whole safetensors file ({error}). Restore it, or build it again.") from error
    if found != schema:
        raise CheckError(f"{path}: its schema is {found!r}, not {schema!r}. A newer tokenmill may have written it.")
    with path.open("rb") as file:
        memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    body = 8 + int.from_bytes(memory[:8], "little")
    header = json.loads(memory[8:body])
    del header["__metadata__"]
    tensors = {}
    for name, entry in header.items():
        if entry["dtype"] not in _DTYPES:
            raise CheckError(f"{path}: tensor {name} has the unexpected type {entry['dtype']}. Build it again.")
        start, end = entry["data_offsets"]
        raw = np.frombuffer(memory, np.uint8, end - start, body + start)
        tensors[name] = raw.view(_DTYPES[entry["dtype"]]).reshape(entry["shape"])
    return tensors
