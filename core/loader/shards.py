"""The shards of one split: checked from their headers, and mapped only while in use. Needs no torch."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tokenmill.arrays.ragged import Array
from tokenmill.arrays.tensor_layout import NUMPY_TYPES, TensorLayout, read_layout
from tokenmill.dataset.manifest import Manifest, ShardEntry
from tokenmill.dataset.shard import SHARD_SCHEMA
from tokenmill.errors import CheckError, InputError, suggest
from tokenmill.io.cores import reading_threads
from tokenmill.loader.folders import Folder

R = TypeVar("R")

MAX_MAPPED = 4096  # Linux allows a process 65,530 maps by default
MAX_MAPPED_REMOTE = 128  # each of these is looked for in the cache whenever another is mapped

_REMEDY = "Restore the file from a copy, or build the dataset again."


class ShardHeader(NamedTuple):
    """What is needed to map a shard without parsing its header again. `*_at` are byte offsets."""

    file: str
    sha256: str
    size: int
    documents: int
    tokens: int
    dtype: np.dtype[Any]  # shards of a mix may differ, if the tokenizer grew past 65,536 ids
    tokens_at: int
    offsets_at: int
    mask_at: int | None


class Mapped(NamedTuple):
    tokens: Array
    offsets: Array
    loss_mask: Array | None


class Shards:
    def __init__(self, folder: Folder, manifest: Manifest, split: str, max_mapped: int = MAX_MAPPED) -> None:
        if split not in manifest.splits:
            names = ", ".join(manifest.splits)
            raise InputError(
                f'{folder.label("")}: no split "{split}" (it has {names}).{suggest(split, manifest.splits)}'
            )
        self._folder = folder
        self._max_mapped = min(max_mapped, MAX_MAPPED_REMOTE) if folder.cache else max_mapped
        self._mapped: dict[int, Mapped] = {}
        self.all = folder.each(partial(self._inspect, masked=manifest.kind == "chat"), manifest.splits[split].files)
        largest = max((shard.size for shard in self.all), default=0)
        if folder.cache and largest > folder.cache.max_bytes:
            raise InputError(f"{folder.label('')}: a shard has {largest:,} bytes. Raise cache_bytes to at least that.")

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_mapped": {}}

    def verify(self) -> None:
        with ThreadPoolExecutor(reading_threads()) as pool:
            list(pool.map(lambda shard: self._folder.verify(shard.file, shard.sha256, shard.size), set(self.all)))

    def map(self, number: int) -> Mapped:
        return self._mapped.get(number) or self._map_anew(number)

    def from_offsets(self, summarize: Callable[[Array], R]) -> list[R]:
        """Apply a function to each shard's `offsets`, reading nothing else of the shard."""
        return self._folder.each(lambda shard: summarize(self._read_offsets(shard)), self.all)

    def _map_anew(self, number: int) -> Mapped:
        shard, folder = self.all[number], self._folder
        memory = folder.map(shard.file, shard.sha256, shard.size)
        mapped = Mapped(
            np.frombuffer(memory, shard.dtype, shard.tokens, shard.tokens_at),
            np.frombuffer(memory, np.int64, shard.documents + 1, shard.offsets_at),
            None if shard.mask_at is None else np.frombuffer(memory, np.uint8, shard.tokens, shard.mask_at),
        )
        unwanted = list(islice(self._mapped, max(0, len(self._mapped) + 1 - self._max_mapped)))  # the oldest
        if folder.cache:  # an evicted file takes up space for as long as it is mapped
            unwanted += [other for other in list(self._mapped) if not folder.cache.holds(self.all[other].sha256)]
        for other in unwanted:
            self._mapped.pop(other, None)
        self._mapped[number] = mapped
        return mapped

    def _read_offsets(self, shard: ShardHeader) -> Array:
        offsets = np.frombuffer(self._folder.read(shard.file, shard.offsets_at, 8 * (shard.documents + 1)), np.int64)
        if offsets[0] != 0 or offsets[-1] != shard.tokens or (offsets[1:] < offsets[:-1]).any():
            raise self.damaged_offsets(shard)
        return offsets

    def damaged_offsets(self, shard: ShardHeader) -> CheckError:
        return CheckError(f"{self._folder.label(shard.file)}: its offsets do not fit its tokens. {_REMEDY}")

    def _inspect(self, entry: ShardEntry, *, masked: bool) -> ShardHeader:
        label = self._folder.label(entry.file)
        if entry.file.startswith("/") or ".." in entry.file.split("/") or "\0" in entry.file:
            raise CheckError(f"{label}: the manifest names a file outside its folder. Restore the manifest.")
        try:
            size = self._folder.size(entry.file)
            layout = read_layout(partial(self._folder.read, entry.file), size, label)
        except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
            raise CheckError(f"{label}: the shard is missing. {_REMEDY}") from None
        if problem := _header_problem(layout, entry, masked):
            raise CheckError(f"{label}: {problem}. {_REMEDY}")
        tokens, offsets = layout.tensors["tokens"], layout.tensors["offsets"]
        mask_at = layout.tensors["loss_mask"].start if masked else None
        counts = entry.documents, entry.tokens
        dtype = NUMPY_TYPES[tokens.dtype]
        return ShardHeader(entry.file, entry.sha256, size, *counts, dtype, tokens.start, offsets.start, mask_at)


def _header_problem(layout: TensorLayout, entry: ShardEntry, masked: bool) -> str | None:
    if (schema := layout.metadata.get("schema")) != SHARD_SCHEMA:
        return f"its schema is {schema!r}, not {SHARD_SCHEMA!r}"
    wanted = {"tokens": (["U16", "U32"], entry.tokens), "offsets": (["I64"], entry.documents + 1)}
    if masked:
        wanted["loss_mask"] = (["U8"], entry.tokens)
    for name, (dtypes, length) in wanted.items():
        found = layout.tensors.get(name)
        if found is None or found.dtype not in dtypes or found.shape != (length,):
            return f"the manifest implies a tensor {name} of {length:,} {' or '.join(dtypes)} values"
    return None
