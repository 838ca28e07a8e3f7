"""A seeded shuffle that is computed, not stored: any position of it costs the same, whatever the size."""

import hashlib

import numpy as np

from tokenmill.arrays.ragged import Array
from tokenmill.io.hashing import canonical_json

_ROUNDS = 8
_MIN_HALF_BITS = 3  # a narrower network reaches only a few of the possible orders


def permute(positions: Array, size: int, key: object) -> Array:
    """Return what stands at these positions when range(size) is shuffled. `key` is any JSON value.

    A Feistel network permutes the next even power of two, and is applied again to whatever lands outside the range.
    Nothing comes from NumPy's generators, whose streams may change: checkpoints depend on this order.
    """
    round_keys = np.frombuffer(hashlib.shake_128(canonical_json(key)).digest(8 * _ROUNDS), "<u8")
    half_bits = max(_MIN_HALF_BITS, ((size - 1).bit_length() + 1) // 2)
    values = _feistel(positions.astype(np.uint64), half_bits, round_keys)
    outside = np.flatnonzero(values >= size)
    while len(outside):
        values[outside] = _feistel(values[outside], half_bits, round_keys)
        outside = outside[values[outside] >= size]
    return values.astype(np.int64)


def _feistel(values: Array, half_bits: int, round_keys: Array) -> Array:
    left, right = values >> half_bits, values & ((1 << half_bits) - 1)
    for round_key in round_keys:
        mixed = (right + round_key) * 0xBF58476D1CE4E5B9
        mixed = (mixed ^ (mixed >> 29)) * 0x94D049BB133111EB
        left, right = right, left ^ (mixed >> (64 - half_bits))
    joined: Array = (left << half_bits) | right
    return joined
