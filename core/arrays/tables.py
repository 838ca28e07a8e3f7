"""Tables as safetensors files.

A ragged column NAME is the two tensors NAME and NAME_offsets. The offsets of what a file is about, its tokens, text or
words, may be plain `offsets`; `tokens` and `loss_mask` always share those.
"""

from collections.abc import Callable, Iterator, Mapping, Set
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tokenmill.arrays.documents import Column, Documents
from tokenmill.arrays.ragged import Array, Ragged
from tokenmill.arrays.tensors import map_tensors, write_tensors
from tokenmill.errors import CheckError

Types = Mapping[str, tuple[str, tuple[int, ...]]]
"""By a tensor's name, its dtype and the shape of one row."""

_PER_TOKEN = ("tokens", "loss_mask")
_MAIN = (*_PER_TOKEN, "text", "words")
_STANDARD: Types = {
    "content_hash": ("uint8", (32,)),
    "source": ("uint8", (32,)),
    "record": ("int64", ()),
    **dict.fromkeys(("domain", "group", "id"), ("uint8", ())),
    **dict.fromkeys(("domain_offsets", "group_offsets", "id_offsets"), ("int64", ())),
}


def write_table(path: Path, columns: Mapping[str, Column], *, schema: str, main: str | None = None) -> None:
    """`main` is "text" or "words", where that column's offsets are to be plain `offsets`."""
    tensors = {}
    for name, column in columns.items():
        tensors[name] = column.data if isinstance(column, Ragged) else column
        if isinstance(column, Ragged):
            tensors["offsets" if name in (*_PER_TOKEN, main) else f"{name}_offsets"] = column.offsets
    write_tensors(path, tensors, schema=schema)


@dataclass(frozen=True)
class TableFile:
    """A file's tensors, each of which is read when it is asked for."""

    names: Set[str]
    tensor: Callable[[str], Array]

    def array(self, name: str) -> Array:
        return self.tensor(name)

    def ragged(self, name: str) -> Ragged:
        return Ragged(self.tensor(name), self.tensor(self._offsets_name(name)))

    def documents(self) -> Documents:
        """Return every column, unchecked."""
        names = (name for name in self.names if not name.endswith("offsets"))
        return Documents(
            {name: self.ragged(name) if self._offsets_name(name) in self.names else self.tensor(name) for name in names}
        )

    def problems(self, further: Types | None = None) -> Iterator[tuple[str, int | None, str]]:
        """Yield (check, document, message) for what would make the documents unsafe to index. Stop at the first.

        `further` has the types of more tensors that must be there.
        """
        types = {**_STANDARD, **(further or {})}
        for name, (dtype, row_shape) in types.items():
            if name not in self.names:
                yield "schema", None, f"the tensor {name} is missing"
            elif (found := self.tensor(name)).dtype != dtype or found.ndim == 0 or found.shape[1:] != row_shape:
                yield "schema", None, f"{name} is {found.dtype} {list(found.shape)}, which is not its type"
            elif (stray := f"{name}_offsets") in self.names and stray not in types:
                yield "schema", None, f"the tensor {stray} does not belong in it"
        count = len(self.tensor("content_hash"))
        for name, column in self.documents().columns.items():
            if not isinstance(column, Ragged):
                if column.shape[:1] != (count,):
                    yield "schema", None, f"{name} does not have one row for each of the {count} documents"
                continue
            offsets, label = column.offsets, self._offsets_name(name)
            if column.data.ndim != 1 or offsets.dtype != np.int64 or offsets.shape != (count + 1,):
                yield "schema", None, f"{name} must be flat, and {label} int64 with {count + 1} entries"
            elif offsets[0] != 0 or offsets[-1] != len(column.data):
                yield "offsets", None, f"{label} runs from {offsets[0]} to {offsets[-1]}; {name} has {len(column.data)}"
            elif len(backward := np.flatnonzero(offsets[1:] < offsets[:-1])):
                yield "offsets", int(backward[0]), f"{label} runs backward"

    def _offsets_name(self, column: str) -> str:
        own = f"{column}_offsets"
        return "offsets" if column in _MAIN and own not in self.names else own


def map_table(path: Path, *, schema: str) -> TableFile:
    """Map a local file, read-only."""
    tensors = map_tensors(path, schema=schema)
    return TableFile(tensors.keys(), tensors.__getitem__)


def read_table(path: Path, *, schema: str) -> Documents:
    """Map a table that has the standard columns, and check it."""
    table = map_table(path, schema=schema)
    for _, _, message in table.problems():
        raise CheckError(f"{path}: {message}. Restore the file, or build the dataset again.")
    return table.documents()
