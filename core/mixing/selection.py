"""Which documents of a source fill its quota.

Each document has a priority made from its content and the seed, and a quota takes documents in that order until it is
full. So a larger quota contains a smaller one, and overshoots by less than one document. The order is never built: a
histogram of the priorities finds the bucket where the quota ends, and only that bucket is sorted.
"""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from tokenmill.arrays.ragged import Array

_BUCKET_BITS = 16
_SHIFT = np.uint64(64 - _BUCKET_BITS)


@dataclass(frozen=True)
class Candidates:
    """The documents that one shard offers: their rows, token counts and priorities."""

    rows: Array
    lengths: Array
    priorities: Array


Scan = Callable[[], Iterator[Candidates]]
"""Reads a source's shards afresh, always in the same order."""


def priorities(content_hashes: Array, seed: int) -> Array:
    """Return a uint64 for each document: eight bytes of its hash, scrambled with the seed (SplitMix64's finaliser)."""
    salt = np.frombuffer(hashlib.sha256(f"mix {seed}".encode()).digest(), "<u8")[0]
    value: Array = content_hashes[:, 8:16].copy().view("<u8")[:, 0] ^ salt
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        value = (value ^ (value >> np.uint64(shift))) * np.uint64(factor)
    value ^= value >> np.uint64(31)
    return value


def tokens_by_bucket(scan: Scan) -> Array:
    totals = np.zeros(1 << _BUCKET_BITS, np.int64)
    for shard in scan():
        np.add.at(totals, shard.priorities >> _SHIFT, shard.lengths)
    return totals


def select(scan: Scan, buckets: Array, quota: int) -> Iterator[Candidates]:
    """Yield, for each shard, the documents that bring the total to `quota`, which is above 0 and within the source."""
    running = np.cumsum(buckets)
    last = int(np.searchsorted(running, quota))
    edge = [_keep(shard, shard.priorities >> _SHIFT == last) for shard in scan()]
    lengths = np.concatenate([shard.lengths for shard in edge])
    order = np.argsort(np.concatenate([shard.priorities for shard in edge]), kind="stable")
    before = running[last] - buckets[last] + np.cumsum(lengths[order]) - lengths[order]
    taken = np.zeros(len(lengths), bool)
    taken[order[before < quota]] = True
    taken_by_shard = np.split(taken, np.cumsum([len(shard.rows) for shard in edge])[:-1])
    for shard, taken_here in zip(scan(), taken_by_shard, strict=True):
        bucket = shard.priorities >> _SHIFT
        chosen = bucket < last
        chosen[bucket == last] = taken_here
        yield _keep(shard, chosen)


def _keep(shard: Candidates, mask: Array) -> Candidates:
    return Candidates(shard.rows[mask], shard.lengths[mask], shard.priorities[mask])
