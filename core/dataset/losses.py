"""Documents that leave finished shards because of the rest of the corpus, or because they are on a list.

Deciding this after encoding keeps each range's tokens independent of all others: a shard that loses documents is
rewritten from its own tokens.
"""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from tokenmill.arrays.documents import ORIGINAL_HASH, Documents, as_keys
from tokenmill.arrays.ragged import Array, Ragged
from tokenmill.arrays.tables import read_table, write_table
from tokenmill.cleaning.exclusions import Exclusions
from tokenmill.cleaning.rejections import NEAR_DUPLICATE, Rejections, keeper_name, near_match
from tokenmill.corpus.tally import count_sources
from tokenmill.dataset.manifest import DroppedEntry
from tokenmill.dataset.repeats import Keys, ShardSet, content_keys
from tokenmill.dataset.shard import read_shard
from tokenmill.io.hashing import sha256_file

DROPPED_SCHEMA = "tokenmill.dropped.v1"

REASONS = ("", "duplicate", "split_conflict", "contaminated", "excluded", NEAR_DUPLICATE, "(as rejected)")
_SPLIT_CONFLICT, _CONTAMINATED, _REJECTED = 2, 3, 6


@dataclass(frozen=True)
class Losses:
    """One shard's losses, small enough to send to a worker."""

    packed: bytes  # each document's index in REASONS, compressed
    matches: dict[int, str] = field(default_factory=dict)  # row -> the benchmark text that it holds

    @property
    def codes(self) -> Array:
        return np.frombuffer(zlib.decompress(self.packed), np.uint8)


@dataclass(frozen=True)
class Listed:
    """What one unit loses whatever the rest of the corpus holds. `excluded` is sorted keys."""

    excluded: Array
    matches: Sequence[Documents]
    rejections: Rejections | None

    def codes(self, documents: Documents) -> Array:
        codes = np.zeros(len(documents), np.uint8)
        if self.rejections:
            codes[self.rejections.among(documents) >= 0] = _REJECTED
        for reason, lost in Exclusions.of(self.excluded, self.matches).find(documents).items():
            codes[lost] = REASONS.index(reason)
        return codes


def find_repeats(
    shards: ShardSet, scratch: Path, reason: str, listed: Mapping[int, Losses] = {}, keys: Keys = content_keys
) -> Iterator[Array]:
    """Yield each shard's codes. `reason` is that of a copy in the same split, or empty if it stays.

    The first copy that is not `listed`, by its shard's number, stays. So the shards' order decides, never the workers'.
    """
    with (scratch / "codes").open("wb") as file:
        file.write(bytes(1))
        file.truncate(shards.documents + 1)
    codes = np.memmap(scratch / "codes", np.uint8, "r+")
    absent = {number: losses.packed for number, losses in listed.items()}
    for later, _, crosses in shards.repeats(keys, scratch, absent, within_splits=bool(reason)):
        codes[later] = np.where(crosses, _SPLIT_CONFLICT, REASONS.index(reason))
    for start, stop in zip(shards.starts, shards.starts[1:], strict=False):
        yield np.array(codes[start:stop])


def listed_losses(path: Path, listed: Listed) -> Losses | None:
    """Return the listed documents of a shard, or None if it has none."""
    documents = read_shard(path)
    codes = listed.codes(documents)
    texts = {
        key: match
        for table in listed.matches
        for key, match in zip(as_keys(table.array("content_hash")), table.ragged("match").strings(), strict=True)
    }
    keys, rows = as_keys(documents.array("content_hash")), np.flatnonzero(codes == _CONTAMINATED).tolist()
    return Losses(zlib.compress(codes.tobytes()), {row: texts[keys[row]] for row in rows}) if codes.any() else None


def with_repeats(listed: Losses | None, repeats: Array) -> Losses | None:
    """Add the codes of a shard's repeats, none of which is listed."""
    if not repeats.any():
        return listed
    codes = repeats | listed.codes if listed else repeats
    return Losses(zlib.compress(codes.tobytes()), listed.matches if listed else {})


def apply_losses(documents: Documents, losses: Losses, rejections: Rejections | None) -> tuple[Documents, Documents]:
    """Return the kept documents, and the dropped ones with `reason` and `match` in place of their tokens."""
    codes = losses.codes
    rows = np.flatnonzero(codes)
    described = ("content_hash", "domain", "group", "id", "source", "record", ORIGINAL_HASH)
    dropped = Documents({name: column for name, column in documents.columns.items() if name in described}).take(rows)
    reasons = Ragged.of_strings(REASONS[code] for code in codes[rows].tolist())
    copies = {
        row: near_match(1, keeper_name("its copy in an equal file", documents.array("content_hash")[row]))
        for row in np.flatnonzero(codes == REASONS.index(NEAR_DUPLICATE)).tolist()
    }
    matches = Ragged.of_strings(losses.matches.get(row) or copies.get(row, "") for row in rows.tolist())
    if rejections:
        chosen = np.where(codes[rows] == _REJECTED, len(rows) + rejections.among(dropped), np.arange(len(rows)))
        reasons = Ragged.concat([reasons, rejections.table.ragged("reason")]).take(chosen)
        matches = Ragged.concat([matches, rejections.table.ragged("match")]).take(chosen)
    return documents.take(np.flatnonzero(codes == 0)), dropped.adding(reason=reasons, match=matches)


def count_by_reason(dropped: Documents) -> dict[str, dict[str, int]]:
    """Count dropped documents by their reason, and then by their input's SHA-256."""
    reasons, codes = dropped.ragged("reason").categories()
    return {reason: count_sources(dropped.array("source")[codes == code]) for code, reason in enumerate(reasons)}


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
