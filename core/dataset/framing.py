"""Putting a BOS and an EOS around each document's ids, and taking them off again."""

import numpy as np

from tokenmill.arrays.gather import gather
from tokenmill.arrays.kernels import bare_kernel, read_only, unsigned
from tokenmill.arrays.ragged import Array, Ragged, offsets_of
from tokenmill.dataset.shard import outside_vocabulary, token_dtype


def frame(ids: Ragged, vocab_size: int, bos: int | None, eos: int | None) -> Ragged:
    """Frame uint32 ids, and give them their stored type in the same pass. One that would wrap around is refused."""
    before, after = int(bos is not None), int(eos is not None)
    offsets = offsets_of(ids.lengths + before + after)
    data = np.empty(offsets[-1], token_dtype(vocab_size))
    if _spread(read_only(ids.data), read_only(ids.offsets), offsets[:-1] + before, data) >= vocab_size:
        raise outside_vocabulary(vocab_size)
    if bos is not None:
        data[offsets[:-1]] = bos
    if eos is not None:
        data[offsets[1:] - 1] = eos
    return Ragged(data, offsets)


def unframe(tokens: Ragged, bos: int | None, eos: int | None) -> Ragged:
    before, after = int(bos is not None), int(eos is not None)
    if len(tokens) == 1:  # as a long document is, which is then not copied
        return Ragged(tokens.data[before : -after or None], offsets_of(tokens.lengths - before - after))
    return gather(tokens.data, tokens.offsets[:-1] + before, tokens.offsets[1:] - after)


@bare_kernel
def _spread(ids: Array, offsets: Array, starts: Array, out: Array) -> int:
    """Copy each row to its start in `out`, and return the largest id."""
    largest = np.uint32(0)
    for row in range(len(starts)):
        source, target = offsets[row], starts[row]
        for at in range(offsets[row + 1] - source):
            token = ids[unsigned(source + at)]
            out[unsigned(target + at)], largest = token, max(largest, token)
    return int(largest)
