"""MinHash signatures, and the bands that a threshold cuts them into.

Two signatures agree at each place with a probability equal to the similarity of their texts. A signature knows nothing
of the threshold, so it is made once.
"""

import hashlib
from dataclasses import dataclass
from math import comb
from typing import Self

import numpy as np

from tokenmill.arrays.kernels import bare_kernel, unsigned
from tokenmill.arrays.ragged import Array, Ragged

PLACES = 128

_MISSED_BY_BANDS = 0.005  # the most of the pairs that lie right at the threshold
_MISSED_BY_AGREEMENT = 0.002


def _odd_numbers(purpose: bytes, dtype: str) -> Array:
    """NumPy does not promise the same random numbers in its next release."""
    numbers: Array = np.frombuffer(hashlib.shake_128(purpose).digest(PLACES * np.dtype(dtype).itemsize), dtype)
    return numbers | 1


_PERMUTATIONS = _odd_numbers(b"permutations", "<u4")
_KEY_FACTORS = _odd_numbers(b"band keys", "<u8")


def sign(shingles: Ragged) -> Array:
    """Return uint16 [texts, PLACES]: for each permutation, a hash of the shingle that it puts first."""
    least = np.full((len(shingles), PLACES), 0xFFFFFFFF, np.uint32)
    _find_least(shingles.data, shingles.offsets, _PERMUTATIONS, least)
    least *= np.uint32(0x9E3779B1)
    return (least >> 16).astype(np.uint16)


@bare_kernel
def _find_least(shingles: Array, offsets: Array, factors: Array, least: Array) -> None:
    """Four shingles share each pass over the places, which the compiler turns into vector instructions."""
    for row in range(len(least)):
        own, last = least[row], offsets[row + 1] - 1
        for at in range(offsets[row], last + 1, 4):
            a, b = np.uint32(shingles[unsigned(at)]), np.uint32(shingles[unsigned(min(at + 1, last))])
            c, d = np.uint32(shingles[unsigned(min(at + 2, last))]), np.uint32(shingles[unsigned(min(at + 3, last))])
            for place in range(len(factors)):
                by = factors[place]
                own[place] = min(own[place], np.uint32(a * by), np.uint32(b * by), np.uint32(c * by), np.uint32(d * by))


@dataclass(frozen=True)
class Bands:
    """Two texts are compared if their signatures are equal in a whole band, and at `agreement` places in all."""

    width: int
    agreement: int

    @classmethod
    def at(cls, threshold: float) -> Self:
        """Return the strictest that still pass over 99% of the pairs whose similarity is just the threshold."""
        widths = range(1, PLACES + 1)
        width = max(each for each in widths if (1 - threshold**each) ** (PLACES // each) <= _MISSED_BY_BANDS)
        chances = [comb(PLACES, n) * threshold**n * (1 - threshold) ** (PLACES - n) for n in range(PLACES + 1)]
        return cls(width, int(np.cumsum(chances).searchsorted(_MISSED_BY_AGREEMENT)))

    @property
    def count(self) -> int:
        return PLACES // self.width

    def keys(self, signatures: Array) -> Array:
        """Return uint64 [texts, count]: a hash of each band, which differs from band to band."""
        used, shape = self.count * self.width, (self.count, self.width)
        bands = signatures[:, :used].reshape(len(signatures), *shape)
        return np.asarray(np.einsum("tbw,bw->tb", bands, _KEY_FACTORS[:used].reshape(shape)))
