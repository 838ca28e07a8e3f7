"""Writing a sample from the passages that each unit gave: a sort by key that holds one part in memory at a time."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from tokenmill.arrays.documents import Column, Documents, as_keys, is_among
from tokenmill.arrays.ragged import Array, Ragged, offsets_of
from tokenmill.arrays.tables import write_table
from tokenmill.io.files import write_json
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


def write_sample(
    folder: Path,
    chosen: Callable[[], Iterable[Documents]],
    index: Iterable[Documents],
    domains: Sequence[str],
    manifest: Mapping[str, Any],
) -> dict[str, int]:
    """Return each domain's bytes. `chosen` is gone through twice; `index` has only documents that are not dropped."""
    described = [(np.array(t.array("key")), np.array(t.array("pool")), t.ragged("text").lengths) for t in chosen()]
    keys, pools, lengths = map(np.concatenate, zip(*described, strict=True))
    held = pools % 2 == 1
    order = np.lexsort((keys, held))
    trained = len(order) - int(held.sum())
    sizes = offsets_of(lengths[order[:trained]])
    edges = np.unique([*sizes.searchsorted(np.arange(0, sizes[-1], PART_BYTES)), trained]).tolist()
    members = [order[start:stop] for start, stop in pairwise([*edges, len(order)])]  # the last are the held-out
    repeats = _repeats(pools, order, domains, manifest[REPEATED_COUNTS]) if REPEATED_COUNTS in manifest else None

    for part, text in enumerate(_sorted_parts(folder, chosen(), members, lengths)):
        if part < len(members) - 1:
            columns: dict[str, Column] = {"text": text} | (
                {} if repeats is None else {"repeats": repeats[members[part]]}
            )
            write_table(folder / f"{PASSAGES_PREFIX}-{part:05}.safetensors", columns, schema=SCHEMA, main="text")
        else:
            write_held_out(
                folder, text, Ragged.of_strings(domains[pool // 2] for pool in pools[members[part]].tolist())
            )
    stored = {"trained": keys[order[:trained]], "held_out": keys[order[trained:]]}
    write_documents(folder, **_documents_with(stored, index))
    write_json(folder / MANIFEST_FILE, {"schema": SCHEMA, "sampling": manifest})
    return {name: int(lengths[pools == 2 * place].sum()) for place, name in enumerate(domains)}


def _repeats(pools: Array, order: Array, domains: Sequence[str], counted: Mapping[str, int]) -> Array:
    """Go round each domain's passages in the order of their keys, until they have been `counted` so often in all."""
    repeats, ordered = np.ones(len(pools), np.int64), pools[order]
    for name, total in counted.items():
        if len(rows := order[ordered == 2 * domains.index(name)]):
            rounds, rest = divmod(total, len(rows))
            repeats[rows] = rounds + (np.arange(len(rows)) < rest)
    return repeats


def _sorted_parts(
    folder: Path, tables: Iterable[Documents], members: Sequence[Array], lengths: Array
) -> Iterator[Ragged]:
    """Deal the passages out to a spill file for each part, then yield each part in its members' order."""
    part_of = np.empty(len(lengths), np.int32)
    spills = [folder / f"spill-{part}" for part in range(len(members))]
    for part, rows in enumerate(members):
        part_of[rows] = part
        spills[part].touch()
    start = 0
    for table in tables:
        parts = part_of[start : start + len(table)]
        for part in np.unique(parts).tolist():
            with spills[part].open("ab") as spill:
                spill.write(table.ragged("text").take(np.flatnonzero(parts == part)).data.data)
        start += len(table)
    for spill_path, rows in zip(spills, members, strict=True):
        arrived = np.sort(rows)
        text = Ragged(np.fromfile(spill_path, np.uint8), offsets_of(lengths[arrived]))
        spill_path.unlink()
        yield text.take(arrived.searchsorted(rows))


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
