"""Bringing equal keys together in bounded memory: entries are spilled to partitions on disk, each sorted alone."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

import numpy as np

from tokenmill.arrays.ragged import Array

T = TypeVar("T")

PARTITION_ENTRIES = 1_000_000

_HASHED = np.dtype([("key", "<u8"), ("rest", "<u8"), ("number", "<i8")])
_KEYED = np.dtype([("key", "<u8"), ("number", "<i8")])


def repeated_hashes(batches: Iterable[tuple[Array, Array]], total: int, scratch: Path) -> Iterator[tuple[Array, Array]]:
    """Yield the numbers whose hash came before, and for each the first number with that hash.

    A batch is numbers and their uint8 [n, 32] hashes, of which 128 bits are compared. There are about `total` in all.
    """
    packed = (_entries(_HASHED, *hashes[:, :16].copy().view("<u8").T, numbers) for numbers, hashes in batches)
    for entries in _partitions(packed, _HASHED, total, scratch):
        entries = entries[np.lexsort((entries["rest"], entries["key"]))]  # stable, so each run starts at its first
        is_first = np.ones(len(entries), bool)
        is_first[1:] = (entries["key"][1:] != entries["key"][:-1]) | (entries["rest"][1:] != entries["rest"][:-1])
        yield entries["number"][~is_first], entries["number"][is_first][np.cumsum(is_first) - 1][~is_first]


def shared_keys(batches: Iterable[tuple[Array, Array]], total: int, scratch: Path) -> Iterator[Array]:
    """Yield the numbers whose uint64 key is another's too, in no order and some of them twice."""
    for entries in _partitions((_entries(_KEYED, keys, numbers) for numbers, keys in batches), _KEYED, total, scratch):
        order = np.argsort(entries["key"])
        equal = np.flatnonzero(np.diff(entries["key"][order]) == 0)
        yield from (entries["number"][order[equal]], entries["number"][order[equal + 1]])


def in_lots(items: Iterable[T], size: int, weigh: Callable[[T], int]) -> Iterator[list[T]]:
    """Yield lists that each weigh just over `size`, and then the rest, if that weighs anything."""
    lot: list[T] = []
    weight = 0
    for item in items:
        lot.append(item)
        weight += weigh(item)
        if weight > size:
            yield lot
            lot, weight = [], 0
    if weight:
        yield lot


def _entries(dtype: np.dtype[np.void], *columns: Array) -> Array:
    entries = np.empty(len(columns[0]), dtype)
    for name, column in zip(dtype.names or (), columns, strict=True):
        entries[name] = column
    return entries


def _partitions(batches: Iterable[Array], dtype: np.dtype[np.void], total: int, scratch: Path) -> Iterator[Array]:
    """Regroup entries so that equal keys are together, in their original order."""
    count = -(-total // PARTITION_ENTRIES)
    lots = map(np.concatenate, in_lots(batches, PARTITION_ENTRIES, len))  # so that large pieces are written
    if count <= 1:
        yield from lots
        return
    with TemporaryDirectory(dir=scratch) as folder:
        for entries in lots:
            targets = (entries["key"] % np.uint64(count)).astype(np.min_scalar_type(count))  # narrow ones sort fast
            edges = np.cumsum(np.bincount(targets, minlength=count))[:-1]
            for target, part in enumerate(np.split(entries.take(np.argsort(targets, kind="stable")), edges)):
                with Path(folder, str(target)).open("ab") as file:
                    file.write(part.tobytes())
        for path in sorted(Path(folder).iterdir()):
            yield np.fromfile(path, dtype)
