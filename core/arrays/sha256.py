"""The SHA-256 of many rows, two at a time, with the SHA instructions of x86.

Each such instruction waits for the one before it, so a second row fills the gaps at little cost. And where `hashlib`
takes the interpreter lock for every row, this takes it a few times in all.
"""

import numpy as np

from tokenmill.arrays.intrinsics import PRIMES, has_sha, sha256_two
from tokenmill.arrays.kernels import bare_kernel, read_only, unsigned
from tokenmill.arrays.ragged import Array, Ragged

IS_SUPPORTED = has_sha()

_BLOCK = 64
_TAIL = 2 * _BLOCK  # holds a row's last bytes, the bit that ends it, and its length
_ROWS = 1 << 13  # at a time, which bounds the memory for their tails
_ORDER = [5, 4, 1, 0, 7, 6, 3, 2]  # in which the instructions keep the eight words of a state
_INITIAL = (np.sqrt(PRIMES[_ORDER]) % 1 * 2**32).astype(np.uint32)


def sha256_rows(rows: Ragged) -> Array:
    """Return uint8 [rows, 32] for rows of uint8. Call it only if `IS_SUPPORTED`."""
    if rows.offsets[0] < 0 or rows.lengths.min(initial=0) < 0 or rows.offsets[-1] > len(rows.data):
        raise IndexError("a row lies outside its data")  # the kernels check nothing
    data, states = read_only(rows.data), np.tile(_INITIAL, (len(rows), 1))
    for first in range(0, len(rows), _ROWS):
        offsets, own = read_only(rows.offsets[first : first + _ROWS + 1]), states[first : first + _ROWS].reshape(-1)
        blocks, tails = np.diff(offsets) // _BLOCK, np.zeros(_TAIL * (len(offsets) - 1), np.uint8)
        _absorb(data, offsets, blocks, own)
        _pad(data, offsets, tails, blocks)
        _absorb(read_only(tails), read_only(np.arange(0, len(tails), _TAIL)), blocks, own)
    return np.ascontiguousarray(states[:, np.argsort(_ORDER)], ">u4").view(np.uint8)


@bare_kernel
def _absorb(data: Array, starts: Array, blocks: Array, states: Array) -> None:
    """Take each row's blocks into its state. Two lanes take the rows in turn, and share the last one."""
    row = first = first_at = first_left = second = second_at = second_left = 0
    while True:
        while not first_left and row < len(blocks):
            first, first_at, first_left, row = 8 * row, starts[row], blocks[row], row + 1
        while not second_left and row < len(blocks):
            second, second_at, second_left, row = 8 * row, starts[row], blocks[row], row + 1
        if not first_left:
            first, first_at, first_left = second, second_at, second_left
        if not second_left:
            second, second_at, second_left = first, first_at, first_left
        count = min(first_left, second_left)
        if not count:
            return
        for _ in range(count):
            sha256_two(states, data, first, first_at, second, second_at)
            first_at, second_at = first_at + _BLOCK, second_at + _BLOCK
        first_left, second_left = first_left - count, second_left - count


@bare_kernel
def _pad(data: Array, offsets: Array, tails: Array, blocks: Array) -> None:
    """Write each row's last blocks to `tails`, which holds zeros, and their number to `blocks`."""
    for row in range(len(blocks)):
        size = offsets[row + 1] - offsets[row]
        rest = size % _BLOCK
        source, target = offsets[row + 1] - rest, _TAIL * row
        for at in range(rest):
            tails[unsigned(target + at)] = data[unsigned(source + at)]
        tails[target + rest] = 0x80
        blocks[row] = (rest + 8) // _BLOCK + 1
        for byte in range(8):
            tails[unsigned(target + _BLOCK * blocks[row] - 1 - byte)] = 8 * size >> 8 * byte & 0xFF
