"""A flag for each document or passage, as bits: small enough for a step's key, and to send to a worker."""

import numpy as np

from tokenmill.arrays.ragged import Array


def pack_flags(flags: Array) -> bytes:
    return np.packbits(flags).tobytes()


def unpack_flags(packed: bytes, count: int | None = None) -> Array:
    """Without `count`, up to seven unset flags follow the last."""
    return np.unpackbits(np.frombuffer(packed, np.uint8), count=count).view(bool)
