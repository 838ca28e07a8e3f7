"""The encoders' working memory."""

import numpy as np

from tokenmill.arrays.ragged import Array

BLOCK_WORDS = 1 << 19
"""Words per kernel call: enough that taking the interpreter lock between calls costs little."""


class Workspace:
    """Arrays that one thread uses again and again. Touching fresh memory costs a page fault every 4 kB."""

    _KEPT_BYTES = 16 << 20

    def __init__(self) -> None:
        self._buffers: dict[str, Array] = {}

    def array(self, name: str, size: int, dtype: type) -> Array:
        """Return an array with any content. It is valid until the next call with that name."""
        needed = size * np.dtype(dtype).itemsize
        if needed > self._KEPT_BYTES:
            return np.empty(size, dtype)
        if name not in self._buffers or len(self._buffers[name]) < needed:
            self._buffers[name] = np.empty(2 * needed, np.uint8)
        return self._buffers[name][:needed].view(dtype)
