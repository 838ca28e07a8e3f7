"""Which part of each document a teacher sees, and what it will cost to store. Needs no torch."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from tokenmill.arrays.documents import Documents
from tokenmill.arrays.ragged import Array, Ragged
from tokenmill.distill.format import D2Config, sequence_index

_SIDECAR_BYTES = 400  # for each sequence, about


@dataclass(frozen=True)
class Selection:
    """Sequence i is the first `lengths[i]` tokens of document `rows[i]`."""

    rows: Array
    lengths: Array
    gen_starts: Array
    dropped: Counter[str]
    truncated: int

    def stored_bytes(self, config: D2Config) -> Array:
        """Return the bytes that each sequence takes in a shard and its sidecar."""
        length, rows, span = sequence_index(self.lengths, self.gen_starts, config.W)[:, [1, 5, 7]].T
        row_bytes, span_bytes = 4 + 2 * len(config.tap_layers) * config.hidden, 4 + 8 * config.topk
        sizes: Array = 64 + _SIDECAR_BYTES + 4 * length + row_bytes * rows + span_bytes * span
        return sizes


def select_sequences(documents: Documents, *, prompt_tokens: int, max_length: int) -> Selection:
    """Text is generated from `prompt_tokens` on. A conversation's generated part is its last trained turn."""
    if "loss_mask" in documents.columns:
        gen_starts, ends = _last_trained_run(documents.ragged("loss_mask"))
        lengths, too_long = ends, ends > max_length
    else:
        ends = documents.ragged("tokens").lengths
        gen_starts, lengths = np.full(len(ends), prompt_tokens), np.minimum(ends, max_length)
        too_long = np.zeros(len(ends), bool)
    too_short = ~too_long & (lengths - gen_starts < 2)  # a block needs an anchor and one target
    rows = np.flatnonzero(~too_long & ~too_short)
    dropped = Counter(too_long=int(too_long.sum()), too_short=int(too_short.sum()))
    return Selection(rows, lengths[rows], gen_starts[rows], +dropped, int((ends > lengths)[rows].sum()))


def _last_trained_run(masks: Ragged) -> tuple[Array, Array]:
    """Return where each row's last run of ones starts and ends. The first token is never generated."""
    bounds = np.zeros((2, len(masks)), np.int64)
    for row, mask in enumerate(masks):
        flags = mask.tobytes()
        end = flags.rfind(1) + 1
        bounds[:, row] = max(1, flags.rfind(0, 0, end) + 1), end
    return bounds[0], bounds[1]
