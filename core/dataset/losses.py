"""Documents that leave finished shards because of the rest of the corpus, or because they are on a list.

Deciding this after encoding keeps each range's tokens independent of all others: a shard that loses documents is
rewritten from its own tokens.
"""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from tokenmill.arrays.documents import Documents, as_keys
from tokenmill.arrays.ragged import Array, Ragged
from tokenmill.arrays.tables import read_table, write_table
from tokenmill.cleaning.exclusions import Exclusions
from tokenmill.dataset.manifest import DroppedEntry
from tokenmill.dataset.repeats import ShardSet, content_keys
from tokenmill.dataset.shard import read_shard
from tokenmill.io.hashing import sha256_file

DROPPED_SCHEMA = "tokenmill.dropped.v1"

REASONS = ("", "duplicate", "split_conflict", "contaminated", "excluded")  # where several apply, the last is given
_DUPLICATE, _SPLIT_CONFLICT, _CONTAMINATED = 1, 2, 3


@dataclass(frozen=True)
class Losses:
    """One shard's losses, small enough to send to a worker."""

    packed: bytes  # each document's index in REASONS, compressed
    matches: dict[int, str] = field(default_factory=dict)  # row -> the benchmark text that it holds

    @property
    def codes(self) -> Array:
        return np.frombuffer(zlib.decompress(self.packed), np.uint8)


def find_repeats(shards: ShardSet, scratch: Path, *, dedup: bool) -> Iterator[Array]:
    """Yield each shard's codes. The first copy stays, so the shards' order decides, never the workers'."""
    with (scratch / "codes").open("wb") as file:
        file.write(bytes(1))
        file.truncate(shards.documents + 1)
    codes = np.memmap(scratch / "codes", np.uint8, "r+")
    for later, _, crosses in shards.repeats(content_keys, scratch):
        codes[later] = np.where(crosses, _SPLIT_CONFLICT, _DUPLICATE if dedup else 0)
    for start, stop in zip(shards.starts, shards.starts[1:], strict=False):
        yield np.array(codes[start:stop])


def plan_losses(path: Path, codes: Array, excluded: Array, matches: Sequence[Documents]) -> Losses | None:
    """Add the listed documents to a shard's codes. `excluded` is sorted keys. Return None if it loses nothing."""
    documents = read_shard(path)
    for reason, lost in Exclusions.of(excluded, matches).find(documents).items():
        codes[lost] = REASONS.index(reason)
    texts = {
        key: match
        for table in matches
        for key, match in zip(as_keys(table.array("content_hash")), table.ragged("match").strings(), strict=True)
    }
    keys, rows = as_keys(documents.array("content_hash")), np.flatnonzero(codes == _CONTAMINATED).tolist()
    return Losses(zlib.compress(codes.tobytes()), {row: texts[keys[row]] for row in rows}) if codes.any() else None


def apply_losses(documents: Documents, losses: Losses) -> tuple[Documents, Documents]:
    """Return the kept documents, and the dropped ones with `reason` and `match` in place of their tokens."""
    codes = losses.codes
    rows = np.flatnonzero(codes)
    described = ("content_hash", "domain", "group", "id", "source", "record")
    dropped = Documents({name: documents.columns[name] for name in described}).take(rows)
    return documents.take(np.flatnonzero(codes == 0)), dropped.adding(
        reason=Ragged.of_strings(REASONS[code] for code in codes[rows].tolist()),
        match=Ragged.of_strings(losses.matches.get(row, "") for row in rows.tolist()),
    )


def write_dropped(folder: Path, dropped: Documents) -> DroppedEntry:
    unnamed = folder / "unnamed"
    write_table(unnamed, dropped.columns, schema=DROPPED_SCHEMA)
    sha256 = sha256_file(unnamed)
    name = f"dropped.d/{sha256[:20]}.safetensors"  # no split's name has a dot
    (folder / name).parent.mkdir(exist_ok=True)
    unnamed.replace(folder / name)
    return DroppedEntry(file=name, sha256=sha256, documents=len(dropped))


def read_dropped(path: Path) -> Documents:
    return read_table(path, schema=DROPPED_SCHEMA)
