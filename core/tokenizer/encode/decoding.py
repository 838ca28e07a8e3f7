"""From ids back to bytes, through a table."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tokenmill.arrays.intrinsics import load_eight, store_eight
from tokenmill.arrays.kernels import bare_kernel, helper, read_only, signed, unsigned
from tokenmill.arrays.ragged import Array, Ragged

_SLOT = 16  # tokens are copied sixteen bytes at a time, whatever their length


class Decoder:
    def __init__(self, tokens: Sequence[bytes], *, dummy_prefix: bool, controls: Sequence[int]) -> None:
        """With `dummy_prefix`, a text's first token, control tokens aside, loses the space that the encoder added."""
        table = Ragged.of_bytes([*tokens, bytes(_SLOT)])
        self._table, self._lengths = (table.data, table.offsets), table.lengths[:-1].astype(np.uint32)
        # Nearly every token fits in a slot with its length as the last byte, and so costs one look-up.
        slots = sliding_window_view(table.data, _SLOT)[table.offsets[:-2]]
        slots[:, -1] = np.minimum(self._lengths, _SLOT)
        self._slots = slots.reshape(-1)
        self._passed_over = np.zeros(len(tokens), bool)
        self._passed_over[list(controls)] = True
        self._dummy_prefix = dummy_prefix

    def decode(self, ids: Ragged) -> Ragged:
        """Every id must be within the vocabulary."""
        stored = ids.data if ids.data.dtype == np.uint16 else ids.data.astype(np.uint32, copy=False)
        data, offsets = read_only(stored), read_only(ids.offsets)
        out, ends = np.empty(_size(data, self._lengths) + _SLOT, np.uint8), np.zeros(len(offsets), np.int64)
        _copy(data, offsets, self._slots, *self._table, self._dummy_prefix, self._passed_over, out, ends)
        return Ragged(out[: ends[-1]], ends)


@bare_kernel
def _size(ids: Array, lengths: Array) -> int:
    size = 0
    for at in range(len(ids)):
        size += signed(lengths[ids[at]])
    return size


@bare_kernel
def _copy(
    ids: Array, offsets: Array, slots: Array, table: Array, starts: Array,
    prefix: bool, passed_over: Array, out: Array, ends: Array,
) -> None:  # fmt: skip
    size = 0
    for row in range(len(offsets) - 1):
        fitting = 0 if prefix else _SLOT  # until its space is gone, no token takes the short way
        for at in range(offsets[row], offsets[row + 1]):
            token = signed(ids[unsigned(at)])
            length = signed(slots[unsigned(_SLOT * token + _SLOT - 1)])
            if length < fitting:
                _copy_slot(slots, _SLOT * token, out, size)
            else:
                start, length = starts[token], starts[token + 1] - starts[token]
                if not fitting and not passed_over[token]:
                    fitting = _SLOT
                    if length and table[start] == 0x20:
                        start, length = start + 1, length - 1
                for done in range(0, length, _SLOT):
                    _copy_slot(table, start + done, out, size + done)
            size += length
        ends[row + 1] = size


@helper
def _copy_slot(source: Array, start: int, out: Array, at: int) -> None:
    low, high = load_eight(source, start), load_eight(source, start + 8)
    store_eight(out, at, low)
    store_eight(out, at + 8, high)
