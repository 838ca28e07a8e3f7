"""Writing a sample from the passages that each unit gave: a sort by key, through files if it is large."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from tokenmill.arrays.documents import Column, Documents, as_keys, is_among
from tokenmill.arrays.ragged import Array, Ragged, offsets_of
from tokenmill.arrays.tables import write_table
from tokenmill.io.files import fsync, write_json
from tokenmill.io.hashing import sha256_file
from tokenmill.sampling.sample import (
    MANIFEST_FILE,
    PASSAGES_PREFIX,
    REPEATED_COUNTS,
    SCHEMA,
    edited_among,
    write_documents,
    write_held_out,
)

PART_BYTES = 16 << 20
MAPPED_BYTES = 512 << 20  # more text than this is first dealt into a file for each part

_MAPPED_TABLES = 100  # each keeps its file open
_THREADS = 4  # some wait for the disk while the others copy


def write_sample(
    folder: Path,
    chosen: Sequence[Callable[[], Documents]],
    index: Iterable[Documents],
    domains: Sequence[str],
    manifest: Mapping[str, Any],
) -> tuple[dict[str, int], dict[str, str]]:
    """Return each domain's bytes, and the SHA-256 of each part as read back.

    Each of `chosen` is called twice. `index` has only documents that are not dropped.
    """
    tables = (table() for table in chosen)
    described = [(np.array(t.array("key")), np.array(t.array("pool")), t.ragged("text").lengths) for t in tables]
    keys, pools, lengths = map(np.concatenate, zip(*described, strict=True))
    held = pools % 2 == 1
    order = np.lexsort((keys, held))
    trained = len(order) - int(held.sum())
    sizes = offsets_of(lengths[order[:trained]])
    edges = np.unique([*sizes.searchsorted(np.arange(0, sizes[-1], PART_BYTES)), trained]).tolist()
    members = [order[start:stop] for start, stop in pairwise([*edges, len(order)])]  # the last are the held-out
    repeats = _repeats(pools, order, domains, manifest[REPEATED_COUNTS]) if REPEATED_COUNTS in manifest else None
    hashes: dict[str, str] = {}

    def write_part(part: int) -> None:
        rows, path = members[part], folder / f"{PASSAGES_PREFIX}-{part:05}.safetensors"
        text = source.take(part).take(np.sort(rows).searchsorted(rows))
        if part == len(members) - 1:
            write_held_out(folder, text, Ragged.of_strings(domains[pool // 2] for pool in pools[rows].tolist()))
            return
        columns: dict[str, Column] = {"text": text} | ({} if repeats is None else {"repeats": repeats[rows]})
        write_table(path, columns, schema=SCHEMA, main="text")
        fsync(path)  # the store would flush and hash one part after another
        hashes[path.name] = sha256_file(path)

    firsts = offsets_of([len(each[0]) for each in described])
    with ThreadPoolExecutor(_THREADS) as pool:
        if lengths.sum() <= MAPPED_BYTES and len(chosen) <= _MAPPED_TABLES:
            source: _Mapped | _Spills = _Mapped(chosen, firsts, members)
        else:
            source = _Spills(folder, members, lengths)
            list(pool.map(source.deal, chosen, firsts))
        written = pool.map(write_part, range(len(members)))
        stored = {"trained": keys[order[:trained]], "held_out": keys[order[trained:]]}
        write_documents(folder, **_documents_with(stored, index))
        list(written)
    write_json(folder / MANIFEST_FILE, {"schema": SCHEMA, "sampling": manifest})
    by_domain = {name: int(lengths[pools == 2 * place].sum()) for place, name in enumerate(domains)}
    return by_domain, dict(sorted(hashes.items()))


def _repeats(pools: Array, order: Array, domains: Sequence[str], counted: Mapping[str, int]) -> Array:
    """Go round each domain's passages in the order of their keys, until they have been `counted` so often in all."""
    repeats, ordered = np.ones(len(pools), np.int64), pools[order]
    for name, total in counted.items():
        if len(rows := order[ordered == 2 * domains.index(name)]):
            rounds, rest = divmod(total, len(rows))
            repeats[rows] = rounds + (np.arange(len(rows)) < rest)
    return repeats


class _Mapped:
    """All tables at once. `firsts` has the number of each one's first passage among all."""

    def __init__(self, chosen: Sequence[Callable[[], Documents]], firsts: Array, members: Sequence[Array]) -> None:
        self._texts, self._firsts, self._members = [table().ragged("text") for table in chosen], firsts, members

    def take(self, part: int) -> Ragged:
        """Return a part's passages in their order of arrival."""
        rows = np.sort(self._members[part])
        owned = zip(self._texts, np.split(rows, rows.searchsorted(self._firsts[1:-1])), self._firsts[:-1], strict=True)
        return Ragged.concat([text.take(own - first) for text, own, first in owned])


class _Spills:
    """A file for each part, with its passages in their order of arrival. Threads may fill them in any order."""

    def __init__(self, folder: Path, members: Sequence[Array], lengths: Array) -> None:
        self._paths = [folder / f"spill-{part}" for part in range(len(members))]
        self._members, self._lengths = members, lengths
        self._parts, self._places = np.empty(len(lengths), np.int32), np.empty(len(lengths), np.int64)
        for part, rows in enumerate(map(np.sort, members)):
            self._parts[rows], self._places[rows] = part, offsets_of(lengths[rows])[:-1]
            self._paths[part].touch()

    def deal(self, table: Callable[[], Documents], first: int) -> None:
        """Write the passages of a table, of which the first is number `first` among all."""
        text = table().ragged("text")
        parts = self._parts[first : first + len(text)]
        for part in np.unique(parts).tolist():
            rows = np.flatnonzero(parts == part)
            with self._paths[part].open("r+b") as spill:
                spill.seek(self._places[first + rows[0]])
                spill.write(text.take(rows).data.data)

    def take(self, part: int) -> Ragged:
        """Return a part's passages in their order of arrival, and remove its file."""
        arrived = np.sort(self._members[part])
        text = Ragged(np.fromfile(self._paths[part], np.uint8), offsets_of(self._lengths[arrived]))
        self._paths[part].unlink()
        return text


def _documents_with(stored: Mapping[str, Array], index: Iterable[Documents]) -> dict[str, Array]:
    """List every document that has one of these sorted keys, and not just the one that a passage was taken from."""
    found = {name: [np.empty(0, "S32")] for name in stored} | {"edited": [np.empty((0, 64), np.uint8)]}
    for table in index:
        keys = table.ragged("keys")
        for name, wanted in stored.items():
            rows = keys.offsets.searchsorted(np.flatnonzero(is_among(keys.data, wanted)), "right") - 1
            found[name].append(as_keys(table.array("content_hash"))[np.unique(rows)])
            found["edited"].append(edited_among(table, np.unique(rows)))
    return {name: np.concatenate(hashes) for name, hashes in found.items()}
