"""Safetensors files of NumPy arrays: written without a copy in memory, and read as memory-mapped views."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from tokenmill.arrays.ragged import Array
from tokenmill.arrays.tensor_layout import NUMPY_TYPES, map_file, plan_layout
from tokenmill.errors import CheckError

_TYPE_NAMES = {dtype: name for name, dtype in NUMPY_TYPES.items() if name != "BF16"}


def write_tensors(path: Path, tensors: Mapping[str, Array], *, schema: str) -> None:
    """Write a file whose bytes depend on the tensors alone."""
    shapes = {name: (_TYPE_NAMES[array.dtype], array.shape) for name, array in tensors.items()}
    header, layout = plan_layout({"schema": schema}, shapes)
    with path.open("wb") as file:
        file.write(header)
        for name in layout.tensors:
            file.write(np.ascontiguousarray(tensors[name]).reshape(-1).data)


def map_tensors(path: Path, *, schema: str) -> dict[str, Array]:
    """Return read-only views of a file's tensors. The file stays open until the last view is dropped."""
    try:
        memory, layout = map_file(path)
    except FileNotFoundError as error:
        raise CheckError(f"{path}: the file is missing. Restore it, or make it again.") from error
    if (found := layout.metadata.get("schema")) != schema:
        raise CheckError(f"{path}: its schema is {found!r}, not {schema!r}. A newer tokenmill may have written it.")
    if any(tensor.dtype == "BF16" for tensor in layout.tensors.values()):  # it would be read as uint16
        raise CheckError(f"{path}: a {schema} file holds no bfloat16. Restore it, or make it again.")
    return {name: tensor.view(memory) for name, tensor in layout.tensors.items()}
