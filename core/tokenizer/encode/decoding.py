"""From ids back to bytes, through a table."""

from collections.abc import Sequence

import numpy as np

from tokenmill.arrays.intrinsics import load_eight, store_eight
from tokenmill.arrays.kernels import bare_kernel, read_only, unsigned
from tokenmill.arrays.ragged import Array, Ragged

_SLACK = 16  # tokens are copied sixteen bytes at a time, whatever their length


class Decoder:
    def __init__(self, tokens: Sequence[bytes], *, dummy_prefix: bool, controls: Sequence[int]) -> None:
        """With `dummy_prefix`, a text's first token, control tokens aside, loses the space that the encoder added."""
        table = Ragged.of_bytes([*tokens, bytes(_SLACK)])
        self._bytes = table.data
        self._spans = table.offsets[:-2] << 32 | table.lengths[:-1]
        self._passed_over = np.zeros(len(tokens), bool)
        self._passed_over[list(controls)] = True
        self._dummy_prefix = dummy_prefix

    def decode(self, ids: Ragged) -> Ragged:
        """Every id must be within the vocabulary."""
        stored = ids.data if ids.data.dtype == np.uint16 else ids.data.astype(np.uint32, copy=False)
        data, offsets = read_only(stored), read_only(ids.offsets)
        out, out_offsets = np.empty(_size(data, self._spans) + _SLACK, np.uint8), np.zeros(len(offsets), np.int64)
        _copy(data, offsets, self._bytes, self._spans, self._dummy_prefix, self._passed_over, out, out_offsets)
        return Ragged(out[: out_offsets[-1]], out_offsets)


@bare_kernel
def _size(ids: Array, spans: Array) -> int:
    size = 0
    for at in range(len(ids)):
        size += spans[ids[at]] & 0xFFFFFFFF
    return size


@bare_kernel
def _copy(
    ids: Array, offsets: Array, table: Array, spans: Array, prefix: bool, passed_over: Array, out: Array, ends: Array
) -> None:
    size = 0
    for row in range(len(offsets) - 1):
        first = prefix
        for at in range(offsets[row], offsets[row + 1]):
            token = ids[unsigned(at)]
            start, length = spans[token] >> 32, spans[token] & 0xFFFFFFFF
            if first and not passed_over[token]:
                first = False
                if length and table[start] == 0x20:
                    start, length = start + 1, length - 1
            done = 0
            while True:
                store_eight(out, size + done, load_eight(table, start + done))
                store_eight(out, size + done + 8, load_eight(table, start + done + 8))
                done += 16
                if done >= length:
                    break
            size += length
        ends[row + 1] = size
