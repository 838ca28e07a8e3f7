"""Copying scattered spans of an array into ragged rows. Apart from `Ragged`, which must not cost importing Numba."""

import numpy as np

from tokenmill.arrays.intrinsics import prefetch
from tokenmill.arrays.kernels import bare_kernel, read_only, unsigned
from tokenmill.arrays.ragged import Array, Ragged, offsets_of


def gather(data: Array, starts: Array, ends: Array) -> Ragged:
    """Return a copy in which row i is `data[starts[i]:ends[i]]`."""
    lengths, size = ends - starts, data.itemsize
    if len(starts) and (starts.min() < 0 or lengths.min() < 0 or ends.max() > len(data)):  # the kernel checks nothing
        raise IndexError("a row lies outside its data")
    offsets = offsets_of(lengths)
    out = np.empty(offsets[-1], data.dtype)
    _copy_spans(read_only(data).view(np.uint8), read_only(starts), offsets, size, out.view(np.uint8))
    return Ragged(out, offsets)


def replace_spans(old: Ragged, rows: Array, starts: Array, ends: Array, new: Ragged) -> Ragged:
    """Return `old` with `new[i]` in place of `data[starts[i]:ends[i]]`. The spans lie in order, each in `rows[i]`."""
    if not len(rows):
        return old
    places = len(old.data) + new.offsets
    firsts = np.append(0, np.column_stack([places[:-1], ends]))
    stops = np.append(np.column_stack([starts, places[1:]]), len(old.data))
    grown = new.offsets - offsets_of(ends - starts)
    data = gather(np.concatenate([old.data, new.data]), firsts, stops).data
    return Ragged(data, old.offsets + grown[np.searchsorted(rows, np.arange(len(old.offsets)))])


@bare_kernel
def _copy_spans(data: Array, starts: Array, offsets: Array, size: int, out: Array) -> None:
    for row in range(len(starts)):
        prefetch(data, size * starts[min(row + 8, len(starts) - 1)])
        source, target = size * starts[row], size * offsets[row]
        for at in range(size * offsets[row + 1] - target):
            out[unsigned(target + at)] = data[unsigned(source + at)]
